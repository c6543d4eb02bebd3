//! Checks, during and after the upgrade, that the state which the last release made is intact.

use std::{collections::BTreeMap, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use pennant_lab::wait;
use serde_json::{Value, json};

use crate::{
    installation::Installation,
    snapshot::{PROBE_PREFIX, Snapshot},
    state::{
        self, BACKUP, CANARY, CHART, CLUSTERS, LAST_STAGE, PATCHED_ADDON, PATCHED_WORK,
        PAUSED_ADDON, PAUSED_WORK, REVISED_CHART, ROLLOUT, WORKLOAD, map_path, secret_path,
    },
};

/// How long to wait for a stray write. No status says that a new hub has checked every Addon, and a
/// render takes seconds. A later write is still caught, as each step uses the first snapshot.
const TIME_TO_MISBEHAVE: Duration = Duration::from_secs(5);

pub struct Checks {
    clusters: Snapshot,
    hub: Snapshot,
    hub_at_backup: Snapshot,
    /// What the release's `pennant diff` showed, for each work that is still paused.
    edits: BTreeMap<&'static str, Vec<String>>,
}

impl Checks {
    pub fn record(it: &Installation) -> Result<Self> {
        // An Addon's counts lag a moment behind the statuses of its works.
        thread::sleep(TIME_TO_MISBEHAVE);
        let mut edits = BTreeMap::new();
        for work in [PAUSED_WORK, PAUSED_ADDON] {
            let lines = edits_in_diff(it, work)?;
            for word in ["debug", "by hand", "dropped"] {
                let is_shown = lines.iter().any(|line| line.contains(word));
                ensure!(is_shown, "the diff of {work} lacks {word:?}: {lines:?}");
            }
            edits.insert(work, lines);
        }
        let hub = Snapshot::of_hub(it)?;
        Ok(Self {
            clusters: Snapshot::of_clusters(it)?,
            hub_at_backup: hub.clone(),
            hub,
            edits,
        })
    }

    pub fn nothing_changed(&self, it: &Installation) -> Result<()> {
        every_agent_takes_a_change(it)?;
        thread::sleep(TIME_TO_MISBEHAVE);
        self.clusters_are_untouched(it)?;
        // Conditions are Unknown for as long as an agent is reconnecting.
        wait::holds("the hub's works and Addons to be as before", || {
            self.hub.ensure_same(&Snapshot::of_hub(it)?).map(|()| true)
        })?;
        passed("the hub has the same works, patches, pauses, revisions and stages");
        for (work, before) in &self.edits {
            let now = edits_in_diff(it, work)?;
            ensure!(now == *before, "{work} had {before:#?}, and has {now:#?}");
            passed(&format!("`pennant diff {work}` shows the same edits"));
        }
        Ok(())
    }

    pub fn resume_keeps_edits(&mut self, it: &Installation, work: &str) -> Result<()> {
        state::resume_and_keep(it, work)?;
        let data = it.cluster(CANARY)?.require(&map_path(work))?["data"].take();
        ensure!(data == state::edited(), "{work} was resumed with {data}");
        self.edits.remove(work);
        if work == PAUSED_ADDON {
            wait_for_addon(it, work, json!({"paused": 0, "patched": 1, "ready": 2}))?;
        }
        let changed = [
            format!("{CANARY} configmaps {work}"),
            format!("{CANARY} manifestworks {work}"),
            format!("hub addons {work}"),
        ];
        self.accept_updates(it, &changed)?;
        passed(&format!("`pennant resume {work} --keep` kept the edits"));
        Ok(())
    }

    /// Deletes objects, since only a repair shows what the agent would write.
    pub fn deleted_objects_come_back(&mut self, it: &Installation) -> Result<()> {
        let api = it.cluster(CANARY)?;
        let secrets = [
            format!("{CHART}-password"),
            format!("{CHART}-cookie"),
            WORKLOAD.to_owned(),
        ];
        // Only a work that has been resumed is repaired.
        let maps = [PATCHED_WORK, PATCHED_ADDON, PAUSED_WORK, PAUSED_ADDON].into_iter();
        let maps = maps.filter(|work| !self.edits.contains_key(work));
        let objects = (secrets.iter().map(|it| ("secrets", &**it, secret_path(it))))
            .chain(maps.map(|it| ("configmaps", it, map_path(it))));
        let mut recreated = Vec::new();
        for (resource, name, path) in objects {
            let before = api.require(&path)?["data"].take();
            api.delete(&path)?;
            let after = wait::until(&format!("{path} to come back"), || api.get(&path))?;
            ensure!(after["data"] == before, "{path} had {before}: {after}");
            recreated.push(format!("{CANARY} {resource} {name}"));
        }
        (self.clusters).accept(&Snapshot::of_clusters(it)?, &recreated);
        passed("deleted objects come back with the same passwords and the kept patches");
        Ok(())
    }

    pub fn rollout_finishes(&mut self, it: &Installation) -> Result<()> {
        let version = || -> Result<Value> {
            Ok(it.cluster(LAST_STAGE)?.require(&map_path(ROLLOUT))?["data"]["version"].take())
        };
        ensure!(version()? == "1", "{LAST_STAGE} did not wait for its turn");
        it.pennant(&format!("rollout promote {ROLLOUT}"))?;
        it.pennant(&format!("rollout status {ROLLOUT} --timeout 90s"))?;
        ensure!(version()? == "2", "{LAST_STAGE} did not get the revision");
        wait_for_addon(
            it,
            ROLLOUT,
            json!({"revision": 2, "ready": 2, "stage": null}),
        )?;
        let changed = [
            format!("{LAST_STAGE} configmaps {ROLLOUT}"),
            format!("{LAST_STAGE} manifestworks {ROLLOUT}"),
            format!("hub addons {ROLLOUT}"),
        ];
        self.accept_updates(it, &changed)?;
        passed("the rollout finishes once it is promoted");
        Ok(())
    }

    /// As under Helm, a new revision keeps a looked-up password and replaces a generated one.
    pub fn password_outlasts_a_revision(&mut self, it: &Installation) -> Result<()> {
        let name = REVISED_CHART;
        let passwords = || -> Result<Vec<Value>> {
            let path = secret_path(&format!("{name}-password"));
            let of = |cluster| Ok(it.cluster(cluster)?.require(&path)?["data"].take());
            CLUSTERS.into_iter().map(of).collect()
        };
        let before = passwords()?;
        let values = json!({"spec": {"values": {"size": "large"}}});
        it.hub().merge_patch(&state::addon_path(name), &values)?;
        wait_for_addon(it, name, json!({"revision": 2, "ready": 2}))?;
        ensure!(passwords()? == before, "the revision made a new password");

        let mut changed = vec![format!("hub addons {name}")];
        for cluster in CLUSTERS {
            let data = it.cluster(cluster)?.require(&map_path(name))?["data"].take();
            let expected = json!({"size": "large", "isUpgrade": "true"});
            ensure!(data == expected, "{cluster} has {data}, not {expected}");
            changed.extend([
                format!("{cluster} manifestworks {name}"),
                format!("{cluster} configmaps {name}"),
                format!("{cluster} secrets {name}-cookie"),
                format!("{cluster} secrets {name}-password"),
            ]);
        }
        self.accept_updates(it, &changed)?;
        passed("the chart's next revision is an upgrade, and keeps the password");
        Ok(())
    }

    pub fn backup_restores(&self, it: &mut Installation) -> Result<()> {
        it.lose_hub()?;
        it.pennant(&format!("restore {BACKUP}"))?;
        let stored = ["spec", "pause"];
        (self.hub_at_backup.only(&stored)).ensure_same(&Snapshot::of_hub(it)?)?;
        passed("the works and Addons are back as they were, with their patches and pauses");

        it.start_replacement_hub()?;
        let unchanged = [CHART, WORKLOAD, PATCHED_WORK, PATCHED_ADDON].map(|it| (CANARY, it));
        for (cluster, work) in unchanged.into_iter().chain([(LAST_STAGE, CHART)]) {
            state::wait_condition(it, cluster, work, "Paused", "True")?;
            it.pennant(&format!("diff {work} --cluster {cluster}"))?;
        }
        passed(
            "the agents are back with no new token, and the restored passwords are the live ones",
        );
        thread::sleep(TIME_TO_MISBEHAVE);
        self.clusters_are_untouched(it)
    }

    fn clusters_are_untouched(&self, it: &Installation) -> Result<()> {
        (self.clusters.ensure_same(&Snapshot::of_clusters(it)?))
            .context("objects on the managed clusters have changed")?;
        passed("every applied object has its UID and its resourceVersion");
        Ok(())
    }

    /// Updates the snapshots of objects that a step was meant to change. No UID may have changed.
    fn accept_updates(&mut self, it: &Installation, keys: &[String]) -> Result<()> {
        for (before, now) in [
            (&mut self.clusters, Snapshot::of_clusters(it)?),
            (&mut self.hub, Snapshot::of_hub(it)?),
        ] {
            before.only(&["uid"]).ensure_same(&now)?;
            before.accept(&now, keys);
        }
        Ok(())
    }
}

fn every_agent_takes_a_change(it: &Installation) -> Result<()> {
    for agent in it.agents() {
        let name = format!("{PROBE_PREFIX}{}", agent.instance);
        let data = json!({"time": Timestamp::now().to_string()});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data,
            "metadata": {"name": name, "namespace": "default"}});
        let (cluster, instance) = (agent.cluster, agent.instance);
        let flags = format!("--cluster {cluster} --instance {instance}");
        state::deploy(it, &name, &[map], &flags)?;
        let path = format!("/api/v1/namespaces/default/configmaps/{name}");
        wait::holds(&format!("{agent} to apply a change"), || {
            Ok(it.cluster(cluster)?.require(&path)?["data"] == data)
        })?;
        state::wait_condition(it, cluster, &name, "Ready", "True")?;
    }
    passed(&format!("all {} agents take a change", it.agents().len()));
    Ok(())
}

/// Returns the lines of `pennant diff`, without the age in `(by kubectl-patch, 9s ago)`.
fn edits_in_diff(it: &Installation, work: &str) -> Result<Vec<String>> {
    let without_age = |line: &str| match line.rsplit_once(", ") {
        Some((start, age)) if age.ends_with(" ago)") => start.to_owned(),
        _ => line.to_owned(),
    };
    Ok(it.diff(work, CANARY)?.lines().map(without_age).collect())
}

fn wait_for_addon(it: &Installation, name: &str, expected: Value) -> Result<()> {
    wait::holds(&format!("the Addon {name} to have {expected}"), || {
        let status = it.hub().require(&state::addon_path(name))?["status"].take();
        let mut fields = expected.as_object().into_iter().flatten();
        let matches = fields.all(|(field, value)| status[field] == *value);
        ensure!(matches, "its status is {status}");
        Ok(true)
    })
}

fn passed(what: &str) {
    println!("  ok: {what}");
}
