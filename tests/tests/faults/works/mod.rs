//! The user of three hand-written works that share objects, who changes, nils and deletes them.

mod model;
mod pauses;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use pennant_lab::{Fleet, Member, wait};
use rand::{RngExt, seq::IndexedRandom};
use serde_json::{Value, json};

pub use self::model::NAMESPACE;
use self::{
    model::{List, Model, Spec, WORKS},
    pauses::{Pause, Scope},
};
use crate::{
    expected::{Expected, Field},
    objects::{ensure_settled, names, work_path},
    run::Run,
    secrets::SECRETS,
};

pub struct Works<'a> {
    fleet: &'a Fleet,
    member: &'a Member,
    model: Model,
    pauses: Vec<Pause>,
    /// Works deleted since the last convergence, whose removal the agent may still be acting on.
    removed: BTreeSet<&'static str>,
}

fn data(object: &str, value: &str) -> Value {
    json!({"k": if object.ends_with("secret") { STANDARD.encode(value) } else { value.to_owned() }})
}

fn object_path(object: &str) -> String {
    let resource = model::resource(object);
    format!("/api/v1/namespaces/{NAMESPACE}/{resource}/{object}")
}

impl<'a> Works<'a> {
    pub fn new(fleet: &'a Fleet, member: &'a Member) -> Self {
        Self {
            fleet,
            member,
            model: Model::default(),
            pauses: Vec::new(),
            removed: BTreeSet::new(),
        }
    }

    pub fn act(&mut self, run: &mut Run) {
        let work = *WORKS.choose(&mut run.rng).unwrap();
        let object = model::pool(work).choose(&mut run.rng).unwrap().clone();
        let pick = run.rng.random_range(0..60usize);
        match run.rng.random_range(0..100) {
            _ if self.model.spec(work) == Spec::Deleted => self.change(work, run),
            0..28 => self.change(work, run),
            28..33 => self.write(work, Spec::List(List::new()), run),
            33..41 => self.write(work, Spec::Nil, run),
            41..48 => self.delete(work, run),
            48..50 => self.pause(Scope::Cluster, run),
            50..58 => self.pause(Scope::Work(work), run),
            58..63 => self.pause(Scope::Local(work), run),
            63..67 => self.pause(Scope::Object(work, format!("{work}-a")), run),
            67..88 if !self.pauses.is_empty() => self.resume(pick % self.pauses.len(), run),
            _ => self.edit(&object, pick % 4 == 0, run),
        }
    }

    fn path(&self, work: &str) -> String {
        work_path(&self.member.name, work)
    }

    fn change(&mut self, work: &'static str, run: &mut Run) {
        let mut list = List::new();
        for object in model::pool(work) {
            let value = match object.starts_with("shared") {
                true => "shared".to_owned(),
                false => run.rng.random_range(0..3).to_string(),
            };
            if run.rng.random_bool(0.6) {
                list.insert(object, value);
            }
        }
        self.write(work, Spec::List(list), run);
    }

