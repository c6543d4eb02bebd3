//! The files in `deploy/monitoring`, against promtool, Lua, and what a real hub and agent say.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use pennant_lab::{ControlPlane, Controllers, Fleet, Options, http_get, lua, promtool, run, wait};
use serde_json::{Value, json};

use crate::support::{Work, assert_has, cluster_path, manifest, wait_cluster};

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../deploy/monitoring")
        .join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(file(name)).unwrap()
}

fn manual() -> String {
    read("../../docs/monitoring.md")
}

fn ask_promtool(args: &[&str], files: &[&Path]) -> String {
    let mut command = Command::new(promtool().unwrap());
    command.args(args).args(files);
    run(command, None).unwrap()
}

fn words(text: &str, prefix: &str) -> BTreeSet<String> {
    let all = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    all.filter(|word| word.len() > prefix.len() && word.starts_with(prefix))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_alert_passes_its_tests_and_is_in_the_manual() {
    ask_promtool(&["check", "rules"], &[&file("alerts.yaml")]);
    ask_promtool(&["test", "rules"], &[&file("alerts.test.yaml")]);
    let alerts = words(&read("alerts.yaml"), "Pennant");
    assert_eq!(words(&read("alerts.test.yaml"), "Pennant"), alerts);
    assert_eq!(words(&manual(), "Pennant"), alerts);
}

/// Formats a value as a Lua literal, in the form in which Argo CD passes an object to a script.
fn to_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    let text = |text: &str| {
        format!(
            "\"{}\"",
            text.bytes()
                .map(|byte| format!("\\{byte:03}"))
                .collect::<String>()
        )
    };
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(value) => text(value),
        Value::Array(items) => table(items.iter().map(to_lua).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(name, value)| format!("[{}]={}", text(name), to_lua(value)))
                .collect(),
        ),
        other => other.to_string(),
    }
}

/// The data of Argo CD's ConfigMap, once it is patched as the manual says.
struct Argo(Value);

impl Argo {
    fn install(api: &ControlPlane) -> Self {
        api.kubectl(&[
            "create",
            "configmap",
            "argocd-cm",
            "--from-literal=url=kept",
        ])
        .unwrap();
        let patch = format!("--patch-file={}", file("argocd-cm.yaml").display());
        let map = api
            .kubectl(&["patch", "configmap", "argocd-cm", &patch, "-o=json"])
            .unwrap();
        let data = map.parse::<Value>().unwrap()["data"].take();
        assert_eq!(data["url"], "kept");
        Self(data)
    }

    /// Runs the health script on an object. As in Argo CD, the script has no string library.
    fn health(&self, object: &Value) -> anyhow::Result<String> {
        let kind = object["kind"].as_str().unwrap();
        let script = &self.0[format!("resource.customizations.health.pennant.dev_{kind}")];
        let program = format!(
            "local check = assert(loadstring({}))
            setfenv(check, {{obj = {}, ipairs = ipairs, pairs = pairs}})
            debug.setmetatable('', nil)
            local health = check()
            io.write(health.status, ': ', health.message)",
            to_lua(script),
            to_lua(object)
        );
        let mut command = Command::new(lua()?);
        command.arg("-");
        run(command, Some(&program))
    }

    #[track_caller]
    fn wait(&self, api: &ControlPlane, path: &str, status: &str, message: &str) {
        wait::holds(&format!("{path} to be {status}: {message}"), || {
            let health = self.health(&api.require(path)?)?;
            anyhow::ensure!(
                health.starts_with(status) && health.contains(message),
                "it is {health}"
            );
            Ok(true)
        })
        .unwrap();
    }
}

