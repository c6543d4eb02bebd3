//! Requests to a control plane as `admin`, on JSON values and plain URL paths.

use std::{fmt, net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use http::{Method, Request, header::CONTENT_TYPE};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{ControlPlane, block_on, command, credentials::Credentials};

const DEADLINE: Duration = Duration::from_secs(60);

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

/// An error response from the API server. Get it from an error with `error.downcast_ref()`.
#[derive(Debug)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for ApiError {}

/// Returns the entry of the object's `status.conditions` whose type is `kind`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|entry| entry["type"] == kind)
}

pub(super) fn client(server: SocketAddr, credentials: Credentials) -> Result<kube::Client> {
    // The kubeconfig is not loaded, since kube would then also use the environment's proxy.
    let mut config = kube::Config::new(format!("https://{server}").parse()?);
    config.root_cert = Some(vec![credentials.ca_der]);
    config.auth_info.token = Some(credentials.admin_token.into());
    block_on(async { Ok(config.try_into()?) })
}

impl ControlPlane {
    /// Reads an object or a list. `None` means 404.
    pub fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.request(Method::GET, path, JSON, None) {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError { code: 404, .. })) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Like [`Self::get`], but a missing object is an error.
    pub fn require(&self, path: &str) -> Result<Value> {
        self.get(path)?
            .with_context(|| format!("{path} does not exist on {}", self.name()))
    }

    /// Returns the objects in a collection. A missing collection is an error.
    pub fn items(&self, collection_path: &str) -> Result<Vec<Value>> {
        let list = self.require(collection_path)?;
        let kind = list["kind"].as_str().unwrap_or_default();
        ensure!(kind.ends_with("List"), "{collection_path} is not a list");
        // Kubernetes 1.30 leaves the items out of an empty list of some kinds.
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    /// Returns the status of a Job that has just finished, in a form that this API server accepts.
    pub fn finished_job_status(&self, succeeded: bool) -> Result<Value> {
        let now = format!("{:.0}", Timestamp::now());
        let entry = |kind: &str, reason: &str| json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": now});
        if !succeeded {
            let conditions =
                ["FailureTarget", "Failed"].map(|kind| entry(kind, "BackoffLimitExceeded"));
            return Ok(json!({"startTime": now, "failed": 1, "conditions": conditions}));
        }
        let mut conditions = Vec::new();
        // Kubernetes 1.30 refuses this condition, and later versions need it.
        if self.require("/version")?["minor"] != "30" {
            conditions.push(entry("SuccessCriteriaMet", "CompletionsReached"));
        }
        conditions.push(entry("Complete", "CompletionsReached"));
        let status = json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
        Ok(status)
    }

    /// Creates an object, under the field manager of `kubectl create`.
    pub fn create(&self, collection_path: &str, object: &Value) -> Result<Value> {
        let path = managed_by("kubectl-create", collection_path);
        self.request(Method::POST, &path, JSON, Some(object))
    }

    /// Makes a hand edit, under the field manager of `kubectl patch --type merge`.
    pub fn merge_patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.merge_patch_as("kubectl-patch", path, patch)
    }

    /// Makes a hand edit, under the field manager of `kubectl patch --type json`.
    pub fn json_patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let path = managed_by("kubectl-patch", path);
        self.request(Method::PATCH, &path, JSON_PATCH, Some(patch))
    }

    /// Sends a merge patch under the given field manager.
    pub fn merge_patch_as(&self, manager: &str, path: &str, patch: &Value) -> Result<Value> {
        let path = managed_by(manager, path);
        self.request(Method::PATCH, &path, MERGE_PATCH, Some(patch))
    }

    /// Sends a server-side apply without force, so a conflict with another manager is an error.
    pub fn apply_unforced(&self, manager: &str, path: &str, object: &Value) -> Result<Value> {
        self.request(
            Method::PATCH,
            &managed_by(manager, path),
            APPLY,
            Some(object),
        )
    }

    /// Sends a forced server-side apply under the given field manager.
    pub fn apply_as(&self, manager: &str, path: &str, object: &Value) -> Result<Value> {
        let path = managed_by(manager, path) + "&force=true";
        self.request(Method::PATCH, &path, APPLY, Some(object))
    }

    /// Deletes an object, and does not wait for finalizers. A missing object is an error.
    pub fn delete(&self, path: &str) -> Result<()> {
        self.request(Method::DELETE, path, JSON, None).map(drop)
    }

    /// Runs kubectl and returns its standard output. An error holds its standard error.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.run_kubectl(args, None)
    }

    /// Like [`Self::kubectl`], with `input` as standard input.
    pub fn kubectl_stdin(&self, args: &[&str], input: &str) -> Result<String> {
        self.run_kubectl(args, Some(input))
    }

    /// Returns a kubectl command that is pointed at this control plane.
    pub fn kubectl_command(&self) -> Command {
        let mut command = self.lab.command(&self.tools.kubectl);
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    fn run_kubectl(&self, args: &[&str], input: Option<&str>) -> Result<String> {
        let mut command = self.kubectl_command();
        command.args(args);
        command::run(command, input)
    }

    fn request(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let exchange = async {
            let body = body.map(serde_json::to_vec).transpose()?;
            let request = Request::builder()
                .method(&method)
                .uri(path)
                .header(CONTENT_TYPE, content_type)
                .body(body.unwrap_or_default().into())?;
            let response = self.client.send(request).await?;
            let status = response.status();
            let bytes = response.into_body().collect_bytes().await?;
            // Some paths, such as /readyz, answer in plain text.
            let text = || String::from_utf8_lossy(&bytes).into_owned();
            let value: Value = serde_json::from_slice(&bytes).unwrap_or_else(|_| text().into());
            if status.is_success() {
                return Ok(value);
            }
            Err(anyhow::Error::new(ApiError {
                code: status.as_u16(),
                message: value["message"].as_str().map_or_else(text, str::to_owned),
            }))
        };
        block_on(async { tokio::time::timeout(DEADLINE, exchange).await? })
            .with_context(|| format!("{method} {path} on {}", self.name()))
    }
}

fn managed_by(manager: &str, path: &str) -> String {
    let separator = if path.contains('?') { '&' } else { '?' };
    format!("{path}{separator}fieldManager={manager}")
}