    fn write(&mut self, work: &'static str, spec: Spec, run: &mut Run) {
        let (hub, path, cluster) = (&self.fleet.hub_api, self.path(work), &self.member.name);
        if self.model.spec(work) == Spec::Deleted && hub.get(&path).unwrap().is_some() {
            run.action("work forced out", format_args!("{work} on {cluster}"));
            drop(hub.merge_patch(&path, &json!({"metadata": {"finalizers": null}})));
            wait::holds("the old work to go", || Ok(hub.get(&path)?.is_none())).unwrap();
        }
        run.action(
            "work changed",
            format_args!("{work} on {cluster} to {spec:?}"),
        );
        let list = match &spec {
            Spec::List(list) => Some(list.clone()),
            Spec::Nil | Spec::Deleted => None,
        };
        let manifest = |(name, value): (&String, &String)| {
            let kind = if name.ends_with("secret") {
                "Secret"
            } else {
                "ConfigMap"
            };
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data(name, value)})
        };
        let manifests = list
            .as_ref()
            .map(|it| Vec::from_iter(it.iter().map(manifest)));
        let object = json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": {"name": work}, "spec": {"workload": {"manifests": manifests}}});
        self.model.set(work, spec);
        let at = Timestamp::now();
        let written = hub.apply_as("test", &path, &object).unwrap();
        let fields = list.into_iter().flatten().map(|(object, value)| Field {
            cluster: cluster.clone(),
            pointer: "/data",
            value: data(&object, &value),
            object,
        });
        run.expected.order(&written, at, fields.collect());
    }

    fn delete(&mut self, work: &'static str, run: &mut Run) {
        let (hub, path) = (&self.fleet.hub_api, self.path(work));
        // A work with no finalizer yet would vanish at once, and orphan its predecessor's objects.
        if hub.require(&path).unwrap()["metadata"]["finalizers"].is_null() {
            return;
        }
        run.action(
            "work deleted",
            format_args!("{work} on {}", self.member.name),
        );
        self.end_pauses_of(work, run);
        self.removed.insert(work);
        self.model.set(work, Spec::Deleted);
        hub.delete(&path).unwrap();
    }

    pub fn delete_all(&mut self, run: &mut Run) {
        WORKS.into_iter().for_each(|work| self.delete(work, run));
    }

    pub fn deleted_are_gone(&self) -> Result<()> {
        for work in WORKS
            .into_iter()
            .filter(|it| self.model.spec(it) == Spec::Deleted)
        {
            let left = self.fleet.hub_api.get(&self.path(work))?;
            ensure!(left.is_none(), "{left:?} is still there");
        }
        Ok(())
    }

    /// Gives every work a list, since the model can't tell what a cluster holds for a nil list.
    pub fn give_each_a_list(&mut self, run: &mut Run) {
        for work in WORKS {
            if !matches!(self.model.spec(work), Spec::List(_)) {
                self.change(work, run);
            }
        }
    }

    /// Moves the permitted deletions into `expected`. The cluster must match the specs by now.
    pub fn record_dropped(&mut self, expected: &mut Expected) {
        for (object, times) in std::mem::take(&mut self.model.dropped) {
            expected
                .dropped
                .insert((self.member.name.clone(), object), times);
        }
        self.model.converged();
        self.removed.clear();
    }

    /// Checks the cluster's objects against the specs, and its records against these and `others`.
    pub fn compare(&self, others: &[&str]) -> Result<()> {
        let (api, cluster) = (&self.member.api, &self.member.name);
        let mut works = BTreeSet::from_iter(others.iter().map(ToString::to_string));
        let mut objects = BTreeMap::new();
        for (work, spec) in &self.model.specs {
            let Spec::List(list) = spec else { continue };
            ensure_settled(&self.fleet.hub_api, &self.path(work))?;
            works.insert(work.to_string());
            objects.extend(
                list.iter()
                    .map(|(name, value)| (name.clone(), data(name, value))),
            );
        }
        let mut live = BTreeMap::new();
        for resource in ["configmaps", "secrets"] {
            for object in api.items(&format!("/api/v1/namespaces/{NAMESPACE}/{resource}"))? {
                let name = object["metadata"]["name"].as_str().unwrap().to_owned();
                live.insert(name, object["data"].clone());
            }
        }
        ensure!(
            live == objects,
            "{cluster} has {live:?}, and should have {objects:?}"
        );

        let applied = names(&api.items("/apis/pennant.dev/v1/appliedworks")?);
        let secrets = api.items(&format!("{SECRETS}?labelSelector=pennant.dev/work"))?;
        let owner = |it: &Value| {
            it["metadata"]["labels"]["pennant.dev/work"]
                .as_str()
                .map(str::to_owned)
        };
        let owners = BTreeSet::from_iter(secrets.iter().filter_map(owner));
        ensure!(
            applied == works && owners.is_subset(&works),
            "{cluster} has records of {applied:?} and {owners:?}, and should have {works:?}"
        );
        Ok(())
    }
}
