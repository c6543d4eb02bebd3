//! Git sources: what a push does, and that no fault of the repository changes a cluster.

use std::time::Instant;

use pennant_lab::{GitServer, Registry, wait};
use serde_json::{Value, json};

use super::map_file;
use crate::{
    addon::{Addon, HUB, fleet_with, map, named, staged, store},
    support::{assert_has, with},
};

const PASSWORD: &str = "s3cret-token";

/// Starts a private server, and returns a spec that follows `app` on its branch `main`.
fn serve(addon: &Addon) -> (GitServer, Value) {
    let git = GitServer::start(addon.fleet.lab()).unwrap();
    git.require_login("reader", PASSWORD);
    let fields = json!({"username": "reader", "password": PASSWORD, "ca.crt": git.ca()});
    store(addon.fleet, "Secret", HUB, &addon.name, fields);
    let secret = json!({"name": addon.name});
    let source = json!({
        "url": git.url(), "ref": {"branch": "main"}, "path": "app", "interval": "1s",
        "secretRef": secret, "caSecretRef": secret,
    });
    (git, json!({"source": {"git": source}}))
}

fn push(git: &GitServer, value: &str) -> String {
    git.commit("main", &[("app/a.yaml", &map_file(value))])
        .unwrap()
}

/// Waits for polls that began after now, and so for the hub to have acted on the first of them.
fn wait_polls(git: &GitServer, count: usize) {
    let polls = || git.polls().saturating_sub(git.fetches());
    let before = polls();
    wait::holds("more polls", || Ok(polls() > before + count)).unwrap();
}

