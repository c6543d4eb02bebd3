//! Distinguishes admission's changes to the agent's own write from later changes by others.
//!
//! The agent still owns most mutated fields, so they never look like drift. A value in an atomic
//! map, the order of a list and `replicas` do, so the inventory remembers those.

use pennant_api::digest::Digest;
use pennant_manifest::path::Path;
use serde_json::{Value, json};

use super::ObjectReconciler;
use crate::{
    drift::{Drift, Subject},
    live_object::LiveObject,
};

/// The most mutations that are remembered for one object. Any more show as drift.
const MAX_MUTATIONS: usize = 16;

impl ObjectReconciler<'_, '_> {
    /// Records how the server's `answer` differs from the `body` that was sent.
    pub fn note_mutations(&mut self, body: &Value, answer: &LiveObject) {
        let mut drift = match answer.value["kind"] == "PartialObjectMetadata" {
            true => Drift::default(),
            false => self.subject(answer, &[]).inspect(Some(body)),
        };
        drift.ignore(|path| path.starts_with(&["metadata"]));
        let digests = drift
            .lost
            .iter()
            .map(|path| self.mutation_digest(path, answer, &drift.reordered));
        self.entry.mutated = digests.take(MAX_MUTATIONS).collect();
    }

    /// Returns the object's drift, without the mutations that admission made.
    pub fn inspect(&self, subject: &Subject<'_>, manifest: Option<&Value>) -> Drift {
        let mut drift = subject.inspect(manifest);
        if !self.entry.mutated.is_empty() {
            let reordered = drift.reordered.clone();
            drift.ignore(|path| {
                self.entry
                    .mutated
                    .contains(&self.mutation_digest(path, subject.live, &reordered))
            });
        }
        drift
    }

    /// Returns a digest of the field and its value. It is keyed, since the value may be secret.
    fn mutation_digest(&self, path: &Path, live: &LiveObject, reordered: &[Path]) -> String {
        let value = match path.get(&live.value) {
            Some(Value::Array(items)) if reordered.contains(path) => items
                .iter()
                .map(|item| item.get("name").unwrap_or(item).clone())
                .collect(),
            other => json!(other),
        };
        let digest = Digest::keyed(&self.run.ctx.hmac_key, format!("{path} {value}").as_bytes());
        format!("{digest:.8}")
    }
}
