//! One agent's stream.

mod claim;
mod open;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use pennant_api::{
    cluster::Stream, digest::Digest, instance::Instance, limits, status::WorkStatus, text::clip,
};
use pennant_proto::{
    blob,
    blob::Blob,
    v1,
    v1::{agent_message, hub_message::Message, report::State},
};
use pennant_runtime::{backoff::Backoff, content::Content};
use prost::Message as _;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tonic::{Status, Streaming};
use tracing::Instrument;

pub use self::{
    claim::enrolled,
    open::{AddonVersions, open},
};
use crate::{
    app::Hub,
    cache::ClusterEntry,
    content_cache,
    model::{AgentReport, ApiList, Cluster, Connection, SentOrder, StoredBundle},
    plan::delivery,
    query::{PendingQueries, QueryRequest},
    rate_limit,
    rate_limit::Bucket,
    work_spec::{Source, Spec},
};

/// How long the reason for a stream's end waits for room.
const CLOSE_TIME: Duration = Duration::from_secs(15);
const APIS_RETRY: Duration = Duration::from_secs(60);
const REPORT_BYTES: usize = 512 << 10;

/// Boxed, since a channel takes room for 32 items at a time, and there is one for each agent.
type Outbound = mpsc::Sender<Box<Result<v1::HubMessage, Status>>>;

