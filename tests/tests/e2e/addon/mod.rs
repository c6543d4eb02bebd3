//! Addons. Each test selects clusters by a label of its own, so most share one fleet.

mod charts;
mod command;
mod failover;
mod fetched;
mod guards;
mod helm;
mod large_fleets;
mod losses;
mod mirrors;
mod pausing;
pub mod repository;
mod rollouts;
mod schedule;
mod screens;
mod selecting;
mod sources;
mod storage;
mod teams;
mod values;

use std::sync::LazyLock;

use pennant_lab::{Fleet, Options, helm, kustomize, wait};
use serde_json::{Value, json};

use crate::support::{SECRETS, Work, annotate, cluster_path, manifest, wait_condition, with};

const CLUSTERS: [&str; 3] = ["canary", "east", "west"];
const HUB: &str = "pennant-system";

fn fleet_with(clusters: &[&str], hub_args: &[&str]) -> Fleet {
    let mut hub_args: Vec<String> = hub_args.iter().map(ToString::to_string).collect();
    if !hub_args.iter().any(|arg| arg.starts_with("--helm")) {
        hub_args.push(format!("--helm={}", helm().unwrap().display()));
    }
    hub_args.push(format!("--kustomize={}", kustomize().unwrap().display()));
    Fleet::start_with(
        clusters,
        Options {
            hub_args,
            ..Options::default()
        },
    )
    .unwrap()
}

fn shared() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| fleet_with(&CLUSTERS, &[]));
    &FLEET
}

/// A handle for an Addon, whose objects go into the namespace of the same name.
struct Addon<'a> {
    fleet: &'a Fleet,
    name: String,
}

impl Addon<'static> {
    fn new(name: &str) -> Self {
        Addon::on(shared(), name)
    }
}

impl<'a> Addon<'a> {
    /// Gives every cluster the label that the Addon selects. `apply` creates the Addon itself.
    fn on(fleet: &'a Fleet, name: &str) -> Self {
        let addon = Self {
            fleet,
            name: name.into(),
        };
        fleet
            .clusters
            .iter()
            .for_each(|member| addon.label(&member.name, true));
        addon
    }

    fn label(&self, cluster: &str, selected: bool) {
        let labels = json!({&self.name: selected.then_some("yes")});
        self.fleet
            .hub_api
            .merge_patch(
                &cluster_path(cluster),
                &json!({"metadata": {"labels": labels}}),
            )
            .unwrap();
    }

    fn path(&self) -> String {
        format!("/apis/pennant.dev/v1/addons/{}", self.name)
    }

    fn get(&self) -> Value {
        self.fleet.hub_api.require(&self.path()).unwrap()
    }

    /// Applies the Addon. `spec` is merged over a base that selects the labelled clusters, names
    /// the namespace and allows any removal.
    fn apply(&self, spec: Value) {
        let spec = with(
            json!({"clusterSelector": {"matchLabels": {&self.name: "yes"}}, "namespace": self.name, "removalLimit": "100%"}),
            spec,
        );
        self.fleet
            .hub_api
            .apply_as(
                "test",
                &self.path(),
                &manifest("pennant.dev/v1", "Addon", &self.name, json!({"spec": spec})),
            )
            .unwrap();
    }

    fn deliver(&self, spec: Value) {
        self.apply(spec);
        self.wait("Ready", "Ready");
    }

    fn patch(&self, spec: Value) {
        self.fleet
            .hub_api
            .merge_patch(&self.path(), &json!({"spec": spec}))
            .unwrap();
    }

    fn annotate(&self, annotations: Value) {
        annotate(&self.fleet.hub_api, &self.path(), annotations);
    }

    /// Waits until a condition of the current generation has this reason, and returns its message.
    #[track_caller]
    fn wait(&self, kind: &str, reason: &str) -> String {
        let found = wait_condition(&self.fleet.hub_api, &self.path(), kind, &|found| {
            found["reason"] == reason
        });
        found.unwrap_or_else(|error| {
            panic!(
                "{error:#}: {reason}\n{:#}\n{}",
                self.get()["status"],
                self.fleet.hub.log_tail()
            )
        })
    }

