//! `pennant diff`, and what `pennant resume` shows before it discards.

use pennant_lab::wait;
use serde_json::{Value, json};

use super::{APP, Ran, at_a_terminal, work};
use crate::support::{PAUSED, annotate, assert_has};

fn fields(section: &Value) -> Vec<String> {
    let objects = section.as_array().unwrap().iter();
    let rows = objects.flat_map(|object| {
        let whole = [json!({"change": object["change"]})];
        let all = object["fields"]
            .as_array()
            .map_or(&whole[..], Vec::as_slice);
        let row = |field: &Value| {
            let parts = [
                &object["name"],
                &field["change"],
                &field["path"],
                &field["by"],
            ];
            parts
                .iter()
                .filter_map(|part| part.as_str())
                .collect::<Vec<_>>()
                .join(" ")
        };
        all.iter().map(row).collect::<Vec<_>>()
    });
    rows.collect()
}

#[test]
fn it_shows_who_changed_which_field_apart_from_what_waits() {
    let work = work("diff");
    let container = json!({"ports": [{"containerPort": 53}], "resources": {"limits": {"cpu": "0.5"}}, "env": [{"name": "OLD", "value": "1"}]});
    let app = work.deployment("app", 0, container);
    work.deliver(&[
        app.clone(),
        work.map("a", "1"),
        work.map("gone", "1"),
        work.map("leaves", "1"),
    ]);
    assert_eq!(work.run("diff", &[]).expect(0, &[]).all, "");

    work.run("pause", &[]).expect(0, &[]);
    work.kubectl(&["set", "image", "deploy/app", "app=app:fix"]);
    work.kubectl(&["set", "env", "deploy/app", "OLD-"]);
    work.kubectl(&["label", "deploy/app", "team=a"]);
    work.kubectl(&["scale", "deploy/app", "--replicas", "2"]);
    work.kubectl(&["rollout", "restart", "deploy/app"]);
    work.kubectl(&["delete", "configmap", "gone"]);
    work.apply(&[
        app,
        work.map("a", "2"),
        work.map("gone", "1"),
        work.map("new", "1"),
    ]);

    let diff = work.run("diff", &["-o", "json"]).expect(1, &[]).json();
    assert_eq!(
        fields(&diff["edits"]),
        [
            "app Added metadata.labels.team kubectl-label",
            "app Changed spec.replicas kubectl",
            "app Removed spec.template.spec.containers[app].env",
            "app Changed spec.template.spec.containers[app].image kubectl-set",
            "gone Removed",
        ]
    );
    assert_eq!(
        fields(&diff["waiting"]),
        ["a Changed data.k", "leaves Removed", "new Added"]
    );
    let plain = work.run("diff", &[]).expect(
        1,
        &[
            "(by kubectl-set, ",
            "\n    - app:1\n    + app:fix\n",
            "Waiting: changes to the work:",
        ],
    );
    assert!(!plain.all.contains('\u{1b}'));
    Ran::of(
        work.command("diff", &[])
            .env_remove("NO_COLOR")
            .env("CLICOLOR_FORCE", "1"),
    )
    .expect(1, &["\u{1b}[32m    + app:fix"]);
    work.sibling("x").run("diff", &[]).expect(
        2,
        &["there is no work diff-x on edge-1; did you mean diff?"],
    );
}

