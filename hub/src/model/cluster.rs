//! All that the hub knows of one cluster: its ManagedCluster, its works and its agents' streams.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use pennant_api::{
    cluster::{ClusterSpec, ClusterStatus, Conflict, InstanceStatus, ManagedCluster, Stream},
    digest::Digest,
    instance::Instance,
    names,
    pause::{Pause, Scope},
};
use pennant_render::Facts;
use pennant_runtime::watch::RawObject;

use super::{
    addon::{Addon, AddonPauses},
    connection::{AgentReport, Connection, Unplanned},
    meta::Meta,
    work::Work,
};

#[derive(Debug, Default)]
pub struct Cluster {
    pub managed: Option<CachedCluster>,
    /// Set while the hub's namespace with the cluster's name is labelled as the cluster's.
    pub namespace: Option<Namespace>,
    /// Why the hub could not make that namespace, and when to try again.
    pub namespace_problem: Option<(String, Timestamp)>,
    /// Boxed, since a `BTreeMap` allocates room for eleven values at a time.
    pub works: BTreeMap<String, Box<Work>>,
    /// The streams that this replica serves.
    pub connections: BTreeMap<Instance, Connection>,
    /// One entry for each stream that this replica is opening.
    pub opening: Vec<Instance>,
    /// The claims of replicas that the leader has found dead.
    pub stale_claims: BTreeMap<Instance, Stream>,
    /// The Addons that are paused, by name. Every cluster has the same map.
    pub addon_pauses: Arc<BTreeMap<String, AddonPauses>>,
    /// The works that `plan::writes` has to check again.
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
        self.managed.as_ref().filter(|it| !it.meta.deleting)
    }

    /// Whether the Addon has a work here, or may be about to.
    pub fn concerns(&self, addon: &Addon) -> bool {
        self.works.contains_key(&addon.name)
            || self
                .managed
                .as_ref()
                .is_some_and(|it| addon.selects(&it.facts.labels))
    }

    /// The stream that has claimed an instance, on whichever replica.
    pub fn stream(&self, instance: &Instance) -> Option<&Stream> {
        self.live_managed()?.status.stream(instance)
    }

    pub fn conflict(&self, instance: &Instance) -> Option<&Conflict> {
        let managed = self.live_managed()?;
        managed.spec.conflict(&managed.status, instance)
    }

    pub fn instance_statuses(&self) -> &[InstanceStatus] {
        self.live_managed().map_or(&[], |it| &it.status.instances)
    }

    /// Returns the instances that have an enrolled key.
    pub fn instances(&self) -> BTreeSet<&Instance> {
        (self.live_managed().map(|it| it.spec.instances())).unwrap_or_default()
    }

    /// The stream of the instance that is to run a work, if this replica serves it.
    pub fn connection_for(&self, work: &Work) -> Option<&Connection> {
        self.connections.get(&work.instance)
    }

    pub fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.works.keys().cloned());
    }

    /// Makes each stream's next delivery plan check `work`, or all works if that is `None`.
    pub fn replan(&mut self, work: Option<&str>) {
        for connection in self.connections.values_mut() {
            match work {
                Some(work) => connection.unplanned.add(work),
                None => connection.unplanned = Unplanned::All,
            }
        }
    }

    /// Returns the pauses on a work, its cluster and its Addon, including expired ones.
    pub fn pauses<'a>(
        &'a self,
        name: &str,
        work: &'a Work,
    ) -> impl Iterator<Item = &'a Pause> + use<'a> {
        let own = self.managed.as_ref().and_then(|it| it.meta.pause.as_ref());
        let addon = self
            .addon_pauses(name, work)
            .and_then(|pauses| pauses.own.as_ref());
        work.meta.pause.iter().chain(own).chain(addon)
    }

    /// Returns `None` for a hand-written work, even if an Addon has the same name.
    pub fn addon_pauses(&self, name: &str, work: &Work) -> Option<&AddonPauses> {
        let is_own = |it: &&AddonPauses| it.only_for.is_none() || it.only_for == work.spec.team;
        let all = self.addon_pauses.get(name).filter(is_own);
        all.filter(|_| work.provenance.is_some())
    }

    /// Returns the agent's report on the latest order for this work.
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
    pub fn read(object: &RawObject<ManagedCluster>, before: Option<Self>) -> Self {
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
            meta: Meta::read(metadata, Scope::ManagedCluster, before.map(|b| b.meta)),
            labelled: label == metadata.name.as_ref(),
            spec,
            status,
        }
    }
}
