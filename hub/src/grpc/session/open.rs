//! Opening a stream: wait for a turn, check the key, claim its instance for this replica, then catch up.
//!
//! The claim is in `status.instances` of the ManagedCluster. It ends the stream before it, on whichever
//! replica. Catching up comes after it, so that it covers all that the last stream was told.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use pennant_api::{cluster::Stream, digest::Digest, instance::Instance, limits, names, text::clip};
use pennant_proto::{tls::Subject, v1, v1::agent_message};
use pennant_runtime::{
    client,
    client::{Meta, Request},
    lease::PROCESS,
    paths,
    watch::version_of,
};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, timeout},
};
use tonic::{Status, Streaming};

use super::{
    Session,
    claim::{claim, enrolled, unavailable},
    lease_lost, superseded,
};
use crate::{
    app::Hub,
    cache::ClusterEntry,
    model::{Cluster, Connection, SentOrder},
    plan::{identity, identity::AgentIdentity},
    query::PendingQueries,
};

const OPENING_TIME: Duration = Duration::from_secs(15);

static NEXT_STREAM: AtomicI64 = AtomicI64::new(1);

/// While it lives, the keeper does not take a claim with no stream for one that has ended.
struct Opening(Arc<ClusterEntry>, Instance);

impl Opening {
    fn new(hub: &Hub, cluster: &str, instance: Instance) -> Self {
        let entry = hub
            .cache
            .update_or_create(cluster, |cluster| cluster.opening.push(instance.clone()));
        Self(entry, instance)
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        self.0.update(|cluster| {
            let own = cluster.opening.iter().position(|it| *it == self.1);
            own.map(|n| cluster.opening.swap_remove(n))
        });
    }
}

pub async fn open(
    hub: Arc<Hub>,
    subject: Subject,
    inbound: &mut Streaming<v1::AgentMessage>,
) -> Result<Session, Status> {
    let stream = Stream {
        replica: PROCESS.clone(),
        number: NEXT_STREAM.fetch_add(1, Ordering::Relaxed),
    };
    let silent = |_| Status::deadline_exceeded("a stream starts with Hello");
    let hello = timeout(OPENING_TIME, hello(inbound))
        .await
        .map_err(silent)??;
    // After a restart all come at once, and would otherwise all run out of time together.
    let busy = || {
        hub.counters.over_limit.inc();
        Status::unavailable("the hub is busy opening other streams")
    };
    let _own = hub
        .limits
        .openings_by_key
        .take(subject.key)
        .ok_or_else(busy)?;
    let permit = timeout(OPENING_TIME, hub.limits.openings.acquire())
        .await
        .map_err(|_| busy())?;
    let steps = async {
        if hub.replica.lease_lost().now_or_never().is_some() {
            return Err(lease_lost());
        }
        let managed = enrolled(&hub, &subject).await?;
        let instance = managed
            .spec
            .instance_with(&subject.key)
            .cloned()
            .unwrap_or_default();
        let opening = Opening::new(&hub, &subject.cluster, instance);
        let agent = AgentIdentity {
            cluster_id: &hello.cluster_id,
            process: &hello.process,
        };
        let version = claim(&hub, &subject, managed, agent, &stream).await?;
        catch_up(&hub, &opening.0, version).await?;
        Ok(opening)
    };
    let behind = |_| Status::unavailable("the hub's cache is behind its API server");
    let opening = (timeout(OPENING_TIME, steps).await.map_err(behind).flatten())
        .inspect_err(|status| tracing::warn!(cause = status.message(), "stream refused"))?;

    let held = hello.held.into_iter().map(|(name, digest)| {
        let digest = Digest::from_slice(&digest).map(|digest| digest.0.to_vec());
        let digest = digest.unwrap_or_default().into();
        (
            name,
            SentOrder {
                digest,
                ..SentOrder::default()
            },
        )
    });
    let (sender, query_requests) = mpsc::unbounded_channel();
    let connection = Connection {
        query_sender: Some(sender),
        number: stream.number,
        agent_version: clip(&hello.agent_version, 64),
        sent: held.collect(),
        ..Connection::default()
    };
    opening.0.update(|cluster| {
        if cluster.stream(&opening.1) != Some(&stream) {
            return Err(superseded());
        }
        tracing::info!(
            version = connection.agent_version,
            instance = opening.1.label(),
            "agent connected"
        );
        cluster.connections.insert(opening.1.clone(), connection);
        cluster
            .works
            .values_mut()
            .for_each(|work| work.waiting_since = None);
        cluster.mark_all_dirty();
        Ok(())
    })?;
    drop(permit);
    Ok(Session {
        hub,
        entry: opening.0.clone(),
        key: subject.key,
        instance: opening.1.clone(),
        stream,
        queue: VecDeque::new(),
        deferred_apis: None,
        requested_blobs: BTreeMap::new(),
        reports_to_request: Default::default(),
        digest_checked: Default::default(),
        query_requests,
        queries: PendingQueries::default(),
    })
}

