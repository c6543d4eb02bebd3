//! Does each cluster's chores: the hub's writes to its own API server.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use pennant_api::{Side, cluster::ManagedCluster, instance, limits, names, pause};
use pennant_proto::blob;
use pennant_runtime::{
    backoff::Backoff,
    client,
    client::{Client, Meta, Request},
    cluster_namespace::claim_namespace,
    content,
    content::{Content, ContentDigest},
    log_once::LogOnce,
    paths,
    watch::version_of,
};
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};
use tracing::Instrument;

use crate::{
    chores,
    chores::{Chore, Task},
    dependency,
    index::Slot,
    model::Cluster,
    run::Hub,
};

/// More would only queue up in a busy API server, ahead of someone's pause.
const CHORES_AT_ONCE: usize = 8;
/// Fewer, so that a cluster whose writes hang leaves room for the others.
const CHORES_PER_CLUSTER: usize = 6;
const NAMESPACE_RETRY: SignedDuration = SignedDuration::from_secs(30);

enum Outcome {
    /// The object has changed, by this write or another, and the watch will show it.
    Superseded,
    /// The object is as it was.
    Unchanged,
    /// The object, its namespace or the claim on the cluster is gone. No event may say so.
    Missing,
    RemovalConfirmed,
    ApisStored(ContentDigest),
    NamespaceRefused(String),
}

pub async fn run_all(hub: Arc<Hub>, mut slots: mpsc::UnboundedReceiver<Arc<Slot>>) {
    // The second lane is for pauses, which must not wait behind a rollout.
    let turns = Arc::new([(); 2].map(|()| Semaphore::new(CHORES_AT_ONCE)));
    while let Some(slot) = slots.recv().await {
        let span = tracing::info_span!("keeper", cluster = slot.name);
        // Stopping first keeps a shutdown from marking every agent offline.
        let keeper = keep(hub.clone(), slot, turns.clone()).instrument(span);
        tokio::spawn(hub.shutdown.clone().run_until_cancelled_owned(keeper));
    }
}

async fn keep(hub: Arc<Hub>, slot: Arc<Slot>, turns: Arc<[Semaphore; 2]>) {
    let mut retry = Backoff::quick();
    let mut log_once = LogOnce::default();
    let (mut wake, mut last_duties): (Option<Timestamp>, _) = (None, (false, Vec::new()));
    while !hub.index.retire(&slot) && !hub.shutdown.is_cancelled() {
        let (now, role) = (Timestamp::now(), hub.replica.role());
        let due = {
            let mut cluster = slot.state.lock();
            let duties = (role.leads, role.duties(&cluster));
            if wake.take_if(|wake| *wake <= now).is_some() || duties != last_duties {
                cluster.touch_all();
            }
            last_duties = duties;
            let recheck = dependency::follow(&mut cluster, |name| hub.index.addon(name), now);
            wake = wake.into_iter().chain(recheck).min();
            chores::due(&slot.name, &mut cluster, role, now)
        };
        wake = wake.into_iter().chain(due.wake).min();

        let mut doing = futures::stream::iter(due.chores)
            .map(async |chore: Chore| {
                let _turn = turns[usize::from(chore.is_urgent)].acquire().await;
                let outcome = Box::pin(perform(&hub, &slot.name, &chore)).await;
                (chore, outcome)
            })
            .buffer_unordered(CHORES_PER_CLUSTER);
        while let Some((chore, outcome)) = doing.next().await {
            let again = match &outcome {
                Err(error) => {
                    if log_once.should_log(&error.to_string()) {
                        tracing::warn!(work = chore.work, %error, "cannot write; retrying");
                    }
                    Timestamp::now().checked_add(retry.next_delay()).ok()
                }
                Ok(Outcome::Missing) => Timestamp::now().checked_add(retry.next_delay()).ok(),
                Ok(_) => {
                    retry.reset();
                    log_once.reset();
                    None
                }
            };
            wake = wake.into_iter().chain(again).min();
            record(&slot, &chore, outcome.ok());
        }

        let idle = wake.map_or(Duration::MAX, |wake| {
            (wake.duration_since(Timestamp::now()).try_into()).unwrap_or_default()
        });
        tokio::select! {
            _ = tokio::time::timeout(idle, slot.chores.notified()) => {}
            () = hub.replica.leading.held(), if !role.leads => {}
        }
    }
}

fn record(slot: &Slot, chore: &Chore, outcome: Option<Outcome>) {
    let reopen = |cluster: &mut Cluster| {
        let meta = match &chore.work {
            Some(name) => cluster.works.get_mut(name).map(|work| &mut work.meta),
            None => cluster.record.as_mut().map(|record| &mut record.meta),
        };
        if let Some(meta) = meta.filter(|meta| meta.version == chore.version) {
            meta.written = false;
        }
    };
    match outcome {
        Some(Outcome::Superseded) => {}
        Some(Outcome::Unchanged | Outcome::Missing) | None => reopen(&mut slot.state.lock()),
        Some(Outcome::RemovalConfirmed) => slot.update_for(chore.work.as_deref(), |cluster| {
            reopen(cluster);
            let work = chore
                .work
                .as_ref()
                .and_then(|name| cluster.works.get_mut(name));
            if let Some(work) = work.filter(|work| work.meta.version == chore.version) {
                work.removal_checked = Some(Timestamp::now());
            }
            cluster.dirty.extend(chore.work.clone());
        }),
        Some(Outcome::ApisStored(address)) => slot.update(|cluster| {
            reopen(cluster);
            let lists = cluster
                .links
                .values_mut()
                .filter_map(|link| link.apis.as_mut());
            for apis in lists.filter(|apis| apis.address == address) {
                apis.unstored = None;
            }
        }),
        Some(Outcome::NamespaceRefused(problem)) => slot.update(|cluster| {
            reopen(cluster);
            cluster.namespace_problem = cluster
                .namespace
                .is_none()
                .then(|| (problem, Timestamp::now() + NAMESPACE_RETRY));
            cluster.touch_all();
        }),
    }
}

