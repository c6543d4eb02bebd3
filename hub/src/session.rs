//! One agent's stream.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use pennant_common::{
    api::{self, cluster::ManagedCluster, status::WorkStatus},
    blob::{self, Blob},
    client::{self, Call, Meta},
    content::Content,
    digest::Digest,
    limits, names,
    retry::Retry,
    text::clip,
    tls::Subject,
    watch::version_of,
};
use pennant_proto::v1::{self, agent_message, hub_message::Message, report::State};
use tokio::{sync::mpsc, time::timeout};
use tonic::{Status, Streaming};
use tracing::Instrument;

use crate::{
    bundle::{Source, Spec},
    content,
    index::Slot,
    model::{Answer, Apis, Cluster, Link, Sent, Stored},
    orders,
    queries::{Turn, Waiting},
    run::Hub,
};

const OPENING_TIME: Duration = Duration::from_secs(15);
/// Small enough that a pause is not stuck behind a large bundle for long.
const CHUNKS_BYTES: usize = 128 << 10;
const REPORT_BYTES: usize = 512 << 10;

static NEXT_LINK: AtomicU64 = AtomicU64::new(1);

type Outbound = mpsc::Sender<Result<v1::HubMessage, Status>>;

pub struct Session {
    hub: Arc<Hub>,
    slot: Arc<Slot>,
    key: Digest,
    id: u64,
    /// One plan's messages. The next plan waits until they are sent.
    queue: VecDeque<Message>,
    /// For each work, the blobs asked for and how much of the first has been sent.
    wanted: BTreeMap<String, (VecDeque<Blob>, usize)>,
    turns: mpsc::UnboundedReceiver<Turn>,
    queries: Waiting,
}

pub async fn open(
    hub: Arc<Hub>,
    subject: Subject,
    inbound: &mut Streaming<v1::AgentMessage>,
) -> Result<Session, Status> {
    let opening = async {
        let first = inbound.message().await?.and_then(|message| message.message);
        let Some(agent_message::Message::Hello(hello)) = first else {
            return Err(Status::invalid_argument("a stream starts with Hello"));
        };
        if hello.held.len() > limits::CLUSTER_WORKS
            || !hello.held.keys().all(|n| names::is_work_name(n))
        {
            return Err(Status::invalid_argument(
                "Hello lists too many works, or a bad name",
            ));
        }
        Ok((hello, caught_up(&hub, &subject).await?))
    };
    let behind = |_| Status::unavailable("the hub's cache is behind its API server");
    let (hello, slot) = (timeout(OPENING_TIME, opening)
        .await
        .map_err(behind)
        .flatten())
    .inspect_err(|status| tracing::warn!(cause = status.message(), "stream refused"))?;

    let held = hello.held.into_iter().map(|(name, digest)| {
        let digest = Digest::from_slice(&digest).map(|digest| digest.0.to_vec());
        (
            name,
            Sent {
                digest: digest.unwrap_or_default().into(),
                ..Sent::default()
            },
        )
    });
    let (line, turns) = mpsc::unbounded_channel();
    let link = Link {
        line: Some(line),
        id: NEXT_LINK.fetch_add(1, Ordering::Relaxed),
        agent_version: clip(&hello.agent_version, 64),
        sent: held.collect(),
        ..Link::default()
    };
    tracing::info!(version = link.agent_version, "agent connected");
    let id = link.id;
    slot.update(|cluster| {
        cluster.link = Some(link);
        cluster
            .works
            .values_mut()
            .for_each(|work| work.waiting_since = None);
        cluster.touch_all();
    });
    Ok(Session {
        hub,
        slot,
        key: subject.key,
        id,
        queue: VecDeque::new(),
        wanted: BTreeMap::new(),
        turns,
        queries: Waiting::default(),
    })
}

fn revoked(cluster: &str) -> Status {
    Status::permission_denied(format!(
        "this agent's key is not enrolled for the cluster {cluster}"
    ))
}

