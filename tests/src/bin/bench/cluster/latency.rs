//! Measures how long one change, one repair and one pause take.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use pennant_api::pause::PAUSED;
use pennant_lab::SilentWebhook;
use pennant_runtime::{client::Request, paths};
use serde_json::{Value, json};

use super::{Bench, EDGE};
use crate::{
    figures::{Report, Sample, millis, time},
    load::{self, Direct},
    probe::{Watch, is},
};

const ROUNDS: usize = 51;
/// The sleep between rounds, so that each round starts on idle servers.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

impl Bench<'_> {
    /// Changes an object of the work `one`. Returns the milliseconds until it is live, and Applied.
    fn change(&self, maps: &Watch) -> Result<[f64; 2]> {
        let (value, before) = (
            load::text(1024),
            self.works
                .until("one", |all| all.get("one")?.0["generation"].as_i64())?,
        );
        let change =
            json!({"op": "replace", "path": "/spec/workload/manifests/0/data/k", "value": value});
        sleep(BETWEEN_ROUNDS);
        let started = Instant::now();
        self.hub
            .send(Request::json_patch(paths::work_path(EDGE, "one"), [change]))?;
        let live = maps.when("one-0", |it| it["data"]["k"] == value)?;
        let applied = self.works.when("one", |it| {
            it["generation"] == before + 1 && is(it, "Applied")
        })?;
        Ok([live, applied].map(|end| millis(end - started)))
    }

    pub fn latencies(&self, report: &mut Report) -> Result<()> {
        self.edge.namespace("one")?;
        let maps = Watch::of(&self.edge, "", "ConfigMap", "one")?;
        self.create("one", &load::bundle("one", "one"))?;
        self.works.when("one", |it| is(it, "Applied"))?;
        let [mut direct, mut live, mut applied, mut repaired, mut paused] =
            [(); 5].map(|()| Sample::default());
        for _ in 0..ROUNDS {
            let map = load::map("one", "direct", 1024);
            sleep(BETWEEN_ROUNDS);
            direct.add(time(|| self.edge.apply(&map))?);
            let times = self.change(&maps)?;
            live.add(times[0]);
            applied.add(times[1]);

            let (value, path) = (
                maps.until("one-1", |all| Some(all.get("one-1")?.0["data"].clone()))?,
                load::maps_path("one") + "/one-1",
            );
            sleep(BETWEEN_ROUNDS);
            let started = Instant::now();
            self.edge.send(
                Request::merge_patch(path, &json!({"data": {"k": "edited"}}))
                    .query("fieldManager", "kubectl-edit"),
            )?;
            let restored = |(it, time): &&(Value, Instant)| it["data"] == value && *time > started;
            repaired.add(millis(
                maps.until("the repair", |all| {
                    Some(all.get("one-1").filter(restored)?.1)
                })? - started,
            ));
            paused.add(time_pause(&self.hub, &self.works, EDGE, "one")?);
        }
        report.note("One direct apply", &direct, " ms");
        report.check(
            "A change on the hub until it is live",
            live.against(&direct),
            "x",
            5.0,
        );
        report.check(
            "The same, until Applied shows on the hub",
            applied.against(&direct),
            "x",
            9.0,
        );
        report.check(
            "A hand edit until it is repaired",
            repaired.against(&direct),
            "x",
            10.0,
        );
        report.note("A pause until it is acknowledged", &paused, " ms");

        self.edge.namespace("stuck")?;
        let stuck = json!({"kubernetes.io/metadata.name": "stuck"});
        let webhook =
            SilentWebhook::on(&self.member.api, "configmaps", "namespaceSelector", stuck)?;
        sleep(Duration::from_secs(1));
        self.create("stuck", &load::bundle("stuck", "stuck"))?;
        let [mut beside, mut paused_beside] = [(); 2].map(|()| Sample::default());
        for _ in 0..ROUNDS / 2 {
            beside.add(self.change(&maps)?[0]);
            paused_beside.add(time_pause(&self.hub, &self.works, EDGE, "one")?);
        }
        let is_stuck = self
            .works
            .until("stuck", |all| Some(!is(&all.get("stuck")?.0, "Applied")))?;
        ensure!(is_stuck, "the webhook has held nothing up");
        report.check(
            "A change beside a stuck bundle, against one with none",
            beside.against(&live),
            "x",
            1.5,
        );
        report.check(
            "A pause beside it, likewise",
            paused_beside.against(&paused),
            "x",
            1.5,
        );
        webhook.remove()?;
        self.remove_all()
    }
}

/// Pauses and resumes a work. Returns the milliseconds until the pause was acknowledged.
pub fn time_pause(hub: &Direct, works: &Watch, cluster: &str, name: &str) -> Result<f64> {
    let set = |value: Value| {
        hub.send(Request::merge_patch(
            paths::work_path(cluster, name),
            &json!({"metadata": {"annotations": {PAUSED: value}}}),
        ))
    };
    sleep(BETWEEN_ROUNDS);
    let started = Instant::now();
    set(json!("true"))?;
    let acknowledged = works.when(name, |it| is(it, "Paused"))?;
    set(Value::Null)?;
    works.when(name, |it| {
        pennant_lab::condition(it, "Paused").is_some_and(|it| it["reason"] == "NotPaused")
    })?;
    Ok(millis(acknowledged - started))
}
