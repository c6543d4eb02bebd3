//! The status that an Addon should have. Pure.

use jiff::Timestamp;
use pennant_api::{
    Reason,
    addon::{AddonStatus, Counts, HeldRemovals, Holdout},
    condition,
    condition::{Condition, ConditionStatus, PAUSED, READY, RECONCILING, STALLED},
    pause::Pause,
    text,
    text::clip,
};

use super::{
    history::History,
    input::PlanInput,
    plan::{Impasse, RolloutPlan, TargetState},
    render_target::{GeneratedWork, RenderTarget},
    target::{Evidence, Health, RolloutTarget},
    undo::SpecChanges,
};
use crate::{model::Addon, plan::status::paused_condition};

const HOLDOUTS: usize = 10;
const HOLDOUT_BYTES: usize = 400;

/// The one thing to know of an Addon.
#[derive(Debug, PartialEq)]
pub enum Summary {
    Ready(Reason, String),
    /// Its spec is nil, so it is on its way to nothing.
    Idle(Reason, String),
    Reconciling(Reason, String),
    Stalled(Reason, String),
}

/// Counts, holdouts and the headline of an Addon that is being acted on.
pub fn progress(
    name: &str,
    input: &PlanInput<'_>,
    targets: &[RolloutTarget],
    history: &History,
    plan: &RolloutPlan,
) -> (AddonStatus, Summary) {
    let mut counts = Counts::default();
    let mut holdouts = Vec::new();
    for (target, state) in targets.iter().zip(&plan.states) {
        let updated = target.stage.and(target.work_at(history.latest()));
        let ready = match state {
            TargetState::Paused => updated.is_some_and(|work| work.health == Health::Ready),
            other => *other == TargetState::Ready,
        };
        counts.desired += i64::from(target.stage.is_some());
        counts.removing += i64::from(target.stage.is_none());
        counts.updated += i64::from(updated.is_some());
        counts.ready += i64::from(ready);
        counts.unready += i64::from(updated.is_some() && !ready && target.online && !target.paused);
        counts.failed += i64::from(matches!(
            state,
            TargetState::Failed(..) | TargetState::Unrenderable(_)
        ));
        counts.paused += i64::from(target.paused);
        counts.patched += i64::from(target.patched);
        counts.offline += i64::from(!target.online);
        holdouts.extend(
            holdout(target, state, updated.is_some() && !history.is_complete())
                .filter(|_| !ready || target.evidence != Evidence::Valid)
                .map(|found| (found, target, state)),
        );
    }
    let all = counts.desired + counts.removing;
    counts.percent = (counts.ready * 100)
        .checked_div(all)
        .unwrap_or(if input.deleting { 0 } else { 100 });
    holdouts.sort_by_key(|((rank, ..), target, _)| (*rank, target.stage));

    let stage = plan
        .stage
        .and_then(|n| input.policy.stages.get(n))
        .filter(|_| counts.desired > 0)
        .map(|stage| stage.name.clone());
    let tally = match counts.removing {
        0 => format!(
            "{} of {} Ready",
            counts.ready,
            text::count(counts.desired as usize, "cluster")
        ),
        n if counts.desired == 0 => {
            format!("{} to be removed from", text::count(n as usize, "cluster"))
        }
        n => format!(
            "{} of {} Ready, and {n} to be removed from",
            counts.ready,
            text::count(counts.desired as usize, "cluster")
        ),
    };
    let held_removals = history.removals.status().filter(|_| !input.deleting);
    let masked = holdouts
        .iter()
        .find(|((_, reason, _), ..)| *reason == Reason::MaskedByPatch);
    let stage_name = stage.as_deref().unwrap_or_default();
    let summary = match (&history.halt, holdouts.first()) {
        _ if let Some(held) = &held_removals => Summary::Stalled(
            Reason::RemovalHeld,
            held_message(name, held, targets, history),
        ),
        (Some(why), _) if !input.deleting && counts.desired > 0 => {
            let back = history
                .fallback()
                .filter(|_| input.policy.rolls_back())
                .and_then(|good| history.find(good));
            let (reason, done) = match back {
                Some(good)
                    if targets.iter().any(|target| {
                        target.stage.and(target.work_at(history.latest())).is_some()
                    }) =>
                {
                    (
                        Reason::Halted,
                        format!("is being rolled back to {}", good.number),
                    )
                }
                Some(good) => (
                    Reason::RolledBack,
                    format!("is rolled back to {}", good.number),
                ),
                None => (Reason::Halted, "is halted".to_owned()),
            };
            Summary::Stalled(
                reason,
                format!(
                    "revision {} {done}, since it failed on {why}",
                    history.number()
                ),
            )
        }
        _ if plan.impasse == Some(Impasse::EmptyStage) => Summary::Stalled(
            Reason::EmptyStage,
            format!(
                "the stage {stage_name} has none of the Addon's clusters; mend its clusterSelector, give it `optional: true`, \
                 or pass it with `pennant rollout promote {name}`"
            ),
        ),
        _ if let (Some(Impasse::Masked), Some(((.., why), target, _))) = (plan.impasse, masked) => {
            Summary::Stalled(
                Reason::MaskedByPatch,
                format!(
                    "{} proves nothing for the stage {stage_name}: {why}; take the patch out, or pass the stage with `pennant rollout promote {name}`",
                    target.name
                ),
            )
        }
        (_, None) if input.deleting => Summary::Reconciling(Reason::Deleting, String::new()),
        (_, None) if all == 0 => {
            Summary::Ready(Reason::NoClusters, "it selects no cluster".to_owned())
        }
        (_, None) => Summary::Ready(Reason::Ready, tally),
        (_, Some(((rank, reason, why), first, state))) => {
            let alike = holdouts
                .iter()
                .filter(|((other, ..), ..)| other == rank)
                .count();
            let more = if alike > 1 {
                format!(" (and {} more)", alike - 1)
            } else {
                String::new()
            };
            let worst = format!("{}: {why}{more}", first.name);
            let stage = stage
                .as_deref()
                .filter(|_| input.policy.stages.len() > 1)
                .map(|name| format!("stage {name}: "))
                .unwrap_or_default();
            let is_moving = plan.soak_ends.is_some()
                || (plan.states.iter()).any(|state| {
                    matches!(state, TargetState::Updating(_) | TargetState::Removing(_))
                })
                || (plan.states.iter().zip(&plan.actions).zip(targets)).any(
                    |((state, action), target)| {
                        *state == TargetState::Queued
                            && action.as_ref().is_some_and(|action| action.changes(target))
                    },
                );
            match (state, plan.soak_ends) {
                (TargetState::Failed(..) | TargetState::Unrenderable(_), _) if !is_moving => {
                    Summary::Stalled(reason.clone(), worst)
                }
                (TargetState::Blocked(_), _) if !is_moving && *reason == Reason::NameTaken => {
                    Summary::Stalled(reason.clone(), worst)
                }
                (_, Some(end)) => Summary::Reconciling(
                    Reason::Soaking,
                    format!("{stage}soaking until {end:.0}; {tally}"),
                ),
                _ if input.deleting => {
                    Summary::Reconciling(Reason::Deleting, format!("{tally}; {worst}"))
                }
                (TargetState::Paused | TargetState::Offline, _)
                    if !is_moving && history.is_complete() =>
                {
                    Summary::Reconciling(Reason::AwaitingClusters, format!("{tally}; {worst}"))
                }
                _ => Summary::Reconciling(Reason::RollingOut, format!("{stage}{tally}; {worst}")),
            }
        }
    };
    let holdouts = holdouts
        .into_iter()
        .take(HOLDOUTS)
        .map(|((_, reason, message), target, _)| Holdout {
            cluster: target.name.clone(),
            reason: reason.to_owned(),
            message: clip(&message, HOLDOUT_BYTES),
        });
    (
        AddonStatus {
            counts,
            stage: stage.unwrap_or_default(),
            holdouts: holdouts.collect(),
            held_removals,
            ..AddonStatus::default()
        },
        summary,
    )
}

