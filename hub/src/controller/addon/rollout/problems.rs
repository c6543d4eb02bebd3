//! Lists every cluster that has failed or is blocked, so that no screen has to guess which.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pennant_api::{Problem, Reason, addon::ClusterProblem, text::clip_error};

use super::{
    history::History,
    plan::TargetState,
    target::{Health, RolloutTarget},
};

/// Further causes keep their reason and lose their message.
const MESSAGES: usize = 20;
const MESSAGE_BYTES: usize = 400;
const CLUSTERS: usize = 5_000;

/// Returns why the latest revision has failed on the cluster. A pause or an outage stops the
/// rollout from judging a cluster, but does not mend it.
pub fn failure(target: &RolloutTarget, state: &TargetState, history: &History) -> Option<Problem> {
    let render_error = target.render_error.as_ref().filter(|it| !it.is_waiting());
    match state {
        TargetState::Failed(problem) | TargetState::Unrenderable(problem) => Some(problem.clone()),
        TargetState::Paused if render_error.is_some() => render_error.cloned(),
        TargetState::Paused | TargetState::Offline => {
            match &target.stage.and(target.work_at(history.latest()))?.health {
                Health::Stalled(why) => Some(Problem::new(Reason::Stalled, why)),
                Health::Progressing(why) if target.had_failed && !target.in_review => {
                    Some(Problem::new(Reason::NotReady, why))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

pub fn window(opens: Option<Timestamp>) -> Problem {
    let message = match opens {
        Some(time) => format!("it waits for its window, which opens at {time:.0}"),
        None => "it waits for a window whose time zone the hub does not know".to_owned(),
    };
    Problem::new(Reason::AwaitingWindow, message)
}

/// Groups the clusters by cause, with the failures first.
pub fn list<'a>(
    all: impl Iterator<Item = (&'a RolloutTarget, &'a TargetState)>,
    history: &History,
) -> Vec<ClusterProblem> {
    let mut found: Vec<(bool, Problem, &str)> = all
        .filter_map(|(target, state)| {
            let (failed, problem) = match (failure(target, state, history), state) {
                (Some(problem), _) => (true, problem),
                (None, TargetState::Blocked(problem)) => (false, problem.clone()),
                (None, TargetState::RemovalHeld) => (false, Problem::new(Reason::RemovalHeld, "")),
                (None, TargetState::AwaitingWindow(opens)) => (false, window(*opens)),
                _ => return None,
            };
            Some((failed, problem, target.name.as_str()))
        })
        .collect();
    found.sort_by_key(|(failed, ..)| !failed);
    let mut groups: BTreeMap<(bool, String, String), Vec<String>> = BTreeMap::new();
    for (failed, problem, cluster) in found.into_iter().take(CLUSTERS) {
        let message = clip_error(&problem.message, MESSAGE_BYTES);
        let mut key = (!failed, problem.reason.to_string(), message);
        if groups.len() >= MESSAGES && !groups.contains_key(&key) {
            key.2.clear();
        }
        groups.entry(key).or_default().push(cluster.to_owned());
    }
    let group =
        |((is_blocked, reason, message), clusters): ((bool, String, _), _)| ClusterProblem {
            failed: !is_blocked,
            reason: Reason::parse(&reason),
            message,
            clusters,
        };
    groups.into_iter().map(group).collect()
}
