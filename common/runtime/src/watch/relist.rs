//! Finds the objects that were deleted while a watch was down. A new list has no event for them.

use std::{collections::HashMap, hash::Hash};

pub struct Relist<K, V = ()>(HashMap<K, V>);

impl<K, V> Default for Relist<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> Relist<K, V> {
    /// Call it on `Init`, with what the cache holds.
    pub fn start(&mut self, cached: impl IntoIterator<Item = (K, V)>) {
        self.0 = cached.into_iter().collect();
    }

    /// Call it for each object that is present. It returns the cached value if this is the first
    /// time that the list has shown the object.
    pub fn confirm(&mut self, key: &K) -> Option<V> {
        self.0.remove(key)
    }

    /// Call it on `InitDone`. It returns what was cached and no longer exists.
    pub fn finish(&mut self) -> HashMap<K, V> {
        std::mem::take(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_last_whole_list_left_out_is_gone() {
        let mut relist = Relist::default();
        relist.start([("a", 1), ("b", 2)]);
        assert_eq!(relist.confirm(&"a"), Some(1));
        // The list fails half way, and starts again.
        relist.start([("a", 1), ("b", 2)]);
        assert_eq!(relist.confirm(&"b"), Some(2));
        assert_eq!(relist.confirm(&"new"), None);
        assert_eq!(relist.finish(), HashMap::from([("a", 1)]));
        assert!(relist.finish().is_empty());
    }
}
