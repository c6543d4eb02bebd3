//! Computes a work's status from the results of a run. It does no I/O.

use std::collections::BTreeMap;

use pennant_api::{
    Problem, Reason,
    condition::{APPLIED, Condition, ConditionStatus, DRIFTED, READY, RECONCILING, STALLED},
    pause::{self, Pause},
    status::{ResourceState, ResourceStatus, WorkStatus},
    text::{self, clip},
};
use pennant_manifest::object_ref::ObjectRef;

use crate::{
    bundle::{hook::Event, rules::RuleResults},
    health::Health,
};

const ENTRY_MESSAGE_BYTES: usize = 400;

/// How a run ended, for the work as a whole.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkResult {
    /// The bundle was enforced, and the objects' results decide the status.
    Enforced,
    /// The bundle is not fully applied, and the objects' results say why.
    Unfinished,
    Removed,
    Nil,
    Orphan,
    /// The work is paused, and no change is waiting.
    Paused,
    Waiting(Problem),
    Stalled(Problem),
}

impl WorkResult {
    pub fn waiting(reason: Reason, message: impl Into<String>) -> Self {
        Self::Waiting(Problem::new(reason, message))
    }

    pub fn stalled(reason: Reason, message: impl Into<String>) -> Self {
        Self::Stalled(Problem::new(reason, message))
    }
}

/// The state of one object. Each message is shown after the prefix `<object>: `.
#[derive(Clone, Debug, PartialEq)]
pub enum ObjectState {
    Healthy,
    Progressing(String),
    Unhealthy(String),
    /// Something else in the work comes first.
    Queued,
    /// The problem should clear by itself.
    Waiting(Problem),
    /// A pause or another work stands in the way.
    Held(Problem),
    /// A person has to act.
    Refused(Problem),
}

impl ObjectState {
    pub fn waiting(reason: Reason, message: impl Into<String>) -> Self {
        Self::Waiting(Problem::new(reason, message))
    }

    pub fn held(reason: Reason, message: impl Into<String>) -> Self {
        Self::Held(Problem::new(reason, message))
    }

    pub fn refused(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused(Problem::new(reason, message))
    }

    /// Returns the state's rank, 0 being the most urgent, with its reason and message.
    fn obstacle(&self) -> Option<(u8, Reason, &str)> {
        Some(match self {
            Self::Healthy => return None,
            Self::Refused(it) => (0, it.reason.clone(), &it.message),
            Self::Unhealthy(message) => (1, Reason::Unhealthy, message),
            Self::Waiting(it) => (2, it.reason.clone(), &it.message),
            Self::Held(it) => (3, it.reason.clone(), &it.message),
            Self::Progressing(message) => (4, Reason::Progressing, message),
            Self::Queued => (5, Reason::Progressing, "waiting its turn"),
        })
    }
}

