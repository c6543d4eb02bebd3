//! An agent with no cluster, for the benchmark. Its link is the real one, and so are its orders and
//! the form of its reports. Whatever it is sent counts as applied and healthy at once.

use std::{path::PathBuf, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use pennant_api::instance::Instance;
use pennant_proto::{blob, dial::HubUrl, v1::Apis};
use pennant_runtime::{client, request};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    link::{
        Link,
        identity::{Fields, Vault},
    },
    metrics::Counts,
    roster::{Report, Roster},
    work::{
        report,
        report::{Finding, State, Verdict},
    },
};

/// The link holds its identity for as long as it runs.
struct Nowhere;

impl Vault for Nowhere {
    fn load(&self) -> BoxFuture<'_, Result<Fields, client::Error>> {
        std::future::ready(Ok(Fields::new())).boxed()
    }

    fn store<'a>(&'a self, _: &'a Fields) -> BoxFuture<'a, Result<(), client::Error>> {
        std::future::ready(Ok(())).boxed()
    }
}

/// Calls `on_order` for each order that it gets. It returns only if it cannot enrol.
pub async fn run(
    address: HubUrl,
    token_file: PathBuf,
    on_order: Arc<dyn Fn() + Send + Sync>,
) -> String {
    let instance = Instance::default();
    let (roster, mut newcomers) = Roster::new(instance.clone());
    let (_sender, apis) = watch::channel(Some(Apis {
        kubernetes_version: "v1.34.0".to_owned(),
        versions: blob::compress(b"v1\nv1/ConfigMap")
            .unwrap_or_default()
            .into(),
    }));
    let link = Link {
        vault: &Nowhere,
        roster: &roster,
        instance: &instance,
        cluster_id: String::new(),
        lease_guard: None,
        key: b"simulated",
        counts: &Counts::default(),
        answerer: Arc::new(|_, _| request::refusal("this cluster is simulated")),
        address,
        token_file: Some(token_file),
        apis,
        readiness: Default::default(),
    };
    let mut works = JoinSet::new();
    let starting = async {
        while let Some(work) = newcomers.recv().await {
            works.spawn(answer(roster.clone(), work, on_order.clone()));
        }
    };
    tokio::select! {
        error = link.run() => error.to_string(),
        () = starting => String::new(),
    }
}

async fn answer(roster: Arc<Roster>, work: String, on_order: Arc<dyn Fn() + Send + Sync>) {
    let (waker, mut answered) = (roster.waker(&work), 0);
    while let Some(snapshot) = roster.snapshot(&work, Timestamp::now()) {
        if let Some(order) = snapshot.order.filter(|_| snapshot.revision != answered) {
            answered = snapshot.revision;
            on_order();
            let items = order.bundle().into_iter().flat_map(|bundle| &bundle.items);
            let findings = items.map(|item| Finding::new(item.key.clone(), true, State::Healthy));
            let mut status = report::status(
                &Verdict::Enforced,
                findings.collect(),
                &[],
                order.pauses.clone(),
            );
            status.observed_generation = order.wire.generation;
            roster.publish(
                &work,
                answered,
                true,
                Report::new(&status, Default::default()),
            );
        }
        waker.notified().await;
    }
}