fn held_message(
    name: &str,
    held: &HeldRemovals,
    targets: &[RolloutTarget],
    history: &History,
) -> String {
    let is_recreated =
        |target: &RolloutTarget| target.is_recreated && history.removals.holds(&target.name);
    let can_undo = history
        .changes
        .as_ref()
        .is_some_and(SpecChanges::undo_restores_selector);
    let (cause, mend) = match targets.iter().any(is_recreated) {
        true => (
            "a ManagedCluster was made again and is no longer selected",
            "put its labels back".to_owned(),
        ),
        false => (
            "that passes removalLimit or takes the Addon's last cluster",
            match can_undo {
                true => format!(
                    "put the selector back with `pennant rollout undo {name}`, or the labels by hand"
                ),
                false => "put the selector or the labels back".to_owned(),
            },
        ),
    };
    let named = held.clusters.iter().take(HOLDOUTS / 2).map(String::as_str);
    let more = (held.count as usize)
        .checked_sub(HOLDOUTS / 2)
        .filter(|n| *n > 0);
    format!(
        "its removal from {}{} is held, since {cause}; {mend}, or let it go ahead with `pennant rollout approve {name}`",
        Vec::from_iter(named).join(", "),
        more.map(|n| format!(" and {n} more")).unwrap_or_default()
    )
}

