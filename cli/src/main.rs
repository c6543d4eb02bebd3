//! `pennant`: the command line.
//!
//! Imports go one way: from `commands` to `ops`, and from both to `client`, `flags`, `input`,
//! `output` and `selector`.

mod client;
mod commands;
mod flags;
mod input;
mod ops;
mod output;
mod selector;

use std::process::ExitCode;

use clap::Parser;
use pennant_api::text::printable;
use pennant_render::template;

use self::commands::{Cli, Command};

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
    commands::run(cli).await.unwrap_or_else(|error| {
        output::note(&format!("error: {}", printable(&format!("{error:#}"))));
        ExitCode::from(failure)
    })
}
