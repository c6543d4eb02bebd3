//! Keeps the fleet's rows current, by three watches.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube::{Api, Resource, runtime::watcher::Config};
use pennant_api::{addon::Addon, cluster::ManagedCluster, work::ManifestWork};
use pennant_runtime::{
    client::Request,
    paths,
    watch::{self, Change, RawObject, Relist},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::{
    Notify,
    watch::{Receiver, Sender},
};

use super::{Fleet, RowMap, rows::Row};
use crate::client::ClusterClient;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct LiveFleet {
    pub fleet: Fleet,
    /// Why the rows may be out of date.
    pub problem: Option<String>,
    synced_watches: usize,
}

/// Returns after the first full list. The watches last as long as the program.
pub async fn start(hub: Arc<ClusterClient>) -> Result<Receiver<LiveFleet>> {
    probe(&hub).await?;
    let (sender, mut live) = tokio::sync::watch::channel(LiveFleet::default());
    tokio::spawn(async move {
        let broken = Notify::new();
        // A broken watch gives no sign when it recovers, so probe until the API server answers.
        let probing = async {
            loop {
                broken.notified().await;
                while let Err(error) = probe(&hub).await {
                    sender.send_modify(|live| live.problem = Some(format!("{error:#}")));
                    tokio::time::sleep(PROBE_INTERVAL).await;
                }
                sender.send_if_modified(|live| live.problem.take().is_some());
            }
        };
        tokio::join!(
            watch_rows::<ManagedCluster, _>(&hub, &sender, &broken, |fleet| &mut fleet.clusters),
            watch_rows::<Addon, _>(&hub, &sender, &broken, |fleet| &mut fleet.addons),
            watch_rows::<ManifestWork, _>(&hub, &sender, &broken, |fleet| &mut fleet.works),
            probing,
        );
    });
    let problem = live
        .wait_for(|live| live.synced_watches == 3 || live.problem.is_some())
        .await?
        .problem
        .clone();
    problem.map_or(Ok(live), |problem| Err(anyhow::anyhow!(problem)))
}

/// Tries a list and a watch of each kind, to get the error that the real watches would get.
async fn probe(hub: &ClusterClient) -> Result<()> {
    for path in [paths::CLUSTERS, paths::ADDONS, paths::ALL_WORKS] {
        hub.send::<IgnoredAny>(Request::get(path).query("limit", "1").metadata_list())
            .await?;
        // With no resourceVersion, the server may wait seconds for its cache to catch up.
        let watch = Request::get(path)
            .query("watch", "true")
            .query("resourceVersion", "0")
            .named("-");
        drop(
            hub.api
                .stream(watch)
                .await
                .map_err(|error| hub.explain(error))?,
        );
    }
    Ok(())
}

async fn watch_rows<K, R>(
    hub: &ClusterClient,
    live: &Sender<LiveFleet>,
    broken: &Notify,
    table: fn(&mut Fleet) -> &mut RowMap<R>,
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
    R: Row,
{
    let row = |object: &RawObject<K>| {
        let status = object.status.as_deref().map_or("{}", |status| status.get());
        let text = format!(
            r#"{{"metadata":{},"spec":{},"status":{status}}}"#,
            serde_json::json!(object.metadata),
            object.spec_text()
        );
        serde_json::from_str(&text)
            .ok()
            .map(|object| R::of(&object))
    };
    let (mut relist, mut first) = (Relist::default(), true);
    let handle = |change: Change<RawObject<K>>| match change {
        Change::Init => {
            live.send_if_modified(|live| {
                relist.start(table(&mut live.fleet).keys().map(|key| (key.clone(), ())));
                false
            });
        }
        Change::InitDone => live.send_modify(|live| {
            let gone = relist.finish();
            table(&mut live.fleet).retain(|key, _| !gone.contains_key(key));
            live.synced_watches += usize::from(std::mem::take(&mut first));
        }),
        Change::Present(object) if let Some(row) = row(&object) => {
            relist.confirm(&row.key());
            live.send_if_modified(|live| {
                let table = table(&mut live.fleet);
                let changed = table.get(&row.key()).is_none_or(|known| **known != row);
                table.extend(changed.then(|| (row.key(), Arc::new(row))));
                changed
            });
        }
        Change::Deleted(object) if let Some(row) = row(&object) => {
            live.send_modify(|live| drop(table(&mut live.fleet).remove(&row.key())))
        }
        Change::Present(_) | Change::Deleted(_) => {}
        Change::Broken { .. } => broken.notify_one(),
    };
    watch::run(
        "the fleet",
        Api::all(hub.api.kube()),
        Config::default(),
        handle,
    )
    .await;
}