async fn hello(inbound: &mut Streaming<v1::AgentMessage>) -> Result<v1::Hello, Status> {
    let first = inbound.message().await?.and_then(|message| message.message);
    let Some(agent_message::Message::Hello(hello)) = first else {
        return Err(Status::invalid_argument("a stream starts with Hello"));
    };
    if hello.held.len() > limits::CLUSTER_WORKS
        || hello.cluster_id.len() > identity::ID_BYTES
        || !hello.held.keys().all(|n| names::is_work_name(n))
    {
        return Err(Status::invalid_argument(
            "Hello lists too many works, or a bad name",
        ));
    }
    Ok(hello)
}

/// Waits until the cache shows what the API server does. An agent may have heard of that state
/// from another replica, and must not be taken back.
async fn catch_up(hub: &Hub, entry: &ClusterEntry, cluster_version: u64) -> Result<(), Status> {
    loop {
        let works = hub
            .client
            .metadata(Request::get(paths::works_path(&entry.name)));
        // An Addon's pause is part of its works' orders.
        let addons = hub.addon_versions.since(hub, Instant::now());
        let (works, addons) = tokio::join!(works, addons);
        let works = works.map_err(unavailable)?;
        let addons =
            match (works.iter()).any(|work| pennant_api::work::is_generated(&work.metadata)) {
                true => addons.map_err(unavailable)?,
                false => Arc::default(),
            };
        let shows_addons = || {
            let is_cached = |(name, version): &(String, u64)| {
                hub.cache
                    .addon(name)
                    .is_some_and(|it| it.meta.version >= *version)
            };
            addons.iter().all(is_cached)
        };
        let shows = |cluster: &Cluster| {
            let cached = |work: &Meta| cluster.works.get(work.metadata.name.as_ref()?);
            (cluster.managed.as_ref()).is_some_and(|r| r.meta.version >= cluster_version)
                && cluster.works.len() == works.len()
                && (works.iter()).all(|work| {
                    cached(work).is_some_and(|w| w.meta.version >= version_of(&work.metadata))
                })
        };
        // If a work comes or goes meanwhile the two never agree, so look again before long.
        for _ in 0..50 {
            if shows_addons() && shows(&entry.state.lock()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

type Versions = Arc<[(String, u64)]>;

/// The last uncached reading of the Addons and when it began, so that streams can share one.
#[derive(Default)]
pub struct AddonVersions(Mutex<Option<(Instant, Versions)>>);

impl AddonVersions {
    async fn since(&self, hub: &Hub, time: Instant) -> Result<Versions, client::Error> {
        let mut last = self.0.lock().await;
        if let Some((_, versions)) = last.as_ref().filter(|(began, _)| *began > time) {
            return Ok(versions.clone());
        }
        let began = Instant::now();
        let all = hub.client.metadata(Request::get(paths::ADDONS)).await?;
        let version = |Meta { metadata }| {
            (
                metadata.name.clone().unwrap_or_default(),
                version_of(&metadata),
            )
        };
        Ok(last
            .insert((began, all.into_iter().map(version).collect()))
            .1
            .clone())
    }
}
