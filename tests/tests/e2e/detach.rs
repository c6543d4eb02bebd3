//! Deleting what surrounds a work removes nothing from its cluster.

use pennant_lab::{Controllers, Fleet, Options, wait};
use serde_json::json;

use crate::support::{
    Work, assert_has, cluster_path, delete_on_purpose, wait_cluster, wait_condition,
};

#[test]
fn the_namespace_the_cluster_and_the_crds_can_each_go() {
    let options = Options {
        hub_controllers: Controllers::Housekeeping,
        ..Options::default()
    };
    let fleet = Fleet::start_with(&["edge-1"], options).unwrap();
    let (hub, work) = (&fleet.hub_api, Work::on(&fleet, "edge-1", "detach"));
    let bundle = [work.map("a", "1")];
    let wait_orphaned = || {
        wait_condition(work.api, &work.applied_path(), "Applied", &|found| {
            found["reason"] == "Orphaned"
        })
        .unwrap()
    };
    work.deliver(&bundle);
    let uid = work.uid(&work.map_path("a"));

    // Delete the namespace once while the hub runs, and once while it is down.
    for hub_is_down in [false, true] {
        let namespace =
            hub.require("/api/v1/namespaces/edge-1").unwrap()["metadata"]["uid"].clone();
        if hub_is_down {
            fleet.hub.kill().unwrap();
        }
        hub.delete("/api/v1/namespaces/edge-1").unwrap();
        if hub_is_down {
            wait::holds("the work to be marked", || {
                Ok(!work.get()["metadata"]["deletionTimestamp"].is_null())
            })
            .unwrap();
            fleet.hub.start().unwrap();
        }
        wait_orphaned();
        let remade =
            || Ok(hub.require("/api/v1/namespaces/edge-1")?["metadata"]["uid"] != namespace);
        wait::holds("the hub to make the namespace again", remade).unwrap();
        work.deliver(&bundle);
    }

    delete_on_purpose(hub, &cluster_path("edge-1"));
    work.member
        .agent
        .wait_log("key is not enrolled for the cluster edge-1")
        .unwrap();
    assert_has(
        work.wait("Stalled", "True"),
        &["there is no ManagedCluster edge-1"],
    );
    work.delete();
    // A new token enrols the running agent again.
    std::fs::write(
        &work.member.token_file,
        fleet.pennant(&["token", "create", "edge-1"]).unwrap(),
    )
    .unwrap();
    wait_cluster(&fleet, "edge-1", "Connected", "True");
    wait_orphaned();
    work.deliver(&bundle);

    hub.kubectl(&[
        "delete",
        "crd",
        "manifestworks.pennant.dev",
        "--timeout=90s",
    ])
    .unwrap();
    wait_orphaned();
    fleet.hub.wait_log("pennant crds hub").unwrap();
    let crds = fleet.pennant(&["crds", "hub"]).unwrap();
    hub.kubectl_stdin(&["apply", "--server-side", "-f", "-"], &crds)
        .unwrap();
    wait::holds("the CRD", || {
        Ok(hub.get("/apis/pennant.dev/v1/manifestworks")?.is_some())
    })
    .unwrap();
    work.deliver(&bundle);
    hub.kubectl_stdin(&["delete", "--timeout=90s", "-f", "-"], &crds)
        .unwrap();

    assert!(work.member.agent.stop().unwrap().success());
    assert_eq!(
        (work.data("a"), work.uid(&work.map_path("a"))),
        (json!({"k": "1"}), uid)
    );
    assert_eq!(work.writes("a").len(), 1);
}

#[test]
fn the_agents_own_records_can_be_lost() {
    let fleet = crate::support::own_fleet();
    let work = Work::on(&fleet, "edge-1", "lost");
    work.deliver(&[work.map("a", "1"), work.map("b", "1")]);
    let record = work.uid(&work.applied_path());
    work.api.delete(&work.applied_path()).unwrap();
    wait::holds("a new AppliedWork", || {
        Ok(work.api.require(&work.applied_path())?["metadata"]["uid"] != record)
    })
    .unwrap();

    work.member.agent.stop().unwrap();
    work.api.delete(&work.applied_path()).unwrap();
    work.api
        .delete("/api/v1/namespaces/pennant-system/secrets/pennant-work-lost")
        .unwrap();
    work.member.agent.start().unwrap();
    wait_condition(work.api, &work.applied_path(), "Ready", &|found| {
        found["status"] == "True"
    })
    .unwrap();
    assert_eq!((work.writes("a").len(), work.writes("b").len()), (1, 1));
    work.deliver(&[work.map("a", "1")]);
    assert!(!work.exists(&work.map_path("b")));
}
