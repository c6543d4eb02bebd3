//! What a restore requires of its target cluster, and how it continues after an interruption.

use std::{fs, path::Path};

use pennant_lab::{Lab, binary, wait};
use serde_json::{Value, json};

use crate::{
    management::{CLUSTERS, Management},
    support::{ADDONS, SECRETS, WORKS, annotate, cluster_path, make_namespace, manifest},
};

/// A backup from version 1, which every release must be able to restore. Its CA has no key.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/version-1.backup");

/// Takes a field out of a CRD, as in a release older than the backup.
fn drop_field(new: &Management, plural: &str, field: &str, collection: &str, probe: Value) {
    let crd =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.pennant.dev");
    let path =
        format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/{field}");
    new.api
        .json_patch(&crd, &json!([{"op": "remove", "path": path}]))
        .unwrap();
    wait::holds("the older schema", || {
        Ok(new
            .api
            .create(&format!("{collection}?dryRun=All"), &probe)?["spec"][field]
            .is_null())
    })
    .unwrap();
}

fn refuses_a_hub_in_use(new: &Management) {
    let refuses = |parts: &[&str]| new.expect(1, &["restore", FIXTURE], parts);
    refuses(&["there is no namespace pennant-system"]);
    make_namespace(&new.api, "pennant-system");
    new.expect(
        1,
        &[
            "backup",
            "--plaintext",
            new.lab.dir().join("none").to_str().unwrap(),
        ],
        &["there is no CA"],
    );

    let cut = new.lab.dir().join("cut");
    let whole = fs::read(FIXTURE).unwrap();
    fs::write(&cut, &whole[..whole.len() - 1]).unwrap();
    new.expect(1, &["restore", cut.to_str().unwrap()], &["cut short"]);

    let enrolled = json!({"spec": {"enrolledKeys": [{"sha256": "a".repeat(64)}]}});
    for (collection, kind, fields, cause) in [
        (
            CLUSTERS,
            "ManagedCluster",
            enrolled,
            "enrolled clusters: other",
        ),
        (ADDONS, "Addon", json!({}), "Addons, such as other"),
        (
            "/apis/pennant.dev/v1/namespaces/default/manifestworks",
            "ManifestWork",
            json!({}),
            "works, such as other",
        ),
    ] {
        new.api
            .create(
                collection,
                &manifest("pennant.dev/v1", kind, "other", fields),
            )
            .unwrap();
        refuses(&["nothing was written", cause]);
        new.api.delete(&format!("{collection}/other")).unwrap();
    }
    make_namespace(&new.api, "edge-2");
    refuses(&["the namespace edge-2", "lacks the label"]);
    new.api
        .kubectl(&["label", "namespace", "edge-2", "pennant.dev/cluster=edge-2"])
        .unwrap();
    assert!(new.items(SECRETS).is_empty() && new.items(CLUSTERS).is_empty());
}

fn goes_on_after_each_interruption(new: &Management) {
    let probe = |kind, spec| manifest("pennant.dev/v1", kind, "probe", json!({"spec": spec}));
    let works = "/apis/pennant.dev/v1/namespaces/default/manifestworks";
    let is_locked_and_paused = || {
        let clusters = new.items(CLUSTERS);
        let is_locked_and_paused = |it: &Value| {
            it["spec"]["enrolledKeys"].is_null()
                && it["metadata"]["annotations"]["pennant.dev/paused"] == "true"
        };
        clusters.len() == 2 && clusters.iter().all(is_locked_and_paused)
    };
    drop_field(
        new,
        "manifestworks",
        "namespace",
        works,
        probe("ManifestWork", json!({"namespace": "a"})),
    );
    drop_field(
        new,
        "addons",
        "namespace",
        ADDONS,
        probe("Addon", json!({"namespace": "a"})),
    );
    new.expect(
        1,
        &["restore", FIXTURE],
        &["run it again", "ManifestWork edge-", "unknown field"],
    );
    assert!(is_locked_and_paused() && new.items(ADDONS).is_empty());
    new.expect(
        1,
        &[
            "backup",
            "--plaintext",
            new.lab.dir().join("half").to_str().unwrap(),
        ],
        &["has not finished"],
    );

    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/manifestworks.pennant.dev";
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/namespace";
    new.api
        .json_patch(
            crd,
            &json!([{"op": "add", "path": path, "value": {"type": "string"}}]),
        )
        .unwrap();
    let restore = || {
        let mut command = new.lab.command(binary("pennant").unwrap());
        command
            .env("KUBECONFIG", new.api.kubeconfig())
            .args(["restore", FIXTURE]);
        pennant_lab::run(command, None)
    };
    wait::holds("the restore to reach the Addons", || {
        Ok(restore().is_err_and(|error| error.to_string().contains("cannot write the Addon")))
    })
    .unwrap();
    assert!(is_locked_and_paused() && new.items(WORKS).len() == 6);

    new.install_crds();
    wait::until("the restore to finish", || restore().map(Some)).unwrap();
    assert_eq!(new.items(ADDONS).len(), 2);
    for cluster in new.items(CLUSTERS) {
        assert!(
            cluster["spec"]["enrolledKeys"].is_array()
                && cluster["status"]["apisDigest"].is_string()
        );
    }
    new.expect(1, &["restore", FIXTURE], &["enrolled clusters"]);
}

