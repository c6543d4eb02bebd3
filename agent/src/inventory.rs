//! What one work has written or is about to write.

use std::collections::BTreeMap;

use pennant_api::applied::{Entry, InventoryGroup};
use pennant_manifest::object_ref::ObjectRef;

/// Estimated JSON sizes, without names.
const FULL_ENTRY_BYTES: usize = 160;
const MUTATION_BYTES: usize = 24;
const GROUP_BYTES: usize = 70;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    entries: BTreeMap<ObjectRef, Entry>,
    /// Resource names by group and kind, so that a CRD can be looked up once discovery drops it.
    resources: BTreeMap<(String, String), String>,
}

impl Inventory {
    pub fn from_groups(groups: Vec<InventoryGroup>) -> Self {
        let mut inventory = Self::default();
        inventory.merge(groups);
        inventory
    }

    /// Adds the entries of these groups that are not here yet.
    pub fn merge(&mut self, groups: Vec<InventoryGroup>) {
        for group in groups {
            for entry in group.objects {
                let key = ObjectRef {
                    group: group.group.clone(),
                    kind: group.kind.clone(),
                    namespace: group.namespace.clone(),
                    name: entry.name.clone(),
                };
                self.entries.entry(key).or_insert(entry);
            }
            self.resources
                .insert((group.group, group.kind), group.resource);
        }
    }

    pub fn groups(&self) -> Vec<InventoryGroup> {
        let entries: Vec<(&ObjectRef, &Entry)> = self.entries.iter().collect();
        let together = |(a, _): &(&ObjectRef, &Entry), (b, _): &(&ObjectRef, &Entry)| {
            a.is(&b.group, &b.kind) && a.namespace == b.namespace
        };
        let group = |run: &[(&ObjectRef, &Entry)]| {
            let (key, _) = run.first()?;
            Some(InventoryGroup {
                group: key.group.clone(),
                kind: key.kind.clone(),
                resource: self.resource(key).to_owned(),
                namespace: key.namespace.clone(),
                objects: run.iter().map(|(_, entry)| (*entry).clone()).collect(),
            })
        };
        entries.chunk_by(together).filter_map(group).collect()
    }

    /// Adds an empty entry for an object that has none. Returns whether it was added.
    pub fn insert(&mut self, key: &ObjectRef, resource: &str) -> bool {
        if self.entries.contains_key(key) {
            return false;
        }
        self.resources
            .insert((key.group.clone(), key.kind.clone()), resource.to_owned());
        let entry = Entry {
            name: key.name.clone(),
            ..Entry::default()
        };
        self.entries.insert(key.clone(), entry);
        true
    }

    pub fn get(&self, key: &ObjectRef) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn get_mut(&mut self, key: &ObjectRef) -> Option<&mut Entry> {
        self.entries.get_mut(key)
    }

    /// Cuts the picked entries' stamps down to their strategy, so that they match no live object.
    pub fn invalidate(&mut self, picks: impl Fn(&ObjectRef) -> bool) {
        let picked = self.entries.iter_mut().filter(|(key, _)| picks(key));
        for stamp in picked.filter_map(|(_, entry)| entry.stamp.as_mut()) {
            stamp.drain(..stamp.find('-').unwrap_or(stamp.len()));
        }
    }

    pub fn remove(&mut self, key: &ObjectRef) {
        self.entries.remove(key);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectRef, &Entry)> {
        self.entries.iter()
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &ObjectRef> {
        self.entries.keys()
    }

    pub fn any(&self, is: impl Fn(&Entry) -> bool) -> bool {
        self.entries.values().any(is)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn resource(&self, key: &ObjectRef) -> &str {
        let kind = (key.group.clone(), key.kind.clone());
        self.resources.get(&kind).map_or("", String::as_str)
    }

    /// Estimates the size as JSON. Entries that `fills` picks count as filled in.
    pub fn bytes(&self, fills: impl Fn(&ObjectRef) -> bool) -> usize {
        let mut last: Option<&ObjectRef> = None;
        let sizes = self.entries.iter().map(|(key, entry)| {
            let same_group = (last.replace(key)).is_some_and(|last| {
                last.is(&key.group, &key.kind) && last.namespace == key.namespace
            });
            let group = GROUP_BYTES + key.group.len() + 2 * key.kind.len() + key.namespace.len();
            let full = entry.uid.is_some() || fills(key);
            key.name.len()
                + entry.mutated.len() * MUTATION_BYTES
                + if full { FULL_ENTRY_BYTES } else { 12 }
                + if same_group { 0 } else { group }
        });
        sizes.sum()
    }

    /// Compares without the stamps' values, which only save a read and are not worth a write.
    pub fn matches(&self, other: &Self) -> bool {
        let same = |((a_key, a), (b_key, b)): ((&ObjectRef, &Entry), (&ObjectRef, &Entry))| {
            a_key == b_key
                && (&a.uid, &a.digest, a.stamp.is_some()) == (&b.uid, &b.digest, b.stamp.is_some())
                && (a.prune, a.outcome, a.paused) == (b.prune, b.outcome, b.paused)
        };
        self.entries.len() == other.entries.len() && self.iter().zip(other.iter()).all(same)
    }
}

#[cfg(test)]
mod tests {
    use pennant_api::applied::Outcome;

    use super::*;
    use crate::test_fixtures::key;

    #[test]
    fn it_survives_its_stored_form_and_knows_its_size() {
        let mut inventory = Inventory::default();
        for (namespace, name) in [("a", "x"), ("b", "x"), ("a", "y")] {
            let key = key("batch", "Job", namespace, name);
            assert!(inventory.insert(&key, "jobs") && !inventory.insert(&key, "jobs"));
            let entry = inventory.get_mut(&key).unwrap();
            entry.uid = Some("u".repeat(36));
            (entry.digest, entry.stamp) = (Some("d".repeat(16)), Some("s".repeat(16)));
            entry.outcome = Some(Outcome::Succeeded);
        }
        let groups = inventory.groups();
        assert_eq!(groups.len(), 2);
        assert!(serde_json::to_vec(&groups).unwrap().len() <= inventory.bytes(|_| true));

        let mut read = Inventory::default();
        read.merge(groups);
        assert_eq!(read, inventory);
    }
}