#[test]
fn a_push_goes_through_the_stages_and_a_second_one_never_overtakes_it() {
    let addon = Addon::new("pushed");
    let (git, spec) = serve(&addon);
    let first = push(&git, "1");
    addon.deliver(spec.clone());
    addon.deliver(staged(spec, "1h", json!({})));

    git.commit("main", &[("other/a.yaml", "{}"), ("README.md", "Hello")])
        .unwrap();
    wait_polls(&git, 2);
    assert_eq!(
        (addon.revision(), addon.values()),
        (json!(1), "1 1 1".into())
    );

    push(&git, "2");
    addon.wait_values("2 1 1");
    addon.wait("Reconciling", "Soaking");
    let third = push(&git, "3");
    addon.wait_values("3 1 1");
    // A cluster that joins a later stage gets the last good commit, and not the branch's.
    addon.label("west", false);
    addon.work("west").wait_gone();
    addon.label("west", true);
    addon.wait_values("3 1 1");
    addon.wait("Reconciling", "Soaking");
    let waiting = addon.pennant("diff", &["--cluster=east"]).unwrap_err();
    assert_has(waiting, &[r#"- "1""#, r#"+ "3""#]);
    addon.pennant("rollout promote", &[]).unwrap();
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "3 3 3");
    assert_eq!(addon.work("east").writes("a").len(), 2);

    let history = addon.pennant("rollout history", &[]).unwrap();
    assert_has(
        history,
        &[&first[..12], &format!("commit {} of main", &third[..12])],
    );
    assert_has(
        addon.pennant("render", &["--cluster=east"]).unwrap(),
        &["k: \"3\""],
    );
}

#[test]
fn no_fault_of_the_repository_removes_anything_and_each_is_named() {
    let addon = Addon::new("bad-repository");
    let (git, spec) = serve(&addon);
    let early = git
        .commit(
            "main",
            &[("app/b.yaml", &map_file("0").replace("name: a", "name: b"))],
        )
        .unwrap();
    let good = push(&git, "1");
    addon.deliver(spec);
    let before = addon.generations();
    let recovers = || {
        git.force_push("main", &good).unwrap();
        addon.wait("Ready", "Ready");
        assert_eq!(addon.revision(), 1);
    };

    git.stop().unwrap();
    addon.wait_refused("SourceUnavailable", "revision 1 stays in force", &before);
    git.restart().unwrap();
    recovers();
    git.delete_branch("main").unwrap();
    addon.wait_refused("SourceUnavailable", "has no branch", &before);
    recovers();
    git.remove("main", &["app"]).unwrap();
    addon.wait_refused("InvalidSource", "correct the path", &before);
    git.commit(
        "main",
        &[("app/a.yaml", "# gone"), ("app/README.md", "Moved")],
    )
    .unwrap();
    addon.wait_refused("InvalidSource", "no objects", &before);
    git.commit("main", &[("app/a.yaml", "kind: [")]).unwrap();
    addon.wait_refused("InvalidSource", "a.yaml", &before);
    recovers();
    git.require_login("reader", "another");
    addon.wait_refused("SourceUnavailable", "password", &before);
    git.require_login("reader", PASSWORD);
    recovers();

    git.force_push("main", &early).unwrap();
    let command = format!(
        "pennant rollout approve bad-repository --commit {}",
        &early[..12]
    );
    addon.wait_refused("ForcePushed", &command, &before);
    // Neither another change to the spec nor an approval of another commit lets it through.
    addon.patch(json!({"values": {"unrelated": 1}}));
    addon.wait_refused("ForcePushed", "every cluster is left as it is", &before);
    let refused = addon
        .pennant("rollout approve", &["--commit", &good])
        .unwrap_err();
    assert_has(refused, &["holds no forced push to that commit"]);
    assert_eq!(addon.values(), "1 1 1");
    addon
        .pennant("rollout approve", &["--commit", &early])
        .unwrap();
    addon.wait_values("- - -");
    for text in [addon.get().to_string(), addon.fleet.hub.log()] {
        assert!(!text.contains(PASSWORD), "{text}");
    }
}

#[test]
fn ssh_works_until_the_host_key_changes() {
    let addon = Addon::new("over-ssh");
    let git = GitServer::start(addon.fleet.lab()).unwrap();
    let ssh = git.ssh().unwrap();
    let trust = || {
        let fields =
            json!({"identity": ssh.identity().unwrap(), "known_hosts": ssh.known_hosts().unwrap()});
        store(addon.fleet, "Secret", HUB, "over-ssh", fields);
    };
    trust();
    git.tag("v1.0.0", &push(&git, "1")).unwrap();
    addon.deliver(json!({"source": {"git": {
        "url": ssh.url(), "ref": {"semver": "^1"}, "path": "app", "interval": "1s", "secretRef": {"name": "over-ssh"},
    }}}));
    let before = addon.generations();
    ssh.change_host_key().unwrap();
    git.tag("v1.1.0", &push(&git, "2")).unwrap();
    push(&git, "untagged");
    addon.wait_refused("SourceUnavailable", "known_hosts", &before);
    trust();
    addon.wait_values("2 2 2");
}

#[test]
fn going_back_needs_no_server_even_after_a_restart_of_the_hub() {
    let fleet = fleet_with(&["canary", "east"], &[]);
    let addon = Addon::on(&fleet, "offline");
    let (git, spec) = serve(&addon);
    let first = push(&git, "1");
    addon.deliver(spec.clone());
    push(&git, "2");
    addon.wait_status(json!({"revision": 2, "ready": 2}));
    addon.wait("Ready", "Ready");
    addon.deliver(staged(spec.clone(), "0s", json!({"onFailure": "Rollback"})));
    let job = addon.work("canary").job("check", "job:1").to_string();
    git.commit(
        "main",
        &[("app/a.yaml", &map_file("3")), ("app/job.json", &job)],
    )
    .unwrap();
    addon.wait_values("3 2");

    git.stop().unwrap();
    fleet.hub.kill().unwrap();
    fleet.hub.start().unwrap();
    fleet.wait_hub_ready().unwrap();
    addon.work("canary").finish_job("check", false);
    addon.wait("Stalled", "RolledBack");
    addon.wait_values("2 2");

    assert_has(
        addon
            .pennant("rollout undo", &["--to-revision", "1"])
            .unwrap(),
        &["pinned"],
    );
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "1 1");
    assert_eq!(
        addon.get()["spec"]["source"]["git"]["ref"],
        json!({"commit": first})
    );

    git.restart().unwrap();
    git.remove("main", &["app/job.json"]).unwrap();
    addon.deliver(spec);
    assert_eq!(addon.values(), "3 3");
}

#[test]
fn twenty_addons_share_one_poll_and_a_silent_server_holds_up_no_other() {
    let fleet = fleet_with(&["east"], &[]);
    let addons: Vec<_> = (0..20)
        .map(|n| Addon::on(&fleet, &format!("app-{n}")))
        .collect();
    let (git, spec) = serve(&addons[0]);
    push(&git, "1");
    addons.iter().for_each(|addon| addon.apply(spec.clone()));
    for addon in &addons {
        addon.wait("Ready", "Ready");
    }

    let (start, polls, fetches) = (Instant::now(), git.polls(), git.fetches());
    push(&git, "2");
    addons.iter().for_each(|addon| addon.wait_values("2"));
    wait_polls(&git, 3);
    let fetches = git.fetches() - fetches;
    let polls = git.polls() - polls - fetches;
    // A poll lasts for the interval. A checkout lasts 30 seconds, and the history takes a fetch too.
    let seconds = start.elapsed().as_secs() as usize;
    assert!(polls <= seconds + 2, "{polls} polls in {seconds} s");
    assert!(
        fetches <= 2 + seconds / 30,
        "{fetches} fetches in {seconds} s"
    );

    git.stall(true);
    wait::holds("a poll to hang", || Ok(git.open_connections() > 0)).unwrap();
    let other = Addon::on(&fleet, "other");
    let (other_git, spec) = serve(&other);
    push(&other_git, "1");
    other.deliver(spec);
    addons[0].deliver(map("inline"));
    addons[1].patch(json!({"values": {"changed": true}}));
    addons[1].wait("Reconciling", "Fetching");
}

