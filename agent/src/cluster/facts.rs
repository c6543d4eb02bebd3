//! Tells the hub what the cluster serves, so that charts see its real version and APIs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use parking_lot::Mutex;
use pennant_proto::{blob, v1::Apis};
use pennant_runtime::{
    backoff::Backoff,
    client::{self, Client, Request},
    watch::{self, Change},
};
use tokio::{
    sync::{Notify, watch::Sender},
    time::Instant,
};

use super::ApiResult;
use crate::discovery::{Discovery, RestMapper};

/// The wait for a burst of CRD changes to end, and for discovery to catch up with them.
const DEBOUNCE: Duration = Duration::from_millis(300);
/// How many times to look for a CRD in discovery. A CRD that is not established never appears.
const MAX_CHECKS: u32 = 7;

pub async fn watch(client: &Client, discovery: &Discovery, apis: Sender<Option<Apis>>) {
    let changed = Notify::new();
    // CRDs that have come or gone, and that discovery may not reflect yet.
    let awaited: Mutex<BTreeMap<String, bool>> = Mutex::default();
    let crds: Api<PartialObjectMeta<CustomResourceDefinition>> = Api::all(client.kube());
    let services: Api<PartialObjectMeta<APIService>> = Api::all(client.kube());
    let reading = async {
        let mut retry = Backoff::quick();
        let (mut known, mut checks) = (BTreeSet::new(), 0);
        loop {
            match read(client, discovery, &mut known).await {
                Ok((now, mapper)) => {
                    apis.send_if_modified(|before| before.replace(now.clone()) != Some(now));
                    checks += 1;
                    awaited.lock().retain(|crd, served| {
                        checks < MAX_CHECKS && mapper.serves_crd(crd) != *served
                    });
                    let timeout = if awaited.lock().is_empty() {
                        Duration::MAX
                    } else {
                        retry.next_delay()
                    };
                    if tokio::time::timeout(timeout, changed.notified())
                        .await
                        .is_ok()
                    {
                        checks = 0;
                        retry.reset();
                    }
                    tokio::time::sleep(DEBOUNCE).await;
                }
                Err(_) => retry.sleep().await,
            }
        }
    };
    tokio::join!(
        watch::run("CRDs", crds, Config::default(), |change| {
            match &change {
                Change::Present(crd) => drop(awaited.lock().insert(crd.name_any(), true)),
                Change::Deleted(crd) => drop(awaited.lock().insert(crd.name_any(), false)),
                _ => {}
            }
            wake(&change, &changed);
        }),
        watch::run("APIServices", services, Config::default(), |change| wake(
            &change, &changed
        )),
        reading,
    );
}

/// Signals a change. A broken watch counts, since the API server may return as a newer version.
fn wake<K>(change: &Change<K>, changed: &Notify) {
    if !matches!(change, Change::Init) {
        changed.notify_one();
    }
}

async fn read(
    client: &Client,
    discovery: &Discovery,
    known: &mut BTreeSet<String>,
) -> ApiResult<(Apis, Arc<RestMapper>)> {
    let mapper = discovery.read(Some(Instant::now())).await?;
    let version: serde_json::Value = client.send(Request::get("/version")).await?;
    // An API that is down has not gone away, and a chart must not drop its objects for that.
    known.retain(|line| {
        line.split('/')
            .next()
            .is_some_and(|group| mapper.down.contains(group))
    });
    known.extend(mapper.versions.iter().cloned());
    let lines: Vec<&str> = known.iter().map(String::as_str).collect();
    let versions = blob::compress(lines.join("\n").as_bytes())
        .map_err(|error| client::Error::Request(error.to_string()))?;
    let apis = Apis {
        kubernetes_version: version["gitVersion"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
        versions: versions.into(),
    };
    Ok((apis, mapper))
}
