//! Killing the CLI, the hub or the agent leaves no grant behind and loses no edit.

use pennant_lab::wait;
use serde_json::json;

use super::{Open, Person, fleet_with, grants};
use crate::support::{Work, cluster_path, items, wait_metric};

#[test]
fn a_crash_leaves_no_grant_and_loses_no_edit() {
    let fleet = fleet_with("debug", &["edge-1"]);
    let work = Work::on(&fleet, "edge-1", "crashes");
    work.deliver(&[work.map("a", "1")]);
    let person = Person::new(&work, "debugger");
    let edit = |session: &Open, key: &str| {
        let patch = format!("patch configmap/a -p {}", json!({"data": {key: "edit"}}));
        wait::holds("the edit to be taken", || {
            Ok(session.kubectl(&patch).code == 0)
        })
        .unwrap();
        assert!(!grants(&work).is_empty());
    };
    let wait_for_no_grant =
        || wait::holds("the grants to go", || Ok(grants(&work).is_empty())).unwrap();

    let session = person.open(&[]);
    edit(&session, "hub");
    wait_metric(fleet.hub_admin, "pennant_hub_sessions_open", |open| {
        open == 1
    });
    fleet.hub.kill().unwrap();
    wait_for_no_grant();
    fleet.hub.start().unwrap();

    // The same shell goes on, in a new session.
    edit(&session, "agent");
    work.member.agent.kill().unwrap();
    session.process.wait_log("The tunnel has closed").unwrap();
    work.member.agent.start().unwrap();
    wait_for_no_grant();

    edit(&session, "restart");
    work.member.agent.stop().unwrap();
    assert!(grants(&work).is_empty());
    work.member.agent.start().unwrap();

    edit(&session, "cli");
    session.process.kill().unwrap();
    wait_for_no_grant();
    wait::holds("every session to be deleted", || {
        Ok(items(&fleet.hub_api, "/apis/pennant.dev/v1/debugsessions").is_empty())
    })
    .unwrap();
    let events = items(&fleet.hub_api, "/api/v1/namespaces/edge-1/events");
    let count = |reason: &str| events.iter().filter(|it| it["reason"] == reason).count();
    assert_eq!(["SessionStarted", "SessionEnded"].map(count), [4, 4]);

    let all = json!({"k": "1", "hub": "edit", "agent": "edit", "restart": "edit", "cli": "edit"});
    assert_eq!(
        (work.status_of("Paused"), work.data("a")),
        (json!("True"), all.clone())
    );
    work.run("resume", &["--keep"]).expect(0, &["Resumed"]);
    work.wait("Applied", "True");
    assert_eq!(work.data("a"), all);

    let _session = person.open(&[]);
    let revocation = json!({"spec": {"enrolledKeys": null}});
    fleet
        .hub_api
        .merge_patch(&cluster_path("edge-1"), &revocation)
        .unwrap();
    work.wait_event("SessionEnded", "no longer enrolled");
    wait_for_no_grant();
}
