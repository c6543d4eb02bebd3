//! `pennant-agent`: applies the hub's bundles on one cluster, repairs drift and reports status.
//!
//! A module imports only from the rows below its own, and from its own row without a cycle.
//!
//! | Modules | Job |
//! |---|---|
//! | `app`, `metrics`, `testing` | wiring |
//! | `query`, `startup` | answering queries, and loading what is stored |
//! | `tunnel`, `upgrade` | debugging sessions, and upgrading the agent itself |
//! | `reconcile` | one task for each work |
//! | `hub_client`, `cluster` | the hub's stream, and this cluster's API |
//! | `registry` | claims, pauses and dependencies between works |
//! | `desired`, `bundle` | the parsed desired state |
//! | `drift` | how a live object differs from its manifest |
//! | `live_object`, `discovery`, `inventory` | objects, served kinds, and what a work has applied |
//! | `health`, `drain`, `wave`, `labels` | rules for health, drains, write order and labels |
//! | `jsonpath`, `cel_expression`, `concurrency`, `counters` | expressions, limits and counters |
//!
//! It is a library only for the benchmark and the fuzz targets. Nothing here is a stable interface.

mod app;
mod bundle;
mod cel_expression;
mod cluster;
mod concurrency;
mod counters;
mod desired;
mod discovery;
mod drain;
mod drift;
mod health;
mod hub_client;
mod inventory;
mod jsonpath;
mod labels;
mod live_object;
mod metrics;
mod query;
mod reconcile;
mod registry;
mod startup;
#[cfg(test)]
mod test_fixtures;
pub mod testing;
mod tunnel;
mod upgrade;
mod wave;

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use clap::Parser;
use pennant_runtime::process;

pub fn main() -> ExitCode {
    let flags = app::Flags::parse();
    flags.common.start_logging();
    // The agent waits on the API server, so more threads would only cost memory on large nodes.
    let mut stands_by = false;
    let code = process::run(Some(2), async {
        stands_by = app::run(flags).await? == app::End::StandBy;
        Ok(())
    });
    if stands_by { restart() } else { code }
}

/// Starts this program afresh in the same process, so that the kubelet counts no crash.
fn restart() -> ExitCode {
    let again = |program| Command::new(program).args(env::args_os().skip(1)).exec();
    let error = env::current_exe().map_or_else(|error| error, again);
    tracing::error!(%error, "cannot start again");
    ExitCode::FAILURE
}
