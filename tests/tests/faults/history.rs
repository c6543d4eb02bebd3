//! Every write to the test's objects and to the hub's statuses, from the API servers' audit logs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pennant_lab::{AuditEvent, ControlPlane, User};
use serde_json::{Value, json};

use crate::{addons, works};

/// Returns audit rules that log the checked writes with their bodies. Reads would fill the disk.
pub fn audit_rules() -> Vec<Value> {
    let statuses =
        json!([{"group": "pennant.dev", "resources": ["addons/status", "manifestworks/status"]}]);
    vec![
        json!({"level": "None", "verbs": ["get", "list", "watch"]}),
        json!({"level": "None", "resources": [{"resources": ["events"]}, {"group": "coordination.k8s.io"}]}),
        json!({"level": "RequestResponse", "namespaces": [works::NAMESPACE, addons::NAMESPACE]}),
        json!({"level": "RequestResponse", "resources": statuses}),
    ]
}

/// What one API server has logged.
#[derive(Default)]
pub struct History {
    /// The writes since the last check.
    pub recent: Vec<AuditEvent>,
    /// By object name, every write to the test's objects that was not refused.
    objects: BTreeMap<String, Vec<AuditEvent>>,
    offset: u64,
}

impl History {
    pub fn read_recent(&mut self, api: &ControlPlane) {
        self.recent = api.audit_after(&mut self.offset).unwrap();
        self.recent.retain(AuditEvent::is_write);
        let is_refused = |write: &AuditEvent| matches!(write.code, Some(400..499));
        for write in (self.recent.iter()).filter(|it| is_on_object(it) && !is_refused(it)) {
            let writes = self.objects.entry(write.name.clone()).or_default();
            writes.push(write.clone());
        }
    }

    /// Returns the agent's recent writes that took effect.
    pub fn agent_writes(&self) -> impl Iterator<Item = &AuditEvent> {
        (self.recent.iter()).filter(|it| is_by_agent(it) && is_done(it))
    }

    /// Returns everyone's writes to an object before `time`, the latest first.
    pub fn before(&self, name: &str, time: Timestamp) -> impl Iterator<Item = &AuditEvent> {
        let all = self.objects.get(name).into_iter().flatten().rev();
        all.filter(move |write| write.received < time)
    }

    /// Returns the object as the agent had last applied it before `time`.
    pub fn applied(&self, name: &str, time: Timestamp) -> Option<&Value> {
        let own = self.before(name, time).filter(|it| is_by_agent(it));
        own.filter_map(object).next()
    }

    /// Whether the agent's version of the object may have passed `test` between `from` and `to`.
    pub fn had(
        &self,
        name: &str,
        (from, to): (Timestamp, Timestamp),
        test: impl Fn(&Value) -> bool,
    ) -> bool {
        for write in self.before(name, to).filter(|it| is_by_agent(it)) {
            if !is_done(write) || object(write).is_some_and(&test) {
                return true;
            }
            if write.received < from && (object(write).is_some() || write.verb == "delete") {
                break;
            }
        }
        false
    }
}

pub fn is_on_object(write: &AuditEvent) -> bool {
    [works::NAMESPACE, addons::NAMESPACE].contains(&write.namespace.as_str())
}

pub fn is_by_agent(write: &AuditEvent) -> bool {
    write.user == User::Agent.name()
}

/// Whether a write succeeded. A write that a crash interrupted may have taken effect all the same.
pub fn is_done(write: &AuditEvent) -> bool {
    matches!(write.code, Some(200..300))
}

/// Returns the object as a write left it. If the response has only metadata, as the agent often
/// asks, this uses the request. An empty apply only releases the agent's fields, and gives `None`.
pub fn object(write: &AuditEvent) -> Option<&Value> {
    let is_whole = |body: &&Value| ["data", "spec"].iter().any(|it| body.get(it).is_some());
    [&write.response, &write.request]
        .into_iter()
        .find(is_whole)
        .filter(|_| write.verb != "delete")
}

/// Returns the status that a successful write by the hub set.
pub fn status(write: &AuditEvent) -> Option<&Value> {
    let mut operations = write.request.as_array()?.iter();
    let found = operations.find(|it| it["path"] == "/status" && is_done(write));
    found.map(|it| &it["value"])
}

/// Returns the label `revision`, which an Addon's objects carry.
pub fn revision(object: &Value) -> Option<u32> {
    object["metadata"]["labels"]["revision"]
        .as_str()?
        .parse()
        .ok()
}
