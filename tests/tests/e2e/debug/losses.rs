//! No edit is lost to a drain, to another work or to the loss of Pennant's own Secrets.

use pennant_lab::wait;
use serde_json::{Value, json};

use super::{APP, fleet_with, work};
use crate::support::{SECRETS, Work, annotated, assert_has, items, manifest, with};

fn set_image(work: &Work, image: &str) {
    work.kubectl(&["set", "image", "deploy/app", &format!("app={image}")]);
}

#[test]
fn a_kept_edit_stays_while_the_update_waits_for_a_dependency_or_a_drain() {
    let work = work("keep-drain");
    let base = work.sibling("base");
    base.deliver(&[base.map("base", "1")]);
    let spec = json!({
        "dependsOn": [{"name": base.name}],
        "drainPolicy": "PauseAndDrain",
        "drain": [{"target": {"name": "app"}, "patch": {"spec": {"paused": true}}, "until": "has(object.status.replicas)"}],
    });
    let placed = json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "a", "operator": "Exists"}]}}}});
    let service = work.manifest(
        "v1",
        "Service",
        "dns",
        json!({"spec": {"ports": [{"port": 53}]}}),
    );
    work.apply_with(&[with(work.version(1), placed), service], spec);
    work.wait("Applied", "True");
    // The dependency now stays unready, since nothing makes a Deployment ready in the lab.
    base.deliver(&[base.deployment("base", 1, json!({}))]);

    work.pause();
    set_image(&work, "app:fix");
    work.kubectl(&["set", "env", "deploy/app", "LEVEL=9"]);
    let add = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
    let service = work.at("v1/services", "dns");
    for (object, change) in [
        (
            work.app_path(),
            add("/spec/template/spec/nodeSelector/zone", json!("b")),
        ),
        (
            work.app_path(),
            add(
                "/spec/template/spec/tolerations/-",
                json!({"key": "b", "operator": "Exists"}),
            ),
        ),
        (service.clone(), add("/spec/ports/0/protocol", json!("UDP"))),
    ] {
        work.api.json_patch(&object, &change).unwrap();
    }
    let template = || {
        [
            work.live(&work.app_path())["spec"]["template"].take(),
            work.live(&service)["spec"].take(),
        ]
    };
    let fixed = template();
    work.run("resume", &["--keep"]).expect(0, &["Resumed"]);
    work.wait_reason("Reconciling", "DependencyNotReady");
    assert_eq!(template(), fixed);
    // Other drift is still repaired.
    work.kubectl(&["scale", "deploy/app", "--replicas=2"]);
    work.wait_live(&work.app_path(), "/spec/replicas", json!(0));
    assert_eq!(template(), fixed);

    // Taking the patches back undoes the edit.
    work.fleet
        .hub_api
        .merge_patch(&work.path(), &json!({"spec": {"patches": null}}))
        .unwrap();
    work.wait_live(&work.app_path(), &format!("{APP}/image"), json!("app:1"));
    work.pause();
    set_image(&work, "app:fix");
    work.run("resume", &["--keep"]).expect(0, &["Resumed"]);
    let fixed = template();
    assert_eq!(work.app()["image"], "app:fix");

    base.deliver(&[base.map("base", "2")]);
    work.wait_live(&work.app_path(), "/spec/paused", json!(true));
    assert_eq!(template(), fixed);
    work.set_status(&work.app_path(), json!({"replicas": 1}));
    work.wait("Applied", "True");
    assert_eq!(template(), fixed);
}

#[test]
fn an_edit_to_a_shared_object_is_refused_before_anything_changes() {
    let work = work("keep-shared");
    let other = work.sibling("other");
    for it in [&work, &other] {
        it.deliver(&[work.map("a", "1")]);
    }
    work.pause();
    work.edit("a", json!({"k": "2"}));
    work.run("resume", &["--keep"]).expect(
        1,
        &[
            "nothing was changed",
            "the work keep-shared-other has this object too",
        ],
    );
    assert_eq!(work.get()["spec"]["patches"], Value::Null);
    assert_eq!(
        (work.status_of("Paused"), work.data("a")),
        (json!("True"), json!({"k": "2"}))
    );
}

#[test]
fn a_work_that_comes_to_share_an_object_waits_for_its_kept_edits() {
    for (name, edit) in [
        ("keep-added", json!({"k": "1", "note": "kept"})),
        ("keep-changed", json!({"k": "kept"})),
    ] {
        let work = work(name);
        let (other, manifests) = (work.sibling("other"), [work.map("a", "1")]);
        work.deliver(&manifests);
        work.pause();
        work.edit("a", edit.clone());
        other.apply(&manifests);
        other.wait_message("Reconciling", "shared with the paused work");

        // With an executor that has no rights, the first work loses the race for the object.
        let patches = json!([{"target": {"name": "a"}, "patch": {"data": edit}}]);
        let account = json!({"namespace": work.namespace, "name": "powerless"});
        let executor = json!({"subject": {"type": "ServiceAccount", "serviceAccount": account}});
        work.apply_with(
            &manifests,
            json!({"patches": patches, "executor": executor}),
        );
        work.resume();
        other.wait_message("Reconciling", &format!("the work {name} keeps"));
        assert_eq!(work.data("a"), edit);

        work.apply_with(&manifests, json!({"patches": patches}));
        work.wait("Applied", "True");
        match edit["k"] == "1" {
            true => other.wait("Applied", "True"),
            false => other.wait_reason("Stalled", "Conflict"),
        };
        assert_eq!(work.data("a"), edit);
    }
}

