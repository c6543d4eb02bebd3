//! Keeps the fleet's rows current, and says so when it cannot.
//!
//! kube's watcher hides a connection that hangs, since it retries for ever. Here each watch is
//! short and has a deadline, so silence is noticed.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, TryStreamExt};
use jiff::Timestamp;
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::watch::{Receiver, Sender},
    time::{sleep, timeout},
};

use super::{
    Fleet, RowMap,
    hub::{HubProbe, HubState},
    rows::Row,
};
use crate::client::ClusterClient;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// The API server ends each watch after this long.
const WATCH_TIME: Duration = Duration::from_secs(10);
/// How late an answer, or the end of a watch, may be.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
struct WatchEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The resourceVersions of the lists of clusters, Addons and works.
type Versions = [String; 3];

/// Returns after the first full list. The watches last as long as the program.
pub async fn start(hub: Arc<ClusterClient>) -> Result<Receiver<Fleet>> {
    let (fleet, mut versions) = list_all(&hub).await?;
    let (sender, live) = tokio::sync::watch::channel(fleet);
    tokio::spawn(async move {
        let mut as_of = Timestamp::now();
        loop {
            let mut outcome = follow(&hub, &sender, versions, &mut as_of).await;
            versions = loop {
                if let Err(error) = outcome {
                    let cause = format!("{error:#}");
                    sender.send_modify(|fleet| match fleet.hub {
                        HubState::Stopped { as_of: Some(as_of) }
                        | HubState::Unreachable { as_of, .. } => {
                            fleet.hub = HubState::Unreachable { as_of, cause }
                        }
                        _ => fleet.hub = HubState::Unreachable { as_of, cause },
                    });
                    sleep(PROBE_INTERVAL).await;
                }
                outcome = match list_all(&hub).await {
                    Err(error) => Err(error),
                    Ok((fleet, versions)) => {
                        sender.send_replace(fleet);
                        break versions;
                    }
                };
            };
        }
    });
    Ok(live)
}

async fn list_all(hub: &ClusterClient) -> Result<(Fleet, Versions)> {
    let (clusters, addons, works) = tokio::try_join!(
        list(hub, paths::CLUSTERS),
        list(hub, paths::ADDONS),
        list(hub, paths::ALL_WORKS)
    )?;
    let fleet = Fleet {
        hub: HubState::read(hub).await?,
        clusters: clusters.0,
        addons: addons.0,
        works: works.0,
    };
    Ok((fleet, [clusters.1, addons.1, works.1]))
}

async fn list<R: Row>(hub: &ClusterClient, path: &str) -> Result<(RowMap<R>, String)> {
    let mut rows = RowMap::new();
    let keep = |object: Box<RawValue>| {
        rows.extend(decode::<R>(&object).map(|row| (row.key(), Arc::new(row))))
    };
    let listing = hub.api.for_each(Request::get(path), keep).await;
    let version = listing.map_err(|error| hub.explain(error))?;
    // A role without `watch` has to fail here, or the fleet would seem live after each list.
    let trial = hub
        .api
        .stream(watch_request(path, &version).named("-"))
        .await;
    drop(trial.map_err(|error| hub.explain(error))?);
    Ok((rows, version))
}

/// One object that cannot be read does not hide the others.
fn decode<R: Row>(object: &RawValue) -> Option<R> {
    Some(R::of(&serde_json::from_str(object.get()).ok()?))
}

fn watch_request(path: &str, version: &str) -> Request {
    Request::get(path)
        .query("watch", "true")
        .query("resourceVersion", version)
        .query("allowWatchBookmarks", "true")
        .query("timeoutSeconds", &WATCH_TIME.as_secs().to_string())
        .within(PATIENCE)
}

/// Returns `Ok` when the API server asks for a new list.
async fn follow(
    hub: &ClusterClient,
    live: &Sender<Fleet>,
    [clusters, addons, works]: Versions,
    as_of: &mut Timestamp,
) -> Result<()> {
    let probing = async {
        let probe = HubProbe::new(hub).await;
        loop {
            let state = probe.read(PATIENCE).await?;
            *as_of = Timestamp::now();
            live.send_if_modified(|fleet| std::mem::replace(&mut fleet.hub, state) != fleet.hub);
            sleep(PROBE_INTERVAL).await;
        }
    };
    tokio::select! {
        end = watch(hub, live, paths::CLUSTERS, clusters, |fleet| &mut fleet.clusters) => end,
        end = watch(hub, live, paths::ADDONS, addons, |fleet| &mut fleet.addons) => end,
        end = watch(hub, live, paths::ALL_WORKS, works, |fleet| &mut fleet.works) => end,
        end = probing => end,
    }
}

async fn watch<R: Row>(
    hub: &ClusterClient,
    live: &Sender<Fleet>,
    path: &str,
    mut version: String,
    table: fn(&mut Fleet) -> &mut RowMap<R>,
) -> Result<()> {
    loop {
        // A server that ends watches at once must not be asked in a tight loop.
        let spacing = sleep(Duration::from_secs(1));
        let stream = hub.api.stream(watch_request(path, &version)).await;
        let mut lines = pin!(stream.map_err(|error| hub.explain(error))?.lines());
        loop {
            let line = timeout(WATCH_TIME + PATIENCE, lines.try_next()).await.ok();
            let line =
                line.with_context(|| format!("the cluster at {} has gone silent", hub.api.url()))?;
            // A proxy may cut a watch short, and the next one shows whether the server is there.
            let Ok(Some(line)) = line else { break };
            let Ok(event) = serde_json::from_str::<WatchEvent<'_>>(&line) else {
                break;
            };
            if event.kind == "ERROR" {
                spacing.await;
                return Ok(());
            }
            let metadata = serde_json::from_str::<Meta>(event.object.get())?.metadata;
            version = metadata.resource_version.unwrap_or(version);
            if let Some(row) = decode::<R>(event.object).filter(|_| event.kind != "BOOKMARK") {
                live.send_if_modified(|fleet| update(table(fleet), row, event.kind == "DELETED"));
            }
        }
        spacing.await;
    }
}

/// Returns whether the table has changed.
fn update<R: Row>(table: &mut RowMap<R>, row: R, is_deleted: bool) -> bool {
    if is_deleted {
        return table.remove(&row.key()).is_some();
    }
    let has_changed = table.get(&row.key()).is_none_or(|known| **known != row);
    table.insert(row.key(), Arc::new(row));
    has_changed
}
