//! From what a pass found to a status. Pure.

use std::collections::BTreeMap;

use pennant_api::{
    Problem, Reason,
    condition::{APPLIED, Condition, ConditionStatus, DRIFTED, READY, RECONCILING, STALLED},
    pause,
    pause::Pause,
    status::{ResourceState, ResourceStatus, WorkStatus},
    text,
    text::clip,
};

use crate::{
    bundle::{hook::Event, rules::Observed},
    health::Health,
    key::ObjectRef,
};

const ENTRY_MESSAGE_BYTES: usize = 400;

/// How a pass ended, for the work as a whole.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The findings tell the rest.
    Enforced,
    /// Not applied, and the findings say why.
    Unfinished,
    Removed,
    Nil,
    Orphan,
    /// Paused, with no change waiting.
    Paused,
    Waiting(Reason, String),
    Stalled(Problem),
}

/// Each message continues "<object>: ".
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Healthy,
    Progressing(String),
    Unhealthy(String),
    /// Something else in the work comes first.
    Queued,
    /// It will pass by itself.
    Waiting(Reason, String),
    /// A pause or another work stands in the way.
    Held(Reason, String),
    /// It needs a person.
    Refused(Reason, String),
}

impl State {
    pub fn refused(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused(reason, message.into())
    }

    /// How pressing it is, lowest first, with a reason and a message.
    fn obstacle(&self) -> Option<(u8, Reason, &str)> {
        Some(match self {
            Self::Healthy => return None,
            Self::Refused(reason, message) => (0, reason.clone(), message),
            Self::Unhealthy(message) => (1, Reason::Unhealthy, message),
            Self::Waiting(reason, message) => (2, reason.clone(), message),
            Self::Held(reason, message) => (3, reason.clone(), message),
            Self::Progressing(message) => (4, Reason::Progressing, message),
            Self::Queued => (5, Reason::Progressing, "waiting its turn"),
        })
    }
}

impl From<Health> for State {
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
    /// It has left the bundle and not yet the cluster.
    Leftover,
}

#[derive(Debug)]
pub struct Finding {
    pub key: ObjectRef,
    pub role: Role,
    pub applied: bool,
    pub state: State,
    pub drift: Option<String>,
    pub pause: Option<Pause>,
    pub observed: Observed,
}

impl Finding {
    pub fn new(key: ObjectRef, applied: bool, state: State) -> Self {
        Self {
            key,
            role: Role::Object,
            applied,
            state,
            drift: None,
            pause: None,
            observed: Observed::default(),
        }
    }

    fn say(&self, message: &str) -> String {
        match self.role {
            Role::Hook(event) => format!("{} hook {}: {message}", event.name(), self.key),
            Role::Object | Role::Leftover => format!("{}: {message}", self.key),
        }
    }

    fn entry(self) -> ResourceStatus {
        let state = match (&self.state, self.role) {
            (State::Refused(..) | State::Unhealthy(_), _) => ResourceState::Failed,
            _ if self.pause.is_some() => ResourceState::Paused,
            (_, Role::Leftover) => ResourceState::Pruning,
            _ if self.drift.is_some() => ResourceState::Drifted,
            (State::Healthy, _) => ResourceState::Ready,
            (State::Progressing(_), _) | (_, Role::Hook(_)) => ResourceState::Progressing,
            _ => ResourceState::Pending,
        };
        let obstacle = self.state.obstacle().map(|(_, _, message)| message);
        let message = obstacle
            .into_iter()
            .chain(self.drift.as_deref())
            .collect::<Vec<_>>()
            .join("; ");
        ResourceStatus {
            feedback: self.observed.feedback,
            conditions: self
                .observed
                .conditions
                .into_iter()
                .map(|(name, (truth, _))| (name, truth))
                .collect(),
            ..entry(&self.key, state, &message)
        }
    }
}

fn entry(key: &ObjectRef, state: ResourceState, message: &str) -> ResourceStatus {
    let ObjectRef {
        group,
        kind,
        namespace,
        name,
    } = key.clone();
    let message = clip(message, ENTRY_MESSAGE_BYTES);
    ResourceStatus {
        group,
        kind,
        namespace,
        name,
        state,
        message,
        feedback: BTreeMap::new(),
        conditions: BTreeMap::new(),
    }
}

pub fn released(key: &ObjectRef, why: &str) -> ResourceStatus {
    entry(
        key,
        ResourceState::Released,
        &format!("left on the cluster, since {why}"),
    )
}

