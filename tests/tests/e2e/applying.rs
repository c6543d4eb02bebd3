//! Order, identity, failures, immutable fields and Jobs.

use pennant_lab::wait;
use serde_json::{Value, json};

use crate::support::{Work, annotated, assert_has, manifest, with};

#[test]
fn an_invalid_object_stalls_prunes_nothing_and_stops_no_sibling() {
    let work = Work::new("invalid");
    work.deliver(&["a", "b", "c"].map(|name| work.map(name, "1")));
    let b2 = |fields| work.manifest("v1", "ConfigMap", "b2", fields);
    let unknown = work.manifest("example.com/v1", "Nothing", "b2", json!({}));
    for (n, (bad, cause)) in [
        (b2(json!({"data": {"bad key": "1"}})), "a valid config key"),
        (b2(json!({"dta": {}})), "not declared in schema"),
        (
            with(b2(json!({})), json!({"metadata": {"namespace": "nowhere"}})),
            "\"nowhere\" not found",
        ),
        (unknown, "is its CRD installed"),
    ]
    .into_iter()
    .enumerate()
    {
        work.apply(&[work.map("a", "1"), bad, work.map("c", &format!("v{n}"))]);
        assert_has(work.wait("Stalled", "True"), &["b2", cause]);
        assert_eq!(
            (
                work.status_of("Applied"),
                work.resource("b2")["state"].clone()
            ),
            (json!("False"), json!("Failed"))
        );
        assert_eq!(
            (work.data("b"), work.data("c")),
            (json!({"k": "1"}), json!({"k": format!("v{n}")}))
        );
    }
    work.apply(&[work.map("a", "1"), work.map("a", "2")]);
    assert_has(work.wait("Stalled", "True"), &["listed twice"]);

    work.deliver(&[work.map("a", "1"), work.map("b2", "1")]);
    assert_eq!((work.data("b"), work.data("c")), (Value::Null, Value::Null));
}

#[test]
fn the_order_of_the_list_does_not_matter() {
    let work = Work::new("order").elsewhere("new");
    let ((crd, crd_path), (widget, path)) = (work.crd(), work.widget("w"));
    work.deliver(&[widget, work.map("a", "1"), crd, work.namespace_manifest()]);
    for name in ["w", "a"] {
        assert_eq!(
            work.writes(name)
                .iter()
                .map(|write| write.code)
                .collect::<Vec<_>>(),
            [Some(201)],
            "{name}"
        );
    }

    // Nothing else is deleted while a custom resource is terminating, as it may need its operator.
    let finalizers = |all: Value| {
        work.api
            .merge_patch_as("operator", &path, &json!({"metadata": {"finalizers": all}}))
            .unwrap()
    };
    finalizers(json!(["example.com/hold"]));
    work.start_delete();
    work.wait_message("Reconciling", "Widget order-new/w: it is being deleted");
    assert!(work.exists(&work.map_path("a")) && work.exists(&crd_path));
    finalizers(Value::Null);
    work.wait_gone();
    assert!(!work.exists(&crd_path) && !work.exists(&work.namespace_path()));
}

#[test]
fn a_kind_that_arrives_later_is_applied_then() {
    let work = Work::new("late-kind");
    work.apply(&[work.widget("w").0]);
    work.wait_reason("Stalled", "UnknownKind");
    let (crd, crd_path) = work.crd();
    work.api.apply_as("installer", &crd_path, &crd).unwrap();
    work.wait("Applied", "True");

    work.api.delete(&crd_path).unwrap();
    work.wait("Applied", "False");
    work.delete();
}

#[test]
fn identity_has_no_version_and_no_needless_namespace() {
    let work = Work::new("identity");
    let role = manifest(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "identity: a?b",
        json!({"rules": []}),
    );
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"});
    let autoscaler = |version| {
        work.manifest(
            version,
            "HorizontalPodAutoscaler",
            "h",
            json!({"spec": {"maxReplicas": 3, "scaleTargetRef": target}}),
        )
    };
    let unplaced = manifest("v1", "ConfigMap", "a", json!({"data": {"k": "1"}}));
    let paths = [
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/identity:%20a%3Fb".to_owned(),
        work.at("autoscaling/v2/horizontalpodautoscalers", "h"),
        work.map_path("a"),
    ];
    work.deliver(&[
        with(role.clone(), json!({"metadata": {"namespace": "identity"}})),
        autoscaler("autoscaling/v1"),
        work.map("a", "1"),
    ]);
    let uids = paths.clone().map(|path| work.uid(&path));

    work.apply_with(
        &[role, autoscaler("autoscaling/v2"), unplaced],
        json!({"namespace": "identity"}),
    );
    work.wait("Applied", "True");
    assert_eq!(paths.clone().map(|path| work.uid(&path)), uids);
    work.delete();
    assert!(paths.iter().all(|path| !work.exists(path)) && work.exists(&work.namespace_path()));
}

