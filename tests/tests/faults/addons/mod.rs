//! The users of three Addons, who deploy revisions and make mistakes that the guards must stop.

mod edit;
mod specs;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use pennant_lab::Fleet;
use rand::RngExt;
use serde_json::{Value, json};

use self::edit::Edit;
pub use self::specs::{NAMES, NAMESPACE, SHARED, revision_of_object, settings};
use crate::{
    CLUSTERS,
    expected::{Expected, Field},
    objects::{current, ensure_settled, names, work_path},
    run::Run,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    SelectorTypo,
    BrokenRevision,
}

pub struct Addon<'a> {
    fleet: &'a Fleet,
    name: &'static str,
    /// The latest revision that is not broken.
    revision: u32,
    mistake: Option<Mistake>,
    edit: Option<Edit>,
}

impl<'a> Addon<'a> {
    pub fn deploy_all(fleet: &'a Fleet, run: &mut Run) -> Vec<Self> {
        let (hub, namespace) = (&fleet.hub_api, json!({"metadata": {"name": NAMESPACE}}));
        for member in &fleet.clusters {
            member.api.create("/api/v1/namespaces", &namespace).unwrap();
        }
        let mut all = Vec::new();
        for name in NAMES {
            let mut addon = Self {
                fleet,
                name,
                revision: 0,
                mistake: None,
                edit: None,
            };
            let object = json!({"apiVersion": "pennant.dev/v1", "kind": "Addon", "metadata": {"name": name}, "spec": specs::base(name)});
            hub.create("/apis/pennant.dev/v1/addons", &object).unwrap();
            addon.upgrade(run);
            if name == "db" {
                let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/faults");
                fleet
                    .pennant(&["deploy", name, "--chart", chart, "--all-clusters"])
                    .unwrap();
            }
            addon.change(json!({"clusterSelector": {}}), addon.revision, run);
            all.push(addon);
        }
        all
    }

    pub fn act(&mut self, run: &mut Run) {
        match (run.rng.random_range(0..100), self.mistake) {
            (0..3, None) => self.upgrade(run),
            // Keep a rollout running for the faults to hit, but let each get far before the next.
            (60..100, None) if self.compare_status().is_ok() => self.upgrade(run),
            (6..8, None) => self.break_revision(run),
            (8..10, None) => {
                run.action("mistake: selector typo", self.name);
                self.mistake = Some(Mistake::SelectorTypo);
                let typo = json!({"clusterSelector": {"matchLabels": {"env": "prdo"}}});
                self.change(typo, self.revision, run);
            }
            (0..6, Some(_)) => self.mend_mistake(run),
            (10..13, _) => {
                run.action("mistake: Addon deleted", self.name);
                let refusal = self.fleet.hub_api.delete(&self.path()).unwrap_err();
                assert!(
                    format!("{refusal:#}").contains("removalLimit allows 1"),
                    "{refusal:#}"
                );
            }
            (13..21, _) if self.edit.is_none() => self.edit = Some(Edit::begin(self, run)),
            (21..60, _) => drop(self.mend_reported_mistake(run)),
            _ => {}
        }
    }

    fn path(&self) -> String {
        format!("/apis/pennant.dev/v1/addons/{}", self.name)
    }

    /// Patches the spec, and records that the clusters should then get `revision`.
    fn change(&self, spec: Value, revision: u32, run: &mut Run) {
        let at = Timestamp::now();
        let written = self
            .fleet
            .hub_api
            .merge_patch(&self.path(), &json!({"spec": spec}));
        let fields = CLUSTERS.map(|cluster| Field {
            cluster: cluster.to_owned(),
            object: settings(self.name),
            pointer: "/metadata/labels/revision",
            value: revision.to_string().into(),
        });
        run.expected.order(&written.unwrap(), at, fields.into());
    }

    fn deploy(&self, revision: u32, kind: &'static str, run: &mut Run) {
        run.action(kind, format_args!("{} to {revision}", self.name));
        *run.expected.deployed.entry(revision).or_default() += 1;
        let is_broken = run.expected.broken.contains(&revision);
        self.change(
            specs::revision(self.name, revision, is_broken),
            revision,
            run,
        );
    }

    fn upgrade(&mut self, run: &mut Run) {
        self.revision = next_revision(&run.expected);
        self.deploy(self.revision, "Addon upgraded", run);
    }

    fn break_revision(&mut self, run: &mut Run) {
        let revision = next_revision(&run.expected);
        run.expected.broken.insert(revision);
        self.mistake = Some(Mistake::BrokenRevision);
        self.deploy(revision, "mistake: broken revision", run);
    }

    fn mend_mistake(&mut self, run: &mut Run) {
        match self.mistake.take() {
            Some(Mistake::SelectorTypo) => {
                run.note(format_args!("mend the selector of {}", self.name));
                self.change(
                    json!({"clusterSelector": {"matchLabels": null}}),
                    self.revision,
                    run,
                );
            }
            Some(Mistake::BrokenRevision) if run.rng.random_bool(0.5) => self.upgrade(run),
            Some(Mistake::BrokenRevision) => self.deploy(self.revision, "Addon taken back", run),
            None => {}
        }
    }

    /// Returns the reason and the message of `Stalled`, if that condition is True.
    fn stall(&self) -> Option<(String, String)> {
        let addon = self.fleet.hub_api.require(&self.path()).unwrap();
        let stalled = current(&addon, "Stalled").filter(|it| it["status"] == "True")?;
        let text = |field: &str| stalled[field].as_str().unwrap().to_owned();
        Some((text("reason"), text("message")))
    }

