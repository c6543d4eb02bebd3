//! One cluster, as an Addon's renders and writes see it.

use jiff::Timestamp;
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use pennant_api::{
    Reason,
    condition::{self, STALLED},
    digest::Digest,
    instance::Instance,
    pause::Pause,
};
use pennant_render::Facts;

use crate::{
    model::{Addon, Cluster, ReleaseState, RenderAnnotations},
    plan::dependency,
    work_spec::Spec,
};

/// The counterpart of `RolloutTarget`, with the fields that the planner does not need.
#[derive(Clone)]
pub struct RenderTarget {
    /// `None` once the ManagedCluster is gone.
    pub facts: Option<(Arc<Facts>, Digest)>,
    pub cluster_version: u64,
    pub cluster_uid: String,
    /// Two agents claim the identity of the instance that runs the work.
    pub has_identity_conflict: bool,
    /// Whether the default instance has joined.
    pub enrolled: bool,
    pub work: Option<GeneratedWork>,
    /// Changes when a render that waits for an agent or a dependency may be able to go on.
    pub wait_digest: u64,
}

impl RenderTarget {
    pub fn read(addon: &Addon, cluster: &Cluster, now: Timestamp) -> Self {
        let (managed, work) = (cluster.live_managed(), cluster.works.get(&addon.name));
        let generated = work.and_then(|work| Some((work, work.provenance.as_ref()?)));
        Self {
            facts: managed.map(|managed| (managed.facts.clone(), managed.facts_digest)),
            cluster_version: managed.map_or(0, |it| it.meta.version),
            cluster_uid: managed.map(|it| it.meta.uid.clone()).unwrap_or_default(),
            has_identity_conflict: work
                .is_some_and(|work| cluster.conflict(&work.instance).is_some()),
            enrolled: managed.is_some_and(|it| {
                it.spec
                    .enrolled_keys
                    .iter()
                    .any(|key| key.instance.is_default())
            }),
            work: generated.map(|(work, provenance)| GeneratedWork {
                version: work.meta.version,
                provenance: provenance.clone(),
                has_annotations: work.has_annotations,
                instance: work.instance.clone(),
                digest: work.generated(),
                spec: work.spec.clone(),
                deleting: work.meta.deleting,
                attached: work.has_finalizer(),
                acknowledged: work.status.pauses.clone(),
                release: ReleaseState::of(work),
                is_render_paused: (work.meta.pause.iter())
                    .chain(managed.and_then(|it| it.meta.pause.as_ref()))
                    .any(|it| it.is_render_only() && it.in_force(now)),
                lacks_content: condition::find_true(&work.status.conditions, STALLED)
                    .is_some_and(|stalled| stalled.reason == Reason::ContentUnavailable),
            }),
            wait_digest: wait_digest(addon, cluster),
        }
    }
}

#[derive(Clone)]
pub struct GeneratedWork {
    pub version: u64,
    pub provenance: RenderAnnotations,
    pub has_annotations: bool,
    pub instance: Instance,
    /// A digest of the parts of the work that the Addon sets.
    pub digest: String,
    pub spec: Arc<Spec>,
    pub deleting: bool,
    pub attached: bool,
    pub acknowledged: Vec<Pause>,
    pub release: ReleaseState,
    /// The work or its cluster is paused with `render`.
    pub is_render_paused: bool,
    /// The hub could not read the work's stored content.
    pub lacks_content: bool,
}

impl GeneratedWork {
    /// Whether someone is about to edit the work, and finds nothing inline.
    pub fn needs_inlining(&self) -> bool {
        self.is_render_paused && !self.deleting && self.is_intact() && self.spec.has_only_refs()
    }

    /// Whether nobody has edited the work by hand.
    pub fn is_intact(&self) -> bool {
        self.provenance.spec == self.digest
    }
}

fn wait_digest(addon: &Addon, cluster: &Cluster) -> u64 {
    let mut hasher = DefaultHasher::new();
    for entry in cluster.instance_statuses() {
        (entry.connected, entry.stream.as_ref().map(|it| it.number)).hash(&mut hasher);
    }
    dependency::first_unready(cluster, addon.dependencies()).hash(&mut hasher);
    hasher.finish()
}
