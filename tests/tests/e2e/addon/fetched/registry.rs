//! OCI artifacts, charts with a range of versions, and signatures.

use std::fs;

use pennant_lab::{Registry, SignatureFormat};
use serde_json::json;

use super::map_file;
use crate::{
    addon::{
        Addon, HUB,
        repository::{Repository, archive},
        store,
    },
    support::assert_has,
};

#[test]
fn an_artifact_rolls_out_only_once_a_trusted_key_has_signed_it() {
    let addon = Addon::new("signed");
    let registry = Registry::start_private(addon.fleet.lab()).unwrap();
    let (trusted, other) = (registry.key_pair().unwrap(), registry.key_pair().unwrap());
    let (username, password) = Registry::LOGIN;
    let secret = json!({"username": username, "password": password, "ca.crt": registry.ca().unwrap(), "cosign.pub": trusted.public});
    store(addon.fleet, "Secret", HUB, "signed", secret);
    let push = |version: &str| {
        registry
            .push("app", version, &[("deploy/a.yaml", &map_file(version))])
            .unwrap()
    };
    let sign = |digest: &str, key| {
        registry
            .sign("app", digest, key, SignatureFormat::Bundle)
            .unwrap()
    };
    let secret = json!({"name": "signed"});
    sign(&push("1.0.0"), &trusted);
    addon.deliver(json!({"source": {"oci": {
        "url": registry.url("app"), "ref": {"semver": "1.x"}, "path": "deploy", "interval": "1s",
        "secretRef": secret, "caSecretRef": secret, "verify": {"secretRef": secret},
    }}}));
    assert_eq!(addon.values(), "1.0.0 1.0.0 1.0.0");

    let before = addon.generations();
    push("2.0.0");
    let digest = push("1.1.0");
    addon.wait_refused("SignatureInvalid", "is not signed", &before);
    sign(&digest, &other);
    addon.wait_refused("SignatureInvalid", "no valid signature", &before);
    assert_eq!(addon.revision(), 1);
    sign(&digest, &trusted);
    addon.wait_values("1.1.0 1.1.0 1.1.0");
    addon.wait("Ready", "Ready");

    let before = addon.generations();
    registry.process.kill().unwrap();
    addon.wait_refused("SourceUnavailable", "revision 2 stays in force", &before);
    addon.pennant("rollout undo", &[]).unwrap();
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "1.0.0 1.0.0 1.0.0");
    for text in [addon.get().to_string(), addon.fleet.hub.log()] {
        assert!(!text.contains(password), "{text}");
    }
}

#[test]
fn a_range_picks_up_a_new_chart_from_a_repository() {
    let addon = Addon::new("ranges");
    let repository = Repository::start(addon.fleet);
    let map = map_file("{{ .Chart.Version }}");
    let publish = |version| {
        repository.publish(
            "app",
            version,
            archive("app", version, &[("templates/a.yaml", &map)]),
        )
    };
    publish("4.2.0");
    addon.deliver(json!({"source": {"helm": {
        "repo": format!("http://{}", repository.addr), "chart": "app", "version": ">=4.2 <5",
        "interval": "1s", "secretRef": {"name": "repository"},
    }}}));
    assert_eq!(addon.values(), "4.2.0 4.2.0 4.2.0");
    publish("5.0.0");
    publish("4.11.0-rc.1");
    publish("4.10.0");
    addon.wait_values("4.10.0 4.10.0 4.10.0");
    addon.wait_status(json!({"revision": 2, "ready": 3}));
    let history = addon.pennant("rollout history", &[]).unwrap();
    assert_has(history, &["chart app 4.2.0", "chart app 4.10.0"]);

    let before = addon.generations();
    addon.patch(json!({"source": {"helm": {"version": "^6"}}}));
    addon.wait_refused(
        "SourceUnavailable",
        "every cluster is left as it is",
        &before,
    );
}

#[test]
fn a_chart_in_a_registry_is_rendered_only_with_a_valid_signature() {
    let addon = Addon::new("signed-chart");
    let registry = Registry::start(addon.fleet.lab()).unwrap();
    let (key, folder) = (registry.key_pair().unwrap(), tempfile::tempdir().unwrap());
    store(
        addon.fleet,
        "Secret",
        HUB,
        "signed-chart",
        json!({"cosign.pub": key.public}),
    );
    fs::create_dir(folder.path().join("templates")).unwrap();
    fs::write(folder.path().join("templates/a.yaml"), map_file("signed")).unwrap();
    fs::write(
        folder.path().join("Chart.yaml"),
        "{apiVersion: v2, name: app, version: 1.0.0}",
    )
    .unwrap();
    let digest = registry.push_chart("charts", folder.path()).unwrap();
    addon.apply(json!({"source": {"helm": {
        "repo": registry.url("charts"), "chart": "app", "version": "1.0.0", "plainHttp": true,
        "verify": {"secretRef": {"name": "signed-chart"}},
    }}}));
    addon.wait("Stalled", "SignatureInvalid");
    assert_eq!(addon.values(), "- - -");
    registry
        .sign("charts/app", &digest, &key, SignatureFormat::Tag)
        .unwrap();
    addon.wait_values("signed signed signed");

    let chart = registry.url("charts/app");
    addon
        .pennant(
            "deploy",
            &["--chart", &chart, "--version=1.x", "--all-clusters"],
        )
        .unwrap();
    assert_eq!(
        addon.get()["spec"]["source"]["helm"]["verify"]["secretRef"]["name"],
        "signed-chart"
    );
}
