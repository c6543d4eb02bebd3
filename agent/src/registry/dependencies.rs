//! What `dependsOn` means between works: who waits for whom, and who drains for whom. Pure.

use std::collections::{HashSet, VecDeque};

use jiff::Timestamp;

use super::state::{RegistryState, WorkEntry};
use crate::{
    bundle::drain,
    desired::Intent,
    drain::{Dependent, DrainRequest, Neighbours},
};

#[derive(Debug, PartialEq)]
pub enum Waiting {
    For(String),
    Cycle(Vec<String>),
}

impl WorkEntry {
    fn dependencies(&self) -> impl Iterator<Item = &str> {
        // An order to release a work carries no dependencies, so the stored ones apply.
        let desired =
            (self.desired.as_ref()).filter(|desired| !matches!(desired.intent, Intent::Release));
        let ordered = desired
            .into_iter()
            .flat_map(|desired| &desired.options.depends_on);
        let stored = self.dependencies.depends_on.iter();
        let stored = stored.filter(move |_| desired.is_none());
        ordered.map(|it| &it.name).chain(stored).map(String::as_str)
    }

    /// Prefers the latest order's drain rules, which the work's task may not have stored yet.
    fn drain_timeout(&self) -> Option<i64> {
        let ordered = self
            .bundle()
            .and_then(|it| drain::longest(it.drains.iter().map(|it| &it.rule)));
        ordered.or(self.dependencies.drain.timeout_seconds)
    }
}

impl RegistryState {
    /// What keeps this work from starting on a new bundle.
    pub fn dependency(&self, work: &str) -> Option<Waiting> {
        if let Some(cycle) = self.route(work, work) {
            return Some(Waiting::Cycle(cycle));
        }
        let mut all = self.works.get(work)?.dependencies();
        // Until the checkpoint, a dependency's new bundle may still be on its way.
        let waited = all.find(|name| {
            !self.checkpointed || !self.entry(name).is_some_and(|other| other.ready)
        })?;
        Some(Waiting::For(waited.to_owned()))
    }

    /// Returns a dependent that must be removed first. Works in a cycle don't wait for each other.
    pub fn dependent(&self, work: &str) -> Option<String> {
        let mut waiting = self.others(work).filter(|(name, other)| {
            other.dependencies().any(|dependency| dependency == work)
                && other.inventory.any(|it| it.digest.is_some())
                && self.route(work, name).is_none()
        });
        waiting.next().map(|(name, _)| name.clone())
    }

    /// Returns the drain state of the work's dependencies and dependents, direct or indirect.
    pub fn neighbours(&self, work: &str, now: Timestamp) -> Neighbours {
        let needs = |a: &str, b: &str| self.route(a, b).is_some() && self.route(b, a).is_none();
        let mut found = Neighbours::default();
        for (name, other) in self.others(work) {
            if let Some(update) = &other.dependencies.drain.update
                && needs(work, name)
            {
                found.requests.push(DrainRequest {
                    work: name.clone(),
                    id: update.id.clone(),
                });
            }
            if let Some(timeout_seconds) = other.drain_timeout().filter(|_| needs(name, work)) {
                found.dependents.push(Dependent {
                    work: name.clone(),
                    timeout_seconds,
                    paused: other.acknowledged || other.is_paused(now),
                    drained_for: other.dependencies.drain.drained_for.clone(),
                });
            }
        }
        found
    }

    /// Returns a dependency or dependent on another instance, or a dependency that is being
    /// updated. Until their versions match, the controllers of both works may report errors.
    pub fn changing_neighbour(&self, work: &str) -> Option<String> {
        let own = self.works.get(work)?;
        let (name, _) = self.others(work).find(|(name, other)| {
            let leaves =
                (other.desired.as_ref()).is_some_and(|it| matches!(it.intent, Intent::Release));
            let (is_away, drain) = (self.is_foreign(name) || leaves, &other.dependencies.drain);
            // Only a dependency's update counts, since a dependent's update waits for this work.
            let is_changing = drain.handed_over || drain.update.is_some();
            (own.dependencies().any(|it| it == *name) && (is_away || is_changing))
                || (other.dependencies().any(|it| it == work) && is_away)
        })?;
        Some(name.clone())
    }

    /// The shortest chain of one or more dependencies from one work to another, both included.
    fn route(&self, from: &str, to: &str) -> Option<Vec<String>> {
        let mut seen = HashSet::new();
        let mut routes = VecDeque::from([vec![from]]);
        while let Some(route) = routes.pop_front() {
            let last = route.last().and_then(|last| self.entry(last));
            let next = last.into_iter().flat_map(WorkEntry::dependencies);
            for name in next.filter(|name| seen.insert(*name)) {
                let longer = [route.as_slice(), &[name]].concat();
                if name == to {
                    return Some(longer.into_iter().map(str::to_owned).collect());
                }
                routes.push_back(longer);
            }
        }
        None
    }
}
