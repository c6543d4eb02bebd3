//! A fix outlives the resume and the next upgrade: `pennant resume --keep` and `pennant edit`.

use pennant_lab::wait;
use serde_json::{Value, json};

use super::{APP, at_a_terminal, fleet_with, run, work};
use crate::support::{PAUSED, Work, annotate, wait_cluster, with};

fn add_flag(work: &Work, flag: &str) {
    let add = json!([{"op": "add", "path": format!("{APP}/args/-"), "value": flag}]);
    work.api.json_patch(&work.app_path(), &add).unwrap();
}

fn generation(work: &Work) -> Value {
    work.live(&work.app_path())["metadata"]["generation"].clone()
}

/// Returns the YAML that a command printed for the user to commit to Git.
fn for_git(printed: &str) -> Value {
    serde_saphyr::from_str(
        printed
            .split_once("\n---\n")
            .unwrap()
            .1
            .split_once("...")
            .unwrap()
            .0,
    )
    .unwrap()
}

#[test]
fn with_the_hub_alone_a_fix_outlives_the_resume_and_an_upgrade() {
    let work = work("keep-hub");
    work.upgrade(1);
    let rights = [
        ("get,patch", "manifestworks"),
        ("get,create,patch,delete", "diffrequests"),
    ];
    let kubeconfig = work.kubeconfig_with("oncall", &rights);
    let oncall = |command, args: &[&str]| {
        work.run(command, &[args, &["--kubeconfig", &kubeconfig]].concat())
    };

    oncall("pause", &["--reason", "too quiet"]).expect(0, &[]);
    // One change is made through the hub, and one by someone at the cluster.
    work.edit_with("deploy/app", "s/replicas: 0/replicas: 1/")
        .expect(0, &["The patch is stored, and waits"]);
    add_flag(&work, "--debug");
    work.kubectl(&["set", "env", "deploy/app", "LEVEL=9"]);
    oncall("diff", &[]).expect(
        1,
        &[
            "Edits to live objects",
            "+ - --debug",
            "name: LEVEL",
            "Waiting: changes to the work",
            "spec.replicas",
        ],
    );
    let template = work.live(&work.app_path())["spec"]["template"].clone();

    let kept = oncall("resume", &["--keep"]).expect(
        0,
        &[
            "Keeping these edits",
            "add this to the Addon keep-hub",
            "Resumed",
        ],
    );
    let spec = work.live(&work.app_path())["spec"].clone();
    assert_eq!(
        (&spec["template"], &spec["replicas"]),
        (&template, &json!(1))
    );
    oncall("diff", &[]).expect(0, &[]);
    oncall("diff", &["--discarded"]).expect(0, &[]);
    run(work.fleet, &["pauses"]).expect(
        0,
        &["Patch", "Deployment app", "keep-hub-oncall", "too quiet"],
    );

    work.upgrade(2);
    let fixed = |version: &str| json!({"args": [version, "--debug"], "env": [{"name": "LEVEL", "value": "9"}]});
    assert_eq!(with(work.app(), fixed("--v2")), work.app());

    // With the printed override in the Addon too, nothing is added twice.
    work.addon(&[work.version(4)], for_git(&kept.out)["spec"].clone());
    work.wait_live(&work.app_path(), &format!("{APP}/image"), json!("app:4"));
    assert_eq!(with(work.app(), fixed("--v4")), work.app());
    work.upgrade(2);

    // The override alone gives the same result, once the work's own patches are gone.
    work.fleet
        .hub_api
        .merge_patch(&work.path(), &json!({"spec": {"patches": null}}))
        .unwrap();
    work.wait_live(&work.app_path(), &format!("{APP}/args"), json!(["--v2"]));
    work.addon(&[work.version(3)], for_git(&kept.out)["spec"].clone());
    work.wait_live(&work.app_path(), &format!("{APP}/image"), json!("app:3"));
    assert_eq!(with(work.app(), fixed("--v3")), work.app());
}

