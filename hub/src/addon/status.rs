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
    changes::Changes,
    history::History,
    member::{Health, Member, Proof, Site},
    plan::{Impasse, Plan, Setting, Standing},
    record::Addon,
};

const HOLDOUTS: usize = 10;
const HOLDOUT_BYTES: usize = 400;

/// The one thing to know of an Addon.
#[derive(Debug, PartialEq)]
pub enum Headline {
    Ready(Reason, String),
    /// Its spec is nil, so it is on its way to nothing.
    Idle(Reason, String),
    Reconciling(Reason, String),
    Stalled(Reason, String),
}

/// Counts, holdouts and the headline of an Addon that is being acted on.
pub fn progress(
    name: &str,
    setting: &Setting<'_>,
    members: &[Member],
    history: &History,
    plan: &Plan,
) -> (AddonStatus, Headline) {
    let mut counts = Counts::default();
    let mut holdouts = Vec::new();
    for (member, standing) in members.iter().zip(&plan.standings) {
        let updated = member.stage.and(member.on(history.target()));
        let ready = match standing {
            Standing::Paused => updated.is_some_and(|held| held.health == Health::Ready),
            other => *other == Standing::Ready,
        };
        counts.desired += i64::from(member.stage.is_some());
        counts.removing += i64::from(member.stage.is_none());
        counts.updated += i64::from(updated.is_some());
        counts.ready += i64::from(ready);
        counts.unready += i64::from(updated.is_some() && !ready && member.online && !member.paused);
        counts.failed += i64::from(matches!(
            standing,
            Standing::Failed(..) | Standing::Unrenderable(_)
        ));
        counts.paused += i64::from(member.paused);
        counts.patched += i64::from(member.patched);
        counts.offline += i64::from(!member.online);
        holdouts.extend(
            holdout(member, standing, updated.is_some() && !history.is_over())
                .filter(|_| !ready || member.proof != Proof::Counts)
                .map(|found| (found, member, standing)),
        );
    }
    let all = counts.desired + counts.removing;
    counts.percent = (counts.ready * 100)
        .checked_div(all)
        .unwrap_or(if setting.deleting { 0 } else { 100 });
    holdouts.sort_by_key(|((rank, ..), member, _)| (*rank, member.stage));

    let stage = plan
        .stage
        .and_then(|n| setting.policy.stages.get(n))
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
    let held_removals = history.removals.status().filter(|_| !setting.deleting);
    let masked = holdouts
        .iter()
        .find(|((_, reason, _), ..)| *reason == Reason::MaskedByPatch);
    let stage_name = stage.as_deref().unwrap_or_default();
    let headline = match (&history.halt, holdouts.first()) {
        _ if let Some(held) = &held_removals => Headline::Stalled(
            Reason::RemovalHeld,
            held_message(name, held, members, history),
        ),
        (Some(why), _) if !setting.deleting && counts.desired > 0 => {
            let back = history
                .fallback()
                .filter(|_| setting.policy.rolls_back())
                .and_then(|good| history.find(good));
            let (reason, done) = match back {
                Some(good)
                    if members
                        .iter()
                        .any(|member| member.stage.and(member.on(history.target())).is_some()) =>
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
            Headline::Stalled(
                reason,
                format!(
                    "revision {} {done}, since it failed on {why}",
                    history.number()
                ),
            )
        }
        _ if plan.impasse == Some(Impasse::EmptyStage) => Headline::Stalled(
            Reason::EmptyStage,
            format!(
                "the stage {stage_name} has none of the Addon's clusters; mend its clusterSelector, give it `optional: true`, \
                 or pass it with `pennant rollout promote {name}`"
            ),
        ),
        _ if let (Some(Impasse::Masked), Some(((.., why), member, _))) = (plan.impasse, masked) => {
            Headline::Stalled(
                Reason::MaskedByPatch,
                format!(
                    "{} proves nothing for the stage {stage_name}: {why}; take the patch out, or pass the stage with `pennant rollout promote {name}`",
                    member.name
                ),
            )
        }
        (_, None) if setting.deleting => Headline::Reconciling(Reason::Deleting, String::new()),
        (_, None) if all == 0 => {
            Headline::Ready(Reason::NoClusters, "it selects no cluster".to_owned())
        }
        (_, None) => Headline::Ready(Reason::Ready, tally),
        (_, Some(((rank, reason, why), first, standing))) => {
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
                .filter(|_| setting.policy.stages.len() > 1)
                .map(|name| format!("stage {name}: "))
                .unwrap_or_default();
            let is_moving = plan.soak_ends.is_some()
                || (plan.standings.iter()).any(|standing| {
                    matches!(standing, Standing::Updating(_) | Standing::Removing(_))
                })
                || (plan.standings.iter().zip(&plan.wishes).zip(members)).any(
                    |((standing, wish), member)| {
                        *standing == Standing::Queued
                            && wish.as_ref().is_some_and(|wish| wish.changes(member))
                    },
                );
            match (standing, plan.soak_ends) {
                (Standing::Failed(..) | Standing::Unrenderable(_), _) if !is_moving => {
                    Headline::Stalled(reason.clone(), worst)
                }
                (Standing::Barred(_), _) if !is_moving && *reason == Reason::NameTaken => {
                    Headline::Stalled(reason.clone(), worst)
                }
                (_, Some(end)) => Headline::Reconciling(
                    Reason::Soaking,
                    format!("{stage}soaking until {end:.0}; {tally}"),
                ),
                _ if setting.deleting => {
                    Headline::Reconciling(Reason::Deleting, format!("{tally}; {worst}"))
                }
                (Standing::Paused | Standing::Offline, _) if !is_moving && history.is_over() => {
                    Headline::Reconciling(Reason::AwaitingClusters, format!("{tally}; {worst}"))
                }
                _ => Headline::Reconciling(Reason::RollingOut, format!("{stage}{tally}; {worst}")),
            }
        }
    };
    let holdouts = holdouts
        .into_iter()
        .take(HOLDOUTS)
        .map(|((_, reason, message), member, _)| Holdout {
            cluster: member.name.clone(),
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
        headline,
    )
}

fn held_message(name: &str, held: &HeldRemovals, members: &[Member], history: &History) -> String {
    let is_remade = |member: &Member| member.is_remade && history.removals.holds(&member.name);
    let can_undo = history
        .changes
        .as_ref()
        .is_some_and(Changes::undo_restores_selector);
    let (cause, mend) = match members.iter().any(is_remade) {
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
fn holdout(member: &Member, standing: &Standing, on_trial: bool) -> Option<(i8, Reason, String)> {
    let or =
        |text: &str, otherwise: &str| (if text.is_empty() { otherwise } else { text }).to_owned();
    Some(match standing {
        Standing::Ready => match &member.proof {
            Proof::Counts => return None,
            Proof::Unchecked => (
                3,
                Reason::Updating,
                "its patches are being compared with this revision".to_owned(),
            ),
            Proof::Masked(why) => (4, Reason::MaskedByPatch, why.clone()),
        },
        Standing::RemovalHeld => (
            -1,
            Reason::RemovalHeld,
            "it is no longer selected, and its removal waits for approval".to_owned(),
        ),
        Standing::Failed(reason, why) => (0, reason.clone(), why.clone()),
        Standing::Unrenderable(error) => (1, error.reason.clone(), error.message.clone()),
        Standing::Barred(error) => (2, error.reason.clone(), error.message.clone()),
        Standing::Updating(what) => (3, Reason::Updating, or(what, "being updated")),
        Standing::Removing(what) => (4, Reason::Removing, or(what, "being removed")),
        Standing::Paused if member.stage.is_none() => (
            5,
            Reason::Paused,
            "its removal waits for the resume".to_owned(),
        ),
        Standing::Paused if on_trial && !member.in_review => (
            5,
            Reason::Paused,
            "it is paused before it has proved this revision, and keeps its slot".to_owned(),
        ),
        Standing::Paused => (5, Reason::Paused, "it is paused".to_owned()),
        Standing::Offline => {
            let waits = member
                .fault
                .as_ref()
                .map_or("", |_| ", and its render waits for it");
            (6, Reason::Offline, format!("its agent is offline{waits}"))
        }
        Standing::Queued => (7, Reason::Queued, "waiting its turn".to_owned()),
    })
}

/// Adds the conditions, the pause and the history. `sites` are all the clusters that have its work.
pub fn finish(
    mut status: AddonStatus,
    headline: &Headline,
    addon: &Addon,
    history: &History,
    sites: &[Site],
    now: Timestamp,
) -> AddonStatus {
    let (reason, message, ready, other) = match headline {
        Headline::Ready(reason, message) => (reason, message, ConditionStatus::True, None),
        Headline::Idle(reason, message) => (reason, message, ConditionStatus::Unknown, None),
        Headline::Reconciling(reason, message) => {
            (reason, message, ConditionStatus::False, Some(RECONCILING))
        }
        Headline::Stalled(reason, message) => {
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

    let in_force: Vec<&Pause> = addon
        .meta
        .pause
        .iter()
        .filter(|pause| pause.in_force(now))
        .collect();
    let works = || {
        sites.iter().filter_map(|site| {
            Some((
                site,
                site.work
                    .as_ref()
                    .filter(|work| !work.deleting && work.attached)?,
            ))
        })
    };
    let unheard = |pause: &Pause| {
        works()
            .filter(|(_, work)| !work.acknowledged.contains(pause))
            .count()
    };
    let is_contested = works().any(|(site, _)| site.is_contested);
    let stopping = in_force
        .iter()
        .filter(|pause| !pause.is_render_only() && !addon.meta.deleting && !is_contested);
    status.pauses = stopping
        .filter(|pause| addon.status.pauses.contains(pause) || unheard(pause) == 0)
        .map(|&pause| pause.clone())
        .collect();
    let mut paused = crate::status::paused(&status.pauses, &in_force, false, addon.meta.deleting);
    if let (ConditionStatus::Unknown, Some(pause)) = (paused.status, in_force.first()) {
        let message = format!(
            "not yet acknowledged on {}: {}",
            text::count(unheard(pause), "cluster"),
            pause.describe()
        );
        paused = Condition::new(PAUSED, ConditionStatus::Unknown, paused.reason, message);
    }
    status.conditions.push(paused);

    status.observed_generation = addon.meta.generation;
    status.revision = history.number();
    status.works = works().count() as i64;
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
