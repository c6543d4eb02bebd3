//! `pennant`: the command line.

mod args;
mod deploy;
mod hub;
mod input;
mod output;
mod pack;
mod pause;
mod remove;
mod status;
mod token;

use std::process::ExitCode;

use clap::Parser;
use pennant_common::text::printable;

use self::{
    args::{Cli, Command, TokenCommand},
    hub::Hub,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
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
        Command::Status(args) => status::status(&hub().await?, &args).await,
        Command::Pause(args) => pause::pause(&hub().await?, &args).await,
        Command::Resume(args) => pause::resume(&hub().await?, &args).await,
    }
}
