//! A work as a row, by its own status alone.

use pennant_api::{
    Problem, Reason,
    condition::{self, APPLIED, Condition, ConditionStatus, DRIFTED, PAUSED, READY, STALLED},
    instance::Instance,
    names,
    status::ResourceState,
    version::AppliedVersion,
};
use serde::Serialize;

use super::Row;
use crate::{
    client::Work,
    ops::fleet::manual_changes::{self, ManualChange},
};

/// The most urgent comes first. `docs/status.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum WorkState {
    Stalled,
    Failing,
    Blocked,
    Offline,
    Paused,
    Pausing,
    Drifted,
    Reconciling,
    Removing,
    Pending,
    Held,
    Waiting,
    Unknown,
    Nil,
    Ready,
    NotJoined,
    NotSelected,
}

impl WorkState {
    pub fn is_failure(self) -> bool {
        self <= Self::Blocked
    }
}

impl std::fmt::Display for WorkState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkRow {
    /// The cluster's name, which is empty with `--local`.
    #[serde(skip)]
    pub cluster: String,
    #[serde(skip)]
    pub name: String,
    pub generation: i64,
    #[serde(rename = "reportedState")]
    pub state: WorkState,
    #[serde(skip)]
    pub reason: String,
    #[serde(skip)]
    pub note: String,
    /// `Stalled` or `Failing`, with the cause. A pause does not hide it.
    #[serde(skip)]
    pub failure: Option<(WorkState, Problem)>,
    pub healthy: String,
    pub patches: usize,
    /// The Addon revision that the work was generated from. `None` for a hand-written work.
    pub revision_digest: Option<String>,
    pub applied: Option<AppliedVersion>,
    #[serde(skip)]
    pub instance: Instance,
    #[serde(skip)]
    pub manual_changes: Vec<ManualChange>,
}

impl Row for WorkRow {
    type Object = Work;

    fn of(work: &Work) -> Self {
        let (state, found) = summarize(work);
        let revision = work.annotation(names::REVISION);
        Self {
            cluster: work.cluster().to_owned(),
            name: work.name().to_owned(),
            generation: work.metadata.generation.unwrap_or_default(),
            reason: found
                .map(|found| found.reason.to_string())
                .unwrap_or_default(),
            note: match state {
                WorkState::Pending => "no status for this generation yet".to_owned(),
                _ => found.map(|found| found.message.clone()).unwrap_or_default(),
            },
            failure: failure(work),
            applied: work.status.applied.as_deref().cloned(),
            instance: work.instance(),
            healthy: work.status.healthy.clone(),
            patches: work.spec.patches.len(),
            revision_digest: work
                .is_generated()
                .then(|| revision.cloned().unwrap_or_default()),
            manual_changes: manual_changes::of_work(work),
            state,
        }
    }

    fn key(&self) -> String {
        format!("{}/{}", self.cluster, self.name)
    }
}

/// Returns the work's most important state, and the condition that shows it.
fn summarize(work: &Work) -> (WorkState, Option<&Condition>) {
    let Some(all) = work.current_conditions() else {
        return (WorkState::Pending, None);
    };
    let is = |kind, status| condition::find(all, kind).filter(|found| found.status == status);
    let removing = work.metadata.deletion_timestamp.is_some();
    let states = [
        (WorkState::Paused, is(PAUSED, ConditionStatus::True)),
        (WorkState::Pausing, is(PAUSED, ConditionStatus::Unknown)),
        (WorkState::Stalled, is(STALLED, ConditionStatus::True)),
        (
            WorkState::Removing,
            condition::find(all, READY).filter(|_| removing),
        ),
        (
            WorkState::Nil,
            is(APPLIED, ConditionStatus::Unknown).filter(|applied| {
                [Reason::NoManifests, Reason::Orphaned].contains(&applied.reason)
            }),
        ),
        (WorkState::Reconciling, is(READY, ConditionStatus::False)),
        (WorkState::Drifted, is(DRIFTED, ConditionStatus::True)),
        // The Paused condition's message names any objects that have their own pause.
        (
            WorkState::Ready,
            condition::find(all, PAUSED).filter(|_| is(READY, ConditionStatus::True).is_some()),
        ),
    ];
    states
        .into_iter()
        .find(|(_, found)| found.is_some())
        .unwrap_or((WorkState::Unknown, None))
}

fn failure(work: &Work) -> Option<(WorkState, Problem)> {
    let all = work.current_conditions()?;
    let problem = |it: &Condition| Problem::new(it.reason.clone(), &it.message);
    if let Some(stall) = condition::find_true(all, STALLED) {
        return Some((WorkState::Stalled, problem(stall)));
    }
    let ready = condition::find(all, READY).filter(|it| it.reason == Reason::PodsFailing);
    // Ready names only the first obstacle, which may be a pause or a dependency.
    let in_object = || {
        let mut objects = work.unhealthy_objects().into_iter();
        let (object, _, message) = objects.find(|it| it.1 == ResourceState::Failed)?;
        Some(Problem::new(
            Reason::Unhealthy,
            format!("{object}: {message}"),
        ))
    };
    Some((WorkState::Failing, ready.map(problem).or_else(in_object)?))
}
