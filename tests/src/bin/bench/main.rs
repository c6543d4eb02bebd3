//! `make bench`: measures release builds on real API servers. docs/performance.md has the method.

mod cluster;
mod figures;
mod fleet;
mod load;
mod probe;

use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::figures::{Report, Sample};

fn main() -> Result<ExitCode> {
    // Each simulated agent takes a socket here and one in the hub.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum.or(files.current);
    setrlimit(Resource::Nofile, files)?;

    let (mut report, mut smallest) = (Report::default(), None);
    for part in std::env::args().skip(1) {
        if part == "cluster" {
            cluster::measure(&mut report)?;
            continue;
        }
        if part == "scale" {
            cluster::measure_scale(&mut report)?;
            continue;
        }
        let size = part
            .parse()
            .context("usage: bench [cluster] [scale] [NUMBER OF CLUSTERS]...")?;
        let costs = fleet::measure(&mut report, size)?;
        let (first, base) = *smallest.get_or_insert((size, costs));
        for (n, what) in ["Rollout time", "Hub's memory"]
            .iter()
            .enumerate()
            .filter(|_| size != first)
        {
            let name = format!("{what} per cluster, against {first} clusters");
            report.check(&name, Sample::one(costs[n] / base[n]), "x", 1.3);
        }
    }
    Ok(report.end())
}
