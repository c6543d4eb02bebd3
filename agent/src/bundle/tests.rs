//! Tests of reading a bundle.

use pennant_api::{Reason, condition::ConditionStatus, options::StrategyKind};

use super::*;
use crate::test_fixtures::{config_map, key, packed};

fn read(manifests: &[Value], options: Value) -> Result<Bundle, Problem> {
    Bundle::read(
        &packed(manifests),
        &serde_json::from_value(options).unwrap(),
        b"key",
    )
}

fn annotated(name: &str, annotations: Value) -> Value {
    let mut map = config_map(name);
    map["metadata"]["annotations"] = annotations;
    map
}

fn secret(fields: Value) -> Value {
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}});
    json_patch::merge(&mut secret, &fields);
    secret
}

#[test]
fn string_data_folds_into_data_under_a_keyed_digest() {
    let manifests = [secret(
        json!({"data": {"a": "eA==", "b": "eA=="}, "stringData": {"b": "y"}}),
    )];
    let bundle = read(&manifests, json!({})).unwrap();
    let manifest = bundle.items[0].manifest().unwrap();
    assert_eq!(manifest["data"], json!({"a": "eA==", "b": "eQ=="}));
    assert!(manifest["stringData"].is_null());

    let rekeyed = Bundle::read(&packed(&manifests), &Options::default(), b"other").unwrap();
    assert_ne!(rekeyed.items[0].digest, bundle.items[0].digest);
}

#[test]
fn a_refusal_names_the_key_and_not_the_value() {
    let refusal = read(&[secret(json!({"stringData": {"pin": 4711}}))], json!({})).unwrap_err();
    assert_eq!(
        refusal.message,
        "Secret s: stringData.pin is not a string; put it in quotes"
    );
}

#[test]
fn what_an_export_carries_is_not_applied() {
    let mut exported = annotated(
        "a",
        json!({"pennant.dev/paused": "true", "applied.pennant.dev/x": "1"}),
    );
    exported["metadata"]["uid"] = "old".into();
    exported["metadata"]["namespace"] = "default".into();
    let digest = |manifest| {
        read(&[manifest], json!({})).unwrap().items[0]
            .digest
            .clone()
    };
    assert_eq!(digest(exported), digest(config_map("a")));
}

#[test]
fn the_works_namespace_is_implied_unless_listed() {
    let options = json!({"namespace": "logging"});
    let bundle = read(&[config_map("a")], options.clone()).unwrap();
    assert!(bundle.find(&key("", "ConfigMap", "logging", "a")).is_some());
    assert!(bundle.find(&key("", "ConfigMap", "default", "a")).is_none());
    assert!(
        bundle
            .find(&key("", "Namespace", "", "logging"))
            .unwrap()
            .implied
    );

    let listed = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "logging"}});
    assert_eq!(read(&[listed], options).unwrap().items.len(), 1);
}

#[test]
fn patches_apply_in_order_and_must_match() {
    let patches = json!({"patches": [
        {"target": {"name": "a*"}, "patch": "data: {x: one}"},
        {"target": {"kind": "ConfigMap", "name": "ab"}, "type": "JSONPatch",
         "patch": [{"op": "move", "from": "/data/x", "path": "/data/y"}]},
    ]});
    let bundle = read(&["a", "ab", "b"].map(config_map), patches.clone()).unwrap();
    let data: Vec<Value> = bundle
        .items
        .iter()
        .map(|i| i.manifest().unwrap()["data"].clone())
        .collect();
    assert_eq!(
        data,
        [json!({"x": "one"}), json!({"y": "one"}), Value::Null]
    );

    let refusal = read(&[config_map("a")], patches).unwrap_err();
    assert!(
        refusal
            .message
            .starts_with("spec.patches[1] matches no manifest")
    );
}

#[test]
fn a_patch_cannot_rename_or_explode_an_object() {
    let rename = json!({"target": {}, "patch": {"metadata": {"name": "b"}}});
    let copies = (0..40)
        .map(|n| json!({"op": "copy", "from": "/metadata", "path": format!("/metadata/c{n}")}));
    let explode = json!({"target": {}, "type": "JSONPatch", "patch": copies.collect::<Vec<_>>()});
    let big = annotated("a", json!({"pad": "x".repeat(100_000)}));
    for patch in [rename, explode] {
        let refusal = read(std::slice::from_ref(&big), json!({"patches": [patch]})).unwrap_err();
        assert_eq!(refusal.reason, Reason::InvalidPatch);
    }
}

#[test]
fn test_and_rollback_hooks_are_dropped_but_never_empty_a_bundle() {
    let test = annotated("t", json!({"helm.sh/hook": "test, pre-rollback"}));
    let real = annotated(
        "r",
        json!({"helm.sh/hook": "pre-install,post-rollback", "helm.sh/hook-weight": "-5"}),
    );
    let bundle = read(&[test.clone(), real], json!({})).unwrap();
    let hook = bundle.items[0].hook.as_ref().unwrap();
    assert_eq!(
        (bundle.items.len(), &hook.events[..], hook.weight),
        (1, &[hook::Event::PreInstall][..], -5)
    );
    assert_eq!(
        read(&[test], json!({})).unwrap_err().reason,
        Reason::NoObjects
    );
}

#[test]
fn a_mistyped_prune_annotation_stalls() {
    assert!(
        read(
            &[annotated("a", json!({"pennant.dev/prune": "nver"}))],
            json!({})
        )
        .is_err()
    );
    let kept = read(
        &[annotated("a", json!({"helm.sh/resource-policy": "keep"}))],
        json!({}),
    );
    assert_eq!(kept.unwrap().items[0].prune, Some(Prune::Never));
}

#[test]
fn each_setting_comes_from_the_first_config_that_has_it_and_secrets_get_no_rules() {
    let everything = json!({"group": "*", "resource": "*", "namespace": "*", "name": "*"});
    let options = json!({"manifestConfigs": [
        {"resourceIdentifier": {"resource": "configmaps", "name": "a"}, "updateStrategy": {"type": "CreateOnly"}},
        {"resourceIdentifier": everything, "updateStrategy": {"type": "ReadOnly"},
         "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "x", "path": ".data.x"}]}],
         "conditionRules": [{"type": "CEL", "condition": Reason::Ready, "celExpressions": ["object.data.x == '1'"]}]},
    ]});
    let bundle = read(&[config_map("a")], options).unwrap();
    let map = key("", "ConfigMap", "default", "a");
    let settings = bundle.configs.settings(&map, "configmaps");
    assert_eq!(settings.strategy.kind, StrategyKind::CreateOnly);
    let live = json!({"data": {"x": "1"}});
    assert_eq!(
        settings.feedback.unwrap().values(&map, "v1", &live)["x"],
        "1"
    );
    let ready = |live: &Value| settings.conditions.unwrap().results(&map, live)["Ready"].0;
    assert_eq!(
        (ready(&live), ready(&json!({}))),
        (ConditionStatus::True, ConditionStatus::Unknown)
    );

    let marked = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m", "annotations": {"pennant.dev/secret": "true"}}});
    for secret in [
        marked,
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}),
    ] {
        let order = crate::test_fixtures::order("w", &[secret], json!({}));
        let item = &order.bundle().unwrap().items[0];
        let settings = bundle.settings(item, &map, "configmaps");
        assert!(settings.feedback.is_none() && settings.conditions.is_none());
    }
}
