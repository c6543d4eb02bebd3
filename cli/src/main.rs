//! `pennant`: the command line.

mod args;
mod ask;
mod backup;
mod cluster;
mod deploy;
mod diff;
mod doctor;
mod edit;
mod fleet;
mod hub;
mod import;
mod input;
mod install;
mod logs;
mod output;
mod patches;
mod pause;
mod pauses;
mod place;
mod remove;
mod render;
mod rollout;
mod selector;
mod status;
mod token;
mod ui;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use pennant_api::text::printable;
use pennant_render::template;

use self::{
    args::{Cli, Command, Import, Install, TokenCommand, Uninstall},
    hub::Hub,
};

fn main() -> ExitCode {
    template::serve_if_child().unwrap_or_else(command)
}

// A render blocks in place, which takes a worker beside this thread.
#[tokio::main(worker_threads = 1)]
async fn command() -> ExitCode {
    let cli = Cli::parse();
    // As for `kubectl diff`, 1 says that there are differences.
    let failure = if matches!(cli.command, Command::Diff(_)) {
        2
    } else {
        1
    };
    run(cli).await.unwrap_or_else(|error| {
        output::note(&format!("error: {}", printable(&format!("{error:#}"))));
        ExitCode::from(failure)
    })
}

async fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let hub = || Hub::connect(&cli.connection);
    let either = |place| Hub::connect_to(&cli.connection, place);
    match &cli.command {
        Command::Crds { side } => {
            output::yaml(&[side.crds(), install::objects::policies(*side)?].concat())
        }
        Command::Completion { shell } => completion(*shell),
        Command::Token(TokenCommand::Create(args)) => token::create(&hub().await?, args).await,
        Command::Install(Install::Hub(args)) => install::install(&cli.connection, args).await,
        Command::Uninstall(Uninstall::Hub(args)) => install::uninstall(&cli.connection, args).await,
        Command::Doctor(args) => return doctor::doctor(&cli.connection, args).await,
        Command::Cluster(command) => cluster::run(&cli.connection, command).await,
        Command::Deploy(args) => deploy::deploy(&cli.connection, args).await,
        Command::Remove(args) => remove::remove(&hub().await?, args).await,
        Command::Render(args) => render::render(&hub().await?, args).await,
        Command::Rollout(command) => rollout::run(&hub().await?, command).await,
        Command::Status(args) => status::status(&either(&args.place).await?, args).await,
        Command::Why(args) => why::why(&hub().await?, args).await,
        Command::Logs(args) => logs::logs(&hub().await?, args).await,
        Command::Pause(args) => pause::pause(&either(&args.subject.place).await?, args).await,
        Command::Diff(args) => return diff::diff(&either(&args.place).await?, args).await,
        Command::Edit(args) => edit::edit(&hub().await?, args).await,
        Command::Resume(args) => pause::resume(&either(&args.subject.place).await?, args).await,
        Command::Pauses(args) => pauses::pauses(&hub().await?, args).await,
        Command::Backup(args) => backup::backup(&hub().await?, args).await,
        Command::Restore(args) => backup::restore(&hub().await?, args).await,
        Command::Import(Import::Ocm(args)) => return import::ocm(&cli.connection, args).await,
        Command::Ui(args) => ui::serve(hub().await?, args).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

fn completion(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "pennant", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}
