//! `install`, `join`, `leave` and `uninstall`.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_lab::ControlPlane;
use serde_json::{Value, json};

use super::*;
use crate::support::{cluster_path, wait_condition, with};

const JOIN: &str = "pennant cluster join edge --context edge";
const LEAVE: &str = "pennant cluster leave edge --context edge";
const LABELLED: &str = "labelSelector=app.kubernetes.io/part-of=pennant";
const KINDS: [&str; 9] = [
    "/api/v1/serviceaccounts",
    "/api/v1/services",
    "/api/v1/secrets",
    "/apis/apps/v1/deployments",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "/apis/rbac.authorization.k8s.io/v1/roles",
    "/apis/rbac.authorization.k8s.io/v1/rolebindings",
];

#[test]
fn a_fleet_is_installed_upgraded_and_removed_from_the_binary_alone() {
    let world = World::start(&["management", "edge"]);
    let (management, edge) = (&world.apis[0], &world.apis[1]);
    says_what_is_missing(&world, management);

    let (hub, agent) = (
        Node::start(&world, management, "hub"),
        Node::start(&world, edge, "agent"),
    );
    // With no --image, the install keeps the image of the first run.
    assert_has(
        world.install_hub(""),
        &[IMAGE, &world.hub_url(), "pennant cluster join"],
    );
    assert_has(world.ok(JOIN), &["edge is connected", IMAGE]);
    same_as_the_charts(&world, 1, "", "");
    world.deploy("addon", "--all-clusters");
    world.deploy("work", "--cluster edge");
    upgrades(&world, management);
    mistaken_clusters_are_refused(&world);

    // Uninstalling and reinstalling the hub changes nothing on the managed cluster.
    let before = items(edge, "/api/v1/namespaces/default/configmaps");
    world.fails(
        "pennant uninstall hub",
        &["--yes answers this", "workloads stay"],
    );
    assert_eq!(held(management), 3);
    world.ok("pennant uninstall hub --yes");
    assert_eq!((held(management), installed(management).len()), (0, 0));
    world.install_hub(&format!("--image {IMAGE}"));
    wait::holds("the finalizers", || Ok(held(management) == 3)).unwrap();

    // An offline cluster can leave, but not be purged.
    agent.power(false);
    wait_condition(management, &cluster_path("edge"), "Connected", &|it| {
        it["status"] == "False"
    })
    .unwrap();
    world.fails(
        "pennant cluster join edge --context management",
        &["Another agent is enrolled as edge"],
    );
    world.fails(&format!("{LEAVE} --purge --yes"), &["nothing was changed"]);
    world.fails(LEAVE, &["--yes answers this"]);
    world.ok(&format!("{LEAVE} --yes"));
    assert_eq!(
        (names(management, WORKS).len(), installed(edge).len()),
        (0, 0)
    );
    assert_eq!(items(edge, "/api/v1/namespaces/default/configmaps"), before);

    // The cluster rejoins with `work` as an orphan, which a purge removes too.
    agent.power(true);
    world.ok(JOIN);
    world.ok("pennant rollout status addon");
    world.ok(&format!("{LEAVE} --purge --yes"));
    assert_is_bare(edge);
    assert_eq!(management.get(&cluster_path("edge")).unwrap(), None);
    assert_eq!(names(management, WORKS), [""; 0]);

    // The hub's purge reaches the clusters that are online, and does not wait for the others.
    world.ok(JOIN);
    world.deploy("work", "--cluster edge");
    world.ok("pennant rollout status addon");
    assert_eq!(workloads(edge), ["addon", "work"]);
    world.ok("pennant token create lost");
    let enrolled = json!({"spec": {"enrolledKeys": [{"sha256": "0".repeat(64)}]}});
    management
        .merge_patch(&cluster_path("lost"), &enrolled)
        .unwrap();
    wait::holds("a held work on lost", || Ok(held(management) == 4)).unwrap();
    world.fails(
        "pennant uninstall hub --purge",
        &["from 1 cluster", "lost stays"],
    );
    assert_has(
        world.ok("pennant uninstall hub --purge --yes"),
        &["lost stays"],
    );
    assert_is_bare(management);
    assert_has(
        world.ok(&format!("{LEAVE} --purge --yes")),
        &["Nothing was changed at", "pennant cluster remove edge"],
    );
    assert_is_bare(edge);
    assert!(!hub.log().contains("forbidden"), "{}", hub.log());
}

