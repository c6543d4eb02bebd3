//! Sound changes that server-side apply alone would get wrong, or refuse.

use serde_json::{Value, json};

use crate::support::{Work, annotated, assert_has, with};

fn pod(spec: Value) -> Value {
    let base = json!({"containers": [{"name": "app", "image": "app:1"}]});
    json!({"metadata": {"labels": {"app": "a"}}, "spec": with(base, spec)})
}

fn workload(spec: Value) -> Value {
    json!({"selector": {"matchLabels": {"app": "a"}}, "template": pod(spec)})
}

fn container(fields: Value) -> Value {
    json!({"containers": [with(json!({"name": "app", "image": "app:1"}), fields)]})
}

/// Returns the cases: an API version, a kind and its plural, with the spec before and after.
fn changes() -> Vec<([&'static str; 3], Value, Value)> {
    let [deployment, daemons, set] = [
        ["Deployment", "deployments"],
        ["DaemonSet", "daemonsets"],
        ["StatefulSet", "statefulsets"],
    ]
    .map(|[kind, plural]| ["apps/v1", kind, plural]);
    let (account, none) = (json!({"serviceAccountName": "a"}), json!({}));
    let mut all: Vec<_> = [
        (account.clone(), none.clone()),
        (account.clone(), json!({"serviceAccountName": ""})),
        (
            json!({"serviceAccount": "a"}),
            json!({"serviceAccount": "b"}),
        ),
        (json!({"serviceAccount": "a"}), none.clone()),
        (none.clone(), container(json!({"image": "app:latest"}))),
        (container(json!({"image": "app"})), none.clone()),
        (
            container(json!({"livenessProbe": {"httpGet": {"port": 1}}})),
            container(json!({"livenessProbe": {"tcpSocket": {"port": 1}}})),
        ),
        (
            json!({"volumes": [{"name": "v"}]}),
            json!({"volumes": [{"name": "v", "configMap": {"name": "c"}}]}),
        ),
        (
            with(
                container(json!({"ports": [{"containerPort": 1}]})),
                json!({"hostNetwork": true}),
            ),
            container(json!({"ports": [{"containerPort": 1}]})),
        ),
    ]
    .map(|(before, after)| (daemons, workload(before), workload(after)))
    .into();
    let plain = workload(none.clone());
    let on_delete = with(
        plain.clone(),
        json!({"updateStrategy": {"type": "OnDelete"}}),
    );
    let job = |spec| json!({"template": pod(with(json!({"restartPolicy": "Never"}), spec))});
    let cron = |spec| json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(spec)}});
    let policy = ["networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"];
    let (closed, egress) = (
        json!({"podSelector": {}}),
        json!({"podSelector": {}, "egress": [{}]}),
    );
    let relabelled = with(
        pod(none.clone()),
        json!({"metadata": {"labels": {"app": "b"}}}),
    );
    all.extend([
        (deployment, workload(account.clone()), plain.clone()),
        (
            deployment,
            plain.clone(),
            with(plain.clone(), json!({"strategy": {"type": "Recreate"}})),
        ),
        (set, plain.clone(), on_delete.clone()),
        (set, on_delete.clone(), plain.clone()),
        (daemons, plain, on_delete),
        (
            ["batch/v1", "CronJob", "cronjobs"],
            cron(account),
            cron(none.clone()),
        ),
        (
            ["v1", "ReplicationController", "replicationcontrollers"],
            json!({"template": pod(none)}),
            json!({"template": relabelled}),
        ),
        (policy, closed.clone(), egress.clone()),
        (policy, egress, closed),
    ]);
    all
}

#[test]
fn an_updated_object_is_what_a_new_one_would_be() {
    let (work, changes) = (Work::new("defaults"), changes());
    let objects = |prefix: &str, is_new: bool| -> Vec<Value> {
        let object =
            |(n, ([version, kind, _], before, after)): (usize, &([&str; 3], Value, Value))| {
                let spec = if is_new { after } else { before };
                work.manifest(
                    version,
                    kind,
                    &format!("{prefix}-{n}"),
                    json!({"spec": spec}),
                )
            };
        changes.iter().enumerate().map(object).collect()
    };
    work.deliver(&objects("old", false));
    work.deliver(&[objects("old", true), objects("new", true)].concat());
    for (n, ([version, _, plural], before, _)) in changes.iter().enumerate() {
        let [updated, new] = ["old", "new"].map(|it| {
            work.live(&work.at(&format!("{version}/{plural}"), &format!("{it}-{n}")))["spec"].take()
        });
        assert_eq!(updated, new, "from {before}");
    }
    assert_eq!(work.status_of("Drifted"), "False");
}