pub struct Session {
    hub: Arc<Hub>,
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
    /// A list of APIs that was over the ration, and when to try it again. The agent sends it once.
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

/// A list of APIs counts as what it may unpack to.
fn cost(message: &v1::AgentMessage) -> u32 {
    let is_packed = matches!(message.message, Some(agent_message::Message::Apis(_)));
    rate_limit::units(message.encoded_len() + usize::from(is_packed) * limits::APIS_BYTES)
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
        let hub = self.hub.clone();
        let (mut shutdown, mut lapse) = (
            pin!(hub.shutdown.cancelled()),
            pin!(hub.replica.lease_lost()),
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
                // Only between plans, so that questions can neither pile up nor hold an order back.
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

    /// Returns false if the cache is in no state to plan from.
    fn plan(&mut self) -> bool {
        let mut cluster = self.entry.state.lock();
        if !self.hub.cache.is_synced() || self.connection(&mut cluster).is_none() {
            return false;
        }
        // Or the queue would keep the room of its longest plan.
        self.queue.shrink_to_fit();
        let plan = delivery::plan(&mut cluster, &self.instance, Timestamp::now());
        drop(cluster);
        self.entry.wake_controller.notify_one();
        for message in &plan.messages {
            if let Message::Order(order) = message {
                self.requested_blobs.remove(&order.work);
            }
        }
        self.queue.extend(plan.messages);
        for (name, spec) in plan.reads {
            tokio::spawn(
                read_content(self.hub.clone(), self.entry.clone(), name, spec).in_current_span(),
            );
        }
        true
    }

    fn next_message(&mut self) -> Option<Message> {
        if let Some(message) = self.queue.pop_front() {
            return Some(message);
        }
        if let Some(work) = self.reports_to_request.pop_first() {
            return Some(Message::Repeat(v1::Repeat { work }));
        }
        // The shortest queue goes first, so that a small change overtakes a large transfer.
        let (work, (blobs, offset)) = self
            .requested_blobs
            .iter_mut()
            .min_by_key(|(_, (blobs, _))| blobs.len())?;
        let mut chunks = Vec::new();
        let mut room = delivery::BLOBS_BYTES;
        while let Some(blob) = blobs.front().filter(|_| room > 0) {
            let end = blob.compressed.len().min(*offset + room);
            let last = end == blob.compressed.len();
            chunks.push(blob.chunk(*offset..end));
            room -= end - *offset;
            *offset = if last { 0 } else { end };
            if last {
                blobs.pop_front();
            }
        }
        let work = work.clone();
        self.requested_blobs
            .retain(|_, (blobs, _)| !blobs.is_empty());
        Some(Message::Chunks(v1::Chunks { work, chunks }))
    }

    /// Returns whether the message can change what is to be sent.
    fn receive(&mut self, message: v1::AgentMessage) -> bool {
        match message.message {
            Some(agent_message::Message::Want(want)) => self.on_want(want),
            Some(agent_message::Message::Report(report)) => return self.on_report(report),
            Some(agent_message::Message::Apis(apis)) => self.on_apis(apis),
            Some(agent_message::Message::Answer(answer)) => self.queries.answer(answer),
            Some(agent_message::Message::Hello(_)) | None => {}
        }
        false
    }

    fn on_apis(&mut self, apis: v1::Apis) {
        self.deferred_apis = None;
        let Ok(list) = blob::decompress(&apis.versions, limits::APIS_BYTES) else {
            return tracing::warn!("dropped a list of APIs that is unreadable or too long");
        };
        let address = Content::plain(list).address;
        let kubernetes_version = clip(&apis.kubernetes_version, 64);
        self.deferred_apis = self.entry.update(|cluster| {
            let managed = cluster.managed.as_ref();
            let known = managed.is_some_and(|managed| managed.facts.apis == Some(address));
            let same = known
                && managed
                    .is_some_and(|managed| managed.status.kubernetes_version == kubernetes_version);
            let (limiter, units) = (
                &self.hub.limits.apis,
                rate_limit::units(apis.versions.len()),
            );
            if !same && !limiter.take(self.entry.name.clone(), units, Instant::now()) {
                self.hub.counters.over_limit.inc();
                tracing::debug!("put off a list of APIs, since it changes too often");
                return Some((Instant::now() + APIS_RETRY, apis));
            }
            if let Some(connection) = self.connection(cluster) {
                let unstored = (!known).then_some(apis.versions);
                connection.apis = Some(ApiList {
                    kubernetes_version,
                    address,
                    unstored,
                });
            }
            None
        });
    }

    /// Blobs come only from the bundle of this cluster's own order, whatever is asked for.
    fn on_want(&mut self, want: v1::Want) {
        let bundle = (self.latest_order(&mut self.entry.state.lock(), &want.work, want.serial))
            .and_then(|sent| sent.bundle.clone());
        let Some(bundle) = bundle else { return };
        let blobs: VecDeque<Blob> = (want.digests.iter().take(2 * limits::BUNDLE_OBJECTS))
            .filter_map(|digest| bundle.get(&Digest::from_slice(digest)?).cloned())
            .collect();
        if !blobs.is_empty() {
            self.requested_blobs.insert(want.work, (blobs, 0));
        }
    }

    fn on_report(&mut self, report: v1::Report) -> bool {
        let received = match report.state {
            Some(State::Forgotten(_)) => AgentReport::Forgotten,
            Some(State::Status(json)) => {
                let status = (json.len() <= REPORT_BYTES)
                    .then(|| serde_json::from_slice::<WorkStatus>(&json));
                let Some(Ok(status)) = status else {
                    tracing::warn!(
                        work = clip(&report.work, 64),
                        "dropped an unreadable report"
                    );
                    return false;
                };
                AgentReport::of(&WorkStatus {
                    instance: self.instance.clone(),
                    ..status
                })
            }
            Some(State::StatusDigest(digest)) => match self.stored_report(&report.work, &digest) {
                Some(received) => received,
                None => return false,
            },
            None => return false,
        };
        let forgotten = matches!(received, AgentReport::Forgotten);
        let kept_patches = Some(&report.kept_patches)
            .filter(|json| !forgotten && json.len() <= limits::KEPT_BYTES);
        let kept_patches = kept_patches.and_then(|json| serde_json::from_slice(json).ok());
        let mut cluster = self.entry.state.lock();
        // Nothing shows the status of a work that the hub lacks, and an agent can name thousands.
        if (forgotten || cluster.works.contains_key(&report.work))
            && let Some(sent) = self.latest_order(&mut cluster, &report.work, report.serial)
        {
            sent.kept_patches = kept_patches.unwrap_or_default();
            sent.report = Some(received);
            if forgotten {
                cluster.replan(Some(&report.work));
            }
            cluster.dirty.insert(report.work);
            self.connection(&mut cluster)
                .into_iter()
                .for_each(|connection| connection.last_report_at = Timestamp::now());
            self.entry.wake_controller.notify_one();
        }
        forgotten
    }

    /// The stored status, if it has this digest. Otherwise the agent is asked for its own.
    fn stored_report(&mut self, name: &str, digest: &[u8]) -> Option<AgentReport> {
        let cluster = self.entry.state.lock();
        let work = cluster.works.get(name)?;
        // The check costs far more than the message, so each work gets one.
        if self.digest_checked.insert(name.to_owned()) {
            let status = work.full_status();
            if status.instance == self.instance && status.digest().0 == digest {
                return Some(AgentReport::of(&status));
            }
        }
        self.reports_to_request.insert(name.to_owned());
        None
    }

    /// The latest order of this stream for a work, if `serial` is that order's.
    fn latest_order<'a>(
        &self,
        cluster: &'a mut Cluster,
        work: &str,
        serial: u64,
    ) -> Option<&'a mut SentOrder> {
        let connection = self.connection(cluster)?;
        connection
            .sent
            .get_mut(work)
            .filter(|sent| sent.serial == serial)
    }

    /// `None` once another stream has taken its place.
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

/// Reads a work's stored content, and keeps trying for as long as the work has this spec.
async fn read_content(hub: Arc<Hub>, entry: Arc<ClusterEntry>, name: String, spec: Arc<Spec>) {
    let Source::Stored { inline, refs } = &spec.source else {
        return;
    };
    let mut retry = Backoff::new(Duration::from_millis(500), Duration::from_secs(20));
    loop {
        let result = hub.content_cache.bundle(&entry.name, inline, refs).await;
        let finished = entry.update_for(Some(&name), |cluster| {
            let work = cluster.works.get_mut(&name);
            let Some(work) = work.filter(|work| Arc::ptr_eq(&work.spec, &spec)) else {
                return true;
            };
            match result {
                Ok((packed, contents)) => {
                    (work.stored, work.contents) = (StoredBundle::Read(packed), contents);
                    true
                }
                Err(content_cache::Error::Transient) => false,
                Err(content_cache::Error::Unavailable(problem)) => {
                    work.stored = StoredBundle::Failed(problem);
                    false
                }
                Err(content_cache::Error::Permanent(problem)) => {
                    work.stored = StoredBundle::Failed(problem);
                    true
                }
            }
        });
        if finished {
            return;
        }
        retry.sleep().await;
    }
}
