//! Ways to see what happens: watches, the audit log and a process's memory.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::Config,
};
use parking_lot::{Condvar, Mutex};
use pennant_lab::{AuditEvent, ControlPlane, Process, User, block_on, condition};
use pennant_runtime::watch::Change;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::load::Direct;

pub const DEADLINE: Duration = Duration::from_mins(15);

/// Objects by name, each with the time at which its latest version arrived.
pub type Objects = HashMap<String, (Value, Instant)>;

/// A watch on one kind. Waiting on a watch adds no polling interval to a measurement.
pub struct Watch {
    seen: Arc<(Mutex<Objects>, Condvar)>,
    task: AbortHandle,
}

impl Watch {
    /// `group` is empty for the core group, and `namespace` for a kind that has none.
    pub fn of(direct: &Direct, group: &str, kind: &str, namespace: &str) -> Result<Self> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api: Api<DynamicObject> = match namespace {
            "" => Api::all_with(direct.0.kube(), &resource),
            _ => Api::namespaced_with(direct.0.kube(), namespace, &resource),
        };
        let seen = Arc::new((Mutex::new(Objects::new()), Condvar::new()));
        let shared = seen.clone();
        let watching = pennant_runtime::watch::run(
            "the benchmark's objects",
            api,
            Config::default(),
            move |change| {
                match change {
                    Change::Present(mut object) => {
                        let (name, now) = (object.name_any(), Instant::now());
                        let mut kept = json!({"generation": object.metadata.generation});
                        for field in ["status", "data"] {
                            kept[field] = object.data[field].take();
                        }
                        shared.0.lock().insert(name, (kept, now));
                    }
                    Change::Deleted(object) => drop(shared.0.lock().remove(&object.name_any())),
                    _ => {}
                }
                shared.1.notify_all();
            },
        );
        let task = block_on(async { Ok(tokio::spawn(watching).abort_handle()) })?;
        Ok(Self { seen, task })
    }

    pub fn until<T>(&self, what: &str, test: impl Fn(&Objects) -> Option<T>) -> Result<T> {
        let (mut all, deadline) = (self.seen.0.lock(), Instant::now() + DEADLINE);
        loop {
            if let Some(found) = test(&all) {
                return Ok(found);
            }
            ensure!(
                !self.seen.1.wait_until(&mut all, deadline).timed_out(),
                "gave up waiting for {what}"
            );
        }
    }

    /// Waits until the named object passes `test`, and returns the time that version arrived.
    pub fn when(&self, name: &str, test: impl Fn(&Value) -> bool) -> Result<Instant> {
        self.until(name, |all| {
            all.get(name)
                .filter(|(it, _)| test(it))
                .map(|(_, time)| *time)
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Whether a condition is True for the object's current generation.
pub fn is(object: &Value, kind: &str) -> bool {
    condition(object, kind).is_some_and(|it| {
        it["status"] == "True" && it["observedGeneration"] == object["generation"]
    })
}

/// Returns a user's requests since a given time, except those for Leases.
pub fn requests(api: &ControlPlane, user: User, since: Timestamp) -> Result<Vec<AuditEvent>> {
    let mut all = api.audit()?;
    all.retain(|it| it.user == user.name() && it.received >= since && it.resource != "leases");
    Ok(all)
}

/// Returns the process's resident memory, in MiB.
pub fn resident(process: &Process) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid()?))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib: f64 = line
        .and_then(|it| it.split_whitespace().next())
        .context("no VmRSS")?
        .parse()?;
    Ok(kib / 1024.0)
}