/// What holds a work back.
struct Obstacle {
    reason: Reason,
    message: String,
    stalls: bool,
}

/// The most pressing obstacle among these findings.
fn worst<'a>(findings: impl Iterator<Item = &'a Finding>) -> Option<Obstacle> {
    let all: Vec<_> = findings
        .filter_map(|finding| Some((finding.state.obstacle()?, finding)))
        .collect();
    let (rank, reason, _) = all.iter().min_by_key(|((rank, ..), _)| *rank)?.0.clone();
    let alike = all.iter().filter(|((other, ..), _)| *other == rank);
    let messages: Vec<String> = alike
        .map(|((.., message), finding)| finding.say(message))
        .collect();
    Some(Obstacle {
        reason: reason.clone(),
        message: text::first_of(&messages),
        stalls: rank <= 1,
    })
}

/// Generations and times are left for whoever stores the status.
pub fn status(
    verdict: &Verdict,
    findings: Vec<Finding>,
    released: &[ResourceStatus],
    mut pauses: Vec<Pause>,
) -> WorkStatus {
    let objects = || {
        findings
            .iter()
            .filter(|finding| finding.role == Role::Object)
    };
    let mut conditions = match verdict {
        Verdict::Nil => untouched(
            Reason::NoManifests,
            "the work has no manifest list, so its objects are left alone",
            &findings,
        ),
        Verdict::Orphan => untouched(
            Reason::Orphaned,
            "the hub has no such work, so its objects are left alone",
            &findings,
        ),
        _ => progress(verdict, &findings, released.len()),
    };
    pauses.extend(findings.iter().filter_map(|finding| finding.pause.clone()));
    conditions.push(pause::condition(&pauses));
    let drifts: Vec<String> = findings
        .iter()
        .filter_map(|finding| Some(finding.say(finding.drift.as_ref()?)))
        .collect();
    let reason = if drifts.is_empty() {
        Reason::InSync
    } else {
        Reason::Drifted
    };
    conditions.push(Condition::new(
        DRIFTED,
        !drifts.is_empty(),
        reason,
        text::first_of(&drifts),
    ));
    conditions.extend(from_rules(&findings));

    let healthy = objects()
        .filter(|finding| finding.state == State::Healthy)
        .count();
    WorkStatus {
        conditions,
        pauses,
        healthy: format!("{healthy}/{}", objects().count()),
        resources: findings
            .into_iter()
            .map(Finding::entry)
            .chain(released.iter().cloned())
            .collect(),
        ..WorkStatus::default()
    }
}

