//! Installs one chart with Helm on one cluster and with Pennant on another, and compares the two.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    thread,
    time::Duration,
};

use pennant_lab::{ControlPlane, Controllers, helm, in_parallel, run, wait};
use serde_json::Value;

use super::{Addon, fleet, start};
use crate::support::{Work, make_namespace};

const KINDS: [&str; 6] = [
    "v1/configmaps",
    "v1/secrets",
    "apps/v1/deployments",
    "apps/v1/statefulsets",
    "batch/v1/jobs",
    "lifecycle.example.com/v1/credentials",
];
/// A field is ignored if its path has one of these, since the API server, Helm or Pennant adds it.
const NOT_COMPARED: [&str; 12] = [
    "/status/",
    "/managedFields/",
    "/resourceVersion",
    "/creationTimestamp",
    "/generation",
    "uid",
    "pennant.dev",
    "meta.helm.sh",
    "app.kubernetes.io/managed-by",
    "sh.helm.release",
    "kube-root-ca.crt",
    "job-name",
];

/// Every field of every object, by its path.
type Fields = BTreeMap<String, Value>;

/// What one install or upgrade did.
#[derive(Debug, Default)]
pub struct Step {
    /// The hooks and the other Jobs, in the order in which they were created.
    pub runs: Vec<String>,
    /// The fields whose values differ between the two clusters, and whether the step kept each.
    pub generated: BTreeMap<String, bool>,
}

pub struct Comparison {
    pub addon: Addon<'static>,
    pub ours: Work<'static>,
    theirs: Work<'static>,
    before: [Fields; 2],
}

/// Runs `helm` on the work's cluster and in its namespace.
pub fn run_helm(work: &Work, args: &[&str]) -> anyhow::Result<String> {
    let mut command = work.fleet.lab().command(helm().unwrap());
    command
        .env("HOME", work.fleet.dir())
        .env("KUBECONFIG", work.api.kubeconfig());
    command.args(args).args(["--namespace", &work.namespace]);
    run(command, None)
}

impl Comparison {
    pub fn new(name: &str) -> Self {
        static OTHER: LazyLock<ControlPlane> = LazyLock::new(|| {
            let planes = [("twin", Controllers::Housekeeping)];
            ControlPlane::start_all(fleet().lab(), &planes)
                .unwrap()
                .remove(0)
        });
        let (addon, ours) = start(fleet(), name);
        make_namespace(&OTHER, name);
        Self {
            theirs: Work {
                api: &OTHER,
                ..ours.clone()
            },
            addon,
            ours,
            before: Default::default(),
        }
    }

    /// Deploys the chart with these flags through Helm and Pennant, and checks that they agree.
    pub fn step(&mut self, chart: &str, flags: &[&str]) -> Step {
        let works = [&self.ours, &self.theirs];
        let since =
            works.map(|work| work.live(&work.map_path(""))["metadata"]["resourceVersion"].take());
        // Pennant's --set goes on top of the values that the Addon has.
        let upgrade = [
            "upgrade",
            "--install",
            "--reuse-values",
            "--timeout=90s",
            &self.ours.name,
            chart,
        ];
        thread::scope(|scope| {
            let theirs =
                scope.spawn(|| run_helm(&self.theirs, &[&upgrade, flags].concat()).unwrap());
            let ours = scope.spawn(|| {
                self.addon.deploy_chart(chart, flags);
                self.addon.wait_applied();
            });
            let ended = wait::until_within(Duration::from_secs(200), "both to end", || {
                works.into_iter().for_each(finish_hooks);
                Ok((ours.is_finished() && theirs.is_finished()).then_some(()))
            });
            ended.unwrap();
        });

        let [runs, their_runs] = [0, 1].map(|n| runs(works[n], since[n].as_str().unwrap()));
        assert_eq!(runs, their_runs);
        let now = works.map(fields);
        let [paths, their_paths] = now.each_ref().map(|all| BTreeSet::from_iter(all.keys()));
        assert_eq!(
            Vec::from_iter(paths.symmetric_difference(&their_paths)),
            [&""; 0]
        );
        let differing = paths
            .into_iter()
            .filter(|path| now[0][*path] != now[1][*path]);
        let generated = differing.map(|path| {
            let [kept, they_kept] = [0, 1].map(|n| self.before[n].get(path) == now[n].get(path));
            assert_eq!(kept, they_kept, "{path}");
            (path.clone(), kept)
        });
        let generated = generated.collect();
        self.before = now;
        Step { runs, generated }
    }
}

fn list(work: &Work, kind: &str) -> Vec<Value> {
    let found = work
        .api
        .get(&work.at(kind, ""))
        .unwrap()
        .unwrap_or_default();
    found["items"].as_array().cloned().unwrap_or_default()
}

fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}

fn finish_hooks(work: &Work) {
    for job in list(work, "batch/v1/jobs") {
        if is_hook(&job) && job["status"]["succeeded"].is_null() {
            work.finish_job(job["metadata"]["name"].as_str().unwrap(), true);
        }
    }
}

/// Returns the hooks and Jobs created since a resourceVersion. A watch also finds deleted ones.
fn runs(work: &Work, since: &str) -> Vec<String> {
    let served = KINDS
        .into_iter()
        .filter(|kind| work.api.get(&work.at(kind, "")).unwrap().is_some());
    let watches = in_parallel(served, |kind| {
        // The chart's own kind may be newer than `since`, and has no history from then.
        let from = if kind.contains("example.com") {
            "0"
        } else {
            since
        };
        let path = format!(
            "{}?watch=1&timeoutSeconds=2&resourceVersion={from}",
            work.at(kind, "")
        );
        work.api.kubectl(&["get", "--raw", &path])
    });
    let mut made = BTreeMap::new();
    for line in watches.unwrap().concat().lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        let object = &event["object"];
        let text = |at: &str| {
            object
                .pointer(at)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let version: u64 = text("/metadata/resourceVersion").parse().unwrap();
        if event["type"] == "ADDED"
            && version > since.parse().unwrap()
            && (is_hook(object) || object["kind"] == "Job")
        {
            let words = [
                "/kind",
                "/metadata/name",
                "/spec/template/spec/containers/0/image",
            ]
            .map(text);
            made.insert(version, words.join(" ").trim().to_owned());
        }
    }
    made.into_values().collect()
}

fn fields(work: &Work) -> Fields {
    fn walk(value: Value, path: String, fields: &mut Fields) {
        match value {
            Value::Object(map) => map
                .into_iter()
                .for_each(|(name, it)| walk(it, format!("{path}/{name}"), fields)),
            Value::Array(items) => (0..)
                .zip(items)
                .for_each(|(n, it)| walk(it, format!("{path}/{n}"), fields)),
            scalar => drop(fields.insert(path, scalar)),
        }
    }
    let mut fields = Fields::new();
    for (kind, object) in KINDS
        .into_iter()
        .flat_map(|kind| list(work, kind).into_iter().map(move |it| (kind, it)))
    {
        let path = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap());
        walk(object, path, &mut fields);
    }
    fields.retain(|path, _| !NOT_COMPARED.iter().any(|it| path.contains(it)));
    fields
}