#[test]
fn a_secret_shows_its_keys_and_its_values_go_nowhere() {
    let work = work("diff-secret");
    let secret = |value: &str| {
        work.manifest(
            "v1",
            "Secret",
            "s",
            json!({"stringData": {"old": value, "same": "sesame"}}),
        )
    };
    work.deliver(&[secret("hunter1"), work.map("a", "1")]);
    work.run("pause", &[]).expect(0, &[]);
    let mut edited = secret("hunter2");
    edited["stringData"]["new"] = json!("hunter3");
    work.api
        .kubectl_stdin(&["apply", "-f", "-"], &edited.to_string())
        .unwrap();
    work.edit("a", json!({"k": "2"}));
    work.apply(&[secret("hunter4"), work.map("a", "1")]);

    let diff = work.run("diff", &["-o", "json"]).expect(1, &[]);
    let by = "kubectl-client-side-apply";
    assert_eq!(
        fields(&diff.json()["edits"])[..2],
        [
            format!("s Added data.new {by}"),
            format!("s Changed data.old {by}")
        ]
    );
    assert_eq!(fields(&diff.json()["waiting"]), ["s Changed data.old"]);
    let refused = work.run("resume", &["--keep"]).expect(
        1,
        &[
            "nothing was changed",
            "Secret diff-secret/s: it holds secret values",
        ],
    );
    assert_eq!(
        (work.status_of("Paused"), &work.get()["spec"]["patches"]),
        (json!("True"), &Value::Null)
    );
    let unedited = work
        .edit_with("secret/s", "s/old/x/")
        .expect(1, &["holds secret values"]);
    let resumed = work
        .run("resume", &[])
        .expect(0, &["data.new", "secret, not shown"]);
    let discarded = work
        .run("diff", &["--discarded", "-o", "json"])
        .expect(1, &["data.new"]);
    for text in [
        diff.all,
        refused.all,
        unedited.all,
        resumed.all,
        discarded.all,
        work.log(),
    ] {
        // "aHVudGVy" is "hunter" in base64.
        assert!(
            !text.contains("hunter") && !text.contains("aHVudGVy"),
            "{text}"
        );
    }
}

#[test]
fn it_shows_what_a_paused_addon_holds_back() {
    let work = work("diff-addon");
    work.upgrade(1);
    work.run("pause", &[]).expect(0, &[]);
    work.run("diff", &[]).expect(0, &[]);
    work.addon(&[work.version(2)], json!({}));
    let diff = work.run("diff", &["-o", "json"]).expect(1, &[]).json();
    let container = "app Changed spec.template.spec.containers[app]";
    assert_eq!(
        fields(&diff["waitingInAddon"]),
        [format!("{container}.args"), format!("{container}.image")]
    );
    assert_eq!((&diff["edits"], &diff["waiting"]), (&json!([]), &json!([])));

    work.addon(
        &[work.version(1)],
        json!({"dependsOn": [{"name": "other"}]}),
    );
    let diff = work.run("diff", &["-o", "json"]).expect(1, &[]).json();
    assert_eq!(
        fields(&diff["waitingInAddon"]),
        ["diff-addon Added spec.dependsOn"]
    );

    work.addon(
        &[work.version(2)],
        json!({"clusterSelector": {"matchLabels": {"no": "one"}}}),
    );
    work.run("diff", &[])
        .expect(1, &["- Deployment diff-addon/app", "no longer selects"]);
}

#[test]
fn an_object_paused_on_its_own_shows_its_edit_and_the_change_that_waits() {
    let work = work("diff-object");
    work.deliver(&[work.version(1)]);
    annotate(work.api, &work.app_path(), json!({PAUSED: "true"}));
    work.wait_reason("Paused", "ObjectsPaused");
    work.kubectl(&["set", "image", "deploy/app", "app=app:fix"]);
    work.apply(&[work.version(2)]);
    let diff = work.run("diff", &["-o", "json"]).expect(1, &[]).json();
    let container = "app Changed spec.template.spec.containers[app]";
    assert_eq!(
        fields(&diff["edits"]),
        [format!("{container}.image kubectl-set")]
    );
    assert_eq!(fields(&diff["waiting"]), [format!("{container}.args")]);

    let left = work.run("resume", &[]).expect(
        0,
        &[
            "Still in force: paused on Deployment diff-object/app",
            "--also-local",
        ],
    );
    assert!(!left.all.contains("Discarding"));
    work.run("resume", &["--also-local"])
        .expect(0, &["Discarding", "app:fix", "Resumed"]);
    work.wait_live(&work.app_path(), &format!("{APP}/image"), json!("app:2"));
}

