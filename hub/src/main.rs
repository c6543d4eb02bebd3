//! `pennant-hub`: rolls Addons out, serves ManifestWorks to agents, and stores their reports.
//!
//! A module imports only from the rows below its own, and from its own row without a circle.
//!
//! | Modules | Job |
//! |---|---|
//! | `app`, `scrape` | wiring, and the fleet's metrics |
//! | `grpc` | the server for agents |
//! | `tunnel` | debugging sessions |
//! | `query` | relaying queries to agents |
//! | `controller` | the loops that write to the API server, for clusters, replicas and Addons |
//! | `plan` | pure decisions on what to send to an agent and what to write about it |
//! | `cache`, `election`, `events` | the watches, which replica does what, and Kubernetes Events |
//! | `model`, `content_cache` | plain data, and stored content |
//! | `ca`, `work_spec`, `rate_limit`, `tokens`, `counters` | rules and tools |

mod app;
mod ca;
mod cache;
mod content_cache;
mod controller;
mod counters;
mod election;
mod events;
mod grpc;
mod model;
mod plan;
mod query;
mod rate_limit;
mod scrape;
mod tokens;
mod tunnel;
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
