//! `pennant logs`.

use pennant_lab::{User, wait};
use serde_json::json;

use super::{
    fleet_with,
    kubelet::{Kubelet, crashing, running},
    start, work,
};
use crate::{
    replicas::Replica,
    support::{Work, assert_has},
};

const REQUESTS: &str = "/apis/pennant.dev/v1/namespaces/edge-1/logrequests";

#[test]
fn it_prints_the_works_own_pods_and_no_others() {
    let work = work("logs");
    let other = work.sibling("other");
    work.deliver(&[work.version(1)]);
    other.deliver(&[other.deployment("other", 0, json!({}))]);
    work.run("logs", &[]).expect(1, &["logs has no pods"]);
    let kubelet = Kubelet::start(&work);
    kubelet.pod("own", "app", true, running());
    kubelet.pod("crashed", "app", true, crashing());
    kubelet.pod("same-labels", "app", false, running());
    kubelet.pod("neighbour", "other", true, running());
    kubelet.write("own", ["first", "a\tb\u{1b}[2J"]);
    kubelet.write("crashed previous", ["out of memory"]);
    kubelet.write("same-labels", ["private"]);
    kubelet.write("neighbour", ["private"]);

    assert_eq!(
        work.run("logs", &[]).expect(0, &[]).all,
        "own/app first\nown/app a\tb\\u{1b}[2J\n"
    );
    assert_eq!(
        work.run("logs", &["--previous"]).expect(0, &[]).all,
        "crashed/app out of memory\n"
    );
    work.run("logs", &["-c", "typo"])
        .expect(1, &["no container named typo"]);

    let many: Vec<String> = (0..20_000)
        .map(|n| format!("line {n} {}", "x".repeat(60)))
        .collect();
    kubelet.write("own", &many);
    assert_eq!(work.run("logs", &[]).out.lines().count(), 200);
    let all = work.run("logs", &["--tail", "-1"]).expect(0, &[]).out;
    assert!(
        all.lines()
            .skip(2)
            .map(|line| &line[8..])
            .eq(many.iter().map(String::as_str))
    );
}

#[test]
fn it_needs_the_agents_consent_and_the_callers_right() {
    let closed = Work::new("logs-off");
    closed.deliver(&[closed.map("a", "1")]);
    closed.run("logs", &[]).expect(1, &["--allow-logs"]);

    let work = work("logs-rights");
    work.deliver(&[work.version(1)]);
    let kubelet = Kubelet::start(&work);
    kubelet.pod("pod", "app", true, running());
    kubelet.write("pod", ["hello"]);
    let with = |user, requests| {
        work.kubeconfig_with(
            user,
            &[
                ("get", "manifestworks"),
                ("get,create,patch,delete", requests),
            ],
        )
    };
    work.run("logs", &["--kubeconfig", &with("reader", "logrequests")])
        .expect(0, &["hello"]);
    work.run("logs", &["--kubeconfig", &with("viewer", "diffrequests")])
        .expect(1, &["cannot create resource \"logrequests\""]);

    // The right to ask for diffs cannot be stretched to logs.
    let question = json!({"topic": "Logs", "follow": false, "previous": false}).to_string();
    let spec = json!({"work": work.name, "question": question, "key": pennant_runtime::request::seal::EphemeralKey::new().unwrap().public});
    let (hub, diffs) = (
        &work.fleet.hub_api,
        REQUESTS.replace("logrequests", "diffrequests"),
    );
    hub.create(&diffs, &json!({"apiVersion": "pennant.dev/v1", "kind": "DiffRequest", "metadata": {"name": "stretched"}, "spec": spec})).unwrap();
    let error = wait::until("the refusal", || {
        Ok(hub.require(&format!("{diffs}/stretched"))?["status"]
            .get("error")
            .cloned())
    });
    assert_has(
        error.unwrap(),
        &["does not know this question as a DiffRequest"],
    );

    let account = json!({"namespace": work.namespace, "name": "nobody"});
    work.apply_with(
        &[work.version(1)],
        json!({"executor": {"subject": {"type": "ServiceAccount", "serviceAccount": account}}}),
    );
    work.wait_reason("Drifted", "InSync");
    work.run("logs", &[])
        .expect(1, &["cannot get resource \"pods/log\""]);
}

#[test]
fn it_follows_new_lines_and_pods_through_the_replica_that_holds_the_stream() {
    let fleet = fleet_with(false);
    let replica = Replica::start(&fleet);
    replica.process.wait_log("another replica leads").unwrap();
    let agent_config = fleet.clusters[0].api.kubeconfig_of(User::Agent);
    let (url, token) = (
        format!("https://{}", replica.addr),
        fleet.clusters[0].token_file.to_str().unwrap(),
    );
    let args = [
        "--kubeconfig",
        agent_config.to_str().unwrap(),
        "--hub",
        &url,
        "--token-file",
        token,
        "--admin-listen",
        "127.0.0.1:0",
        "--allow-logs",
    ];
    let agent = fleet.spawn("agent", "pennant-agent", &args).unwrap();
    let work = Work::on(&fleet, "edge-1", "logs-follow");
    work.apply(&[work.version(1)]);
    work.wait_live(&work.app_path(), "/metadata/name", json!("app"));
    let kubelet = Kubelet::start(&work);
    kubelet.pod("old", "app", true, running());
    kubelet.write("old", ["before"]);

    let follow = || {
        start(
            &fleet,
            &["logs", "logs-follow", "--cluster", "edge-1", "-f"],
        )
    };
    let following = follow();
    following.wait_log("old/app before").unwrap();
    kubelet.write("old", ["meanwhile"]);
    following.wait_log("old/app meanwhile").unwrap();
    kubelet.write("new", ["from its start"]);
    kubelet.pod("new", "app", true, running());
    following.wait_log("new/app from its start").unwrap();
    assert_eq!(following.log().lines().count(), 3);
    assert!(following.stop().unwrap().success());
    assert_eq!(fleet.hub_api.require(REQUESTS).unwrap()["items"], json!([]));

    let following = follow();
    following.wait_log("old/app meanwhile").unwrap();
    agent.stop().unwrap();
    assert_eq!(following.wait_exit(wait::DEADLINE).unwrap().code(), Some(1));
    assert_has(following.log(), &["the agent's connection has ended"]);
}