#[test]
fn a_key_that_leaves_string_data_leaves_the_secret_and_no_value_is_told() {
    let work = Work::new("string-data");
    let secret = |fields| work.manifest("v1", "Secret", "s", fields);
    let path = work.at("v1/secrets", "s");
    work.deliver(&[secret(
        json!({"stringData": {"user": "me", "password": "hunter2"}}),
    )]);
    work.api
        .merge_patch(&path, &json!({"stringData": {"user": "hunter3"}}))
        .unwrap();
    work.wait_live(&path, "/data/user", json!("bWU="));
    work.deliver(&[secret(json!({"stringData": {"user": "me"}}))]);
    assert_eq!(work.live(&path)["data"], json!({"user": "bWU="}));

    work.apply(&[secret(
        json!({"stringData": {"bad key": "hunter4"}, "immutable": "hunter5"}),
    )]);
    assert_has(work.wait("Stalled", "True"), &["Secret string-data/s"]);
    let told = [
        work.get()["status"].clone(),
        work.live(&work.applied_path()),
        work.live(&work.at("v1/events", "")),
    ];
    let told = format!(
        "{} {} {}",
        json!(told),
        work.member.agent.log(),
        work.fleet.hub.log()
    );
    assert!(!told.contains("hunter") && !told.contains("aHVudGVy"));
}

#[test]
fn an_immutable_change_stalls_unless_the_manifest_allows_a_new_object() {
    let work = Work::new("immutable");
    let frozen = |value| with(work.map("a", value), json!({"immutable": true}));
    let recreate = |manifest| annotated(manifest, json!({"pennant.dev/recreate": "true"}));
    let claim = |mode| {
        let spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
        recreate(work.manifest("v1", "PersistentVolumeClaim", "c", json!({"spec": spec})))
    };
    work.deliver(&[frozen("1"), claim("ReadWriteOnce")]);
    let uids = || {
        (
            work.uid(&work.map_path("a")),
            work.uid(&work.at("v1/persistentvolumeclaims", "c")),
        )
    };
    let before = uids();

    work.apply(&[frozen("2"), claim("ReadWriteOnce")]);
    assert_has(
        work.wait_reason("Stalled", "Immutable"),
        &["immutable/a", "pennant.dev/recreate"],
    );
    // The agent does not delete an object if the new manifest could not be created in its place.
    work.apply(&[
        recreate(with(frozen("2"), json!({"data": {"bad key": ""}}))),
        claim("ReadWriteMany"),
    ]);
    assert_has(work.wait("Stalled", "True"), &["and 1 more"]);
    assert_eq!(uids(), before);

    work.deliver(&[recreate(frozen("2")), claim("ReadWriteOnce")]);
    assert_eq!(work.data("a")["k"], "2");
    assert!(uids().0 != before.0 && uids().1 == before.1);
}

#[test]
fn a_deployment_can_move_to_recreate_and_back() {
    let work = Work::new("strategy");
    let (plain, path) = (
        work.deployment("app", 1, json!({})),
        work.at("apps/v1/deployments", "app"),
    );
    work.deliver(std::slice::from_ref(&plain));
    let uid = work.uid(&path);
    work.deliver(&[with(
        plain.clone(),
        json!({"spec": {"strategy": {"type": "Recreate"}}}),
    )]);
    assert_eq!(
        work.live(&path)["spec"]["strategy"],
        json!({"type": "Recreate"})
    );
    work.deliver(&[plain]);
    assert_eq!(
        (
            work.live(&path)["spec"]["strategy"]["type"].clone(),
            work.uid(&path)
        ),
        (json!("RollingUpdate"), uid)
    );
}

#[test]
fn a_job_runs_once_for_each_manifest() {
    let work = Work::new("jobs");
    let path = work.at("batch/v1/jobs", "j");
    let vanishing = |image| {
        with(
            work.job("j", image),
            json!({"spec": {"ttlSecondsAfterFinished": 0}}),
        )
    };
    let vanish =
        || wait::holds("the Job to expire", || Ok(work.api.get(&path)?.is_none())).unwrap();
    work.deliver(&[vanishing("v1")]);
    assert_eq!(work.status_of("Ready"), "False");
    work.finish_job("j", true);
    vanish();
    work.deliver(&[vanishing("v1"), work.map("a", "1")]);
    assert_eq!(
        (work.status_of("Ready"), work.creations("j")),
        (json!("True"), 1)
    );

    work.deliver(&[vanishing("v2")]);
    work.finish_job("j", false);
    vanish();
    work.apply(&[vanishing("v2"), work.map("a", "1")]);
    assert_has(work.wait("Stalled", "True"), &["Job jobs/j"]);
    assert_eq!(work.creations("j"), 2);

    // A Job's template cannot change in place, so a new manifest makes a new Job.
    work.deliver(&[work.job("j", "v3")]);
    work.deliver(&[work.job("j", "v4")]);
    assert_eq!(work.creations("j"), 4);
    work.api
        .kubectl(&["delete", "job", "j", "-n", "jobs"])
        .unwrap();
    wait::holds("an unfinished Job to be made again", || {
        Ok(work.creations("j") == 5)
    })
    .unwrap();
}

