//! Charts behave as they do under Helm. Some of the charts are in `tests/charts`.

mod comparison;
mod crds;
mod limits;
mod lookups;
mod parity;
mod secrecy;
mod stability;

use std::{path::Path, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_lab::{Fleet, wait};
use serde_json::{Value, json};

use super::{Addon, fleet_with};
use crate::support::{Work, make_namespace};

const CLUSTER: &str = "edge-1";

fn fleet() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| fleet_with(&[CLUSTER], &[]));
    &FLEET
}

fn chart(name: &str) -> String {
    format!("{}/charts/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Saves a chart of these files, and returns its folder.
fn save_chart(work: &Work, version: &str, files: &[(&str, &str)]) -> String {
    for (name, text) in files {
        work.save(&format!("chart/{name}"), text);
    }
    let about = work.save(
        "chart/Chart.yaml",
        format!("{{apiVersion: v2, name: own, version: {version}}}"),
    );
    Path::new(&about).parent().unwrap().display().to_string()
}

impl Addon<'_> {
    /// Runs `pennant deploy --chart`, and does not wait.
    fn deploy_chart(&self, chart: &str, flags: &[&str]) {
        let args = ["--chart", chart, "--all-clusters", "-n", &self.name];
        self.pennant("deploy", &[&args, flags].concat()).unwrap();
    }

    /// Waits until the cluster has applied the latest revision. Pods never get Ready in the lab.
    #[track_caller]
    fn wait_applied(&self) {
        self.wait_status(json!({"updated": 1, "failed": 0}));
        self.work(CLUSTER).wait("Applied", "True");
    }

    /// Waits until the hub has checked the render against the cluster's latest APIs, such as `api`.
    #[track_caller]
    fn wait_apis(&self, api: &str) {
        let work = self.work(CLUSTER);
        let followed = wait::holds(api, || {
            let stamp = work.get()["metadata"]["annotations"]["pennant.dev/render"].take();
            let mut parts = stamp.as_str().unwrap().split('.');
            let path = format!(
                "{}/pennant-render-{}",
                crate::support::SECRETS,
                parts.next().unwrap()
            );
            let stored = STANDARD.decode(
                self.fleet.hub_api.require(&path)?["data"]["render"]
                    .as_str()
                    .unwrap(),
            )?;
            let stored: Value =
                serde_json::from_slice(&pennant_proto::blob::decompress(&stored, 1 << 22)?)?;
            Ok(stored["capabilities"].as_str() == parts.next()
                && stored["basis"].to_string().contains(api))
        });
        followed.unwrap_or_else(|error| panic!("{error:#}\n{:#}", self.get()["status"]));
        work.wait("Applied", "True");
    }
}

/// Returns the decoded key `password` of a Secret.
fn password(work: &Work, secret: &str) -> String {
    let encoded = work.live(&work.at("v1/secrets", secret))["data"]["password"].take();
    String::from_utf8(STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

/// Installs a CRD of the group `<name>.example.com` by hand, and returns its API version.
fn install_crd(work: &Work, name: &str) -> String {
    let other = Work {
        namespace: name.into(),
        ..work.clone()
    };
    let (crd, path) = other.crd();
    work.api.apply_as("someone", &path, &crd).unwrap();
    format!("{name}.example.com/v1")
}

/// Returns an Addon and its work on the only cluster, and creates the Addon's namespace there.
fn start<'a>(fleet: &'a Fleet, name: &str) -> (Addon<'a>, Work<'a>) {
    let addon = Addon::on(fleet, name);
    let work = addon.work(CLUSTER);
    make_namespace(work.api, name);
    (addon, work)
}
