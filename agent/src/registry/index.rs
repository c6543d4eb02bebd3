//! Finds the works that may have or want an object, so that no write has to scan them all. Pure.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use pennant_manifest::object_ref::ObjectRef;

#[derive(Default)]
pub struct Index {
    hasher: RandomState,
    works: BTreeSet<(u64, Arc<str>)>,
    /// The sorted hashes of each work's objects.
    hashes: HashMap<Arc<str>, Box<[u64]>>,
}

impl Index {
    /// Ignores the namespace, which a manifest may set on a cluster-scoped kind.
    fn hash(&self, key: &ObjectRef) -> u64 {
        self.hasher.hash_one((&key.kind, &key.name))
    }

    /// Replaces what is listed for a work.
    pub fn set<'k>(&mut self, work: &str, keys: impl Iterator<Item = &'k ObjectRef>) {
        let new: BTreeSet<u64> = keys.map(|key| self.hash(key)).collect();
        let (work, old) =
            (self.hashes.remove_entry(work)).unwrap_or_else(|| (work.into(), Box::default()));
        for hash in old.iter().filter(|hash| !new.contains(hash)) {
            self.works.remove(&(*hash, work.clone()));
        }
        for hash in new.iter().filter(|hash| old.binary_search(hash).is_err()) {
            self.works.insert((*hash, work.clone()));
        }
        if !new.is_empty() {
            self.hashes.insert(work, new.into_iter().collect());
        }
    }

    /// Returns every work that lists the object, or another object of the same kind and name.
    pub fn find(&self, key: &ObjectRef) -> impl Iterator<Item = &str> + use<'_> {
        let hash = self.hash(key);
        (self.works.range((hash, Arc::default())..))
            .take_while(move |(other, _)| *other == hash)
            .map(|(_, work)| &**work)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::test_fixtures::key;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn the_index_finds_the_works_that_list_an_object(
            changes in prop::collection::vec(("[a-c]", prop::collection::vec("[x-z]", 0..4)), 0..12),
        ) {
            let map = |name: &str| key("", "ConfigMap", "default", name);
            let (mut index, mut lists) = (Index::default(), BTreeMap::new());
            for (work, names) in &changes {
                let keys = Vec::from_iter(names.iter().map(|name| map(name)));
                index.set(work, keys.iter());
                lists.insert(work.as_str(), keys);
                for key in ["x", "y", "z"].map(map) {
                    let listing = lists.iter().filter(|(_, keys)| keys.contains(&key));
                    prop_assert!(index.find(&key).eq(listing.map(|(work, _)| *work)));
                }
            }
        }
    }
}
