//! Takes one object out of a work, by deleting it or by releasing it.

use std::collections::HashSet;

use jiff::Timestamp;
use pennant_api::{Reason, applied::Prune, names, pause::Pause};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{client, client::Request, paths};
use serde_json::json;

use super::{ATTEMPTS, ObjectReconciler, deletion_guard, write::Cascade};
use crate::{
    bundle::settings,
    cluster::informer::Seen,
    discovery::{RestMapper, ServedResource},
    live_object::{FOREGROUND_FINALIZER, Summary},
    reconcile::{
        error::{Failure, ObjectError},
        run::ReconcileRun,
        status,
        status::{ObjectResult, ObjectState},
    },
    registry::{Denial, Purpose},
};

enum PruneResult {
    /// Deleted, absent, or somebody else's now.
    Gone,
    /// Left on the cluster, for this reason.
    Released(String),
    Terminating,
    Paused(Pause),
}

/// `None` once the object has left the inventory.
pub async fn prune_one(
    run: &ReconcileRun<'_>,
    mapper: &RestMapper,
    key: &ObjectRef,
    staying_uids: &HashSet<String>,
    cascade: Cascade,
) -> Option<ObjectResult> {
    let served = mapper.find(key, None);
    let unserved = ServedResource {
        group: key.group.clone(),
        version: String::new(),
        kind: key.kind.clone(),
        resource: run.state().inventory.resource(key).to_owned(),
        namespaced: !key.namespace.is_empty(),
        stored: false,
    };
    let mut object = ObjectReconciler::begin(run, key, served.unwrap_or(&unserved));
    let seen = if served.is_some() {
        object.seen().await
    } else {
        Seen::Unknown
    };
    let result = match (&seen, object.pending_retry()) {
        _ if object.entry.prune == Some(Prune::ReadOnly) => Ok(PruneResult::Gone),
        (Seen::Present(summary), _) if summary.deleting && !is_overdue(summary) => {
            Ok(PruneResult::Terminating)
        }
        (_, Some(state)) => Err(state),
        _ => {
            let _slot = run.ctx.limits.for_object().await;
            let mut result = Err(ObjectError::Stale);
            for _ in 0..ATTEMPTS {
                result = match served {
                    Some(_) => object.prune_or_release(staying_uids, cascade).await,
                    None => object.confirm_kind_is_gone(mapper).await,
                };
                if !matches!(result, Err(ObjectError::Stale)) {
                    break;
                }
            }
            result.map_err(|error| object.handle_error(error))
        }
    };
    let result = match result {
        Ok(PruneResult::Gone) => None,
        Ok(PruneResult::Released(why)) => {
            run.state().released.push(status::released(key, &why));
            None
        }
        Ok(PruneResult::Terminating) => {
            let due = object.summary.as_ref().and_then(|summary| summary.pods_due);
            due.filter(|due| *due > Timestamp::now())
                .inspect(|due| run.wake_at_time(*due));
            let why = if due.is_some() {
                "its pods are stopping"
            } else {
                "it is being deleted"
            };
            Some(ObjectResult::leftover(
                key,
                ObjectState::Waiting(Reason::Pruning, why.to_owned()),
            ))
        }
        Ok(PruneResult::Paused(pause)) => {
            pause.expiry().inspect(|end| run.wake_at_time(*end));
            Some(ObjectResult {
                pause: Some(pause),
                ..ObjectResult::leftover(
                    key,
                    ObjectState::Held(
                        Reason::Paused,
                        "it is paused, so it is not pruned".to_owned(),
                    ),
                )
            })
        }
        Err(state) => Some(ObjectResult::leftover(key, state)),
    };
    match result {
        Some(_) => object.end(),
        None => object.forget(),
    }
    result
}

/// Whether its deletion has waited long enough for its pods.
fn is_overdue(summary: &Summary) -> bool {
    let now = Timestamp::now();
    summary.pods_due.is_some_and(|due| due <= now) && summary.pause_in_force(now).is_none()
}