    /// Corrects the mistake once the status reports it. Returns an error until then.
    pub fn mend_reported_mistake(&mut self, run: &mut Run) -> Result<()> {
        let reasons: &[&str] = match self.mistake {
            None => {
                // The report of another Addon's mistake may be waiting for this Addon.
                self.unblock(run);
                return Ok(());
            }
            Some(Mistake::SelectorTypo) => &["RemovalHeld"],
            Some(Mistake::BrokenRevision) => &["Halted", "RolledBack", "GeneratedValuesLost"],
        };
        let stall = self.stall();
        let is_reported = stall
            .as_ref()
            .is_some_and(|it| reasons.contains(&it.0.as_str()));
        ensure!(
            is_reported,
            "{} should be {reasons:?}, and is {stall:?}",
            self.name
        );
        run.action("mistake reported", format_args!("{} {stall:?}", self.name));
        self.mend_mistake(run);
        Ok(())
    }

    /// Does what the status asks for, if a fault has stopped a sound revision.
    pub fn unblock(&mut self, run: &mut Run) {
        let Some((reason, message)) = self.stall() else {
            return;
        };
        let (kind, command) = match reason.as_str() {
            "Halted" | "RolledBack" => ("sound revision retried", "retry"),
            // The last good revision is unrecoverable if it is deleted while no replica leads.
            "MaskedByPatch" if message.contains("cannot be compared") => {
                ("stage promoted", "promote")
            }
            "GeneratedValuesLost" if self.has_lost_its_latest_values() => {
                run.action("generated values lost, and asked for anew", &message);
                return self.upgrade(run);
            }
            _ => return,
        };
        if self.fleet.pennant(&["rollout", command, self.name]).is_ok() {
            run.action(kind, format_args!("{}: {message}", self.name));
        }
    }

    /// Whether a cluster lost the latest revision's values. The rollout replaces older ones anyway.
    fn has_lost_its_latest_values(&self) -> bool {
        let hub = &self.fleet.hub_api;
        let status = hub.require(&self.path()).unwrap()["status"].take();
        let latest = &status["revisions"].as_array().unwrap().last().unwrap()["digest"];
        let holdouts = status["holdouts"].as_array().into_iter().flatten();
        holdouts
            .filter(|it| it["reason"] == "GeneratedValuesLost")
            .any(|it| {
                let work = hub.require(&work_path(it["cluster"].as_str().unwrap(), self.name));
                work.unwrap()["metadata"]["annotations"]["pennant.dev/revision"] == *latest
            })
    }

    /// Takes the hand edit a step further. Returns an error until the edit is finished.
    pub fn follow_edit(&mut self, run: &mut Run) -> Result<()> {
        if let Some(edit) = &mut self.edit {
            edit.advance(self.fleet, run)?;
        }
        self.edit = None;
        Ok(())
    }

    pub fn compare_status(&self) -> Result<()> {
        let (hub, name) = (&self.fleet.hub_api, self.name);
        let addon = hub.require(&self.path())?;
        let is_ready = current(&addon, "Ready").is_some_and(|it| it["status"] == "True");
        ensure!(
            is_ready && addon["status"]["ready"] == 3,
            "{name} is not Ready: {}",
            addon["status"]
        );
        (CLUSTERS.iter()).try_for_each(|cluster| ensure_settled(hub, &work_path(cluster, name)))
    }

    pub fn remove(self) {
        let (hub, path) = (&self.fleet.hub_api, self.path());
        let consent = json!({"metadata": {"annotations": {"pennant.dev/allow-delete": "true"}}});
        hub.merge_patch(&path, &consent).unwrap();
        hub.delete(&path).unwrap();
    }
}

fn next_revision(expected: &Expected) -> u32 {
    expected.deployed.keys().last().map_or(1, |last| last + 1)
}

/// Checks that each cluster has exactly the objects of these Addons' revisions, with kept edits.
pub fn compare_objects(fleet: &Fleet, addons: &[Addon], expected: &Expected) -> Result<()> {
    let mut wanted = BTreeSet::new();
    for Addon { name, revision, .. } in addons {
        wanted.extend([settings(name), specs::object_of_revision(name, *revision)]);
        wanted.extend(specs::lasting_objects(name).iter().map(ToString::to_string));
    }
    for member in &fleet.clusters {
        let (api, cluster) = (&member.api, &member.name);
        let list = |resource| api.items(&format!("/api/v1/namespaces/{NAMESPACE}/{resource}"));
        let jobs = api.items(&format!("/apis/batch/v1/namespaces/{NAMESPACE}/jobs"))?;
        let objects = [list("configmaps")?, list("secrets")?, jobs].concat();
        let live = names(&objects);
        ensure!(
            live == wanted,
            "{cluster} has {live:?}, and should have {wanted:?}"
        );
        let kept = expected.kept_at(cluster, Timestamp::MAX);
        for object in &objects {
            let name = object["metadata"]["name"].as_str().unwrap();
            if name == SHARED || name.ends_with("-settings") {
                let mut whole = json!({"data": {"level": "info"}});
                if let Some(edit) = kept.get(name) {
                    whole["data"][&edit.field.pointer["/data/".len()..]] = edit.field.value.clone();
                }
                ensure!(
                    object["data"] == whole["data"],
                    "{cluster} has {object}, and should have {whole}"
                );
            }
        }
        // The list fails if the chart's CRD is gone.
        let path = format!("/apis/faults.example.com/v1/namespaces/{NAMESPACE}/pipelines");
        let specs = Vec::from_iter(api.items(&path)?.iter().map(|it| it["spec"].clone()));
        let running = addons.iter().filter(|it| it.name == "pipeline");
        let running = Vec::from_iter(running.map(|it| json!({"revision": it.revision})));
        ensure!(
            specs == running,
            "{cluster} runs {specs:?}, and should run {running:?}"
        );
    }
    Ok(())
}
