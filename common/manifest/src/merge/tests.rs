use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::strategic;

fn patched(group: &str, kind: &str, mut object: Value, patch: Value) -> Value {
    strategic(group, kind, &mut object, &patch).unwrap();
    object
}

/// Patches the spec of a Pod.
fn spec(spec: Value, patch: Value) -> Value {
    patched("", "Pod", json!({"spec": spec}), json!({"spec": patch}))["spec"].take()
}

/// Returns a list with one item for each letter.
fn named(names: &str) -> Value {
    names.chars().map(|name| json!({"name": name})).collect()
}

fn refusal(group: &str, patch: Value) -> String {
    let original = json!({"spec": {"containers": named("ab")}});
    let mut object = original.clone();
    let error = strategic(group, "Pod", &mut object, &patch).unwrap_err();
    assert_eq!(object, original);
    error.to_string()
}

#[test]
fn containers_merge_wherever_a_pod_is_embedded() {
    let job = |container: Value| {
        let template = json!({"spec": {"containers": [container]}});
        json!({"spec": {"jobTemplate": {"spec": {"template": template}}}})
    };
    let original = json!({
        "name": "app", "image": "app:1", "args": ["a", "b"],
        "env": [{"name": "A", "value": "1"}],
        "ports": [{"containerPort": 80}],
        "volumeMounts": [{"mountPath": "/a", "name": "a"}],
    });
    let patch = json!({
        "name": "app", "image": null, "args": ["c"],
        "env": [{"name": "B", "value": "2", "valueFrom": null}],
        "ports": [{"containerPort": 80, "name": "http"}],
        "volumeMounts": [{"mountPath": "/a", "readOnly": true}],
    });
    let expected = json!({
        "name": "app", "args": ["c"],
        "env": [{"name": "B", "value": "2"}, {"name": "A", "value": "1"}],
        "ports": [{"containerPort": 80, "name": "http"}],
        "volumeMounts": [{"mountPath": "/a", "name": "a", "readOnly": true}],
    });
    assert_eq!(
        patched("batch", "CronJob", job(original), job(patch)),
        job(expected)
    );
}

#[test]
fn the_kind_decides_between_fields_of_one_name() {
    let ports = |ports: Value| json!({"spec": {"ports": ports}});
    let (http, dns) = (json!({"port": 80}), json!({"port": 53}));
    assert_eq!(
        patched("", "Service", ports(json!([http])), ports(json!([dns]))),
        ports(json!([dns, http]))
    );
    let secrets = |names| json!({"secrets": named(names), "imagePullSecrets": named(names)});
    assert_eq!(
        patched("", "ServiceAccount", secrets("a"), secrets("b")),
        json!({"secrets": named("ba"), "imagePullSecrets": named("b")})
    );
    let select = |label: &str| json!({"spec": {"selector": {"matchLabels": {label: "1"}}}});
    assert_eq!(
        patched("policy", "PodDisruptionBudget", select("a"), select("b")),
        select("b")
    );
}

#[test]
fn the_result_is_in_kubectls_order() {
    for (original, patch, expected) in [
        ("abc", "", "abc"),
        ("abc", "b", "abc"),
        ("abc", "x", "xabc"),
        ("abc", "bx", "abxc"),
        ("abc", "ca", "bca"),
        ("aba", "b", "aab"),
    ] {
        let volumes = |names| json!({"volumes": named(names)});
        assert_eq!(spec(volumes(original), volumes(patch)), volumes(expected));
    }
}

#[test]
fn an_explicit_order_wins() {
    let volumes = |names| json!({"volumes": named(names)});
    let patch = json!({"$setElementOrder/volumes": named("abx"), "volumes": named("x")});
    assert_eq!(spec(volumes("ab"), patch), volumes("abx"));
    let patch = json!({"$setElementOrder/volumes": named("cba")});
    assert_eq!(spec(volumes("abc"), patch.clone()), volumes("cba"));
    assert_eq!(spec(json!({}), patch), json!({}));
    let swap = json!([{"name": "x"}, {"name": "b", "$patch": "delete"}]);
    let patch = json!({"$setElementOrder/volumes": named("xc"), "volumes": swap});
    assert_eq!(spec(volumes("abc"), patch), volumes("axc"));
}

#[test]
fn items_are_deleted_and_lists_replaced() {
    let original = || json!({"volumes": named("aba")});
    let delete = json!({"volumes": [{"name": "a", "$patch": "delete"}]});
    assert_eq!(spec(original(), delete), json!({"volumes": named("b")}));
    let replace = json!({"volumes": [{"name": "x"}, {"$patch": "replace"}]});
    assert_eq!(spec(original(), replace), json!({"volumes": named("x")}));
}

#[test]
fn maps_are_emptied_replaced_and_trimmed() {
    let map = |fields| json!({"nodeSelector": fields});
    let check = |patch| spec(map(json!({"a": "1", "b": "2"})), map(patch));
    let only_c = map(json!({"c": "3"}));
    assert_eq!(check(json!({"$patch": "delete"})), map(json!({})));
    assert_eq!(check(json!({"$patch": "replace", "c": "3"})), only_c);
    assert_eq!(
        check(json!({"$retainKeys": ["a", "c"], "c": "3"})),
        map(json!({"a": "1", "c": "3"}))
    );
}

