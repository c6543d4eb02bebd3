//! Tests of finding drift.

use serde_json::json;

use super::*;
use crate::test_fixtures::key;

const APP: &str = r#"k:{"name":"app"}"#;
const MODE: &str = r#"k:{"name":"MODE"}"#;
const LEVEL: &str = r#"k:{"name":"LEVEL"}"#;

fn manifest() -> Value {
    let env = json!([{"name": "MODE", "value": "a"}, {"name": "LEVEL", "value": "1"}]);
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "p", "labels": {}, "annotations": {}},
        "spec": {"hostNetwork": false, "containers": [{"name": "app", "image": "v1", "env": env}]},
    })
}

fn in_app(fields: Value) -> Value {
    json!({"f:spec": {"f:containers": {APP: fields}}})
}

fn ours() -> Value {
    let var = json!({".": {}, "f:name": {}, "f:value": {}});
    let mut all =
        in_app(json!({".": {}, "f:name": {}, "f:image": {}, "f:env": {MODE: var, LEVEL: var}}));
    all["f:spec"]["f:hostNetwork"] = json!({});
    all
}

/// Returns the live object after `edit`, with the work no longer owning the `lost` fields.
fn live(edit: impl FnOnce(&mut Value), lost: Value, others: &[(&str, Value)]) -> LiveObject {
    let mut value = manifest();
    value["spec"].as_object_mut().unwrap().remove("hostNetwork");
    value["spec"]["dnsPolicy"] = "ClusterFirst".into();
    edit(&mut value);
    let mut own = ours();
    json_patch::merge(&mut own, &lost);
    let mut entries = vec![json!({"manager": "pennant/w", "operation": "Apply", "fieldsV1": own})];
    entries.extend(
        others
            .iter()
            .map(|(name, set)| json!({"manager": name, "operation": "Update", "fieldsV1": set})),
    );
    value["metadata"]["managedFields"] = entries.into();
    serde_json::from_value(value).unwrap()
}

fn inspect(live: &LiveObject, ignored: &[Path]) -> Drift {
    let (key, manual) = (
        key("", "Pod", "default", "p"),
        ManualManagers(vec!["kubectl*".into()]),
    );
    Subject {
        key: &key,
        work: "w",
        live,
        manual: &manual,
        ignored,
        departed: vec![],
    }
    .inspect(Some(&manifest()))
}

fn app(pod: &mut Value) -> &mut Value {
    &mut pod["spec"]["containers"][0]
}

#[test]
fn defaults_and_what_controllers_add_are_not_drift() {
    let added = json!({"f:spec": {"f:nodeName": {}}});
    let live = live(
        |pod| pod["spec"]["nodeName"] = "n".into(),
        json!({}),
        &[("scheduler", added)],
    );
    let drift = inspect(&live, &[]);
    assert_eq!(
        (drift.describe(), drift.unowned, drift.takeover),
        (None, false, None)
    );
}

#[test]
fn a_changed_field_names_its_manager_unless_it_is_ignored_or_changed_back() {
    let taken = |image: &str| {
        let others = [("operator", in_app(json!({"f:image": {}})))];
        live(
            |pod| app(pod)["image"] = image.into(),
            in_app(json!({"f:image": null})),
            &others,
        )
    };
    let described = inspect(&taken("v2"), &[]).describe();
    assert_eq!(
        described.unwrap(),
        "spec.containers[app].image changed by operator"
    );

    let image = Path::from_pointer("/spec/containers/0/image", &manifest()).unwrap();
    let ignored = inspect(&taken("v2"), &[image]);
    assert_eq!((ignored.describe(), ignored.unowned), (None, false));
    let back = inspect(&taken("v1"), &[]);
    assert_eq!((back.describe(), back.unowned), (None, true));
}

#[test]
fn a_reordered_list_is_drift() {
    let live = live(
        |pod| app(pod)["env"].as_array_mut().unwrap().reverse(),
        json!({}),
        &[],
    );
    assert_eq!(
        inspect(&live, &[]).describe().unwrap(),
        "spec.containers[app].env changed"
    );
}

