//! What a resume would discard in one work.

use std::collections::HashMap;

use jiff::Timestamp;
use pennant_api::pause::{Pause, Scope};
use pennant_manifest::diff::{Diff, ObjectDiff};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};

use super::subject::Subject;
use crate::{
    diff,
    diff::show,
    hub::{Hub, Work},
    place::Place,
};

/// The pauses of clusters and Addons, by name. A work's status lacks those that stop only rendering.
#[derive(Default)]
pub struct Surroundings {
    clusters: HashMap<String, Pause>,
    addons: HashMap<String, Pause>,
}

impl Surroundings {
    /// What may not be read counts as not paused.
    pub async fn read(hub: &Hub, subject: &Subject) -> Self {
        let cluster = match subject {
            Subject::Work(Place::Local, _) => return Self::default(),
            Subject::Work(Place::Cluster(name), _) | Subject::Cluster(name) => Some(name.as_str()),
            Subject::Addon(_) => None,
        };
        let pauses = async |collection, scope, only: Option<&str>| {
            let list = (only.iter()).fold(Request::get(collection), |list, name| list.named(name));
            let all: Vec<Meta> = hub
                .client
                .list(list.metadata_list())
                .await
                .unwrap_or_default();
            let pause = |Meta { metadata }| {
                Some((
                    metadata.name?,
                    Pause::read(scope, metadata.annotations.as_ref())?,
                ))
            };
            all.into_iter().filter_map(pause).collect()
        };
        Self {
            clusters: pauses(paths::CLUSTERS, Scope::ManagedCluster, cluster).await,
            addons: pauses(paths::ADDONS, Scope::Addon, subject.name()).await,
        }
    }

    /// Every pause in force on the work.
    pub fn pauses(&self, place: &Place, work: &Work) -> Vec<Pause> {
        let own = Pause::read(place.scope(), work.metadata.annotations.as_ref());
        let addon = self.addons.get(work.name()).filter(|_| work.is_generated());
        let set = own
            .iter()
            .chain(self.clusters.get(work.cluster()))
            .chain(addon);
        let rendering =
            set.filter(|pause| pause.is_render_only() && pause.in_force(Timestamp::now()));
        work.status
            .pauses
            .iter()
            .chain(rendering)
            .cloned()
            .collect()
    }
}

/// Which of a work's edits a resume is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    pub live: bool,
    /// Edits to objects with a pause of their own.
    pub paused_objects: bool,
    pub work: bool,
}

impl Reach {
    /// The edits that are lost once only these pauses are left.
    pub fn leaving(pauses: &[Pause], paused_objects: bool) -> Self {
        Self {
            live: pauses
                .iter()
                .all(|pause| pause.scope == Scope::Object || pause.is_render_only()),
            // A local pause holds these too, but whoever lifts that one cannot see them.
            work: pauses.iter().all(|pause| !pause.scope.is_on_hub()),
            paused_objects,
        }
    }

    pub async fn edits(self, hub: &Hub, place: &Place, work: &Work) -> anyhow::Result<Diff> {
        let mut diff = diff::fetch(hub, place, work).await?;
        diff.edits
            .retain(|edit| self.live && (!edit.paused || self.paused_objects));
        diff.work_edits.retain(|_| self.work);
        Ok(diff)
    }
}

pub struct Stake {
    pub place: Place,
    pub work: Work,
    pub reach: Reach,
    pub diff: anyhow::Result<Diff>,
}

impl Stake {
    pub fn label(&self) -> String {
        format!("{} on {}", self.work.name(), self.place.name())
    }

    pub fn all(&self) -> impl Iterator<Item = &ObjectDiff> {
        self.diff
            .iter()
            .flat_map(|diff| diff.work_edits.iter().chain(&diff.edits))
    }

    /// Why there may be more edits than are known.
    pub fn doubts(&self) -> Vec<String> {
        self.diff.as_ref().map_or_else(
            |error| vec![format!("{error:#}")],
            |diff| diff.errors.clone(),
        )
    }

    /// Why its edits cannot all be kept.
    pub fn obstacles(&self) -> Vec<String> {
        // The agent lays local patches over a bundle, and the hub takes them only with one.
        let no_bundle = self
            .diff
            .as_ref()
            .ok()
            .and_then(|diff| diff.no_bundle.as_deref());
        let no_bundle = no_bundle.filter(|_| self.place == Place::Local);
        self.all()
            .filter_map(|edit| {
                Some(format!(
                    "{}: {}",
                    edit.object,
                    edit.obstacle().or(no_bundle)?
                ))
            })
            .collect()
    }

    /// Returns whether there was anything to show.
    pub fn show(&self, doing: &str) -> anyhow::Result<bool> {
        let edits: Vec<ObjectDiff> = self.all().cloned().collect();
        let title = format!("{doing} these edits to {}", self.label());
        diff::print(&show::section(&title, &edits, Timestamp::now()))?;
        Ok(!edits.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pause_that_stays_shields_its_own_kind_of_edit() {
        let lost = |scope, value: &str| {
            let pause = Pause::read(
                scope,
                Some(&[("pennant.dev/paused".into(), value.into())].into()),
            );
            let reach = Reach::leaving(pause.as_slice(), false);
            (reach.live, reach.work)
        };
        assert_eq!(lost(Scope::Addon, "false"), (true, true));
        assert_eq!(lost(Scope::Object, "true"), (true, true));
        assert_eq!(lost(Scope::Addon, "render"), (true, false));
        assert_eq!(lost(Scope::AppliedWork, "true"), (false, true));
        assert_eq!(lost(Scope::ManagedCluster, "true"), (false, false));
    }
}
