//! The least that a rollout takes: one spec write and one status write for each cluster.

use anyhow::{Context, Result};
use pennant_api::{Side, digest::Digest};
use pennant_lab::wait;
use pennant_runtime::{client::Request, paths};
use serde_json::{Value, json};

use crate::{
    figures::time,
    load::{self, Direct, by_clients, by_threads},
    simulated::{Simulated, cluster},
};

/// The API group of a copy of the ManifestWork CRD. The hub ignores the objects of that copy.
const GROUP: &str = "copy.example.com";

/// A copy of the work `a` in each cluster's namespace.
pub struct Baseline {
    size: usize,
    pub work: Value,
}

fn collection(n: usize) -> String {
    format!("/apis/{GROUP}/v1/namespaces/{}/manifestworks", cluster(n))
}

impl Baseline {
    pub fn create(bench: &Simulated) -> Result<Self> {
        let is_works = |crd: &Value| crd["spec"]["names"]["kind"] == "ManifestWork";
        let mut crd = Side::Hub
            .crds()
            .into_iter()
            .find(is_works)
            .context("no CRD")?;
        (crd["metadata"]["name"], crd["spec"]["group"]) =
            (json!(format!("manifestworks.{GROUP}")), json!(GROUP));
        let api = &bench.fleet.hub_api;
        api.create(paths::CRDS, &crd)?;
        wait::holds("the copy of the CRD", || {
            Ok(api.get(&collection(0))?.is_some())
        })?;
        let work = api.require(&paths::work_path(&cluster(0), "a"))?;
        let metadata = json!({"name": "a", "labels": work["metadata"]["labels"], "annotations": work["metadata"]["annotations"]});
        let copy = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ManifestWork", "metadata": metadata, "spec": work["spec"]});
        by_clients(bench.size, |n| {
            bench
                .hub
                .send(Request::create(collection(n), &copy).metadata())
        })?;
        Ok(Self {
            size: bench.size,
            work,
        })
    }

    /// Returns the milliseconds that this many clients take.
    pub fn time(&self, hub: &Direct, clients: usize, generation: usize) -> Result<f64> {
        let text = load::text(1024);
        let (field, value) = match self.work["spec"]["workload"]["manifests"].is_null() {
            true => (
                "contentRefs/0/digest",
                format!("sha256:{}", Digest::of(text.as_bytes())),
            ),
            false => ("manifests/0/data/k", text),
        };
        let change =
            [json!({"op": "replace", "path": format!("/spec/workload/{field}"), "value": value})];
        let mut report = [json!({"op": "add", "path": "/status", "value": self.work["status"]})];
        report[0]["value"]["observedGeneration"] = json!(generation);
        time(|| {
            by_threads(clients, self.size, |n| {
                let path = format!("{}/a", collection(n));
                hub.send(Request::json_patch(&path, change.clone()).metadata())?;
                hub.send(Request::json_patch(format!("{path}/status"), report.clone()).metadata())
            })
        })
    }
}
