//! Every write to the test's objects and to the hub's statuses, from the API servers' audit logs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pennant_lab::{AuditEvent, ControlPlane, User};
use serde_json::{Value, json};

use crate::{addons, works};

/// The writes that the checks read are logged with their bodies. Reads would only fill the disk.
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
    /// The writes to each of the test's objects that were not refused, from the start.
    objects: BTreeMap<String, Vec<AuditEvent>>,
    offset: u64,
}

impl History {
    pub fn read_on(&mut self, api: &ControlPlane) {
        self.recent = api.audit_after(&mut self.offset).unwrap();
        self.recent.retain(AuditEvent::is_write);
        let is_refused = |write: &AuditEvent| matches!(write.code, Some(400..499));
        for write in (self.recent.iter()).filter(|it| is_on_object(it) && !is_refused(it)) {
            let writes = self.objects.entry(write.name.clone()).or_default();
            writes.push(write.clone());
        }
    }

    /// The agent's recent writes that took effect.
    pub fn agent_writes(&self) -> impl Iterator<Item = &AuditEvent> {
        (self.recent.iter()).filter(|it| is_agents(it) && is_done(it))
    }

    /// Everyone's writes to an object before `time`, the latest first.
    pub fn before(&self, name: &str, time: Timestamp) -> impl Iterator<Item = &AuditEvent> {
        let all = self.objects.get(name).into_iter().flatten().rev();
        all.filter(move |write| write.received < time)
    }

    /// What the agent had last applied before `time`.
    pub fn applied(&self, name: &str, time: Timestamp) -> Option<&Value> {
        let own = self.before(name, time).filter(|it| is_agents(it));
        own.filter_map(object).next()
    }

    /// Whether the agent had applied an object that passes `test`, at some moment between the two.
    pub fn had(
        &self,
        name: &str,
        (from, to): (Timestamp, Timestamp),
        test: impl Fn(&Value) -> bool,
    ) -> bool {
        for write in self.before(name, to).filter(|it| is_agents(it)) {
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

pub fn is_agents(write: &AuditEvent) -> bool {
    write.user == User::Agent.name()
}

/// A write that is neither done nor refused met a dying client or server, and may have taken effect.
pub fn is_done(write: &AuditEvent) -> bool {
    matches!(write.code, Some(200..300))
}

/// The object as a write left it. The agent often asks for no more than metadata in the answer,
/// and then the manifest that it sent stands in. An apply of nothing only gives up its share.
pub fn object(write: &AuditEvent) -> Option<&Value> {
    let is_whole = |body: &&Value| ["data", "spec"].iter().any(|it| body.get(it).is_some());
    [&write.response, &write.request]
        .into_iter()
        .find(is_whole)
        .filter(|_| write.verb != "delete")
}

/// The status that the hub set with a write.
pub fn status(write: &AuditEvent) -> Option<&Value> {
    let mut operations = write.request.as_array()?.iter();
    let found = operations.find(|it| it["path"] == "/status" && is_done(write));
    found.map(|it| &it["value"])
}

/// The label `revision`, which an Addon's objects carry.
pub fn revision(object: &Value) -> Option<u32> {
    object["metadata"]["labels"]["revision"]
        .as_str()?
        .parse()
        .ok()
}
