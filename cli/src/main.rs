//! `pennant`: the command line.

mod args;
mod deploy;
mod hub;
mod input;
mod output;
mod pause;
mod remove;
mod render;
mod rollout;
mod selector;
mod status;
mod token;

use std::process::ExitCode;

use clap::Parser;
use pennant_common::{render::template, text::printable};

use self::{
    args::{Cli, Command, TokenCommand},
    hub::Hub,
};

fn main() -> ExitCode {
    template::serve_if_child().unwrap_or_else(command)
}

#[tokio::main(flavor = "current_thread")]
async fn command() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {}", printable(&format!("{error:#}"))));
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    let hub = || Hub::connect(&cli.connection);
    match cli.command {
        Command::Crds { side } => output::yaml(&side.crds()),
        Command::Token(TokenCommand::Create(args)) => token::create(&hub().await?, &args).await,
        Command::Deploy(args) => deploy::deploy(&cli.connection, &args).await,
        Command::Remove(args) => remove::remove(&hub().await?, &args).await,
        Command::Render(args) => render::render(&hub().await?, &args).await,
        Command::Rollout(command) => rollout::run(&hub().await?, &command).await,
        Command::Status(args) => status::status(&hub().await?, &args).await,
        Command::Pause(args) => pause::pause(&hub().await?, &args).await,
        Command::Resume(args) => pause::resume(&hub().await?, &args).await,
    }
}
