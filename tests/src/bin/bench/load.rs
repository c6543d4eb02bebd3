//! The objects that the benchmark sends, and the clients that send them.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use pennant_lab::{ControlPlane, User, block_on, in_parallel};
use pennant_runtime::client::{Client, Request};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};

/// The number of objects in a bundle.
pub const OBJECTS: usize = 10;
pub const CLIENTS: usize = 8;

/// Returns random text, so that compression does not hide its size.
pub fn text(bytes: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), bytes)
}

pub fn map(namespace: &str, name: &str, bytes: usize) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"k": text(bytes)}})
}

pub fn maps_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

pub fn bundle(namespace: &str, name: &str) -> Vec<Value> {
    (0..OBJECTS)
        .map(|n| map(namespace, &format!("{name}-{n}"), 1024))
        .collect()
}

pub fn work(name: &str, manifests: &[Value]) -> Value {
    let spec = json!({"workload": {"manifests": manifests}});
    json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": {"name": name}, "spec": spec})
}

/// A client that is built and audited like Pennant's own, so that baselines bear the same costs.
pub struct Direct(pub Client);

impl Direct {
    pub fn to(api: &ControlPlane, user: User) -> Result<Self> {
        block_on(Client::connect(
            "bench",
            Some(&api.kubeconfig_of(user)),
            None,
        ))
        .map(Self)
    }

    pub fn send(&self, call: Request) -> Result<()> {
        block_on(async { Ok(self.0.run(call).await?) })
    }

    pub fn apply(&self, map: &Value) -> Result<()> {
        let [namespace, name] =
            ["namespace", "name"].map(|it| map["metadata"][it].as_str().unwrap_or_default());
        let call = Request::apply(format!("{}/{name}", maps_path(namespace)), map);
        self.send(call.query("fieldManager", "bench").query("force", "true"))
    }

    pub fn namespace(&self, name: &str) -> Result<()> {
        self.send(Request::create(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": name}}),
        ))
    }
}

/// Runs `job` for each number below `count`, on eight threads.
pub fn by_clients(count: usize, job: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    by_threads(CLIENTS, count, job)
}

pub fn by_threads(
    threads: usize,
    count: usize,
    job: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let client = |_| {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|n| *n < count).try_for_each(&job)
    };
    in_parallel(0..threads, client).map(drop)
}
