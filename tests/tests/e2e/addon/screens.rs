//! kubectl, `pennant status` and the dashboard have to tell the same story.

use pennant_lab::{Browser, Dashboard, binary, wait};
use serde_json::{Value, json};

use super::{
    Addon, CLUSTERS, fleet_with, map, named,
    repository::{Repository, archive},
    staged, template,
};
use crate::support::{Work, assert_has, manifest, run, wait_cluster, with};

const COUNTS: [&str; 6] = ["desired", "updated", "ready", "failed", "paused", "offline"];

struct Screens<'a> {
    addon: &'a Addon<'a>,
    browser: Browser,
    ui: Dashboard,
}

/// Returns the cell of a table's first row that is under this heading.
fn cell(table: &str, heading: &str) -> String {
    let mut lines = table.lines().skip_while(|line| !line.contains(heading));
    let start = lines.next().unwrap().find(heading).unwrap();
    let rest = lines.next().unwrap().get(start..).unwrap_or_default();
    rest.split("   ").next().unwrap().to_owned()
}

impl Screens<'_> {
    /// Waits until every screen has these counts, and these states for the clusters.
    #[track_caller]
    fn agree(&self, counts: [usize; 6], states: [&str; 3]) {
        let (fleet, name) = (self.addon.fleet, self.addon.name.as_str());
        let [desired, _, ready, failed, paused, offline] = counts;
        self.addon
            .wait_status(Value::from_iter(COUNTS.into_iter().zip(counts)));
        let kubectl = fleet.hub_api.kubectl(&["get", "addons"]).unwrap();
        let columns = COUNTS.map(|it| cell(&kubectl, &it.to_uppercase()));
        assert_eq!(columns, counts.map(|it| it.to_string()), "{kubectl}");

        let listed = |cluster: &str, status: &Value| {
            let all = ["works", "expectedWorks"].map(|it| status[it].as_array().unwrap().clone());
            all.concat()
                .into_iter()
                .find(|it| it["cluster"] == cluster)
                .unwrap()
        };
        let status = wait::until("the states", || {
            let status = run(fleet, &["status", "-o", "json"]).json();
            let found = CLUSTERS.map(|it| listed(it, &status)["state"].clone());
            anyhow::ensure!(json!(found) == json!(states), "{status:#}");
            Ok(Some(status))
        });
        let works = CLUSTERS.map(|it| listed(it, status.as_ref().unwrap()));
        let count =
            |field: &str, value: Value| works.iter().filter(|it| it[field] == value).count();
        assert_eq!(
            [
                count("state", json!("Stalled")),
                count("paused", json!(true)),
                count("offline", json!(true))
            ],
            [failed, paused, offline]
        );
        let table = fleet.pennant(&["status", name]).unwrap();
        assert_eq!(
            ["READY", "FAILED", "PAUSED", "OFFLINE"].map(|it| cell(&table, it)),
            [
                format!("{ready}/{desired}"),
                failed.to_string(),
                paused.to_string(),
                offline.to_string()
            ]
        );

        let sees = |selector, parts: &[&str]| self.browser.wait_text(selector, parts).unwrap();
        self.browser.open(&self.ui.url("rollouts")).unwrap();
        let words = counts
            .iter()
            .zip(COUNTS)
            .map(|(n, what)| format!("{n} {what}"));
        sees(".counts", &[&Vec::from_iter(words).join(" ")]);
        let stages = self.browser.texts(".stages .end").unwrap();
        let sum = |n| {
            stages
                .iter()
                .map(|it| it.split(' ').nth(n).unwrap().parse::<usize>().unwrap())
                .sum::<usize>()
        };
        assert_eq!([sum(0), sum(2)], [ready, desired]);
        self.browser.open(&self.ui.url("")).unwrap();
        for (cluster, state) in CLUSTERS.into_iter().zip(states) {
            sees(".matrix tbody tr", &[cluster, state]);
            let why = run(fleet, &["why", name, "--cluster", cluster, "-o", "json"]).json();
            assert_eq!(why["state"], state);
        }
        self.browser.open(&self.ui.url("?state=Stalled")).unwrap();
        sees("h1", &[&format!("{failed} cluster")]);
    }
}

