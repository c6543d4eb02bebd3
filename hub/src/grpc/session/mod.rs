//! One agent's stream.

mod catch_up;
mod claim;
mod inbound;
mod open;
mod outbound;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use pennant_api::{cluster::Stream, digest::Digest, instance::Instance};
use pennant_proto::{
    blob::Blob,
    v1::{self, hub_message::Message},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tonic::{Status, Streaming};

use self::inbound::cost;
pub use self::{claim::enrolled, open::open};
use super::context::GrpcContext;
use crate::{
    cache::ClusterEntry,
    model::{Cluster, Connection, QueryRequest},
    query::PendingQueries,
    rate_limit::{self, Bucket},
};

/// How long an ending stream waits for room in the channel to send its final status.
const CLOSE_TIME: Duration = Duration::from_secs(15);

/// Items are boxed, since each agent has a channel, which allocates 32 items at a time.
type Outbound = mpsc::Sender<Box<Result<v1::HubMessage, Status>>>;

pub struct Session {
    ctx: Arc<GrpcContext>,
    entry: Arc<ClusterEntry>,
    key: Digest,
    instance: Instance,
    stream: Stream,
    /// One plan's messages. The next plan waits until they are sent.
    queue: VecDeque<Message>,
    /// For each work, the blobs asked for and how much of the first has been sent.
    requested_blobs: BTreeMap<String, (VecDeque<Blob>, usize)>,
    /// The works whose reports to ask for.
    reports_to_request: BTreeSet<String>,
    digest_checked: BTreeSet<String>,
    query_requests: mpsc::UnboundedReceiver<Box<QueryRequest>>,
    queries: PendingQueries,
    /// An API list that was over the rate limit, and when to retry it. The agent never resends it.
    deferred_apis: Option<(Instant, v1::Apis)>,
}

fn revoked(cluster: &str) -> Status {
    Status::permission_denied(format!(
        "this agent's key is not enrolled for the cluster {cluster}"
    ))
}

fn superseded() -> Status {
    Status::aborted("another stream has connected as this cluster, or this one was taken for dead")
}

fn lease_lost() -> Status {
    Status::unavailable("this hub replica cannot renew its Lease")
}

impl Session {
    pub async fn run(mut self, inbound: Streaming<v1::AgentMessage>, outbound: Outbound) {
        let end = self.exchange(inbound, &outbound).await;
        tracing::info!(cause = end.message(), "agent disconnected");
        drop(self);
        drop(timeout(CLOSE_TIME, outbound.send(Box::new(Err(end)))).await);
    }

    async fn exchange(
        &mut self,
        mut inbound: Streaming<v1::AgentMessage>,
        outbound: &Outbound,
    ) -> Status {
        let ctx = self.ctx.clone();
        let (mut shutdown, mut lapse) = (
            pin!(ctx.shutdown.cancelled()),
            pin!(ctx.replica.lease_lost()),
        );
        let (mut bucket, mut read_at) = (Bucket(Instant::now()), None);
        let mut changed = self.entry.changed.subscribe();
        let mut stale = true;
        loop {
            if let Err(status) = self.check() {
                return status;
            }
            if stale && self.queue.is_empty() {
                stale = !self.plan();
            }
            let has_more = !(self.queue.is_empty()
                && self.reports_to_request.is_empty()
                && self.requested_blobs.is_empty());
            let retry_at = self.deferred_apis.as_ref().map(|(time, _)| *time);
            tokio::select! {
                () = &mut shutdown => return Status::unavailable("the hub is shutting down"),
                () = &mut lapse => return lease_lost(),
                _ = changed.changed() => stale = true,
                // Take queries only between plans, so that they neither pile up nor delay an order.
                Some(request) = self.query_requests.recv(), if self.queue.is_empty() => self.queue.push_back(self.queries.register(*request)),
                permit = outbound.reserve(), if has_more => match permit {
                    Ok(permit) => permit.send(Box::new(Ok(v1::HubMessage { message: self.next_message() }))),
                    Err(_) => return Status::cancelled("the agent closed the stream"),
                },
                // An agent that sends too much is read more slowly, and still gets its orders.
                () = sleep_until(read_at.unwrap_or_else(Instant::now)), if read_at.is_some() => read_at = None,
                () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {
                    if let Some((_, apis)) = self.deferred_apis.take() {
                        self.on_apis(apis);
                    }
                }
                received = inbound.message(), if read_at.is_none() => match received {
                    Ok(Some(message)) => {
                        let (units, now) = (cost(&message), Instant::now());
                        read_at = Some(bucket.charge(rate_limit::INBOUND, units, now)).filter(|time| *time > now);
                        stale |= self.receive(message);
                    }
                    Ok(None) => return Status::cancelled("the agent closed the stream"),
                    Err(status) => return status,
                },
            }
        }
    }

    fn check(&self) -> Result<(), Status> {
        let cluster = self.entry.state.lock();
        let listed = cluster
            .live_managed()
            .and_then(|it| it.spec.instance_with(&self.key));
        if listed != Some(&self.instance) {
            return Err(revoked(&self.entry.name));
        }
        match cluster.connections.get(&self.instance) {
            Some(connection)
                if connection.number == self.stream.number
                    && cluster.stream(&self.instance) == Some(&self.stream) =>
            {
                Ok(())
            }
            _ => Err(superseded()),
        }
    }

    /// Returns this session's connection, or `None` once another stream has replaced it.
    fn connection<'a>(&self, cluster: &'a mut Cluster) -> Option<&'a mut Connection> {
        let connection = cluster.connections.get_mut(&self.instance);
        connection.filter(|connection| connection.number == self.stream.number)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.entry.update(|cluster| {
            if self.connection(cluster).is_some() {
                cluster.connections.remove(&self.instance);
                cluster.mark_all_dirty();
            }
        });
    }
}
