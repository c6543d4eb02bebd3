//! Maintenance windows and approvals.

use super::*;

const HOUR: i64 = 3_600;

impl World {
    /// The clock starts at midnight in UTC.
    fn give_window(&mut self, n: usize, start: &str, zone: &str) {
        let window = json!({"start": start, "duration": "1h", "timeZone": zone});
        self.windows
            .insert(n, vec![serde_json::from_value(window).unwrap()]);
    }

    fn reason(&mut self) -> Reason {
        let (Summary::Ready(reason, _)
        | Summary::Idle(reason, _)
        | Summary::Reconciling(reason, _)
        | Summary::Stalled(reason, _)) = self.plan().1;
        reason
    }
}

#[test]
fn an_update_starts_when_its_window_opens_and_waiting_takes_no_slot_and_no_time() {
    let mut world = World::new(0, 3, json!({"maxConcurrency": 1, "progressDeadline": "2h"}));
    world.give_window(0, "02:00", "America/Lima");
    world.give_window(1, "02:00", "Asia/Tokyo");
    assert_eq!(world.step(), "g1 g1 new");
    world.report(2, Health::Ready);
    assert_eq!(world.reason(), Reason::AwaitingWindow);
    let opening = |world: &mut World| world.plan().0.wake.unwrap().as_second() / HOUR;
    assert_eq!(opening(&mut world), 7);

    world.wait(7 * HOUR);
    assert_eq!(world.step(), "new g1 new");
    world.wait(HOUR + 60);
    assert_eq!(
        (world.step(), world.reason()),
        ("new g1 new".into(), Reason::RollingOut)
    );
    world.report(0, Health::Ready);
    // The revision is not good yet, so a failure in the last window would still halt it.
    assert_eq!(
        (opening(&mut world), world.history.is_complete()),
        (17, false)
    );
    world.wait(9 * HOUR);
    assert_eq!(world.step(), "new new new");
}

#[test]
fn a_first_install_a_rollback_and_an_override_go_through_a_closed_window() {
    let mut world = World::new(
        1,
        2,
        json!({"onFailure": "Rollback", "progressDeadline": "9h"}),
    );
    (0..3).for_each(|n| world.give_window(n, "00:00", "UTC"));
    assert_eq!(world.step(), "new g1 g1");
    world.wait(2 * HOUR);
    world.targets[2].presence = WorkPresence::Absent;
    assert_eq!(world.step(), "new g1 g1");
    world.report(0, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "g1 g1 g1");

    world.push("fix");
    assert_eq!(world.step(), "g1 g1 g1");
    world.ignore_windows = "3";
    assert_eq!(world.step(), "fix g1 g1");
    world.push("g1");
    assert_eq!(world.step(), "g1 g1 g1");
    world.push("later");
    assert_eq!(world.step(), "g1 g1 g1");
}

#[test]
fn only_a_cluster_that_would_go_back_is_spared_its_window() {
    let mut world = World::new(0, 2, json!({"onFailure": "Rollback"}));
    assert_eq!(world.step(), "new new");
    world.give_window(0, "12:00", "UTC");
    world.push("later");
    assert_eq!(world.step(), "new later");
    world.report(1, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "g1 g1");

    let history = History::of(&["g1", "g2", "bad", "g2?"]);
    assert_eq!(
        ["g1", "bad", "lost"].map(|it| history.goes_back(it, "g2")),
        [false, true, false]
    );
}

#[test]
fn an_agents_first_upgrade_waits_for_the_window() {
    let mut world = World::new(0, 1, json!({}));
    world.give_window(0, "12:00", "UTC");
    (world.policy.upgrades_agents, world.targets[0].presence) = (true, WorkPresence::Absent);
    assert_eq!(
        (world.step(), world.reason()),
        ("-".into(), Reason::AwaitingWindow)
    );
}

#[test]
fn an_offline_cluster_with_a_window_is_not_sent_what_it_could_apply_at_any_time() {
    let mut world = World::new(0, 2, json!({}));
    world.policy = Policy::all_at_once();
    world.give_window(0, "00:00", "UTC");
    for target in &mut world.targets {
        (target.online, target.stage) = (false, Some(0));
    }
    assert_eq!(world.step(), "g1 new");
}

#[test]
fn a_stage_starts_only_once_this_revision_is_approved_and_a_rollback_needs_no_approval() {
    let mut world = World::new(1, 1, json!({}));
    (world.policy.stages[0].approval, world.promote) = (true, "2/canary");
    for other in ["", "1/canary/ann", "2/rest/ann", "2/canary/"] {
        world.approve_stage = other;
        assert_eq!(
            (world.step(), world.reason()),
            ("g1 g1".into(), Reason::AwaitingApproval)
        );
    }
    world.approve_stage = "2/canary/oidc:a/b";
    assert_eq!(world.step().split(' ').next(), Some("new"));
    assert_eq!(world.history.revisions[1].approvals[0].by, "oidc:a/b");
    world.push("g1");
    assert_eq!(world.step().split(' ').next(), Some("g1"));
}
