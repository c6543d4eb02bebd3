//! The cluster controller. One task for each cluster performs the writes that `plan::writes` asks
//! for: status, finalizers and the cluster's namespace.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{cluster::ManagedCluster, instance, limits, names, pause};
use pennant_proto::blob;
use pennant_runtime::{
    backoff::Backoff,
    client::{self, Client, Meta, Request},
    cluster_namespace::claim_namespace,
    content::{self, Content, ContentDigest},
    log_once::LogOnce,
    paths,
    watch::version_of,
};
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{deletion_guard, write_limits::WriteLimits};
use crate::{
    cache::{Cache, ClusterEntry},
    election::Replica,
    events::{Event, EventRecorder, Subject, SubjectKind, changes},
    model::Cluster,
    plan::{
        dependency,
        writes::{self, PendingWrite, WriteOp},
    },
};

/// Below the limit for all clusters, so that a cluster whose writes hang leaves room for the others.
const WRITES_PER_CLUSTER: usize = 6;
const NAMESPACE_RETRY: SignedDuration = SignedDuration::from_secs(30);

pub struct ClusterContext {
    pub client: Client,
    pub namespace: String,
    pub cache: Arc<Cache>,
    pub replica: Arc<Replica>,
    pub events: Arc<EventRecorder>,
    pub write_limits: WriteLimits,
    pub shutdown: CancellationToken,
}

enum WriteOutcome {
    Written,
    /// Another write has changed the object, and the watch will show it.
    Superseded,
    /// The object has not changed, so no watch event will follow.
    Unchanged,
    /// The object, its namespace or the claim on the cluster is gone, perhaps with no event.
    Missing,
    RemovalConfirmed,
    ApisStored(ContentDigest),
    NamespaceRefused(String),
}

pub async fn run(
    ctx: Arc<ClusterContext>,
    mut entries: mpsc::UnboundedReceiver<Arc<ClusterEntry>>,
) {
    // The second semaphore is for pauses, which must not wait behind a rollout.
    let permits = Arc::new([(); 2].map(|()| Semaphore::new(ctx.write_limits.of_status)));
    while let Some(entry) = entries.recv().await {
        let span = tracing::info_span!("cluster_controller", cluster = entry.name);
        // The task stops at once on shutdown, or it would mark every agent offline.
        let reconciling = reconcile(ctx.clone(), entry, permits.clone()).instrument(span);
        tokio::spawn(ctx.shutdown.clone().run_until_cancelled_owned(reconciling));
    }
}

