//! `pennant why`.

use serde_json::json;

use super::{Ran, kubelet::Kubelet, work};
use crate::support::{Work, cluster_path};

fn reasons(work: &Work) -> Vec<String> {
    let answer = work.run("why", &["-o", "json"]).expect(0, &[]).json();
    answer["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cause| cause["reason"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn it_names_the_failing_object_and_its_pods_reason() {
    let work = work("why-pod");
    let refused = work.manifest(
        "v1",
        "ConfigMap",
        "refused",
        json!({"data": {"bad key": ""}}),
    );
    work.apply(&[
        work.deployment("app", 1, json!({})),
        work.map("fine", "1"),
        refused,
    ]);
    work.wait("Stalled", "True");
    let waiting = json!({"state": {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image \"app:1\""}}});
    Kubelet::start(&work).pod("app-x", "app", true, waiting);
    let pod = "\n  pod app-x, container app: ImagePullBackOff: Back-off pulling image \"app:1\"";
    work.run("why", &[]).expect(
        0,
        &[
            "Failed: ConfigMap why-pod/refused: ",
            "Progressing: Deployment why-pod/app: ",
            pod,
        ],
    );
    assert_eq!(reasons(&work), ["Failed", "Progressing"]);
}

#[test]
fn it_tells_not_selected_from_waiting_its_turn_paused_and_ready() {
    let fleet = pennant_lab::Fleet::start(&["canary", "edge-1"]).unwrap();
    let work = Work::on(&fleet, "edge-1", "why");
    Work::on(&fleet, "canary", "why");
    let label = |cluster| {
        fleet
            .hub_api
            .merge_patch(
                &cluster_path(cluster),
                &json!({"metadata": {"labels": {"env": "prod"}}}),
            )
            .unwrap()
    };
    let stages = json!([{"name": "first", "clusterSelector": {"matchLabels": {"pennant.dev/name": "canary"}}, "soak": "1h"}]);
    let spec =
        json!({"clusterSelector": {"matchLabels": {"env": "prod"}}, "rollout": {"stages": stages}});
    label("canary");
    work.addon(&[work.map("a", "1")], spec.clone());
    super::run(&fleet, &["rollout", "status", "why"]).expect(0, &[]);
    work.run("why", &[]).expect(
        0,
        &["NotSelected: the Addon selects env=prod, and edge-1 has no labels"],
    );

    label("edge-1");
    work.wait("Ready", "True");
    assert_eq!(reasons(&work), ["Ready"]);
    work.addon(&[work.map("a", "2")], spec);
    work.run("why", &[]).expect(
        0,
        &["WaitingItsTurn: edge-1 is in the stage rest, and revision 2 has yet to reach it"],
    );

    work.run("pause", &["--reason", "looking"]).expect(0, &[]);
    work.run("why", &[]).expect(
        0,
        &[
            "Paused: paused on the ManifestWork by admin: looking",
            "revision 2 waits for the resume",
        ],
    );
    Ran::of(
        fleet
            .pennant_command()
            .args(["why", "wy", "--cluster", "edge-1"]),
    )
    .expect(1, &["did you mean why?"]);
}
