//! An agent with no cluster, for the benchmark. It uses the real hub connector, order parsing and
//! report format. Whatever it is sent counts as applied and healthy at once.

use std::{path::PathBuf, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use pennant_api::instance::Instance;
use pennant_proto::{blob, dial::HubUrl, v1::Apis};
use pennant_runtime::{client, request};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    counters::Counters,
    hub_client::{
        HubConnector,
        identity::{IdentityStore, SecretData},
    },
    reconcile::status::{self, ObjectResult, ObjectState, WorkResult},
    registry::{Report, WorkRegistry},
};

/// Stores nothing, since the hub connector keeps the identity in memory while it runs.
struct NoStore;

impl IdentityStore for NoStore {
    fn load(&self) -> BoxFuture<'_, Result<SecretData, client::Error>> {
        std::future::ready(Ok(SecretData::new())).boxed()
    }

    fn store<'a>(&'a self, _: &'a SecretData) -> BoxFuture<'a, Result<(), client::Error>> {
        std::future::ready(Ok(())).boxed()
    }
}

/// `apis` has a line for each API that the cluster serves. Calls `on_order` for each order. Returns only if the agent cannot enrol.
pub async fn run(
    address: HubUrl,
    token_file: PathBuf,
    apis: Arc<str>,
    on_order: Arc<dyn Fn() + Send + Sync>,
) -> String {
    let instance = Instance::default();
    let (registry, mut new_works) = WorkRegistry::new(instance.clone());
    let (_sender, apis) = watch::channel(Some(Apis {
        kubernetes_version: "v1.34.0".to_owned(),
        versions: blob::compress(apis.as_bytes()).unwrap_or_default().into(),
    }));
    let connector = HubConnector {
        identity_store: &NoStore,
        registry: &registry,
        instance: &instance,
        cluster_id: String::new(),
        cluster_name: String::new(),
        lease_guard: None,
        key: b"simulated",
        counters: &Counters::default(),
        answerer: Arc::new(|_, _| request::refusal("this cluster is simulated")),
        address,
        token_file: Some(token_file),
        apis,
        readiness: Default::default(),
    };
    let mut works = JoinSet::new();
    let starting = async {
        while let Some(work) = new_works.recv().await {
            works.spawn(answer(registry.clone(), work, on_order.clone()));
        }
    };
    tokio::select! {
        error = connector.run() => error.to_string(),
        () = starting => String::new(),
    }
}

async fn answer(registry: Arc<WorkRegistry>, work: String, on_order: Arc<dyn Fn() + Send + Sync>) {
    let (waker, mut answered) = (registry.waker(&work), 0);
    while let Some(snapshot) = registry.snapshot(&work, Timestamp::now()) {
        if let Some(order) = snapshot.desired.filter(|_| snapshot.revision != answered) {
            answered = snapshot.revision;
            on_order();
            let items = order.bundle().into_iter().flat_map(|bundle| &bundle.items);
            let results =
                items.map(|item| ObjectResult::new(item.key.clone(), true, ObjectState::Healthy));
            let mut status = status::status(
                &WorkResult::Enforced,
                results.collect(),
                &[],
                order.pauses.clone(),
            );
            status.observed_generation = order.wire.generation;
            registry.publish(
                &work,
                answered,
                true,
                Report::new(&status, Default::default()),
            );
        }
        waker.notified().await;
    }
}
