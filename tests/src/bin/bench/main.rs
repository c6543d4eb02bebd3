//! `make bench`: measures release builds on real API servers. docs/performance.md has the method.

mod baseline;
mod chart;
mod cluster;
mod distance;
mod figures;
mod fleet;
mod load;
mod plan;
mod probe;
mod simulated;
mod start;
mod tunnel;

use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::figures::Report;

fn main() -> Result<ExitCode> {
    // Each simulated agent needs a socket in this process and another in the hub.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum.or(files.current);
    setrlimit(Resource::Nofile, files)?;

    let (mut report, mut fleets) = (Report::default(), Vec::new());
    for part in std::env::args().skip(1) {
        match part.as_str() {
            "cluster" => cluster::measure(&mut report)?,
            "scale" => cluster::measure_scale(&mut report)?,
            "plan" => plan::measure(&mut report)?,
            "chart" => chart::measure(&mut report)?,
            "start" => start::measure(&mut report)?,
            "distance" => distance::measure(&mut report)?,
            "tunnel" => tunnel::measure(&mut report)?,
            size => {
                let usage = "usage: bench [cluster] [scale] [plan] [chart] [start] [distance] [tunnel] [NUMBER OF CLUSTERS]...";
                fleets.push(fleet::measure(&mut report, size.parse().context(usage)?)?);
            }
        }
    }
    fleet::compare(&mut report, &fleets);
    Ok(report.end())
}
