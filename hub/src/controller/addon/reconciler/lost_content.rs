//! Rebuilds the lost content of works that the rollout does not render, such as paused ones. That
//! changes no work, so nothing holds it back, and it must be done while the agent has its copy.

use std::collections::HashSet;

use super::AddonReconciler;
use crate::controller::addon::{
    rollout::{TargetAction, lost_content},
    select::Selection,
};

impl AddonReconciler {
    /// Starts the rebuilds that are due, and returns a warning for each that has failed.
    pub(super) async fn rebuild_lost_content(
        &mut self,
        selection: &Selection,
        actions: &[Option<TargetAction>],
    ) -> Vec<String> {
        let (mut warnings, mut in_use) = (Vec::new(), HashSet::new());
        for (n, target) in selection.render_targets.iter().enumerate() {
            let (Some((facts, _)), Some(work)) = (&target.facts, &target.work) else {
                continue;
            };
            let (cluster, revision) = (facts.name.as_str(), &work.provenance.revision);
            let action = actions.get(n).and_then(Option::as_ref);
            let render_fails = self.renders.render_error(cluster, revision).is_some();
            if !lost_content::needs_rebuild(revision, action, render_fails)
                || self.generator.has_content(work)
            {
                continue;
            }
            let Some(key) = self.render_key(cluster, target, revision.clone()) else {
                continue;
            };
            in_use.insert(cluster);
            self.rebuilds.retry_if_ready(cluster, target);
            if self.rebuilds.has_room(0) && self.rebuilds.needs_job(cluster, &key) {
                let template = self.store.template(&self.ctx, revision).await;
                self.rebuilds.start(cluster, key, template, target);
            }
            let error = self.rebuilds.render_error(cluster, revision);
            warnings.extend(error.map(|it| lost_content::warning(cluster, &it)));
        }
        self.rebuilds.keep_only(&in_use);
        warnings
    }
}
