//! Takes one object out of a work, by deleting it or by releasing it.

use std::collections::HashSet;

use jiff::Timestamp;
use pennant_api::{
    Reason,
    applied::{Entry, Prune},
    pause::Pause,
};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::json;

use super::{
    ATTEMPTS, ObjectReconciler,
    deletion_guard::{Cascade, Clearance},
};
use crate::{
    bundle::settings,
    cluster::informer::Seen,
    discovery::{RestMapper, ServedResource},
    live_object::{FOREGROUND_FINALIZER, LiveObject, Summary},
    reconcile::{
        error::{Failure, ObjectError, Result},
        run::ReconcileRun,
        status::{self, ObjectResult, ObjectState},
    },
    registry::{Denial, Purpose},
};

enum PruneResult {
    /// The object is deleted or absent, or now belongs to someone else.
    Gone,
    /// The object was left on the cluster, for this reason.
    Released(String),
    Terminating,
    Paused(Pause),
}

/// Prunes one object. Returns `None` once it has left the inventory.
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
    let seen = match served {
        Some(_) => object.seen().await,
        None => Seen::Unknown,
    };
    let result = match (&seen, object.pending_retry()) {
        _ if object.entry.prune == Some(Prune::ReadOnly) => Ok(PruneResult::Gone),
        (Seen::Present(summary), _)
            if summary.deleting && !is_overdue(summary, Timestamp::now()) =>
        {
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
            let why = due.map_or("it is being deleted", |_| "its pods are stopping");
            let state = ObjectState::waiting(Reason::Pruning, why);
            Some(ObjectResult::leftover(key, state))
        }
        Ok(PruneResult::Paused(pause)) => {
            pause.expiry().inspect(|end| run.wake_at_time(*end));
            let state = ObjectState::held(Reason::Paused, "it is paused, so it is not pruned");
            Some(ObjectResult {
                pause: Some(pause),
                ..ObjectResult::leftover(key, state)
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

/// Whether a foreground deletion has waited long enough for the object's pods.
fn is_overdue(summary: &Summary, now: Timestamp) -> bool {
    summary.pods_due.is_some_and(|due| due <= now) && summary.pause_in_force(now).is_none()
}

/// What to do about a live object that has left its work.
#[derive(Debug, PartialEq)]
enum PruneAction<'a> {
    /// The object is not this work's to prune, so it only leaves the inventory.
    Forget,
    /// Stop waiting for the object's pods, since a pod on a dead node never ends.
    RemoveFinalizer,
    AwaitDeletion,
    /// The object is paused and its work is being deleted, so it stays on the cluster.
    LeavePaused,
    AwaitResume(&'a Pause),
    /// Give up the claim. The last work to do so asks the deletion guard.
    GiveUpClaim,
}

/// `staying_uids` are the UIDs of the objects that the work keeps. The first matching rule wins.
fn prune_action<'a>(
    entry: &Entry,
    live: &LiveObject,
    summary: &'a Summary,
    staying_uids: &HashSet<String>,
    is_removal: bool,
    now: Timestamp,
) -> PruneAction<'a> {
    let was_written = entry.uid.as_ref() == Some(&summary.uid) && entry.stamp.is_some();
    let is_ours = live.works().next().is_some() || (was_written && live.is_labelled());
    match summary.pause_in_force(now) {
        // The same object can be served under two groups, and still be wanted under the other.
        _ if !is_ours || staying_uids.contains(&summary.uid) => PruneAction::Forget,
        _ if summary.deleting && is_overdue(summary, now) => PruneAction::RemoveFinalizer,
        _ if summary.deleting => PruneAction::AwaitDeletion,
        Some(_) if is_removal => PruneAction::LeavePaused,
        Some(pause) => PruneAction::AwaitResume(pause),
        None => PruneAction::GiveUpClaim,
    }
}

/// How a work leaves an object that other works keep.
#[derive(Debug, PartialEq)]
enum ShareAction {
    KeepFields,
    RemoveFields,
    Nothing,
}

/// `stays` says that the work would not have deleted the object had it been the last.
fn share_action(work: &str, live: &LiveObject, claimants: &[String], stays: bool) -> ShareAction {
    let has_written = |work: &str| live.works().any(|it| it == work);
    match has_written(work) {
        true if stays => ShareAction::KeepFields,
        // If no other work has applied the object yet, removing this work's fields would empty it.
        true if claimants.iter().any(|it| has_written(it)) => ShareAction::RemoveFields,
        _ => ShareAction::Nothing,
    }
}

impl ObjectReconciler<'_, '_> {
    async fn prune_or_release(
        &mut self,
        staying_uids: &HashSet<String>,
        cascade: Cascade,
    ) -> Result<PruneResult> {
        let run = self.run;
        if !run.registry(|works| works.is_checkpointed()) {
            return Err(Denial::AwaitingCheckpoint.into());
        }
        let Some((live, summary)) = self.read().await?.zip(self.summary.clone()) else {
            return Ok(PruneResult::Gone);
        };
        let (is_removal, now) = (run.desired.is_removal(), Timestamp::now());
        let result = match prune_action(&self.entry, &live, &summary, staying_uids, is_removal, now)
        {
            PruneAction::Forget => PruneResult::Gone,
            PruneAction::RemoveFinalizer => {
                let permit = self.permit(Purpose::Prune)?;
                let rest = (live.metadata.finalizers.iter().flatten())
                    .filter(|name| *name != FOREGROUND_FINALIZER);
                let patch = json!({"metadata": {"finalizers": Vec::from_iter(rest)}});
                self.merge(&permit, &summary, patch).await?;
                PruneResult::Terminating
            }
            PruneAction::AwaitDeletion => PruneResult::Terminating,
            PruneAction::LeavePaused => {
                tracing::warn!(object = %self.key, "left behind, since it is paused");
                PruneResult::Released("it is paused".to_owned())
            }
            PruneAction::AwaitResume(pause) => PruneResult::Paused(pause.clone()),
            PruneAction::GiveUpClaim => return self.give_up_claim(&live, &summary, cascade).await,
        };
        if matches!(result, PruneResult::Terminating | PruneResult::Paused(_)) {
            self.keep_watching(&live).await;
        }
        Ok(result)
    }

    async fn give_up_claim(
        &mut self,
        live: &LiveObject,
        summary: &Summary,
        cascade: Cascade,
    ) -> Result<PruneResult> {
        let run = self.run;
        let claimants = run.ctx.registry.leave(run.work, run.revision, self.key)?;
        let orphaned = settings::orphans(run.pruning_options(), self.key, &self.served.resource);
        if !claimants.is_empty() {
            let stays = orphaned || self.entry.prune == Some(Prune::Never);
            match self.permit(Purpose::Write) {
                Ok(permit) => match share_action(run.work, live, &claimants, stays) {
                    ShareAction::KeepFields => self.disown(&permit, live, summary, false).await?,
                    ShareAction::RemoveFields => self.release_share(&permit, summary).await?,
                    ShareAction::Nothing => {}
                },
                Err(Denial::PausedBy(_)) => {}
                Err(denial) => return Err(denial.into()),
            }
            return Ok(PruneResult::Gone);
        }
        match self.guard_prune(live, summary, orphaned, cascade).await? {
            Clearance::Keep(permit, why) => {
                self.disown(&permit, live, summary, true).await?;
                if !orphaned {
                    let message = format!(
                        "The work {} no longer has this object. Pennant left it, since {why}.",
                        run.work
                    );
                    self.record_event(&permit, summary, "Released", &message)
                        .await;
                }
                Ok(PruneResult::Released(why))
            }
            Clearance::Delete(permit) => {
                let gone = self.delete(&permit).await?;
                tracing::info!(object = %self.key, "deleted");
                if self.key.is("autoscaling", "HorizontalPodAutoscaler") {
                    run.invalidate_workloads(&self.key.namespace);
                }
                if gone {
                    return Ok(PruneResult::Gone);
                }
                self.keep_watching(live).await;
                Ok(PruneResult::Terminating)
            }
        }
    }

    /// Checks that the CRD is gone, since a kind missing from discovery may still have objects.
    async fn confirm_kind_is_gone(&mut self, mapper: &RestMapper) -> Result<PruneResult> {
        let group = &self.key.group;
        let path = paths::crd_path(&format!("{}.{group}", self.served.resource));
        let read = Request::get(path).metadata();
        let crd = self.run.client().find::<Meta>(read).await;
        if crd.map_err(|error| self.failure(&error))?.is_some() || mapper.down.contains(group) {
            let message = format!("the API {group} is not serving it, so it cannot be pruned yet");
            return Err(Failure::transient(Reason::ApiUnavailable, message).into());
        }
        Ok(PruneResult::Gone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        labels,
        test_fixtures::{NOW, live, paused, summary},
    };

    #[test]
    fn the_rules_for_an_object_that_has_left_apply_in_order() {
        use PruneAction::*;
        let pause = paused().pause.unwrap();
        for (facts, wanted) in [
            ("unowned deleting paused", Forget),
            ("unowned written", Forget),
            ("unowned labelled", Forget),
            ("unowned written labelled replaced", Forget),
            ("unowned written labelled", GiveUpClaim),
            ("staying deleting", Forget),
            ("deleting overdue", RemoveFinalizer),
            ("deleting overdue paused removal", AwaitDeletion),
            ("deleting", AwaitDeletion),
            ("paused removal", LeavePaused),
            ("paused", AwaitResume(&pause)),
            ("removal", GiveUpClaim),
        ] {
            let is = |fact| facts.split(' ').any(|it| it == fact);
            let entry = Entry {
                uid: Some(if is("replaced") { "other" } else { "uid" }.into()),
                stamp: is("written").then(String::new),
                ..Entry::default()
            };
            let label = if is("labelled") {
                labels::MANAGED
            } else {
                "other"
            };
            let works: &[&str] = if is("unowned") { &[] } else { &["w"] };
            let live = live(json!({"labels": {label: "true"}}), works);
            let summary = Summary {
                deleting: is("deleting"),
                pods_due: is("overdue").then_some(NOW),
                ..if is("paused") { paused() } else { summary() }
            };
            let staying = HashSet::from_iter(is("staying").then(|| "uid".to_owned()));
            assert_eq!(
                prune_action(&entry, &live, &summary, &staying, is("removal"), NOW),
                wanted,
                "{facts}"
            );
        }
    }

    #[test]
    fn a_shared_object_loses_our_fields_only_once_another_work_has_applied_it() {
        use ShareAction::*;
        for (writers, stays, wanted) in [
            (&["w", "other"][..], false, RemoveFields),
            (&["w", "other"], true, KeepFields),
            (&["w"], true, KeepFields),
            (&["w", "gone"], false, Nothing),
            (&["other"], true, Nothing),
        ] {
            assert_eq!(
                share_action("w", &live(json!({}), writers), &["other".into()], stays),
                wanted,
                "{writers:?} {stays}"
            );
        }
    }
}