fn says_what_is_missing(world: &World, management: &ControlPlane) {
    world.fails(
        "pennant install hub",
        &["no image of Pennant is published", "--image"],
    );
    world.fails("pennant cluster join edge", &["--context"]);
    world.fails(JOIN, &["there is no hub", "--hub-context"]);
    world.fails("pennant uninstall hub --yes", &["there is no hub"]);
    world.fails(&format!("{LEAVE} --yes"), &["there is no agent"]);
    assert_is_bare(management);

    let install = format!("pennant install hub --image {IMAGE} --timeout 1s");
    world.fails(&install, &["does not work yet", "0 of 2 new pods ready"]);
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    let template = &management.require(&deployment_path("hub")).unwrap()["spec"]["template"];
    let pod = with(template.clone(), json!({"metadata": {"name": "stuck"}}));
    management.create(&pods, &pod).unwrap();
    let state = json!({"waiting": {"reason": "ImagePullBackOff"}});
    let status =
        json!({"status": {"containerStatuses": [{"name": "hub", "image": IMAGE, "state": state}]}});
    management
        .merge_patch(&format!("{pods}/stuck/status"), &status)
        .unwrap();
    world.fails(
        "pennant install hub --timeout 0s",
        &[&format!("cannot pull {IMAGE}")],
    );
    management.delete(&format!("{pods}/stuck")).unwrap();
    world.fails(JOIN, &["only its own cluster can reach", "--hub-url"]);
    world.fails(
        "pennant install hub --hub-namespace other",
        &["--hub-namespace pennant-system"],
    );
}

fn upgrades(world: &World, management: &ControlPlane) {
    let key = || management.require(&cluster_path("edge")).unwrap()["spec"]["enrolledKeys"].clone();
    let (first_key, untouched) = (key(), installed(&world.apis[1]));
    world.ok(JOIN);
    assert_eq!(installed(&world.apis[1]), untouched);

    let flags = "--image-pull-secret pull --https-proxy http://127.0.0.1:1 --no-proxy 127.0.0.1";
    let set = "imagePullSecrets[0].name=pull,httpsProxy=http://127.0.0.1:1,noProxy=127.0.0.1";
    world.ok(&format!("pennant install hub --image example.com/pennant:2 --values-secrets a,b --node-port 30443 {flags}"));
    world.ok(&format!(
        "{JOIN} --allow-logs --host-network --api-server 127.0.0.1:6443 {flags}"
    ));
    same_as_the_charts(
        world,
        2,
        &format!("--set {set},service.nodePort=30443,rbac.valuesSecrets={{a,b}}"),
        &format!("--set {set},allowLogs=true,hostNetwork=true,apiServer.host=127.0.0.1"),
    );
    assert_eq!(key(), first_key);

    // The join does not mistake the old agent's connection for the new agent's.
    let nowhere = format!("https://{}", world.lab.free_addr().unwrap());
    world.fails(
        &format!("{JOIN} --hub-url {nowhere} --timeout 1s"),
        &["does not work yet", "pennant doctor"],
    );
    let revoked = json!({"spec": {"enrolledKeys": null}});
    management
        .merge_patch(&cluster_path("edge"), &revoked)
        .unwrap();
    world.ok(&format!("{JOIN} --hub-url {}", world.hub_url()));
    assert!(key().is_array() && key() != first_key);

    let version = |version| json!({"metadata": {"labels": {"app.kubernetes.io/version": version}}});
    management
        .merge_patch(&deployment_path("hub"), &version("99.0.0"))
        .unwrap();
    world.fails("pennant install hub", &["is at 99.0.0"]);
    management
        .merge_patch(&deployment_path("hub"), &version(pennant_api::VERSION))
        .unwrap();
}