#[test]
fn with_the_hub_down_a_fix_outlives_the_resume_a_restart_and_an_upgrade() {
    let fleet = fleet_with(true);
    let work = Work::on(&fleet, "edge-1", "keep-local");
    work.upgrade(1);
    fleet.hub.stop().unwrap();

    for (flag, flags) in [
        ("--debug", json!(["--v1", "--debug"])),
        ("--trace", json!(["--v1", "--debug", "--trace"])),
    ] {
        work.run_locally("pause", &["--reason", "no hub"])
            .expect(0, &["Paused keep-local on this cluster"]);
        add_flag(&work, flag);
        work.run_locally("diff", &[])
            .expect(1, &[&format!("+ - {flag}"), "kubectl-patch"]);
        work.run_locally("status", &[])
            .expect(0, &["Paused", "no hub"]);
        let template = work.live(&work.app_path())["spec"]["template"].clone();
        work.run_locally("resume", &["--keep"])
            .expect(0, &["Resumed"]);
        assert_eq!(
            (
                &work.app()["args"],
                &work.live(&work.app_path())["spec"]["template"]
            ),
            (&flags, &template)
        );
        work.run_locally("diff", &[]).expect(0, &[]);
    }
    work.run_locally("status", &[])
        .expect(0, &["the hub has yet to get"]);

    work.member.agent.stop().unwrap();
    work.run_locally("diff", &[])
        .expect(2, &["no agent is running"]);
    work.member.agent.start().unwrap();
    // The agent enforces the kept edit, and does not merely leave it alone.
    work.api
        .json_patch(
            &work.app_path(),
            &json!([{"op": "remove", "path": format!("{APP}/args/1")}]),
        )
        .unwrap();
    work.wait_live(
        &work.app_path(),
        &format!("{APP}/args"),
        json!(["--v1", "--debug", "--trace"]),
    );

    // The Addon is upgraded before the hub has heard of the fix.
    let source = json!({"spec": {"source": {"manifests": [work.version(2)]}}});
    fleet
        .hub_api
        .merge_patch(&work.addon_path(), &source)
        .unwrap();
    let before = generation(&work).as_i64().unwrap();
    fleet.hub.start().unwrap();
    wait::holds("the hub to take the patches over", || {
        let secrets = work.api.require(
            "/api/v1/namespaces/pennant-system/secrets?fieldSelector=type=pennant.dev/kept",
        )?;
        let annotations = work.live(&work.applied_path())["metadata"]["annotations"].clone();
        Ok(secrets["items"] == json!([]) && annotations["pennant.dev/kept"].is_null())
    })
    .unwrap();
    work.wait_live(
        &work.app_path(),
        &format!("{APP}/args"),
        json!(["--v2", "--debug", "--trace"]),
    );
    work.wait("Applied", "True");
    assert_eq!(
        generation(&work),
        before + 1,
        "the fix was gone, or there twice, for a moment"
    );
    let patches = work.get()["spec"]["patches"].clone();
    assert_eq!(
        (patches.as_array().unwrap().len(), &patches[1]["reason"]),
        (2, &json!("no hub"))
    );
    work.upgrade(3);
    assert_eq!(work.app()["args"], json!(["--v3", "--debug", "--trace"]));

    run(&fleet, &["pause", "--cluster", "edge-1"]).expect(0, &[]);
    work.member.agent.stop().unwrap();
    wait_cluster(&fleet, "edge-1", "Connected", "False");
    work.run("diff", &[])
        .expect(2, &["the agent of edge-1 is offline"]);
    // The offline agent last reported no drift, but that may no longer be true.
    run(&fleet, &["resume", "--cluster", "edge-1", "--keep"])
        .expect(1, &["nothing was changed", "offline"]);
    work.run("why", &[])
        .expect(0, &["Offline: the agent of edge-1 has been offline for"]);
    run(&fleet, &["pause", "keep-local", "--all-clusters"]).expect(
        1,
        &["the agent of edge-1 is offline", "pause keep-local --local"],
    );
}

#[test]
fn naming_a_secret_on_the_applied_work_changes_nothing_unless_it_was_kept_for_that_work() {
    let work = work("keep-guard");
    work.deliver(&[work.map("a", "1")]);
    let patches =
        json!([{"target": {}, "patch": {"data": {"k": "2"}}, "at": "2026-01-01T00:00:00Z"}])
            .to_string();
    let secrets = "/api/v1/namespaces/pennant-system/secrets";
    for (name, kind, owner) in [
        ("for-another", "pennant.dev/kept", "another"),
        ("opaque", "Opaque", "keep-guard"),
    ] {
        let secret = json!({"metadata": {"name": name}, "type": kind, "stringData": {"work": owner, "patches": patches}});
        work.api.create(secrets, &secret).unwrap();
        annotate(
            work.api,
            &work.applied_path(),
            json!({"pennant.dev/kept": format!(",..,{name}")}),
        );
        work.wait_live(
            &work.applied_path(),
            "/metadata/annotations/pennant.dev~1kept",
            Value::Null,
        );
        assert!(work.exists(&format!("{secrets}/{name}")));
    }
    assert_eq!(
        (work.data("a"), work.writes("a").len()),
        (json!({"k": "1"}), 1)
    );
}

