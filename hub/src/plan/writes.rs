//! What the hub has to write next for one cluster. Pure.
//!
//! An object gets one write at a time, guarded by its resourceVersion. The watch then shows the
//! result, and the next write follows from that.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    addon::Revision,
    cluster::{ClusterStatus, Stream},
    finalizer,
    instance::Instance,
    pause::Pause,
    status::WorkStatus,
};
use pennant_manifest::patch;
use serde_json::Value;

use super::status;
use crate::{
    election::{Ownership, Role},
    model::{Addon, AgentReport, ApiList, Cluster, Meta, Work},
};

/// How long an agent gets to report before the hub writes a waiting status.
const REPORT_TIME: SignedDuration = SignedDuration::from_secs(2);
/// How much longer an agent gets while it keeps reporting on other works.
const BUSY_TIME: SignedDuration = SignedDuration::from_secs(60);
/// How often a deletion is rechecked while its cluster or namespace may be going too.
const DETACH_RECHECK: SignedDuration = SignedDuration::from_secs(1);
/// How often a deletion that has not finished is checked again.
const RECHECK: SignedDuration = SignedDuration::from_secs(15);

#[derive(Debug, PartialEq)]
pub enum WriteOp {
    MakeNamespace,
    LabelCluster,
    StoreApis(ApiList),
    WriteClusterStatus(ClusterStatus),
    WriteWorkStatus(WorkStatus),
    SetFinalizers(Vec<String>),
    /// Reassigns a deleted work whose own instance has not joined, and so cannot remove it.
    SetInstance(Instance),
    /// Runs the deletion guard. Holds the finalizers that remain if the work is only detached.
    CheckRemoval(Vec<String>),
    ClearExpiredPause,
    /// Adds patches that were made on the cluster. It holds JSON Patch operations.
    AddPatches(Vec<Value>),
}

/// An instance, and its stream if it has one.
pub type InstanceClaim = (Instance, Option<Stream>);

#[derive(Debug)]
pub struct PendingWrite {
    /// The work to write to, or `None` for the ManagedCluster.
    pub work: Option<String>,
    pub version: u64,
    /// A claim on the work's instance that an uncached read must confirm before the write.
    pub required_claim: Option<InstanceClaim>,
    /// The write acknowledges a pause or a resume.
    pub is_urgent: bool,
    pub op: WriteOp,
}

#[derive(Default)]
pub struct WritePlan {
    pub writes: Vec<PendingWrite>,
    /// When to plan all writes again, even if nothing changes.
    pub wake: Option<Timestamp>,
}

impl WritePlan {
    fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    fn add(
        &mut self,
        work: Option<&str>,
        meta: &mut Meta,
        op: WriteOp,
        stored: &[Pause],
        required_claim: Option<InstanceClaim>,
    ) {
        let mut is_urgent = false;
        match &op {
            WriteOp::WriteClusterStatus(ClusterStatus { pauses, .. })
            | WriteOp::WriteWorkStatus(WorkStatus { pauses, .. }) => {
                is_urgent = pauses != stored;
                meta.acknowledging.retain(|pause| !pauses.contains(pause));
                meta.acknowledging.extend_from_slice(pauses);
            }
            _ => {}
        }
        meta.written = true;
        self.writes.push(PendingWrite {
            work: work.map(str::to_owned),
            version: meta.version,
            required_claim,
            is_urgent,
            op,
        });
    }
}

/// Returns the due writes that this replica owns, and marks their objects as written.
pub fn plan_writes(
    name: &str,
    cluster: &mut Cluster,
    role: Role<'_>,
    addon: impl Fn(&str) -> Option<Arc<Addon>>,
    now: Timestamp,
) -> WritePlan {
    let mut plan = WritePlan::default();
    if role
        .ownerships(cluster)
        .iter()
        .any(|it| *it != Ownership::NotOwned)
        && let Some(op) = cluster_op(name, cluster, role, now, &mut plan)
        && let Some(managed) = &mut cluster.managed
    {
        plan.add(None, &mut managed.meta, op, &managed.status.pauses, None);
    }
    for work_name in std::mem::take(&mut cluster.dirty) {
        let addon = addon(&work_name);
        let revisions = addon.as_ref().map_or(&[][..], |it| &it.status.revisions);
        plan_work(name, cluster, &work_name, revisions, role, now, &mut plan);
    }
    plan.writes.sort_by_key(|write| !write.is_urgent);
    plan
}

