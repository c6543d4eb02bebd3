//! While the last bundle is enforced and a newer one waits, a field that already has its next value
//! keeps it. That is how a kept edit lasts through the wait for a dependency or a drain.

use serde_json::Value;

use super::ObjectReconciler;
use crate::{
    desired::DesiredWork,
    drift::{Drift, edits, path},
    live_object::LiveObject,
    reconcile::{error::Result, mapping::MappedObject},
};

impl ObjectReconciler<'_, '_> {
    /// Copies the fields that already have their next value into `manifest`, and returns whether
    /// there are any. A drain's patches take precedence.
    pub fn keep_pending_fields(
        &self,
        mapped: &MappedObject<'_>,
        live: &LiveObject,
        manifest: &mut Value,
    ) -> Result<bool> {
        let (latest, item) = (self.run.desired, mapped.item);
        let is_held =
            |enforced: &&DesiredWork| enforced.wire != latest.wire && self.entry.stamp.is_some();
        let Some(enforced) = self.run.enforced.filter(is_held) else {
            return Ok(false);
        };
        let last = item.prepared(item.with_patches(&enforced.options.patches)?)?;
        let drained = manifest.clone();
        // The kept edit is either in the work's patches or, by now, in its source.
        let patched = item.prepared(item.with_patches(&latest.options.patches)?)?;
        let next = latest.find(self.key).and_then(|it| it.manifest().ok());
        for next in [patched].into_iter().chain(next) {
            let mut added = path::reached(&last, &next, &live.value);
            added.retain(|path| path.get(&drained) == path.get(&last));
            let drift = Drift {
                added,
                ..Drift::default()
            };
            *manifest = edits::edited(manifest, &next, &drift);
        }
        Ok(*manifest != drained)
    }

    /// Returns the digest to put on the object. A suffix marks pending fields, so that the plain
    /// manifest is applied again if the waiting change is reverted.
    pub fn applied_digest(&self, mapped: &MappedObject<'_>) -> String {
        let suffix = if self.has_pending_fields { "+" } else { "" };
        format!("{}{suffix}", mapped.item.digest)
    }
}
