//! The status that a cluster should have. Pure.
//!
//! Several replicas may serve a cluster's instances, and all write its status. So each changes only
//! the instance entries that it owns, and derives the other fields from the entries alone.

use std::collections::BTreeSet;

use jiff::Timestamp;
use pennant_api::{
    Reason,
    cluster::{ClusterStatus, InstanceStatus},
    condition::{self, CONNECTED, Condition, READY, RECONCILING, STALLED},
    instance::Instance,
    pause::Pause,
};

use super::{
    obstacle::{Obstacle, cluster_obstacle, identity_conflict, offline, unsafe_pause},
    paused::paused_condition,
};
use crate::{
    election::{Ownership, Role},
    model::{AgentReport, CachedCluster, Cluster},
    plan::delivery,
};

const MAX_ORPHANS: usize = 200;

pub fn of_cluster(
    name: &str,
    cluster: &Cluster,
    managed: &CachedCluster,
    role: Role<'_>,
    now: Timestamp,
) -> ClusterStatus {
    let mut status = managed.status.clone();
    status.instances = (managed.spec.instances().into_iter())
        .map(|instance| instance_status(cluster, managed, instance, role, now))
        .collect();
    let first = status.instances.iter().find(|entry| entry.connected);
    let connected = first.is_some();
    if let Some(entry) = first {
        status.agent_version.clone_from(&entry.agent_version);
        let connection = cluster.connections.get(&entry.name);
        if let Some(apis) = connection
            .and_then(|connection| connection.apis.as_ref().filter(|it| it.unstored.is_none()))
        {
            status
                .kubernetes_version
                .clone_from(&apis.kubernetes_version);
            status.apis_digest = apis.address.to_string();
        }
        let orphans: BTreeSet<&String> = status
            .instances
            .iter()
            .flat_map(|it| &it.orphaned_works)
            .collect();
        status.orphaned_works = orphans.into_iter().take(MAX_ORPHANS).cloned().collect();
    }

    let absent = status.instances.iter().find(|entry| !entry.connected);
    let conflict = || {
        (status.instances.iter()).find_map(|entry| identity_conflict(name, cluster, &entry.name))
    };
    let obstacle = cluster_obstacle(name, cluster)
        .or_else(conflict)
        .or_else(|| Some(offline(name, &absent?.name)));
    let conflict = conflict();
    status
        .refused_at
        .take_if(|_| !managed.spec.enrolled_keys.is_empty());
    let reason = obstacle
        .as_ref()
        .map_or(Reason::Connected, |it| it.problem.reason.clone());
    let why = if connected {
        Reason::Connected
    } else {
        reason.clone()
    };
    status.conditions = vec![Condition::new(CONNECTED, connected, why, "")];
    status.conditions.extend(match &obstacle {
        Some(obstacle) => obstacle.conditions(),
        None => [(READY, true), (RECONCILING, false), (STALLED, false)]
            .map(|(kind, holds)| Condition::new(kind, holds, reason.clone(), "")),
    });

    set_paused(&mut status, cluster, managed, conflict, now);
    status.observed_generation = managed.meta.generation;
    condition::set_times_and_generation(
        &mut status.conditions,
        &managed.status.conditions,
        managed.meta.generation,
        now,
    );
    status
}

/// A cluster's pause is acknowledged once each of its works has acknowledged it.
fn set_paused(
    status: &mut ClusterStatus,
    cluster: &Cluster,
    managed: &CachedCluster,
    conflict: Option<Obstacle>,
    now: Timestamp,
) {
    let connected = status.instances.iter().any(|entry| entry.connected);
    let in_force = Vec::from_iter(managed.meta.pause_in_force(now));
    // A newer work gets the pause with its first order, so an acknowledged pause stays so.
    let acknowledged = |pause: &&&Pause| {
        let mut works = cluster
            .works
            .values()
            .filter(|work| work.has_finalizer() && !work.meta.deleting);
        managed.status.pauses.contains(pause)
            || (connected && works.all(|work| work.status.pauses.contains(pause)))
    };
    let stopping = in_force
        .iter()
        .filter(|pause| !pause.is_render_only() && conflict.is_none());
    status.pauses = stopping
        .filter(acknowledged)
        .map(|&pause| pause.clone())
        .collect();
    let paused = paused_condition(&status.pauses, &in_force, false, false);
    let conflict = conflict.filter(|_| paused.status != false.into());
    status
        .conditions
        .push(conflict.map_or(paused, |it| unsafe_pause(&it)));
}

fn instance_status(
    cluster: &Cluster,
    managed: &CachedCluster,
    instance: &Instance,
    role: Role<'_>,
    now: Timestamp,
) -> InstanceStatus {
    let stored = managed.status.instance(instance);
    let mut entry = stored.cloned().unwrap_or_default();
    entry.name = instance.clone();
    if role.ownership(cluster, instance) == Ownership::NotOwned {
        return entry;
    }
    let connection = cluster.connections.get(instance);
    if std::mem::replace(&mut entry.connected, connection.is_some()) != connection.is_some()
        || entry.since.is_none()
    {
        entry.since = Some(format!("{now:.0}"));
    }
    entry.stream.take_if(|_| connection.is_none());
    if let Some(connection) = connection {
        entry.agent_version.clone_from(&connection.agent_version);
        // This runs on every change, so it looks up only the orders that match no work.
        let kept = (connection.sent.iter()).filter(|(_, sent)| {
            sent.work.is_none() && !matches!(sent.report, Some(AgentReport::Forgotten))
        });
        let orphans = kept
            .map(|(name, _)| name)
            .filter(|name| delivery::is_orphan(cluster, name));
        entry.orphaned_works = orphans.take(MAX_ORPHANS).cloned().collect();
    }
    entry
}

#[cfg(test)]
mod tests {
    use pennant_api::condition::ConditionStatus;

    use super::*;
    use crate::{
        election::ownership::LEADER,
        model::fixtures::{NOW, claim, cluster, join},
    };

    fn write(cluster: &mut Cluster, role: Role<'_>) -> ClusterStatus {
        let status = of_cluster(
            "edge-1",
            cluster,
            cluster.managed.as_ref().unwrap(),
            role,
            NOW,
        );
        cluster.managed.as_mut().unwrap().status = status.clone();
        status
    }

    #[test]
    fn two_replicas_agree_on_a_cluster_whose_instances_they_share() {
        let mut cluster = cluster();
        let (b, other) = (
            join(&mut cluster, "b"),
            Role {
                replica: "other",
                leads: false,
            },
        );
        claim(&mut cluster, "b", other.replica, 0);
        let mut elsewhere = cluster.connections.split_off(&b);
        let statuses = |status: &ClusterStatus| {
            [CONNECTED, READY].map(|kind| condition::find(&status.conditions, kind).unwrap().status)
        };
        assert_eq!(
            statuses(&write(&mut cluster, LEADER)),
            [ConditionStatus::True, ConditionStatus::False]
        );

        std::mem::swap(&mut cluster.connections, &mut elsewhere);
        let both = write(&mut cluster, other);
        assert_eq!(
            statuses(&both),
            [ConditionStatus::True, ConditionStatus::True]
        );
        std::mem::swap(&mut cluster.connections, &mut elsewhere);
        assert_eq!(write(&mut cluster, LEADER), both);
    }
}