/// How pressing it is, lowest first, with a reason and a message. `on_trial` says that it has a
/// revision that is still rolling out.
fn holdout(
    target: &RolloutTarget,
    state: &TargetState,
    is_under_test: bool,
) -> Option<(i8, Reason, String)> {
    let or =
        |text: &str, otherwise: &str| (if text.is_empty() { otherwise } else { text }).to_owned();
    Some(match state {
        TargetState::Ready => match &target.evidence {
            Evidence::Valid => return None,
            Evidence::Unchecked => (
                3,
                Reason::Updating,
                "its patches are being compared with this revision".to_owned(),
            ),
            Evidence::Masked(why) => (4, Reason::MaskedByPatch, why.clone()),
        },
        TargetState::RemovalHeld => (
            -1,
            Reason::RemovalHeld,
            "it is no longer selected, and its removal waits for approval".to_owned(),
        ),
        TargetState::Failed(reason, why) => (0, reason.clone(), why.clone()),
        TargetState::Unrenderable(error) => (1, error.reason.clone(), error.message.clone()),
        TargetState::Blocked(error) => (2, error.reason.clone(), error.message.clone()),
        TargetState::Updating(what) => (3, Reason::Updating, or(what, "being updated")),
        TargetState::Removing(what) => (4, Reason::Removing, or(what, "being removed")),
        TargetState::Paused if target.stage.is_none() => (
            5,
            Reason::Paused,
            "its removal waits for the resume".to_owned(),
        ),
        TargetState::Paused if is_under_test && !target.in_review => (
            5,
            Reason::Paused,
            "it is paused before it has proved this revision, and keeps its slot".to_owned(),
        ),
        TargetState::Paused => (5, Reason::Paused, "it is paused".to_owned()),
        TargetState::Offline => {
            let waits = target
                .render_error
                .as_ref()
                .map_or("", |_| ", and its render waits for it");
            (6, Reason::Offline, format!("its agent is offline{waits}"))
        }
        TargetState::Queued => (7, Reason::Queued, "waiting its turn".to_owned()),
    })
}

/// Adds the conditions, the pause and the history. `sites` are all the clusters that have its work.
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
    status.warnings.clone_from(&history.warnings);
    status.retried.clone_from(&history.retried);
    condition::stamp(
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
    let in_force: Vec<&Pause> = addon
        .meta
        .pause
        .iter()
        .filter(|pause| pause.in_force(now))
        .collect();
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
