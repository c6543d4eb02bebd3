//! One stream to the hub, from Hello to its end.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use pennant_api::{limits, names};
use pennant_proto::{
    blob::Packed,
    v1::{self, agent_message, hub_client::HubClient, hub_message::Message},
};
use pennant_runtime::lease::PROCESS;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming, transport::Channel};

use super::{
    HubConnector,
    assembly::{self, Assembly, Progress},
    queries::Queries,
};
use crate::desired::DesiredWork;

/// From this compressed size on, a bundle is worth parsing in `block_in_place`.
const SMALL_BYTES: usize = 16 << 10;
const OPENING_TIME: Duration = Duration::from_secs(30);

pub struct Stream<'a> {
    connector: &'a HubConnector<'a>,
    outbound: mpsc::Sender<v1::AgentMessage>,
    inbound: Streaming<v1::HubMessage>,
    apis: watch::Receiver<Option<v1::Apis>>,
    queries: Queries,
    assemblies: HashMap<String, Assembly>,
    /// Requests for blobs that wait for room in the stream, at most one per work.
    wants: BTreeMap<String, v1::Want>,
    /// Whether a checkpoint has followed the last order, and has yet to take effect.
    checkpoint: bool,
}

fn wrap(message: agent_message::Message) -> v1::AgentMessage {
    v1::AgentMessage {
        message: Some(message),
    }
}

impl<'a> Stream<'a> {
    pub async fn open(
        mut hub: HubClient<Channel>,
        connector: &'a HubConnector<'a>,
        queries: Queries,
    ) -> Result<Self, Status> {
        let registry = connector.registry;
        let (outbound, requests) = mpsc::channel(2);
        let hello = v1::Hello {
            agent_version: pennant_api::VERSION.to_owned(),
            held: registry.start_stream(),
            cluster_id: connector.cluster_id.clone(),
            process: (connector.lease_guard.filter(|it| it.is_held()))
                .map(|_| PROCESS.clone())
                .unwrap_or_default(),
        };
        drop(
            outbound
                .send(wrap(agent_message::Message::Hello(hello)))
                .await,
        );
        let opening =
            tokio::time::timeout(OPENING_TIME, hub.link(ReceiverStream::new(requests))).await;
        let response = opening.map_err(|_| Status::unavailable("no answer to Hello"))??;
        Ok(Self {
            connector,
            outbound,
            inbound: response.into_inner(),
            apis: connector.apis.clone(),
            queries,
            assemblies: HashMap::new(),
            wants: BTreeMap::new(),
            checkpoint: false,
        })
    }

    /// Returns why the stream ended.
    pub async fn run(mut self) -> Status {
        let outbound = self.outbound.clone();
        let mut apis = self.apis.borrow_and_update().clone();
        let (mut has_more, mut answer) = (true, None);
        loop {
            tokio::select! {
                () = self.connector.registry.reports.notified() => has_more = true,
                Ok(()) = self.apis.changed() => (apis, has_more) = (self.apis.borrow().clone(), true),
                Some(next) = self.queries.answers.recv(), if answer.is_none() => (answer, has_more) = (Some(next), true),
                permit = outbound.reserve(), if (has_more || !self.wants.is_empty()) && !outbound.is_closed() => {
                    let next = (self.wants.pop_first().map(|(_, want)| agent_message::Message::Want(want)))
                        .or_else(|| apis.take().map(agent_message::Message::Apis))
                        .or_else(|| self.connector.registry.next_report().map(agent_message::Message::Report))
                        .or_else(|| answer.take().map(agent_message::Message::Answer));
                    match (permit, next) {
                        (Ok(permit), Some(message)) => permit.send(wrap(message)),
                        // If the hub has closed its side, the inbound half will say why.
                        _ => has_more = false,
                    }
                }
                received = self.inbound.message() => match received {
                    Ok(Some(message)) => {
                        if let Err(status) = self.receive(message) {
                            return status;
                        }
                    }
                    Ok(None) => return Status::unavailable("the hub closed the stream"),
                    Err(status) => return status,
                },
            }
        }
    }

    fn receive(&mut self, message: v1::HubMessage) -> Result<(), Status> {
        let broken = |error: assembly::Error| {
            Status::data_loss(format!("the hub sent a bad bundle: {error}"))
        };
        match message.message {
            Some(Message::Order(order)) => {
                if !names::is_work_name(&order.work)
                    || self.assemblies.len() > limits::CLUSTER_WORKS
                {
                    return Err(Status::data_loss(
                        "the hub sent a bad name, or too many orders",
                    ));
                }
                if order.instance != self.connector.instance.wire() {
                    return Err(Status::failed_precondition(
                        "the hub takes this agent for another instance",
                    ));
                }
                self.checkpoint = false;
                self.connector.registry.order_arriving(&order);
                let work = order.work.clone();
                self.wants.remove(&work);
                let assembly = Assembly::new(order, self.assemblies.remove(&work));
                self.advance(assembly).map_err(broken)?;
            }
            Some(Message::Chunks(chunks)) => {
                if let Some(mut assembly) = self.assemblies.remove(&chunks.work) {
                    for chunk in chunks.chunks {
                        assembly.add(chunk).map_err(broken)?;
                    }
                    self.advance(assembly).map_err(broken)?;
                }
            }
            Some(Message::Checkpoint(_)) => self.checkpoint = true,
            Some(Message::Repeat(repeat)) => self.connector.registry.repeat(&repeat.work),
            Some(Message::Query(query)) => self.queries.open(query),
            Some(Message::More(more)) => self.queries.more(more.id),
            Some(Message::Cancel(cancel)) => self.queries.cancel(cancel.id),
            None => {}
        }
        if self.checkpoint && self.assemblies.is_empty() {
            self.checkpoint = false;
            self.connector.registry.checkpoint();
        }
        Ok(())
    }

    fn advance(&mut self, mut assembly: Assembly) -> Result<(), assembly::Error> {
        let work = assembly.order.work.clone();
        match assembly.advance(self.connector.registry.blobs(&work))? {
            Progress::Whole(packed) => {
                let serial = assembly.order.serial;
                let blobs = packed.iter().flat_map(Packed::blobs);
                let is_small = blobs.map(|blob| blob.compressed.len()).sum::<usize>() < SMALL_BYTES
                    && assembly.order.options.len() < SMALL_BYTES / 64;
                let read = || DesiredWork::read(assembly.order, packed, self.connector.key);
                let order = match is_small {
                    true => read(),
                    false => tokio::task::block_in_place(read),
                };
                self.connector.registry.deliver(serial, order);
                return Ok(());
            }
            Progress::Want(want) => drop(self.wants.insert(work.clone(), want)),
            Progress::Waiting => {}
        }
        self.assemblies.insert(work, assembly);
        Ok(())
    }
}
