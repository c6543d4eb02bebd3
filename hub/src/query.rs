//! Answers requests. Most are relayed to the agents whose streams this replica holds.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture};
use pennant_api::{Side, request::Kind};
use pennant_proto::v1::{self, answer::Part, hub_message::Message};
use pennant_runtime::lease::PROCESS;
use pennant_runtime::request::{
    self, Answer, Query,
    serve::{self, QueryResponder},
};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::{
    cache::Cache,
    controller::addon::{self, AddonContext, PlanResponder},
    model::{Cluster, QueryRequest, QuerySender},
};

/// How often a query checks whether its agent has connected to this replica.
const RECHECK: Duration = Duration::from_millis(250);

static NEXT_QUERY: AtomicU64 = AtomicU64::new(1);

/// A session's queries that wait for an answer.
#[derive(Default)]
pub struct PendingQueries(HashMap<u64, oneshot::Sender<Part>>);

impl PendingQueries {
    /// Records where the reply goes, and returns the message to send.
    pub fn register(&mut self, request: QueryRequest) -> Message {
        match request.reply {
            Some(reply) => self.0.insert(request.id, reply),
            None => self.0.remove(&request.id),
        };
        request.message
    }

    /// An answer that nobody asked for is dropped.
    pub fn answer(&mut self, answer: v1::Answer) {
        if let Some((reply, part)) = self.0.remove(&answer.id).zip(answer.part) {
            drop(reply.send(part));
        }
    }
}

pub fn start(ctx: &Arc<AddonContext>) {
    for kind in Side::Hub.requests() {
        // A plan shows the whole fleet, so the right to ask in one cluster's namespace is too little.
        if *kind == Kind::Plan {
            let (namespace, plans) = (ctx.namespace.clone(), PlanResponder::new(ctx.clone()));
            tokio::spawn(serve::serve(
                ctx.client.clone(),
                *kind,
                Some(namespace),
                Arc::new(plans),
            ));
            continue;
        }
        tokio::spawn(serve::serve(
            ctx.client.clone(),
            *kind,
            None,
            Arc::new(Relay(ctx.clone())),
        ));
    }
}

/// Returns the sender for the instance that has the work, if this replica serves it.
fn sender_for(cluster: &Cluster, work: &str, question: &Query) -> Option<QuerySender> {
    let connection = match (question, cluster.works.get(work)) {
        (Query::Render { instance, .. }, _) => cluster.connections.get(instance),
        (_, Some(work)) => cluster.connection_for(work),
        (_, None) => (cluster
            .connections
            .values()
            .find(|it| it.sent.contains_key(work)))
        .or(cluster.connections.values().next()),
    };
    connection?.query_sender.clone()
}

/// Waits until this replica holds the agent's stream. Nothing is sent before the answer is polled.
pub async fn ask(cache: &Cache, cluster: &str, work: &str, question: &Query) -> Answer {
    loop {
        let entry = cache.entry(cluster);
        match entry.and_then(|entry| sender_for(&entry.state.lock(), work, question)) {
            Some(sender) => return OpenQuery::new(sender, work, question).answer(),
            None => tokio::time::sleep(RECHECK).await,
        }
    }
}

struct Relay(Arc<AddonContext>);

impl QueryResponder for Relay {
    fn accept<'a>(
        &'a self,
        cluster: &'a str,
        work: &'a str,
        question: Query,
    ) -> BoxFuture<'a, Answer> {
        let accepting = async move {
            if let Query::Chart { replica, job } = question {
                return self.render(cluster, work, &replica, job).await;
            }
            let from_agent = ask(&self.0.cache, cluster, work, &question).await;
            let (ctx, cluster, work) = (self.0.clone(), cluster.to_owned(), work.to_owned());
            let from_hub = match question {
                Query::Diff { .. } => request::answer_once(async move {
                    Ok(addon::preview(&ctx, &cluster, &work).await.encode())
                }),
                Query::Discarded => request::answer_once(async move {
                    let copy = addon::discarded::read(&ctx, &cluster, &work).await;
                    copy.map_err(|error| error.to_string())
                }),
                _ => return from_agent,
            };
            from_agent.chain(from_hub).boxed()
        };
        accepting.boxed()
    }
}

impl Relay {
    async fn render(&self, namespace: &str, addon: &str, replica: &str, job: Value) -> Answer {
        // The answer has any Addon's Secrets, so the right to ask about one cluster is too little.
        if namespace != self.0.namespace {
            return request::refusal("charts are rendered only in the hub's namespace");
        }
        if replica != *PROCESS {
            return std::future::pending().await;
        }
        let (ctx, addon) = (self.0.clone(), addon.to_owned());
        request::answer_once(async move {
            let answer = addon::render_for_leader(&ctx, &addon, job).await;
            Ok(answer.to_string().into_bytes())
        })
    }
}

struct OpenQuery {
    id: u64,
    sender: QuerySender,
    /// The query's first message, until that is sent.
    opening: Option<Message>,
}

impl OpenQuery {
    fn new(sender: QuerySender, work: &str, question: &Query) -> Self {
        let id = NEXT_QUERY.fetch_add(1, Ordering::Relaxed);
        let query = v1::Query {
            id,
            work: work.to_owned(),
            question: serde_json::json!(question).to_string().into(),
        };
        Self {
            id,
            sender,
            opening: Some(Message::Query(query)),
        }
    }

    fn answer(self) -> Answer {
        let step =
            |mut query: Self| async move { Ok(query.next().await?.map(|data| (data, query))) };
        futures::stream::try_unfold(self, step).boxed()
    }

    async fn next(&mut self) -> Result<Option<Bytes>, String> {
        let (id, (reply, answer)) = (self.id, oneshot::channel());
        let message = self
            .opening
            .take()
            .unwrap_or(Message::More(v1::More { id }));
        drop(self.sender.send(Box::new(QueryRequest {
            id,
            message,
            reply: Some(reply),
        })));
        match answer.await {
            Ok(Part::Data(data)) => Ok(Some(data)),
            Ok(Part::Done(_)) => Ok(None),
            Ok(Part::Error(error)) => Err(error),
            Err(_) => Err("the agent's connection has ended; try again".to_owned()),
        }
    }
}

impl Drop for OpenQuery {
    fn drop(&mut self) {
        if self.opening.is_none() {
            let (id, message) = (self.id, Message::Cancel(v1::Cancel { id: self.id }));
            drop(self.sender.send(Box::new(QueryRequest {
                id,
                message,
                reply: None,
            })));
        }
    }
}
