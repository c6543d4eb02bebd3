//! Fields that controllers own.

use pennant_lab::wait;
use serde_json::{Value, json};

use crate::support::{Work, assert_has, manifest, with};

/// Returns once the agent has reconciled all of the work's objects since this call.
fn settle(work: &Work) {
    let writes = || work.writes("probe").len();
    let before = writes();
    work.edit("probe", json!({"k": "edited"}));
    work.wait_data("probe", json!({"k": "1"}));
    work.pennant("pause", &[]).unwrap();
    work.pennant("resume", &[]).unwrap();
    assert!(writes() > before);
}

#[test]
fn an_autoscalers_target_keeps_its_replicas() {
    let work = Work::new("autoscaled");
    let path = work.at("apps/v1/deployments", "app");
    let deliver = |deployment| work.deliver(&[deployment, work.map("probe", "1")]);
    deliver(work.deployment("app", 2, json!({})));
    work.api
        .kubectl(&["-n", "autoscaled", "autoscale", "deployment/app", "--max=9"])
        .unwrap();
    let scale = |replicas: i64| {
        work.api
            .merge_patch_as(
                "kube-controller-manager",
                &format!("{path}/scale"),
                &json!({"spec": {"replicas": replicas}}),
            )
            .unwrap();
    };
    let writes = work.writes("app").len();
    for replicas in [5, 7] {
        scale(replicas);
        settle(&work);
    }
    assert_eq!(
        (work.writes("app").len(), work.status_of("Drifted")),
        (writes, json!("False"))
    );

    deliver(work.deployment("app", 3, json!({"image": "app:2"})));
    assert_eq!(work.live(&path)["spec"]["replicas"], 7);
    deliver(with(
        work.deployment("app", 3, json!({})),
        json!({"spec": {"replicas": null}}),
    ));
    assert_eq!(work.live(&path)["spec"]["replicas"], 7);

    // When the autoscaler goes, the manifest counts again.
    let autoscaler = with(
        work.live(&work.at("autoscaling/v2/horizontalpodautoscalers", "app")),
        json!({"status": null}),
    );
    work.deliver(&[work.deployment("app", 3, json!({})), autoscaler]);
    assert_eq!(work.live(&path)["spec"]["replicas"], 7);
    deliver(work.deployment("app", 3, json!({})));
    work.wait_live(&path, "/spec/replicas", json!(3));
}

#[test]
fn replicas_that_give_way_to_an_autoscaler_in_one_upgrade_stay() {
    let work = Work::new("to-autoscaled");
    let names = ["a", "b"];
    work.deliver(&names.map(|name| work.deployment(name, 6, json!({}))));
    let [a, b] = names.map(|name| {
        with(
            work.deployment(name, 6, json!({})),
            json!({"spec": {"replicas": null}}),
        )
    });
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"});
    let spec = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9}});
    let autoscaler = work.manifest("autoscaling/v2", "HorizontalPodAutoscaler", "a", spec);
    // The cluster has no CRD for a ScaledObject, so this one is never created.
    let scaled = work.manifest(
        "keda.sh/v1alpha1",
        "ScaledObject",
        "b",
        json!({"spec": {"scaleTargetRef": {"name": "b"}}}),
    );
    work.apply(&[a, b, autoscaler, scaled]);
    work.wait_reason("Stalled", "UnknownKind");
    for name in names {
        assert_eq!(
            work.writes(name)
                .iter()
                .filter(|it| it.resource == "deployments")
                .count(),
            2
        );
        assert_eq!(
            work.live(&work.at("apps/v1/deployments", name))["spec"]["replicas"],
            6
        );
    }
    work.delete();
}

#[test]
fn aggregated_rules_and_injected_ca_bundles_are_left() {
    let work = Work::new("injected");
    let role = |name, fields| manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, fields);
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let webhooks = |name: &str, bundle: &str, version: &str| {
        let client = json!({"url": "https://127.0.0.1:1/", "caBundle": bundle});
        let hook = json!({"name": "w.example.com", "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": [version]});
        manifest(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            name,
            json!({"webhooks": [hook]}),
        )
    };
    let bundle = |version| {
        [
            role(
                "injected",
                json!({"rules": [], "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"injected": "1"}}]}}),
            ),
            role(
                "injected-part",
                json!({"metadata": {"labels": {"injected": "1"}}, "rules": rules}),
            ),
            webhooks("injected-blank", "", version),
            webhooks("injected-given", "b2xk", version),
            work.map("probe", "1"),
        ]
    };
    let paths = ["blank", "given"].map(|name| {
        format!(
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/injected-{name}"
        )
    });
    let (role_path, pointer) = (
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/injected",
        "/webhooks/0/clientConfig/caBundle",
    );
    work.deliver(&bundle("v1"));
    work.wait_live(role_path, "/rules", rules.clone());
    for path in &paths {
        let mut hooks = work.live(path)["webhooks"].clone();
        hooks[0]["clientConfig"]["caBundle"] = "bmV3".into();
        work.api
            .merge_patch_as("cainjector", path, &json!({"webhooks": hooks}))
            .unwrap();
    }
    let versions = || {
        [role_path, &paths[0], &paths[1]]
            .map(|path| work.live(path)["metadata"]["resourceVersion"].clone())
    };
    let before = versions();
    settle(&work);
    assert_eq!(
        (versions(), work.status_of("Drifted")),
        (before, json!("False"))
    );

    work.deliver(&bundle("v1beta1"));
    assert_eq!(
        paths
            .each_ref()
            .map(|path| work.live(path).pointer(pointer).cloned()),
        [Some(json!("bmV3")), Some(json!("bmV3"))]
    );
    work.delete();
}

#[test]
fn a_tug_of_war_backs_off_and_names_the_other_side() {
    let work = Work::new("tug-of-war");
    work.deliver(&[work.map("a", "1")]);
    let backed_off = wait::until("the agent to back off", || {
        if work.data("a")["k"] == "1" {
            work.api.merge_patch_as(
                "rival-operator",
                &work.map_path("a"),
                &json!({"data": {"k": "theirs"}}),
            )?;
        }
        let drifted =
            pennant_lab::condition(&work.get(), "Drifted").map(|found| found["message"].clone());
        Ok(drifted.filter(|message| *message != "" && *message != Value::Null))
    });
    assert_has(
        backed_off.unwrap(),
        &["data.k changed by rival-operator", "backing off"],
    );
    assert!(
        work.writes("a")
            .iter()
            .filter(|write| write.code == Some(200))
            .count()
            <= 4
    );
    work.deliver(&[work.map("a", "2")]);
    assert_eq!(work.data("a")["k"], "2");
}

#[test]
fn an_upgrade_that_adds_an_autoscaler_drains_first_and_does_not_stay_at_zero() {
    let work = Work::new("drain-autoscaled");
    let spec = json!({"drainPolicy": "PauseAndDrain", "drain": [{"target": {"kind": "Deployment"}, "patch": {"spec": {"replicas": 0}}, "until": "object.spec.replicas == 0"}]});
    let app = work.deployment("app", 6, json!({}));
    work.apply_with(std::slice::from_ref(&app), spec.clone());
    work.wait("Applied", "True");
    let target = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"}, "maxReplicas": 9});
    let autoscaler = work.manifest(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "app",
        json!({"spec": target}),
    );
    work.apply_with(
        &[with(app, json!({"spec": {"replicas": null}})), autoscaler],
        spec,
    );
    work.wait("Applied", "True");
    assert_eq!(
        work.live(&work.at("apps/v1/deployments", "app"))["spec"]["replicas"],
        1
    );
}
