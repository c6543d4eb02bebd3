//! Counts the lists of all works that a hub with many Addons makes when it starts.

use anyhow::Result;
use jiff::Timestamp;
use pennant_lab::{AuditEvent, User};

use crate::{
    figures::{Report, Sample, time},
    load::by_clients,
    probe,
    simulated::Simulated,
};

const ADDONS: usize = 300;
const CLUSTERS: usize = 5;

pub fn measure(report: &mut Report) -> Result<()> {
    report.heading(&format!("A start with {ADDONS} Addons"));
    let bench = Simulated::start(CLUSTERS)?;
    let names = Vec::from_iter((0..ADDONS).map(|n| format!("a{n}")));
    names.iter().try_for_each(|it| bench.create_addon(it))?;
    names.iter().try_for_each(|it| bench.wait_ready(it, 1))?;

    let (hub, since) = (&bench.fleet.hub, Timestamp::now());
    hub.stop()?;
    let first = time(|| hub.start().and_then(|()| bench.roll_out(&names[0], 2)))?;
    report.note(
        "Until a change has rolled out",
        &Sample::one(first / 1e3),
        " s",
    );
    // A rollout of each Addon shows that all their reconcilers have started.
    by_clients(ADDONS - 1, |n| bench.roll_out(&names[n + 1], 2))?;
    let reads_all = |it: &&AuditEvent| {
        let is_list = (it.verb == "list" && !it.uri.contains("continue="))
            || it.uri.contains("sendInitialEvents=true");
        is_list && it.resource == "manifestworks" && it.namespace.is_empty()
    };
    let lists = probe::requests(&bench.fleet.hub_api, User::Hub, since)?
        .iter()
        .filter(reads_all)
        .count();
    report.check(
        "Lists of the whole fleet's works",
        Sample::one(lists as f64),
        "",
        3.0,
    );
    Ok(())
}
