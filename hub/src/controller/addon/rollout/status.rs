//! Completes an Addon's status with its conditions, its pause and its history.

use jiff::Timestamp;
use pennant_api::{
    addon::AddonStatus,
    condition::{self, Condition, ConditionStatus, PAUSED, READY, RECONCILING, STALLED},
    pause::Pause,
    text,
};

use super::{
    history::{History, WARNINGS},
    render_target::{GeneratedWork, RenderTarget},
    summary::Summary,
};
use crate::{model::Addon, plan::status::paused_condition};

/// `render_targets` are all the clusters that have the Addon's work.
pub fn finish(
    mut status: AddonStatus,
    summary: &Summary,
    addon: &Addon,
    history: &History,
    render_targets: &[RenderTarget],
    now: Timestamp,
) -> AddonStatus {
    let (reason, message, ready, other) = match summary {
        Summary::Ready(reason, message) => (reason, message, ConditionStatus::True, None),
        Summary::Idle(reason, message) => (reason, message, ConditionStatus::Unknown, None),
        Summary::Reconciling(reason, message) => {
            (reason, message, ConditionStatus::False, Some(RECONCILING))
        }
        Summary::Stalled(reason, message) => {
            (reason, message, ConditionStatus::False, Some(STALLED))
        }
    };
    status.conditions = vec![Condition::new(READY, ready, reason.clone(), message)];
    status.conditions.extend([RECONCILING, STALLED].map(|kind| {
        let holds = other == Some(kind);
        Condition::new(
            kind,
            holds,
            reason.clone(),
            if holds { message } else { "" },
        )
    }));

    let works: Vec<_> = (render_targets.iter())
        .filter_map(|target| Some((target, target.work.as_ref()?)))
        .filter(|(_, work)| !work.deleting && work.attached)
        .collect();
    set_paused(&mut status, addon, &works, now);
    status.observed_generation = addon.meta.generation;
    status.revision = history.number();
    status.works = works.len() as i64;
    status.undo = history.changes.as_ref().and_then(|it| it.undo.clone());
    status.revisions.clone_from(&history.revisions);
    status.warnings.extend_from_slice(&history.warnings);
    status.warnings.truncate(WARNINGS);
    status.retried.clone_from(&history.retried);
    condition::set_times_and_generation(
        &mut status.conditions,
        &addon.status.conditions,
        addon.meta.generation,
        now,
    );
    status
}

/// An Addon's pause is acknowledged once each of its works has acknowledged it.
fn set_paused(
    status: &mut AddonStatus,
    addon: &Addon,
    works: &[(&RenderTarget, &GeneratedWork)],
    now: Timestamp,
) {
    let in_force = Vec::from_iter(addon.meta.pause_in_force(now));
    let unacknowledged = |pause: &Pause| {
        works
            .iter()
            .filter(|(_, work)| !work.acknowledged.contains(pause))
            .count()
    };
    let has_identity_conflict = works.iter().any(|(target, _)| target.has_identity_conflict);
    let stopping = in_force
        .iter()
        .filter(|pause| !pause.is_render_only() && !addon.meta.deleting && !has_identity_conflict);
    status.pauses = stopping
        .filter(|pause| addon.status.pauses.contains(pause) || unacknowledged(pause) == 0)
        .map(|&pause| pause.clone())
        .collect();
    let mut paused = paused_condition(&status.pauses, &in_force, false, addon.meta.deleting);
    if let (ConditionStatus::Unknown, Some(pause)) = (paused.status, in_force.first()) {
        let message = format!(
            "not yet acknowledged on {}: {}",
            text::count(unacknowledged(pause), "cluster"),
            pause.describe()
        );
        paused = Condition::new(PAUSED, ConditionStatus::Unknown, paused.reason, message);
    }
    status.conditions.push(paused);
}