#[test]
fn manual_additions_are_taken_over_but_not_the_pause_or_what_was_adopted() {
    let annotations = json!({".": {}, "f:pennant.dev/paused": {}, "f:debug": {}, "f:legacy": {}});
    let adopted = json!({"f:metadata": {"f:annotations": {"f:legacy": {}}}}).to_string();
    let edit = |pod: &mut Value| {
        pod["metadata"]["annotations"] = json!({"pennant.dev/paused": "false", "debug": "1", "legacy": "2", labels::ADOPTED: adopted});
    };
    let live = live(
        edit,
        json!({}),
        &[(
            "kubectl-edit",
            json!({"f:metadata": {"f:annotations": annotations}}),
        )],
    );
    let drift = inspect(&live, &[]);
    assert_eq!(
        drift.describe().unwrap(),
        "metadata.annotations.debug changed by kubectl-edit"
    );

    let entries = json!(drift.takeover.unwrap());
    let of = |n: usize| &entries[n]["fieldsV1"]["f:metadata"]["f:annotations"];
    assert_eq!(
        *of(0),
        json!({".": {}, "f:pennant.dev/paused": {}, "f:legacy": {}})
    );
    assert_eq!(*of(1), json!({"f:debug": {}}));
    assert_eq!(entries[1]["fieldsV1"]["f:spec"], ours()["f:spec"]);
}

#[test]
fn drift_turns_the_manifest_into_the_live_object_without_its_defaults() {
    let edit = |pod: &mut Value| {
        app(pod)["env"] = json!([{"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "x"}}}]);
        app(pod)["args"] = json!(["-v"]);
    };
    let lost = in_app(json!({"f:env": {LEVEL: null, MODE: {"f:value": null}}}));
    let hand = in_app(
        json!({"f:args": {}, "f:env": {MODE: {"f:valueFrom": {".": {}, "f:fieldRef": {}}}}}),
    );
    let live = live(edit, lost, &[("kubectl-edit", hand)]);
    let patched = edits::edited(&manifest(), &live.value, &inspect(&live, &[]));
    assert_eq!(
        patched["spec"]["containers"],
        live.value["spec"]["containers"]
    );
    assert_eq!(patched["spec"]["dnsPolicy"], Value::Null);
    let by = |pointer| edits::author(&live, &Path::from_pointer(pointer, &live.value).unwrap()).by;
    assert_eq!(
        by("/spec/containers/0/env/0/valueFrom/fieldRef/fieldPath").unwrap(),
        "kubectl-edit"
    );
    assert_eq!(by("/spec/containers/0/image"), None);
}

#[test]
fn an_item_keeps_its_place_and_is_told_from_one_that_differs_only_in_a_default() {
    let port = |number: u16, protocol: &str| json!({"port": number, "protocol": protocol});
    let manifest = json!({"ports": [{"port": 53}, {"port": 80}, {"port": 443}]});
    let live = json!({"ports": [port(53, "TCP"), port(53, "UDP"), port(443, "TCP")]});
    let at = |item: Value| {
        Path::fields(&["ports"]).join(path::Step::Item(item.as_object().unwrap().clone()))
    };
    let drift = Drift {
        lost: vec![at(port(80, "TCP"))],
        added: vec![at(port(53, "UDP"))],
        ..Drift::default()
    };
    assert_eq!(
        edits::edited(&manifest, &live, &drift),
        json!({"ports": [{"port": 53}, port(53, "UDP"), {"port": 443}]})
    );
}

#[test]
fn works_agree_only_where_both_can_hold() {
    let base = json!({"metadata": {"labels": {"a": "1"}}, "spec": {"selector": {"x": "1"}}});
    assert!(agree(&base, &json!({"metadata": {"labels": {"b": "2"}}})));
    assert!(!agree(&base, &json!({"metadata": {"labels": {"a": "2"}}})));
    assert!(!agree(&base, &json!({"spec": {"selector": {"y": "1"}}})));
}
