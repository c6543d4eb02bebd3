//! A session sees its addon's objects and pods, and nothing else.

use pennant_lab::wait;
use serde_json::json;

use super::{Person, fleet_with, shared};
use crate::support::{Work, annotated, assert_has, make_namespace, manifest};

#[test]
fn a_session_reaches_its_addon_and_no_secret_or_other_addon() {
    let work = Work::on(shared(), "edge-1", "scope");
    let (other, far) = (work.sibling("other"), work.elsewhere("far"));
    let secret = work.manifest(
        "v1",
        "Secret",
        "password",
        json!({"stringData": {"k": "hunter2"}}),
    );
    let role = manifest(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "scope:own",
        json!({}),
    );
    make_namespace(work.api, &far.namespace);
    let own = [
        work.deployment("app", 1, json!({})),
        work.map("own", "1"),
        far.map("far", "1"),
        secret,
        role,
    ];
    work.deliver(&own);
    other.deliver(&[
        other.deployment("theirs", 1, json!({})),
        other.map("theirs", "1"),
    ]);
    let (pod, foreign) = (work.pod_of("app"), other.pod_of("theirs"));
    let session = Person::new(&work, "debugger").open(&[]);

    for (line, shown) in [
        ("get pods", vec!["STATUS", &*pod]),
        (
            "get all -o wide",
            vec!["deployment.apps/app", "replicaset.apps/app-", &pod],
        ),
        (
            "get configmaps -A -o name",
            vec!["configmap/own", "configmap/far"],
        ),
        ("get pods,deployments -o yaml", vec!["name: app", &pod]),
        ("get clusterroles", vec!["scope:own"]),
        ("get clusterrole scope:own -o name", vec!["scope:own"]),
        ("get deploy/app --subresource=scale", vec!["DESIRED"]),
        ("get cronjobs", vec!["only the addon's own objects"]),
        ("get events", vec!["SuccessfulCreate", "ScalingReplicaSet"]),
        (
            "describe deploy app",
            vec!["NewReplicaSet:", "ScalingReplicaSet"],
        ),
        ("describe pods", vec![&pod]),
        ("explain deployment.spec.replicas", vec!["desired pods"]),
    ] {
        let ran = session.kubectl(line).expect(0, &shown);
        for hidden in ["theirs", "configmap/kube-root-ca", "cluster-admin"] {
            assert!(!ran.all.contains(hidden), "{line}: {}", ran.all);
        }
    }

    let raw =
        |subresource| format!("get --raw /api/v1/namespaces/scope/pods/{foreign}/{subresource}");
    for line in [
        "get configmap theirs",
        "get deploy theirs -o yaml",
        "get pods -n kube-system",
        "get nodes",
        "get clusterrole cluster-admin",
        "delete configmap theirs",
        &format!(
            "create -f {}",
            work.save("new.json", work.map("new", "1").to_string())
        ),
        r#"patch configmap theirs -p {"data":{"k":"2"}}"#,
        &format!("get pod {foreign}"),
        &format!("logs {foreign}"),
        &format!("exec {foreign} -- true"),
        &format!("delete pod {foreign}"),
        &raw("log"),
        &raw("exec?command=true&stdout=true"),
        &raw("portforward?ports=80"),
    ] {
        session.kubectl(line).expect(1, &["is not this addon's"]);
    }
    for line in [
        "get secret password -o yaml",
        "get secrets -A",
        "delete secret password",
        "get --raw /api/v1/namespaces/scope/%73ecrets/password",
    ] {
        session
            .kubectl(line)
            .expect(1, &["Secrets are never served"]);
    }
    assert_eq!(
        (other.data("theirs"), other.pod_of("theirs")),
        (json!({"k": "1"}), foreign)
    );

    for (line, rule) in [
        (
            format!("label pod {pod} a=b"),
            "change the object that it is made from",
        ),
        (
            r#"patch deploy theirs --subresource=scale -p {"spec":{"replicas":0}}"#.into(),
            "is not this addon's",
        ),
        (
            "label clusterrole scope:own a=b".into(),
            "`pennant edit` can",
        ),
    ] {
        session.kubectl(&line).expect(1, &[rule]);
    }

    // The first event of this watch is another addon's, and has the table's columns.
    let watch = session.start_kubectl("get configmaps -A --watch-only");
    let mut n = 0;
    wait::holds("the watch to show both namespaces", || {
        n += 1;
        work.api.merge_patch(
            &work.map_path("kube-root-ca.crt"),
            &json!({"metadata": {"labels": {"n": n.to_string()}}}),
        )?;
        work.edit("own", json!({"k": n.to_string()}));
        far.edit("far", json!({"k": n.to_string()}));
        Ok(watch.log().contains(" own ") && watch.log().contains(" far "))
    })
    .unwrap();
    assert_has(watch.log(), &["DATA"]);
    assert!(!watch.log().contains("kube-root-ca"));

    session
        .kubectl(&format!("delete pod {pod}"))
        .expect(0, &["deleted"]);
}

