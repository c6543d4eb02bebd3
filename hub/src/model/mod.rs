//! What the hub knows of one cluster: its ManagedCluster, its works, and its agents' streams.
//!
//! Plain data. Watches and sessions change it; `orders` and `chores` decide from it.

mod addon;
#[cfg(test)]
pub mod fixtures;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use pennant_api::{
    Problem,
    cluster::{ClusterSpec, ClusterStatus, Conflict, ManagedCluster, Stream},
    digest::Digest,
    finalizer,
    instance::Instance,
    limits, names,
    options::Patch,
    pause,
    pause::{Pause, Scope},
    status::WorkStatus,
    work::ManifestWork,
};
use pennant_proto::blob::Packed;
use pennant_render::Facts;
use pennant_runtime::{
    content::ContentDigest,
    watch::{RawObject, version_of},
};

pub use self::addon::{Addon, AddonPauses, RenderAnnotations};
use crate::{
    content_cache::CachedContent,
    query::QuerySender,
    work_spec,
    work_spec::{Source, Spec},
};

#[derive(Debug, Default)]
pub struct Cluster {
    pub managed: Option<CachedCluster>,
    /// Set while the namespace of this name is labelled as the cluster's.
    pub namespace: Option<Namespace>,
    /// Why the hub could not make that namespace, and when to try again.
    pub namespace_problem: Option<(String, Timestamp)>,
    /// Boxed, since the map takes room for eleven at a time.
    pub works: BTreeMap<String, Box<Work>>,
    /// The streams that this replica serves.
    pub connections: BTreeMap<Instance, Connection>,
    /// One entry for each stream that this replica is opening.
    pub opening: Vec<Instance>,
    /// The claims of replicas that the leader has found dead.
    pub stale_claims: BTreeMap<Instance, Stream>,
    /// The Addons that are paused, by name. Every cluster has the same map.
    pub addon_pauses: Arc<BTreeMap<String, AddonPauses>>,
    /// The works whose chores have to be looked at again.
    pub dirty: BTreeSet<String>,
}

impl Cluster {
    pub fn is_unused(&self) -> bool {
        self.managed.is_none()
            && self.namespace.is_none()
            && self.works.is_empty()
            && self.connections.is_empty()
            && self.opening.is_empty()
    }

    /// The ManagedCluster, unless it is being deleted.
    pub fn live_managed(&self) -> Option<&CachedCluster> {
        self.managed
            .as_ref()
            .filter(|managed| !managed.meta.deleting)
    }

    /// The stream that has claimed an instance, on whichever replica.
    pub fn stream(&self, instance: &Instance) -> Option<&Stream> {
        self.live_managed()?.status.stream(instance)
    }

    pub fn conflict(&self, instance: &Instance) -> Option<&Conflict> {
        let managed = self.live_managed()?;
        managed.spec.conflict(&managed.status, instance)
    }

    /// The instances that have a key.
    pub fn instances(&self) -> BTreeSet<&Instance> {
        (self.live_managed().map(|managed| managed.spec.instances())).unwrap_or_default()
    }

    /// The stream of the instance that is to run a work, if this replica serves it.
    pub fn connection_for(&self, work: &Work) -> Option<&Connection> {
        self.connections.get(&work.instance)
    }

    pub fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.works.keys().cloned());
    }

    /// Has the next plan of each stream look at one work, or at all of them.
    pub fn replan(&mut self, work: Option<&str>) {
        for connection in self.connections.values_mut() {
            match work {
                Some(work) => connection.unplanned.add(work),
                None => connection.unplanned = Unplanned::All,
            }
        }
    }

    /// The pauses that bear on a work, in force or not.
    pub fn pauses<'a>(
        &'a self,
        name: &str,
        work: &'a Work,
    ) -> impl Iterator<Item = &'a Pause> + use<'a> {
        let own = self
            .managed
            .as_ref()
            .and_then(|managed| managed.meta.pause.as_ref());
        let addon = self
            .addon_pauses(name, work)
            .and_then(|pauses| pauses.own.as_ref());
        work.meta.pause.iter().chain(own).chain(addon)
    }

    /// A hand-written work is not the Addon's, whatever its name.
    pub fn addon_pauses(&self, name: &str, work: &Work) -> Option<&AddonPauses> {
        self.addon_pauses
            .get(name)
            .filter(|_| work.provenance.is_some())
    }

    /// The agent's answer to the latest order for this work.
    pub fn report(&self, name: &str, work: &Work) -> Option<&AgentReport> {
        let sent = self.connection_for(work)?.sent.get(name)?;
        sent.report
            .as_ref()
            .filter(|_| sent.work.as_ref() == Some(&work.meta.identity()))
    }
}