#[test]
fn edits_outlive_the_agents_stored_bundles() {
    let fleet = fleet_with(true);
    let [kept, discarded, local] =
        ["kept", "discarded", "local"].map(|name| Work::on(&fleet, "edge-1", name));
    for work in [&kept, &discarded, &local] {
        work.deliver(&[work.version(1), work.map("a", "1")]);
        work.run_locally("pause", &[]).expect(0, &[]);
        set_image(work, "app:fix");
    }
    kept.api
        .json_patch(
            &kept.app_path(),
            &json!([{"op": "remove", "path": format!("{APP}/args")}]),
        )
        .unwrap();
    // After the loss, the agent will have only this bundle, which lacks the edited ConfigMap.
    discarded.edit("a", json!({"k": "precious"}));
    discarded.apply(&[discarded.version(2)]);
    // This manifest has a keyed digest, so it looks changed once the digest key is lost.
    let keyed = Work::on(&fleet, "edge-1", "keyed");
    keyed.deliver(&[annotated(
        keyed.version(1),
        json!({"pennant.dev/secret": "true"}),
    )]);
    keyed.pause();
    keyed
        .api
        .json_patch(
            &keyed.app_path(),
            &json!([{"op": "remove", "path": format!("{APP}/args")}]),
        )
        .unwrap();
    fleet.hub.stop().unwrap();
    local.run_locally("resume", &["--keep"]).expect(0, &[]);

    kept.member.agent.stop().unwrap();
    for secret in items(kept.api, SECRETS) {
        let name = secret["metadata"]["name"].as_str().unwrap();
        if ["pennant-work-", "pennant-kept-", "pennant-digest-key"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            kept.api.delete(&format!("{SECRETS}/{name}")).unwrap();
        }
    }
    fleet.hub.start().unwrap();
    kept.member.agent.start().unwrap();

    assert_has(
        local.wait_reason("Stalled", "KeptEditsLost"),
        &["pennant-kept-", "pennant.dev/kept-"],
    );
    assert_eq!(local.app()["image"], "app:fix");
    keyed
        .run("resume", &["--keep"])
        .expect(1, &["nothing was changed", "Deployment keyed/app"]);

    kept.run("resume", &["--keep", "--also-local"])
        .expect(0, &["Keeping these edits", "app:fix"]);
    kept.wait("Applied", "True");
    assert_eq!(
        (&kept.app()["image"], &kept.app()["args"]),
        (&json!("app:fix"), &Value::Null)
    );

    discarded
        .run("resume", &["--keep", "--also-local"])
        .expect(1, &["nothing was changed", "no longer lists it"]);
    discarded
        .run("resume", &["--also-local"])
        .expect(0, &["app:fix", "precious"]);
    discarded.wait_data("a", Value::Null);
    discarded
        .run("diff", &["--discarded"])
        .expect(1, &["app:fix", "precious"]);
}

#[test]
fn a_hand_edit_to_a_generated_work_is_copied_before_its_addon_overwrites_it() {
    let work = work("discard-work");
    let secret = manifest(
        "v1",
        "Secret",
        "s",
        json!({"metadata": {"namespace": work.namespace}, "stringData": {"k": "hunter2"}}),
    );
    work.upgrade(1);
    work.run("diff", &["--discarded"]).expect(0, &[]);
    work.pause();
    let manifests = "/spec/workload/manifests";
    let edits = json!([
        {"op": "replace", "path": format!("{manifests}/0{APP}/image"), "value": "app:fix"},
        {"op": "add", "path": format!("{manifests}/-"), "value": secret},
    ]);
    let edited = work.fleet.hub_api.json_patch(&work.path(), &edits).unwrap();
    work.resume();
    wait::holds("the Addon to overwrite it", || {
        Ok(work.get()["spec"] != edited["spec"])
    })
    .unwrap();

    let shown = work
        .run("diff", &["--discarded"])
        .expect(1, &["Hand edits to the ManifestWork", "app:fix", "Secret"]);
    assert!(!shown.all.contains("hunter2"));
    let read = [
        "get",
        "secret",
        "pennant-discarded-edge-1.discard-work",
        "-n",
        "pennant-system",
        "-o",
        "go-template={{.data.spec | base64decode}}",
    ];
    let copy = work.fleet.hub_api.kubectl(&read).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&copy).unwrap(),
        edited["spec"]
    );
}

#[test]
fn a_drain_goes_on_when_the_bundle_that_it_was_to_patch_is_lost() {
    let fleet = fleet_with(true);
    let work = Work::on(&fleet, "edge-1", "lost-drain");
    let spec = json!({
        "drainPolicy": "PauseAndDrain",
        "drain": [{"target": {"name": "app"}, "patch": {"spec": {"paused": true}}, "until": "has(object.status.replicas)"}],
    });
    work.apply_with(&[work.version(1)], spec.clone());
    work.wait("Applied", "True");
    work.member.agent.stop().unwrap();
    work.api
        .delete(&format!("{SECRETS}/pennant-work-lost-drain"))
        .unwrap();
    work.apply_with(&[work.version(2)], spec);
    work.member.agent.start().unwrap();

    work.wait_live(&work.app_path(), "/spec/paused", json!(true));
    work.wait_message("Reconciling", "is false");
    assert_eq!(work.app()["image"], "app:1");
    work.set_status(&work.app_path(), json!({"replicas": 1}));
    work.wait("Applied", "True");
    assert_eq!(work.app()["image"], "app:2");
    work.wait_live(&work.app_path(), "/spec/paused", Value::Null);
}
