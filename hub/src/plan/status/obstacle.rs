//! What can keep orders from an agent, and the conditions that say so.

use pennant_api::{
    Reason,
    condition::{Condition, ConditionStatus, PAUSED, READY, RECONCILING, STALLED},
    instance,
    instance::Instance,
    limits,
};

use crate::{
    model::{Cluster, Work},
    plan::identity,
};

/// What stands between the hub and a cluster's agent.
pub struct Obstacle {
    pub reason: Reason,
    pub message: String,
    /// Whether it takes a person to clear it.
    pub stalls: bool,
}

/// What keeps every agent away.
pub fn cluster_obstacle(name: &str, cluster: &Cluster) -> Option<Obstacle> {
    let (reason, message, stalls) = match (cluster.live_managed(), &cluster.namespace_problem) {
        (None, _) => (
            Reason::NoCluster,
            format!("there is no ManagedCluster {name}; run `pennant token create {name}`"),
            true,
        ),
        (_, Some((problem, _))) => (Reason::NoNamespace, problem.clone(), true),
        (Some(managed), _) if managed.spec.enrolled_keys.is_empty() => (
            Reason::NotEnrolled,
            match &managed.status.refused_at {
                Some(since) => format!(
                    "the hub has refused its agent since {since}, as its key is not enrolled; run `pennant cluster join {name}`, or give it a token from `pennant token create {name}`"
                ),
                None => format!(
                    "no agent has joined; start one with a token from `pennant token create {name}`"
                ),
            },
            false,
        ),
        _ => return None,
    };
    Some(Obstacle {
        reason,
        message,
        stalls,
    })
}

pub fn identity_conflict(name: &str, cluster: &Cluster, instance: &Instance) -> Option<Obstacle> {
    cluster.conflict(instance).map(|_| Obstacle {
        reason: Reason::IdentityConflict,
        message: identity::conflict_message(name),
        stalls: true,
    })
}

/// `Paused` for what is paused, while the agent that acknowledged that may not be the only one.
pub fn unsafe_pause(conflict: &Obstacle) -> Condition {
    Condition::new(
        PAUSED,
        ConditionStatus::Unknown,
        conflict.reason.clone(),
        "two agents may have its identity, so it is not safe to edit",
    )
}

pub fn offline(name: &str, instance: &Instance) -> Obstacle {
    Obstacle {
        reason: Reason::AgentOffline,
        message: match instance.label() {
            Some(instance) => format!("the instance {instance} of {name} is offline"),
            None => format!("the agent of {name} is offline"),
        },
        stalls: false,
    }
}

/// What keeps a work from its own instance, or its instance's answer from the hub.
pub fn delivery_obstacle(
    cluster_name: &str,
    cluster: &Cluster,
    name: &str,
    work: &Work,
) -> Obstacle {
    let instances = cluster.instances();
    let (reason, message, stalls) = match cluster
        .connection_for(work)
        .map(|connection| &connection.sent)
    {
        None if instances.contains(&work.instance) => return offline(cluster_name, &work.instance),
        None => {
            let all: Vec<String> = instances.iter().map(ToString::to_string).collect();
            let message = format!(
                "no agent has joined as the instance {}, which the label {} picks; {cluster_name} has: {}",
                work.instance,
                instance::LABEL,
                all.join(", ")
            );
            (Reason::NoSuchInstance, message, true)
        }
        Some(sent) if sent.len() >= limits::CLUSTER_WORKS && !sent.contains_key(name) => (
            Reason::TooManyWorks,
            format!("a cluster takes at most {} works", limits::CLUSTER_WORKS),
            true,
        ),
        Some(_) => (
            Reason::Delivering,
            "waiting for the agent's report".to_owned(),
            false,
        ),
    };
    Obstacle {
        reason,
        message,
        stalls,
    }
}

/// Ready, Reconciling and Stalled for something that an obstacle holds back.
pub fn blocked_conditions(obstacle: &Obstacle) -> [Condition; 3] {
    let because =
        |kind, status| Condition::new(kind, status, obstacle.reason.clone(), &obstacle.message);
    let not = |kind| Condition::new(kind, false, obstacle.reason.clone(), "");
    match obstacle.stalls {
        true => [
            because(READY, false),
            not(RECONCILING),
            because(STALLED, true),
        ],
        false => [
            because(READY, false),
            because(RECONCILING, true),
            not(STALLED),
        ],
    }
}
