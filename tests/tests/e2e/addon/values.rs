//! Values that are shared by all clusters, or made from what the hub knows of each.

use serde_json::json;

use super::{
    Addon, HUB, named,
    repository::{Repository, archive},
    staged, store, template,
};
use crate::support::{annotate, assert_has, cluster_path, with};

#[test]
fn one_shared_secret_serves_every_cluster_and_a_change_to_it_goes_canary_first() {
    let addon = Addon::new("shared-values");
    let set = |text: &str| {
        store(
            addon.fleet,
            "Secret",
            HUB,
            "licence",
            json!({"values.yaml": text}),
        )
    };
    set("key: hunter1");
    let spec = with(
        template("{{ values.key }}"),
        json!({"valuesFrom": [{"secretRef": {"name": "licence", "shared": true}}]}),
    );
    addon.deliver(spec.clone());
    addon.deliver(staged(spec, "1h", json!({})));
    assert_eq!(addon.values(), "hunter1 hunter1 hunter1");

    set("key: hunter2");
    addon.wait("Reconciling", "Soaking");
    assert_eq!(addon.values(), "hunter2 hunter1 hunter1");
    // A cluster that renders again before its stage still gets the earlier value.
    addon.label("west", false);
    addon.work("west").wait_gone();
    addon.label("west", true);
    addon.wait_values("hunter2 hunter1 hunter1");
    let refused = addon.pennant("rollout undo", &[]).unwrap_err();
    assert_has(
        refused,
        &["nothing was changed", "Secret pennant-system/licence"],
    );
    addon.pennant("rollout promote", &[]).unwrap();
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "hunter2 hunter2 hunter2");

    let (before, hub) = (addon.generations(), &addon.fleet.hub_api);
    hub.delete(&format!("/api/v1/namespaces/{HUB}/secrets/licence"))
        .unwrap();
    let cause = addon.wait("Stalled", "ValuesUnavailable");
    assert_has(
        cause,
        &["licence does not exist", "revision 2 stays in force"],
    );
    assert_eq!(addon.generations(), before);
    for text in [
        addon.get().to_string(),
        addon.work("east").get().to_string(),
        addon
            .pennant("render", &["--cluster=east", "--revision=2"])
            .unwrap(),
        addon.fleet.hub.log(),
    ] {
        assert!(!text.contains("hunter"), "{text}");
    }
}

#[test]
fn the_hubs_own_secrets_cannot_be_read_as_values() {
    let addon = Addon::new("reads-the-ca");
    let from = json!({"name": "pennant-ca", "key": "tls.key", "shared": true});
    addon.apply(with(
        template("{{ values }}"),
        json!({"valuesFrom": [{"secretRef": from}]}),
    ));
    assert_has(
        addon.wait("Stalled", "ValuesUnavailable"),
        &["kept for Pennant's own"],
    );
}

#[test]
fn config_maps_are_layers_too_and_optional_ones_may_be_missing() {
    let addon = Addon::new("map-values");
    let set = |namespace, name, text: &str| {
        store(
            addon.fleet,
            "ConfigMap",
            namespace,
            name,
            json!({"any": text}),
        )
    };
    set(HUB, "fleet-values", "{a: fleet, b: fleet}");
    set("east", "site-values", "b: east");
    let layers = json!({"valuesFrom": [
        {"configMapRef": {"name": "fleet-values", "shared": true}},
        {"configMapRef": {"name": "site-values", "optional": true}},
        {"secretRef": {"name": "never-made", "optional": true, "shared": true}},
    ]});
    addon.deliver(with(template("{{ values.a }}/{{ values.b }}"), layers));
    assert_eq!(addon.values(), "fleet/fleet fleet/east fleet/fleet");
    assert_has(
        addon.pennant("render", &["--cluster=east"]).unwrap(),
        &["fleet/east"],
    );

    set("west", "site-values", "b: west");
    addon.wait_values("fleet/fleet fleet/east fleet/west");
    assert_eq!(addon.get()["status"]["revision"], 1);
    set(HUB, "fleet-values", "{a: new, b: new}");
    addon.wait_values("new/new new/east new/west");
    addon.wait_status(json!({"revision": 2}));
}

#[test]
fn a_values_template_gives_a_chart_each_clusters_name_and_region() {
    let addon = Addon::new("knows-its-cluster");
    let (hub, repository) = (&addon.fleet.hub_api, Repository::start(addon.fleet));
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: '{{ .Values.site }}/{{ .Values.region }}/{{ .Values.owner }}'}}";
    repository.publish(
        "site",
        "1.0.0",
        archive("site", "1.0.0", &[("templates/a.yaml", map)]),
    );
    for (cluster, region) in [("canary", "eu"), ("east", "us"), ("west", "no")] {
        let labels = json!({"metadata": {"labels": {"example.com/region": region}}});
        hub.merge_patch(&cluster_path(cluster), &labels).unwrap();
    }
    let text = "
site: {{ (values.prefix ~ cluster.name) | tojson }}
region: {{ cluster.labels['example.com/region'] | tojson }}
owner: {{ cluster.annotations['example.com/owner'] | default('-') | tojson }}
";
    let repo = format!("http://{}", repository.addr);
    addon.deliver(json!({
        "source": {"helm": {"repo": repo, "chart": "site", "version": "1.0.0", "secretRef": {"name": "repository"}}},
        "values": {"prefix": "at-", "site": "base"},
        "valuesTemplate": text,
        "overrides": [{"clusterSelector": named("canary"), "values": {"region": "lab"}}],
    }));
    assert_eq!(addon.values(), "at-canary/lab/- at-east/us/- at-west/no/-");
    annotate(
        hub,
        &cluster_path("east"),
        json!({"example.com/owner": "payments"}),
    );
    addon.wait_values("at-canary/lab/- at-east/us/payments at-west/no/-");

    let before = addon.generations();
    for (text, cause) in [
        ("site: {{ cluster.nmae }}", "undefined"),
        ("- a list", "valuesTemplate"),
    ] {
        addon.patch(json!({"valuesTemplate": text}));
        assert_has(
            addon.wait("Stalled", "RenderFailed"),
            &["valuesTemplate", cause],
        );
        assert_eq!(addon.generations(), before);
    }
}
