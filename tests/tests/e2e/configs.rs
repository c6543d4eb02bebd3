//! `manifestConfigs` and `executor`.

use pennant_lab::{Fleet, Options, wait};
use serde_json::{Value, json};

use crate::support::{Work, assert_has, with};

fn config(resource: &str, name: &str, settings: Value) -> Value {
    with(
        json!({"resourceIdentifier": {"group": "*", "resource": resource, "namespace": "*", "name": name}}),
        settings,
    )
}

fn strategy(name: &str, strategy: Value) -> Value {
    config("configmaps", name, json!({"updateStrategy": strategy}))
}

fn deliver(work: &Work, manifests: &[Value], configs: &[Value]) {
    work.apply_with(manifests, json!({"manifestConfigs": configs}));
    work.wait("Applied", "True");
}

#[test]
fn create_only_and_read_only_leave_what_exists() {
    let work = Work::new("strategies");
    let feedback = json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "k", "path": ".data.k"}]}]});
    let configs = [
        strategy("once-*", json!({"type": "CreateOnly"})),
        with(strategy("read", json!({"type": "ReadOnly"})), feedback),
    ];
    let bundle = |value| ["once-ours", "once-theirs", "read"].map(|name| work.map(name, value));
    work.api
        .create(&work.map_path(""), &work.map("once-theirs", "theirs"))
        .unwrap();
    deliver(&work, &bundle("1"), &configs);
    assert_has(
        work.wait("Ready", "False"),
        &["strategies/read: it does not exist"],
    );

    work.api
        .create(&work.map_path(""), &work.map("read", "theirs"))
        .unwrap();
    work.wait("Ready", "True");
    work.edit("read", json!({"k": "changed"}));
    wait::holds("the feedback", || {
        Ok(work.resource("read")["feedback"]["k"] == "changed")
    })
    .unwrap();
    work.edit("once-ours", json!({"k": "edited"}));
    deliver(&work, &bundle("2"), &configs);
    assert_eq!(
        ["once-ours", "once-theirs"].map(|name| work.data(name)["k"].clone()),
        ["edited", "theirs"]
    );

    work.delete();
    assert_eq!(
        ["once-ours", "once-theirs", "read"].map(|name| work.exists(&work.map_path(name))),
        [false, true, true]
    );
    assert!(work.writes("read").is_empty());
}

#[test]
fn ignored_fields_are_set_once_and_then_left() {
    let work = Work::new("ignored");
    let ignored = json!([
        {"condition": "OnSpokePresent", "jsonPaths": [".data.present", ".data.extra"]},
        {"condition": "OnSpokeChange", "jsonPointers": ["/data/change"]},
    ]);
    let configs = [strategy(
        "a",
        json!({"type": "ServerSideApply", "serverSideApply": {"ignoreFields": ignored}}),
    )];
    let map = |value| {
        with(
            work.map("a", value),
            json!({"data": {"present": value, "change": value}}),
        )
    };
    deliver(&work, &[map("1")], &configs);
    work.edit(
        "a",
        json!({"k": "x", "present": "x", "change": "x", "extra": "x", "other": "x"}),
    );
    work.wait_data(
        "a",
        json!({"k": "1", "present": "x", "change": "x", "extra": "x"}),
    );
    deliver(&work, &[map("2")], &configs);
    assert_eq!(
        work.data("a"),
        json!({"k": "2", "present": "x", "change": "2", "extra": "x"})
    );
    deliver(&work, &[map("2")], &[]);
    assert_eq!(work.data("a"), map("2")["data"]);
}

#[test]
fn server_side_apply_yields_to_a_controller_unless_forced() {
    let work = Work::new("unforced");
    let configs = |force| {
        [strategy(
            "a",
            json!({"type": "ServerSideApply", "serverSideApply": {"force": force}}),
        )]
    };
    deliver(&work, &[work.map("a", "1")], &configs(false));
    work.api
        .merge_patch_as(
            "operator",
            &work.map_path("a"),
            &json!({"data": {"k": "theirs"}}),
        )
        .unwrap();
    assert_has(work.wait("Drifted", "True"), &["by operator"]);
    work.edit("a", json!({"added": "1"}));
    work.wait_data("a", json!({"k": "theirs"}));

    work.apply_with(
        &[work.map("a", "2")],
        json!({"manifestConfigs": configs(false)}),
    );
    assert_has(work.wait_reason("Stalled", "Conflict"), &["operator"]);
    deliver(&work, &[work.map("a", "2")], &configs(true));
    assert_eq!(work.data("a"), json!({"k": "2"}));
}

