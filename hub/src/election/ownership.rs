//! Which replica makes the writes for an agent instance and its works. Pure.
//!
//! The replica that serves an instance writes for it, since only that replica gets its reports. The
//! leader writes for the instances that no replica serves.

use pennant_api::instance::Instance;

use crate::model::Cluster;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    /// This replica has the stream.
    Serving,
    /// This replica's stream has ended, and it writes only that fact. It leaves the works to the
    /// leader, in case the agent has already connected to another replica.
    Disconnected,
    /// Nobody serves the instance, and this replica leads.
    Unserved,
    /// Another replica owns the instance, or is about to.
    NotOwned,
}

/// A replica's name, and whether it leads.
#[derive(Clone, Copy)]
pub struct Role<'a> {
    pub replica: &'a str,
    pub leads: bool,
}

impl Role<'_> {
    pub fn ownership(self, cluster: &Cluster, instance: &Instance) -> Ownership {
        let is_own = |replica: &str| replica == self.replica;
        match (cluster.stream(instance), cluster.connections.get(instance)) {
            (Some(claim), Some(connection))
                if is_own(&claim.replica) && claim.number == connection.number =>
            {
                Ownership::Serving
            }
            (_, Some(_)) => Ownership::NotOwned,
            (Some(claim), None)
                if is_own(&claim.replica) && !cluster.opening.contains(instance) =>
            {
                Ownership::Disconnected
            }
            (Some(claim), None) if cluster.stale_claims.get(instance) != Some(claim) => {
                Ownership::NotOwned
            }
            (_, None) if self.leads => Ownership::Unserved,
            (_, None) => Ownership::NotOwned,
        }
    }

    /// Returns each instance's ownership. A cluster with no instance counts as having the default.
    pub fn ownerships(self, cluster: &Cluster) -> Vec<Ownership> {
        let (mut all, default) = (cluster.instances(), Instance::default());
        if all.is_empty() {
            all.insert(&default);
        }
        all.into_iter()
            .map(|it| self.ownership(cluster, it))
            .collect()
    }
}

#[cfg(test)]
pub const LEADER: Role<'static> = Role {
    replica: crate::model::fixtures::REPLICA,
    leads: true,
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{claim, cluster, join};

    fn ownership(cluster: &Cluster) -> Ownership {
        LEADER.ownership(cluster, &Instance::default())
    }

    #[test]
    fn a_stream_writes_only_while_the_claim_is_its_own() {
        let mut cluster = cluster();
        for (replica, number, expected) in [
            ("a", 0, Ownership::Serving),
            ("a", 1, Ownership::NotOwned),
            ("b", 0, Ownership::NotOwned),
        ] {
            claim(&mut cluster, "", replica, number);
            assert_eq!(ownership(&cluster), expected);
        }
    }

    #[test]
    fn a_claim_is_given_up_once_no_stream_has_it_or_is_opening() {
        let mut cluster = cluster();
        cluster.connections.clear();
        cluster.opening.push(Instance::default());
        claim(&mut cluster, "", "a", 1);
        assert_eq!(ownership(&cluster), Ownership::NotOwned);
        cluster.opening.clear();
        assert_eq!(ownership(&cluster), Ownership::Disconnected);
    }

    #[test]
    fn the_leader_steps_in_for_a_dead_replica_and_not_for_its_successor() {
        let mut cluster = cluster();
        cluster.connections.clear();
        let dead = claim(&mut cluster, "", "b", 1);
        assert_eq!(ownership(&cluster), Ownership::NotOwned);
        cluster.stale_claims.insert(Instance::default(), dead);
        assert_eq!(ownership(&cluster), Ownership::Unserved);
        assert_eq!(
            Role {
                leads: false,
                ..LEADER
            }
            .ownerships(&cluster),
            [Ownership::NotOwned]
        );
        claim(&mut cluster, "", "c", 1);
        assert_eq!(ownership(&cluster), Ownership::NotOwned);
        cluster.managed.as_mut().unwrap().meta.deleting = true;
        assert_eq!(LEADER.ownerships(&cluster), [Ownership::Unserved]);
    }

    #[test]
    fn two_instances_can_be_at_two_replicas() {
        let mut cluster = cluster();
        let other = join(&mut cluster, "other");
        cluster.connections.remove(&other);
        claim(&mut cluster, "other", "b", 1);
        assert_eq!(
            LEADER.ownerships(&cluster),
            [Ownership::Serving, Ownership::NotOwned]
        );
    }
}