#[test]
fn a_custom_resource_takes_empty_maps_and_nulls_and_a_pod_a_repeated_variable() {
    let work = Work::new("empties");
    let (mut crd, (widget, path)) = (work.crd().0, work.widget("w"));
    let text = json!({"type": "string"});
    let item =
        json!({"type": "object", "required": ["name"], "properties": {"name": text, "note": text}});
    let fields = json!({
        "map": {"type": "object", "additionalProperties": text},
        "group": {"type": "object", "properties": {"note": text}},
        "list": {"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
        "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "1"}, {"name": "A", "value": "2"}]);
    let app = work.deployment("app", 0, json!({"env": env}));
    let deliver = |spec: Value| {
        let mut widget = widget.clone();
        widget["spec"] = spec;
        work.deliver(&[crd.clone(), app.clone(), widget]);
        work.live(&path)["spec"].take()
    };
    assert_eq!(
        deliver(
            json!({"map": null, "list": [{"name": "a", "note": null}], "values": {"unset": null}})
        ),
        json!({"list": [{"name": "a"}], "values": {"unset": null}})
    );
    let full = json!({"map": {"a": "1"}, "group": {"note": "1"}, "list": [{"name": "a"}], "values": {"inner": {"a": 1}}});
    assert_eq!(deliver(full.clone()), full);
    let empty = json!({"map": {}, "group": {}, "list": [], "values": {"inner": {}}});
    let mut with_null = empty.clone();
    with_null["group"]["note"] = Value::Null;
    assert_eq!(deliver(with_null), empty);
    work.api
        .merge_patch(&path, &json!({"spec": {"map": {"by": "hand"}}}))
        .unwrap();
    work.wait_live(&path, "/spec", empty);

    let (app_path, env_at) = (
        work.at("apps/v1/deployments", "app"),
        "/spec/template/spec/containers/0/env",
    );
    work.wait_live(&app_path, env_at, json!([env[1], env[2]]));
    work.pause();
    work.api
        .kubectl(&["set", "env", "deploy/app", "A=3", "-n", "empties"])
        .unwrap();
    work.pennant("resume", &["--keep"]).unwrap();
    work.wait("Applied", "True");
    assert_eq!(
        work.live(&app_path).pointer(env_at).unwrap()[1],
        json!({"name": "A", "value": "3"})
    );
}

#[test]
fn a_job_is_made_again_under_a_full_quota_but_not_an_overdrawn_one() {
    let work = Work::new("quota");
    work.deliver(&[work.job("j", "v1")]);
    let (quota, job) = (
        work.at("v1/resourcequotas", "q"),
        work.at("batch/v1/jobs", "j"),
    );
    let jobs = |n: u8| json!({"count/jobs.batch": n.to_string()});
    work.api
        .create(
            &work.at("v1/resourcequotas", ""),
            &json!({"metadata": {"name": "q"}, "spec": {"hard": jobs(1)}}),
        )
        .unwrap();
    // The test plays the quota's controller.
    let count = |used| work.set_status(&quota, json!({"hard": jobs(1), "used": jobs(used)}));
    count(2);
    pennant_lab::wait::holds("admission to see the quota", || {
        let trial = [
            "create",
            "job",
            "trial",
            "--image=v1",
            "--dry-run=server",
            "-n",
            "quota",
        ];
        Ok(work
            .api
            .kubectl(&trial)
            .is_err_and(|error| format!("{error:#}").contains("exceeded quota")))
    })
    .unwrap();
    let first = work.uid(&job);
    work.apply(&[work.job("j", "v2")]);
    assert_has(
        work.wait("Stalled", "True"),
        &["as a new object", "exceeded quota"],
    );
    assert_eq!(work.uid(&job), first);

    count(1);
    assert_has(
        work.wait_reason("Reconciling", "Retrying"),
        &["exceeded quota"],
    );
    count(0);
    work.wait("Applied", "True");
    assert_ne!(work.uid(&job), first);
}

#[test]
fn a_service_is_made_again_with_its_node_port_and_a_renamed_one_names_the_holder() {
    let work = Work::new("addresses");
    let service = |name: &str, spec: Value| {
        let spec = with(
            json!({"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30053}]}),
            spec,
        );
        annotated(
            work.manifest("v1", "Service", name, json!({"spec": spec})),
            json!({"pennant.dev/recreate": "true"}),
        )
    };
    let class = |name: &str| json!({"loadBalancerClass": format!("example.com/{name}")});
    let headless = |ip: Value| {
        service(
            "peers",
            json!({"type": null, "ports": [{"port": 80}], "clusterIP": ip}),
        )
    };
    let spec = |name: &str| work.live(&work.at("v1/services", name))["spec"].take();
    work.deliver(&[service("old", class("a")), headless(json!("None"))]);
    let ip = json!({"clusterIP": spec("old")["clusterIP"]});
    work.deliver(&[service("old", with(class("b"), ip)), headless(Value::Null)]);
    assert_eq!(spec("old")["loadBalancerClass"], "example.com/b");
    assert_ne!(spec("peers")["clusterIP"], "None");

    // The port in use must not hide that the manifest is invalid.
    work.apply(&[service(
        "old",
        with(class("c"), json!({"sessionAffinity": "Typo"})),
    )]);
    assert_has(work.wait_reason("Stalled", "Refused"), &["Typo"]);
    assert_eq!(spec("old")["loadBalancerClass"], "example.com/b");

    work.apply(&[service(
        "old",
        json!({"type": "ClusterIP", "clusterIP": "None"}),
    )]);
    work.wait_reason("Stalled", "Refused");
    assert_eq!(spec("old")["loadBalancerClass"], "example.com/b");

    work.apply(&[service("new", class("b"))]);
    assert_has(
        work.wait("Stalled", "True"),
        &[
            "Service addresses/old holds it",
            "kubectl delete service old -n addresses",
        ],
    );
    work.api.delete(&work.at("v1/services", "old")).unwrap();
    work.wait("Applied", "True");
}

#[test]
fn a_kind_that_a_dependency_brings_never_stalls_its_dependent() {
    let base = Work::new("brings-kind");
    let dependent = base.sibling("user");
    base.deliver(&[base.job("install", "v1")]);
    dependent.apply_with(
        &[base.widget("w").0],
        json!({"dependsOn": [{"name": base.name}]}),
    );
    dependent.wait_reason("Reconciling", "DependencyNotReady");
    // Like an operator, the dependency creates its CRD a moment after it is Ready.
    base.finish_job("install", true);
    dependent.wait_reason("Reconciling", "Retrying");
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    base.api.create(crds, &base.crd().0).unwrap();
    dependent.wait("Ready", "True");
    assert!(
        !dependent.log().contains("UnknownKind"),
        "{}",
        dependent.log()
    );
}

#[test]
fn a_map_is_emptied_together_with_the_rest_of_its_update_or_not_at_all() {
    let work = Work::new("empty-at-once");
    let (mut crd, (widget, path)) = (work.crd().0, work.widget("w"));
    let spec = json!({
        "type": "object",
        "properties": {"action": {"type": "string", "enum": ["only", "log"]}, "selector": {"type": "object", "additionalProperties": {"type": "string"}}},
        "x-kubernetes-validations": [{"rule": "self.action != 'only' || size(self.selector) > 0"}],
    });
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    let apply = |spec: &Value| {
        let mut widget = widget.clone();
        widget["spec"] = spec.clone();
        work.apply(&[crd.clone(), widget]);
    };
    let [first, last] = [
        json!({"action": "log", "selector": {"app": "x"}}),
        json!({"action": "log", "selector": {}}),
    ];
    apply(&first);
    work.wait("Applied", "True");
    for (typo, named) in [
        (json!({"action": "lgo"}), "lgo"),
        (json!({"acton": "log"}), "acton"),
    ] {
        apply(&with(last.clone(), typo));
        work.wait_message("Applied", named);
        assert_eq!(work.live(&path)["spec"], first);
    }
    for spec in [with(first, json!({"action": "only"})), last] {
        apply(&spec);
        work.wait("Applied", "True");
        assert_eq!(work.live(&path)["spec"], spec);
    }
}

#[test]
fn an_account_that_another_work_still_names_stays() {
    let work = Work::new("shared-account");
    let other = work.sibling("other");
    let app = |spec| {
        work.manifest(
            "apps/v1",
            "Deployment",
            "app",
            json!({"spec": workload(spec)}),
        )
    };
    for it in [&work, &other] {
        it.deliver(&[app(json!({"serviceAccountName": "a"}))]);
    }
    // With a nil list, the other work could not put the account back if it were removed.
    other
        .fleet
        .hub_api
        .merge_patch(
            &other.path(),
            &json!({"spec": {"workload": {"manifests": null}}}),
        )
        .unwrap();
    other.wait_reason("Applied", "NoManifests");
    work.deliver(&[app(json!({}))]);
    assert_eq!(
        work.live(&work.at("apps/v1/deployments", "app"))["spec"]["template"]["spec"]["serviceAccountName"],
        "a"
    );
}
