//! Decides what a reconcile does with a work. It does no I/O.

use jiff::Timestamp;
use pennant_api::{Problem, Reason, instance::Instance, pause::Pause};

use super::status::WorkResult;
use crate::{
    bundle::Bundle,
    desired::{DesiredWork, Intent},
    registry::AppliedWorkMeta,
};

/// How a work relates to this agent's instance.
#[derive(Debug, PartialEq)]
pub enum Lifecycle {
    /// This instance runs the work, and [`next_action`] says how.
    Running,
    /// The hub has assigned the work here, but the given instance still holds its AppliedWork.
    TakingOver(Instance),
    /// The hub has assigned the work elsewhere, but this instance still holds its AppliedWork.
    Releasing,
    /// This instance neither holds the work nor is assigned it, so the work's task ends.
    Retiring,
}

impl Lifecycle {
    /// `holder` is the instance that the AppliedWork names. `is_from_hub` is false for an intent
    /// that was only loaded from the cluster, and so may be out of date.
    pub fn of(
        holder: Option<&Instance>,
        own: &Instance,
        intent: &Intent,
        is_from_hub: bool,
    ) -> Self {
        let is_assigned = is_from_hub && !matches!(intent, Intent::Release | Intent::Orphan);
        match holder {
            Some(other) if other != own && is_assigned => Self::TakingOver(other.clone()),
            Some(other) if other != own => Self::Retiring,
            _ if !matches!(intent, Intent::Release) => Self::Running,
            Some(_) => Self::Releasing,
            None => Self::Retiring,
        }
    }
}

/// What the next action for a running work depends on, besides its desired state.
#[derive(Default)]
pub struct WorkSnapshot {
    pub has_applied_work: bool,
    pub has_inventory: bool,
    /// The AppliedWork has the annotations of a pause whose time is over.
    pub has_expired_pause: bool,
    pub is_paused: bool,
    /// A pause has arrived, and the rest of its order has not.
    pub pause_arriving: bool,
    pub lost_patches: Option<Problem>,
    pub require_executor: bool,
    /// The last enforced bundle names an executor, which a removal inherits.
    pub enforced_has_executor: bool,
}

#[derive(Debug)]
pub enum WorkAction<'a> {
    /// Delete what the agent stores of the work, and end its task.
    Forget,
    LiftExpiredPause,
    /// Do nothing until the rest of an order has arrived.
    AwaitOrder,
    Run(Goal<&'a Bundle>),
}

/// What a run does to the work's objects. `T` is first the bundle, and later its drain plan.
#[derive(Debug)]
pub enum Goal<T> {
    /// Write to no object, and report the given result as the reason.
    Observe(WorkResult),
    Enforce(T),
    Remove,
}

/// Chooses the next action. The first rule that matches wins.
pub fn next_action<'a>(desired: &'a DesiredWork, work: &WorkSnapshot) -> WorkAction<'a> {
    let has_executor =
        desired.options.executor.is_some() || (desired.is_removal() && work.enforced_has_executor);
    let has_objects = desired.bundle().is_some() || work.has_inventory;
    let observe = |outcome| WorkAction::Run(Goal::Observe(outcome));
    match &desired.intent {
        Intent::Orphan if !work.has_applied_work => WorkAction::Forget,
        _ if work.has_expired_pause => WorkAction::LiftExpiredPause,
        _ if work.pause_arriving && !work.is_paused => WorkAction::AwaitOrder,
        Intent::Nil => observe(WorkResult::Nil),
        Intent::Orphan | Intent::Release => observe(WorkResult::Orphan),
        Intent::Stall(problem) => observe(WorkResult::Stalled(problem.clone())),
        _ if work.is_paused => observe(WorkResult::Paused),
        Intent::Apply(_) if let Some(problem) = &work.lost_patches => {
            observe(WorkResult::Stalled(problem.clone()))
        }
        _ if work.require_executor && !has_executor && has_objects => {
            let message = "this agent runs with --require-executor; set spec.executor";
            observe(WorkResult::stalled(Reason::ExecutorRequired, message))
        }
        Intent::Apply(bundle) => WorkAction::Run(Goal::Enforce(bundle)),
        Intent::Empty | Intent::Remove => WorkAction::Run(Goal::Remove),
    }
}

