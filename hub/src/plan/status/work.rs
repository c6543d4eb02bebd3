//! The status that a ManifestWork should have.

use jiff::Timestamp;
use pennant_api::{
    Reason,
    condition::{
        self, APPLIED, Condition, ConditionStatus, DRIFTED, PAUSED, READY, RECONCILING, STALLED,
    },
    pause::Pause,
    status::WorkStatus,
};

use super::{
    obstacle::{Obstacle, cluster_obstacle, delivery_obstacle, identity_conflict, unsafe_pause},
    paused::paused_condition,
};
use crate::model::{AgentReport, Cluster, Work};

/// The stalls that the hub sets, and so has to clear without a report from the agent.
const HUB_STALLS: [Reason; 5] = [
    Reason::NoCluster,
    Reason::NoNamespace,
    Reason::NoSuchInstance,
    Reason::DependencyMissing,
    Reason::IdentityConflict,
];

pub fn of_work(
    cluster_name: &str,
    cluster: &Cluster,
    name: &str,
    work: &Work,
    now: Timestamp,
) -> WorkStatus {
    let report = cluster.report(name, work).and_then(AgentReport::status);
    let report = report.as_ref();
    let mut status = report.cloned().unwrap_or_else(|| work.full_status());
    let current = work.is_described_by(&status);
    let unfinished = condition::find_true(&status.conditions, RECONCILING).is_some()
        || condition::find(&status.conditions, APPLIED)
            .is_some_and(|c| c.reason == Reason::Pending)
        || condition::find_true(&status.conditions, STALLED)
            .is_some_and(|c| HUB_STALLS.contains(&c.reason));
    let conflict = || identity_conflict(cluster_name, cluster, &work.instance);
    let obstacle = cluster_obstacle(cluster_name, cluster)
        .or_else(conflict)
        .unwrap_or_else(|| delivery_obstacle(cluster_name, cluster, name, work));
    if !current {
        let unknown = |kind| Condition::new(kind, ConditionStatus::Unknown, Reason::Pending, "");
        status.conditions = vec![unknown(APPLIED), unknown(DRIFTED)];
    }
    // A finished work keeps its status when the agent disconnects, so that a flapping connection
    // costs no writes. The ManagedCluster shows that the agent is offline.
    if !current || (unfinished && report.is_none()) || obstacle.stalls {
        for blocked in obstacle.conditions() {
            condition::set(&mut status.conditions, blocked);
        }
    }

    let awaits_dependency = condition::find(&status.conditions, READY)
        .is_some_and(|ready| ready.reason == Reason::DependencyNotReady);
    if let Some(missing) = work
        .missing
        .as_ref()
        .filter(|it| awaits_dependency && it.stalls_at() <= now)
    {
        let obstacle = Obstacle::stalling(Reason::DependencyMissing, missing.message());
        for blocked in obstacle.conditions() {
            condition::set(&mut status.conditions, blocked);
        }
    }

    keep_stall_through_pause(&mut status, work);

    let was_resuming = condition::find(&report.unwrap_or(&work.status).conditions, PAUSED)
        .is_some_and(|c| c.reason == Reason::Resuming);
    set_paused(
        &mut status,
        cluster,
        name,
        work,
        conflict(),
        was_resuming,
        now,
    );

    status.observed_generation = work.meta.generation;
    status.instance = work.instance.clone();
    status.fit(work.spec.bytes);
    condition::set_times_and_generation(
        &mut status.conditions,
        &work.status.conditions,
        work.meta.generation,
        now,
    );
    status
}

/// A paused agent no longer tries the change that failed, so it reports only that the change waits.
fn keep_stall_through_pause(status: &mut WorkStatus, work: &Work) {
    let waits = condition::find_true(&status.conditions, PAUSED).is_some()
        && condition::find(&status.conditions, READY).is_some_and(|it| it.reason == Reason::Paused);
    // The agent goes on reporting health, which an edit under the pause may mend.
    let stall = condition::find_true(&work.status.conditions, STALLED)
        .filter(|it| it.reason != Reason::Unhealthy && !HUB_STALLS.contains(&it.reason));
    if let Some(stall) = stall.filter(|_| waits && work.is_described_by(&work.status)) {
        for kept in Obstacle::stalling(stall.reason.clone(), &stall.message).conditions() {
            condition::set(&mut status.conditions, kept);
        }
    }
}

