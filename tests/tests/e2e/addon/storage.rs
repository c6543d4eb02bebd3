//! What Addons cost the hub's API server.

use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_api::digest::Digest;
use pennant_lab::{Fleet, wait};
use serde_json::{Value, json};

use super::{Addon, content_path, fleet_with, map};
use crate::support::{SECRETS, annotate, items, manifest};

/// Returns text that compresses by a quarter at most.
fn noise(seed: usize, bytes: usize) -> String {
    STANDARD.encode(
        (0..bytes * 3 / 128 + 1)
            .flat_map(|n| Digest::of(format!("{seed} {n}").as_bytes()).0)
            .collect::<Vec<u8>>(),
    )
}

fn rendered(fleet: &Fleet) -> Vec<Value> {
    items(
        &fleet.hub_api,
        &format!("{SECRETS}?labelSelector=pennant.dev/content=rendered"),
    )
}

#[test]
fn a_mebibyte_on_200_clusters_takes_under_a_tenth_of_200_copies_and_a_bounded_status() {
    let fleet = fleet_with(&["east"], &[]);
    let (addon, hub) = (Addon::on(&fleet, "large"), &fleet.hub_api);
    for n in 1..200 {
        let cluster = manifest(
            "pennant.dev/v1",
            "ManagedCluster",
            &format!("c{n}"),
            json!({}),
        );
        hub.create("/apis/pennant.dev/v1/managedclusters", &cluster)
            .unwrap();
    }
    // Small objects are the worst case, since they fill each work's room for inline ones.
    let objects = (0..256).map(|n| {
        manifest(
            "v1",
            "ConfigMap",
            &format!("m{n}"),
            json!({"data": {"k": noise(n, 4096)}}),
        )
        .to_string()
    });
    let bundle = objects.collect::<Vec<_>>().join("\n");
    assert!(bundle.len() >= 1 << 20);
    addon
        .pennant(
            "deploy",
            &[
                "-f",
                &addon.work("east").save("large.json", &bundle),
                "--all-clusters",
                "-n",
                "large",
            ],
        )
        .unwrap();
    addon.wait_status(json!({"desired": 200, "updated": 200, "ready": 1, "offline": 199}));
    assert_eq!(addon.work("east").data("m255")["k"], noise(255, 4096));

    let size = |path: &str| hub.require(path).unwrap().to_string().len();
    let stored = size("/apis/pennant.dev/v1/manifestworks") + size(&addon.path()) + size(SECRETS);
    println!(
        "{stored} bytes stored, against {} for a copy per cluster",
        200 * bundle.len()
    );
    assert!(stored < 200 * bundle.len() / 10, "{stored}");
    assert!(addon.get()["status"].to_string().len() < 4096);
}

#[test]
fn content_is_collected_once_no_work_or_revision_uses_it() {
    let fleet = fleet_with(&["east"], &["--content-retention=2s"]);
    let addon = Addon::on(&fleet, "collected");
    let east = addon.work("east");
    let deliver = |seed| {
        addon.deliver(map(&noise(seed, 40 << 10)));
        content_path(&east.get()["spec"])
    };
    let exists = |path: &str| fleet.hub_api.get(path).unwrap().is_some();
    let (old, new) = (deliver(1), deliver(2));
    wait::holds("the old render to go", || Ok(!exists(&old))).unwrap();
    assert!(exists(&new));

    // The hub removes the unused-since mark from content that is in use, however old the mark.
    annotate(
        &fleet.hub_api,
        &new,
        json!({"pennant.dev/unused-since": "2020-01-01T00:00:00Z"}),
    );
    wait::holds("the mark to go", || {
        Ok(fleet.hub_api.require(&new)?["metadata"]["annotations"].is_null())
    })
    .unwrap();

    addon.pennant("rollout undo", &[]).unwrap();
    east.wait_data("a", json!({"k": noise(1, 40 << 10)}));
    addon.delete();
    let apis = fleet
        .hub_api
        .require(&crate::support::cluster_path("east"))
        .unwrap()["status"]["apisDigest"]
        .as_str()
        .unwrap()
        .replace("sha256:", "pennant-content-");
    wait::holds("all but the list of APIs to go", || {
        Ok(rendered(&fleet)
            .iter()
            .map(|secret| &secret["metadata"]["name"])
            .eq([&json!(apis)]))
    })
    .unwrap();
}
