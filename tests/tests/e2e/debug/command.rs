//! The CLI's kubectl conventions, its lists, and the removal of clusters.

use jiff::{SignedDuration, Timestamp};
use pennant_lab::{Fleet, Options, binary, wait};
use serde_json::{Value, json};

use super::{Ran, at_a_terminal, fleet_with, run, shared, start, work};
use crate::support::{PAUSED, Work, annotate, cluster_path, manifest};

#[test]
fn control_characters_in_a_reason_never_reach_the_terminal() {
    let work = work("controls");
    work.deliver(&[work.map("a", "1")]);
    let reason = "red\u{1b}[31m\u{9b}2J\r\u{7}\nforged\u{202e}.";
    work.run("pause", &["--reason", reason]).expect(0, &[]);
    annotate(
        work.api,
        &work.applied_path(),
        json!({PAUSED: "true", "pennant.dev/pause-reason": reason, "pennant.dev/paused-by": reason}),
    );
    work.wait_message("Paused", "AppliedWork");
    work.edit("a", json!({"k": reason}));

    let mut all = Vec::new();
    for format in [&[][..], &["-o", "json"], &["-o", "yaml"]] {
        all.extend(["status", "why", "diff"].map(|command| work.run(command, format)));
        all.extend([
            work.run_locally("status", format),
            run(work.fleet, &[&["pauses"], format].concat()),
            run(work.fleet, &[&["status"], format].concat()),
        ]);
    }
    all.extend([
        work.run("pause", &["--reason", reason]),
        work.run("resume", &["--keep"]),
        run(work.fleet, &["pauses", "-o", "wide"]),
    ]);
    for ran in all {
        assert!(ran.all.contains("forged"), "{ran:?}");
        assert!(
            !ran.all
                .contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
            "{ran:?}"
        );
        assert!(!ran.all.contains("\nforged"), "{ran:?}");
    }
}

#[test]
fn pauses_lists_every_scope_with_who_why_age_and_expiry() {
    let fleet = fleet_with(true);
    run(&fleet, &["pauses"]).expect(0, &["Nothing is paused or patched"]);
    let work = Work::on(&fleet, "edge-1", "all");
    work.upgrade(1);
    work.edit_with("deploy/app", "s/app:1/app:fix/")
        .expect(0, &[]);
    run(&fleet, &["pause", "all", "--all-clusters", "--render-only"]).expect(0, &[]);
    run(
        &fleet,
        &[
            "pause",
            "--cluster",
            "edge-1",
            "--for",
            "3h",
            "--reason",
            "moving racks",
        ],
    )
    .expect(0, &[]);
    work.annotate(json!({PAUSED: "true"}));
    let local = work.api.kubeconfig().to_str().unwrap();
    Ran::of(
        fleet
            .pennant_command()
            .args(["pause", "--local", "--kubeconfig", local])
            .env("PENNANT_CLUSTER", "other"),
    )
    .expect(0, &["Paused all on this cluster"]);
    annotate(work.api, &work.app_path(), json!({PAUSED: "true"}));
    wait::holds("every pause to be heard of", || {
        Ok(work.get()["status"]["pauses"].as_array().map(Vec::len) == Some(4))
    })
    .unwrap();

    let items = run(&fleet, &["pauses", "--cluster", "edge-1", "-o", "json"])
        .expect(0, &[])
        .json()["items"]
        .take();
    let gist = |it: &Value| json!([it["type"], it["on"], it["by"], it["since"].is_string()]);
    assert_eq!(
        json!(
            items
                .as_array()
                .unwrap()
                .iter()
                .map(gist)
                .collect::<Vec<_>>()
        ),
        json!([
            ["RenderPause", "Addon", "admin", true],
            ["Pause", "ManagedCluster", "admin", true],
            ["Pause", "ManifestWork", null, true],
            ["Pause", "AppliedWork", "admin", true],
            ["Pause", "Deployment all/app", null, true],
            ["Patch", "Deployment app", "admin", true],
        ])
    );
    run(&fleet, &["pauses"]).expect(0, &["in 2h", "moving racks", "never"]);
    run(&fleet, &["status"]).expect(0, &["edge-1    all    Paused"]);
}

/// Writes an open session on `edge-1`, and returns its path. A running hub would end it.
pub fn invent_session(fleet: &Fleet, work: &str, reason: &str) -> String {
    let (api, all) = (
        &fleet.hub_api,
        "/apis/pennant.dev/v1/namespaces/edge-1/debugsessions",
    );
    let spec = json!({"work": work, "user": "admin", "access": "debug", "seconds": 5400, "reason": reason, "renewTime": Timestamp::now().to_string()});
    let session = manifest(
        "pennant.dev/v1",
        "DebugSession",
        work,
        json!({"spec": spec}),
    );
    api.create(all, &session).unwrap();
    let status = json!({"status": {"phase": "Open", "access": "read"}});
    api.merge_patch(&format!("{all}/{work}/status"), &status)
        .unwrap();
    format!("{all}/{work}")
}

