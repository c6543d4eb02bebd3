//! Measures the hub's memory, its rollouts and its restart, for a fleet of one size.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread::{self, sleep},
    time::Duration,
};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use pennant_api::names;
use pennant_lab::{AuditEvent, User};

use crate::{
    baseline::Baseline,
    cluster::time_pause,
    figures::{Report, Sample, time},
    load::CLIENTS,
    probe::{self, Watch},
    simulated::{Simulated, cluster},
};

const ADDONS: [&str; 2] = ["a", "b"];
/// A fleet of this size has targets of its own.
const LARGE: usize = 10_000;
/// From this size on, works must have no copy of their objects, and connecting takes long enough to compare.
const MEDIUM: usize = 2_000;
const FEWEST_ROLLOUTS: usize = 3;
const MOST_ROLLOUTS: usize = 20;
/// A small fleet's rollout takes only seconds, so it needs more rollouts to average out noise.
const FEWEST_UPDATES: usize = 2000;
/// This is the same for every fleet size, so that pauses take the same share of each rollout.
const BETWEEN_PAUSES: Duration = Duration::from_millis(200);

/// The cost of a fleet, per cluster.
pub struct Costs {
    size: usize,
    rollouts: Sample,
    memory: Sample,
}

/// Compares each larger fleet with all fleets of the smallest size. The machine's speed drifts, so
/// a small fleet should run both before and after a large one.
pub fn compare(report: &mut Report, fleets: &[Costs]) {
    let least = fleets.iter().map(|it| it.size).min().unwrap_or_default();
    let (small, large): (Vec<_>, Vec<_>) = fleets.iter().partition(|it| it.size == least);
    let rollouts = Sample::pool(small.iter().map(|it| &it.rollouts));
    let memory = Sample::pool(small.iter().map(|it| &it.memory));
    for it in large {
        report.heading(&format!("{} clusters against {least}", it.size));
        report.note(
            "Rollout time per cluster in the small fleets",
            &rollouts,
            " ms",
        );
        report.check(
            "Rollout time per cluster",
            it.rollouts.against(&rollouts),
            "x",
            if it.size < LARGE { 1.3 } else { 1.5 },
        );
        report.check(
            "Hub's memory per cluster",
            it.memory.against(&memory),
            "x",
            1.3,
        );
    }
}

pub fn measure(report: &mut Report, size: usize) -> Result<Costs> {
    report.heading(&format!("A fleet of {size} clusters"));
    let bench = &Simulated::start(size)?;
    report.note(
        "The first connection of all agents",
        &Sample::one(bench.joined / 1e3),
        " s",
    );
    let install = |name| {
        bench
            .create_addon(name)
            .and_then(|()| bench.wait_ready(name, 1))
    };
    let installed = time(|| ADDONS.into_iter().try_for_each(install))?;
    report.note("Installing two Addons", &Sample::one(installed / 1e3), " s");
    let rollouts = rollouts(bench, report)?;
    let memory = probe::resident(&bench.fleet.hub)?;
    let most = if size < LARGE { 250.0 } else { 1024.0 };
    report.check("Hub's resident memory", Sample::one(memory), " MiB", most);

    sleep(Duration::from_secs(2));
    let since = Timestamp::now();
    sleep(Duration::from_secs(30));
    // The hub counts the Events that it has left out of the pauses above up to 30 seconds later.
    let counts_drops =
        |it: &AuditEvent| it.resource == "events" && it.namespace == names::DEFAULT_NAMESPACE;
    report.check(
        "Hub's writes in 30 idle seconds, Leases aside",
        writes(bench, since, |it| !counts_drops(it))?,
        "",
        0.0,
    );
    restart(bench, report)?;
    Ok(Costs {
        size,
        rollouts,
        memory: Sample::one(memory / size as f64),
    })
}

/// Measures several rollouts, and returns the milliseconds per cluster of each.
fn rollouts(bench: &Simulated, report: &mut Report) -> Result<Sample> {
    let (baseline, first) = (Baseline::create(bench)?, cluster(0));
    let spec = Sample::one(baseline.work["spec"].to_string().len() as f64);
    match bench.size < MEDIUM {
        true => report.note("A generated work's spec", &spec, " B"),
        false => report.check("A generated work's spec", spec, " B", 2048.0),
    }
    let works = Watch::of(&bench.hub, "pennant.dev", "ManifestWork", &first)?;
    let pause = || time_pause(&bench.hub, &works, &first, "b");
    let [mut directs, mut times, mut ratios, mut idle, mut busy] =
        [(); 5].map(|()| Sample::default());
    for _ in 0..21 {
        idle.add(pause()?);
    }
    let count = (FEWEST_UPDATES / bench.size.max(1)).clamp(FEWEST_ROLLOUTS, MOST_ROLLOUTS);
    for generation in (2..).take(count) {
        let direct = baseline.time(&bench.hub, CLIENTS, generation)?;
        let over = AtomicBool::new(false);
        sleep(Duration::from_secs(1));
        let taken = thread::scope(|scope| {
            let pausing = scope.spawn(|| {
                sleep(Duration::from_millis(300));
                while !over.load(SeqCst) {
                    busy.add(pause()?);
                    sleep(BETWEEN_PAUSES);
                }
                anyhow::Ok(())
            });
            let taken = time(|| bench.roll_out("a", generation));
            over.store(true, SeqCst);
            pausing
                .join()
                .map_err(|_| anyhow!("a thread panicked"))?
                .and(taken)
        })?;
        directs.add(direct / 1e3);
        times.add(taken / bench.size as f64);
        ratios.add(taken / direct);
    }
    report.note(
        "A spec write and a status write per cluster, by 8 clients",
        &directs,
        " s",
    );
    report.check(
        "An Addon's change until every cluster reports it",
        ratios,
        "x",
        2.0,
    );
    report.note(
        "A pause until it is acknowledged, on an idle hub",
        &idle,
        " ms",
    );
    report.check(
        "The same in the middle of the rollout",
        busy.against(&idle),
        "x",
        10.0,
    );
    Ok(times)
}

fn writes(
    bench: &Simulated,
    since: Timestamp,
    picks: impl Fn(&AuditEvent) -> bool,
) -> Result<Sample> {
    let all = probe::requests(&bench.fleet.hub_api, User::Hub, since)?;
    Ok(Sample::one(
        all.iter().filter(|it| it.is_write() && picks(it)).count() as f64,
    ))
}

fn restart(bench: &Simulated, report: &mut Report) -> Result<()> {
    let (hub, since, orders) = (
        &bench.fleet.hub,
        Timestamp::now(),
        bench.orders.load(SeqCst),
    );
    let back = time(|| {
        hub.kill()?;
        hub.start()?;
        bench.wait_streams()
    })?;
    report.note(
        "The hub is killed, until all agents are back",
        &Sample::one(back / 1e3),
        " s",
    );
    if bench.size >= MEDIUM {
        report.check(
            "That time against their first connection",
            Sample::one(back / bench.joined),
            "x",
            1.5,
        );
    }
    ADDONS
        .into_iter()
        .try_for_each(|it| bench.wait_checked(it))?;
    let sent = bench.orders.load(SeqCst) - orders;
    report.check("Orders sent again", Sample::one(sent as f64), "", 0.0);
    report.check(
        "Writes to works",
        writes(bench, since, |it| it.resource == "manifestworks")?,
        "",
        0.0,
    );
    report.note(
        "Hub's resident memory then",
        &Sample::one(probe::resident(hub)?),
        " MiB",
    );
    Ok(())
}
