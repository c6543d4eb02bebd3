//! Gives a work its objects inline while its rendering is paused, so that people can edit them.

use std::collections::HashSet;

use super::AddonReconciler;
use crate::controller::addon::{select::Selection, write::WorkWrite};

impl AddonReconciler {
    /// Starts the jobs that are due, and returns the writes that are ready.
    pub(super) async fn inline_paused(&mut self, selection: &Selection) -> Vec<(usize, WorkWrite)> {
        let (mut writes, mut in_use) = (Vec::new(), HashSet::new());
        for (n, (target, render_target)) in selection.iter().enumerate() {
            // A write would record the UID of a cluster that was made again, and so end its hold.
            let work = render_target
                .work
                .as_ref()
                .filter(|it| target.stage.is_some() && it.needs_inlining());
            let key = work.and_then(|it| {
                self.render_key(&target.name, render_target, it.provenance.revision.clone())
            });
            let Some(key) = key else { continue };
            in_use.insert(target.name.as_str());
            if let Some(prepared) = self.inlines.prepared(&target.name, &key) {
                writes.push((n, WorkWrite::Spec(Box::new(prepared.clone()))));
            } else if self.inlines.has_room(0) && self.inlines.needs_job(&target.name, &key) {
                let template = self.store.template(&self.ctx, &key.revision).await;
                self.inlines
                    .start(&target.name, key, template, render_target);
            }
        }
        self.inlines.keep_only(&in_use);
        writes
    }
}
