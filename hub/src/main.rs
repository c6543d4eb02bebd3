//! `pennant-hub`: rolls Addons out, serves ManifestWorks to agents, and stores their reports.

mod app;
mod ca;
mod cache;
mod content_cache;
mod controller;
mod counters;
mod election;
mod grpc;
mod model;
mod plan;
mod query;
mod rate_limit;
mod scrape;
mod tokens;
mod work_spec;

use std::process::ExitCode;

use clap::Parser;
use pennant_render::template;
use pennant_runtime::process;

fn main() -> ExitCode {
    template::serve_if_child().unwrap_or_else(serve)
}

fn serve() -> ExitCode {
    let flags = app::Flags::parse();
    flags.common.start_logging();
    process::run(None, app::run(flags))
}
