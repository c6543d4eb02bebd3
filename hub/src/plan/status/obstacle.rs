//! What can keep orders from an agent, and the conditions that say so.

use pennant_api::{
    Problem, Reason,
    condition::{Condition, ConditionStatus, PAUSED, READY, RECONCILING, STALLED},
    instance::{self, Instance},
    limits,
};

use crate::{
    model::{Cluster, Work},
    plan::identity,
};

pub struct Obstacle {
    pub problem: Problem,
    /// Whether a person has to act to clear the obstacle.
    pub stalls: bool,
}

impl Obstacle {
    pub fn stalling(reason: Reason, message: impl Into<String>) -> Self {
        let problem = Problem::new(reason, message);
        Self {
            problem,
            stalls: true,
        }
    }

    fn waiting(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            stalls: false,
            ..Self::stalling(reason, message)
        }
    }

    /// Returns Ready, Reconciling and Stalled for the work or cluster that is blocked.
    pub fn conditions(&self) -> [Condition; 3] {
        let Problem { reason, message } = &self.problem;
        let only_if = |kind, holds| {
            Condition::new(
                kind,
                holds,
                reason.clone(),
                if holds { message } else { "" },
            )
        };
        [
            Condition::new(READY, false, reason.clone(), message),
            only_if(RECONCILING, !self.stalls),
            only_if(STALLED, self.stalls),
        ]
    }
}

/// Returns an obstacle that blocks all of the cluster's agents.
pub fn cluster_obstacle(name: &str, cluster: &Cluster) -> Option<Obstacle> {
    let Some(managed) = cluster.live_managed() else {
        let message =
            format!("there is no ManagedCluster {name}; run `pennant token create {name}`");
        return Some(Obstacle::stalling(Reason::NoCluster, message));
    };
    if let Some((problem, _)) = &cluster.namespace_problem {
        return Some(Obstacle::stalling(Reason::NoNamespace, problem));
    }
    let message = match &managed.status.refused_at {
        _ if !managed.spec.enrolled_keys.is_empty() => return None,
        Some(since) => format!(
            "the hub has refused its agent since {since}, as its key is not enrolled; run `pennant cluster join {name}`, or give it a token from `pennant token create {name}`"
        ),
        None => format!(
            "no agent has joined; start one with a token from `pennant token create {name}`"
        ),
    };
    Some(Obstacle::waiting(Reason::NotEnrolled, message))
}

pub fn identity_conflict(name: &str, cluster: &Cluster, instance: &Instance) -> Option<Obstacle> {
    let conflict = cluster.conflict(instance);
    conflict.map(|_| Obstacle::stalling(Reason::IdentityConflict, identity::conflict_message(name)))
}

/// Returns `Paused=Unknown`, since a second agent may not have acknowledged the pause.
pub fn unsafe_pause(conflict: &Obstacle) -> Condition {
    let reason = conflict.problem.reason.clone();
    let message = "two agents may have its identity, so it is not safe to edit";
    Condition::new(PAUSED, ConditionStatus::Unknown, reason, message)
}

pub fn offline(name: &str, instance: &Instance) -> Obstacle {
    let message = match instance.label() {
        Some(instance) => format!("the instance {instance} of {name} is offline"),
        None => format!("the agent of {name} is offline"),
    };
    Obstacle::waiting(Reason::AgentOffline, message)
}

/// Returns why a work has not reached its instance, or the instance has not reported on it.
pub fn delivery_obstacle(
    cluster_name: &str,
    cluster: &Cluster,
    name: &str,
    work: &Work,
) -> Obstacle {
    let instances = cluster.instances();
    match cluster.connection_for(work).map(|it| &it.sent) {
        None if instances.contains(&work.instance) => offline(cluster_name, &work.instance),
        None => {
            let all: Vec<String> = instances.iter().map(ToString::to_string).collect();
            let message = format!(
                "no agent has joined as the instance {}, which the label {} picks; {cluster_name} has: {}",
                work.instance,
                instance::LABEL,
                all.join(", ")
            );
            Obstacle::stalling(Reason::NoSuchInstance, message)
        }
        Some(sent) if sent.len() >= limits::CLUSTER_WORKS && !sent.contains_key(name) => {
            let message = format!("a cluster takes at most {} works", limits::CLUSTER_WORKS);
            Obstacle::stalling(Reason::TooManyWorks, message)
        }
        Some(_) => Obstacle::waiting(Reason::Delivering, "waiting for the agent's report"),
    }
}