async fn reconcile(
    ctx: Arc<ClusterContext>,
    entry: Arc<ClusterEntry>,
    permits: Arc<[Semaphore; 2]>,
) {
    let mut retry = Backoff::quick();
    let mut log_once = LogOnce::default();
    let (mut wake, mut last_ownerships): (Option<Timestamp>, _) = (None, (false, Vec::new()));
    while !ctx.cache.remove_if_unused(&entry) && !ctx.shutdown.is_cancelled() {
        let (now, role) = (Timestamp::now(), ctx.replica.role());
        let writes = {
            let mut cluster = entry.state.lock();
            let ownerships = (role.leads, role.ownerships(&cluster));
            if wake.take_if(|wake| *wake <= now).is_some() || ownerships != last_ownerships {
                cluster.mark_all_dirty();
            }
            last_ownerships = ownerships;
            let recheck =
                dependency::update_missing(&mut cluster, |name| ctx.cache.addon(name), now);
            wake = wake.into_iter().chain(recheck).min();
            let addon = |name: &str| ctx.cache.addon(name);
            let plan = writes::plan_writes(&entry.name, &mut cluster, role, addon, now);
            wake = wake.into_iter().chain(plan.wake).min();
            let with_events = |write| (events_of(&entry.name, &cluster, &write), write);
            Vec::from_iter(plan.writes.into_iter().map(with_events))
        };

        let mut in_flight = futures::stream::iter(writes)
            .map(
                async |(events, write): (Option<(Subject, Vec<Event>)>, PendingWrite)| {
                    let _permit = permits[usize::from(write.is_urgent)].acquire().await;
                    let outcome = Box::pin(perform(&ctx, &entry.name, &write)).await;
                    if let (Some((subject, events)), Ok(WriteOutcome::Written)) = (events, &outcome)
                    {
                        ctx.events.record(&subject, events);
                    }
                    (write, outcome)
                },
            )
            .buffer_unordered(WRITES_PER_CLUSTER);
        while let Some((write, outcome)) = in_flight.next().await {
            let again = match &outcome {
                Err(error) => {
                    if log_once.should_log(&error.to_string()) {
                        tracing::warn!(work = write.work, %error, "cannot write; retrying");
                    }
                    Timestamp::now().checked_add(retry.next_delay()).ok()
                }
                Ok(WriteOutcome::Missing) => Timestamp::now().checked_add(retry.next_delay()).ok(),
                Ok(_) => {
                    retry.reset();
                    log_once.reset();
                    None
                }
            };
            wake = wake.into_iter().chain(again).min();
            record_outcome(&entry, &write, outcome.ok());
        }

        let idle = wake.map_or(Duration::MAX, |wake| {
            (wake.duration_since(Timestamp::now()).try_into()).unwrap_or_default()
        });
        tokio::select! {
            _ = tokio::time::timeout(idle, entry.wake_controller.notified()) => {}
            () = ctx.replica.leading.held(), if !role.leads => {}
        }
    }
}

/// Returns the Events to record if the write succeeds.
fn events_of(name: &str, cluster: &Cluster, write: &PendingWrite) -> Option<(Subject, Vec<Event>)> {
    let (kind, name, meta, events) = match (&write.op, &write.work) {
        (WriteOp::WriteClusterStatus(next), _) => {
            let managed = cluster.managed.as_ref()?;
            let events = changes::of_cluster(&managed.status, next);
            (SubjectKind::Cluster, name, &managed.meta, events)
        }
        (WriteOp::WriteWorkStatus(next), Some(work_name)) if write.is_urgent => {
            let (work, cluster) = (cluster.works.get(work_name)?, name.to_owned());
            let events = changes::of_work(&work.status.pauses, &next.pauses);
            (
                SubjectKind::Work { cluster },
                &**work_name,
                &work.meta,
                events,
            )
        }
        _ => return None,
    };
    let (name, uid) = (name.to_owned(), meta.uid.clone());
    Some((Subject { kind, name, uid }, events))
}

fn record_outcome(entry: &ClusterEntry, write: &PendingWrite, outcome: Option<WriteOutcome>) {
    let reopen = |cluster: &mut Cluster| {
        let meta = match &write.work {
            Some(name) => cluster.works.get_mut(name).map(|work| &mut work.meta),
            None => cluster.managed.as_mut().map(|managed| &mut managed.meta),
        };
        if let Some(meta) = meta.filter(|meta| meta.version == write.version) {
            meta.written = false;
        }
    };
    match outcome {
        Some(WriteOutcome::Written | WriteOutcome::Superseded) => {}
        Some(WriteOutcome::Unchanged | WriteOutcome::Missing) | None => {
            reopen(&mut entry.state.lock())
        }
        Some(WriteOutcome::RemovalConfirmed) => {
            entry.update_for(write.work.as_deref(), |cluster| {
                reopen(cluster);
                let work = write
                    .work
                    .as_ref()
                    .and_then(|name| cluster.works.get_mut(name));
                if let Some(work) = work.filter(|work| work.meta.version == write.version) {
                    work.removal_checked = Some(Timestamp::now());
                }
                cluster.dirty.extend(write.work.clone());
            })
        }
        Some(WriteOutcome::ApisStored(address)) => entry.update(|cluster| {
            reopen(cluster);
            let lists = cluster
                .connections
                .values_mut()
                .filter_map(|it| it.apis.as_mut());
            for apis in lists.filter(|apis| apis.address == address) {
                apis.unstored = None;
            }
        }),
        Some(WriteOutcome::NamespaceRefused(problem)) => entry.update(|cluster| {
            reopen(cluster);
            cluster.namespace_problem = cluster
                .namespace
                .is_none()
                .then(|| (problem, Timestamp::now() + NAMESPACE_RETRY));
            cluster.mark_all_dirty();
        }),
    }
}