/// Replaces the fixture's CA, which has no key, so that a hub can start. Returns the new PEM.
fn give_a_ca(new: &Management) -> String {
    let (key, mut params) = (
        rcgen::KeyPair::generate().unwrap(),
        rcgen::CertificateParams::default(),
    );
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let pem = params.self_signed(&key).unwrap().pem();
    let data = json!({"stringData": {"tls.crt": pem, "tls.key": key.serialize_pem()}});
    new.api
        .merge_patch(&format!("{SECRETS}/pennant-ca"), &data)
        .unwrap();
    pem
}

fn restores_a_large_fleet_before_the_hub_starts(new: &Management) {
    let ca = give_a_ca(new);
    new.api.delete(ADDONS).unwrap();
    for n in 0..200 {
        let fields = json!({"spec": {"enrolledKeys": [{"sha256": format!("{n:064}")}]}});
        new.api
            .create(
                CLUSTERS,
                &manifest(
                    "pennant.dev/v1",
                    "ManagedCluster",
                    &format!("site-{n:03}"),
                    fields,
                ),
            )
            .unwrap();
    }
    let own = json!({"pennant.dev/paused": "true", "pennant.dev/pause-reason": "a fix", "pennant.dev/paused-until": "2999-01-01T00:00:00Z"});
    annotate(&new.api, &cluster_path("site-007"), own);
    let early = "/apis/pennant.dev/v1/namespaces/default/manifestworks";
    new.api
        .create(
            early,
            &manifest("pennant.dev/v1", "ManifestWork", "early", json!({})),
        )
        .unwrap();
    let revoke = json!({"spec": {"enrolledKeys": null}});
    new.api
        .merge_patch(&cluster_path("site-008"), &revoke)
        .unwrap();
    let file = new.lab.dir().join("large.backup");
    new.expect(
        0,
        &["backup", "--plaintext", file.to_str().unwrap()],
        &["202 clusters"],
    );
    for cluster in ["edge-1", "edge-2", "default"] {
        new.api
            .delete(&format!(
                "/apis/pennant.dev/v1/namespaces/{cluster}/manifestworks"
            ))
            .unwrap();
    }
    new.api.delete(CLUSTERS).unwrap();
    new.api.delete(SECRETS).unwrap();

    new.expect(0, &["restore", file.to_str().unwrap()], &["202 clusters"]);
    // A work with no ManagedCluster is paused directly.
    assert_eq!(
        new.items(early)[0]["metadata"]["annotations"]["pennant.dev/paused"],
        "true"
    );
    let _hub = new.start_hub();
    let published = new
        .api
        .require("/api/v1/namespaces/pennant-system/configmaps/pennant-ca")
        .unwrap();
    assert_eq!(published["data"]["ca.crt"], ca);
    let held = [
        "edge-1 (and 199 more): its agent has not answered",
        "site-008: has no enrolled key",
        "site-007: was paused before",
        "202 clusters not resumed",
    ];
    new.expect(1, &["restore", "--resume-unchanged", "--timeout=0s"], &held);
    new.expect(
        0,
        &["pauses", "--cluster=site-007", "-o=wide"],
        &["never", "until 2999-01-01T00:00:00Z: a fix"],
    );

    // Run the manual's query for the clusters that only the restore has paused.
    let manual =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/backup.md"))
            .unwrap();
    let query = manual
        .split('\'')
        .find(|part| part.starts_with("{.items"))
        .unwrap();
    let picked = new
        .api
        .kubectl(&["get", "managedclusters", "-o", &format!("jsonpath={query}")])
        .unwrap();
    assert!(
        picked.split(' ').count() == 201 && !picked.contains("site-007"),
        "{picked}"
    );
}

#[test]
fn a_version_1_backup_is_restored_only_into_a_new_hub_and_in_as_many_runs_as_it_takes() {
    let new = Management::start(&Lab::new().unwrap());
    refuses_a_hub_in_use(&new);
    goes_on_after_each_interruption(&new);
    restores_a_large_fleet_before_the_hub_starts(&new);
}
