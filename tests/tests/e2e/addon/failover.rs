//! A hub replica dies in the middle of a rollout.

use serde_json::json;

use super::{Addon, CLUSTERS, fleet_with, map};
use crate::{
    replicas::{Replica, move_agent},
    support::{metric, wait_metric, with},
};

#[test]
fn a_rollout_finishes_with_either_replica_killed_and_no_agent_goes_back() {
    let fleet = fleet_with(&CLUSTERS, &[]);
    let addon = Addon::on(&fleet, "failover");
    addon.deliver(map("1"));
    let other = Replica::start(&fleet);
    let leader = (&fleet.hub, fleet.hub_addr, fleet.hub_admin);
    let follower = (&other.process, other.addr, other.admin);

    for (revision, victim, survivor, leads) in [(2, follower, leader, 0), (3, leader, follower, 1)]
    {
        // The victim serves the finished canary, and east, which is mid-update when it dies.
        for (member, hub) in fleet.clusters.iter().zip([victim, victim, survivor]) {
            move_agent(&fleet, member, hub.1);
            member.relay.retarget(survivor.1);
        }
        wait_metric(victim.2, "pennant_hub_streams", |it| it == 2);
        assert_eq!(metric(victim.2, "pennant_hub_leader").unwrap(), leads);

        // Each cluster's turn lasts until the test ends its Job.
        let (job, old) = (format!("job-{revision}"), revision - 1);
        let mut spec = with(
            map(&revision.to_string()),
            json!({"rollout": {"maxConcurrency": 1}}),
        );
        let manifests = spec["source"]["manifests"].as_array_mut().unwrap();
        manifests.push(addon.work("canary").job(&job, "job:1"));
        addon.apply(spec);
        addon.work("canary").finish_job(&job, true);
        addon.wait_values(&format!("{revision} {revision} {old}"));

        victim.0.kill().unwrap();
        wait_metric(survivor.2, "pennant_hub_streams", |it| it == 3);
        wait_metric(survivor.2, "pennant_hub_leader", |it| it == 1);
        assert_eq!(addon.values(), format!("{revision} {revision} {old}"));
        addon.work("east").finish_job(&job, true);
        addon.work("west").finish_job(&job, true);
        addon.wait("Ready", "Ready");

        // A return to the old revision would have added a generation and a write.
        assert_eq!(addon.values(), format!("{revision} {revision} {revision}"));
        assert_eq!(addon.generations(), [revision; 3]);
        assert!(addon.works().all(|work| work.writes("a").len() == revision));
        victim.0.start().unwrap();
        victim.0.wait_log("another replica leads").unwrap();
    }
}
