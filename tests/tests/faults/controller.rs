//! Plays the missing controllers: it completes and releases hook Jobs, and drains Pipelines.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::Result;
use pennant_lab::{ControlPlane, Fleet};
use serde_json::{Value, json};

use crate::addons::NAMESPACE;

const INTERVAL: Duration = Duration::from_millis(200);

/// Runs the controllers for as long as `test` runs.
pub fn beside(fleet: &Fleet, test: impl FnOnce()) {
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                for member in &fleet.clusters {
                    // Errors are ignored, since an API server may be down. The loop tries again.
                    drop((finish_job(&member.api), drain(&member.api)));
                }
            }
        });
        test();
    });
}

fn finish_job(api: &ControlPlane) -> Result<()> {
    let path = format!("/apis/batch/v1/namespaces/{NAMESPACE}/jobs/db-migrate");
    let job = api.require(&path)?;
    if job["metadata"]["deletionTimestamp"].is_string() {
        let metadata = json!({"uid": job["metadata"]["uid"], "finalizers": null});
        let released = api.merge_patch_as("controller", &path, &json!({"metadata": metadata}));
        return released.map(drop);
    }
    if job["status"]["succeeded"] == 1 {
        return Ok(());
    }
    set_status(api, &path, &job, api.finished_job_status(true)?)
}

fn drain(api: &ControlPlane) -> Result<()> {
    let path =
        format!("/apis/faults.example.com/v1/namespaces/{NAMESPACE}/pipelines/pipeline-main");
    let pipeline = api.require(&path)?;
    let is_paused = pipeline["spec"]["paused"] == true;
    let status = json!({
        "phase": if is_paused { "Drained" } else { "Running" },
        "observedGeneration": pipeline["metadata"]["generation"],
    });
    if pipeline["status"] == status {
        return Ok(());
    }
    set_status(api, &path, &pipeline, status)
}

fn set_status(api: &ControlPlane, path: &str, seen: &Value, status: Value) -> Result<()> {
    let version = &seen["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
    api.merge_patch_as("controller", &format!("{path}/status"), &patch)
        .map(drop)
}