/// Adds the next write to one work, if that is this replica's to make.
fn plan_work(
    name: &str,
    cluster: &mut Cluster,
    work_name: &str,
    revisions: &[Revision],
    role: Role<'_>,
    now: Timestamp,
    plan: &mut WritePlan,
) {
    let Some(work) = cluster.works.get(work_name) else {
        return;
    };
    let ownership = role.ownership(cluster, &work.instance);
    if matches!(ownership, Ownership::NotOwned | Ownership::Disconnected) {
        return;
    }
    let claim = (
        work.instance.clone(),
        cluster.stream(&work.instance).cloned(),
    );
    let waits = ownership == Ownership::Serving && cluster.report(work_name, work).is_none();
    if let Some(work) = cluster.works.get_mut(work_name) {
        work.waiting_since = waits.then(|| work.waiting_since.unwrap_or(now));
    }
    let op = (cluster.works.get(work_name)).and_then(|work| {
        let status = || {
            let status = status::of_work(name, cluster, work_name, work, now);
            let applied = status::applied_version(work, &status, revisions);
            WorkStatus { applied, ..status }
        };
        metadata_op(cluster, work_name, work, now, plan)
            .or_else(|| {
                let last_report_at = cluster.connection_for(work).map(|it| it.last_report_at);
                let last_report_at = last_report_at.unwrap_or_default();
                let defer_until = (work.waiting_since)
                    .map(|since| last_report_at.clamp(since, since + BUSY_TIME) + REPORT_TIME);
                status_op(work, status, defer_until.filter(|end| now < *end), plan)
            })
            // Patches come last, so that refused patches cannot block status writes.
            .or_else(|| patches_op(cluster, work_name, work))
    });
    if let Some((op, work)) = op.zip(cluster.works.get_mut(work_name))
        && !work.meta.written
    {
        // The agent may have moved to another replica without the cache showing it. It would then
        // not be offline, and may have been told to resume.
        let needs_claim = matches!(&op, WriteOp::WriteWorkStatus(next) if ownership == Ownership::Unserved
                || next.pauses.iter().any(|pause| !work.status.pauses.contains(pause)));
        plan.add(
            Some(work_name),
            &mut work.meta,
            op,
            &work.status.pauses,
            needs_claim.then_some(claim),
        );
    }
}

fn cluster_op(
    name: &str,
    cluster: &Cluster,
    role: Role<'_>,
    now: Timestamp,
    plan: &mut WritePlan,
) -> Option<WriteOp> {
    let managed = cluster.live_managed().filter(|it| !it.meta.written)?;
    match (&cluster.namespace, &cluster.namespace_problem) {
        (Some(_), _) => {}
        (None, Some((_, again))) if now < *again => plan.wake_at(*again),
        (None, _) => return Some(WriteOp::MakeNamespace),
    }
    if !managed.labelled {
        return Some(WriteOp::LabelCluster);
    }
    let mut lists = cluster
        .connections
        .values()
        .filter_map(|it| it.apis.as_ref());
    if let Some(apis) = lists.find(|apis| apis.unstored.is_some()) {
        return Some(WriteOp::StoreApis(apis.clone()));
    }
    expired_pause_op(&managed.meta, now, plan).or_else(|| {
        let status = status::of_cluster(name, cluster, managed, role, now);
        (status != managed.status).then_some(WriteOp::WriteClusterStatus(status))
    })
}