#[derive(Debug)]
pub struct Namespace {
    pub terminating: bool,
    pub listing: u64,
}

/// The metadata that the hub uses, and the state of its own writes.
#[derive(Debug, Default)]
pub struct Meta {
    pub uid: String,
    pub version: u64,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub deleted_at: Option<Timestamp>,
    pub pause: Option<Pause>,
    pub paused_at: Option<Timestamp>,
    pub pause_ends: Option<Timestamp>,
    /// The listing that last showed the object.
    pub listing: u64,
    /// A write on top of `version` has been sent, so the next must wait for the watch.
    pub written: bool,
    /// The pauses that such a write acknowledges, in case it has landed.
    pub acknowledging: Vec<Pause>,
}

impl Meta {
    pub fn read(metadata: &ObjectMeta, scope: Scope, listing: u64, before: Option<Self>) -> Self {
        let version = version_of(metadata);
        let before = before
            .filter(|before| before.version == version)
            .unwrap_or_default();
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            version,
            generation: metadata.generation.unwrap_or_default(),
            created: metadata
                .creation_timestamp
                .as_ref()
                .map(|time| time.0)
                .unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            deleted_at: metadata.deletion_timestamp.as_ref().map(|time| time.0),
            pause: Pause::read(scope, metadata.annotations.as_ref()),
            paused_at: Pause::read_dated(scope, metadata).and_then(|pause| {
                let made = metadata.creation_timestamp.as_ref().map(|time| time.0);
                pause.since.and_then(|since| since.parse().ok()).or(made)
            }),
            pause_ends: pause::end(metadata.annotations.as_ref()),
            listing,
            ..before
        }
    }

    pub fn identity(&self) -> (String, i64) {
        (self.uid.clone(), self.generation)
    }
}

#[derive(Debug, Default)]
pub struct CachedCluster {
    pub facts: Arc<Facts>,
    pub facts_digest: Digest,
    pub meta: Meta,
    pub labelled: bool,
    pub spec: ClusterSpec,
    pub status: ClusterStatus,
}

impl CachedCluster {
    pub fn read(object: &RawObject<ManagedCluster>, listing: u64, before: Option<Self>) -> Self {
        let metadata = &object.metadata;
        let label = metadata
            .labels
            .as_ref()
            .and_then(|all| all.get(names::NAME_LABEL));
        let (spec, status) = (
            serde_json::from_str(object.spec_text()).unwrap_or_default(),
            object.status(),
        );
        let facts = Facts::of(metadata, &spec, &status);
        Self {
            facts_digest: Digest::of(serde_json::json!(facts).to_string().as_bytes()),
            facts: Arc::new(facts),
            meta: Meta::read(
                metadata,
                Scope::ManagedCluster,
                listing,
                before.map(|b| b.meta),
            ),
            labelled: label == metadata.name.as_ref(),
            spec,
            status,
        }
    }
}

#[derive(Debug)]
pub struct Work {
    pub meta: Meta,
    pub finalizers: Vec<String>,
    pub instance: Instance,
    /// Set if an Addon generates it.
    pub provenance: Option<RenderAnnotations>,
    pub has_annotations: bool,
    pub spec: Arc<Spec>,
    /// Without its `resources`, which are most of it and which no decision reads.
    pub status: WorkStatus,
    /// As JSON.
    resources: Box<[u8]>,
    pub stored: StoredBundle,
    /// Keeps content in memory from one generation to the next.
    pub contents: Vec<Arc<CachedContent>>,
    /// When uncached reads last showed that a person deleted this work, and not all around it.
    pub removal_checked: Option<Timestamp>,
    /// When the hub began to wait for the agent's answer.
    pub waiting_since: Option<Timestamp>,
    pub missing: Option<MissingDependency>,
}

/// A dependency that nothing is going to give a cluster.
#[derive(Clone, Debug)]
pub struct MissingDependency {
    name: String,
    since: Timestamp,
}

