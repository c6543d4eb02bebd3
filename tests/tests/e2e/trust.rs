//! Tokens, certificates, and keeping clusters apart.

use pennant_lab::{http_get, wait};
use pennant_proto::v1::{self, agent_message, hub_message::Message, order::Intent};
use rcgen::KeyPair;
use serde_json::json;
use tonic::{Code, transport::Identity};

use crate::{
    peer::{Peer, block_on, dial, enrol, token},
    support::{
        Work, assert_has, cluster_path, fleet_with_no_agent, second_agent, shared, wait_cluster,
    },
};

fn pages(order: &v1::Order) -> Vec<tonic::codegen::Bytes> {
    let Some(Intent::Bundle(bundle)) = &order.intent else {
        panic!("expected a bundle")
    };
    bundle.pages.clone()
}

fn join(cluster: &str) -> Identity {
    enrol(
        shared(),
        &token(shared(), cluster, &[]),
        &KeyPair::generate().unwrap(),
    )
    .unwrap()
}

fn put_work(cluster: &str, name: &str) -> String {
    let path = format!("/apis/pennant.dev/v1/namespaces/{cluster}/manifestworks/{name}");
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": cluster}});
    let work = json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": {"name": name}, "spec": {"workload": {"manifests": [map]}}});
    shared().hub_api.apply_as("test", &path, &work).unwrap();
    path
}

#[test]
fn one_clusters_certificate_cannot_read_or_report_on_anothers_works() {
    let fleet = shared();
    let (theirs, ours) = (join("theirs"), join("ours"));
    let (their_path, our_path) = (put_work("theirs", "private"), put_work("ours", "own"));
    let mut their_agent = Peer::link(fleet, Some(theirs), &[]).unwrap();
    let their_order = their_agent.order();
    their_agent.report(&their_order, "Genuine");
    let wait_reason = |path, reason: &str| {
        crate::support::wait_condition(&fleet.hub_api, path, "Ready", &|c| c["reason"] == reason)
            .unwrap()
    };
    wait_reason(&their_path, "Genuine");

    let mut peer = Peer::link(fleet, Some(ours), &["private"]).unwrap();
    let mut orders = [peer.order(), peer.order()];
    orders.sort_by(|a, b| a.work.cmp(&b.work));
    let [own, claimed] = orders;
    assert_eq!(
        (own.work.as_str(), &claimed.intent),
        ("own", &Some(Intent::Orphan(v1::Orphan {})))
    );

    for order in [&their_order, &claimed] {
        peer.send(agent_message::Message::Want(v1::Want {
            work: "private".into(),
            serial: order.serial,
            digests: pages(&their_order),
        }));
        peer.report(order, "Forged");
    }
    let digests = [pages(&their_order), pages(&own)].concat();
    peer.send(agent_message::Message::Want(v1::Want {
        work: "own".into(),
        serial: own.serial,
        digests,
    }));
    let Ok(Message::Chunks(answer)) = peer.receive() else {
        panic!("expected chunks")
    };
    assert_eq!(
        answer
            .chunks
            .iter()
            .map(|chunk| chunk.digest.clone())
            .collect::<Vec<_>>(),
        pages(&own)
    );
    peer.report(&own, "Last");
    wait_reason(&our_path, "Last");
    assert_has(
        &fleet.hub_api.require(&their_path).unwrap()["status"],
        &["Genuine"],
    );

    assert_eq!(
        Peer::link(fleet, None, &[]).err().unwrap().code(),
        Code::Unauthenticated
    );
}

