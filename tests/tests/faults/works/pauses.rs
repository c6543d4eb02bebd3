//! Pauses of the hand-written works and of their cluster, and hand edits.

use std::time::Duration;

use pennant_lab::{ControlPlane, Member, wait};
use rand::{RngExt, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{
    Works,
    model::{self, WORKS},
    object_path,
};
use crate::{
    addons,
    objects::applied_path,
    pause::{self, Window},
    run::Run,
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
    reason: String,
    acknowledged: Option<Window>,
}

impl<'a> Works<'a> {
    fn paused_object(&self, scope: &Scope) -> (&'a ControlPlane, String) {
        let (hub, Member { api, name, .. }) = (&self.fleet.hub_api, self.member);
        match scope {
            Scope::Cluster => (hub, format!("/apis/pennant.dev/v1/managedclusters/{name}")),
            Scope::Work(work) => (hub, self.path(work)),
            Scope::Local(work) => (api, applied_path(work)),
            Scope::Object(_, object) => (api, object_path(object)),
        }
    }

    pub(super) fn pause(&mut self, scope: Scope, run: &mut Run) {
        let removing = matches!(scope, Scope::Local(work) | Scope::Object(work, _) if self.removed.contains(work));
        let ((api, path), reason) = (self.paused_object(&scope), run.unique());
        if removing
            || self.pauses.iter().any(|it| it.scope == scope)
            || !pause::set(api, &path, &reason)
        {
            return;
        }
        run.action(
            "pause",
            format_args!("{scope:?} on {}, {reason}", self.member.name),
        );
        self.pauses.push(Pause {
            scope,
            reason,
            acknowledged: None,
        });
        // As an engineer would, wait for the acknowledgement and then edit at once.
        let _ = wait::until_within(Duration::from_millis(300), "the acknowledgement", || {
            self.follow_pauses(run);
            Ok(self
                .pauses
                .last()
                .and_then(|it| it.acknowledged.as_ref())
                .map(drop))
        });
    }

    /// Makes an edit under each pause that has been acknowledged since the last call.
    pub fn follow_pauses(&mut self, run: &mut Run) {
        for n in (0..self.pauses.len()).rev() {
            let Pause {
                scope,
                reason,
                acknowledged,
            } = &self.pauses[n];
            if acknowledged.is_some() {
                // A long pause of the cluster would leave its Addons little to do.
                if *scope == Scope::Cluster && run.rng.random_bool(0.2) {
                    self.resume(n, run);
                }
                continue;
            }
            let (api, path) = match scope {
                Scope::Object(work, _) => self.paused_object(&Scope::Local(work)),
                other => self.paused_object(other),
            };
            let Some(status) = pause::acknowledgement(api, &path, reason) else {
                continue;
            };
            run.action("pause acknowledged", reason);
            let window = Window::open(
                &self.member.name,
                reason,
                self.covered_prefixes(scope, &status),
            );
            let mut objects = Vec::from_iter(WORKS.into_iter().flat_map(model::pool));
            objects.retain(|it| window.covers(it));
            self.pauses[n].acknowledged = Some(window);
            if let Some(object) = objects.choose(&mut run.rng) {
                self.edit(object, false, run);
            }
        }
    }

    /// Returns the name prefixes of the objects to which an acknowledged pause stops all writes.
    fn covered_prefixes(&self, scope: &Scope, status: &Value) -> Vec<String> {
        let applied = (status["resources"].as_array().into_iter().flatten())
            .filter(|entry| entry["state"] == "Ready" || entry["state"] == "Drifted")
            .map(|entry| entry["name"].as_str().unwrap().to_owned());
        match scope {
            Scope::Cluster => (WORKS.into_iter().filter(|it| !self.removed.contains(it)))
                .chain(addons::NAMES)
                .chain([addons::SHARED])
                .map(String::from)
                .collect(),
            Scope::Work(work) | Scope::Local(work) => applied.chain([work.to_string()]).collect(),
            Scope::Object(_, object) => vec![object.clone()],
        }
    }

    fn forget(&mut self, n: usize, run: &mut Run) -> Scope {
        let pause = self.pauses.remove(n);
        run.expected
            .windows
            .extend(pause.acknowledged.map(Window::close));
        pause.scope
    }

    pub(super) fn resume(&mut self, n: usize, run: &mut Run) {
        let scope = self.forget(n, run);
        run.note(format_args!("resume {scope:?} on {}", self.member.name));
        let (api, path) = self.paused_object(&scope);
        pause::lift(api, &path);
    }

    pub fn resume_all(&mut self, run: &mut Run) {
        while !self.pauses.is_empty() {
            self.resume(0, run);
        }
    }

    /// Ends a work's pauses before its deletion, which overrides them but leaves paused objects.
    pub(super) fn end_pauses_of(&mut self, work: &str, run: &mut Run) {
        for n in (0..self.pauses.len()).rev() {
            match self.pauses[n].scope {
                Scope::Object(paused, _) | Scope::Local(paused) if paused == work => {
                    self.resume(n, run)
                }
                Scope::Work(paused) if paused == work => drop(self.forget(n, run)),
                Scope::Cluster => {
                    if let Some(window) = &mut self.pauses[n].acknowledged {
                        window.prefixes.retain(|prefix| prefix != work);
                    }
                }
                _ => {}
            }
        }
    }

    pub(super) fn edit(&self, object: &str, delete: bool, run: &mut Run) {
        let has_own_pause = (self.pauses.iter())
            .any(|pause| matches!(&pause.scope, Scope::Object(_, paused) if paused == object));
        let (api, path) = (&self.member.api, object_path(object));
        let edit = json!({"data": {"k": "aGFuZA==", "added": "aGFuZA=="}});
        let done = match delete && !has_own_pause {
            true => api.delete(&path),
            false => api.merge_patch(&path, &edit).map(drop),
        };
        let mut windows = self.pauses.iter().filter_map(|it| it.acknowledged.as_ref());
        let kind = match windows.any(|window| window.covers(object)) {
            true => "hand edit under a pause",
            false => "hand edit",
        };
        if done.is_ok() {
            run.action(
                kind,
                format_args!("{object} on {}, delete: {delete}", self.member.name),
            );
        }
    }
}
