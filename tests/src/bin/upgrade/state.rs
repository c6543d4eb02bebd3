//! Creates the state that must survive the upgrade, with the last release's CLI and CRDs.

use std::fs;

use anyhow::{Result, ensure};
use pennant_lab::{condition, wait};
use serde_json::{Value, json};

use crate::installation::{Agent, Installation};

/// The namespace of every applied object that must survive the upgrade.
pub const NAMESPACE: &str = "apps";
/// The clusters that every Addon selects. The hand-written works and the pauses are on the first.
pub const CLUSTERS: [&str; 2] = [CANARY, LAST_STAGE];
pub const CANARY: &str = Agent::CANARY.cluster;
pub const LAST_STAGE: &str = Agent::LAST_STAGE.cluster;

// Each of these Addons and works has a ConfigMap of its own name.

/// Two Addons of the chart in `tests/charts/upgrade`. Only the second ever gets another revision.
pub const CHART: &str = "db";
pub const REVISED_CHART: &str = "cache";
/// A work and an Addon that stay paused. Their ConfigMaps have the hand edits of [`edited`].
pub const PAUSED_WORK: &str = "paused-work";
pub const PAUSED_ADDON: &str = "paused-addon";
/// A work and an Addon that have the same edits as kept patches. The work is on the named instance.
pub const PATCHED_WORK: &str = "patched-work";
pub const PATCHED_ADDON: &str = "patched-addon";
/// An Addon whose second revision is soaking on the canary.
pub const ROLLOUT: &str = "web";
/// A work with a Deployment, a Service, and objects that go into stored content.
pub const WORKLOAD: &str = "app";

pub const BACKUP: &str = "hub.backup";

const SELECTOR: &str = "--selector env=prod";

pub fn create(it: &Installation) -> Result<()> {
    for cluster in CLUSTERS {
        (it.cluster(cluster)?).kubectl(&["create", "namespace", NAMESPACE])?;
        (it.hub()).kubectl(&["label", "managedcluster", cluster, "env=prod"])?;
    }
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/upgrade");
    for name in [CHART, REVISED_CHART] {
        let line = format!("deploy {name} {SELECTOR} -n {NAMESPACE} --wait");
        it.pennant_with(&line, &["--chart", chart])?;
    }
    deploy_workload(it)?;
    for (name, target) in [
        (PAUSED_WORK, format!("--cluster {CANARY}")),
        (PAUSED_ADDON, SELECTOR.into()),
        (PATCHED_WORK, format!("--cluster {CANARY} --instance b")),
        (PATCHED_ADDON, SELECTOR.into()),
    ] {
        let data = json!({"level": "info", "dropped": "yes"});
        deploy(it, name, &[map(name, data)], &format!("{target} --wait"))?;
        it.pennant(&format!("pause {name} --cluster {CANARY} --reason leak"))?;
        let mut edits = edited();
        edits["dropped"] = Value::Null;
        (it.cluster(CANARY)?).merge_patch(&map_path(name), &json!({"data": edits}))?;
        wait_condition(it, CANARY, name, "Drifted", "True")?;
    }
    for name in [PATCHED_WORK, PATCHED_ADDON] {
        resume_and_keep(it, name)?;
    }
    begin_rollout(it)?;
    it.pennant(&format!("backup {BACKUP} --allow-paused"))?;
    Ok(())
}

/// The data of a ConfigMap after one key was changed, one added and one removed by hand.
pub fn edited() -> Value {
    json!({"level": "debug", "added": "by hand"})
}

pub fn resume_and_keep(it: &Installation, name: &str) -> Result<()> {
    it.pennant(&format!("resume {name} --cluster {CANARY} --keep"))?;
    for (kind, status) in [("Paused", "False"), ("Drifted", "False"), ("Ready", "True")] {
        wait_condition(it, CANARY, name, kind, status)?;
    }
    Ok(())
}

fn deploy_workload(it: &Installation) -> Result<()> {
    let labels = json!({"app": WORKLOAD});
    let container = json!({"name": "app", "image": "app:1", "ports": [{"containerPort": 80}]});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let metadata = json!({"name": WORKLOAD, "namespace": NAMESPACE});
    let objects = [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
            "spec": {"selector": {"matchLabels": labels}, "template": pod}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata,
            "spec": {"selector": labels, "ports": [{"port": 80}]}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata,
            "stringData": {"key": "hunter2"}}),
        map(WORKLOAD, json!({"large": "x".repeat(40_000)})),
    ];
    deploy(it, WORKLOAD, &objects, &format!("--cluster {CANARY}"))?;
    wait_condition(it, CANARY, WORKLOAD, "Applied", "True")?;
    // The lab has no nodes, so the test writes the status that a running Deployment has.
    let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1,
        "readyReplicas": 1, "availableReplicas": 1,
        "conditions": [{"type": "Available", "status": "True"}]});
    let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{WORKLOAD}/status");
    (it.cluster(CANARY)?).merge_patch(&path, &json!({"status": status}))?;
    wait_condition(it, CANARY, WORKLOAD, "Ready", "True")
}

fn begin_rollout(it: &Installation) -> Result<()> {
    let version = |number| [map(ROLLOUT, json!({"version": number}))];
    deploy(it, ROLLOUT, &version("1"), &format!("{SELECTOR} --wait"))?;
    let canary = json!({"name": "canary", "soak": "1h",
        "clusterSelector": {"matchLabels": {"pennant.dev/name": CANARY}}});
    let stages = json!({"spec": {"rollout": {"stages": [canary]}}});
    it.hub().merge_patch(&addon_path(ROLLOUT), &stages)?;
    deploy(it, ROLLOUT, &version("2"), SELECTOR)?;
    wait::holds("the canary to soak", || {
        let addon = it.hub().require(&addon_path(ROLLOUT))?;
        let soaks = condition(&addon, "Reconciling").is_some_and(|it| it["reason"] == "Soaking");
        Ok(soaks && addon["status"]["revision"] == 2)
    })
}

pub fn deploy(it: &Installation, name: &str, objects: &[Value], flags: &str) -> Result<()> {
    let documents = objects.iter().map(|object| format!("---\n{object}\n"));
    let file = it.fleet.dir().join("manifests.yaml");
    fs::write(file, String::from_iter(documents))?;
    it.pennant(&format!("deploy {name} -f manifests.yaml {flags}"))?;
    Ok(())
}

/// Waits until a work has this condition for its latest generation.
pub fn wait_condition(
    it: &Installation,
    cluster: &str,
    work: &str,
    kind: &str,
    status: &str,
) -> Result<()> {
    wait::holds(&format!("{kind}={status} on {cluster}/{work}"), || {
        let work = it.hub().require(&work_path(cluster, work))?;
        let holds = condition(&work, kind).is_some_and(|it| {
            it["status"] == status && it["observedGeneration"] == work["metadata"]["generation"]
        });
        ensure!(holds, "its status is {}", work["status"]);
        Ok(true)
    })
}

fn map(name: &str, data: Value) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

pub fn map_path(name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{name}")
}

pub fn secret_path(name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/secrets/{name}")
}

pub fn work_path(cluster: &str, name: &str) -> String {
    format!("/apis/pennant.dev/v1/namespaces/{cluster}/manifestworks/{name}")
}

pub fn addon_path(name: &str) -> String {
    format!("/apis/pennant.dev/v1/addons/{name}")
}
