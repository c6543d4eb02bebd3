//! What the users have asked for, which the rules hold the audit logs against.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use crate::pause::Window;

#[derive(Default)]
pub struct Expected {
    /// The acknowledged pauses since the last check.
    pub windows: Vec<Window>,
    /// By cluster and object of a work, when it stopped being wanted since the last check.
    pub dropped: BTreeMap<(String, String), Vec<Timestamp>>,
    /// By the UID and generation of a work or an Addon.
    pub orders: BTreeMap<(String, i64), Order>,
    /// The revisions that no cluster can apply. No two Addons use the same number.
    pub broken: BTreeSet<u32>,
    /// By revision, how often an Addon's spec has been set to it.
    pub deployed: BTreeMap<u32, usize>,
    /// Oldest first.
    pub kept: Vec<KeptEdit>,
}

/// A spec, as the fields that it gives objects on clusters.
pub struct Order {
    pub at: Timestamp,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub cluster: String,
    pub object: String,
    pub pointer: &'static str,
    pub value: Value,
}

/// A hand edit that is to be kept, from the moment at which it was made.
pub struct KeptEdit {
    pub at: Timestamp,
    pub work: &'static str,
    pub field: Field,
}

impl Expected {
    /// `written` is the API server's answer to a write that was sent at `at`.
    pub fn order(&mut self, written: &Value, at: Timestamp, fields: Vec<Field>) {
        let metadata = &written["metadata"];
        let uid = metadata["uid"].as_str().unwrap().to_owned();
        let key = (uid, metadata["generation"].as_i64().unwrap());
        self.orders.entry(key).or_insert(Order { at, fields });
    }

    /// The latest edit to each object before `time`.
    pub fn kept_at(&self, cluster: &str, time: Timestamp) -> BTreeMap<&str, &KeptEdit> {
        let made = (self.kept.iter()).filter(|it| it.field.cluster == cluster && it.at < time);
        made.map(|it| (it.field.object.as_str(), it)).collect()
    }
}
