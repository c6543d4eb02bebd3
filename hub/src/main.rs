//! `pennant-hub`: rolls Addons out, serves ManifestWorks to agents, and writes back what they report.

mod addon;
mod bundle;
mod ca;
mod chores;
mod content;
mod dependency;
mod enrol;
mod identity;
mod index;
mod keeper;
mod listener;
mod metrics;
mod model;
mod orders;
mod queries;
mod ration;
mod replica;
mod run;
mod service;
mod session;
mod status;
mod tokens;

use std::process::ExitCode;

use clap::Parser;
use pennant_render::template;
use pennant_runtime::process;

fn main() -> ExitCode {
    template::serve_if_child().unwrap_or_else(serve)
}

fn serve() -> ExitCode {
    let flags = run::Flags::parse();
    flags.common.start_logging();
    process::run(None, run::run(flags))
}