fn mistaken_clusters_are_refused(world: &World) {
    world.fails(
        "pennant cluster join other --context edge",
        &["has joined as edge"],
    );
    world.fails(
        "pennant cluster leave other --context edge --yes",
        &["has joined as edge"],
    );
    world.fails(
        "pennant cluster join edge --context management",
        &["Another agent is connected as edge"],
    );

    let (edge, identity) = (&world.apis[1], secret_path("pennant-agent-identity"));
    let own = edge.require(&identity).unwrap()["data"].take();
    edge.merge_patch(
        &identity,
        &json!({"stringData": {"ca.sha256": "0".repeat(64)}}),
    )
    .unwrap();
    world.fails(JOIN, &["edge has joined another hub", "--yes"]);
    edge.merge_patch(&identity, &json!({"data": own})).unwrap();
}

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const POLICY_BINDINGS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// Compares each installed object with a server-side dry run of the chart's object.
fn same_as_the_charts(world: &World, tag: u8, hub_flags: &str, agent_flags: &str) {
    let token = world.apis[1]
        .require(&secret_path("pennant-agent-token"))
        .unwrap();
    let token = STANDARD
        .decode(token["data"]["token"].as_str().unwrap())
        .unwrap();
    let (token, port) = (String::from_utf8(token).unwrap(), world.hub_addr.port());
    let charts = [
        format!("pennant-hub --set service.type=LoadBalancer,service.port={port} {hub_flags}"),
        format!(
            "pennant-agent --set hub.url={},hub.token={token} {agent_flags}",
            world.hub_url()
        ),
    ];
    for (api, chart) in world.apis.iter().zip(charts) {
        let image =
            format!("--set image.repository=example.com/pennant --set-string image.tag={tag}");
        let yaml = world.ok(&format!(
            "helm template x {chart} -n {NAMESPACE} --no-hooks {image}"
        ));
        let wanted = api.kubectl_stdin(
            &["replace", "--dry-run=server", "-o", "json", "-f", "-"],
            &yaml,
        );
        let wanted: Vec<Value> = serde_json::Deserializer::from_str(&wanted.unwrap())
            .into_iter::<Value>()
            .map(|it| comparable(it.unwrap()))
            .collect();
        let live: Vec<Value> = installed(api)
            .into_iter()
            .chain(
                [CRDS, POLICIES, POLICY_BINDINGS]
                    .into_iter()
                    .flat_map(|it| items(api, it)),
            )
            .map(comparable)
            .collect();
        let labels = |all: &[Value]| -> BTreeSet<String> {
            all.iter().map(|it| it["metadata"].to_string()).collect()
        };
        assert_eq!((labels(&live), live.len()), (labels(&wanted), wanted.len()));
        for object in &wanted {
            assert!(
                live.contains(object),
                "the command did not install {object:#}"
            );
        }
    }
}

