//! The watches that feed the cache.

use std::sync::{Arc, atomic::Ordering};

use k8s_openapi::api::core::v1::Namespace as NamespaceObject;
use kube::{Api, Resource, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use pennant_api::{
    Side, cluster::ManagedCluster, digest::Digest, names, team::Team, work::ManifestWork,
};
use pennant_runtime::{
    client::Client,
    watch::{self, Change, RawObject, Relist},
};

use super::Cache;
use crate::{
    model::{Addon, AddonPauses, CachedCluster, Cluster, Namespace, Work},
    work_spec::Spec,
};

#[derive(Clone, Copy)]
enum WatchedKind {
    Clusters,
    Namespaces,
    Works,
    Addons,
    Teams,
}

/// An object's namespace, which is empty if it has none, and its name.
type ObjectKey = (String, String);

impl Cache {
    pub async fn watch_all(&self, client: &Client) {
        let (all, owned) = (
            Config::default,
            Config::default().labels(names::CLUSTER_LABEL),
        );
        let clusters = self.handler(WatchedKind::Clusters, Self::on_cluster);
        let namespaces = self.handler(WatchedKind::Namespaces, Self::on_namespace);
        let works = self.handler(WatchedKind::Works, Self::on_work);
        let addons = self.handler(WatchedKind::Addons, Self::on_addon);
        let teams = self.handler(WatchedKind::Teams, Self::on_team);
        tokio::join!(
            watch::run("Teams", Api::all(client.kube()), all(), teams),
            watch::run("ManagedClusters", Api::all(client.kube()), all(), clusters),
            watch::run("Namespaces", Api::all(client.kube()), owned, namespaces),
            watch::run("ManifestWorks", Api::all(client.kube()), all(), works),
            watch::run("Addons", Api::all(client.kube()), all(), addons),
        );
    }

    /// Handles one watch's changes. `apply` is given each object, and whether it still exists.
    fn handler<K: Resource>(
        &self,
        kind: WatchedKind,
        apply: fn(&Self, &K, bool),
    ) -> impl FnMut(Change<K>) {
        let mut relist = Relist::default();
        move |change| match change {
            Change::Init => {
                self.synced.send_modify(|all| all[kind as usize] = false);
                relist.start(self.keys(kind).into_iter().map(|key| (key, ())));
            }
            Change::Present(object) => {
                relist.confirm(&(object.namespace().unwrap_or_default(), object.name_any()));
                apply(self, &object, true);
            }
            Change::Deleted(object) => apply(self, &object, false),
            Change::InitDone => self.sweep(kind, relist.finish().into_keys()),
            Change::Broken { gone, .. } => {
                if gone && !self.logged_missing_crds.swap(true, Ordering::Relaxed) {
                    tracing::error!("{}", Side::Hub.missing_crds());
                }
            }
        }
    }

    /// The cached objects of one kind.
    fn keys(&self, kind: WatchedKind) -> Vec<ObjectKey> {
        let global = |name: &String| (String::new(), name.clone());
        if let WatchedKind::Addons = kind {
            return self.addons.lock().keys().map(global).collect();
        }
        if let WatchedKind::Teams = kind {
            return self.teams.lock().keys().map(global).collect();
        }
        let mut keys = Vec::new();
        for entry in self.entries() {
            let (name, cluster) = (&entry.name, entry.state.lock());
            match kind {
                WatchedKind::Clusters if cluster.managed.is_some() => keys.push(global(name)),
                WatchedKind::Namespaces if cluster.namespace.is_some() => keys.push(global(name)),
                WatchedKind::Works => {
                    keys.extend(cluster.works.keys().map(|it| (name.clone(), it.clone())))
                }
                _ => {}
            }
        }
        keys
    }

    /// Drops the objects that a list lacked. Readers are woken only once the kind is synced.
    fn sweep(&self, kind: WatchedKind, gone: impl Iterator<Item = ObjectKey>) {
        let entries = self.entries();
        for (namespace, name) in gone {
            match kind {
                WatchedKind::Clusters if let Some(entry) = self.entry(&name) => {
                    entry.state.lock().managed = None
                }
                WatchedKind::Namespaces if let Some(entry) = self.entry(&name) => {
                    entry.state.lock().namespace = None
                }
                WatchedKind::Works if let Some(entry) = self.entry(&namespace) => {
                    drop(entry.state.lock().works.remove(&name))
                }
                WatchedKind::Teams => drop(self.teams.lock().remove(&name)),
                WatchedKind::Addons => {
                    self.propagate_pauses(&name, None);
                    self.addons.lock().remove(&name);
                    self.addon_names.send_replace(());
                }
                _ => {}
            }
        }
        self.synced.send_modify(|all| all[kind as usize] = true);
        for entry in entries {
            entry.update(Cluster::mark_all_dirty);
        }
        self.wake_addons();
    }

    fn on_cluster(&self, object: &RawObject<ManagedCluster>, exists: bool) {
        self.update_or_create(&object.name_any(), |cluster| {
            self.wake_addons_of(cluster);
            let before = cluster.managed.take();
            cluster.managed = exists.then(|| CachedCluster::read(object, before));
            cluster.mark_all_dirty();
            self.wake_addons_of(cluster);
        });
    }

    fn on_namespace(&self, object: &PartialObjectMeta<NamespaceObject>, exists: bool) {
        let name = object.name_any();
        let owned = pennant_api::cluster::is_cluster_namespace(&object.metadata);
        self.update_or_create(&name, |cluster| {
            let terminating = object.metadata.deletion_timestamp.is_some();
            cluster.namespace = (exists && owned).then_some(Namespace { terminating });
            cluster.namespace_problem = None;
            cluster.mark_all_dirty();
            self.wake_addons_of(cluster);
        });
    }

    /// The caller has the cluster's lock, so a reconciler that wakes early still sees the change.
    fn wake_addons_of(&self, cluster: &Cluster) {
        let addons = self.addons.lock();
        for (_, wake) in addons.values().filter(|(it, _)| cluster.concerns(it)) {
            wake.notify_one();
        }
    }

    /// A Team that cannot be read counts as missing, which stalls its Addons.
    fn on_team(&self, object: &RawObject<Team>, exists: bool) {
        match serde_json::from_str(object.spec_text())
            .ok()
            .filter(|_| exists)
        {
            Some(spec) => self.teams.lock().insert(object.name_any(), Arc::new(spec)),
            None => self.teams.lock().remove(&object.name_any()),
        };
        self.wake_addons();
    }

    fn on_work(&self, object: &RawObject<ManifestWork>, exists: bool) {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let spec = exists.then(|| self.spec(object.spec_text()));
        self.update_or_create_for(&namespace, Some(&name), |cluster| {
            let before = cluster.works.remove(&name).map(|work| *work);
            if let Some(spec) = spec {
                let work = Box::new(Work::read(object, spec, before));
                cluster.dirty.insert(name.clone());
                cluster.works.insert(name.clone(), work);
            }
        });
        self.newest_work
            .send_modify(|newest| *newest = watch::version_of(&object.metadata).max(*newest));
        for (addon, wake) in self.addons.lock().values() {
            if addon.name == name || addon.dependencies().any(|it| it.name == name) {
                wake.notify_one();
            }
        }
    }

    /// Reuses a parsed spec, as most events are status writes. Parsing is slow, so holds no lock.
    fn spec(&self, text: &str) -> Arc<Spec> {
        let digest = Digest::of(text.as_bytes());
        if let Some(known) = self.specs.lock().get(&digest) {
            return known;
        }
        let spec = Arc::new(Spec::read(text));
        self.specs.lock().insert(digest, spec.clone());
        spec
    }

    fn on_addon(&self, object: &RawObject<pennant_api::addon::Addon>, exists: bool) {
        let name = object.name_any();
        let before = self.addon(&name);
        let addon = exists.then(|| Arc::new(Addon::read(object, before.as_deref())));
        // Update the clusters first: a reader that sees this Addon expects them to have its pause.
        self.propagate_pauses(&name, addon.as_deref().and_then(Addon::pauses));
        let number = |addon: &Option<Arc<Addon>>| addon.as_ref().map(|it| it.status.revision);
        let has_new_revision = number(&before) != number(&addon) && self.is_synced();
        let same = before.map(|before| before.meta.uid.clone())
            == addon.as_ref().map(|addon| addon.meta.uid.clone());
        let mut addons = self.addons.lock();
        let wake = addons
            .remove(&name)
            .filter(|_| same)
            .map(|(_, wake)| wake)
            .unwrap_or_default();
        wake.notify_one();
        addons.extend(addon.map(|addon| (name.clone(), (addon, wake))));
        drop(addons);
        self.addon_names.send_if_modified(|()| !same);
        if has_new_revision {
            self.recheck_statuses(&name);
        }
    }

    /// A work's status has its revision's number, which changes when that revision comes back.
    fn recheck_statuses(&self, work: &str) {
        for entry in self.entries() {
            let mut cluster = entry.state.lock();
            if cluster.works.contains_key(work) {
                cluster.dirty.insert(work.to_owned());
                entry.wake_controller.notify_one();
            }
        }
    }

    fn propagate_pauses(&self, addon: &str, pauses: Option<AddonPauses>) {
        let entries = self.entries.lock();
        let mut all = self.addon_pauses.lock();
        if all.get(addon) == pauses.as_ref() {
            return;
        }
        Arc::make_mut(&mut all).remove(addon);
        Arc::make_mut(&mut all).extend(pauses.map(|pauses| (addon.to_owned(), pauses)));
        for entry in entries.values() {
            entry.update(|cluster| {
                cluster.addon_pauses = all.clone();
                cluster.dirty.insert(addon.to_owned());
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn present<K: serde::de::DeserializeOwned>(namespace: Option<&str>, name: &str) -> Change<K> {
        let object = json!({"metadata": {"namespace": namespace, "name": name}});
        Change::Present(serde_json::from_str(&object.to_string()).unwrap())
    }

    #[test]
    fn a_relist_drops_only_what_it_does_not_show_and_only_at_its_end() {
        let (cache, _new_entries) = Cache::new();
        let mut works = cache.handler(WatchedKind::Works, Cache::on_work);
        let mut clusters = cache.handler(WatchedKind::Clusters, Cache::on_cluster);
        let mut addons = cache.handler(WatchedKind::Addons, Cache::on_addon);
        let names = |kind| Vec::from_iter(cache.keys(kind).into_iter().map(|(a, b)| a + &b));
        for name in ["a", "b"] {
            works(present(Some(name), "1"));
            clusters(present(None, name));
            addons(present(None, name));
        }
        cache.synced.send_replace([true; crate::cache::KINDS]);

        works(Change::Init);
        works(present(Some("a"), "1"));
        // The list fails, and starts again.
        works(Change::Init);
        works(present(Some("b"), "1"));
        assert!(!cache.is_synced() && names(WatchedKind::Works) == ["a1", "b1"]);
        works(Change::InitDone);
        assert!(cache.is_synced() && names(WatchedKind::Works) == ["b1"]);

        for change in [Change::Init, present(None, "a"), Change::InitDone] {
            clusters(change);
        }
        for change in [Change::Init, present(None, "b"), Change::InitDone] {
            addons(change);
        }
        assert_eq!(
            [WatchedKind::Clusters, WatchedKind::Addons].map(names),
            [["a"], ["b"]]
        );
    }
}