#[test]
fn hidden_fields_stay_hidden_in_objects_pods_and_errors() {
    let work = Work::on(shared(), "edge-1", "hidden");
    let version = |password: &str| {
        let env =
            json!([{"name": "PASSWORD", "value": password}, {"name": "LEVEL", "value": "info"}]);
        let container = json!({"args": true, "env": {"name=PASSWORD": {"value": true}}});
        let mask = json!({"spec": {"template": {"spec": {"containers": {"name=app": container}}}}});
        let app = work.deployment(
            "app",
            1,
            json!({"name": "app", "env": env, "args": [password]}),
        );
        let whole = annotated(
            work.map("whole", password),
            json!({"pennant.dev/secret": "true"}),
        );
        [
            annotated(app, json!({"pennant.dev/secret": mask.to_string()})),
            whole,
        ]
    };
    work.deliver(&version("hunter-old"));
    work.pod_of("app");
    work.deliver(&version("hunter-new"));
    wait::holds("both pods", || {
        Ok(work.api.items(&work.at("v1/pods", ""))?.len() == 2)
    })
    .unwrap();
    let session = Person::new(&work, "debugger").open(&[]);

    let container = "/spec/template/spec/containers/0";
    let json_patch = |operation| format!("patch deploy app --type=json -p [{operation}]");
    let copy = json_patch(
        json!({"op": "copy", "from": format!("{container}/env/0/value"), "path": format!("{container}/env/1/value")}),
    );
    let rename =
        json_patch(json!({"op": "replace", "path": format!("{container}/name"), "value": "open"}));
    for (line, code, shown) in [
        (
            "get deploy,rs,pods,configmaps -o yaml --show-managed-fields",
            0,
            "(hidden)",
        ),
        ("get pods --sort-by=.metadata.name -o wide", 0, "app-"),
        ("describe deploy,rs,pods", 0, "info"),
        ("set env deploy/app LEVEL=debug -o yaml", 0, "debug"),
        ("scale deploy/app --replicas=2", 0, "scaled"),
        ("get configmap whole", 1, "secret as a whole"),
        ("set env deploy/app PASSWORD=other", 1, "hidden field"),
        ("annotate deploy/app pennant.dev/secret-", 1, "hidden field"),
        (&copy, 1, "hidden field"),
        (&rename, 1, "hidden field"),
        (
            r#"patch deploy app -p {"spec":{"selector":{"matchLabels":{"a":"b"}}}}"#,
            1,
            "invalid",
        ),
        (
            r#"patch deploy app -p {"spec":{"replicas":"two"}}"#,
            1,
            "invalid",
        ),
    ] {
        let ran = session.kubectl(line).expect(code, &[shown]);
        assert!(!ran.all.contains("hunter"), "{line}: {}", ran.all);
    }
    let shown = work.save("shown.json", session.kubectl("get deploy app -o json").out);
    session
        .kubectl(&format!("replace -f {shown}"))
        .expect(1, &["hidden field"]);
    assert_eq!(work.app()["args"], json!(["hunter-new"]));
}

