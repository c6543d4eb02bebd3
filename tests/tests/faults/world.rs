//! One seed's run: its fleet, what it has ordered, and the check that the two agree.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use pennant_lab::{Fleet, Member, condition, wait};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{
    actions::Pause,
    audit::{self, Tally, Window},
    model::{Model, NAMESPACE, Spec, WORKS},
};

pub struct World<'a> {
    pub fleet: &'a Fleet,
    pub edge: &'a Member,
    pub rng: StdRng,
    pub model: Model,
    pub tally: &'a mut Tally,
    pub pauses: Vec<Pause>,
    pub windows: Vec<Window>,
    /// Works deleted since the last convergence, whose removal the agent may still be acting on.
    pub removed: BTreeSet<&'static str>,
    pub link_is_cut: bool,
    seed: u64,
    checked_until: Timestamp,
    steps: Vec<String>,
}

pub fn work_path(work: &str) -> String {
    format!("/apis/pennant.dev/v1/namespaces/edge-1/manifestworks/{work}")
}

impl<'a> World<'a> {
    pub fn new(fleet: &'a Fleet, seed: u64, tally: &'a mut Tally) -> Self {
        Self {
            fleet,
            edge: &fleet.clusters[0],
            rng: StdRng::seed_from_u64(seed),
            model: Model::default(),
            tally,
            pauses: Vec::new(),
            windows: Vec::new(),
            removed: BTreeSet::new(),
            link_is_cut: false,
            seed,
            checked_until: Timestamp::now(),
            steps: Vec::new(),
        }
    }

    pub fn note(&mut self, step: String) {
        self.steps.push(format!("{} {step}", Timestamp::now()));
    }

    /// Mends everything and gives every work a list, and then the cluster must match exactly.
    pub fn converge(&mut self) {
        self.note("converge".into());
        self.mend();
        while !self.pauses.is_empty() {
            self.resume(0);
        }
        for work in WORKS {
            if self.model.spec(work) == Spec::Deleted {
                self.wait_gone(work);
            }
            if !matches!(self.model.spec(work), Spec::List(_)) {
                self.change(work);
            }
        }
        self.check();
    }

    pub fn delete_everything(&mut self) {
        WORKS.into_iter().for_each(|work| self.delete(work));
        WORKS.into_iter().for_each(|work| self.wait_gone(work));
        self.check();
    }

    fn wait_gone(&self, work: &str) {
        wait::holds("a deleted work to go", || {
            Ok(self.fleet.hub_api.get(&work_path(work))?.is_none())
        })
        .unwrap();
    }

    fn check(&mut self) {
        wait::holds("convergence", || self.compare().map(|()| true)).unwrap();
        let mut writes = self.edge.api.audit().unwrap();
        writes.retain(|event| audit::is_object_write(event) && event.received > self.checked_until);
        let wrong = [
            audit::paused_writes(&writes, &self.windows),
            audit::unordered_deletes(&writes, &self.model.dropped),
        ]
        .concat();
        assert!(wrong.is_empty(), "{wrong:#?}");

        self.tally.pauses += std::mem::take(&mut self.windows).len();
        self.tally.writes += writes.len();
        self.tally.deletes += writes
            .iter()
            .filter(|write| audit::is_delete(write))
            .count();
        self.checked_until = writes
            .last()
            .map_or(self.checked_until, |write| write.received);
        self.model.converged();
        self.removed.clear();
    }

    fn compare(&self) -> anyhow::Result<()> {
        let (mut objects, mut works) = (BTreeMap::new(), BTreeSet::new());
        for (work, spec) in &self.model.specs {
            let Spec::List(list) = spec else { continue };
            let live = self.fleet.hub_api.require(&work_path(work))?;
            for (kind, status) in [("Ready", "True"), ("Paused", "False"), ("Drifted", "False")] {
                let holds = condition(&live, kind).is_some_and(|c| {
                    c["status"] == status
                        && c["observedGeneration"] == live["metadata"]["generation"]
                });
                ensure!(holds, "{work} is not {kind}={status}: {}", live["status"]);
            }
            works.insert(work.to_string());
            objects.extend(
                list.iter()
                    .map(|(name, value)| (name.clone(), data(name, value))),
            );
        }
        let list = |path: &str| {
            anyhow::Ok(
                self.edge.api.require(path)?["items"]
                    .as_array()
                    .cloned()
                    .unwrap_or_default(),
            )
        };
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
        let stored = [
            list(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps"))?,
            list(&format!("/api/v1/namespaces/{NAMESPACE}/secrets"))?,
        ];
        let live: BTreeMap<String, Value> = stored
            .iter()
            .flatten()
            .map(|object| (name(object), object["data"].clone()))
            .collect();
        ensure!(
            live == objects,
            "the cluster has {live:?}, and should have {objects:?}"
        );

        let applied: BTreeSet<String> = list("/apis/pennant.dev/v1/appliedworks")?
            .iter()
            .map(name)
            .collect();
        let secrets =
            list("/api/v1/namespaces/pennant-system/secrets?labelSelector=pennant.dev/work")?;
        let owners: BTreeSet<String> = secrets
            .iter()
            .map(|secret| {
                secret["metadata"]["labels"]["pennant.dev/work"]
                    .as_str()
                    .unwrap()
                    .to_owned()
            })
            .collect();
        ensure!(
            applied == works && owners == works,
            "the agent has records of {applied:?} and {owners:?}, and should have {works:?}"
        );
        Ok(())
    }
}

pub fn data(object: &str, value: &str) -> Value {
    json!({"k": if object.ends_with("secret") { STANDARD.encode(value) } else { value.to_owned() }})
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "seed {} took these steps:\n{}",
                self.seed,
                self.steps.join("\n")
            );
        }
    }
}
