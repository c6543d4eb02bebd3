//! Finds the fields of an object that are left to others, such as an autoscaler's `replicas`.

use serde_json::Value;

use super::ObjectReconciler;
use crate::{
    drift::{
        self, Subject,
        ownership::Ownership,
        path::{self, Path},
    },
    live_object::LiveObject,
    reconcile::{error::Result, mapping::MappedObject},
};

impl ObjectReconciler<'_, '_> {
    pub fn subject<'s>(&self, live: &'s LiveObject, ignored: &'s [Path]) -> Subject<'s>
    where
        Self: 's,
    {
        let (ctx, work) = (self.run.ctx, self.run.work);
        let claimant = |other| self.run.registry(|works| works.claimant(other, self.key));
        let has_left = |other: &&'s str| *other != work && claimant(*other).is_none();
        let departed = live.works().filter(has_left).collect();
        Subject {
            key: self.key,
            work,
            live,
            manual: &ctx.manual_managers,
            ignored,
            departed,
        }
    }

    /// Returns the fields that are left to other managers.
    pub async fn ignored_fields(
        &self,
        mapped: &MappedObject<'_>,
        live: &LiveObject,
        manifest: &Value,
        changed: bool,
    ) -> Result<Vec<Path>> {
        let strategy = mapped.settings.strategy;
        let mut ignored = strategy.ignored(manifest, changed);
        for path in strategy.ignored(&live.value, changed) {
            if !ignored.contains(&path) {
                ignored.push(path);
            }
        }
        if drift::has_injector(live, &self.run.ctx.manual_managers) {
            ignored.extend(path::ca_bundles(self.key, manifest));
        }
        // During an adoption, the other tool must not count as a controller that fills in fields.
        if live.works().next().is_some() || self.key.is_secret() {
            ignored.extend(self.subject(live, &[]).filled_in(manifest));
        }
        let scales = self.served.namespaced
            && !live.value["spec"]["replicas"].is_null()
            && !self.is_drained_to_zero(mapped, live);
        let failed = |error| self.failure(&error);
        if scales && self.run.is_autoscaled(self.key).await.map_err(failed)? {
            ignored.push(path::replicas());
        }
        Ok(ignored)
    }

    /// Whether a drain has set `replicas` to zero, from which an autoscaler does not scale up.
    fn is_drained_to_zero(&self, mapped: &MappedObject<'_>, live: &LiveObject) -> bool {
        let bundle = self.run.enforced_bundle();
        let mut drains = bundle.iter().flat_map(|it| &it.drains);
        live.value["spec"]["replicas"] == 0
            && drains.any(|drain| drain.is_for(mapped.item))
            && Ownership::now(&self.subject(live, &[])).is_ours(&path::replicas())
    }
}