#[test]
fn a_stream_ends_when_it_is_superseded_re_enrolled_or_its_cluster_is_deleted() {
    let fleet = shared();
    let first = join("revoked");
    let mut old = Peer::link(fleet, Some(first.clone()), &[]).unwrap();
    let mut new = Peer::link(fleet, Some(first.clone()), &[]).unwrap();
    assert_eq!(old.receive().unwrap_err().code(), Code::Aborted);

    let replacing = token(fleet, "revoked", &["--replace"]);
    let second = enrol(fleet, &replacing, &KeyPair::generate().unwrap()).unwrap();
    assert_eq!(new.receive().unwrap_err().code(), Code::PermissionDenied);
    let renewal = block_on(dial(fleet, Some(first.clone())).renew(v1::RenewRequest {}));
    assert_eq!(renewal.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(
        Peer::link(fleet, Some(first), &[]).err().unwrap().code(),
        Code::PermissionDenied
    );
    let mut last = Peer::link(fleet, Some(second), &[]).unwrap();
    crate::support::delete_on_purpose(&fleet.hub_api, &cluster_path("revoked"));
    assert_eq!(last.receive().unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn a_used_expired_or_made_up_token_is_refused() {
    let fleet = shared();
    let (key, other) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let refusal = |token: &str, key| enrol(fleet, token, key).unwrap_err().message().to_owned();
    let used = token(fleet, "tokens", &[]);
    // The same key may ask again, in case the first answer was lost.
    assert!(enrol(fleet, &used, &key).is_ok() && enrol(fleet, &used, &key).is_ok());
    assert_has(refusal(&used, &other), &["already been used"]);
    assert_has(
        refusal(&token(fleet, "tokens", &["--ttl", "1ms"]), &other),
        &["expired"],
    );

    let fresh = token(fleet, "tokens", &[]);
    let (mixed, secret) = (
        fresh.split('.').collect::<Vec<_>>(),
        used.split('.').nth(2).unwrap(),
    );
    assert_has(
        refusal(&[mixed[0], mixed[1], secret, mixed[3]].join("."), &other),
        &["does not know this token"],
    );
    let stored = fleet.hub_api.kubectl(&["get", "secrets", "-n", "pennant-system", "-o", "go-template={{range .items}}{{if eq .type \"pennant.dev/join-token\"}}{{range .data}}{{base64decode .}}{{end}}{{end}}{{end}}"]);
    let stored = stored.unwrap();
    assert_has(&stored, &["tokens"]);
    assert!(!stored.contains(secret) && !fleet.hub.log().contains(secret));
}

#[test]
fn a_cluster_cannot_take_a_namespace_that_is_not_its_own() {
    let fleet = shared();
    assert_has(
        fleet
            .pennant(&["token", "create", "kube-system"])
            .unwrap_err(),
        &["is not this cluster's"],
    );
    let cluster = json!({"apiVersion": "pennant.dev/v1", "kind": "ManagedCluster", "metadata": {"name": "kube-public"}});
    fleet
        .hub_api
        .apply_as("test", &cluster_path("kube-public"), &cluster)
        .unwrap();
    assert_has(
        wait_cluster(fleet, "kube-public", "Stalled", "True"),
        &["kubectl label namespace kube-public"],
    );
}

#[test]
fn an_agent_refuses_another_hub_and_says_what_is_wrong_with_its_token() {
    let fleet = fleet_with_no_agent();
    let (member, foreign) = (&fleet.clusters[0], shared());
    let own = std::fs::read_to_string(&member.token_file).unwrap();
    let expired = token(&fleet, "edge-1", &["--ttl", "1ms"]);
    let from_another_hub = token(foreign, "foreign", &[]);
    let disguised = format!(
        "{}.{}",
        from_another_hub.rsplit_once('.').unwrap().0,
        own.rsplit_once('.').unwrap().1
    );
    for (token, cause) in [
        ("nonsense", "not a join token"),
        (&expired, "the token expired"),
        (&from_another_hub, "has another CA"),
        (&disguised, "does not know this token"),
    ] {
        std::fs::write(&member.token_file, token).unwrap();
        member.agent.start().unwrap();
        assert_eq!(
            member.agent.wait_exit(wait::DEADLINE).unwrap().code(),
            Some(1)
        );
        assert_has(
            member.agent.log().lines().last().unwrap(),
            &[cause, "pennant token create"],
        );
    }

    std::fs::write(&member.token_file, own).unwrap();
    member.relay.cut().unwrap();
    member.agent.start().unwrap();
    member
        .agent
        .wait_log("check --hub and the network")
        .unwrap();
    assert_eq!(http_get(member.admin, "/readyz").unwrap().0, 503);
    member.relay.mend().unwrap();
    let work = Work::on(&fleet, "edge-1", "enrolled");
    work.deliver(&[work.map("a", "1")]);

    member.agent.stop().unwrap();
    let misdirected = second_agent(&fleet, foreign);
    misdirected.wait_log("has another CA").unwrap();
    assert!(!misdirected.log().contains("connected to the hub"));
}
