//! One agent's stream.

mod claim;
mod opening;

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
    opening::{AddonVersions, open},
};
use crate::{
    bundle::{Source, Spec},
    content,
    index::Slot,
    model::{Answer, Apis, Cluster, Link, Sent, Stored},
    orders,
    queries::{Turn, Waiting},
    ration,
    ration::Tab,
    run::Hub,
};

/// How long the reason for a stream's end waits for room.
const PARTING_TIME: Duration = Duration::from_secs(15);
const APIS_RETRY: Duration = Duration::from_secs(60);
const REPORT_BYTES: usize = 512 << 10;

/// Boxed, since a channel takes room for 32 items at a time, and there is one for each agent.
type Outbound = mpsc::Sender<Box<Result<v1::HubMessage, Status>>>;

pub struct Session {
    hub: Arc<Hub>,
    slot: Arc<Slot>,
    key: Digest,
    instance: Instance,
    stream: Stream,
    /// One plan's messages. The next plan waits until they are sent.
    queue: VecDeque<Message>,
    /// For each work, the blobs asked for and how much of the first has been sent.
    wanted: BTreeMap<String, (VecDeque<Blob>, usize)>,
    /// The works whose reports to ask for.
    repeats: BTreeSet<String>,
    recalled: BTreeSet<String>,
    turns: mpsc::UnboundedReceiver<Box<Turn>>,
    queries: Waiting,
    /// A list of APIs that was over the ration, and when to try it again. The agent sends it once.
    deferred: Option<(Instant, v1::Apis)>,
}

fn revoked(cluster: &str) -> Status {
    Status::permission_denied(format!(
        "this agent's key is not enrolled for the cluster {cluster}"
    ))
}

fn superseded() -> Status {
    Status::aborted("another stream has connected as this cluster, or this one was taken for dead")
}

fn cut_off() -> Status {
    Status::unavailable("this hub replica cannot renew its Lease")
}

/// A list of APIs counts as what it may unpack to.
fn cost(message: &v1::AgentMessage) -> u32 {
    let is_packed = matches!(message.message, Some(agent_message::Message::Apis(_)));
    ration::units(message.encoded_len() + usize::from(is_packed) * limits::APIS_BYTES)
}

impl Session {
    pub async fn run(mut self, inbound: Streaming<v1::AgentMessage>, outbound: Outbound) {
        let end = self.exchange(inbound, &outbound).await;
        tracing::info!(cause = end.message(), "agent disconnected");
        drop(self);
        drop(timeout(PARTING_TIME, outbound.send(Box::new(Err(end)))).await);
    }

    async fn exchange(
        &mut self,
        mut inbound: Streaming<v1::AgentMessage>,
        outbound: &Outbound,
    ) -> Status {
        let hub = self.hub.clone();
        let (mut shutdown, mut lapse) =
            (pin!(hub.shutdown.cancelled()), pin!(hub.replica.cut_off()));
        let (mut tab, mut read_at) = (Tab(Instant::now()), None);
        let mut changed = self.slot.changed.subscribe();
        let mut stale = true;
        loop {
            if let Err(status) = self.check() {
                return status;
            }
            if stale && self.queue.is_empty() {
                stale = !self.plan();
            }
            let has_more =
                !(self.queue.is_empty() && self.repeats.is_empty() && self.wanted.is_empty());
            let retry_at = self.deferred.as_ref().map(|(time, _)| *time);
            tokio::select! {
                () = &mut shutdown => return Status::unavailable("the hub is shutting down"),
                () = &mut lapse => return cut_off(),
                _ = changed.changed() => stale = true,
                // Only between plans, so that questions can neither pile up nor hold an order back.
                Some(turn) = self.turns.recv(), if self.queue.is_empty() => self.queue.push_back(self.queries.enter(*turn)),
                permit = outbound.reserve(), if has_more => match permit {
                    Ok(permit) => permit.send(Box::new(Ok(v1::HubMessage { message: self.next_message() }))),
                    Err(_) => return Status::cancelled("the agent closed the stream"),
                },
                // An agent that sends too much is read more slowly, and still gets its orders.
                () = sleep_until(read_at.unwrap_or_else(Instant::now)), if read_at.is_some() => read_at = None,
                () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {
                    if let Some((_, apis)) = self.deferred.take() {
                        self.on_apis(apis);
                    }
                }
                received = inbound.message(), if read_at.is_none() => match received {
                    Ok(Some(message)) => {
                        let (units, now) = (cost(&message), Instant::now());
                        read_at = Some(tab.charge(ration::INBOUND, units, now)).filter(|time| *time > now);
                        stale |= self.receive(message);
                    }
                    Ok(None) => return Status::cancelled("the agent closed the stream"),
                    Err(status) => return status,
                },
            }
        }
    }

