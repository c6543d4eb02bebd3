//! Reads an API server's audit log, which records the requests of the hub and the agents.

use std::{
    collections::HashMap,
    fs,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::User;

/// One request from the audit log. A text field that does not apply to the request is empty.
#[derive(Clone, Debug, Default)]
pub struct AuditEvent {
    pub user: String,
    pub impersonated_user: Option<String>,
    /// Kubernetes' verb, such as `list` or `watch`. A server-side apply is a `patch`.
    pub verb: String,
    pub uri: String,
    pub api_group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    /// The HTTP status code. It is `None` until the response starts.
    pub code: Option<u16>,
    pub received: Timestamp,
    /// `None` while the request is in flight, and for ever if the server died during the request.
    pub completed: Option<Timestamp>,
    /// The request and response bodies are null unless [`crate::Options::audit_rules`] logs them.
    pub request: Value,
    pub response: Value,
}

impl AuditEvent {
    /// Whether the request asks for a change, even a refused one. A dry run is not a write.
    pub fn is_write(&self) -> bool {
        let verbs = ["create", "update", "patch", "delete", "deletecollection"];
        verbs.contains(&self.verb.as_str()) && !self.uri.contains("dryRun=All")
    }
}

/// Returns an audit policy that logs every stage, so a request shows before it takes effect.
pub(crate) fn policy(first_rules: &[Value]) -> Value {
    let usual = json!({"level": "Metadata", "users": [User::Hub.name(), User::Agent.name()]});
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": ([first_rules, &[usual]].concat()),
    })
}

/// Returns each request after `offset` at its latest stage, oldest first, and advances `offset`.
pub(crate) fn read(path: &Path, offset: &mut u64) -> Result<Vec<AuditEvent>> {
    let mut file = fs::File::open(path).with_context(|| format!("reading {}", path.display()))?;
    let mut log = Vec::new();
    file.seek(SeekFrom::Start(*offset))?;
    file.read_to_end(&mut log)?;
    let mut requests = HashMap::new();
    // A last line with no newline is still being written.
    let lines = log.split_inclusive(|byte| *byte == b'\n');
    for line in lines.filter(|line| line.ends_with(b"\n")) {
        let (id, event) =
            parse(line).with_context(|| format!("audit line {}", String::from_utf8_lossy(line)))?;
        requests.insert(id, event);
        *offset += line.len() as u64;
    }
    let mut events: Vec<_> = requests.into_values().collect();
    events.sort_by_key(|event| event.received);
    Ok(events)
}

/// Drops a last line that SIGKILL cut short, since the next server would append to that line.
pub(crate) fn trim(path: &Path) -> Result<()> {
    let log = fs::read(path)?;
    let whole = log.iter().rposition(|byte| *byte == b'\n');
    let file = fs::File::options().write(true).open(path)?;
    Ok(file.set_len(whole.map_or(0, |end| end as u64 + 1))?)
}

fn parse(line: &[u8]) -> Result<(String, AuditEvent)> {
    let mut entry: Value = serde_json::from_slice(line)?;
    let [request, response] = ["requestObject", "responseObject"].map(|key| entry[key].take());
    let optional = |pointer| entry.pointer(pointer)?.as_str().map(str::to_owned);
    let text = |pointer| optional(pointer).unwrap_or_default();
    let finished = matches!(entry["stage"].as_str(), Some("ResponseComplete" | "Panic"));
    let code = entry["responseStatus"]["code"].as_u64();
    let event = AuditEvent {
        user: text("/user/username"),
        impersonated_user: optional("/impersonatedUser/username"),
        verb: text("/verb"),
        uri: text("/requestURI"),
        api_group: text("/objectRef/apiGroup"),
        resource: text("/objectRef/resource"),
        subresource: text("/objectRef/subresource"),
        namespace: text("/objectRef/namespace"),
        name: text("/objectRef/name"),
        code: code.map(u16::try_from).transpose()?,
        received: text("/requestReceivedTimestamp").parse()?,
        completed: finished
            .then(|| text("/stageTimestamp").parse())
            .transpose()?,
        request,
        response,
    };
    Ok((text("/auditID"), event))
}
