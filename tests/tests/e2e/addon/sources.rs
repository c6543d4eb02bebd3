//! Sources and values, and that a bad source or value changes no cluster.

use serde_json::json;

use super::{Addon, fleet_with, map, named, template};
use crate::support::{assert_has, cluster_path, with};

#[test]
fn nil_and_failed_renders_leave_every_cluster_as_it_was_and_only_an_empty_list_empties_them() {
    let addon = Addon::new("nil");
    addon.deliver(map("1"));
    let closed = format!("http://{}", addon.fleet.lab().free_addr().unwrap());
    let cases = [
        (json!({}), "NoSource", "no source"),
        (json!({"source": {}}), "NoSource", "no source"),
        (
            with(map("2"), json!({"clusterSelector": null})),
            "NoSelector",
            "no clusterSelector",
        ),
        (
            template("{{ values.typo }}"),
            "RenderFailed",
            "line 5: undefined value",
        ),
        (template("\" broken: ["), "RenderFailed", "invalid YAML"),
        (
            json!({"source": {"template": "# nothing"}}),
            "EmptyRender",
            "allowEmpty",
        ),
        (
            json!({"source": {"manifests": [{"kind": "List", "items": []}]}}),
            "EmptyRender",
            "allowEmpty",
        ),
        (
            with(
                template("2"),
                json!({"valuesFrom": [{"secretRef": {"name": "absent"}}]}),
            ),
            "ValuesUnavailable",
            "/absent does not exist",
        ),
        (
            json!({"source": {"helm": {"repo": closed, "chart": "app", "version": "1.0.0"}}}),
            "ChartUnavailable",
            "connection refused",
        ),
        (
            with(
                map("2"),
                json!({"overrides": [{"clusterSelector": {}, "patches": [{"target": {"name": "z"}, "patch": {}}]}]}),
            ),
            "InvalidPatch",
            "matches no manifest",
        ),
    ];
    let before = addon.generations();
    for (mut spec, reason, cause) in cases {
        let selects = reason != "NoSelector";
        spec["clusterSelector"] = json!(selects.then(|| json!({"matchLabels": {"nil": "yes"}})));
        addon.apply(spec);
        assert_has(addon.wait("Ready", reason), &[cause]);
        if !reason.starts_with("No") {
            addon.wait_status(json!({"failed": 3}));
        }
        assert_eq!(
            (addon.generations(), addon.values()),
            (before.clone(), "1 1 1".into()),
            "{reason}"
        );
    }

    // The agents go on enforcing their works, even a work that was edited by hand.
    let east = addon.work("east");
    let edit =
        json!([{"op": "replace", "path": "/spec/workload/manifests/0/data/k", "value": "by-hand"}]);
    addon.fleet.hub_api.json_patch(&east.path(), &edit).unwrap();
    addon.work("west").edit("a", json!({"k": "drift"}));
    addon.wait_values("1 by-hand 1");

    addon.deliver(json!({"source": {"manifests": []}}));
    assert_eq!(addon.values(), "- - -");
    assert_eq!(east.get()["spec"]["workload"], json!({"manifests": []}));
    addon.deliver(map("3"));
    addon.deliver(json!({"source": {"template": "# nothing"}, "allowEmpty": true}));
    assert_eq!(addon.values(), "- - -");
}

#[test]
fn values_come_in_layers_and_those_from_secrets_stay_out_of_works_and_status() {
    let addon = Addon::new("layers");
    let hub = &addon.fleet.hub_api;
    let store = |cluster: &str, text: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "layers"}, "stringData": {"values.yaml": text}});
        hub.apply_as(
            "test",
            &format!("/api/v1/namespaces/{cluster}/secrets/layers"),
            &secret,
        )
        .unwrap();
    };
    store("canary", "b: hunter2");
    store("east", "{b: s, c: s}");
    hub.merge_patch(
        &cluster_path("east"),
        &json!({"spec": {"values": {"layers": {"d": "own"}}}}),
    )
    .unwrap();
    let layers = json!({
        "values": {"a": "base", "b": "base", "c": "base", "d": "base"},
        "valuesFrom": [{"secretRef": {"name": "layers"}}],
        "overrides": [
            {"clusterSelector": named("east"), "values": {"c": "over", "d": "over"}},
            {"clusterSelector": named("west"), "source": template("{{ cluster.name }}/{{ cluster.kubernetesVersion[:2] }}")["source"]},
        ],
    });
    addon.apply(with(
        template("{{ values.a }}/{{ values.b }}/{{ values.c }}/{{ values.d }}"),
        layers.clone(),
    ));
    addon.wait_status(json!({"ready": 2, "failed": 1}));
    assert_has(addon.wait("Stalled", "ValuesUnavailable"), &["west/layers"]);
    store("west", "");
    addon.wait_values("base/hunter2/base/base base/s/over/own west/v1");
    store("east", "b: new");
    addon.wait_values("base/hunter2/base/base base/new/over/own west/v1");

    let shown = addon.pennant("render", &["--cluster", "canary"]).unwrap();
    assert_has(&shown, &["kind: ConfigMap", "(hidden)"]);
    let work = addon.work("canary").get();
    addon.apply(with(template("{{ values.b | int }}"), layers));
    addon.wait("Stalled", "RenderFailed");
    let failed = addon.get().to_string();
    // The API server would quote a key that it refuses.
    let refused =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {'{{ values.b }}!': ''}}";
    addon.patch(json!({"source": {"template": refused}}));
    addon.wait("Stalled", "Stalled");
    addon
        .work("canary")
        .wait_message("Stalled", "data[(hidden)]: Invalid value");
    for text in [
        failed,
        addon.work("canary").get().to_string(),
        shown,
        work.to_string(),
        addon.get().to_string(),
        addon.fleet.hub.log(),
    ] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_template_cannot_exhaust_the_hub() {
    let addon = Addon::new("greedy");
    let doubling = "{% set s = namespace(t='x' * 1000000) %}{% for _ in range(40) %}{% set s.t = s.t ~ s.t %}{% endfor %}";
    addon.apply(with(
        template(doubling),
        json!({"clusterSelector": named("east")}),
    ));
    assert_has(addon.wait("Stalled", "RenderFailed"), &["fuel"]);
    addon.deliver(map("1"));
}

#[test]
fn a_missing_helm_stalls_only_charts() {
    let fleet = fleet_with(&["east"], &["--helm=no-such-helm"]);
    let (chart, plain) = (Addon::on(&fleet, "chart"), Addon::on(&fleet, "plain"));
    chart.apply(json!({"source": {"helm": {"repo": "http://127.0.0.1:1", "chart": "app", "version": "1.0.0"}}}));
    assert_has(chart.wait("Stalled", "HelmMissing"), &["--helm"]);
    plain.deliver(template("1"));
}