async fn perform(
    ctx: &ClusterContext,
    cluster: &str,
    write: &PendingWrite,
) -> Result<WriteOutcome, client::Error> {
    let client = &ctx.client;
    if let Some((instance, claim)) = &write.required_claim {
        let managed: Option<ManagedCluster> = client
            .find(Request::get(paths::cluster_path(cluster)))
            .await?;
        let status = (managed.filter(|it| it.metadata.deletion_timestamp.is_none()))
            .and_then(|it| it.status);
        if status.as_ref().and_then(|status| status.stream(instance)) != claim.as_ref() {
            return Ok(WriteOutcome::Missing);
        }
    }
    let path = match &write.work {
        Some(work) => paths::work_path(cluster, work),
        None => paths::cluster_path(cluster),
    };
    let version = write.version.to_string();
    let metadata = |field: &str, value| {
        Request::merge_patch(
            &path,
            &json!({"metadata": {"resourceVersion": version, field: value}}),
        )
    };
    let status_path = format!("{path}/status");
    let call = match &write.op {
        WriteOp::MakeNamespace => return make_namespace(client, cluster).await,
        WriteOp::StoreApis(apis) => {
            let list = blob::decompress(
                apis.unstored.as_deref().unwrap_or_default(),
                limits::APIS_BYTES,
            );
            return match Content::plain(list.unwrap_or_default())
                .store(client, &ctx.namespace)
                .await
            {
                Ok(()) => Ok(WriteOutcome::ApisStored(apis.address)),
                Err(content::Error::Api(error)) => Err(error),
                Err(other) => Err(client::Error::Request(other.to_string())),
            };
        }
        WriteOp::LabelCluster => metadata("labels", json!({names::NAME_LABEL: cluster})),
        WriteOp::WriteClusterStatus(status) => {
            Request::set(status_path, &version, "status", status)
        }
        WriteOp::WriteWorkStatus(status) => Request::set(status_path, &version, "status", status),
        WriteOp::SetFinalizers(all) => metadata("finalizers", json!(all)),
        WriteOp::SetInstance(name) => metadata("labels", json!({instance::LABEL: name.label()})),
        WriteOp::ClearExpiredPause => metadata("annotations", json!(pause::removal_patch())),
        WriteOp::AddPatches(operations) => {
            Request::guarded_patch(&path, &version, operations.clone())
        }
        WriteOp::CheckRemoval(others) => {
            if !deletion_guard::is_work_detaching(client, cluster, &path).await? {
                return Ok(WriteOutcome::RemovalConfirmed);
            }
            tracing::info!(work = write.work, "detaching the work; its objects stay");
            metadata("finalizers", json!(others))
        }
    };
    match client.send::<Meta>(call.metadata()).await {
        Ok(answer) if version_of(&answer.metadata) == write.version => Ok(WriteOutcome::Unchanged),
        Ok(_) => Ok(WriteOutcome::Written),
        Err(error) if error.is_conflict() => Ok(WriteOutcome::Superseded),
        Err(error) if error.is_not_found() => Ok(WriteOutcome::Missing),
        Err(error) => Err(error),
    }
}

async fn make_namespace(client: &Client, cluster: &str) -> Result<WriteOutcome, client::Error> {
    Ok(match claim_namespace(client, cluster).await? {
        Ok(()) => WriteOutcome::Unchanged,
        Err(taken) => WriteOutcome::NamespaceRefused(taken.to_string()),
    })
}
