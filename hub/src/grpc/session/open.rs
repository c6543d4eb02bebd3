//! Opens a stream: waits for a permit, checks the key, claims the instance, and catches up.
//!
//! The claim is in `status.instances` of the ManagedCluster, and ends the previous stream on any
//! replica. The cache catches up after the claim, so that it covers all that stream was sent.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use pennant_api::{cluster::Stream, digest::Digest, instance::Instance, limits, names, text::clip};
use pennant_proto::{
    tls::CertificateSubject,
    v1::{self, agent_message},
};
use pennant_runtime::lease::PROCESS;
use tokio::{sync::mpsc, time::timeout};
use tonic::{Status, Streaming};

use super::{
    Session,
    catch_up::catch_up,
    claim::{claim, enrolled},
    lease_lost, superseded,
};
use crate::{
    cache::ClusterEntry,
    grpc::context::GrpcContext,
    model::{Connection, QuerySender, SentOrder},
    plan::identity::{self, AgentIdentity},
    query::PendingQueries,
};

const OPENING_TIME: Duration = Duration::from_secs(15);

static NEXT_STREAM: AtomicI64 = AtomicI64::new(1);

/// Marks a stream as opening, so that the cluster controller does not clear its claim as ended.
struct Opening(Arc<ClusterEntry>, Instance);

impl Opening {
    fn new(ctx: &GrpcContext, cluster: &str, instance: Instance) -> Self {
        let entry = ctx
            .cache
            .update_or_create(cluster, |cluster| cluster.opening.push(instance.clone()));
        Self(entry, instance)
    }

    /// Records the stream in the cache, unless another has claimed the instance meanwhile.
    fn connect(
        &self,
        hello: v1::Hello,
        stream: &Stream,
        sender: QuerySender,
    ) -> Result<(), Status> {
        let connection = Connection {
            query_sender: Some(sender),
            number: stream.number,
            agent_version: clip(&hello.agent_version, 64),
            sent: held_orders(hello.held),
            ..Connection::default()
        };
        self.0.update(|cluster| {
            if cluster.stream(&self.1) != Some(stream) {
                return Err(superseded());
            }
            tracing::info!(
                version = connection.agent_version,
                instance = self.1.label(),
                "agent connected"
            );
            cluster.connections.insert(self.1.clone(), connection);
            for work in cluster.works.values_mut() {
                work.waiting_since = None;
            }
            cluster.mark_all_dirty();
            Ok(())
        })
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
    ctx: Arc<GrpcContext>,
    subject: CertificateSubject,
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
    // After a restart all agents connect at once. Without a limit, all would time out together.
    let busy = || {
        ctx.counters.over_limit.inc();
        Status::unavailable("the hub is busy opening other streams")
    };
    let own_permit = ctx.limits.openings_by_key.take(subject.key);
    let _own_permit = own_permit.ok_or_else(busy)?;
    let permit = timeout(OPENING_TIME, ctx.limits.openings.acquire())
        .await
        .map_err(|_| busy())?;
    let steps = async {
        if ctx.replica.lease_lost().now_or_never().is_some() {
            return Err(lease_lost());
        }
        let managed = enrolled(&ctx, &subject).await?;
        let instance = managed.spec.instance_with(&subject.key);
        let instance = instance.cloned().unwrap_or_default();
        let opening = Opening::new(&ctx, &subject.cluster, instance);
        let agent = AgentIdentity {
            cluster_id: &hello.cluster_id,
            process: &hello.process,
        };
        let version = claim(&ctx, &subject, managed, agent, &stream).await?;
        catch_up(&ctx, &opening.0, version).await?;
        Ok(opening)
    };
    let behind = |_| Status::unavailable("the hub's cache is behind its API server");
    let opening = (timeout(OPENING_TIME, steps).await.map_err(behind).flatten())
        .inspect_err(|status| tracing::warn!(cause = status.message(), "stream refused"))?;

    let (sender, query_requests) = mpsc::unbounded_channel();
    opening.connect(hello, &stream, sender)?;
    drop(permit);
    Ok(Session {
        ctx,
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

/// The orders that the agent says it holds, of which the hub knows only the digests.
fn held_orders(held: impl IntoIterator<Item = (String, Bytes)>) -> BTreeMap<String, SentOrder> {
    let orders = held.into_iter().map(|(name, digest)| {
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
    orders.collect()
}
