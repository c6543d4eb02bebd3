//! `pennant doctor`: each fault is caused, found, and cleared.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::*;
use crate::support::cluster_path;

const HUB: &str = "pennant doctor";
const EDGE: &str = "pennant doctor --context edge";
const JOIN: &str = "pennant cluster join edge --context edge";

impl World {
    /// Waits until the command fails with a fault of this topic that has these words, and a fix.
    #[track_caller]
    fn finds(&self, line: &str, topic: &str, words: &str) {
        let found = wait::holds(&format!("`{line}` to say {words:?}"), || {
            let report = self
                .try_run(line)
                .map_or_else(|error| error.to_string(), |_| "no fault".into());
            let lines: Vec<&str> = report.lines().collect();
            let found = lines.windows(2).any(|pair| {
                pair[0].starts_with(&format!("  FAULT  {topic} "))
                    && pair[0].contains(words)
                    && pair[1].trim().starts_with("Fix: ")
            });
            ensure!(found, "{report}");
            Ok(true)
        });
        found.unwrap();
    }

    #[track_caller]
    fn assert_no_faults(&self) {
        for line in [HUB, EDGE] {
            let report = wait::until("no fault", || self.try_run(line).map(Some)).unwrap();
            assert!(
                report.ends_with("0 faults found.\n") && !report.contains("note"),
                "{report}"
            );
        }
    }
}

#[test]
fn the_doctor_finds_each_usual_fault() {
    let world = World::start(&["management", "edge"]);
    let (management, edge) = (&world.apis[0], &world.apis[1]);
    world.fails(HUB, &["neither a hub nor an agent"]);
    let (hub, agent) = (
        Node::start(&world, management, "hub"),
        Node::start(&world, edge, "agent"),
    );
    world.install_hub(&format!("--image {IMAGE}"));
    world.ok(JOIN);
    world.assert_no_faults();
    assert_has(
        world.ok(&format!("{EDGE} --hub-context edge")),
        &["skip   link", "--hub-context"],
    );

    // Something else ends TLS at the address: here, an API server.
    let other = read_json(edge.kubeconfig())["clusters"][0]["cluster"]["server"].clone();
    let nowhere = format!("https://{}", world.lab.free_addr().unwrap());
    for doctor in [HUB, EDGE] {
        world.finds(
            &format!("{doctor} --hub-url {}", other.as_str().unwrap()),
            "tls",
            "expected CA",
        );
        world.finds(
            &format!("{doctor} --hub-url {nowhere}"),
            "address",
            "refused",
        );
    }

    management
        .delete(&format!(
            "{RBAC}/namespaces/{NAMESPACE}/rolebindings/pennant-hub"
        ))
        .unwrap();
    world.finds(HUB, "rbac", "pennant-hub may not get secrets");
    world.ok("pennant install hub");
    for binding in ["pennant-agent", "pennant-agent:cluster-admin"] {
        edge.delete(&format!("{RBAC}/clusterrolebindings/{binding}"))
            .unwrap();
    }
    world.finds(EDGE, "rbac", "may not get appliedworks");

    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rollout";
    let older = json!([{"op": "remove", "path": field}]);
    management
        .json_patch(&format!("{CRDS}/addons.pennant.dev"), &older)
        .unwrap();
    world.finds(HUB, "crds", "addons.pennant.dev lacks spec.rollout");
    let older = json!({"metadata": {"labels": {"app.kubernetes.io/version": "0.0.1"}}});
    management
        .merge_patch(&deployment_path("hub"), &older)
        .unwrap();
    for doctor in [HUB, EDGE] {
        world.finds(doctor, "version", "and the hub at 0.0.1");
    }
    world.fails("pennant install hub", &["which is at 0.0.1", "--image"]);
    world.ok(&format!("pennant install hub --image {IMAGE}"));
    world.ok(JOIN);
    world.assert_no_faults();

    // Renew the Lease as an agent would if its node's clock were three hours ahead.
    agent.power(false);
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/pennant-agent");
    let ahead = format!(
        "{:.6}",
        Timestamp::now() + SignedDuration::from_secs(3 * 3600 + 30)
    );
    let spec = json!({"holderIdentity": "fast", "renewTime": ahead, "leaseDurationSeconds": 600});
    edge.merge_patch(&lease, &json!({"spec": spec})).unwrap();
    world.finds(EDGE, "clock", "the agent fast is 3h");
    edge.delete(&lease).unwrap();
    world.finds(EDGE, "running", "0 of 1 new pods ready");
    world.finds(EDGE, "link", "edge offline");
    world.finds(HUB, "clusters", "edge is offline");
    hub.power(false);
    world.finds(HUB, "running", "0 of 2 new pods ready");
    world.finds(HUB, "address", &world.hub_url());
    hub.power(true);

    tokens(&world);
    agent.power(true);
    world.ok(JOIN);
    world.assert_no_faults();
}

fn tokens(world: &World) {
    let (management, edge) = (&world.apis[0], &world.apis[1]);
    let revoked = json!({"spec": {"enrolledKeys": null}});
    management
        .merge_patch(&cluster_path("edge"), &revoked)
        .unwrap();
    world.finds(
        EDGE,
        "token",
        "revoked or replaced, and its token has been used",
    );
    world.finds(HUB, "token", "edge has no enrolled agent");

    edge.delete(&secret_path("pennant-agent-identity")).unwrap();
    let [brief, good] =
        ["1ms", "1h"].map(|ttl| world.ok(&format!("pennant token create edge --ttl {ttl}")));
    let parts: Vec<&str> = good.trim().split('.').collect();
    for (token, words) in [
        (brief, "its token expired"),
        ("hush".to_owned(), "not a join token"),
        (
            good.replace(parts[2], &"0".repeat(48)),
            "does not know its token",
        ),
        (good.replace(parts[3], &"0".repeat(64)), "another CA"),
        (good.clone(), "though its token is good"),
    ] {
        let secret = json!({"stringData": {"token": token}});
        edge.merge_patch(&secret_path("pennant-agent-token"), &secret)
            .unwrap();
        world.finds(EDGE, "token", words);
    }
    assert!(
        !world
            .try_run(EDGE)
            .unwrap_err()
            .to_string()
            .contains(parts[2])
    );
    edge.delete(&secret_path("pennant-agent-token")).unwrap();
    world.finds(EDGE, "token", "it has no token");
}
