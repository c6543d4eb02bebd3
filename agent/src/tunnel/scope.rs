//! Which objects are a work's, for a session. Pure.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use pennant_api::applied::{Entry, Prune};
use pennant_manifest::object_ref::ObjectRef;
use serde_json::Value;

use super::mask::{Mask, Relation};
use crate::{
    bundle::Item,
    cluster::owners::{self, Root},
    registry::WorkView,
    wave::Wave,
};

pub struct Scope(WorkView);

/// An object that the work only reads, or has yet to apply, is not the work's.
fn is_own(entry: &Entry) -> bool {
    entry.digest.is_some() && entry.prune != Some(Prune::ReadOnly)
}

impl Scope {
    pub fn new(view: WorkView) -> Self {
        Self(view)
    }

    pub fn executor(&self) -> Option<String> {
        self.0.executor()
    }

    pub fn has(&self, key: &ObjectRef) -> bool {
        self.0.inventory.get(key).is_some_and(is_own)
    }

    /// Returns each object with the name of its resource.
    pub fn objects(&self) -> impl Iterator<Item = (&ObjectRef, &str)> {
        let inventory = &self.0.inventory;
        let own = inventory.iter().filter(|(_, entry)| is_own(entry));
        own.map(|(key, _)| (key, inventory.resource(key)))
    }

    /// Returns the namespaces in which the work can have pods.
    pub fn namespaces(&self) -> BTreeSet<&str> {
        let all = self.objects().map(|(key, _)| match key.is_namespace() {
            true => key.name.as_str(),
            false => key.namespace.as_str(),
        });
        all.filter(|name| !name.is_empty()).collect()
    }

    /// Returns the namespace with the most workloads, or else with the most objects.
    pub fn default_namespace(&self) -> String {
        let mut counts: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
        for (key, _) in self.objects().filter(|(key, _)| !key.namespace.is_empty()) {
            let (workloads, objects) = counts.entry(&key.namespace).or_default();
            *workloads += usize::from(Wave::of(key) == Wave::Workloads);
            *objects += 1;
        }
        let busiest = counts.into_iter().rev().max_by_key(|(_, count)| *count);
        let name = busiest.map(|(name, _)| name);
        (name.or(self.namespaces().pop_first()).unwrap_or("default")).to_owned()
    }

    /// Owners are matched by name, since a person may delete an object and create it again.
    pub fn owner(&self, reference: &OwnerReference, namespace: &str) -> Option<ObjectRef> {
        let keys = [namespace, ""].map(|namespace| owners::key_of(reference, namespace));
        keys.into_iter().find(|key| self.has(key))
    }

    /// Returns what to hide in `live`, which is the root itself or descends from it.
    pub fn mask(&self, root: &Root, relation: Relation, live: &Value) -> Mask {
        let marked = || {
            self.items(&root.key)
                .filter(|item| !item.secrets.is_empty())
        };
        let fields = marked().fold(root.secrets.clone(), |all, item| all.and(&item.secrets));
        let manifests: Vec<Value> = marked().filter_map(|item| item.source().ok()).collect();
        let mask = Mask::new(relation, fields, &manifests, live);
        let had_secrets = self
            .0
            .inventory
            .get(&root.key)
            .is_some_and(|it| it.had_secrets);
        // Only a Deployment leaves each revision's mark behind, on its ReplicaSet.
        match had_secrets && relation == Relation::Templated && !root.key.is("apps", "Deployment") {
            true => mask.with_inputs_of(self.items(&root.key).filter_map(|it| it.source().ok())),
            false => mask,
        }
    }

    /// Whether the agent would show an edit to the object in a diff, and undo it at a resume.
    pub fn is_maintained(&self, key: &ObjectRef) -> bool {
        let WorkView {
            enforced,
            inventory,
            ..
        } = &self.0;
        let bundle = enforced.as_ref().and_then(|it| it.bundle());
        let is_left_alone = bundle.is_some_and(|bundle| {
            bundle.find_all(key).any(|item| {
                let strategy = bundle.settings(item, key, inventory.resource(key)).strategy;
                item.implied || item.is_hook() || !strategy.keeps_up_to_date()
            })
        });
        // A chart's CRD that is another's has no stamp.
        !is_left_alone && inventory.get(key).is_some_and(|it| it.stamp.is_some())
    }

    /// Returns the object's manifests, from the latest bundle and from the one that was applied.
    pub fn items<'a>(&'a self, key: &'a ObjectRef) -> impl Iterator<Item = &'a Item> {
        let orders = [Some(&self.0.latest), self.0.enforced.as_ref()];
        let bundles = orders.into_iter().filter_map(|desired| desired?.bundle());
        bundles.flat_map(|bundle| bundle.find_all(key))
    }
}

/// Builds the scope of a work that has applied each of these objects, given with its resource.
#[cfg(test)]
pub fn scope_of(objects: &[(ObjectRef, &str)]) -> Scope {
    let mut inventory = crate::inventory::Inventory::default();
    for (key, resource) in objects {
        inventory.insert(key, resource);
        let entry = inventory.get_mut(key).unwrap();
        entry.digest = (key.name != "unseen").then(|| "digest".to_owned());
        entry.prune = (key.name == "read-only").then_some(Prune::ReadOnly);
    }
    Scope(WorkView {
        latest: crate::desired::DesiredWork::nil(),
        enforced: None,
        is_fallback: false,
        inventory: inventory.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::key;

    #[test]
    fn kubectl_starts_where_the_workloads_are() {
        let map = |namespace, name| (key("", "ConfigMap", namespace, name), "configmaps");
        let app = (key("apps", "Deployment", "z", "app"), "deployments");
        for (objects, wanted) in [
            (vec![map("a", "1"), map("a", "2"), app], "z"),
            (vec![map("a", "1"), map("b", "1"), map("b", "2")], "b"),
            (vec![map("b", "1"), map("a", "1")], "a"),
            (vec![(key("", "Namespace", "", "n"), "namespaces")], "n"),
            (vec![map("a", "unseen"), map("b", "read-only")], "default"),
        ] {
            assert_eq!(scope_of(&objects).default_namespace(), wanted);
        }
    }
}