async fn perform(hub: &Hub, cluster: &str, chore: &Chore) -> Result<Outcome, client::Error> {
    let client = &hub.client;
    if let Some((instance, claim)) = &chore.rests_on {
        let record: Option<ManagedCluster> = client
            .find(Request::get(paths::cluster_path(cluster)))
            .await?;
        let status = (record.filter(|record| record.metadata.deletion_timestamp.is_none()))
            .and_then(|record| record.status);
        if status.as_ref().and_then(|status| status.stream(instance)) != claim.as_ref() {
            return Ok(Outcome::Missing);
        }
    }
    let path = match &chore.work {
        Some(work) => paths::work_path(cluster, work),
        None => paths::cluster_path(cluster),
    };
    let version = chore.version.to_string();
    let metadata = |field: &str, value| {
        Request::merge_patch(
            &path,
            &json!({"metadata": {"resourceVersion": version, field: value}}),
        )
    };
    let status_path = format!("{path}/status");
    let call = match &chore.task {
        Task::MakeNamespace => return make_namespace(client, cluster).await,
        Task::StoreApis(apis) => {
            let list = blob::decompress(
                apis.unstored.as_deref().unwrap_or_default(),
                limits::APIS_BYTES,
            );
            return match Content::plain(list.unwrap_or_default())
                .store(client, &hub.namespace)
                .await
            {
                Ok(()) => Ok(Outcome::ApisStored(apis.address)),
                Err(content::Error::Api(error)) => Err(error),
                Err(other) => Err(client::Error::Request(other.to_string())),
            };
        }
        Task::LabelCluster => metadata("labels", json!({names::NAME_LABEL: cluster})),
        Task::WriteClusterStatus(status) => Request::set(status_path, &version, "status", status),
        Task::WriteWorkStatus(status) => Request::set(status_path, &version, "status", status),
        Task::SetFinalizers(all) => metadata("finalizers", json!(all)),
        Task::SetInstance(name) => metadata("labels", json!({instance::LABEL: name.label()})),
        Task::ClearExpiredPause => metadata("annotations", json!(pause::lifted())),
        Task::AddPatches(operations) => Request::guarded_patch(&path, &version, operations.clone()),
        Task::CheckRemoval(others) => {
            if !is_detaching(client, cluster, &path).await? {
                return Ok(Outcome::RemovalConfirmed);
            }
            tracing::info!(work = chore.work, "detaching the work; its objects stay");
            metadata("finalizers", json!(others))
        }
    };
    match client.send::<Meta>(call.metadata()).await {
        Ok(answer) if version_of(&answer.metadata) == chore.version => Ok(Outcome::Unchanged),
        Ok(_) => Ok(Outcome::Superseded),
        Err(error) if error.is_conflict() => Ok(Outcome::Superseded),
        Err(error) if error.is_not_found() => Ok(Outcome::Missing),
        Err(error) => Err(error),
    }
}

/// Deleting a namespace or a CRD marks the works in it as deleted too. A cache may show the works
/// first, so this asks the API server.
async fn is_detaching(
    client: &Client,
    cluster: &str,
    work_path: &str,
) -> Result<bool, client::Error> {
    let record: Option<ManagedCluster> = client
        .find(Request::get(paths::cluster_path(cluster)))
        .await?;
    if record
        .is_none_or(|r| r.metadata.deletion_timestamp.is_some() || r.spec.enrolled_keys.is_empty())
    {
        return Ok(true);
    }
    let Some(work) = read(client, work_path).await? else {
        return Ok(true);
    };
    if !crds_stand(client, "manifestworks", &work).await? {
        return Ok(true);
    }
    let namespace = read(client, &paths::namespace_path(cluster)).await?;
    Ok(!namespace.is_some_and(|namespace| {
        stands(&namespace, &work) && pennant_api::cluster::is_cluster_namespace(&namespace)
    }))
}

pub async fn read(client: &Client, path: &str) -> Result<Option<ObjectMeta>, client::Error> {
    Ok(client
        .find::<Meta>(Request::get(path).metadata())
        .await?
        .map(|found| found.metadata))
}

/// A holder that is younger than the object was forced out and made again, which left it marked.
fn stands(holder: &ObjectMeta, object: &ObjectMeta) -> bool {
    holder.deletion_timestamp.is_none() && holder.creation_timestamp <= object.creation_timestamp
}

/// Whether the deletion of `object`, one of `own_plural`, cannot be due to that of a CRD.
pub async fn crds_stand(
    client: &Client,
    own_plural: &str,
    object: &ObjectMeta,
) -> Result<bool, client::Error> {
    for plural in Side::Hub.plurals() {
        let crd = read(client, &paths::crd_path(&format!("{plural}.pennant.dev"))).await?;
        if !crd.is_some_and(|crd| {
            crd.deletion_timestamp.is_none() && (*plural != own_plural || stands(&crd, object))
        }) {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn make_namespace(client: &Client, cluster: &str) -> Result<Outcome, client::Error> {
    Ok(match claim_namespace(client, cluster).await? {
        Ok(()) => Outcome::Unchanged,
        Err(taken) => Outcome::NamespaceRefused(taken.to_string()),
    })
}