    fn check(&self) -> Result<(), Status> {
        let cluster = self.slot.state.lock();
        let listed = cluster
            .live_record()
            .and_then(|it| it.spec.instance_with(&self.key));
        if listed != Some(&self.instance) {
            return Err(revoked(&self.slot.name));
        }
        match cluster.links.get(&self.instance) {
            Some(link)
                if link.number == self.stream.number
                    && cluster.stream(&self.instance) == Some(&self.stream) =>
            {
                Ok(())
            }
            _ => Err(superseded()),
        }
    }

    /// Returns false if the cache is in no state to plan from.
    fn plan(&mut self) -> bool {
        let mut cluster = self.slot.state.lock();
        if !self.hub.index.is_whole() || self.link(&mut cluster).is_none() {
            return false;
        }
        // Or the queue would keep the room of its longest plan.
        self.queue.shrink_to_fit();
        let plan = orders::plan(&mut cluster, &self.instance, Timestamp::now());
        drop(cluster);
        self.slot.chores.notify_one();
        for message in &plan.messages {
            if let Message::Order(order) = message {
                self.wanted.remove(&order.work);
            }
        }
        self.queue.extend(plan.messages);
        for (name, spec) in plan.reads {
            tokio::spawn(
                read_content(self.hub.clone(), self.slot.clone(), name, spec).in_current_span(),
            );
        }
        true
    }