#[test]
fn directives_are_never_stored() {
    let patch = json!({
        "affinity": {"$patch": "delete"},
        "nodeSelector": {"$patch": "replace", "a": "1"},
        "tolerations": [{"$patch": "replace"}, {"key": "a"}],
        "volumes": [{"name": "a", "$patch": "delete"}, {"name": "b", "$retainKeys": ["name"]}],
    });
    assert_eq!(
        spec(json!({}), patch),
        json!({"nodeSelector": {"a": "1"}, "tolerations": [{"key": "a"}], "volumes": named("b")})
    );
}

#[test]
fn a_new_list_keeps_items_that_share_a_key() {
    let ports = json!({"spec": {"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}});
    assert_eq!(patched("", "Service", json!({}), ports.clone()), ports);
}

#[test]
fn finalizers_merge_as_a_set() {
    let original = json!({"metadata": {"finalizers": ["a", "b"]}});
    let changes = json!({"finalizers": ["c", "b"], "$deleteFromPrimitiveList/finalizers": ["a"]});
    assert_eq!(
        patched("", "Secret", original, json!({"metadata": changes})),
        json!({"metadata": {"finalizers": ["c", "b"]}})
    );
}

#[test]
fn custom_resources_get_a_merge_patch() {
    let original = json!({"spec": {"containers": named("a"), "old": 1}});
    let patch = json!({"spec": {"containers": named("b"), "old": null}});
    assert_eq!(
        patched("gateway.networking.k8s.io", "Pod", original, patch),
        json!({"spec": {"containers": named("b")}})
    );
    assert_eq!(
        refusal("example.com", json!({"spec": [{"$patch": "delete"}]})),
        "spec[0].$patch: works only on built-in kinds; use a JSON Patch"
    );
}

#[test]
fn errors_name_the_place_and_change_nothing() {
    for (patch, message) in [
        (
            json!({"containers": [{"name": "a", "env": [{"value": "hunter2"}]}]}),
            "spec.containers[0].env[0]: lacks `name`, by which the list is merged",
        ),
        (
            json!({"$patch": "hunter2"}),
            "spec.$patch: must be `delete` or `replace`",
        ),
        (
            json!({"$retainKeys": 1}),
            "spec.$retainKeys: must be a list",
        ),
        (
            json!({"$retainKeys": [], "hostname": "a"}),
            "spec.hostname: is set by the patch but missing from `$retainKeys`",
        ),
        (
            json!({"$setElementOrder/containers": named("ab"), "containers": named("ba")}),
            "spec.containers: has items that its `$setElementOrder` lacks or orders differently",
        ),
        (
            json!({"tolerations": [{"key": "a", "$patch": "delete"}]}),
            "spec.tolerations[0]: can't be deleted with `$patch`; use a JSON Patch",
        ),
    ] {
        assert_eq!(refusal("", json!({"spec": patch})), message);
    }
    assert_eq!(refusal("", json!([])), "the patch: must be a map");
    assert!(refusal("", json!({"$patch": "delete"})).contains("can't be deleted"));
    let deep = (0..101).fold(json!(1), |inner, _| json!({"a": inner}));
    assert!(refusal("", deep).ends_with("nests more than 100 levels"));
}

/// Generates distinct names in any order, each with a number.
fn entries() -> impl Strategy<Value = Vec<(char, u8)>> {
    prop::collection::btree_map(prop::char::range('a', 'f'), 0..3u8, 0..6)
        .prop_map(Vec::from_iter)
        .prop_shuffle()
}

fn containers(entries: &[(char, u8)]) -> Value {
    let items = entries.iter();
    let items = items.map(|(name, image)| json!({"name": name, "image": image}));
    json!({"containers": items.collect::<Value>()})
}

proptest! {
    #[test]
    fn a_merge_is_the_union_in_the_patchs_order(original in entries(), patch in entries()) {
        let merged = spec(containers(&original), containers(&patch));
        let found: Vec<(char, u8)> = merged["containers"].as_array().unwrap().iter()
            .map(|item| serde_json::from_value(json!([item["name"], item["image"]])).unwrap())
            .collect();
        let union: BTreeMap<_, _> = original.iter().chain(&patch).copied().collect();
        prop_assert_eq!(found.len(), union.len());
        prop_assert_eq!(found.iter().copied().collect::<BTreeMap<_, _>>(), union);
        prop_assert!(found.iter().filter(|entry| patch.contains(entry)).eq(&patch));
    }

    #[test]
    fn a_patch_applied_twice_changes_nothing_more(original in entries(), patch in entries()) {
        let once = spec(containers(&original), containers(&patch));
        prop_assert_eq!(spec(once.clone(), containers(&patch)), once);
    }
}
