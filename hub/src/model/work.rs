//! A cached ManifestWork.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Problem, finalizer, instance::Instance, pause::Scope, status::WorkStatus, work::ManifestWork,
};
use pennant_proto::blob::Packed;
use pennant_runtime::watch::RawObject;

use super::{annotations::RenderAnnotations, meta::Meta};
use crate::{
    content_cache::CachedContent,
    work_spec::{self, Source, Spec},
};

#[derive(Debug)]
pub struct Work {
    pub meta: Meta,
    pub finalizers: Vec<String>,
    pub instance: Instance,
    /// Set if an Addon generates the work.
    pub provenance: Option<RenderAnnotations>,
    pub has_annotations: bool,
    pub spec: Arc<Spec>,
    /// The status without `resources`, which is its largest part and which no decision reads.
    pub status: WorkStatus,
    /// The status's `resources`, as JSON.
    pub(super) resources: Box<[u8]>,
    pub stored: StoredBundle,
    /// Keeps content in memory from one generation to the next.
    pub contents: Vec<Arc<CachedContent>>,
    /// When uncached reads last confirmed a deliberate deletion. See `deletion_guard`.
    pub removal_checked: Option<Timestamp>,
    /// When the hub began to wait for the agent's report.
    pub waiting_since: Option<Timestamp>,
    pub missing: Option<MissingDependency>,
}

impl Work {
    /// `spec` is the object's spec, already parsed.
    pub fn read(object: &RawObject<ManifestWork>, spec: Arc<Spec>, before: Option<Self>) -> Self {
        let metadata = &object.metadata;
        let before = before.filter(|before| metadata.uid.as_ref() == Some(&before.meta.uid));
        let missing = before.as_ref().and_then(|before| before.missing.clone());
        let (meta, stored, contents, removal_checked) = match before {
            Some(before) => (
                Some(before.meta),
                Some(before.stored).filter(|_| Arc::ptr_eq(&before.spec, &spec)),
                Some(before.contents).filter(|_| matches!(spec.source, Source::Stored { .. })),
                before.removal_checked,
            ),
            None => (None, None, None, None),
        };
        let mut status: WorkStatus = object.status();
        let resources = serde_json::to_vec(&std::mem::take(&mut status.resources));
        status.conditions.shrink_to_fit();
        Self {
            meta: Meta::read(metadata, Scope::ManifestWork, meta),
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            instance: Instance::of(metadata),
            provenance: RenderAnnotations::read(metadata),
            has_annotations: metadata.annotations.is_some(),
            spec,
            status,
            resources: resources.unwrap_or_default().as_slice().into(),
            stored: stored.unwrap_or_default(),
            contents: contents.unwrap_or_default(),
            removal_checked,
            waiting_since: None,
            missing,
        }
    }

    pub fn full_status(&self) -> WorkStatus {
        let resources = serde_json::from_slice(&self.resources).unwrap_or_default();
        WorkStatus {
            resources,
            ..self.status.clone()
        }
    }

    /// Whether `status` is current. The instance is compared too, as it changes no generation.
    pub fn is_described_by(&self, status: &WorkStatus) -> bool {
        (status.observed_generation, &status.instance) == (self.meta.generation, &self.instance)
    }

    /// Returns a digest of the parts of the work that an Addon sets.
    pub fn generated(&self) -> String {
        work_spec::digest_with_instance(&self.spec.generated, &self.instance)
    }

    /// Returns false if an Addon generates the work and someone has edited it by hand.
    pub fn is_intact(&self) -> bool {
        self.provenance
            .as_ref()
            .is_none_or(|provenance| provenance.spec == self.generated())
    }

    pub fn has_finalizer(&self) -> bool {
        finalizer::is_in(&self.finalizers)
    }

    /// Whether only a foreign finalizer keeps the work. Agents are told that such a work is gone.
    pub fn finalizer_removed(&self) -> bool {
        self.meta.deleting && !self.has_finalizer()
    }
}

/// The bundle of a work that refers to stored content. It is read only once an agent needs it.
#[derive(Debug, Default)]
pub enum StoredBundle {
    #[default]
    Unread,
    Reading,
    Read(Arc<Packed>),
    /// The hub keeps retrying a read that failed because the content was unavailable.
    Failed(Problem),
}

/// A dependency that no work or Addon will provide on a cluster.
#[derive(Clone, Debug)]
pub struct MissingDependency {
    name: String,
    since: Timestamp,
}

impl MissingDependency {
    /// Delays the stall, since users apply files in any order and set labels one by one.
    const GRACE: SignedDuration = SignedDuration::from_secs(30);

    /// Keeps `before`, with its start time, if `name` is the same dependency.
    pub fn next(before: Option<Self>, name: Option<&str>, now: Timestamp) -> Option<Self> {
        let name = name?;
        let same = before.filter(|it| it.name == name);
        same.or_else(|| {
            Some(Self {
                name: name.to_owned(),
                since: now,
            })
        })
    }

    pub fn stalls_at(&self) -> Timestamp {
        self.since + Self::GRACE
    }

    pub fn message(&self) -> String {
        format!(
            "it depends on {}, which is no work of this cluster's and no Addon that selects it; mend dependsOn, or deploy that",
            self.name
        )
    }
}
