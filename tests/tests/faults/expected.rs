//! What the users have asked for. The checks in `rules` compare the audit logs with it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use crate::pause::Window;

#[derive(Default)]
pub struct Expected {
    /// The acknowledged pauses since the last check.
    pub windows: Vec<Window>,
    /// By cluster and object, the times since the last check at which it stopped being wanted.
    pub dropped: BTreeMap<(String, String), Vec<Timestamp>>,
    /// What each spec asks for, by the UID and generation of its work or Addon.
    pub orders: BTreeMap<(String, i64), Order>,
    /// The revisions that no cluster can apply. No two Addons use the same number.
    pub broken: BTreeSet<u32>,
    /// For each revision, how often an Addon's spec has been set to it.
    pub deployed: BTreeMap<u32, usize>,
    /// The edits that are to be kept, oldest first.
    pub kept: Vec<KeptEdit>,
}

/// One generation of a spec: when it was written, and the fields that it sets on the clusters.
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

/// A hand edit that is to be kept. `at` is when the edit was made.
pub struct KeptEdit {
    pub at: Timestamp,
    pub work: &'static str,
    pub field: Field,
}

impl Expected {
    /// Records a spec. `written` is the API server's response to the write that was sent at `at`.
    pub fn order(&mut self, written: &Value, at: Timestamp, fields: Vec<Field>) {
        let metadata = &written["metadata"];
        let uid = metadata["uid"].as_str().unwrap().to_owned();
        let key = (uid, metadata["generation"].as_i64().unwrap());
        self.orders.entry(key).or_insert(Order { at, fields });
    }

    /// Returns the latest kept edit to each object of the cluster before `time`.
    pub fn kept_at(&self, cluster: &str, time: Timestamp) -> BTreeMap<&str, &KeptEdit> {
        let made = (self.kept.iter()).filter(|it| it.field.cluster == cluster && it.at < time);
        made.map(|it| (it.field.object.as_str(), it)).collect()
    }
}
