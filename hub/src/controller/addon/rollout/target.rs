//! One cluster, as an Addon's rollout sees it.

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Problem, Reason,
    condition::{self, APPLIED, CONNECTED, Condition, PAUSED, READY, STALLED},
    pause::{Pause, Scope},
    window::{self, WindowState},
};

use crate::model::{Cluster, MissingDependency, RenderAnnotations, Work};

/// What the planner knows of one cluster.
#[derive(Clone, Debug)]
pub struct RolloutTarget {
    pub name: String,
    /// The index of the cluster's stage, or `None` if the Addon does not select the cluster.
    pub stage: Option<usize>,
    pub online: bool,
    /// When `online` last changed.
    pub online_changed_at: Timestamp,
    /// A pause stops the hub from regenerating the cluster's work.
    pub paused: bool,
    /// The work is paused only by a restore or by `createPaused`, and has no hand edits.
    pub in_review: bool,
    pub patched: bool,
    pub presence: WorkPresence,
    /// Why the latest revision cannot be rendered for the cluster.
    pub render_error: Option<Problem>,
    /// The ManagedCluster has been deleted and created again since the Addon last selected it.
    pub is_recreated: bool,
    /// When this leader first saw that the Addon does not select the cluster.
    pub deselected_at: Option<Timestamp>,
    /// A dependency that no work or Addon will provide on the cluster.
    pub missing: Option<MissingDependency>,
    pub evidence: Evidence,
    /// `None` if the cluster has no windows.
    pub window: Option<WindowState>,
    /// The Addon's last status lists the cluster as failed.
    pub had_failed: bool,
}

/// Whether a Ready cluster proves that the latest revision works.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Valid,
    /// The cluster has patches that have yet to be compared with the revision.
    Unchecked,
    /// One of the cluster's patches overrides a field that the revision changes.
    Masked(String),
}

#[derive(Clone, Debug)]
pub enum WorkPresence {
    Absent,
    /// The hub cannot create a work for the cluster.
    Blocked(Problem),
    Present(CurrentWork),
}

#[derive(Clone, Debug)]
pub struct CurrentWork {
    pub revision: String,
    pub phase: Phase,
    pub health: Health,
    /// When the work or its conditions last changed, or its deadline was last paused.
    pub since: Timestamp,
    /// When the hub last changed the work.
    pub updated: Timestamp,
    /// How often the work has stopped being Ready since `updated`.
    pub flaps: u32,
    /// The work's live objects have been edited by hand.
    pub is_drifted: bool,
    /// The work has the hub's finalizer, so an agent may have received it.
    pub attached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Live,
    /// The work has been given an empty list, and is deleted once the agent has applied that.
    Emptied,
    Deleting,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    Progressing(String),
    /// The work waits for a dependency or a drain, which does not count against it.
    Waiting(String),
    Stalled(String),
}

impl RolloutTarget {
    /// The caller fills in the fields that depend on the Addon's spec, on renders or on time.
    pub fn read(addon: &str, name: &str, cluster: &Cluster, now: Timestamp) -> Self {
        let (managed, work) = (cluster.live_managed(), cluster.works.get(addon));
        let (online, since) = connection_state(cluster, work.map(Box::as_ref));
        let generated = work.and_then(|work| Some((work, work.provenance.as_ref()?)));
        let metas = [managed.map(|it| &it.meta), work.map(|it| &it.meta)];
        let on_hub = metas.into_iter().filter_map(|meta| meta?.pause.as_ref());
        let local = work
            .iter()
            .flat_map(|work| &work.status.pauses)
            .filter(|pause| pause.scope == Scope::AppliedWork);
        let pauses: Vec<&Pause> = on_hub
            .chain(local)
            .filter(|pause| pause.in_force(now))
            .collect();
        let is_intact = work.is_none_or(|work| work.is_intact());
        Self {
            name: name.to_owned(),
            stage: None,
            online,
            online_changed_at: second_after(since),
            paused: !pauses.is_empty(),
            in_review: is_intact
                && !pauses.is_empty()
                && pauses.iter().all(|it| it.is_for_review()),
            patched: generated.is_some_and(|(work, _)| work.spec.patched),
            presence: presence(addon, cluster),
            render_error: None,
            is_recreated: managed
                .zip(generated)
                .is_some_and(|(managed, (work, provenance))| {
                    match provenance.cluster_uid.as_str() {
                        "" => managed.meta.created > work.meta.created,
                        uid => uid != managed.meta.uid,
                    }
                }),
            deselected_at: None,
            missing: None,
            evidence: Evidence::Valid,
            had_failed: false,
            window: managed.and_then(|it| window::state(&it.spec.windows, now)),
        }
    }

