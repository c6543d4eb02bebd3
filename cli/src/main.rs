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

// Rendering calls `block_in_place`, which needs the multi-threaded runtime.
#[tokio::main(worker_threads = 1)]
async fn command() -> ExitCode {
    let cli = Cli::parse();
    // As with `kubectl diff`, exit code 1 means that there are differences, so an error is 2.
    let failure = if matches!(cli.command, Command::Diff(_) | Command::Plan(_)) {
        2
    } else {
        1
    };
    commands::run(cli).await.unwrap_or_else(|error| {
        output::note(&format!("error: {}", printable(&format!("{error:#}"))));
        ExitCode::from(failure)
    })
}
