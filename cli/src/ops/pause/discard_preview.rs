//! Finds the edits that a resume would discard in one work.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use pennant_api::pause::{Pause, Scope};
use pennant_manifest::diff::{Diff, ObjectDiff};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};

use super::subject::PauseSubject;
use crate::{
    client::{ClusterClient, Work},
    ops::{
        diff::{self, show},
        target::Target,
    },
};

/// The pauses of clusters and Addons, by name. A work's status omits render-only pauses.
#[derive(Default)]
pub struct ParentPauses {
    clusters: HashMap<String, Pause>,
    addons: HashMap<String, Pause>,
}

impl ParentPauses {
    /// A cluster or an Addon that cannot be read counts as not paused.
    pub async fn read(client: &ClusterClient, subject: &PauseSubject) -> Self {
        let cluster = match subject {
            PauseSubject::Work(Target::Local, _) => return Self::default(),
            PauseSubject::Work(Target::Cluster(name), _) | PauseSubject::Cluster(name) => {
                Some(name.as_str())
            }
            PauseSubject::Addon(_) => None,
        };
        let pauses = async |collection, scope, only: Option<&str>| {
            let list = (only.iter()).fold(Request::get(collection), |list, name| list.named(name));
            let all: Vec<Meta> = client
                .api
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

    /// Returns every pause in force on the work.
    pub fn pauses(&self, target: &Target, work: &Work) -> Vec<Pause> {
        let own = Pause::read(target.scope(), work.metadata.annotations.as_ref());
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

/// The kinds of edit that a resume affects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResumeScope {
    pub live: bool,
    /// Edits to objects with a pause of their own.
    pub paused_objects: bool,
    pub work: bool,
}

impl ResumeScope {
    /// Returns the kinds of edit that are lost once only `pauses` remain.
    pub fn with_remaining(pauses: &[Pause], paused_objects: bool) -> Self {
        Self {
            live: pauses
                .iter()
                .all(|pause| pause.scope == Scope::Object || pause.is_render_only()),
            // A local pause also preserves edits to the work, but whoever lifts it cannot see them.
            work: pauses.iter().all(|pause| !pause.scope.is_on_hub()),
            paused_objects,
        }
    }

    pub async fn edits(self, client: &ClusterClient, target: &Target, work: &Work) -> Result<Diff> {
        let mut diff = diff::fetch(client, target, work).await?;
        diff.edits
            .retain(|edit| self.live && (!edit.paused || self.paused_objects));
        diff.work_edits.retain(|_| self.work);
        Ok(diff)
    }
}

pub struct DiscardPreview {
    pub target: Target,
    pub work: Work,
    pub scope: ResumeScope,
    pub diff: Result<Diff>,
}

impl DiscardPreview {
    pub fn label(&self) -> String {
        format!("{} on {}", self.work.name(), self.target.name())
    }

    pub fn all(&self) -> impl Iterator<Item = &ObjectDiff> {
        self.diff
            .iter()
            .flat_map(|diff| diff.work_edits.iter().chain(&diff.edits))
    }

    /// Returns the errors that may have hidden some edits.
    pub fn read_errors(&self) -> Vec<String> {
        self.diff.as_ref().map_or_else(
            |error| vec![format!("{error:#}")],
            |diff| diff.errors.clone(),
        )
    }

    /// Returns the reasons why some edits cannot become patches.
    pub fn obstacles(&self) -> Vec<String> {
        // Local patches need a bundle: the agent applies them to one, and the hub requires one.
        let no_bundle = self
            .diff
            .as_ref()
            .ok()
            .and_then(|diff| diff.no_bundle.as_deref());
        let no_bundle = no_bundle.filter(|_| self.target == Target::Local);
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

    pub fn show(&self, doing: &str) -> Result<()> {
        let edits: Vec<ObjectDiff> = self.all().cloned().collect();
        let title = format!("{doing} these edits to {}", self.label());
        diff::print(&show::section(&title, &edits, Timestamp::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_remaining_pause_preserves_its_own_kind_of_edit() {
        let lost = |scope, value: &str| {
            let pause = Pause::read(
                scope,
                Some(&[("pennant.dev/paused".into(), value.into())].into()),
            );
            let scope = ResumeScope::with_remaining(pause.as_slice(), false);
            (scope.live, scope.work)
        };
        assert_eq!(lost(Scope::Addon, "false"), (true, true));
        assert_eq!(lost(Scope::Object, "true"), (true, true));
        assert_eq!(lost(Scope::Addon, "render"), (true, false));
        assert_eq!(lost(Scope::AppliedWork, "true"), (false, true));
        assert_eq!(lost(Scope::ManagedCluster, "true"), (false, false));
    }
}