impl From<Health> for ObjectState {
    fn from(health: Health) -> Self {
        match health {
            Health::Ready => Self::Healthy,
            Health::Progressing(message) => Self::Progressing(message),
            Health::Failed(message) => Self::Unhealthy(message),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Object,
    Hook(Event),
    /// The object has left the bundle, but is still on the cluster.
    Leftover,
}

#[derive(Debug)]
pub struct ObjectResult {
    pub key: ObjectRef,
    pub role: Role,
    pub applied: bool,
    pub state: ObjectState,
    pub drift: Option<String>,
    pub pause: Option<Pause>,
    pub observed: RuleResults,
}

impl ObjectResult {
    pub fn new(key: ObjectRef, applied: bool, state: ObjectState) -> Self {
        Self {
            key,
            role: Role::Object,
            applied,
            state,
            drift: None,
            pause: None,
            observed: RuleResults::default(),
        }
    }

    pub fn queued(key: &ObjectRef) -> Self {
        Self::new(key.clone(), false, ObjectState::Queued)
    }

    pub fn leftover(key: &ObjectRef, state: ObjectState) -> Self {
        Self {
            role: Role::Leftover,
            ..Self::new(key.clone(), false, state)
        }
    }

    fn describe(&self, message: &str) -> String {
        match self.role {
            Role::Hook(event) => format!("{} hook {}: {message}", event.name(), self.key),
            Role::Object | Role::Leftover => format!("{}: {message}", self.key),
        }
    }

    fn entry(self) -> ResourceStatus {
        let state = match (&self.state, self.role) {
            (ObjectState::Refused(..) | ObjectState::Unhealthy(_), _) => ResourceState::Failed,
            (ObjectState::Waiting(it), _) if it.reason == Reason::PodsFailing => {
                ResourceState::Failed
            }
            _ if self.pause.is_some() => ResourceState::Paused,
            (_, Role::Leftover) => ResourceState::Pruning,
            _ if self.drift.is_some() => ResourceState::Drifted,
            (ObjectState::Healthy, _) => ResourceState::Ready,
            (ObjectState::Progressing(_), _) | (_, Role::Hook(_)) => ResourceState::Progressing,
            _ => ResourceState::Pending,
        };
        let obstacle = self.state.obstacle().map(|(_, _, message)| message);
        let message = Vec::from_iter(obstacle.into_iter().chain(self.drift.as_deref())).join("; ");
        let conditions = self.observed.conditions.into_iter();
        ResourceStatus {
            feedback: self.observed.feedback,
            conditions: conditions.map(|(name, (it, _))| (name, it)).collect(),
            ..entry(&self.key, state, &message)
        }
    }
}

fn entry(key: &ObjectRef, state: ResourceState, message: &str) -> ResourceStatus {
    ResourceStatus {
        group: key.group.clone(),
        kind: key.kind.clone(),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        state,
        message: clip(message, ENTRY_MESSAGE_BYTES),
        feedback: BTreeMap::new(),
        conditions: BTreeMap::new(),
    }
}

pub fn released(key: &ObjectRef, why: &str) -> ResourceStatus {
    let message = format!("left on the cluster, since {why}");
    entry(key, ResourceState::Released, &message)
}

/// What holds a work back.
struct Obstacle {
    problem: Problem,
    stalls: bool,
}

impl Obstacle {
    fn condition(&self, kind: &str) -> Condition {
        Condition::new(
            kind,
            false,
            self.problem.reason.clone(),
            &self.problem.message,
        )
    }
}

/// Returns the most urgent obstacle among the results.
fn worst<'a>(results: impl Iterator<Item = &'a ObjectResult>) -> Option<Obstacle> {
    let all: Vec<_> = results
        .filter_map(|result| Some((result.state.obstacle()?, result)))
        .collect();
    let (rank, reason, _) = all.iter().min_by_key(|((rank, ..), _)| *rank)?.0.clone();
    let alike = all.iter().filter(|((other, ..), _)| *other == rank);
    let messages: Vec<String> = alike
        .map(|((.., message), result)| result.describe(message))
        .collect();
    Some(Obstacle {
        problem: Problem::new(reason, text::first_of(&messages)),
        stalls: rank <= 1,
    })
}

/// Builds the status, without generations and times: the code that stores it sets those.
pub fn status(
    outcome: &WorkResult,
    results: Vec<ObjectResult>,
    released: &[ResourceStatus],
    mut pauses: Vec<Pause>,
) -> WorkStatus {
    let objects = || results.iter().filter(|result| result.role == Role::Object);
    let mut conditions = match outcome {
        WorkResult::Nil => left_alone(
            Reason::NoManifests,
            "the work has no manifest list, so its objects are left alone",
            &results,
        ),
        WorkResult::Orphan => left_alone(
            Reason::Orphaned,
            "the hub has no such work, so its objects are left alone",
            &results,
        ),
        _ => progress(outcome, &results, released.len()),
    };
    pauses.extend(results.iter().filter_map(|result| result.pause.clone()));
    conditions.push(pause::condition(&pauses));
    let drift = |it: &ObjectResult| Some(it.describe(it.drift.as_ref()?));
    let drifts = Vec::from_iter(results.iter().filter_map(drift));
    conditions.push(match drifts.is_empty() {
        true => Condition::new(DRIFTED, false, Reason::InSync, text::first_of(&drifts)),
        false => Condition::new(DRIFTED, true, Reason::Drifted, text::first_of(&drifts)),
    });
    conditions.extend(from_rules(&results));

    let healthy = objects()
        .filter(|result| result.state == ObjectState::Healthy)
        .count();
    WorkStatus {
        conditions,
        pauses,
        healthy: format!("{healthy}/{}", objects().count()),
        resources: results
            .into_iter()
            .map(ObjectResult::entry)
            .chain(released.iter().cloned())
            .collect(),
        ..WorkStatus::default()
    }
}

fn progress(outcome: &WorkResult, results: &[ObjectResult], released: usize) -> Vec<Condition> {
    let whole = || match outcome {
        WorkResult::Waiting(problem) | WorkResult::Stalled(problem) => Some(Obstacle {
            problem: problem.clone(),
            stalls: matches!(outcome, WorkResult::Stalled(_)),
        }),
        _ => None,
    };
    let unfinished = || Obstacle {
        problem: Problem::new(Reason::Progressing, "not all applied yet"),
        stalls: false,
    };
    let is_applied =
        *outcome != WorkResult::Unfinished && results.iter().all(|result| result.applied);
    // A queued object only waits for another, so the message names that other object.
    let causes = || {
        results
            .iter()
            .filter(|result| !result.applied && result.state != ObjectState::Queued)
    };
    let unapplied = whole().or_else(|| {
        (!is_applied).then(|| {
            worst(causes())
                .or_else(|| worst(results.iter()))
                .unwrap_or_else(unfinished)
        })
    });

    let applied = match &unapplied {
        Some(obstacle) => obstacle.condition(APPLIED),
        None => {
            let mut message = format!("{} applied", text::count(results.len(), "object"));
            if released > 0 {
                message += &format!(
                    "; {} released instead of deleted",
                    text::count(released, "object")
                );
            }
            Condition::new(APPLIED, true, Reason::Applied, message)
        }
    };
    let mut conditions = vec![applied];
    match whole().or_else(|| worst(results.iter())).or(unapplied) {
        Some(obstacle) => {
            let Problem { reason, message } = &obstacle.problem;
            let when = |holds: bool, kind| {
                let message = if holds { message.as_str() } else { "" };
                Condition::new(kind, holds, reason.clone(), message)
            };
            conditions.extend([
                obstacle.condition(READY),
                when(!obstacle.stalls, RECONCILING),
                when(obstacle.stalls, STALLED),
            ]);
        }
        None => conditions.extend(
            [READY, RECONCILING, STALLED]
                .map(|kind| Condition::new(kind, kind == READY, Reason::Ready, "")),
        ),
    }
    conditions
}

/// Returns the conditions of a work that the agent leaves alone. Only its health is known.
fn left_alone(reason: Reason, message: &str, results: &[ObjectResult]) -> Vec<Condition> {
    let ready = match worst(results.iter()) {
        Some(obstacle) => obstacle.condition(READY),
        None if results.is_empty() => {
            Condition::new(READY, ConditionStatus::Unknown, reason.clone(), message)
        }
        None => Condition::new(READY, true, reason.clone(), message),
    };
    let not = |kind| Condition::new(kind, false, reason.clone(), "");
    vec![
        Condition::new(APPLIED, ConditionStatus::Unknown, reason.clone(), message),
        ready,
        not(RECONCILING),
        not(STALLED),
    ]
}

/// A condition from `conditionRules` holds for the work when it holds for every object that has it.
fn from_rules(results: &[ObjectResult]) -> Vec<Condition> {
    let mut all: BTreeMap<&str, Condition> = BTreeMap::new();
    for result in results {
        let conditions = result.observed.conditions.iter();
        for (name, (value, message)) in conditions.filter(|(name, _)| *name != READY) {
            let before = all.get(name.as_str()).map(|condition| condition.status);
            if before.is_none()
                || (before != Some(ConditionStatus::False) && *value != ConditionStatus::True)
            {
                all.insert(
                    name,
                    Condition::new(
                        name,
                        *value,
                        Reason::ConditionRules,
                        result.describe(message),
                    ),
                );
            }
        }
    }
    all.into_values().collect()
}

#[cfg(test)]
mod tests {
    use pennant_api::condition::find;
    use proptest::prelude::*;

