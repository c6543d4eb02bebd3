//! What the hub has to write next for one cluster. Pure.
//!
//! An object gets one write at a time, guarded by its resourceVersion. The watch then shows the
//! result, and the next chore follows from that.

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    cluster::{ClusterStatus, Stream},
    finalizer,
    instance::Instance,
    pause::Pause,
    status::WorkStatus,
};
use pennant_manifest::patch;
use serde_json::Value;

use crate::{
    model::{Answer, Apis, Cluster, Meta, Work},
    replica::{Duty, Role},
    status,
};

/// How long an agent gets to answer before the hub writes that it is waiting.
const ANSWER_TIME: SignedDuration = SignedDuration::from_secs(2);
/// How much longer it gets while it keeps answering for other works.
const BUSY_TIME: SignedDuration = SignedDuration::from_secs(60);
/// How often a deletion is checked again while what is around it may be going too.
const IN_DOUBT: SignedDuration = SignedDuration::from_secs(1);
/// How often a deletion that has not finished is checked again.
const RECHECK: SignedDuration = SignedDuration::from_secs(15);

#[derive(Debug, PartialEq)]
pub enum Task {
    MakeNamespace,
    LabelCluster,
    StoreApis(Apis),
    WriteClusterStatus(ClusterStatus),
    WriteWorkStatus(WorkStatus),
    SetFinalizers(Vec<String>),
    /// For a deleted work whose own instance has not joined, and so cannot remove it.
    SetInstance(Instance),
    /// Holds the finalizers to leave, should the deletion turn out to be a detachment.
    CheckRemoval(Vec<String>),
    ClearExpiredPause,
    /// Adds patches that were made on the cluster. It holds JSON Patch operations.
    AddPatches(Vec<Value>),
}

/// An instance, and its stream if it has one.
pub type Claim = (Instance, Option<Stream>);

#[derive(Debug)]
pub struct Chore {
    /// `None` for the ManagedCluster.
    pub work: Option<String>,
    pub version: u64,
    /// The claim on the work's instance, if the write is right only while that still stands.
    pub rests_on: Option<Claim>,
    /// It acknowledges a pause or a resume.
    pub is_urgent: bool,
    pub task: Task,
}

#[derive(Default)]
pub struct Due {
    pub chores: Vec<Chore>,
    /// When to look at everything again, even if nothing changes.
    pub wake: Option<Timestamp>,
}

impl Due {
    fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    fn add(
        &mut self,
        work: Option<&str>,
        meta: &mut Meta,
        task: Task,
        stored: &[Pause],
        rests_on: Option<Claim>,
    ) {
        let mut is_urgent = false;
        match &task {
            Task::WriteClusterStatus(ClusterStatus { pauses, .. })
            | Task::WriteWorkStatus(WorkStatus { pauses, .. }) => {
                is_urgent = pauses != stored;
                meta.acknowledging.retain(|pause| !pauses.contains(pause));
                meta.acknowledging.extend_from_slice(pauses);
            }
            _ => {}
        }
        meta.written = true;
        self.chores.push(Chore {
            work: work.map(str::to_owned),
            version: meta.version,
            rests_on,
            is_urgent,
            task,
        });
    }
}

/// Takes the chores that are due, of those that are this replica's.
pub fn due(name: &str, cluster: &mut Cluster, role: Role<'_>, now: Timestamp) -> Due {
    let mut due = Due::default();
    if role.duties(cluster).iter().any(|duty| *duty != Duty::None)
        && let Some(task) = for_cluster(name, cluster, role, now, &mut due)
        && let Some(record) = &mut cluster.record
    {
        due.add(None, &mut record.meta, task, &record.status.pauses, None);
    }
    for work_name in std::mem::take(&mut cluster.dirty) {
        let Some(work) = cluster.works.get(&work_name) else {
            continue;
        };
        let duty = role.duty(cluster, &work.instance);
        if matches!(duty, Duty::None | Duty::Leaving) {
            continue;
        }
        let claim = (
            work.instance.clone(),
            cluster.stream(&work.instance).cloned(),
        );
        let waits = duty == Duty::Serving && cluster.answer(&work_name, work).is_none();
        if let Some(work) = cluster.works.get_mut(&work_name) {
            work.waiting_since = waits.then(|| work.waiting_since.unwrap_or(now));
        }
        let task = (cluster.works.get(&work_name)).and_then(|work| {
            let status = || status::of_work(name, cluster, &work_name, work, now);
            for_work(cluster, &work_name, work, now, &mut due)
                .or_else(|| {
                    let heard = cluster
                        .link_for(work)
                        .map(|link| link.heard)
                        .unwrap_or_default();
                    let quiet = (work.waiting_since)
                        .map(|since| heard.clamp(since, since + BUSY_TIME) + ANSWER_TIME);
                    write_status(work, status, quiet.filter(|end| now < *end), &mut due)
                })
                // Last, so that patches which the API server refuses hold no status back.
                .or_else(|| add_patches(cluster, &work_name, work))
        });
        if let Some((task, work)) = task.zip(cluster.works.get_mut(&work_name))
            && !work.meta.written
        {
            // The cache may not show yet that the agent is at another replica: it may have heard of
            // a resume there, and it is not offline.
            let in_doubt = matches!(&task, Task::WriteWorkStatus(next) if duty == Duty::Leading
                || next.pauses.iter().any(|pause| !work.status.pauses.contains(pause)));
            due.add(
                Some(&work_name),
                &mut work.meta,
                task,
                &work.status.pauses,
                in_doubt.then_some(claim),
            );
        }
    }
    due.chores.sort_by_key(|chore| !chore.is_urgent);
    due
}