    pub fn work(&self) -> Option<&CurrentWork> {
        match &self.presence {
            WorkPresence::Present(work) => Some(work),
            WorkPresence::Absent | WorkPresence::Blocked(_) => None,
        }
    }

    /// Returns the cluster's work, if that is live and has this revision.
    pub fn work_at(&self, revision: &str) -> Option<&CurrentWork> {
        self.work()
            .filter(|work| work.phase == Phase::Live && work.revision == revision)
    }
}

/// Whether the work's agent is connected, and since when that has been so.
fn connection_state<'c>(cluster: &'c Cluster, work: Option<&Work>) -> (bool, Option<&'c String>) {
    let managed = cluster.live_managed();
    let connected =
        managed.and_then(|managed| condition::find(&managed.status.conditions, CONNECTED));
    // A work for an instance that has not joined is stalled, and must not look offline.
    match managed
        .zip(work)
        .and_then(|(managed, work)| managed.status.instance(&work.instance))
    {
        Some(entry) => (entry.connected, entry.since.as_ref()),
        None => (
            connected.is_some_and(|connected| connected.status == true.into()),
            connected.and_then(|connected| connected.last_transition_time.as_ref()),
        ),
    }
}

fn presence(addon: &str, cluster: &Cluster) -> WorkPresence {
    let blocked =
        |reason, message: String| WorkPresence::Blocked(Problem::clipped(reason, message));
    match cluster.works.get(addon) {
        Some(work) => match &work.provenance {
            Some(provenance) => WorkPresence::Present(current_work(work, provenance)),
            None => blocked(
                Reason::NameTaken,
                format!("it has a hand-written work named {addon}"),
            ),
        },
        None if cluster.namespace.as_ref().is_none_or(|it| it.terminating) => {
            blocked(Reason::NoNamespace, "it has no namespace on the hub".into())
        }
        None => WorkPresence::Absent,
    }
}

fn current_work(work: &Work, provenance: &RenderAnnotations) -> CurrentWork {
    let phase = match provenance.is_emptied() {
        _ if work.meta.deleting => Phase::Deleting,
        true => Phase::Emptied,
        false => Phase::Live,
    };
    let all = &work.status.conditions;
    let ready = condition::find(all, READY);
    let message = |found: &Condition| found.message.clone();
    let health = if !work.is_described_by(&work.status) {
        Health::Progressing("waiting for its agent's report".to_owned())
    } else if !work.is_intact() && phase != Phase::Deleting {
        Health::Progressing("its work has been edited by hand".to_owned())
    } else if let Some(stalled) = condition::find_true(all, STALLED) {
        match stalled.reason == Reason::ContentUnavailable {
            // Not the revision's fault: the hub stores the content again, or the render fails.
            true => Health::Progressing("its stored content is lost, and is being rebuilt".into()),
            false => Health::Stalled(message(stalled)),
        }
    } else if condition::find_true(all, READY)
        .and(condition::find_true(all, APPLIED))
        .is_some()
    {
        Health::Ready
    } else if let Some(ready) =
        ready.filter(|ready| [Reason::DependencyNotReady, Reason::Drained].contains(&ready.reason))
    {
        Health::Waiting(message(ready))
    } else {
        Health::Progressing(ready.map(message).unwrap_or_default())
    };
    // Becoming Applied does not restart the deadline of a work that is not Ready yet.
    let since = [READY, PAUSED]
        .into_iter()
        .chain((health == Health::Ready).then_some(APPLIED))
        .map(|kind| changed_at(condition::find(all, kind)))
        .chain(work.meta.deleted_at)
        .fold(provenance.updated, Timestamp::max);
    CurrentWork {
        revision: provenance.revision.clone(),
        phase,
        health,
        since,
        updated: provenance.updated,
        flaps: 0,
        is_drifted: condition::find_true(all, condition::DRIFTED).is_some(),
        attached: work.has_finalizer(),
    }
}

fn changed_at(condition: Option<&Condition>) -> Timestamp {
    second_after(condition.and_then(|found| found.last_transition_time.as_ref()))
}

/// Rounds a status time up. Status times are truncated, which must not shorten a soak or deadline.
fn second_after(time: Option<&String>) -> Timestamp {
    let time = time.and_then(|time| time.parse::<Timestamp>().ok());
    time.and_then(|time| time.checked_add(SignedDuration::from_secs(1)).ok())
        .unwrap_or_default()
}