#[test]
fn a_kustomization_and_a_chart_with_dependencies_work_from_git() {
    let addon = Addon::new("built");
    let (git, spec) = serve(&addon);
    let overlay = "resources: [../base]\npatches: [{patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: patched}}'}]";
    let files = [
        ("base/a.yaml", &*map_file("base")),
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("app/kustomization.yaml", overlay),
    ];
    git.commit("main", &files).unwrap();
    addon.deliver(spec.clone());
    assert_eq!(addon.values(), "patched patched patched");

    let (registry, folder) = (
        Registry::start_with(addon.fleet.lab(), true, None).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let library = |name| format!("{{apiVersion: v2, name: {name}, version: 1.0.0, type: library}}");
    let define = |name| format!("{{{{- define \"{name}\" }}}}{name}{{{{ end }}}}");
    std::fs::create_dir(folder.path().join("templates")).unwrap();
    std::fs::write(folder.path().join("Chart.yaml"), library("far")).unwrap();
    std::fs::write(folder.path().join("templates/_far.tpl"), define("far")).unwrap();
    registry.push_chart("charts", folder.path()).unwrap();
    // The registry is on the repository's host, so it gets the same CAs.
    let trusted = format!("{}{}", git.ca(), registry.ca().unwrap());
    let fields = json!({"username": "reader", "password": PASSWORD, "ca.crt": trusted});
    store(addon.fleet, "Secret", HUB, "built", fields);
    let about = json!({"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": [
        {"name": "near", "version": "1.0.0", "repository": "file://../near"},
        {"name": "far", "version": "1.x", "repository": registry.url("charts")},
    ]});
    let template = map_file("{{ include `near` . }}-{{ include `far` . }}-{{ .Values.site }}");
    let files = [
        ("charts/app/Chart.yaml", &*about.to_string()),
        ("charts/app/templates/a.yaml", &template),
        ("charts/near/Chart.yaml", &library("near")),
        ("charts/near/templates/_near.tpl", &define("near")),
    ];
    git.commit("main", &files).unwrap();
    wait_polls(&git, 1);
    addon.deliver(with(
        spec,
        json!({
            "source": {"git": {"path": "charts/app"}},
            "valuesTemplate": "site: {{ cluster.name }}",
            "overrides": [{"clusterSelector": named("west"), "values": {"site": "w"}}],
        }),
    ));
    assert_eq!(addon.values(), "near-far-canary near-far-east near-far-w");
}

#[test]
fn mistakes_can_be_taken_back_from_the_spec_and_from_the_branch() {
    let addon = Addon::new("mistaken");
    let (git, spec) = serve(&addon);
    push(&git, "1");
    addon.deliver(spec.clone());
    let good = push(&git, "2");
    addon.wait_values("2 2 2");
    addon.wait("Ready", "Ready");

    // The undo of a typo goes back to the revision in force, and no further.
    let before = addon.generations();
    addon.patch(json!({"source": {"git": {"ref": {"branch": "mian"}}}}));
    addon.wait_refused("SourceUnavailable", "mian", &before);
    assert_has(
        addon.pennant("render", &["--cluster=east"]).unwrap_err(),
        &["has not fetched"],
    );
    assert_has(addon.pennant("rollout undo", &[]).unwrap(), &["revision 2"]);
    addon.wait("Ready", "Ready");
    assert_eq!(addon.generations(), before);

    // The author of a commit that halts the rollout replaces it.
    addon.deliver(staged(spec, "0s", json!({})));
    let bad = map_file("3").replace("{k:", "{'not a key':");
    git.commit("main", &[("app/a.yaml", &bad)]).unwrap();
    addon.wait("Stalled", "Halted");
    git.force_push("main", &good).unwrap();
    let warnings = || addon.get()["status"]["warnings"].to_string();
    wait::holds("a warning", || Ok(warnings().contains("force-pushed"))).unwrap();
    addon
        .pennant("rollout approve", &["--commit", &good])
        .unwrap();
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "2 2 2");
}