/// Checks the key, and waits until the cache shows what the API server does. An agent may have
/// heard of that state from another hub process, and must not be taken back.
async fn caught_up(hub: &Hub, subject: &Subject) -> Result<Arc<Slot>, Status> {
    let unavailable = |error: client::Error| {
        tracing::warn!(%error, "cannot read the cluster's objects");
        Status::unavailable("the hub cannot read its API server")
    };
    loop {
        let read = Call::get(api::cluster_path(&subject.cluster));
        let record = (hub
            .client
            .find::<ManagedCluster>(read)
            .await
            .map_err(unavailable)?)
        .filter(|r| r.metadata.deletion_timestamp.is_none() && r.spec.accepts(&subject.key))
        .ok_or_else(|| revoked(&subject.cluster))?;
        let list = Call::get(api::works_path(&subject.cluster)).metadata_list();
        let works: Vec<Meta> = hub.client.list(list).await.map_err(unavailable)?;
        // An Addon's pause is part of its works' orders.
        let generated = works
            .iter()
            .any(|work| api::work::is_generated(&work.metadata));
        let addons: Vec<Meta> = match generated {
            true => (hub
                .client
                .list(Call::get(api::ADDONS).metadata_list())
                .await)
                .map_err(unavailable)?,
            false => Vec::new(),
        };
        let shows_addons = || {
            let cached = |addon: &Meta| hub.index.addon(addon.metadata.name.as_ref()?);
            addons.iter().all(|addon| {
                cached(addon).is_some_and(|it| it.meta.version >= version_of(&addon.metadata))
            })
        };
        let shows = |cluster: &Cluster| {
            let cached = |work: &Meta| cluster.works.get(work.metadata.name.as_ref()?);
            (cluster.record.as_ref())
                .is_some_and(|r| r.meta.version >= version_of(&record.metadata))
                && cluster.works.len() == works.len()
                && (works.iter()).all(|work| {
                    cached(work).is_some_and(|w| w.meta.version >= version_of(&work.metadata))
                })
        };
        // If a work comes or goes meanwhile the two never agree, so look again before long.
        for _ in 0..50 {
            let slot = hub.index.slot(&subject.cluster);
            if let Some(slot) = slot.filter(|slot| shows_addons() && shows(&slot.state.lock())) {
                return Ok(slot);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Session {
    pub async fn run(mut self, inbound: Streaming<v1::AgentMessage>, outbound: Outbound) {
        let end = self.exchange(inbound, &outbound).await;
        tracing::info!(cause = end.message(), "agent disconnected");
        drop(self);
        drop(timeout(OPENING_TIME, outbound.send(Err(end))).await);
    }

    async fn exchange(
        &mut self,
        mut inbound: Streaming<v1::AgentMessage>,
        outbound: &Outbound,
    ) -> Status {
        let shutdown = self.hub.shutdown.clone();
        let mut changed = self.slot.changed.subscribe();
        let mut stale = true;
        loop {
            if let Err(status) = self.check() {
                return status;
            }
            if stale && self.queue.is_empty() {
                stale = !self.plan();
            }
            let has_more = !self.queue.is_empty() || !self.wanted.is_empty();
            tokio::select! {
                () = shutdown.cancelled() => return Status::unavailable("the hub is shutting down"),
                _ = changed.changed() => stale = true,
                // Only between plans, so that questions can neither pile up nor hold an order back.
                Some(turn) = self.turns.recv(), if self.queue.is_empty() => self.queue.push_back(self.queries.enter(turn)),
                permit = outbound.reserve(), if has_more => match permit {
                    Ok(permit) => permit.send(Ok(v1::HubMessage { message: self.next_message() })),
                    Err(_) => return Status::cancelled("the agent closed the stream"),
                },
                received = inbound.message() => match received {
                    Ok(Some(message)) => stale |= self.receive(message),
                    Ok(None) => return Status::cancelled("the agent closed the stream"),
                    Err(status) => return status,
                },
            }
        }
    }

    fn check(&self) -> Result<(), Status> {
        let cluster = self.slot.state.lock();
        if !cluster
            .live_record()
            .is_some_and(|record| record.spec.accepts(&self.key))
        {
            return Err(revoked(&self.slot.name));
        }
        match &cluster.link {
            Some(link) if link.id == self.id => Ok(()),
            _ => Err(Status::aborted(
                "another stream has connected as this cluster",
            )),
        }
    }

    /// Returns false if the cache is in no state to plan from.
    fn plan(&mut self) -> bool {
        let mut cluster = self.slot.state.lock();
        if !self.hub.index.is_whole() || cluster.link.as_ref().is_none_or(|link| link.id != self.id)
        {
            return false;
        }
        let plan = orders::plan(&mut cluster, Timestamp::now());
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
        // The shortest queue goes first, so that a small change overtakes a large transfer.
        let (work, (blobs, offset)) = self
            .wanted
            .iter_mut()
            .min_by_key(|(_, (blobs, _))| blobs.len())?;
        let mut chunks = Vec::new();
        let mut room = CHUNKS_BYTES;
        while let Some(blob) = blobs.front().filter(|_| room > 0) {
            let end = blob.compressed.len().min(*offset + room);
            let last = end == blob.compressed.len();
            chunks.push(v1::Chunk {
                digest: blob.digest.0.to_vec().into(),
                offset: *offset as u64,
                data: blob.compressed.slice(*offset..end),
                last,
            });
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

    fn on_apis(&self, apis: v1::Apis) {
        let Ok(list) = blob::decompress(&apis.versions, limits::APIS_BYTES) else {
            return tracing::warn!("dropped a list of APIs that is unreadable or too long");
        };
        let address = Content::plain(list).address;
        self.slot.update(|cluster| {
            let known = cluster
                .record
                .as_ref()
                .is_some_and(|record| record.facts.apis == Some(address));
            if let Some(link) = cluster.link.as_mut().filter(|link| link.id == self.id) {
                let unstored = (!known).then_some(apis.versions);
                link.apis = Some(Apis {
                    kubernetes_version: clip(&apis.kubernetes_version, 64),
                    address,
                    unstored,
                });
            }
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

    fn on_report(&self, report: v1::Report) -> bool {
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
                Answer::Status(status)
            }
            None => return false,
        };
        let forgotten = matches!(answer, Answer::Forgotten);
        let kept = Some(&report.kept_patches).filter(|json| json.len() <= limits::KEPT_BYTES);
        let kept = kept.and_then(|json| serde_json::from_slice(json).ok());
        let mut cluster = self.slot.state.lock();
        if let Some(sent) = self.latest(&mut cluster, &report.work, report.serial) {
            sent.kept = kept.unwrap_or_default();
            sent.answer = Some(answer);
            cluster.dirty.insert(report.work);
            self.slot.chores.notify_one();
        }
        forgotten
    }

    /// The latest order of this stream for a work, if `serial` is that order's.
    fn latest<'a>(
        &self,
        cluster: &'a mut Cluster,
        work: &str,
        serial: u64,
    ) -> Option<&'a mut Sent> {
        let link = cluster.link.as_mut().filter(|link| link.id == self.id)?;
        link.sent.get_mut(work).filter(|sent| sent.serial == serial)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.slot.update(|cluster| {
            if cluster.link.take_if(|link| link.id == self.id).is_some() {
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
    let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(20));
    loop {
        let result = hub.library.bundle(&slot.name, inline, refs).await;
        let finished = slot.update(|cluster| {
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