/// Strips the fields that the API server adds, and those that say who installed the object.
fn comparable(mut object: Value) -> Value {
    let fields = object.as_object_mut().unwrap();
    fields.retain(|name, _| !["apiVersion", "kind", "status"].contains(&name.as_str()));
    let kept = ["name", "namespace", "labels", "annotations"];
    object["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|name, _| kept.contains(&name.as_str()));
    for (holder, field) in [
        ("/metadata/labels", "app.kubernetes.io/managed-by"),
        (
            "/spec/template/metadata/labels",
            "app.kubernetes.io/managed-by",
        ),
        ("/metadata/annotations", "pennant.dev/settings"),
    ] {
        if let Some(Value::Object(holder)) = object.pointer_mut(holder) {
            holder.remove(field);
        }
    }
    object["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|_, value| *value != json!({}));
    object
}

fn installed(api: &ControlPlane) -> Vec<Value> {
    (KINDS
        .iter()
        .flat_map(|kind| items(api, &format!("{kind}?{LABELLED}"))))
    .collect()
}

#[track_caller]
fn assert_is_bare(api: &ControlPlane) {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    let maps = format!("/api/v1/namespaces/{NAMESPACE}/configmaps");
    let left = [CRDS, "/api/v1/secrets", &leases, &maps].map(|it| names(api, it));
    assert_eq!([left.concat(), workloads(api)].concat(), [""; 0]);
    assert_eq!(installed(api), Vec::<Value>::new());
}

#[test]
fn a_cluster_that_a_restored_hub_never_knew_joins_paused() {
    let world = World::start(&["all"]);
    let (api, join) = (&world.apis[0], "pennant cluster join own --context all");
    let _nodes = ["hub", "agent"].map(|side| Node::start(&world, api, side));
    world.install_hub(&format!("--image {IMAGE}"));
    world.ok(&format!("{join} --hub-url {}", world.hub_url()));
    let paused = || {
        api.require(&cluster_path("own")).unwrap()["metadata"]["annotations"]["pennant.dev/paused"]
            .take()
    };

    // Removing a cluster leaves its namespace on the hub, so the next join is not paused.
    world.ok("pennant cluster remove own --yes");
    world.ok(join);
    assert_eq!(paused(), Value::Null);

    world.ok("pennant cluster remove own --yes");
    let namespace = "/api/v1/namespaces/own";
    api.delete(namespace).unwrap();
    let mut ending = api.require(namespace).unwrap();
    ending["spec"]["finalizers"] = json!([]);
    api.kubectl_stdin(
        &[
            "replace",
            "--raw",
            &format!("{namespace}/finalize"),
            "-f",
            "-",
        ],
        &ending.to_string(),
    )
    .unwrap();
    world.ok(join);
    assert_eq!(paused(), "true");
    world.ok("pennant restore --resume-unchanged");
    assert_eq!(paused(), Value::Null);
}

#[test]
fn a_second_instance_joins_beside_the_first_and_each_can_leave() {
    let world = World::start(&["all"]);
    let api = &world.apis[0];
    let _nodes = ["hub", "agent", "agent-b"].map(|side| Node::start(&world, api, side));
    world.install_hub(&format!("--image {IMAGE}"));
    let [join, leave] =
        ["join", "leave --yes"].map(|verb| format!("pennant cluster {verb} own --context all"));
    for flag in ["", "--instance b"] {
        world.ok(&format!("{join} --hub-url {} {flag}", world.hub_url()));
    }
    let chart = format!(
        "pennant-agent -n {NAMESPACE} --set instance=b,hub.existingSecret=pennant-agent-b-token,hub.url={}",
        world.hub_url()
    );
    for object in objects(&world.ok(&format!("helm template x {chart}"))) {
        let name = &object["metadata"]["name"];
        let is_own = name.as_str().unwrap().starts_with("pennant-agent-b");
        assert!(
            object["kind"] == "CustomResourceDefinition"
                || (is_own
                    && installed(api)
                        .iter()
                        .any(|it| it["metadata"]["name"] == *name)),
            "{name}"
        );
    }
    assert_has(world.ok("pennant cluster list"), &["instances: default"]);
    world.ok("pennant doctor --instance b");

    world.deploy("work", "--cluster own");
    world.fails(&leave, &["still has work", "one of b"]);
    world.deploy("work", "--cluster own --instance b");
    world.ok(&leave);
    assert_eq!(api.get(&deployment_path("agent")).unwrap(), None);
    world.deploy("later", "--cluster own --instance b");
    world.ok(&format!("{leave} --instance b --purge"));
    assert_eq!(workloads(api), [""; 0]);
}
