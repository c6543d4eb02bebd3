//! `pennant-agent`: applies the hub's bundles on one cluster, repairs drift and reports status.
//!
//! It is a library only for the benchmark and the fuzz targets. Nothing here is a stable interface.

mod bundle;
mod cluster;
mod drain;
mod drift;
mod expression;
mod health;
mod inquiry;
mod inventory;
mod jsonpath;
mod key;
mod link;
mod marks;
mod metrics;
mod order;
mod records;
mod roster;
mod run;
pub mod testing;
mod turns;
mod work;

use std::process::ExitCode;

use clap::Parser;
use pennant_runtime::process;

pub fn main() -> ExitCode {
    let flags = run::Flags::parse();
    flags.common.start_logging();
    // The agent waits on the API server, so more threads would only cost memory on large nodes.
    process::run(Some(2), run::run(flags))
}