#[test]
fn patches_change_the_bundle_and_one_that_matches_nothing_stalls() {
    let work = Work::new("patches");
    let bundle = [work.deployment("app", 1, json!({"env": [{"name": "A", "value": "1"}]}))];
    let containers = json!([{"name": "app", "env": [{"name": "B", "value": "2"}]}]);
    let merge = json!({"target": {"kind": "Deployment"}, "patch": {"spec": {"template": {"spec": {"containers": containers}}}}});
    let operations = |name| json!({"target": {"name": name}, "type": "JSONPatch", "patch": [{"op": "replace", "path": "/spec/replicas", "value": 3}]});
    work.apply_with(&bundle, json!({"patches": [merge, operations("app")]}));
    work.wait("Applied", "True");
    let spec = work.live(&work.at("apps/v1/deployments", "app"))["spec"].clone();
    assert_eq!(spec["replicas"], 3);
    assert_eq!(
        spec["template"]["spec"]["containers"][0]["env"],
        json!([{"name": "B", "value": "2"}, {"name": "A", "value": "1"}])
    );

    work.apply_with(&bundle, json!({"patches": [operations("typo")]}));
    assert_has(
        work.wait("Stalled", "True"),
        &["spec.patches[0] matches no manifest"],
    );
    assert_eq!(
        work.live(&work.at("apps/v1/deployments", "app"))["spec"],
        spec
    );
}

#[test]
fn dependencies_come_first_and_go_last_and_a_cycle_is_named() {
    let base = Work::new("depends");
    let top = base.sibling("top");
    let on = |work: &Work| json!({"dependsOn": [{"name": work.name}]});
    top.apply_with(&[top.map("top", "1")], on(&base));
    assert_has(
        top.wait_reason("Reconciling", "DependencyNotReady"),
        &["depends"],
    );
    base.apply_with(&[base.job("j", "v1")], on(&top));
    assert_has(
        top.wait("Stalled", "True"),
        &["depends-top -> depends -> depends-top"],
    );

    base.deliver(&[base.job("j", "v1")]);
    top.wait_reason("Reconciling", "DependencyNotReady");
    assert_eq!(top.data("top"), Value::Null);
    base.finish_job("j", true);
    top.wait("Ready", "True");

    base.start_delete();
    assert_has(
        base.wait_reason("Reconciling", "DependentsRemain"),
        &["depends-top"],
    );
    assert!(base.exists(&base.at("batch/v1/jobs", "j")));
    top.edit("top", json!({"k": "edited"}));
    top.wait_data("top", json!({"k": "1"}));
    top.delete();
    base.wait_gone();
}

#[test]
fn characters_that_yaml_treats_specially_arrive_as_they_are() {
    let work = Work::new("characters");
    let text = "a \u{85} b \u{2028} c \u{2029} \u{7f}\u{9f}\u{feff}\u{ffff}\u{1f600}";
    work.deploy(&[work.map("a", text)], &["--wait"]).unwrap();
    assert_eq!(work.data("a"), json!({"k": text}));
}

#[test]
fn an_object_that_its_crd_refuses_stalls_only_once_the_new_schema_has_had_time() {
    let work = Work::new("new-schema");
    let deliver = |declared: &[&str], used: &str| {
        let (mut crd, mut widget) = (work.crd().0, work.widget("w").0);
        let fields: serde_json::Map<_, _> = declared
            .iter()
            .map(|name| (name.to_string(), json!({"type": "integer"})))
            .collect();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        widget["spec"] = json!({used: 1});
        work.apply(&[crd, widget]);
    };
    let fields = ["a", "b", "c", "d", "e"];
    for n in 0..fields.len() {
        deliver(&fields[..=n], fields[n]);
        work.wait("Ready", "True");
    }
    assert!(!work.log().contains("Refused"), "{}", work.log());

    // The agent cannot tell this typo from a server that has yet to load the new schema.
    deliver(&["e", "f"], "typo");
    assert_has(work.wait_reason("Reconciling", "Retrying"), &["typo"]);
    assert_has(work.wait("Stalled", "True"), &["typo"]);
    work.delete();
}
