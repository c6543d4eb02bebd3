//! Writes a manifest over an object that has been read: adoption, hand edits, and conflicts with
//! other managers.

use pennant_api::Reason;
use pennant_manifest::merge;
use pennant_runtime::client;
use serde_json::Value;

use super::{
    ObjectReconciler,
    decide::{DesiredObject, Update},
};
use crate::{
    bundle::chart_crd,
    drift::{self, Drift, Subject, ownership::Ownership, path},
    labels,
    live_object::{self, LiveObject, Summary},
    reconcile::error::{Failure, Result},
    registry::{Denial, Permit, Purpose},
};

impl ObjectReconciler<'_, '_> {
    pub async fn update(&mut self, mut update: Update<'_>, mut over: Summary) -> Result<()> {
        let Update { mapped, live, .. } = update;
        let force = mapped.settings.strategy.force;
        let body = self.body(&update);
        let permit = self.permit(Purpose::Write)?;

        let subject = self.subject(live, &update.ignored);
        self.check_kept_edits(&subject, &body, &update.drift)?;
        if subject.stays_headless(&body, &update.drift) {
            let why = "spec.clusterIP: a headless Service cannot be given an address".to_owned();
            let recreating = self.recreate_if_valid(permit, &update, &body, &over, why);
            return Err(recreating.await);
        }
        subject.take_stale(&body, &mut update.drift);
        if let Some(entries) = &update.drift.takeover {
            over = self.take_over(&permit, live, &over, entries).await?;
        }
        let is_custom = !merge::is_built_in(&self.key.group);
        let emptied = is_custom.then(|| Ownership::after(&subject, &update.drift).emptied(&body));
        let prepared = match emptied.flatten() {
            Some(next) => (self.rewrite(&permit, live, &over, &body, &next).await)
                .map(|summary| over = summary),
            None => Ok(()),
        };

        let alone = live.works().all(|work| work == self.run.work);
        let mut result = match prepared {
            Ok(()) => self.apply(&permit, &body, &over, force && alone).await,
            Err(error) => Err(error),
        };
        if let Err(error) = &result
            && let Some(owners) = conflicts(error, live)
        {
            self.check_may_force(&owners, &update.manifest, force)?;
            result = self.apply(&permit, &body, &over, true).await;
        }
        let summary = match result {
            Ok(summary) => summary,
            Err(error) if error.code() == Some(422) && !self.awaits_schema() => {
                // The server may quote the old values too.
                let values = self.secret_values(Some(&live.value));
                let why = Failure::of(self.is_secret(), &values, &error)
                    .problem
                    .message;
                let recreating = self.recreate_if_valid(permit, &update, &body, &over, why);
                return Err(recreating.await);
            }
            Err(error) => return Err(self.object_error(&error)),
        };

        let repaired = self.drift.take();
        self.record_in_sync(mapped, &summary);
        if update.current && !force && !update.drift.contested.is_empty() {
            // The fields left to a controller are still drift, which the next run reports.
            self.entry.stamp = Some(DesiredObject::of(mapped).invalid_stamp());
            self.run.wake_at(tokio::time::Instant::now());
        }
        if let Some(drift) = repaired {
            self.record_repair(&permit, &summary, &drift).await;
        }
        Ok(())
    }

    fn body(&self, update: &Update<'_>) -> Value {
        let live = update.live;
        let mut manifest = update.manifest.clone();
        if update.current && !update.mapped.settings.strategy.force {
            for path in &update.drift.contested {
                path.remove(&mut manifest);
            }
        }
        // Keep the live `replicas` even if the manifest has just dropped it, which would reset it.
        if update.ignored.contains(&path::replicas())
            && let Some(Value::Object(spec)) = manifest.get_mut("spec")
        {
            spec.insert("replicas".to_owned(), Value::Null);
        }
        let subject = self.subject(live, &update.ignored);
        let filled = subject.filled_in(&manifest);
        subject.keep_ignored(&mut manifest);
        // Leave out the fields that an operator filled in, so that it stays their only owner.
        for path in filled.iter().rev().filter(|it| update.ignored.contains(it)) {
            path.remove(&mut manifest);
        }
        let mut body = self.with_markers(manifest, &self.applied_digest(update.mapped), Some(live));
        if update.adopting && !self.key.is_namespace() {
            body["metadata"]["annotations"][labels::ADOPTED] = drift::adopted_fields(live).into();
        }
        let item = update.mapped.item;
        if item.chart_crd.is_some()
            && let Some(all) = chart_crd::superseded_after(self.run.work, &item.digest, live)
        {
            body["metadata"]["annotations"][labels::SUPERSEDED] = all.into();
        }
        body
    }

    /// A work that comes to share an object must not undo an edit that another work has kept.
    fn check_kept_edits(
        &self,
        subject: &Subject<'_>,
        body: &Value,
        drift: &Drift,
    ) -> Result<(), Denial> {
        let orders = (self.run).registry(|it| it.orders_of_co_writers(self.run.work, self.key));
        for (work, order) in orders {
            let theirs = order.find(self.key).and_then(|it| it.manifest().ok());
            if theirs.is_some_and(|theirs| subject.undoes_edit_in(&theirs, body, drift)) {
                return Err(Denial::KeptBy(work));
            }
        }
        Ok(())
    }

    fn check_may_force(
        &mut self,
        owners: &[&str],
        manifest: &Value,
        force: bool,
    ) -> Result<(), Failure> {
        let ctx = self.run.ctx;
        for owner in owners {
            let Some(work) = labels::work_of_manager(owner) else {
                if !force && ctx.manual_managers.is_controller(owner) {
                    let message = format!(
                        "{owner} has set a field to another value; set serverSideApply.force or ignoreFields"
                    );
                    return Err(Failure::permanent(Reason::Conflict, message));
                }
                continue;
            };
            // A work with no claim could not remove its manager entry, so its fields may be taken.
            let claimant = self.run.registry(|works| works.claimant(work, self.key));
            let Some(desired) = claimant.filter(|_| work != self.run.work) else {
                continue;
            };
            // Two works that move to a new value together each find the other holding the old one.
            let theirs = desired.and_then(|it| it.find(self.key)?.manifest().ok());
            if !theirs.is_some_and(|theirs| drift::agree(manifest, &theirs)) {
                self.conflict = Some((work.to_owned(), self.digest_wanted_by(work)));
                let message = format!("the work {work} wants another value for one of its fields");
                return Err(Failure::permanent(Reason::Conflict, message));
            }
        }
        Ok(())
    }

    pub async fn record_repair(&self, permit: &Permit<'_>, about: &Summary, drift: &str) {
        self.run.ctx.writer.counters.repairs.inc();
        let work = self.run.work;
        let message = format!(
            "Pennant restored this object for the work {work} ({drift}). To edit it by hand, pause first: \
             kubectl annotate appliedwork {work} pennant.dev/paused=true"
        );
        self.record_event(permit, about, "DriftRepaired", &message)
            .await;
    }
}

/// Returns the managers that an apply conflicted with. The server names them only in its message.
fn conflicts<'a>(error: &client::Error, live: &'a LiveObject) -> Option<Vec<&'a str>> {
    let client::Error::Api(status) = error else {
        return None;
    };
    let causes = || {
        (status.details.iter().flat_map(|details| &details.causes))
            .filter(|cause| cause.reason == "FieldManagerConflict")
    };
    let named =
        |manager: &&str| causes().any(|cause| cause.message.contains(&format!("\"{manager}\"")));
    let managers = live.managers().iter().map(live_object::manager);
    causes().next().map(|_| managers.filter(named).collect())
}