    #[track_caller]
    fn wait_status(&self, expected: Value) {
        let reached = wait::holds(&format!("the status {expected}"), || {
            let addon = self.get();
            Ok(
                addon["status"]["observedGeneration"] == addon["metadata"]["generation"]
                    && with(addon["status"].clone(), expected.clone()) == addon["status"],
            )
        });
        reached.unwrap_or_else(|error| panic!("{error:#}\n{:#}", self.get()["status"]));
    }

    fn work(&self, cluster: &str) -> Work<'a> {
        let member = self.fleet.cluster(cluster).unwrap();
        Work {
            fleet: self.fleet,
            member,
            api: &member.api,
            name: self.name.clone(),
            namespace: self.name.clone(),
        }
    }

    fn works(&self) -> impl Iterator<Item = Work<'a>> {
        self.fleet
            .clusters
            .iter()
            .map(|member| self.work(&member.name))
    }

    /// Returns the key `k` of the ConfigMap `a` on each cluster, or `-`, joined by spaces.
    fn values(&self) -> String {
        self.works()
            .map(|work| work.data("a")["k"].as_str().unwrap_or("-").to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    fn wait_values(&self, expected: &str) {
        wait::holds(expected, || Ok(self.values() == expected)).unwrap_or_else(|error| {
            panic!(
                "{error:#}; it is {}\n{:#}",
                self.values(),
                self.get()["status"]
            )
        });
    }

    fn generations(&self) -> Vec<Value> {
        self.works()
            .map(|work| work.get()["metadata"]["generation"].clone())
            .collect()
    }

    fn delete(&self) {
        self.fleet.hub_api.delete(&self.path()).unwrap();
        self.wait_gone();
    }

    fn wait_gone(&self) {
        let gone = wait::holds("the Addon to go", || {
            Ok(self.fleet.hub_api.get(&self.path())?.is_none())
        });
        gone.unwrap_or_else(|error| panic!("{error:#}\n{:#}", self.get()["status"]));
    }

    /// Runs `pennant COMMAND... <addon> ARGS`.
    fn pennant(&self, command: &str, args: &[&str]) -> anyhow::Result<String> {
        self.fleet
            .pennant(&[&Vec::from_iter(command.split(' '))[..], &[&self.name], args].concat())
    }
}

/// Returns a spec with one ConfigMap, `a`, whose key `k` has this value.
fn map(value: &str) -> Value {
    json!({"source": {"manifests": [manifest("v1", "ConfigMap", "a", json!({"data": {"k": value}}))]}})
}

/// Like [`map`], but the source is a template, so `value` may have template tags.
fn template(value: &str) -> Value {
    json!({"source": {"template": format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  k: \"{value}\"")}})
}

fn named(cluster: &str) -> Value {
    json!({"matchLabels": {"pennant.dev/name": cluster}})
}

/// Adds a first stage with the cluster `canary` to the spec.
fn staged(spec: Value, soak: &str, rollout: Value) -> Value {
    let stages =
        json!({"stages": [{"name": "canary", "clusterSelector": named("canary"), "soak": soak}]});
    with(spec, json!({"rollout": with(stages, rollout)}))
}

/// Applies a Secret or a ConfigMap on the hub.
fn store(fleet: &Fleet, kind: &str, namespace: &str, name: &str, data: Value) {
    let field = if kind == "Secret" {
        "stringData"
    } else {
        "data"
    };
    let path = format!(
        "/api/v1/namespaces/{namespace}/{}s/{name}",
        kind.to_lowercase()
    );
    let object = manifest("v1", kind, name, json!({field: data}));
    fleet.hub_api.apply_as("test", &path, &object).unwrap();
}

/// Returns the path of the first stored content that a work's spec refers to.
fn content_path(spec: &Value) -> String {
    let digest = spec["workload"]["contentRefs"][0]["digest"]
        .as_str()
        .unwrap();
    format!(
        "{SECRETS}/{}",
        digest.replace("sha256:", "pennant-content-")
    )
}