#[test]
fn under_another_pause_it_keeps_once_and_names_that_pause() {
    let work = work("keep-twice");
    work.upgrade(1);
    run(
        work.fleet,
        &[
            "pause",
            "keep-twice",
            "--all-clusters",
            "--reason",
            "freeze",
        ],
    )
    .expect(0, &["Paused the Addon keep-twice"]);
    annotate(work.api, &work.applied_path(), json!({PAUSED: "true"}));
    work.wait_message("Paused", "AppliedWork");
    add_flag(&work, "--debug");
    work.run("resume", &["--keep"]).expect(
        0,
        &[
            "Keeping",
            "freeze; `pennant resume keep-twice --all-clusters` lifts it",
            "--also-local` lifts it",
        ],
    );
    work.run("resume", &["--keep", "--also-local"]).expect(
        0,
        &[
            "There are no edits to keep",
            "Still in force: paused on the Addon",
        ],
    );
    assert!(work.live(&work.applied_path())["metadata"]["annotations"][PAUSED].is_null());
    run(work.fleet, &["resume", "keep-twice", "--all-clusters"])
        .expect(0, &["Resumed the Addon keep-twice"]);
    work.wait("Applied", "True");
    assert_eq!(work.app()["args"], json!(["--v1", "--debug"]));
}

#[test]
fn hand_edits_to_a_generated_work_are_shown_and_kept() {
    let work = work("keep-render");
    work.upgrade(1);
    work.run("pause", &[]).expect(0, &[]);
    work.run("pause", &["--render-only"])
        .expect(1, &["resume it first"]);
    work.run("resume", &[]).expect(0, &[]);
    work.run("pause", &["--render-only"])
        .expect(0, &["Paused the rendering"]);
    let edit = json!([{"op": "add", "path": format!("/spec/workload/manifests/0{APP}/tty"), "value": true}]);
    work.fleet.hub_api.json_patch(&work.path(), &edit).unwrap();
    work.wait_live(&work.app_path(), &format!("{APP}/tty"), json!(true));
    work.addon(&[work.version(2)], json!({}));

    let diff = work.run("diff", &["-o", "json"]).expect(1, &[]).json();
    assert_eq!(
        diff["workEdits"][0]["fields"],
        json!([{"path": "spec.template.spec.containers[app].tty", "change": "Added", "after": true}])
    );
    assert!(!diff["waitingInAddon"].to_string().contains("tty"));
    // A local pause remains, but this resume is the last that can see the edit to the work.
    work.run_locally("pause", &[]).expect(0, &[]);
    work.wait_message("Paused", "AppliedWork");
    at_a_terminal(&mut work.command("resume", &[]), "n\n").expect(1, &["Discarding", "tty"]);
    work.run_locally("resume", &[]).expect(0, &[]);

    let option = |value: Value| {
        work.fleet
            .hub_api
            .merge_patch(&work.path(), &json!({"spec": {"deleteOption": value}}))
            .unwrap()
    };
    option(json!({"propagationPolicy": "Orphan"}));
    work.run("resume", &["--keep"]).expect(
        1,
        &["ManifestWork edge-1/keep-render: a patch changes only manifests"],
    );
    option(Value::Null);

    let addon = |command, flag: &[&str]| {
        run(
            work.fleet,
            &[&[command, "keep-render", "--all-clusters"], flag].concat(),
        )
    };
    addon("pause", &["--render-only"]).expect(0, &[]);
    let left = work
        .run("resume", &[])
        .expect(0, &["Still in force: paused on the Addon"]);
    assert!(!left.all.contains("Discarding"));
    work.run("resume", &["--keep"]).expect(0, &["Keeping"]);
    addon("resume", &["--keep"]).expect(0, &["There are no edits to keep"]);
    work.wait_live(&work.app_path(), &format!("{APP}/image"), json!("app:2"));
    assert_eq!(work.app()["tty"], true);
}

