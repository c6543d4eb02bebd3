//! What users do.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use pennant_lab::{ControlPlane, wait};
use rand::{RngExt, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    audit::Window,
    model::{self, List, NAMESPACE, Spec, WORKS},
    world::{World, data, work_path},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Cluster,
    Work(&'static str),
    Local(&'static str),
    Object(&'static str, String),
}

pub struct Pause {
    scope: Scope,
    /// Tells this pause's acknowledgement from an earlier one's.
    reason: String,
    /// Since when, and for which objects.
    acknowledged: Option<(Timestamp, BTreeSet<String>)>,
}

const CLUSTER: &str = "/apis/pennant.dev/v1/managedclusters/edge-1";

fn object_path(object: &str) -> String {
    format!(
        "/api/v1/namespaces/{NAMESPACE}/{}/{object}",
        model::resource(object)
    )
}

impl<'a> World<'a> {
    pub fn act(&mut self) {
        self.tally.actions += 1;
        let work = *WORKS.choose(&mut self.rng).unwrap();
        let object = model::pool(work).choose(&mut self.rng).unwrap().clone();
        let (choice, pick) = (
            self.rng.random_range(0..100),
            self.rng.random_range(0..60usize),
        );
        let exists = self.model.spec(work) != Spec::Deleted;
        match choice {
            _ if !exists => self.change(work),
            0..30 => self.change(work),
            30..35 => self.write(work, Spec::List(List::new())),
            35..43 => self.write(work, Spec::Nil),
            43..50 => self.delete(work),
            50..53 => self.pause(Scope::Cluster),
            53..61 => self.pause(Scope::Work(work)),
            61..66 => self.pause(Scope::Local(work)),
            66..70 => self.pause(Scope::Object(work, format!("{work}-a"))),
            70..85 if !self.pauses.is_empty() => self.resume(pick % self.pauses.len()),
            _ => self.edit(&object, pick % 4 == 0),
        }
        self.look_for_acknowledgements();
    }

    pub fn change(&mut self, work: &'static str) {
        let mut list = List::new();
        for object in model::pool(work) {
            let value = self.rng.random_range(0..3).to_string();
            if self.rng.random_bool(0.6) {
                let value = if object.starts_with("shared") {
                    "shared".to_owned()
                } else {
                    value
                };
                list.insert(object, value);
            }
        }
        self.write(work, Spec::List(list));
    }

    fn write(&mut self, work: &'static str, spec: Spec) {
        let (hub, path) = (&self.fleet.hub_api, work_path(work));
        if self.model.spec(work) == Spec::Deleted && hub.get(&path).unwrap().is_some() {
            self.note(format!("force out the deleted {work}"));
            drop(hub.merge_patch(&path, &json!({"metadata": {"finalizers": null}})));
            wait::holds("the old work to go", || Ok(hub.get(&path)?.is_none())).unwrap();
        }
        self.note(format!("set {work} to {spec:?}"));
        let manifest = |(name, value): (&String, &String)| {
            let kind = if model::resource(name) == "secrets" {
                "Secret"
            } else {
                "ConfigMap"
            };
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data(name, value)})
        };
        let manifests = match &spec {
            Spec::List(list) => list.iter().map(manifest).collect(),
            Spec::Nil | Spec::Deleted => Value::Null,
        };
        self.model.set(work, spec);
        let object = json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": {"name": work}, "spec": {"workload": {"manifests": manifests}}});
        hub.apply_as("test", &path, &object).unwrap();
    }

    pub fn delete(&mut self, work: &'static str) {
        // Without its finalizer a work goes at once, which orphans what an earlier one applied.
        if self.fleet.hub_api.require(&work_path(work)).unwrap()["metadata"]["finalizers"].is_null()
        {
            return;
        }
        self.note(format!("delete {work}"));
        // A deletion beats a pause, and would leave a paused object behind.
        for n in (0..self.pauses.len()).rev() {
            match self.pauses[n].scope {
                Scope::Object(paused, _) | Scope::Local(paused) if paused == work => self.resume(n),
                Scope::Work(paused) if paused == work => drop(self.close(n)),
                Scope::Cluster => {
                    if let Some((_, objects)) = &mut self.pauses[n].acknowledged {
                        objects.retain(|object| !object.starts_with(work));
                    }
                }
                _ => {}
            }
        }
        self.removed.insert(work);
        self.model.set(work, Spec::Deleted);
        self.fleet.hub_api.delete(&work_path(work)).unwrap();
    }

    fn place(&self, scope: &Scope) -> (&'a ControlPlane, String) {
        match scope {
            Scope::Cluster => (&self.fleet.hub_api, CLUSTER.to_owned()),
            Scope::Work(work) => (&self.fleet.hub_api, work_path(work)),
            Scope::Local(work) => (
                &self.edge.api,
                format!("/apis/pennant.dev/v1/appliedworks/{work}"),
            ),
            Scope::Object(_, object) => (&self.edge.api, object_path(object)),
        }
    }

    fn pause(&mut self, scope: Scope) {
        let removing = matches!(scope, Scope::Local(work) | Scope::Object(work, _) if self.removed.contains(work));
        if removing || self.pauses.iter().any(|pause| pause.scope == scope) {
            return;
        }
        let ((api, path), reason) = (self.place(&scope), format!("action {}", self.tally.actions));
        let annotations = json!({"pennant.dev/paused": "true", "pennant.dev/pause-reason": reason});
        if api
            .merge_patch(&path, &json!({"metadata": {"annotations": annotations}}))
            .is_err()
        {
            return;
        }
        self.note(format!("pause {scope:?}"));
        self.pauses.push(Pause {
            scope,
            reason,
            acknowledged: None,
        });
        // Like an engineer: wait for the word, and edit at once.
        let acknowledged =
            wait::until_within(Duration::from_millis(700), "the acknowledgement", || {
                self.look_for_acknowledgements();
                Ok(self
                    .pauses
                    .last()
                    .and_then(|pause| pause.acknowledged.clone()))
            });
        if let Some(object) = acknowledged
            .ok()
            .and_then(|(_, objects)| objects.into_iter().next())
        {
            self.edit(&object, false);
        }
    }

    pub fn look_for_acknowledgements(&mut self) {
        for n in 0..self.pauses.len() {
            let Pause {
                scope,
                reason,
                acknowledged: None,
            } = &self.pauses[n]
            else {
                continue;
            };
            let (api, path) = match scope {
                Scope::Object(work, _) => self.place(&Scope::Local(work)),
                other => self.place(other),
            };
            let status = api.get(&path).unwrap().unwrap_or_default()["status"].take();
            if !status["pauses"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|pause| pause["reason"] == *reason)
            {
                continue;
            }
            let own = |work: &str| {
                model::pool(work)
                    .into_iter()
                    .filter(|object| !object.starts_with("shared"))
            };
            let applied = (status["resources"].as_array().into_iter().flatten())
                .filter(|entry| entry["state"] == "Ready" || entry["state"] == "Drifted")
                .map(|entry| entry["name"].as_str().unwrap().to_owned());
            let objects: BTreeSet<String> = match scope {
                Scope::Cluster => WORKS
                    .into_iter()
                    .filter(|work| !self.removed.contains(work))
                    .flat_map(own)
                    .collect(),
                Scope::Work(work) | Scope::Local(work) => own(work).chain(applied).collect(),
                Scope::Object(_, object) => [object.clone()].into(),
            };
            self.note(format!("acknowledged {scope:?}"));
            self.pauses[n].acknowledged = Some((Timestamp::now(), objects));
        }
    }

    fn close(&mut self, n: usize) -> Scope {
        let Pause {
            scope,
            acknowledged,
            ..
        } = self.pauses.remove(n);
        let window = |(start, objects)| Window {
            what: format!("{scope:?}"),
            objects,
            start,
            end: Timestamp::now(),
        };
        self.windows.extend(acknowledged.map(window));
        scope
    }

    pub fn resume(&mut self, n: usize) {
        let scope = self.close(n);
        self.note(format!("resume {scope:?}"));
        let (api, path) = self.place(&scope);
        if api.get(&path).unwrap().is_some() {
            drop(api.merge_patch(
                &path,
                &json!({"metadata": {"annotations": {"pennant.dev/paused": null}}}),
            ));
        }
    }

    fn edit(&mut self, object: &str, delete: bool) {
        let has_own_pause = self
            .pauses
            .iter()
            .any(|pause| matches!(&pause.scope, Scope::Object(_, paused) if paused == object));
        let (api, path) = (&self.edge.api, object_path(object));
        let done = match delete && !has_own_pause {
            true => api.delete(&path),
            false => api
                .merge_patch(
                    &path,
                    &json!({"data": {"k": "aGFuZA==", "added": "aGFuZA=="}}),
                )
                .map(drop),
        };
        if done.is_ok() {
            self.note(format!("hand edit of {object}, delete: {delete}"));
            let covers = |pause: &Pause| {
                pause
                    .acknowledged
                    .as_ref()
                    .is_some_and(|(_, objects)| objects.contains(object))
            };
            self.tally.edits_under_pause += usize::from(self.pauses.iter().any(covers));
        }
    }
}