    use super::*;
    use crate::test_fixtures::key;

    fn result(name: &str, applied: bool, state: ObjectState) -> ObjectResult {
        ObjectResult::new(key("", "ConfigMap", "ns", name), applied, state)
    }

    #[test]
    fn a_stall_names_the_object_and_the_cause() {
        let results = vec![
            result("a", true, ObjectState::Progressing("0 of 1".into())),
            result("b", false, ObjectState::refused(Reason::Refused, "bad key")),
            result("c", false, ObjectState::Queued),
        ];
        let status = status(&WorkResult::Enforced, results, &[], vec![]);
        let stalled = find(&status.conditions, STALLED).unwrap();
        assert_eq!(
            (stalled.status, stalled.message.as_str()),
            (ConditionStatus::True, "ConfigMap ns/b: bad key")
        );
        assert_eq!(status.healthy, "0/3");
    }

    #[test]
    fn nil_is_unknown_but_still_has_a_health() {
        let statuses = |results| {
            let status = status(&WorkResult::Nil, results, &[], vec![]);
            [APPLIED, READY].map(|kind| find(&status.conditions, kind).unwrap().status)
        };
        assert_eq!(
            statuses(vec![]),
            [ConditionStatus::Unknown, ConditionStatus::Unknown]
        );
        assert_eq!(
            statuses(vec![result("a", true, ObjectState::Healthy)]),
            [ConditionStatus::Unknown, ConditionStatus::True]
        );
        assert_eq!(
            statuses(vec![result("a", true, ObjectState::Unhealthy("x".into()))]),
            [ConditionStatus::Unknown, ConditionStatus::False]
        );
    }