/// Keeps the reported pauses that still hold, and sets `Paused` from them.
fn set_paused(
    status: &mut WorkStatus,
    cluster: &Cluster,
    name: &str,
    work: &Work,
    conflict: Option<Obstacle>,
    was_resuming: bool,
    now: Timestamp,
) {
    let in_force: Vec<&Pause> = cluster
        .pauses(name, work)
        .filter(|p| p.in_force(now))
        .collect();
    let reported = status.pauses.len();
    status.pauses.retain(|pause| {
        !work.meta.deleting
            && if pause.scope.is_on_hub() {
                in_force.contains(&pause) && conflict.is_none()
            } else {
                pause.in_force(now)
            }
    });
    let resuming = status.pauses.len() < reported || was_resuming;
    let mut paused = paused_condition(&status.pauses, &in_force, resuming, work.meta.deleting);
    // A pause on the managed cluster can be lifted there without the hub hearing of it.
    if paused.status == ConditionStatus::True
        && cluster.connection_for(work).is_none()
        && !status.pauses.iter().any(|pause| pause.scope.is_on_hub())
    {
        let message = format!(
            "the agent is offline; when last heard, it was {}",
            paused.message
        );
        paused = Condition::new(
            PAUSED,
            ConditionStatus::Unknown,
            Reason::AgentOffline,
            message,
        );
    }
    if let Some(conflict) = conflict.filter(|_| paused.status != ConditionStatus::False) {
        paused = unsafe_pause(&conflict);
    }
    condition::set(&mut status.conditions, paused);
}

#[cfg(test)]
mod tests {
    use pennant_api::{instance::Instance, pause::Scope};

    use super::*;
    use crate::{
        election::ownership::LEADER,
        model::fixtures::{NOW, app, cluster, connection, join, pause},
        plan::{delivery, status::cluster::of_cluster},
    };

    fn send(cluster: &mut Cluster) {
        cluster.replan(None);
        delivery::plan(cluster, &Instance::default(), NOW);
    }

    /// Sends what is due, and has the agent answer Ready with these pauses.
    fn answer(cluster: &mut Cluster, pauses: Vec<Pause>) {
        send(cluster);
        let report = WorkStatus {
            observed_generation: app(cluster).meta.generation,
            conditions: vec![Condition::new(READY, true, Reason::Ready, "")],
            pauses,
            ..WorkStatus::default()
        };
        let sent = connection(cluster).sent.get_mut("app").unwrap();
        sent.report = Some(AgentReport::of(&report));
    }

    /// Writes the work's status, and returns one of its conditions.
    fn write(cluster: &mut Cluster, kind: &str) -> (ConditionStatus, Reason) {
        let status = of_work("edge-1", cluster, "app", &cluster.works["app"], NOW);
        let found = condition::find(&status.conditions, kind).unwrap().clone();
        assert_eq!(found.observed_generation, app(cluster).meta.generation);
        app(cluster).status = status;
        (found.status, found.reason)
    }

    #[test]
    fn an_old_report_does_not_pass_for_a_new_generation() {
        let mut cluster = cluster();
        answer(&mut cluster, vec![]);
        assert_eq!(write(&mut cluster, READY).0, ConditionStatus::True);
        app(&mut cluster).meta.generation = 2;
        assert_eq!(
            write(&mut cluster, READY),
            (ConditionStatus::False, Reason::Delivering)
        );
        cluster.connections.clear();
        assert_eq!(
            write(&mut cluster, RECONCILING),
            (ConditionStatus::True, Reason::AgentOffline)
        );
    }

    #[test]
    fn a_finished_work_is_not_rewritten_when_the_agent_goes_away() {
        let mut cluster = cluster();
        answer(&mut cluster, vec![]);
        write(&mut cluster, READY);
        let before = app(&mut cluster).status.clone();
        cluster.connections.clear();
        write(&mut cluster, READY);
        assert_eq!(app(&mut cluster).status, before);
    }