fn for_cluster(
    name: &str,
    cluster: &Cluster,
    role: Role<'_>,
    now: Timestamp,
    due: &mut Due,
) -> Option<Task> {
    let record = cluster
        .live_record()
        .filter(|record| !record.meta.written)?;
    match (&cluster.namespace, &cluster.namespace_problem) {
        (Some(_), _) => {}
        (None, Some((_, again))) if now < *again => due.wake_at(*again),
        (None, _) => return Some(Task::MakeNamespace),
    }
    if !record.labelled {
        return Some(Task::LabelCluster);
    }
    let mut lists = cluster.links.values().filter_map(|link| link.apis.as_ref());
    if let Some(apis) = lists.find(|apis| apis.unstored.is_some()) {
        return Some(Task::StoreApis(apis.clone()));
    }
    expiry(&record.meta, now, due).or_else(|| {
        let status = status::of_cluster(name, cluster, record, role, now);
        (status != record.status).then_some(Task::WriteClusterStatus(status))
    })
}

fn for_work(
    cluster: &Cluster,
    name: &str,
    work: &Work,
    now: Timestamp,
    due: &mut Due,
) -> Option<Task> {
    let others = || finalizer::without(&work.finalizers);
    let attached = cluster.live_record().is_some();
    let enrolled = cluster.instances().contains(&work.instance);
    if work.meta.deleting && work.has_finalizer() {
        if matches!(cluster.answer(name, work), Some(Answer::Forgotten)) {
            return Some(Task::SetFinalizers(others()));
        }
        if let Some(first) = cluster.instances().first().filter(|_| !enrolled) {
            return Some(Task::SetInstance((*first).clone()));
        }
        let in_doubt = !attached || cluster.namespace.as_ref().is_none_or(|n| n.terminating);
        let interval = if in_doubt { IN_DOUBT } else { RECHECK };
        match work.removal_checked.map(|checked| checked + interval) {
            Some(again) if now < again => due.wake_at(again),
            _ => return Some(Task::CheckRemoval(others())),
        }
    } else if work.has_finalizer() && !attached {
        return Some(Task::SetFinalizers(others()));
    } else if !work.has_finalizer() && !work.meta.deleting && enrolled {
        // No order is sent until it is there, so a deletion cannot get ahead of it.
        return Some(Task::SetFinalizers(finalizer::added(&work.finalizers)));
    }
    expiry(&work.meta, now, due)
}

/// The write moves the work's generation, which ends the answer that the patches came with.
fn add_patches(cluster: &Cluster, name: &str, work: &Work) -> Option<Task> {
    cluster.answer(name, work).filter(|_| !work.meta.deleting)?;
    let kept = &cluster.link_for(work)?.sent.get(name)?.kept;
    (!kept.is_empty() && work.spec.readable)
        .then(|| Task::AddPatches(patch::append(kept, work.spec.patched).collect()))
}

fn write_status(
    work: &Work,
    status: impl FnOnce() -> WorkStatus,
    quiet: Option<Timestamp>,
    due: &mut Due,
) -> Option<Task> {
    // Only an answer can add a pause, so there is no need to work the status out.
    if let Some(end) = quiet.filter(|_| work.status.pauses.is_empty()) {
        due.wake_at(end);
        return None;
    }
    let status = status();
    if work.is_let_go() || status == work.whole_status() {
        return None;
    }
    match quiet {
        // A resume or a removal waits for this write, so it is not put off.
        Some(end) if status.pauses == work.status.pauses => {
            due.wake_at(end);
            None
        }
        _ => Some(Task::WriteWorkStatus(status)),
    }
}

fn expiry(meta: &Meta, now: Timestamp, due: &mut Due) -> Option<Task> {
    let end = meta.pause_ends?;
    if now < end {
        due.wake_at(end);
    }
    (now >= end).then_some(Task::ClearExpiredPause)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::fixtures::{LEADER, NOW, app, cluster, link},
        orders,
    };

    fn work_task(cluster: &mut Cluster, now: Timestamp) -> Option<Task> {
        cluster.touch_all();
        app(cluster).meta.written = false;
        let chores = due("edge-1", cluster, LEADER, now).chores;
        chores
            .into_iter()
            .find(|chore| chore.work.is_some())
            .map(|chore| chore.task)
    }

    #[test]
    fn a_quick_agent_saves_the_waiting_status() {
        let mut cluster = cluster();
        assert_eq!(work_task(&mut cluster, NOW), None);
        let late = work_task(&mut cluster, NOW + ANSWER_TIME);
        assert!(matches!(late, Some(Task::WriteWorkStatus(_))));
    }

    #[test]
    fn the_finalizer_holds_until_the_agent_has_forgotten_the_work() {
        let mut cluster = cluster();
        app(&mut cluster)
            .finalizers
            .push("example.com/other".into());
        let others = vec!["example.com/other".to_owned()];
        app(&mut cluster).meta.deleting = true;
        assert_eq!(
            work_task(&mut cluster, NOW),
            Some(Task::CheckRemoval(others.clone()))
        );

        app(&mut cluster).removal_checked = Some(NOW);
        orders::plan(&mut cluster, &Instance::default(), NOW);
        assert_eq!(work_task(&mut cluster, NOW), None);
        let sent = link(&mut cluster).sent.get_mut("app").unwrap();
        sent.answer = Some(Answer::Forgotten);
        assert_eq!(
            work_task(&mut cluster, NOW),
            Some(Task::SetFinalizers(others))
        );
    }

    #[test]
    fn a_deleted_cluster_strands_no_finalizer() {
        let mut cluster = cluster();
        (cluster.record, cluster.links) = (None, [].into());
        assert_eq!(
            work_task(&mut cluster, NOW),
            Some(Task::SetFinalizers(vec![]))
        );
    }
}