impl MissingDependency {
    /// Files are applied in any order, and labels are set one by one.
    const GRACE: SignedDuration = SignedDuration::from_secs(30);

    /// What follows `before`, now that `name` is found missing.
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

/// The bundle of a work that refers to stored content. It is read only once an agent needs it.
#[derive(Debug, Default)]
pub enum StoredBundle {
    #[default]
    Unread,
    Reading,
    Read(Arc<Packed>),
    /// Reading goes on, in case the content turns up.
    Failed(Problem),
}

impl Work {
    /// `spec` is the object's, already read.
    pub fn read(
        object: &RawObject<ManifestWork>,
        spec: Arc<Spec>,
        listing: u64,
        before: Option<Self>,
    ) -> Self {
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
            meta: Meta::read(metadata, Scope::ManifestWork, listing, meta),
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

    /// Whether its status describes it as it is. A change of instance moves no generation.
    pub fn is_described_by(&self, status: &WorkStatus) -> bool {
        (status.observed_generation, &status.instance) == (self.meta.generation, &self.instance)
    }

    /// A digest of all that an Addon decides.
    pub fn generated(&self) -> String {
        work_spec::digest_with_instance(&self.spec.generated, &self.instance)
    }

    /// False if an Addon generates it and someone has edited it by hand.
    pub fn is_intact(&self) -> bool {
        self.provenance
            .as_ref()
            .is_none_or(|provenance| provenance.spec == self.generated())
    }

    pub fn has_finalizer(&self) -> bool {
        finalizer::is_in(&self.finalizers)
    }

    /// Whether only someone else's finalizer keeps it. For the agent it is gone.
    pub fn finalizer_removed(&self) -> bool {
        self.meta.deleting && !self.has_finalizer()
    }
}

/// The stream of one of the cluster's agents.
#[derive(Debug, Default)]
pub struct Connection {
    /// As in its claim.
    pub number: i64,
    pub agent_version: String,
    pub apis: Option<ApiList>,
    pub serial: u64,
    /// Whether a checkpoint has followed the last order.
    pub checkpointed: bool,
    /// The order that the agent holds for each work, or will once it has read the stream.
    pub sent: BTreeMap<String, SentOrder>,
    pub unplanned: Unplanned,
    /// The works that cannot be ordered until they change. No checkpoint is sent meanwhile.
    pub held_back: BTreeSet<String>,
    /// When the agent last reported on any work.
    pub last_report_at: Timestamp,
    /// For people's questions.
    pub query_sender: Option<QuerySender>,
}

/// The works whose orders may be out of date, so that one change does not cost a look at them all.
#[derive(Debug, Default)]
pub enum Unplanned {
    #[default]
    All,
    Only(BTreeSet<String>),
}

impl Unplanned {
    pub fn add(&mut self, work: &str) {
        match self {
            Self::Only(names) if names.len() < limits::CLUSTER_WORKS => {
                names.insert(work.to_owned());
            }
            _ => *self = Self::All,
        }
    }
}

/// What the cluster serves, as its agent last said.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiList {
    pub kubernetes_version: String,
    pub address: ContentDigest,
    /// The compressed list, until it is stored.
    pub unstored: Option<Bytes>,
}

#[derive(Debug, Default)]
pub struct SentOrder {
    pub digest: Bytes,
    pub serial: u64,
    /// The UID and generation that the order is for, once the hub has matched it to a work.
    pub work: Option<(String, i64)>,
    pub bundle: Option<Arc<Packed>>,
    pub report: Option<AgentReport>,
    /// The patches, made on the cluster, that came with the answer.
    pub kept_patches: Vec<Patch>,
}

impl SentOrder {
    pub fn is(&self, digest: &Digest) -> bool {
        self.digest == digest.0[..]
    }
}

#[derive(Debug)]
pub enum AgentReport {
    /// A [`WorkStatus`] as JSON, which takes a fifth of the memory.
    Status(Box<[u8]>),
    Forgotten,
}

impl AgentReport {
    pub fn of(status: &WorkStatus) -> Self {
        Self::Status(
            serde_json::to_vec(status)
                .unwrap_or_default()
                .as_slice()
                .into(),
        )
    }

    pub fn status(&self) -> Option<WorkStatus> {
        match self {
            Self::Status(json) => serde_json::from_slice(json).ok(),
            Self::Forgotten => None,
        }
    }
}