/// Returns the pauses that stop this work. None of them stops the removal of a deleted work.
pub fn pauses(desired: &DesiredWork, meta: &AppliedWorkMeta, now: Timestamp) -> Vec<Pause> {
    let all = desired.pauses.iter().chain(&meta.pause);
    let stopping = all.filter(|pause| pause.stops_writes(now) && !desired.is_removal());
    stopping.cloned().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use pennant_api::pause::Scope;
    use serde_json::json;

    use super::*;
    use crate::test_fixtures::{NOW, config_map, order, pause};

    fn work(intent: &str) -> Arc<DesiredWork> {
        let mut work = Arc::into_inner(order("w", &[config_map("a")], json!({}))).unwrap();
        work.intent = match intent {
            "apply" => work.intent,
            "nil" => Intent::Nil,
            "empty" => Intent::Empty,
            "remove" => Intent::Remove,
            "orphan" => Intent::Orphan,
            "release" => Intent::Release,
            _ => Intent::Stall(Problem::new(Reason::InvalidManifest, "")),
        };
        Arc::new(work)
    }

    #[test]
    fn a_work_is_taken_from_another_instance_only_if_the_hub_assigns_it() {
        use Lifecycle::*;
        let (own, other) = (Instance::default(), Instance::from("other".to_owned()));
        for (holder, intent, is_from_hub, wanted) in [
            (None, "apply", false, Running),
            (None, "orphan", true, Running),
            (Some(&own), "remove", true, Running),
            (Some(&own), "release", false, Releasing),
            (None, "release", true, Retiring),
            (Some(&other), "apply", true, TakingOver(other.clone())),
            (Some(&other), "remove", true, TakingOver(other.clone())),
            (Some(&other), "apply", false, Retiring),
            (Some(&other), "orphan", true, Retiring),
            (Some(&other), "release", true, Retiring),
        ] {
            let found = Lifecycle::of(holder, &own, &work(intent).intent, is_from_hub);
            assert_eq!(found, wanted, "{holder:?} {intent} {is_from_hub}");
        }
    }

    #[test]
    fn the_rules_for_a_running_work_apply_in_order() {
        for (intent, facts, wanted) in [
            ("orphan", "unstored expired arriving", "Forget"),
            ("orphan", "expired arriving", "LiftExpiredPause"),
            ("apply", "expired paused", "LiftExpiredPause"),
            ("nil", "unstored arriving", "AwaitOrder"),
            ("remove", "arriving", "AwaitOrder"),
            ("apply", "arriving paused", "Paused"),
            ("nil", "paused", "Nil"),
            ("orphan", "paused", "Orphan"),
            ("release", "paused", "Orphan"),
            ("stall", "paused lost strict", "InvalidManifest"),
            ("apply", "paused lost strict", "Paused"),
            ("empty", "paused", "Paused"),
            ("apply", "lost strict", "KeptEditsLost"),
            ("apply", "strict inherits", "ExecutorRequired"),
            ("empty", "strict objects inherits", "ExecutorRequired"),
            ("remove", "strict objects", "ExecutorRequired"),
            ("remove", "strict objects inherits", "Remove"),
            ("remove", "strict", "Remove"),
            ("empty", "lost objects", "Remove"),
            ("apply", "unstored", "Enforce"),
        ] {
            let is = |fact| facts.split(' ').any(|it| it == fact);
            let snapshot = WorkSnapshot {
                has_applied_work: !is("unstored"),
                has_inventory: is("objects"),
                has_expired_pause: is("expired"),
                is_paused: is("paused"),
                pause_arriving: is("arriving"),
                lost_patches: is("lost").then(|| Problem::new(Reason::KeptEditsLost, "")),
                require_executor: is("strict"),
                enforced_has_executor: is("inherits"),
            };
            let found = match next_action(&work(intent), &snapshot) {
                WorkAction::Run(Goal::Observe(WorkResult::Stalled(it))) => {
                    it.reason.as_str().to_owned()
                }
                WorkAction::Run(Goal::Observe(outcome)) => format!("{outcome:?}"),
                WorkAction::Run(Goal::Enforce(_)) => "Enforce".to_owned(),
                WorkAction::Run(Goal::Remove) => "Remove".to_owned(),
                other => format!("{other:?}"),
            };
            assert_eq!(found, wanted, "{intent} {facts}");
        }
    }

    #[test]
    fn a_pause_stops_everything_but_a_removal() {
        for (intent, on_hub, local, wanted) in [
            ("apply", "true", true, 2),
            ("empty", "true", false, 1),
            ("apply", "render", false, 0),
            ("apply", "render", true, 1),
            ("remove", "true", true, 0),
        ] {
            let mut work = Arc::into_inner(work(intent)).unwrap();
            work.pauses = vec![pause(Scope::ManifestWork, on_hub)];
            let meta = AppliedWorkMeta {
                pause: local.then(|| pause(Scope::AppliedWork, "true")),
                ..AppliedWorkMeta::default()
            };
            assert_eq!(pauses(&work, &meta, NOW).len(), wanted, "{intent} {on_hub}");
        }
    }
}