    fn states() -> impl Strategy<Value = (bool, ObjectState)> {
        prop::sample::select(vec![
            (true, ObjectState::Healthy),
            (true, ObjectState::Progressing("x".into())),
            (true, ObjectState::Unhealthy("x".into())),
            (false, ObjectState::Queued),
            (false, ObjectState::waiting(Reason::Retrying, "x")),
            (false, ObjectState::held(Reason::Paused, "x")),
            (false, ObjectState::refused(Reason::Refused, "x")),
        ])
    }

    proptest! {
        #[test]
        fn a_work_is_exactly_one_of_ready_reconciling_and_stalled(
            states in prop::collection::vec(states(), 0..4),
            outcome in prop::sample::select(vec![
                WorkResult::Enforced,
                WorkResult::Unfinished,
                WorkResult::Paused,
                WorkResult::waiting(Reason::Paused, "x"),
                WorkResult::Stalled(Problem::new(Reason::TooLarge, "x")),
            ]),
        ) {
            let open = matches!(outcome, WorkResult::Enforced | WorkResult::Paused);
            let applied = open && states.iter().all(|(applied, _)| *applied);
            let ready = applied && states.iter().all(|(_, state)| *state == ObjectState::Healthy);
            let results = states.into_iter().map(|(applied, state)| result("a", applied, state));
            let status = status(&outcome, results.collect(), &[], vec![]);
            let holds = |kind| find(&status.conditions, kind).unwrap().status == ConditionStatus::True;
            prop_assert_eq!((holds(APPLIED), holds(READY)), (applied, ready));
            prop_assert_eq!([READY, RECONCILING, STALLED].into_iter().filter(|kind| holds(kind)).count(), 1);
        }
    }
}
