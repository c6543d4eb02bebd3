//! One token that joins many clusters.

use std::fs;

use pennant_lab::{User, in_parallel};
use rcgen::KeyPair;
use serde_json::json;

use crate::{
    peer::{Peer, enrol_as},
    support::{Work, assert_has, cluster_path, fleet_with_no_agent, items, run, wait_cluster},
};

#[test]
fn a_group_token_joins_its_number_of_new_clusters_and_no_other() {
    let fleet = fleet_with_no_agent();
    let create = [
        "token",
        "create",
        "--group=stores",
        "--max=50",
        "--label=env=prod",
    ];
    let token = fleet.pennant(&create).unwrap();
    let join = |name: &str| enrol_as(&fleet, token.trim(), &KeyPair::generate().unwrap(), name);
    for (name, cause) in [
        ("edge-1", "only new names"),
        ("kube-system", "only new names"),
        ("store,env=dev", "lower-case letters"),
    ] {
        assert_has(join(name).err().unwrap().message(), &[cause]);
    }

    // The first is a real agent, which runs on the fleet's managed cluster under another name.
    let member = &fleet.clusters[0];
    fs::write(&member.token_file, &token).unwrap();
    let args = [
        format!(
            "--kubeconfig={}",
            member.api.kubeconfig_of(User::Agent).display()
        ),
        format!("--hub=https://{}", member.relay.addr()),
        format!("--token-file={}", member.token_file.display()),
        "--admin-listen=127.0.0.1:0".to_owned(),
        "--cluster-name=store-0".to_owned(),
    ];
    let args = args.each_ref().map(String::as_str);
    let _agent = fleet.spawn("store-0", "pennant-agent", &args).unwrap();
    wait_cluster(&fleet, "store-0", "Connected", "True");
    assert_has(
        join("store-0").err().unwrap().message(),
        &["only new names"],
    );

    let results = in_parallel(1..=50, |n| Ok(join(&format!("store-{n}")))).unwrap();
    let (joined, refused): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    let refused = Vec::from_iter(
        refused
            .iter()
            .filter_map(|it| Some(it.as_ref().err()?.message())),
    );
    assert_eq!(refused, ["the token has enrolled its 50 clusters"]);
    let of_group = cluster_path("?labelSelector=pennant.dev/group=stores").replace("/?", "?");
    let clusters = items(&fleet.hub_api, &of_group);
    assert_eq!(clusters.len(), 50);
    for metadata in clusters.iter().map(|it| &it["metadata"]) {
        let name = &metadata["name"];
        let labels =
            json!({"env": "prod", "pennant.dev/group": "stores", "pennant.dev/name": name});
        assert_eq!(metadata["labels"], labels);
    }
    run(&fleet, &["token", "list"]).expect(0, &["group stores", "50/50", "env=prod"]);

    run(&fleet, &["token", "revoke", "stores"]).expect(0, &["Revoked 1 token"]);
    assert_has(
        join("late").err().unwrap().message(),
        &["does not know this token"],
    );
    for identity in joined {
        Peer::link(&fleet, identity.ok(), &[]).unwrap();
    }
    member.relay.cut().unwrap();
    member.relay.mend().unwrap();
    let work = Work::on(&fleet, "edge-1", "after");
    let file = work.save_bundle(&[work.map("a", "1")]);
    run(
        &fleet,
        &[
            "deploy",
            "after",
            "--cluster=store-0",
            "-f",
            &file,
            "--wait",
        ],
    )
    .expect(0, &[]);
    assert_eq!(work.data("a"), json!({"k": "1"}));
}
