//! Both charts on one cluster.

use std::fs;

use pennant_lab::{ControlPlane, wait};
use serde_json::{Value, json};

use super::*;
use crate::support::{cluster_path, wait_condition, with};

#[test]
fn both_charts_work_on_one_cluster_and_leave_their_workloads_behind() {
    let world = World::start(&["all"]);
    let api = &world.apis[0];
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": NAMESPACE, "labels": labels}});
    api.create("/api/v1/namespaces", &namespace).unwrap();
    let (hub, agent) = (
        Node::start(&world, api, "hub"),
        Node::start(&world, api, "agent"),
    );

    let hub_chart = format!("hub pennant-hub -n {NAMESPACE} --set rbac.valuesSecrets={{allowed}}");
    world.ok(&format!("helm install {hub_chart}"));
    wait::holds("the CA", || {
        Ok(api.get(&secret_path("pennant-ca"))?.is_some())
    })
    .unwrap();
    let token = world.ok("pennant token create own");
    // With this role in place of cluster-admin, the agent's own rules have to be enough.
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]);
    let role = json!({"metadata": {"name": "maps"}, "rules": rules});
    api.create(&format!("{RBAC}/clusterroles"), &role).unwrap();
    let agent_chart = format!(
        "agent pennant-agent -n {NAMESPACE} --set rbac.clusterRole=maps,hub.url={}",
        world.hub_url()
    );
    world.ok(&format!("helm install {agent_chart},hub.token={token}"));
    wait_condition(api, &cluster_path("own"), "Connected", &|it| {
        it["status"] == "True"
    })
    .unwrap();

    pods_are_restricted(&world, api);
    people_have_their_rights(&world, api);
    world.ok("pennant diff by-admin --local");
    hub_reads_only_the_secrets_it_was_given(&world, api);
    assert!(!agent.log().contains("forbidden"), "{}", agent.log());
    let log = hub.log();
    let refused = log
        .lines()
        .find(|it| it.contains("forbidden") && !it.contains(r#"secrets \"other\""#));
    assert_eq!(refused, None);

    for (line, advice) in [
        (
            "install hub --image a:1",
            "helm upgrade hub --namespace pennant-system",
        ),
        ("cluster join own --context all", "helm upgrade agent"),
        (
            "cluster leave own --context all --yes",
            "helm uninstall agent",
        ),
        ("uninstall hub --yes", "helm uninstall hub"),
    ] {
        world.fails(
            &format!("pennant {line}"),
            &["belongs to the Helm release", advice],
        );
    }

    // An upgrade brings a CRD up to date, and needs no token.
    let (crd, columns) = (
        format!("{CRDS}/appliedworks.pennant.dev"),
        "/spec/versions/0/additionalPrinterColumns",
    );
    let mut older = objects(&world.ok("pennant crds agent")).remove(0);
    older["spec"]["versions"][0]["additionalPrinterColumns"] = json!([]);
    api.apply_as("helm", &crd, &older).unwrap();
    world.ok(&format!("helm upgrade {agent_chart}"));
    assert!(api.require(&crd).unwrap().pointer(columns).is_some());
    world.ok(&format!("helm upgrade {hub_chart}"));
    world.deploy("later", "--cluster own");

    assert!(held(api) > 0);
    uninstall_hub(&world, api);
    world.ok(&format!("helm uninstall agent -n {NAMESPACE}"));
    assert_eq!(held(api), 0);
    assert_eq!(names(api, CRDS).len(), 12);
    assert_eq!(workloads(api), ["by-admin", "later", "valued"]);
    assert_eq!(
        names(
            api,
            &format!("{RBAC}/clusterroles?labelSelector=app.kubernetes.io/part-of")
        ),
        [""; 0]
    );

    // Helm no longer owns what is left. The hub's purge spares what the agent also uses.
    assert_has(
        world.ok("pennant uninstall hub --purge --yes"),
        &["no hub is running"],
    );
    let left = [
        "agentupgrades",
        "appliedworks",
        "diffrequests",
        "resumerequests",
    ];
    assert_eq!(names(api, CRDS), left.map(|it| format!("{it}.pennant.dev")));
    assert!(
        api.get(&secret_path("pennant-digest-key"))
            .unwrap()
            .is_some()
    );
    assert_eq!(workloads(api).len(), 3);
}

fn pods_are_restricted(world: &World, api: &ControlPlane) {
    let admit = |mut spec: Value| {
        // The Job's own service account exists only while the hook runs, so use the hub's.
        spec["serviceAccountName"] = json!("pennant-hub");
        let pod = json!({"metadata": {"name": "trial"}, "spec": spec});
        api.create(
            &format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All"),
            &pod,
        )
    };
    let hooks = objects(&world.ok(&format!("helm get hooks hub -n {NAMESPACE}")));
    let job = hooks.into_iter().find(|it| it["kind"] == "Job").unwrap();
    let [hub, agent] = ["hub", "agent"].map(|side| api.require(&deployment_path(side)).unwrap());
    for owner in [hub, agent, job] {
        let pod = &owner["spec"]["template"]["spec"];
        admit(pod.clone()).unwrap();
        assert_eq!(
            pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"],
            true
        );
        let root = with(pod.clone(), json!({"securityContext": {"runAsUser": 0}}));
        assert_has(admit(root).unwrap_err(), &["violates PodSecurity"]);
    }
}

fn people_have_their_rights(world: &World, api: &ControlPlane) {
    let bind = |person: &str, role: &str, kind: &str, collection: &str| {
        let binding = json!({
            "metadata": {"name": format!("{person}-{role}")},
            "roleRef": {"kind": kind, "name": format!("pennant-{role}")},
            "subjects": [{"kind": "ServiceAccount", "name": person, "namespace": NAMESPACE}],
        });
        api.create(&format!("{RBAC}/{collection}"), &binding)
            .unwrap();
    };
    bind("viewer", "viewer", "ClusterRole", "clusterrolebindings");
    bind("debugger", "viewer", "ClusterRole", "clusterrolebindings");
    bind(
        "debugger",
        "debugger",
        "ClusterRole",
        "namespaces/own/rolebindings",
    );
    bind(
        "responder",
        "responder",
        "ClusterRole",
        "clusterrolebindings",
    );
    bind("admin", "admin", "ClusterRole", "clusterrolebindings");
    bind(
        "admin",
        "admin",
        "Role",
        "namespaces/pennant-system/rolebindings",
    );
    let [viewer, debugger, responder, admin] =
        ["viewer", "debugger", "responder", "admin"].map(|person| {
            let accounts = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts");
            api.create(&accounts, &json!({"metadata": {"name": person}}))
                .unwrap();
            let kubeconfig = kubeconfig_of_account(api, person).unwrap();
            format!("pennant --kubeconfig {}", kubeconfig.display())
        });

    let deploy = format!(
        "deploy by-admin -f {} --all-clusters --wait",
        world.map_file("by-admin")
    );
    let backup = format!(
        "backup --plaintext {}",
        world.lab.dir().join("backup").display()
    );
    for line in [
        &deploy,
        "token create other",
        "cluster remove other --yes",
        &backup,
    ] {
        world.ok(&format!("{admin} {line}"));
    }
    assert!(!world.ok(&format!("{admin} doctor")).contains("forbidden"));
    // The hub's own rights must be enough for the dry runs of a plan.
    let hub = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/fleet/hub");
    let example = format!("{hub}/clusters.yaml {hub}/addons/logging.yaml");
    world.fails(
        &format!("{admin} plan --prune -f {example}"),
        &["4 to install", "0 errors"],
    );
    world.fails(
        &format!("{viewer} plan -f {example}"),
        &["the role pennant-planner"],
    );
    let work = "by-admin --cluster own";
    for line in ["status", "pauses", "cluster list"] {
        world.ok(&format!("{viewer} {line}"));
    }
    for verb in ["pause", "diff", "why", "resume"] {
        world.ok(&format!("{debugger} {verb} {work}"));
        world.ok(&format!("{responder} {verb} {work}"));
    }
    for subject in ["by-admin --all-clusters", "--cluster own"] {
        world.ok(&format!(
            "{responder} pause {subject} --for 1h --reason looking"
        ));
        world.ok(&format!("{responder} resume {subject}"));
    }
    responders_change_nothing_else(api);
    for (person, line) in [
        (&viewer, format!("pause {work}")),
        (&viewer, format!("diff {work}")),
        (&viewer, format!("logs {work}")),
        (&debugger, "pause by-admin --all-clusters".to_owned()),
        (&debugger, "remove by-admin --all-clusters".to_owned()),
        (&debugger, "token create other".to_owned()),
        (&responder, "remove by-admin --all-clusters".to_owned()),
        (&admin, "install hub --image a:1".to_owned()),
    ] {
        world.fails(&format!("{person} {line}"), &["forbidden"]);
    }
    assert_has(
        world.ok(&format!("{viewer} doctor")),
        &["skip", "0 faults found, and"],
    );
}

fn responders_change_nothing_else(api: &ControlPlane) {
    let patch = |person: &str, object: &str, patch: &Value| {
        let (user, patch) = (
            format!("--as=system:serviceaccount:{NAMESPACE}:{person}"),
            patch.to_string(),
        );
        api.kubectl(&[
            "patch",
            object,
            "-n",
            "own",
            "--type=merge",
            "-p",
            &patch,
            "--dry-run=server",
            &user,
        ])
    };
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "gone"});
    for (object, spec) in [
        (
            "manifestwork/by-admin",
            json!({"workload": {"manifests": []}}),
        ),
        ("addon/by-admin", json!({"removalLimit": "100%"})),
        ("managedcluster/own", json!({"enrolledKeys": null})),
    ] {
        for change in [
            json!({"spec": spec}),
            json!({"metadata": {"labels": {"env": "prdo"}}}),
            json!({"metadata": {"finalizers": ["example.com/other"]}}),
            json!({"metadata": {"ownerReferences": [owner]}}),
            json!({"metadata": {"annotations": {"pennant.dev/allow-delete": "true"}}}),
            json!({"metadata": {"annotations": {"pennant.dev/paused": "true", "pennant.dev/paused-by": "pennant restore"}}}),
        ] {
            assert_has(
                patch("responder", object, &change).unwrap_err(),
                &["the role pennant-responder"],
            );
            patch("admin", object, &change).unwrap();
        }
    }
    let unstamp = json!({"metadata": {"annotations": {"pennant.dev/render": null}}});
    patch("responder", "manifestwork/by-admin", &unstamp).unwrap_err();
    patch("debugger", "manifestwork/by-admin", &unstamp).unwrap();
}