fn metadata_op(
    cluster: &Cluster,
    name: &str,
    work: &Work,
    now: Timestamp,
    plan: &mut WritePlan,
) -> Option<WriteOp> {
    let others = || finalizer::without(&work.finalizers);
    let attached = cluster.live_managed().is_some();
    let enrolled = cluster.instances().contains(&work.instance);
    if work.meta.deleting && work.has_finalizer() {
        if matches!(cluster.report(name, work), Some(AgentReport::Forgotten)) {
            return Some(WriteOp::SetFinalizers(others()));
        }
        if let Some(first) = cluster.instances().first().filter(|_| !enrolled) {
            return Some(WriteOp::SetInstance((*first).clone()));
        }
        let may_detach = !attached || cluster.namespace.as_ref().is_none_or(|n| n.terminating);
        let interval = if may_detach { DETACH_RECHECK } else { RECHECK };
        match work.removal_checked.map(|checked| checked + interval) {
            Some(again) if now < again => plan.wake_at(again),
            _ => return Some(WriteOp::CheckRemoval(others())),
        }
    } else if work.has_finalizer() && !attached {
        return Some(WriteOp::SetFinalizers(others()));
    } else if !work.has_finalizer() && !work.meta.deleting && enrolled {
        // No order is sent before the finalizer is set, so a deletion cannot bypass the agent.
        return Some(WriteOp::SetFinalizers(finalizer::added(&work.finalizers)));
    }
    expired_pause_op(&work.meta, now, plan)
}

/// The write bumps the work's generation, which retires the report, so patches are added once.
fn patches_op(cluster: &Cluster, name: &str, work: &Work) -> Option<WriteOp> {
    cluster.report(name, work).filter(|_| !work.meta.deleting)?;
    let kept_patches = &cluster.connection_for(work)?.sent.get(name)?.kept_patches;
    (!kept_patches.is_empty() && work.spec.readable)
        .then(|| WriteOp::AddPatches(patch::append(kept_patches, work.spec.patched).collect()))
}

fn status_op(
    work: &Work,
    status: impl FnOnce() -> WorkStatus,
    defer_until: Option<Timestamp>,
    plan: &mut WritePlan,
) -> Option<WriteOp> {
    // Only a report can add a pause, so the status need not be computed yet.
    if let Some(end) = defer_until.filter(|_| work.status.pauses.is_empty()) {
        plan.wake_at(end);
        return None;
    }
    let status = status();
    if work.finalizer_removed() || status == work.full_status() {
        return None;
    }
    match defer_until {
        // A resume or a removal waits for this write, so it is not put off.
        Some(end) if status.pauses == work.status.pauses => {
            plan.wake_at(end);
            None
        }
        _ => Some(WriteOp::WriteWorkStatus(status)),
    }
}

fn expired_pause_op(meta: &Meta, now: Timestamp, plan: &mut WritePlan) -> Option<WriteOp> {
    let end = meta.pause_ends?;
    if now < end {
        plan.wake_at(end);
    }
    (now >= end).then_some(WriteOp::ClearExpiredPause)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        election::ownership::LEADER,
        model::fixtures::{NOW, app, cluster, connection},
        plan::delivery,
    };

    fn work_op(cluster: &mut Cluster, now: Timestamp) -> Option<WriteOp> {
        cluster.mark_all_dirty();
        app(cluster).meta.written = false;
        let writes = plan_writes("edge-1", cluster, LEADER, |_| None, now).writes;
        writes
            .into_iter()
            .find(|write| write.work.is_some())
            .map(|write| write.op)
    }

    #[test]
    fn a_quick_agent_saves_the_waiting_status() {
        let mut cluster = cluster();
        assert_eq!(work_op(&mut cluster, NOW), None);
        let late = work_op(&mut cluster, NOW + REPORT_TIME);
        assert!(matches!(late, Some(WriteOp::WriteWorkStatus(_))));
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
            work_op(&mut cluster, NOW),
            Some(WriteOp::CheckRemoval(others.clone()))
        );

        app(&mut cluster).removal_checked = Some(NOW);
        delivery::plan(&mut cluster, &Instance::default(), NOW);
        assert_eq!(work_op(&mut cluster, NOW), None);
        let sent = connection(&mut cluster).sent.get_mut("app").unwrap();
        sent.report = Some(AgentReport::Forgotten);
        assert_eq!(
            work_op(&mut cluster, NOW),
            Some(WriteOp::SetFinalizers(others))
        );
    }

    #[test]
    fn a_deleted_cluster_strands_no_finalizer() {
        let mut cluster = cluster();
        (cluster.managed, cluster.connections) = (None, [].into());
        assert_eq!(
            work_op(&mut cluster, NOW),
            Some(WriteOp::SetFinalizers(vec![]))
        );
    }
}