/// Backdates a session's last renewal, so that it lapses in a few seconds.
pub fn let_lapse(fleet: &Fleet, path: &str) {
    let renewed = Timestamp::now() - SignedDuration::from_secs(116);
    let patch = json!({"spec": {"renewTime": renewed.to_string()}});
    fleet.hub_api.merge_patch(path, &patch).unwrap();
}

/// Returns a kubeconfig that may see the fleet, but not its sessions.
pub fn viewer_without_sessions(work: &Work) -> String {
    let hub = &work.fleet.hub_api;
    let kubectl = |line: &str| hub.kubectl(&Vec::from_iter(line.split(' ')));
    kubectl("create clusterrole old --verb get,list,watch --resource managedclusters,addons,manifestworks").unwrap();
    kubectl("create clusterrolebinding old --clusterrole old --user old").unwrap();
    wait::holds("the role to count", || {
        Ok(kubectl("get addons --as old").is_ok())
    })
    .unwrap();
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(hub.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = json!("old");
    work.save("old", config.to_string())
}

#[test]
fn pauses_lists_open_sessions_and_does_without_them() {
    let options = Options {
        agent_args: vec!["--access=debug".into()],
        ..Options::default()
    };
    let fleet = Fleet::start_with(&["edge-1"], options).unwrap();
    let work = Work::on(&fleet, "edge-1", "open");
    work.deliver(&[work.map("a", "1")]);
    let pauses = |args: &[&str]| run(&fleet, &[&["pauses"], args].concat()).expect(0, &[]);
    let data = || pauses(&["-o", "json"]).json();

    let (pennant, hub) = (binary("pennant").unwrap(), fleet.hub_api.kubeconfig());
    let inside = [
        "--",
        pennant.to_str().unwrap(),
        "pauses",
        "--kubeconfig",
        hub.to_str().unwrap(),
    ];
    // The hub refuses sessions until the API server acts on its admission policy.
    wait::holds("a session to list itself", || {
        Ok(work.run("debug", &inside).all.contains("debug access"))
    })
    .unwrap();
    wait::holds("it to go", || Ok(data()["sessions"] == json!([]))).unwrap();

    work.run("pause", &["--reason", "held"]).expect(0, &[]);
    fleet.hub.stop().unwrap();
    let items = data()["items"].take();
    let path = invent_session(&fleet, "open", "slow\u{1b}[31m");
    pauses(&[]).expect(0, &["Session", "read access", "in 89m", "slow\\u{1b}"]);
    let listed = pauses(&["--cluster", "edge-1", "-o", "json"]).json();
    assert_eq!((&listed, &listed["items"]), (&data(), &items));
    let gist = ["cluster", "work", "by", "access"].map(|key| &listed["sessions"][0][key]);
    assert_eq!(gist, ["edge-1", "open", "admin", "read"]);

    let viewer = viewer_without_sessions(&work);
    pauses(&["--kubeconfig", &viewer]).expect(0, &["held", "may not list debugsessions"]);
    let seen = pauses(&["--kubeconfig", &viewer, "-o", "json"]).json();
    let mut aimed = items.clone();
    aimed[0]["next"] = json!(format!(
        "pennant resume open --cluster edge-1 --kubeconfig {viewer}"
    ));
    assert_eq!(seen, json!({"items": aimed, "sessions": null}));

    let_lapse(&fleet, &path);
    wait::holds("it to lapse", || Ok(data()["sessions"] == json!([]))).unwrap();
    fleet
        .hub_api
        .kubectl(&["delete", "crd", "debugsessions.pennant.dev"])
        .unwrap();
    assert_eq!(data(), json!({"items": items, "sessions": []}));
}

#[test]
fn status_watches_and_prints_data() {
    let work = work("watched");
    work.deliver(&[work.map("a", "1")]);
    let watchers = [
        &["status", "-w"][..],
        &["status", "watched", "--cluster", "edge-1", "--watch"],
    ]
    .map(|args| start(work.fleet, args));
    watchers
        .iter()
        .for_each(|watcher| watcher.wait_log("watched").unwrap());
    work.run("pause", &["--reason", "seen live"]).expect(0, &[]);
    watchers
        .iter()
        .for_each(|watcher| watcher.wait_log("seen live").unwrap());

    let one = work.run("status", &["-o", "json"]).json();
    assert_eq!(
        (&one["state"], &one["resources"][0]["name"]),
        (&json!("Paused"), &json!("a"))
    );
    let all: Value =
        serde_saphyr::from_str(&run(work.fleet, &["status", "watched", "-o", "yaml"]).out).unwrap();
    assert_eq!(
        (
            &all["works"][0]["cluster"],
            all["works"].as_array().unwrap().len()
        ),
        (&json!("edge-1"), 1)
    );
    run(work.fleet, &["status", "-o", "wide"]).expect(0, &["LABELS", "GENERATION"]);
    assert_eq!(
        run(work.fleet, &["cluster", "list", "-o", "json"]).json()["items"][0]["connected"],
        true
    );
}

#[test]
fn it_runs_as_a_kubectl_plugin_completes_and_suggests() {
    let fleet = shared();
    let plugin = |args: &[&str]| {
        let folder = binary("kubectl-pennant")
            .unwrap()
            .parent()
            .unwrap()
            .to_owned();
        Ran::of(
            fleet
                .hub_api
                .kubectl_command()
                .env("PATH", folder)
                .arg("pennant")
                .args(args),
        )
    };
    plugin(&["cluster", "list", "--context", "management"]).expect(0, &["edge-1", "yes"]);
    plugin(&["diff", "--help"]).expect(0, &["Usage: kubectl pennant diff", "Examples:"]);
    plugin(&["diff", "any", "--cluster", "egde-1"])
        .expect(2, &["there is no cluster egde-1; did you mean edge-1?"]);
    run(fleet, &["puase"]).expect(2, &["'pause'"]);
    run(fleet, &["pause", "any"]).expect(1, &["--cluster", "--local"]);
    run(fleet, &["status", "--local"]).expect(1, &["leave --local out"]);

    let script = run(fleet, &["completion", "bash"]).expect(0, &[]).out;
    let file = fleet.dir().join("completion.bash");
    std::fs::write(&file, script + "COMP_WORDS=(pennant resume --ke); COMP_CWORD=2; _pennant pennant --ke resume; echo ${COMPREPLY[@]}").unwrap();
    assert_eq!(
        Ran::of(fleet.lab().command("bash").arg(file)).all,
        "--keep\n"
    );
}

#[test]
fn orphans_can_be_removed_and_removing_a_cluster_leaves_what_runs_on_it() {
    let fleet = fleet_with(true);
    let work = Work::on(&fleet, "edge-1", "stays");
    let [kept, removed, spared] = ["kept", "removed", "spared"].map(|suffix| work.sibling(suffix));
    spared.apply_with(
        &[spared.map(&spared.name, "1")],
        json!({"deleteOption": {"propagationPolicy": "Orphan"}}),
    );
    spared.wait("Applied", "True");
    for one in [&work, &kept, &removed] {
        one.deliver(&[one.map(&one.name, "1")]);
    }
    // The hub loses three works while it is down.
    fleet.hub.stop().unwrap();
    for lost in [&kept, &removed, &spared] {
        fleet
            .hub_api
            .merge_patch(&lost.path(), &json!({"metadata": {"finalizers": null}}))
            .unwrap();
        lost.start_delete();
    }
    fleet.hub.start().unwrap();
    let wait_orphans = |names: Value| {
        wait::holds("the orphans", || {
            Ok(fleet.hub_api.require(&cluster_path("edge-1"))?["status"]["orphanedWorks"] == names)
        })
        .unwrap()
    };
    wait_orphans(json!(["stays-kept", "stays-removed", "stays-spared"]));
    run(&fleet, &["cluster", "list"]).expect(0, &["orphaned: stays-kept, stays-removed"]);
    kept.run("why", &[]).expect(0, &["Orphaned: "]);

    kept.run("remove", &["--keep"])
        .expect(0, &["its objects stay"]);
    wait_orphans(json!(["stays-removed", "stays-spared"]));
    run(&fleet, &["cluster", "remove", "edge-1", "--orphans"]).expect(1, &["--yes"]);
    run(
        &fleet,
        &["cluster", "remove", "edge-1", "--orphans", "--yes"],
    )
    .expect(0, &["stays-removed removed from edge-1"]);
    wait_orphans(Value::Null);
    assert_eq!(
        [&kept, &removed, &spared].map(|one| one.exists(&one.map_path(&one.name))),
        [true, false, true]
    );

    at_a_terminal(
        fleet
            .pennant_command()
            .args(["cluster", "remove", "edge-1"]),
        "n\n",
    )
    .expect(1, &["delete its 1 work", "nothing was changed"]);
    assert_eq!(work.status_of("Applied"), "True");
    run(&fleet, &["cluster", "remove", "edge-1", "-y"]).expect(0, &["edge-1 is detached"]);
    work.member.agent.wait_log("is not enrolled").unwrap();
    assert_eq!(
        [work.path(), cluster_path("edge-1")].map(|path| fleet.hub_api.get(&path).unwrap()),
        [None, None]
    );
    assert!(work.exists(&work.map_path("stays")));
}