/// Checks Argo CD's health. Leaves a paused work, a stalled one, Addons and an unjoined cluster.
fn check_health(fleet: &Fleet) {
    let (hub, argo) = (&fleet.hub_api, Argo::install(&fleet.hub_api));
    let both = |work: &Work, status, message| {
        argo.wait(hub, &work.path(), status, message);
        argo.wait(work.api, &work.applied_path(), status, message);
    };
    let work = Work::on(fleet, "edge-1", "watched");
    work.apply(&[work.deployment("app", 1, json!({}))]);
    both(&work, "Progressing", "Deployment watched/app");
    work.apply(&[work.map("a", "1")]);
    both(&work, "Healthy", "");
    let mut edited = work.get();
    edited["metadata"]["generation"] = json!(3);
    assert_has(argo.health(&edited).unwrap(), &["Progressing"]);
    work.pause();
    both(&work, "Suspended", "paused on the ManifestWork");
    let broken = work.sibling("broken");
    broken.apply(&[broken.map("Not_A_Name", "1")]);
    both(&broken, "Degraded", "Not_A_Name");

    let addon = |name: &str, spec: Value| {
        let path = format!("/apis/pennant.dev/v1/addons/{name}");
        let addon = manifest("pennant.dev/v1", "Addon", name, json!({"spec": spec}));
        let stored = hub.apply_as("test", &path, &addon).unwrap();
        assert_has(argo.health(&stored).unwrap(), &["Progressing"]);
        path
    };
    let source = json!({"manifests": [work.map("b", "1")]});
    let fine = addon(
        "fine",
        json!({"clusterSelector": {}, "source": source, "rollout": {"maxConcurrency": 1}}),
    );
    let failing = addon(
        "failing",
        json!({"clusterSelector": {}, "source": {"template": "{{ missing }}"}}),
    );
    let nil = addon("nil", json!({"clusterSelector": {}}));
    argo.wait(hub, &fine, "Healthy", "1 of 1");
    argo.wait(hub, &failing, "Degraded", "edge-1");
    argo.wait(hub, &nil, "Suspended", "no source");

    argo.wait(hub, &cluster_path("edge-1"), "Healthy", "");
    fleet.pennant(&["token", "create", "edge-2"]).unwrap();
    argo.wait(
        hub,
        &cluster_path("edge-2"),
        "Progressing",
        "no agent has joined",
    );
    argo.wait(hub, &fine, "Healthy", "1 of 2");
    fleet.clusters[0].relay.cut().unwrap();
    wait_cluster(fleet, "edge-1", "Connected", "False");
    argo.wait(hub, &cluster_path("edge-1"), "Degraded", "offline");
}

/// Returns a series' name and its label names, without those that Prometheus adds.
fn shape(series: &str) -> (&str, BTreeSet<&str>) {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let labels = labels
        .split(',')
        .filter_map(|pair| Some(pair.split_once('=')?.0));
    (
        name,
        labels
            .filter(|label| !["job", "instance"].contains(label))
            .collect(),
    )
}

/// Returns each series and its value, after checking them with Prometheus' OpenMetrics parser.
fn scrape(fleet: &Fleet) -> Vec<(String, String)> {
    let mut samples = Vec::new();
    for (job, address) in [("hub", fleet.hub_admin), ("agent", fleet.clusters[0].admin)] {
        let (code, text) = http_get(address, "/metrics").unwrap();
        assert_eq!(code, 200);
        let mut timed = String::new();
        for line in text.lines() {
            timed += line;
            if let Some((series, value)) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))
            {
                timed += " 1000";
                let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
                samples.push((format!("{name}{{job=\"{job}\",{labels}"), value.to_owned()));
            }
            timed += "\n";
        }
        // `check metrics` reads only the older text format.
        let (input, blocks) = (
            fleet.dir().join(format!("{job}.txt")),
            fleet.dir().join(format!("{job}-blocks")),
        );
        fs::write(&input, timed).unwrap();
        ask_promtool(
            &["tsdb", "create-blocks-from", "openmetrics"],
            &[&input, &blocks],
        );
    }
    samples
}

fn check_metrics(fleet: &Fleet) {
    let samples = scrape(fleet);
    let shapes: BTreeSet<_> = samples.iter().map(|(series, _)| shape(series)).collect();
    let served: BTreeSet<String> = shapes.iter().map(|(name, _)| name.to_string()).collect();
    assert_eq!(words(&manual(), "pennant_"), served);
    for name in ["alerts.yaml", "dashboard.json"] {
        let named = words(&read(name), "pennant_");
        assert!(
            !named.is_empty() && named.is_subset(&served),
            "{name}: {named:?}"
        );
    }
    let tests = read("alerts.test.yaml");
    let invented: Vec<&str> = tests
        .split('\'')
        .filter(|part| part.starts_with("pennant_"))
        .collect();
    assert!(!invented.is_empty());
    for series in invented {
        assert!(
            shapes.contains(&shape(series)),
            "no real series is like {series}"
        );
    }

    // Every query of the dashboard must match something in the scraped samples.
    let dashboard: Value = read("dashboard.json").parse().unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array());
    let finds = |target: &Value| {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "5m");
        json!({"expr": format!("count({query}) > bool 0"), "eval_time": "5m", "exp_samples": [{"labels": "{}", "value": 1}]})
    };
    let queries: Vec<Value> = targets.flatten().map(finds).collect();
    assert!(!queries.is_empty());
    let input: Vec<Value> = (samples.iter())
        .map(|(series, value)| json!({"series": series, "values": format!("{value}x5")}))
        .collect();
    let test =
        json!({"tests": [{"interval": "1m", "input_series": input, "promql_expr_test": queries}]});
    let path = fleet.dir().join("dashboard.test.yaml");
    fs::write(&path, test.to_string()).unwrap();
    ask_promtool(&["test", "rules"], &[&path]);
}

#[test]
fn health_checks_rules_and_dashboard_fit_a_real_hub_and_agent() {
    let options = Options {
        cluster_controllers: Controllers::Off,
        ..Options::default()
    };
    let fleet = Fleet::start_with(&["edge-1"], options).unwrap();
    check_health(&fleet);
    check_metrics(&fleet);
}
