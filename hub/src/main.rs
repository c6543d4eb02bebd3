//! `pennant-hub`: serves ManifestWorks to agents, and writes back what they report.

mod bundle;
mod ca;
mod chores;
mod content;
mod enrol;
mod index;
mod keeper;
mod listener;
mod model;
mod orders;
mod run;
mod service;
mod session;
mod status;

use std::process::ExitCode;

use clap::Parser;
use pennant_common::server;

#[tokio::main]
async fn main() -> ExitCode {
    let flags = run::Flags::parse();
    flags.common.start_logging();
    server::exit(run::run(flags).await)
}