#[test]
fn a_pod_that_outlives_its_mark_stays_hidden_and_a_session_holds_no_namespace() {
    let work = Work::on(shared(), "edge-1", "older").elsewhere("made");
    let version = |container| {
        let mut set = work.deployment("db", 1, container);
        set["kind"] = "StatefulSet".into();
        set
    };
    let mask = json!({"spec": {"template": {"spec": {"containers": {"name=db": {"args": true}}}}}});
    let marked = version(json!({"name": "db", "args": ["hunter2"]}));
    let marked = annotated(marked, json!({"pennant.dev/secret": mask.to_string()}));
    let options = json!({"namespace": work.namespace});
    for manifest in [
        marked,
        version(json!({"name": "db", "args": ["--from-file"]})),
    ] {
        work.apply_with(&[manifest], options.clone());
        work.wait("Applied", "True");
        work.pod_of("db");
    }
    // With no node the old pod is never ready, so its rollout is stuck.
    assert_has(work.live(&work.at("v1/pods", "db-0")), &["hunter2"]);
    let session = Person::new(&work, "debugger").open(&[]);
    for line in [
        "get pods,controllerrevisions -o yaml",
        "rollout history sts/db --revision=1",
    ] {
        let ran = session.kubectl(line).expect(0, &["(hidden)"]);
        assert!(!ran.all.contains("hunter"), "{line}: {}", ran.all);
    }
    session
        .kubectl("label namespace older-made a=b")
        .expect(1, &["neither shown nor undone"]);

    work.delete();
    assert!(!work.exists(&work.namespace_path()));
}

#[test]
fn a_session_gets_no_more_than_the_works_executor() {
    let work = Work::on(shared(), "edge-1", "confined");
    work.kubectl(&[
        "create",
        "role",
        "maps",
        "--verb=*",
        "--resource=configmaps,events",
    ]);
    work.kubectl(&[
        "create",
        "rolebinding",
        "maps",
        "--role=maps",
        "--serviceaccount=confined:deployer",
    ]);
    let subject = json!({"type": "ServiceAccount", "serviceAccount": {"namespace": "confined", "name": "deployer"}});
    work.apply_with(
        &[work.map("a", "1")],
        json!({"executor": {"subject": subject}}),
    );
    work.wait("Applied", "True");
    let person = Person::new(&work, "debugger");
    person.kubectl(&["get", "configmaps"]).expect(0, &["DATA"]);
    person.kubectl(&["get", "pods"]).expect(
        1,
        &["executor system:serviceaccount:confined:deployer may not"],
    );
}

#[test]
fn an_agent_allows_only_its_own_level() {
    let fleet = fleet_with("read", &["edge-1"]);
    let work = Work::on(&fleet, "edge-1", "levels");
    work.deliver(&[work.deployment("app", 1, json!({}))]);
    let (person, pod) = (Person::new(&work, "debugger"), work.pod_of("app"));
    let session = person.open(&[]);
    assert_has(
        session.process.log(),
        &["read access, so levels is not paused"],
    );
    work.pause();
    session.kubectl("get deploy").expect(0, &["app"]);
    for line in [
        "scale deploy/app --replicas=2",
        &format!("delete pod {pod}"),
        &format!("exec {pod} -- true"),
    ] {
        session.kubectl(line).expect(1, &["--access read"]);
    }

    let work = super::super::work("access-off");
    work.deliver(&[work.map("a", "1")]);
    super::wait_for_policy(work.fleet, true);
    work.run("debug", &["--", "true"])
        .expect(1, &["access is off", "--access"]);
    assert_eq!(
        work.get()["metadata"]["annotations"]["pennant.dev/paused"],
        json!(null)
    );
}