impl ObjectReconciler<'_, '_> {
    async fn prune_or_release(
        &mut self,
        staying_uids: &HashSet<String>,
        cascade: Cascade,
    ) -> Result<PruneResult, ObjectError> {
        let run = self.run;
        if !run.registry(|works| works.is_checkpointed()) {
            return Err(Denial::AwaitingCheckpoint.into());
        }
        let Some((live, summary)) = self.read().await?.zip(self.summary.clone()) else {
            return Ok(PruneResult::Gone);
        };
        let is_ours = live.works().next().is_some()
            || (self.entry.uid.as_ref() == Some(&summary.uid)
                && self.entry.stamp.is_some()
                && live.is_labelled());
        // The same object can be served under two groups, and still be wanted under the other.
        if !is_ours || staying_uids.contains(&summary.uid) {
            return Ok(PruneResult::Gone);
        }
        if summary.deleting {
            if is_overdue(&summary) {
                let permit = self.permit(Purpose::Prune)?;
                let rest = (live.metadata.finalizers.iter().flatten())
                    .filter(|name| *name != FOREGROUND_FINALIZER);
                let patch = json!({"metadata": {"finalizers": Vec::from_iter(rest)}});
                self.merge(&permit, &summary, patch).await?;
            }
            self.keep_watching(&live).await;
            return Ok(PruneResult::Terminating);
        }
        if let Some(pause) = summary.pause_in_force(Timestamp::now()) {
            if run.desired.is_removal() {
                tracing::warn!(object = %self.key, "left behind, since it is paused");
                return Ok(PruneResult::Released("it is paused".to_owned()));
            }
            self.keep_watching(&live).await;
            return Ok(PruneResult::Paused(pause.clone()));
        }

        let keepers = run.ctx.registry.leave(run.work, run.revision, self.key)?;
        let orphaned = settings::orphans(run.pruning_options(), self.key, &self.served.resource);
        if !keepers.is_empty() {
            // If no keeper has applied it yet, giving up our share would empty it.
            let written = live.works().any(|work| work == run.work);
            let shared = written && live.works().any(|work| keepers.iter().any(|k| k == work));
            let stays = orphaned || self.entry.prune == Some(Prune::Never);
            match self.permit(Purpose::Write) {
                Ok(permit) if written && stays => {
                    self.disown(&permit, &live, &summary, false).await?
                }
                Ok(permit) if shared => self.release_share(&permit, &summary).await?,
                Ok(_) | Err(Denial::PausedBy(_)) => {}
                Err(denial) => return Err(denial.into()),
            }
            return Ok(PruneResult::Gone);
        }

        let reason = match self.entry.prune {
            _ if orphaned => Some("deleteOption says to leave it".to_owned()),
            Some(Prune::Never) if live.annotation(names::CRDS).is_some() => {
                Some("a chart's CRDs are never deleted".to_owned())
            }
            Some(Prune::Never) if live.annotation(names::HELM_HOOK).is_some() => {
                Some("a hook made it, and the release may still need it".to_owned())
            }
            Some(Prune::Never) if live.annotation(names::GENERATED).is_some() => {
                Some("its generated values may be the key to data that stays".to_owned())
            }
            Some(Prune::Never | Prune::ReadOnly) => {
                Some("its manifest says never to prune it".to_owned())
            }
            Some(Prune::Always) => deletion_guard::claim_of_volume(self, &live).await?,
            None => deletion_guard::reason(self, &live).await?,
        };
        let permit = self.permit(Purpose::Prune)?;
        if let Some(why) = reason {
            self.disown(&permit, &live, &summary, true).await?;
            if !orphaned {
                let message = format!(
                    "The work {} no longer has this object. Pennant left it, since {why}.",
                    run.work
                );
                self.record_event(&permit, &summary, "Released", &message)
                    .await;
            }
            return Ok(PruneResult::Released(why));
        }
        let gone = self.delete_in(&permit, &summary, cascade).await?;
        tracing::info!(object = %self.key, "deleted");
        if self.key.is("autoscaling", "HorizontalPodAutoscaler") {
            run.invalidate_workloads(&self.key.namespace);
        }
        if gone {
            return Ok(PruneResult::Gone);
        }
        self.keep_watching(&live).await;
        Ok(PruneResult::Terminating)
    }

    /// Discovery that lacks a kind is not proof that its objects are gone. The lack of its CRD is.
    async fn confirm_kind_is_gone(
        &mut self,
        mapper: &RestMapper,
    ) -> Result<PruneResult, ObjectError> {
        let group = &self.key.group;
        let read = Request::get(paths::crd_path(&format!(
            "{}.{group}",
            self.served.resource
        )))
        .metadata();
        let crd: Option<client::Meta> = self
            .run
            .client()
            .find(read)
            .await
            .map_err(|error| self.failure(&error))?;
        if crd.is_some() || mapper.down.contains(group) {
            return Err(Failure::transient(
                Reason::ApiUnavailable,
                format!("the API {group} is not serving it, so it cannot be pruned yet"),
            )
            .into());
        }
        Ok(PruneResult::Gone)
    }
}