fn plus(mut spec: Value, object: Value) -> Value {
    spec["source"]["manifests"]
        .as_array_mut()
        .unwrap()
        .push(object);
    spec
}

#[test]
fn the_counts_agree_through_a_halt_a_pause_a_rollback_and_an_outage() {
    let fleet = fleet_with(&CLUSTERS, &[]);
    let addon = Addon::on(&fleet, "counts");
    let screens = Screens {
        addon: &addon,
        browser: Browser::start(fleet.lab()).unwrap(),
        ui: Dashboard::start(
            fleet.lab(),
            &binary("pennant").unwrap(),
            fleet.hub_api.kubeconfig(),
        )
        .unwrap(),
    };
    let on = |command, cluster, more: &[&str]| {
        addon
            .pennant(command, &[&["--cluster", cluster], more].concat())
            .unwrap()
    };
    addon.deliver(map("1"));
    screens.agree([3, 3, 3, 0, 0, 0], ["Ready"; 3]);

    // Only the hub knows that a deadline has passed.
    let slow = plus(map("2"), addon.work("canary").job("slow", "job:1"));
    addon.apply(staged(slow, "0s", json!({"progressDeadline": "2s"})));
    screens.agree([3, 1, 0, 1, 0, 0], ["Stalled", "Held", "Held"]);
    on("pause", "canary", &["--reason=looking"]);
    screens.agree([3, 1, 0, 1, 1, 0], ["Stalled", "Held", "Held"]);
    on("resume", "canary", &["--yes"]);

    addon.patch(json!({"rollout": {"onFailure": "Rollback", "progressDeadline": "10m"}}));
    addon.wait("Stalled", "RolledBack");
    screens.agree([3, 0, 0, 0, 0, 0], ["Held"; 3]);
    let why = on("why", "canary", &[]);
    assert_has(
        &why,
        &["it runs revision 1", "Next: pennant rollout undo counts"],
    );
    assert!(!addon.get()["status"].to_string().contains("its turn"));
    assert_eq!(
        cell(&addon.pennant("status", &[]).unwrap(), "RUNNING"),
        "3 on revision 1"
    );

    addon.pennant("rollout undo", &[]).unwrap();
    on("pause", "east", &[]);
    screens.agree([3, 3, 3, 0, 1, 0], ["Ready", "Paused", "Ready"]);
    addon.work("west").member.agent.stop().unwrap();
    wait_cluster(&fleet, "west", "Connected", "False");
    screens.agree([3, 3, 3, 0, 1, 1], ["Ready", "Paused", "Offline"]);
    assert_eq!(
        cell(&addon.pennant("status", &[]).unwrap(), "RUNNING"),
        "3 on revision 3"
    );

    // Without a halt, only the work's own status can keep the failure in sight.
    let refused = manifest("v1", "ConfigMap", "b", json!({"data": {"not a key": ""}}));
    addon.patch(json!({"rollout": null}));
    addon.apply(plus(map("3"), refused));
    addon.work("canary").wait("Stalled", "True");
    on("pause", "canary", &[]);
    screens.agree([3, 2, 0, 1, 2, 1], ["Stalled", "Paused", "Offline"]);

    addon.work("east").resume();
    run(&fleet, &["resume", "counts", "--cluster=canary", "--yes"]).expect(1, &["has stalled"]);
    addon.work("east").wait("Stalled", "True");
    addon.work("east").member.agent.stop().unwrap();
    wait_cluster(&fleet, "east", "Connected", "False");
    screens.agree([3, 3, 0, 2, 0, 2], ["Stalled", "Stalled", "Offline"]);

    let events = run(
        &fleet,
        &["events", "counts", "--cluster", "canary", "-o", "json"],
    )
    .json();
    let told = events["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["reason"].as_str());
    let told =
        Vec::from_iter(told.filter(|it| !["Connected", "StageStarted", "Stalled"].contains(it)));
    assert_eq!(
        told.join(" "),
        "NewRevision RolledOut NewRevision Halted Paused Resumed RolledBack NewRevision RolledOut NewRevision Paused Resumed"
    );
    let described = fleet
        .hub_api
        .kubectl(&["describe", "managedcluster", "west"]);
    assert_has(
        described.unwrap(),
        &["Warning", "the agent has gone offline"],
    );
}

#[test]
fn a_pause_does_not_hide_a_failed_render() {
    let addon = Addon::new("unrendered");
    addon.deliver(map("1"));
    addon.apply(template("{{ values.missing.field }}"));
    addon.wait_status(json!({"failed": 3}));
    addon.pennant("pause", &["--cluster", "east"]).unwrap();
    addon.wait_status(json!({"failed": 3, "paused": 1}));
    let why = addon.pennant("why", &["--cluster", "east"]).unwrap();
    assert_has(why, &["unrendered on east: Stalled", "RenderFailed"]);
}

#[test]
fn each_cluster_says_which_chart_it_runs_and_the_history_says_what_changed() {
    let addon = Addon::new("versions");
    let (fleet, repository) = (addon.fleet, Repository::start(addon.fleet));
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {'{{ .Values.key | default \"k\" }}': '{{ .Chart.Version }}'}}";
    for version in ["1.0.0", "2.0.0", "3.0.0"] {
        let about =
            format!("{{apiVersion: v2, name: web, version: {version}, appVersion: v{version}}}");
        let files = [("templates/a.yaml", template), ("Chart.yaml", &about)];
        repository.publish("web", version, archive("web", version, &files));
    }
    let pinned = with(
        repository.source("web", "1.0.0"),
        json!({"clusterSelector": named("west")}),
    );
    let spec = |version| {
        with(
            repository.source("web", version),
            json!({"overrides": [pinned]}),
        )
    };
    let applied = |work: Work| work.get()["status"]["applied"].clone();
    let running = || {
        cell(
            &addon.pennant("status", &["-o", "wide"]).unwrap(),
            "RUNNING",
        )
    };
    addon.deliver(spec("2.0.0"));
    let both = "2 on web 2.0.0 (app v2.0.0); 1 on web 1.0.0 (app v1.0.0)";
    wait::holds("both versions", || Ok(running() == both)).unwrap();
    let first = applied(addon.work("canary"));
    let table = fleet
        .hub_api
        .kubectl(&["get", "manifestwork", "versions", "-n", "west"])
        .unwrap();
    assert_eq!(
        [cell(&table, "REVISION"), cell(&table, "VERSION")],
        ["1", "web 1.0.0 (app v1.0.0)"]
    );
    let selected = addon
        .pennant("status", &["-l", "pennant.dev/name in (west)"])
        .unwrap();
    assert!(
        selected.contains("west") && !selected.contains("east"),
        "{selected}"
    );

    let broken = with(spec("3.0.0"), json!({"values": {"key": "not a key"}}));
    addon.apply(staged(broken, "0s", json!({"onFailure": "Rollback"})));
    addon.wait("Stalled", "RolledBack");
    addon.annotate(json!({"kubernetes.io/change-cause": "a new key"}));
    addon.work("canary").wait("Ready", "True");
    assert_eq!(applied(addon.work("canary")), first);
    assert!(
        running().starts_with("2 on web 2.0.0 (app v2.0.0), revision 1"),
        "{}",
        running()
    );
    wait::holds("the change cause", || {
        let history = addon.pennant("rollout history", &[])?;
        Ok(history.contains("changes source, values.key   a new key"))
    })
    .unwrap();

    addon.deliver(with(spec("2.0.0"), json!({"removalLimit": 1})));
    assert_has(
        addon.pennant("rollout history", &[]).unwrap(),
        &["returns to revision 1"],
    );
    addon.patch(json!({"clusterSelector": {"matchLabels": {"pennant.dev/name": "canary"}}}));
    addon.wait("Stalled", "RemovalHeld");
    assert_has(
        addon.pennant("status", &[]).unwrap(),
        &[
            "its removal is held",
            "\n  pennant rollout approve versions",
        ],
    );
    addon.pennant("rollout approve", &["--yes"]).unwrap();
    wait::holds("the Events", || {
        let events = addon.pennant("events", &[])?;
        Ok(events.contains("RemovalHeld") && events.contains("removed from "))
    })
    .unwrap();
}
