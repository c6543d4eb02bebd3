//! The parts of a work that the commands read.

use kube::api::ObjectMeta;
use pennant_api::{
    condition::{self, Condition},
    instance::Instance,
    options::Target,
    pause::{Pause, Scope},
    status::{ResourceState, WorkStatus},
};
use pennant_manifest::object_ref::ObjectRef;
use serde::Deserialize;

/// A ManifestWork or an AppliedWork without most of its spec, which can be large, or nest too
/// deeply to decode.
#[derive(Deserialize)]
pub struct Work {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: SpecSummary,
    #[serde(default)]
    pub status: WorkStatus,
}

#[derive(Default, Deserialize)]
pub struct SpecSummary {
    #[serde(default)]
    pub patches: Vec<PatchSummary>,
    #[serde(default)]
    pub release: ReleaseSummary,
}

#[derive(Default, Deserialize)]
pub struct ReleaseSummary {
    /// Only a ManifestWork that was rendered from a chart has a release revision.
    pub revision: Option<i64>,
}

/// A patch without its body.
#[derive(Deserialize)]
pub struct PatchSummary {
    #[serde(default)]
    pub target: Target,
    pub by: Option<String>,
    pub reason: Option<String>,
    pub at: Option<String>,
}

impl Work {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn cluster(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn instance(&self) -> Instance {
        Instance::of(&self.metadata)
    }

    pub fn annotation(&self, name: &str) -> Option<&String> {
        self.metadata.annotations.as_ref()?.get(name)
    }

    /// Returns the pause that is set on this ManifestWork itself.
    pub fn own_pause(&self) -> Option<Pause> {
        Pause::read(Scope::ManifestWork, self.metadata.annotations.as_ref())
    }

    pub fn is_generated(&self) -> bool {
        pennant_api::work::is_generated(&self.metadata)
    }

    /// Returns the conditions if they describe the work's current generation and instance.
    pub fn current_conditions(&self) -> Option<&[Condition]> {
        let has_moved =
            self.metadata.namespace.is_some() && self.status.instance != self.instance();
        (Some(self.status.observed_generation) == self.metadata.generation && !has_moved)
            .then_some(&self.status.conditions)
    }

    /// Returns the objects that are not healthy, the failed ones first.
    pub fn unhealthy_objects(&self) -> Vec<(ObjectRef, ResourceState, &str)> {
        let mut all: Vec<_> = (self.status.resources.iter())
            .filter(|entry| {
                !matches!(entry.state, ResourceState::Ready | ResourceState::Released)
                    && !entry.message.is_empty()
            })
            .map(|entry| {
                let [group, kind, namespace, name] =
                    [&entry.group, &entry.kind, &entry.namespace, &entry.name].map(String::clone);
                (
                    ObjectRef {
                        group,
                        kind,
                        namespace,
                        name,
                    },
                    entry.state,
                    entry.message.as_str(),
                )
            })
            .collect();
        all.sort_by_key(|(_, state, _)| {
            (
                *state != ResourceState::Failed,
                *state == ResourceState::Pending,
            )
        });
        all
    }

    /// Says what the work is waiting for.
    pub fn progress_message(&self) -> String {
        let ready = self
            .current_conditions()
            .and_then(|all| condition::find(all, condition::READY));
        ready
            .map_or("waiting for the hub; is it running?", |ready| {
                &ready.message
            })
            .to_owned()
    }
}