    #[test]
    fn the_first_acknowledgement_does_not_pass_for_the_second_pause() {
        let mut cluster = cluster();
        let paused = pause(Scope::ManifestWork, "true");
        app(&mut cluster).meta.pause = Some(paused.clone());
        assert_eq!(write(&mut cluster, PAUSED).0, ConditionStatus::Unknown);
        answer(&mut cluster, vec![paused.clone()]);
        assert_eq!(write(&mut cluster, PAUSED).0, ConditionStatus::True);

        app(&mut cluster).meta.pause = None;
        assert_eq!(
            write(&mut cluster, PAUSED),
            (ConditionStatus::False, Reason::Resuming)
        );
        send(&mut cluster);
        assert_eq!(
            write(&mut cluster, PAUSED),
            (ConditionStatus::False, Reason::Resuming)
        );

        app(&mut cluster).meta.pause = Some(paused.clone());
        assert_eq!(write(&mut cluster, PAUSED).0, ConditionStatus::Unknown);
        send(&mut cluster);
        assert_eq!(write(&mut cluster, PAUSED).0, ConditionStatus::Unknown);
        answer(&mut cluster, vec![paused]);
        assert_eq!(write(&mut cluster, PAUSED).0, ConditionStatus::True);
    }

    #[test]
    fn a_local_pause_is_not_vouched_for_while_the_agent_is_offline() {
        let mut cluster = cluster();
        answer(&mut cluster, vec![pause(Scope::AppliedWork, "true")]);
        assert_eq!(write(&mut cluster, PAUSED).0, ConditionStatus::True);
        cluster.connections.clear();
        assert_eq!(write(&mut cluster, PAUSED).0, ConditionStatus::Unknown);
    }

    #[test]
    fn the_hubs_own_stall_ends_with_its_cause() {
        let mut cluster = cluster();
        answer(&mut cluster, vec![]);
        write(&mut cluster, READY);
        cluster.connections.clear();
        let managed = cluster.managed.take();
        assert_eq!(
            write(&mut cluster, STALLED),
            (ConditionStatus::True, Reason::NoCluster)
        );
        cluster.managed = managed;
        assert_eq!(write(&mut cluster, STALLED).0, ConditionStatus::False);
    }

    #[test]
    fn a_work_that_moves_is_not_ready_and_one_that_nobody_takes_names_the_instances() {
        let mut cluster = cluster();
        answer(&mut cluster, vec![]);
        write(&mut cluster, READY);
        app(&mut cluster).instance = join(&mut cluster, "b");
        assert_eq!(
            write(&mut cluster, READY),
            (ConditionStatus::False, Reason::Delivering)
        );
        app(&mut cluster).instance = "c".parse().unwrap();
        assert_eq!(
            write(&mut cluster, STALLED),
            (ConditionStatus::True, Reason::NoSuchInstance)
        );
        let stalled = condition::find(&cluster.works["app"].status.conditions, STALLED).unwrap();
        assert!(
            stalled.message.contains("edge-1 has: default, b"),
            "{}",
            stalled.message
        );
        let c = join(&mut cluster, "c");
        cluster.connections.remove(&c);
        assert_eq!(
            write(&mut cluster, STALLED),
            (ConditionStatus::False, Reason::AgentOffline)
        );
    }

    #[test]
    fn a_cluster_is_paused_once_every_work_is() {
        let mut cluster = cluster();
        let paused = pause(Scope::ManagedCluster, "true");
        cluster.managed.as_mut().unwrap().meta.pause = Some(paused.clone());
        let state = |cluster: &Cluster| {
            let status = of_cluster(
                "edge-1",
                cluster,
                cluster.managed.as_ref().unwrap(),
                LEADER,
                NOW,
            );
            condition::find(&status.conditions, PAUSED).unwrap().status
        };
        assert_eq!(state(&cluster), ConditionStatus::Unknown);
        answer(&mut cluster, vec![paused]);
        write(&mut cluster, PAUSED);
        assert_eq!(state(&cluster), ConditionStatus::True);
    }
}
