//! Finds out whether a server's Deployment has rolled out, and if not, why.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::AsyncReadExt;
use pennant_api::text::clip_error;
use pennant_runtime::{client::Request, paths::escape};
use serde_json::Value;

use super::{installation::Installation, objects};
use crate::ops::json::items;

const MESSAGE_BYTES: usize = 600;
const LOG_TIME: Duration = Duration::from_secs(5);

pub fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

/// Returns what keeps the Deployment from being rolled out, if anything.
pub async fn problem(server: &Installation, deployment: &Value) -> Result<Option<String>> {
    let Some(count) = unfinished(deployment) else {
        return Ok(None);
    };
    let collection = server.collection("api/v1", "pods");
    let selector = format!("{}={}", objects::NAME_LABEL, server.name());
    let mut pods: Vec<Value> =
        (server.list(Request::get(&collection).query("labelSelector", &selector))).await?;
    pods.retain(|pod| {
        pod["metadata"]["labels"][pennant_api::names::TRIAL_LABEL].is_null()
            && pod["metadata"]["deletionTimestamp"].is_null()
            && lacks(pod, "Ready").is_some()
    });

    let refused = items(&deployment["status"]["conditions"])
        .find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True");
    let mut cause = refused.map(message).or_else(|| pods.iter().find_map(cause));
    if cause.is_none()
        && let Some(name) = pods.iter().find_map(|pod| pod["metadata"]["name"].as_str())
    {
        cause = last_log_message(server, &format!("{collection}/{}/log", escape(name))).await;
    }
    let (name, namespace) = (server.name(), &server.namespace);
    Ok(Some(match cause {
        Some(cause) => format!("{name} has {count}: {}", clip_error(&cause, MESSAGE_BYTES)),
        None => {
            format!("{name} has {count}; see `kubectl -n {namespace} describe pods -l {selector}`")
        }
    }))
}

fn unfinished(deployment: &Value) -> Option<String> {
    let number = |value: &Value| value.as_i64().unwrap_or_default();
    let wanted = number(&deployment["spec"]["replicas"]);
    let status = &deployment["status"];
    let seen =
        number(&status["observedGeneration"]) >= number(&deployment["metadata"]["generation"]);
    let [all, updated, available] =
        ["replicas", "updatedReplicas", "availableReplicas"].map(|field| number(&status[field]));
    // `availableReplicas` includes old pods, so subtract them.
    let ready = if seen {
        (available - (all - updated)).max(0)
    } else {
        0
    };
    (!seen || all > updated || ready < wanted)
        .then(|| format!("{ready} of {wanted} new pods ready"))
}

/// Returns the pod's condition of this type unless it is true. A missing one is null.
fn lacks<'a>(pod: &'a Value, kind: &str) -> Option<&'a Value> {
    match items(&pod["status"]["conditions"]).find(|it| it["type"] == kind) {
        Some(found) => (found["status"] != "True").then_some(found),
        None => Some(&Value::Null),
    }
}

fn message(holder: &Value) -> String {
    holder["message"].as_str().unwrap_or_default().to_owned()
}

fn cause(pod: &Value) -> Option<String> {
    let status = &pod["status"]["containerStatuses"][0];
    let waiting = &status["state"]["waiting"];
    let ends = [
        &status["state"]["terminated"],
        &status["lastState"]["terminated"],
    ];
    let end = ends.into_iter().find(|end| end.is_object());
    match (waiting["reason"].as_str(), end) {
        (Some(reason), _) if reason.contains("Image") => Some(format!(
            "the node cannot pull {}; check the image's name and its pull secret",
            status["image"].as_str().unwrap_or("the image")
        )),
        (_, Some(end)) => Some(format!(
            "it exited: {}",
            last_line(&message(end))
                .as_deref()
                .or(end["reason"].as_str())
                .unwrap_or("Error")
        )),
        _ if waiting["message"].is_string() => Some(message(waiting)),
        _ => (lacks(pod, "PodScheduled").filter(|it| it["message"].is_string()))
            .map(|it| format!("no node takes it: {}", message(it))),
    }
}

/// Returns the message of the last line in a server's log.
fn last_line(log: &str) -> Option<String> {
    let line = log.lines().rfind(|line| !line.trim().is_empty())?;
    Some(serde_json::from_str(line).map_or_else(|_| line.to_owned(), |entry| message(&entry)))
}

/// Reads the log, which is the only place where a running pod says why it is not ready.
async fn last_log_message(server: &Installation, path: &str) -> Option<String> {
    let request = Request::get(path)
        .query("tailLines", "1")
        .query("limitBytes", "4096");
    let reading = async {
        let mut log = String::new();
        let stream = server.api.stream(request).await.ok()?;
        std::pin::pin!(stream).read_to_string(&mut log).await.ok()?;
        Some(format!("it last said: {}", last_line(&log)?))
    };
    tokio::time::timeout(LOG_TIME, reading).await.ok()?
}

pub async fn rollout_problem(server: &Installation) -> Result<Option<String>> {
    let deployment = server.deployment().await?;
    let deployment = deployment.with_context(|| format!("{} was deleted", server.name()))?;
    problem(server, &deployment).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn old_pods_and_an_old_status_do_not_pass_for_a_rollout() {
        let left = |observed, all, updated, available| {
            unfinished(&json!({
                "metadata": {"generation": 2},
                "spec": {"replicas": 2},
                "status": {
                    "observedGeneration": observed, "replicas": all,
                    "updatedReplicas": updated, "availableReplicas": available,
                },
            }))
        };
        assert_eq!(left(2, 2, 2, 2), None);
        assert_eq!(left(1, 2, 2, 2).unwrap(), "0 of 2 new pods ready");
        assert_eq!(left(2, 3, 1, 2).unwrap(), "0 of 2 new pods ready");
        assert_eq!(left(2, 2, 2, 1).unwrap(), "1 of 2 new pods ready");
    }

    #[test]
    fn a_crash_is_reported_with_the_servers_last_log_message() {
        let log = "{\"message\":\"starting\"}\n{\"message\":\"the token expired\"}\n";
        let crashing = json!({"status": {"containerStatuses": [{
            "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off"}},
            "lastState": {"terminated": {"message": log}},
        }]}});
        assert_eq!(cause(&crashing).unwrap(), "it exited: the token expired");
        let unplaced = json!({"type": "PodScheduled", "status": "False", "message": "tainted"});
        let pending = json!({"status": {"conditions": [unplaced]}});
        assert_eq!(cause(&pending).unwrap(), "no node takes it: tainted");
        assert_eq!(cause(&json!({})), None);
    }
}