fn progress(verdict: &Verdict, findings: &[Finding], released: usize) -> Vec<Condition> {
    let whole = || match verdict {
        Verdict::Waiting(reason, message) => Some(Obstacle {
            reason: reason.clone(),
            message: message.clone(),
            stalls: false,
        }),
        Verdict::Stalled(Problem { reason, message }) => Some(Obstacle {
            reason: reason.clone(),
            message: message.clone(),
            stalls: true,
        }),
        _ => None,
    };
    let unfinished = || Obstacle {
        reason: Reason::Progressing,
        message: "not all applied yet".to_owned(),
        stalls: false,
    };
    let is_applied =
        *verdict != Verdict::Unfinished && findings.iter().all(|finding| finding.applied);
    // A queued object waits for another, which is the one to name.
    let telling = || {
        findings
            .iter()
            .filter(|finding| !finding.applied && finding.state != State::Queued)
    };
    let unapplied = whole().or_else(|| {
        (!is_applied).then(|| {
            worst(telling())
                .or_else(|| worst(findings.iter()))
                .unwrap_or_else(unfinished)
        })
    });

    let applied = match &unapplied {
        Some(obstacle) => {
            Condition::new(APPLIED, false, obstacle.reason.clone(), &obstacle.message)
        }
        None => {
            let mut message = format!("{} applied", text::count(findings.len(), "object"));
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
    match whole().or_else(|| worst(findings.iter())).or(unapplied) {
        Some(Obstacle {
            reason,
            message,
            stalls,
        }) => {
            let when = |holds: bool, kind| {
                Condition::new(
                    kind,
                    holds,
                    reason.clone(),
                    if holds { &message } else { "" },
                )
            };
            conditions.extend([
                Condition::new(READY, false, reason.clone(), &message),
                when(!stalls, RECONCILING),
                when(stalls, STALLED),
            ]);
        }
        None => conditions.extend(
            [READY, RECONCILING, STALLED]
                .map(|kind| Condition::new(kind, kind == READY, Reason::Ready, "")),
        ),
    }
    conditions
}

/// For a work that the agent leaves alone. It is on its way to nothing, but it still has a health.
fn untouched(reason: Reason, message: &str, findings: &[Finding]) -> Vec<Condition> {
    let ready = match worst(findings.iter()) {
        Some(obstacle) => Condition::new(READY, false, obstacle.reason, obstacle.message),
        None if findings.is_empty() => {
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
fn from_rules(findings: &[Finding]) -> Vec<Condition> {
    let mut all: BTreeMap<&str, Condition> = BTreeMap::new();
    for finding in findings {
        for (name, (truth, message)) in finding
            .observed
            .conditions
            .iter()
            .filter(|(name, _)| *name != READY)
        {
            let before = all.get(name.as_str()).map(|condition| condition.status);
            if before.is_none()
                || (before != Some(ConditionStatus::False) && *truth != ConditionStatus::True)
            {
                all.insert(
                    name,
                    Condition::new(name, *truth, Reason::ConditionRules, finding.say(message)),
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
    use crate::key::key;

    fn finding(name: &str, applied: bool, state: State) -> Finding {
        Finding::new(key("", "ConfigMap", "ns", name), applied, state)
    }

    #[test]
    fn a_stall_names_the_object_and_the_cause() {
        let findings = vec![
            finding("a", true, State::Progressing("0 of 1".into())),
            finding("b", false, State::refused(Reason::Refused, "bad key")),
            finding("c", false, State::Queued),
        ];
        let status = status(&Verdict::Enforced, findings, &[], vec![]);
        let stalled = find(&status.conditions, STALLED).unwrap();
        assert_eq!(
            (stalled.status, stalled.message.as_str()),
            (ConditionStatus::True, "ConfigMap ns/b: bad key")
        );
        assert_eq!(status.healthy, "0/3");
    }

    #[test]
    fn nil_is_unknown_but_still_has_a_health() {
        let truths = |findings| {
            let status = status(&Verdict::Nil, findings, &[], vec![]);
            [APPLIED, READY].map(|kind| find(&status.conditions, kind).unwrap().status)
        };
        assert_eq!(
            truths(vec![]),
            [ConditionStatus::Unknown, ConditionStatus::Unknown]
        );
        assert_eq!(
            truths(vec![finding("a", true, State::Healthy)]),
            [ConditionStatus::Unknown, ConditionStatus::True]
        );
        assert_eq!(
            truths(vec![finding("a", true, State::Unhealthy("x".into()))]),
            [ConditionStatus::Unknown, ConditionStatus::False]
        );
    }

    fn states() -> impl Strategy<Value = (bool, State)> {
        prop::sample::select(vec![
            (true, State::Healthy),
            (true, State::Progressing("x".into())),
            (true, State::Unhealthy("x".into())),
            (false, State::Queued),
            (false, State::Waiting(Reason::Retrying, "x".into())),
            (false, State::Held(Reason::Paused, "x".into())),
            (false, State::refused(Reason::Refused, "x")),
        ])
    }

    proptest! {
        #[test]
        fn a_work_is_exactly_one_of_ready_reconciling_and_stalled(
            states in prop::collection::vec(states(), 0..4),
            verdict in prop::sample::select(vec![
                Verdict::Enforced,
                Verdict::Unfinished,
                Verdict::Paused,
                Verdict::Waiting(Reason::Paused, "x".into()),
                Verdict::Stalled(Problem::new(Reason::TooLarge, "x")),
            ]),
        ) {
            let open = matches!(verdict, Verdict::Enforced | Verdict::Paused);
            let applied = open && states.iter().all(|(applied, _)| *applied);
            let ready = applied && states.iter().all(|(_, state)| *state == State::Healthy);
            let findings = states.into_iter().map(|(applied, state)| finding("a", applied, state));
            let status = status(&verdict, findings.collect(), &[], vec![]);
            let holds = |kind| find(&status.conditions, kind).unwrap().status == ConditionStatus::True;
            prop_assert_eq!((holds(APPLIED), holds(READY)), (applied, ready));
            prop_assert_eq!([READY, RECONCILING, STALLED].into_iter().filter(|kind| holds(kind)).count(), 1);
        }
    }
}