#[test]
fn a_resume_asks_at_a_terminal_and_what_it_discards_can_be_shown_afterwards() {
    let work = work("diff-asks");
    work.deliver(&[work.map("a", "1")]);
    work.run("diff", &["--discarded"]).expect(0, &[]);
    for (args, typed) in [(&[][..], "y\n"), (&["--yes"], "")] {
        work.run("pause", &[]).expect(0, &[]);
        work.edit("a", json!({"k": "my fix"}));
        at_a_terminal(&mut work.command("resume", &[]), "\n")
            .expect(1, &["+ my fix", "[y/N]", "nothing was changed"]);
        assert_eq!(
            (work.status_of("Paused"), work.data("a")),
            (json!("True"), json!({"k": "my fix"}))
        );

        at_a_terminal(&mut work.command("resume", args), typed).expect(0, &["+ my fix", "Resumed"]);
        assert_eq!(work.data("a"), json!({"k": "1"}));
        work.run("diff", &["--discarded"])
            .expect(1, &["data.k   (by kubectl-patch", "+ my fix"]);
        work.run_locally("diff", &["--discarded"])
            .expect(1, &["+ my fix"]);
    }
}

#[test]
fn a_large_diff_arrives_whole_and_leaves_no_request_behind() {
    let work = work("diff-large");
    let names: Vec<String> = (0..12).map(|n| format!("m{n:02}")).collect();
    work.deliver(
        &names
            .iter()
            .map(|name| work.map(name, "1"))
            .collect::<Vec<_>>(),
    );
    work.pause();
    let noise = || hex::encode((0..50_000).map(|_| rand::random()).collect::<Vec<u8>>());
    let values: Vec<String> = names.iter().map(|_| noise()).collect();
    names
        .iter()
        .zip(&values)
        .for_each(|(name, value)| work.edit(name, json!({"k": value})));

    let viewer = work.kubeconfig_with(
        "viewer",
        &[
            ("get", "manifestworks"),
            ("get,create,patch,delete", "diffrequests"),
        ],
    );
    let diff = work
        .run("diff", &["-o", "json", "--kubeconfig", &viewer])
        .expect(1, &[])
        .json();
    let shown: Vec<&str> = diff["edits"]
        .as_array()
        .unwrap()
        .iter()
        .map(|edit| edit["fields"][0]["after"].as_str().unwrap())
        .collect();
    assert!(shown == values);
    let requests = work
        .fleet
        .hub_api
        .require("/apis/pennant.dev/v1/diffrequests")
        .unwrap();
    assert!(!requests.to_string().contains(r#""work":"diff-large""#));
}

#[test]
fn it_reads_as_the_executor() {
    let work = work("diff-executor");
    work.kubectl(&[
        "create",
        "role",
        "writer",
        "--verb",
        "create,patch",
        "--resource",
        "configmaps",
    ]);
    work.kubectl(&[
        "create",
        "rolebinding",
        "writer",
        "--role",
        "writer",
        "--serviceaccount",
        "diff-executor:writer",
    ]);
    let account = json!({"namespace": work.namespace, "name": "writer"});
    work.apply_with(
        &[work.map("a", "1")],
        json!({"executor": {"subject": {"type": "ServiceAccount", "serviceAccount": account}}}),
    );
    wait::holds("the ConfigMap", || Ok(!work.data("a").is_null())).unwrap();
    work.pause();
    work.edit("a", json!({"k": "private"}));
    let refused = work
        .run("diff", &[])
        .expect(2, &["the diff is not whole", "cannot get resource"]);
    assert!(!refused.all.contains("private"));
    assert_has(
        work.run("resume", &["--keep"]).expect(1, &[]).all,
        &["not all edits"],
    );
}