    fn next_message(&mut self) -> Option<Message> {
        if let Some(message) = self.queue.pop_front() {
            return Some(message);
        }
        if let Some(work) = self.repeats.pop_first() {
            return Some(Message::Repeat(v1::Repeat { work }));
        }
        // The shortest queue goes first, so that a small change overtakes a large transfer.
        let (work, (blobs, offset)) = self
            .wanted
            .iter_mut()
            .min_by_key(|(_, (blobs, _))| blobs.len())?;
        let mut chunks = Vec::new();
        let mut room = orders::BLOBS_BYTES;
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
        self.wanted.retain(|_, (blobs, _)| !blobs.is_empty());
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
        self.deferred = None;
        let Ok(list) = blob::decompress(&apis.versions, limits::APIS_BYTES) else {
            return tracing::warn!("dropped a list of APIs that is unreadable or too long");
        };
        let address = Content::plain(list).address;
        let kubernetes_version = clip(&apis.kubernetes_version, 64);
        self.deferred = self.slot.update(|cluster| {
            let record = cluster.record.as_ref();
            let known = record.is_some_and(|record| record.facts.apis == Some(address));
            let same = known
                && record
                    .is_some_and(|record| record.status.kubernetes_version == kubernetes_version);
            let (budget, units) = (&self.hub.rations.apis, ration::units(apis.versions.len()));
            if !same && !budget.take(self.slot.name.clone(), units, Instant::now()) {
                self.hub.counts.over_limit.inc();
                tracing::debug!("put off a list of APIs, since it changes too often");
                return Some((Instant::now() + APIS_RETRY, apis));
            }
            if let Some(link) = self.link(cluster) {
                let unstored = (!known).then_some(apis.versions);
                link.apis = Some(Apis {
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
        let bundle = (self.latest(&mut self.slot.state.lock(), &want.work, want.serial))
            .and_then(|sent| sent.bundle.clone());
        let Some(bundle) = bundle else { return };
        let blobs: VecDeque<Blob> = (want.digests.iter().take(2 * limits::BUNDLE_OBJECTS))
            .filter_map(|digest| bundle.get(&Digest::from_slice(digest)?).cloned())
            .collect();
        if !blobs.is_empty() {
            self.wanted.insert(want.work, (blobs, 0));
        }
    }

    fn on_report(&mut self, report: v1::Report) -> bool {
        let answer = match report.state {
            Some(State::Forgotten(_)) => Answer::Forgotten,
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
                Answer::of(&WorkStatus {
                    instance: self.instance.clone(),
                    ..status
                })
            }
            Some(State::StatusDigest(digest)) => match self.recall(&report.work, &digest) {
                Some(answer) => answer,
                None => return false,
            },
            None => return false,
        };
        let forgotten = matches!(answer, Answer::Forgotten);
        let kept = Some(&report.kept_patches)
            .filter(|json| !forgotten && json.len() <= limits::KEPT_BYTES);
        let kept = kept.and_then(|json| serde_json::from_slice(json).ok());
        let mut cluster = self.slot.state.lock();
        // Nothing shows the status of a work that the hub lacks, and an agent can name thousands.
        if (forgotten || cluster.works.contains_key(&report.work))
            && let Some(sent) = self.latest(&mut cluster, &report.work, report.serial)
        {
            sent.kept = kept.unwrap_or_default();
            sent.answer = Some(answer);
            if forgotten {
                cluster.replan(Some(&report.work));
            }
            cluster.dirty.insert(report.work);
            self.link(&mut cluster)
                .into_iter()
                .for_each(|link| link.heard = Timestamp::now());
            self.slot.chores.notify_one();
        }
        forgotten
    }

    /// The stored status, if it has this digest. Otherwise the agent is asked for its own.
    fn recall(&mut self, name: &str, digest: &[u8]) -> Option<Answer> {
        let cluster = self.slot.state.lock();
        let work = cluster.works.get(name)?;
        // The check costs far more than the message, so each work gets one.
        if self.recalled.insert(name.to_owned()) {
            let status = work.whole_status();
            if status.instance == self.instance && status.digest().0 == digest {
                return Some(Answer::of(&status));
            }
        }
        self.repeats.insert(name.to_owned());
        None
    }

    /// The latest order of this stream for a work, if `serial` is that order's.
    fn latest<'a>(
        &self,
        cluster: &'a mut Cluster,
        work: &str,
        serial: u64,
    ) -> Option<&'a mut Sent> {
        let link = self.link(cluster)?;
        link.sent.get_mut(work).filter(|sent| sent.serial == serial)
    }

    /// `None` once another stream has taken its place.
    fn link<'a>(&self, cluster: &'a mut Cluster) -> Option<&'a mut Link> {
        let link = cluster.links.get_mut(&self.instance);
        link.filter(|link| link.number == self.stream.number)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.slot.update(|cluster| {
            if self.link(cluster).is_some() {
                cluster.links.remove(&self.instance);
                cluster.touch_all();
            }
        });
    }
}

/// Reads a work's stored content, and keeps trying for as long as the work has this spec.
async fn read_content(hub: Arc<Hub>, slot: Arc<Slot>, name: String, spec: Arc<Spec>) {
    let Source::Stored { inline, refs } = &spec.source else {
        return;
    };
    let mut retry = Backoff::new(Duration::from_millis(500), Duration::from_secs(20));
    loop {
        let result = hub.library.bundle(&slot.name, inline, refs).await;
        let finished = slot.update_for(Some(&name), |cluster| {
            let work = cluster.works.get_mut(&name);
            let Some(work) = work.filter(|work| Arc::ptr_eq(&work.spec, &spec)) else {
                return true;
            };
            match result {
                Ok((packed, pieces)) => {
                    (work.stored, work.pieces) = (Stored::Read(packed), pieces);
                    true
                }
                Err(content::Error::Passing) => false,
                Err(content::Error::Unavailable(problem)) => {
                    work.stored = Stored::Failed(problem);
                    false
                }
                Err(content::Error::Lasting(problem)) => {
                    work.stored = Stored::Failed(problem);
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
