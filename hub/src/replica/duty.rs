//! Which replica does the chores of an agent instance and its works. Pure.
//!
//! It is the one that serves the instance, since only that one hears its reports. The leader sees to
//! those that nobody serves.

use pennant_api::instance::Instance;

use crate::model::Cluster;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    /// This replica has the stream.
    Serving,
    /// Its stream has ended, and it has only to say so. The works are left for the leader, in case
    /// the agent is at another replica already.
    Leaving,
    /// Nobody serves the instance, and this replica leads.
    Leading,
    /// Another replica's, or about to change hands.
    None,
}

/// A replica, as far as its duties go.
#[derive(Clone, Copy)]
pub struct Role<'a> {
    pub replica: &'a str,
    pub leads: bool,
}

impl Role<'_> {
    pub fn duty(self, cluster: &Cluster, instance: &Instance) -> Duty {
        let is_own = |replica: &str| replica == self.replica;
        match (cluster.stream(instance), cluster.links.get(instance)) {
            (Some(claim), Some(link)) if is_own(&claim.replica) && claim.number == link.number => {
                Duty::Serving
            }
            (_, Some(_)) => Duty::None,
            (Some(claim), None)
                if is_own(&claim.replica) && !cluster.opening.contains(instance) =>
            {
                Duty::Leaving
            }
            (Some(claim), None) if cluster.deserted.get(instance) != Some(claim) => Duty::None,
            (_, None) if self.leads => Duty::Leading,
            (_, None) => Duty::None,
        }
    }

    /// One for each instance. With none, the cluster's own chores go as the default one's would.
    pub fn duties(self, cluster: &Cluster) -> Vec<Duty> {
        let (mut all, default) = (cluster.instances(), Instance::default());
        if all.is_empty() {
            all.insert(&default);
        }
        all.into_iter().map(|it| self.duty(cluster, it)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{LEADER, claim, cluster, join};

    fn duty(cluster: &Cluster) -> Duty {
        LEADER.duty(cluster, &Instance::default())
    }

    #[test]
    fn a_stream_writes_only_while_the_claim_is_its_own() {
        let mut cluster = cluster();
        for (replica, number, expected) in [
            ("a", 0, Duty::Serving),
            ("a", 1, Duty::None),
            ("b", 0, Duty::None),
        ] {
            claim(&mut cluster, "", replica, number);
            assert_eq!(duty(&cluster), expected);
        }
    }

    #[test]
    fn a_claim_is_given_up_once_no_stream_has_it_or_is_opening() {
        let mut cluster = cluster();
        cluster.links.clear();
        cluster.opening.push(Instance::default());
        claim(&mut cluster, "", "a", 1);
        assert_eq!(duty(&cluster), Duty::None);
        cluster.opening.clear();
        assert_eq!(duty(&cluster), Duty::Leaving);
    }

    #[test]
    fn the_leader_steps_in_for_a_dead_replica_and_not_for_its_successor() {
        let mut cluster = cluster();
        cluster.links.clear();
        let dead = claim(&mut cluster, "", "b", 1);
        assert_eq!(duty(&cluster), Duty::None);
        cluster.deserted.insert(Instance::default(), dead);
        assert_eq!(duty(&cluster), Duty::Leading);
        assert_eq!(
            Role {
                leads: false,
                ..LEADER
            }
            .duties(&cluster),
            [Duty::None]
        );
        claim(&mut cluster, "", "c", 1);
        assert_eq!(duty(&cluster), Duty::None);
        cluster.record.as_mut().unwrap().meta.deleting = true;
        assert_eq!(LEADER.duties(&cluster), [Duty::Leading]);
    }

    #[test]
    fn two_instances_can_be_at_two_replicas() {
        let mut cluster = cluster();
        let other = join(&mut cluster, "other");
        cluster.links.remove(&other);
        claim(&mut cluster, "other", "b", 1);
        assert_eq!(LEADER.duties(&cluster), [Duty::Serving, Duty::None]);
    }
}