fn hub_reads_only_the_secrets_it_was_given(world: &World, api: &ControlPlane) {
    let template = fs::read_to_string(world.map_file("valued")).unwrap();
    for (secret, verdict) in [("other", "Stalled"), ("allowed", "Ready")] {
        let values = json!({"metadata": {"name": secret}, "stringData": {"values.yaml": "a: b"}});
        api.create("/api/v1/namespaces/own/secrets", &values)
            .unwrap();
        let spec = json!({"spec": {
            "clusterSelector": {},
            "source": {"template": template},
            "valuesFrom": [{"secretRef": {"name": secret}}],
        }});
        let path = format!("{ADDONS}/valued");
        api.apply_as(
            "test",
            &path,
            &manifest("pennant.dev/v1", "Addon", "valued", spec),
        )
        .unwrap();
        let message = wait_condition(api, &path, verdict, &|it| it["status"] == "True").unwrap();
        assert_eq!(
            message.contains("valuesSecrets"),
            secret == "other",
            "{message}"
        );
    }
}

/// Runs the hook's Job as its own account, while helm waits for it.
fn uninstall_hub(world: &World, api: &ControlPlane) {
    std::thread::scope(|scope| {
        let helm =
            scope.spawn(|| world.ok(&format!("helm uninstall hub -n {NAMESPACE} --timeout 90s")));
        let path = format!("/apis/batch/v1/namespaces/{NAMESPACE}/jobs/pennant-hub-cleanup");
        let job = wait::until("the hook's Job", || api.get(&path)).unwrap();
        let pod = &job["spec"]["template"]["spec"];
        let account = kubeconfig_of_account(api, pod["serviceAccountName"].as_str().unwrap());
        let words: Vec<String> =
            serde_json::from_value(pod["containers"][0]["command"].clone()).unwrap();
        world.ok(&format!(
            "{} --kubeconfig {}",
            words.join(" "),
            account.unwrap().display()
        ));

        crate::support::finish_job(api, &path, true);
        helm.join().unwrap();
    });
}