#[test]
fn feedback_and_condition_rules_reach_the_status() {
    let work = Work::new("rules");
    let path = work.at("apps/v1/deployments", "app");
    let available =
        json!({"name": "up", "path": ".status.conditions[?(@.type==\"Available\")].status"});
    let enough = json!({
        "type": "CEL",
        "condition": "Ready",
        "celExpressions": ["has(object.status.readyReplicas) && object.status.readyReplicas >= 2"],
        "messageExpression": "result ? 'quorum' : 'no quorum'",
    });
    let values = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "v", "path": ".data.v"}]}]);
    let configs = [
        config(
            "deployments",
            "app",
            json!({
                "feedbackRules": [{"type": "WellKnownStatus"}, {"type": "JSONPaths", "jsonPaths": [available]}],
                "conditionRules": [enough],
            }),
        ),
        config(
            "jobs",
            "*",
            json!({"conditionRules": [{"type": "WellKnownConditions"}]}),
        ),
        config("secrets", "*", json!({"feedbackRules": values})),
    ];
    let secret = work.manifest("v1", "Secret", "s", json!({"stringData": {"v": "private"}}));
    deliver(
        &work,
        &[
            work.deployment("app", 3, json!({})),
            work.job("j", "v1"),
            secret,
        ],
        &configs,
    );
    work.wait("Complete", "False");
    work.finish_job("j", true);
    work.wait("Complete", "True");
    work.wait_message("Reconciling", "no quorum");

    work.set_status(&path, json!({"replicas": 3, "readyReplicas": 2, "conditions": [{"type": "Available", "status": "True"}]}));
    work.wait("Ready", "True");
    assert_eq!(
        work.resource("app")["feedback"],
        json!({"Replicas": 3, "ReadyReplicas": 2, "up": "True"})
    );
    assert_eq!(work.resource("s")["feedback"], Value::Null);

    let broken = config(
        "*",
        "*",
        json!({"conditionRules": [{"type": "CEL", "condition": "X", "celExpressions": ["1 +"]}]}),
    );
    work.apply_with(&[work.map("a", "1")], json!({"manifestConfigs": [broken]}));
    assert_has(work.wait("Stalled", "True"), &["spec.manifestConfigs[0]"]);
}

#[test]
fn an_executor_makes_every_write_and_can_be_required() {
    let options = Options {
        agent_args: vec!["--require-executor".into()],
        ..Options::default()
    };
    let fleet = Fleet::start_with(&["edge-1"], options).unwrap();
    let work = Work::on(&fleet, "edge-1", "executor");
    work.apply(&[work.map("a", "1")]);
    work.wait_reason("Stalled", "ExecutorRequired");

    let grant = |name: &str, verbs: &str| {
        let kubectl = |args: &[&str]| {
            work.api
                .kubectl(&[&["-n", "executor", "create"], args].concat())
                .unwrap()
        };
        kubectl(&[
            "role",
            name,
            "--resource=configmaps",
            &format!("--verb={verbs}"),
        ]);
        kubectl(&[
            "rolebinding",
            name,
            &format!("--role={name}"),
            "--serviceaccount=executor:deployer",
        ]);
    };
    let subject = json!({"type": "ServiceAccount", "serviceAccount": {"namespace": "executor", "name": "deployer"}});
    let apply =
        |manifests: &[Value]| work.apply_with(manifests, json!({"executor": {"subject": subject}}));
    apply(&[work.map("a", "1"), work.map("b", "1")]);
    assert_has(
        work.wait_reason("Stalled", "Refused"),
        &["system:serviceaccount:executor:deployer", "cannot"],
    );
    grant("write", "create,patch");
    work.wait("Applied", "True");
    work.edit("a", json!({"added": "1"}));
    work.wait_data("a", json!({"k": "1"}));

    apply(&[work.map("a", "1")]);
    assert_has(work.wait("Stalled", "True"), &["cannot delete"]);
    grant("prune", "delete");
    work.delete();
    let writes = [work.writes("a"), work.writes("b")].concat();
    assert!(writes.len() >= 6 && work.data("b").is_null());
    assert!(writes.iter().all(|write| write.impersonated_user.as_deref()
        == Some("system:serviceaccount:executor:deployer")));
}