#[test]
fn edit_adds_a_flag_to_one_container_and_takes_back_what_the_cluster_refuses() {
    let work = work("edit");
    work.upgrade(1);
    work.edit_with("Deployment/app", "s/nothing/same/")
        .expect(0, &["Nothing was changed"]);
    work.edit_with("deploy/ap", "")
        .expect(1, &["it has Deployment edit/app"]);
    work.edit_with(
        "deployments.apps/app",
        "s/^\\( *\\)- --v1$/&\\n\\1- --debug/",
    )
    .expect(
        0,
        &["+ - --debug", "Patched Deployment edit/app", "overrides"],
    );
    assert_eq!(work.app()["args"], json!(["--v1", "--debug"]));

    for (script, cause) in [
        ("s/replicas: 0/replicas: -1/", "taken back"),
        ("s/replicas: 0/replica: 1/", "taken back"),
        ("s/replicas: 0/replicas: [/", ".yaml"),
    ] {
        let failed = work.edit_with("deploy/app", script).expect(1, &[cause]);
        let file = failed
            .all
            .split_once("Your version is in ")
            .unwrap()
            .1
            .trim();
        assert!(
            std::fs::read_to_string(file)
                .unwrap()
                .contains(script.split('/').nth(2).unwrap())
        );
        assert_eq!(work.get()["spec"]["patches"].as_array().unwrap().len(), 1);
    }
    work.upgrade(2);
    assert_eq!(work.app()["args"], json!(["--v2", "--debug"]));
}

#[test]
fn a_kept_edit_joins_the_patches_that_wait() {
    let work = work("keep-joins");
    work.deliver(&[work.version(1)]);
    work.pause();
    work.apply(&[work.version(1), work.map("new", "1")]);
    work.edit_with("cm/new", "s/\"1\"/two/")
        .expect(0, &["waits"]);
    work.edit_with("deploy/app", "s/^\\( *\\)- --v1$/&\\n\\1- --waits/")
        .expect(0, &["waits"]);
    add_flag(&work, "--live");
    work.run("resume", &["--keep"]).expect(0, &["Resumed"]);
    assert_eq!(
        (&work.app()["args"], work.data("new")),
        (&json!(["--v1", "--waits", "--live"]), json!({"k": "two"}))
    );
}

#[test]
fn what_cannot_be_kept_is_refused_before_anything_is_stored() {
    let work = work("keep-misfit");
    work.deliver(&[work.version(1)]);
    work.pause();
    add_flag(&work, "--live");
    let mut moved = work.version(2);
    let containers = moved["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap();
    containers.insert(0, json!({"name": "sidecar", "image": "sidecar:1"}));
    for waiting in [moved, work.map("instead", "1")] {
        work.apply(&[waiting]);
        work.run("resume", &["--keep"])
            .expect(1, &["does not fit the change that waits"]);
    }
    assert!(work.get()["spec"]["patches"].is_null());

    work.apply_with(
        &[work.version(1)],
        json!({"patches": [{"target": {"name": "typo"}, "patch": {}}]}),
    );
    work.wait("Stalled", "True");
    work.run_locally("resume", &["--keep"])
        .expect(1, &["nothing was changed", "matches no manifest"]);
    work.run("resume", &[]).expect(
        1,
        &[
            "the work has stalled",
            "kubectl edit manifestwork keep-misfit",
        ],
    );
}

#[test]
fn an_object_that_the_cluster_refuses_can_be_fixed_step_by_step_or_by_hand() {
    let work = work("keep-refused");
    let service = |port: u32, selector: &str| {
        work.manifest("v1", "Service", "s", json!({"spec": {"ports": [{"name": "web", "port": 80, "targetPort": port}], "selector": {"app": selector}}}))
    };
    work.apply(&[service(99_999, "not valid")]);
    work.wait("Stalled", "True");
    work.edit_with("svc/s", "s/not valid/app/")
        .expect(0, &["still stalled"]);

    work.pause();
    work.api
        .create(&work.at("v1/services", ""), &service(8080, "app"))
        .unwrap();
    work.run("resume", &["--keep"])
        .expect(0, &["targetPort   (by kubectl-create", "Resumed"]);
    work.wait("Applied", "True");
}
