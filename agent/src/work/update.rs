//! Writes a manifest over an object that has been read: adoption, hand edits, and conflicts with
//! other managers.

use pennant_api::Reason;
use pennant_manifest::merge;
use pennant_runtime::client;
use serde_json::Value;

use super::{
    errand::Errand,
    failure::{Failure, Stop},
    place::Placed,
    sync::wish,
};
use crate::{
    bundle::chart_crd,
    cluster::object::{Object, Summary},
    drift,
    drift::{Drift, ownership::Ownership, path, path::Path},
    marks,
    roster::{Permit, Purpose},
};

pub struct Update<'a> {
    pub placed: &'a Placed<'a>,
    pub live: &'a Object,
    pub manifest: Value,
    pub ceded: &'a [Path],
    pub drift: Drift,
    /// No work has written the object before.
    pub adopting: bool,
    /// This manifest has been applied before, so this is a repair.
    pub current: bool,
}

impl Errand<'_, '_> {
    pub async fn update(&mut self, mut update: Update<'_>, mut over: Summary) -> Result<(), Stop> {
        let Update { placed, live, .. } = update;
        let force = placed.settings.strategy.force;
        let body = self.body(&update);
        let permit = self.permit(Purpose::Write)?;

        let subject = self.subject(live, update.ceded);
        if subject.stays_headless(&body, &update.drift) {
            let why = "spec.clusterIP: a headless Service cannot be given an address".to_owned();
            return Err(self
                .recreate_if_valid(&permit, &update, &body, &over, why)
                .await);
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

        let alone = live.works().all(|work| work == self.pass.work);
        let mut result = match prepared {
            Ok(()) => self.apply(&permit, &body, &over, force && alone).await,
            Err(error) => Err(error),
        };
        if let Some(owners) = result
            .as_ref()
            .err()
            .and_then(|error| conflicts(error, live))
        {
            self.check_may_force(&owners, &update.manifest, force)?;
            result = self.apply(&permit, &body, &over, true).await;
        }
        let summary = match result {
            Ok(summary) => summary,
            Err(error) if error.code() == Some(422) && !self.awaits_schema() => {
                // The server may quote the old values too.
                let values = self.secret_values(Some(&live.value));
                let why = Failure::of(self.is_secret(), &values, &error).message;
                return Err(self
                    .recreate_if_valid(&permit, &update, &body, &over, why)
                    .await);
            }
            Err(error) => return Err(self.stop(&error)),
        };

        let repaired = self.drift.take();
        self.settle(
            &summary,
            &placed.item.digest,
            Some(wish(placed).stamp(&summary)),
        );
        if update.current && !force && !update.drift.contested.is_empty() {
            // What was left to a controller is still drift, which the next look will report.
            self.entry.stamp = Some(wish(placed).doubted_stamp());
            self.pass.wake_at(tokio::time::Instant::now());
        }
        if let Some(drift) = repaired {
            self.announce_repair(&permit, &summary, &drift).await;
        }
        Ok(())
    }

    fn body(&self, update: &Update<'_>) -> Value {
        let live = update.live;
        let mut manifest = update.manifest.clone();
        if update.current && !update.placed.settings.strategy.force {
            update
                .drift
                .contested
                .iter()
                .for_each(|path| path.remove(&mut manifest));
        }
        // Also when the manifest has just stopped setting replicas, which would reset them.
        if update.ceded.contains(&path::replicas())
            && let Some(Value::Object(spec)) = manifest.get_mut("spec")
        {
            spec.insert("replicas".to_owned(), Value::Null);
        }
        let subject = self.subject(live, update.ceded);
        let filled = subject.filled_in(&manifest);
        subject.cede(&mut manifest);
        // These stay their operator's alone.
        (filled
            .iter()
            .rev()
            .filter(|path| update.ceded.contains(path)))
        .for_each(|path| path.remove(&mut manifest));
        let mut body = self.marked(manifest, &self.mark_for(update.placed), Some(live));
        if update.adopting && !self.key.is_namespace() {
            body["metadata"]["annotations"][marks::ADOPTED] = drift::adopted_fields(live).into();
        }
        let item = update.placed.item;
        if item.chart_crd.is_some()
            && let Some(all) = chart_crd::superseded_after(self.pass.work, &item.digest, live)
        {
            body["metadata"]["annotations"][marks::SUPERSEDED] = all.into();
        }
        body
    }

    fn check_may_force(
        &mut self,
        owners: &[&str],
        manifest: &Value,
        force: bool,
    ) -> Result<(), Failure> {
        let agent = self.pass.agent;
        for owner in owners {
            let Some(work) = marks::work_of_manager(owner) else {
                if !force && agent.hands.is_controller(owner) {
                    let message = format!(
                        "{owner} has set a field to another value; set serverSideApply.force or ignoreFields"
                    );
                    return Err(Failure::lasting(Reason::Conflict, message));
                }
                continue;
            };
            // A work with no claim left its name behind when it could not write.
            let Some(order) = agent
                .roster
                .read(|board| board.claimant(work, self.key))
                .filter(|_| work != self.pass.work)
            else {
                continue;
            };
            // Two works that move to a new value together each find the other holding the old one.
            let theirs = order
                .as_ref()
                .and_then(|order| order.bundle()?.find(self.key)?.manifest().ok());
            if !theirs.is_some_and(|theirs| drift::agree(manifest, &theirs)) {
                self.rival = Some((work.to_owned(), self.digest_wanted_by(work)));
                return Err(Failure::lasting(
                    Reason::Conflict,
                    format!("the work {work} wants another value for one of its fields"),
                ));
            }
        }
        Ok(())
    }

    pub async fn announce_repair(&self, permit: &Permit<'_>, about: &Summary, drift: &str) {
        self.pass.agent.counts.repairs.inc();
        let work = self.pass.work;
        let message = format!(
            "Pennant restored this object for the work {work} ({drift}). To edit it by hand, pause first: \
             kubectl annotate appliedwork {work} pennant.dev/paused=true"
        );
        self.announce(permit, about, "DriftRepaired", &message)
            .await;
    }
}

/// The managers that an apply conflicted with. The server names them only in its message.
fn conflicts<'a>(error: &client::Error, live: &'a Object) -> Option<Vec<&'a str>> {
    let client::Error::Api(status) = error else {
        return None;
    };
    let causes = || {
        (status.details.iter().flat_map(|details| &details.causes))
            .filter(|cause| cause.reason == "FieldManagerConflict")
    };
    let named =
        |manager: &&str| causes().any(|cause| cause.message.contains(&format!("\"{manager}\"")));
    causes().next().map(|_| {
        live.managers()
            .iter()
            .map(drift::manager)
            .filter(named)
            .collect()
    })
}
