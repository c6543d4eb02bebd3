//! Answers requests. The hub does so for every cluster, and an agent for its own namespace.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture};
use kube::{Api, ResourceExt, api::DynamicObject, runtime::watcher::Config};
use pennant_api::{
    limits, names,
    request::{Kind, RequestSpec, RequestStatus},
    text::clip,
};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, CHUNK_BYTES, HEARTBEAT, Query, UPLOAD_PART_BYTES, refusal, seal};
use crate::{
    client::{self, Client, Request},
    paths::{escape, requests_path},
    watch::{self, Change, Relist},
};

/// One process answers at most this many requests of one kind at once.
const MAX_OPEN: usize = 256;
/// Each open plan may hold its whole upload in memory.
const MAX_OPEN_PLANS: usize = 8;
/// A request that nobody could answer for this long is not answered later.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(60);
/// A request that does not change for this long has lost its client, and is deleted.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A part waits this long for more data, which limits the number of writes for a busy log.
const BATCH_DELAY: Duration = Duration::from_millis(200);

pub trait QueryResponder: Send + Sync + 'static {
    /// Waits until this process can answer for the work. Nothing may happen before the answer is
    /// first polled, since another process may win the claim.
    fn accept<'a>(
        &'a self,
        namespace: &'a str,
        work: &'a str,
        query: Query,
    ) -> BoxFuture<'a, Answer>;

    /// Answers a query that came with an upload.
    fn answer_upload(&self, _body: Vec<u8>) -> Answer {
        refusal("this process takes no uploads")
    }
}

/// Answers the requests in `namespace`, or with `None` in all. It never returns.
pub async fn serve(
    client: Client,
    kind: Kind,
    namespace: Option<String>,
    responder: Arc<dyn QueryResponder>,
) {
    let api = match &namespace {
        Some(namespace) => Api::namespaced_with(client.kube(), namespace, &kind.resource()),
        None => Api::all_with(client.kube(), &kind.resource()),
    };
    let permits = Arc::new(Semaphore::new(max_open(kind)));
    let (mut open, mut relist) = (HashMap::new(), Relist::default());
    let handle = |change: Change<DynamicObject>| match change {
        Change::Init => relist.start(open.drain()),
        Change::InitDone => drop(relist.finish()),
        Change::Deleted(object) => drop(open.remove(&object.uid())),
        Change::Present(object) => {
            let (uid, observed) = (object.uid(), ObservedRequest::of(&object));
            let known = open.remove(&uid).or_else(|| relist.confirm(&uid));
            let (latest, task) = known.unwrap_or_else(|| {
                let (latest, changes) = tokio::sync::watch::channel(observed.clone());
                let namespace = object.namespace().unwrap_or_default();
                let handler = RequestHandler {
                    path: format!(
                        "{}/{}",
                        requests_path(kind, &namespace),
                        escape(&object.name_any())
                    ),
                    client: client.clone(),
                    responder: responder.clone(),
                    permits: permits.clone(),
                    kind,
                    namespace,
                    changes,
                };
                (latest, AbortOnDropHandle::new(tokio::spawn(handler.run())))
            });
            latest.send_replace(observed);
            open.insert(uid, (latest, task));
        }
        Change::Broken { .. } => {}
    };
    watch::run(&kind.plural(), api, Config::default(), handle).await;
}

fn max_open(kind: Kind) -> usize {
    if kind == Kind::Plan {
        MAX_OPEN_PLANS
    } else {
        MAX_OPEN
    }
}

#[derive(Clone)]
struct ObservedRequest {
    version: String,
    spec: RequestSpec,
    claimed: bool,
}

impl ObservedRequest {
    fn of(object: &DynamicObject) -> Self {
        Self {
            version: object.resource_version().unwrap_or_default(),
            spec: RequestSpec::deserialize(&object.data["spec"]).unwrap_or_default(),
            claimed: object.data["status"]["key"].is_string(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] client::Error),
    #[error(transparent)]
    Seal(#[from] seal::Error),
}

struct RequestHandler {
    client: Client,
    kind: Kind,
    namespace: String,
    path: String,
    responder: Arc<dyn QueryResponder>,
    permits: Arc<Semaphore>,
    changes: tokio::sync::watch::Receiver<ObservedRequest>,
}

impl RequestHandler {
    async fn run(self) {
        let mut changes = self.changes.clone();
        let abandoned =
            async { while matches!(timeout(IDLE_TIMEOUT, changes.changed()).await, Ok(Ok(()))) {} };
        let answering = async {
            match self.answer().await {
                // Another process has the claim, or the client has left.
                Err(Error::Api(error)) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => {
                    tracing::warn!(request = self.path, %error, "cannot answer a request")
                }
                Ok(()) => {}
            }
            std::future::pending().await
        };
        tokio::select! {
            () = abandoned => drop(self.client.run(Request::delete(&self.path, &json!({}))).await),
            () = answering => {}
        }
    }

    async fn answer(&self) -> Result<(), Error> {
        let ObservedRequest {
            version,
            spec,
            claimed: false,
        } = self.changes.borrow().clone()
        else {
            return Ok(());
        };
        let query = serde_json::from_str::<Query>(&spec.question).ok();
        let mut upload = None;
        let answer = match query
            .filter(|query| query.kind() == Some(self.kind) && names::is_work_name(&spec.work))
        {
            Some(Query::Plan { parts }) => {
                upload =
                    Some(parts).filter(|it| *it <= limits::PLAN_BYTES.div_ceil(UPLOAD_PART_BYTES));
                Ok(refusal(format!(
                    "a plan brings at most {} MiB",
                    limits::PLAN_BYTES >> 20
                )))
            }
            Some(query) => {
                timeout(
                    ACCEPT_TIMEOUT,
                    self.responder.accept(&self.namespace, &spec.work, query),
                )
                .await
            }
            None => Ok(refusal(format!(
                "version {} does not know this question as a {}",
                pennant_api::VERSION,
                self.kind.name()
            ))),
        };
        let Ok(mut answer) = answer else {
            return Ok(());
        };
        let permit = self.permits.try_acquire();
        if permit.is_err() {
            answer = refusal(format!(
                "{} such requests are open already; try again later",
                max_open(self.kind)
            ));
        }

        let key = seal::EphemeralKey::new()?;
        let (seal, path) = (key.agree(&spec.key)?, format!("{}/status", self.path));
        let mut status = RequestStatus {
            key: key.public,
            ..RequestStatus::default()
        };
        self.client
            .run(Request::set(&path, &version, "status", &status).metadata())
            .await?;
        if let Some(parts) = upload.filter(|_| permit.is_ok()) {
            let body = self.receive(parts, &seal).await?;
            (status.uploaded, answer) = (parts as i64, self.responder.answer_upload(body));
        }
        let mut changes = self.changes.clone();
        while !status.last
            && changes
                .wait_for(|observed| observed.spec.received >= status.part)
                .await
                .is_ok()
        {
            let (data, end) = next_part(&mut answer).await;
            status.part += 1;
            status.data = seal.close(status.part, &data)?;
            status.last = end.is_some();
            status.error = clip(
                &end.and_then(Result::err).unwrap_or_default(),
                limits::MESSAGE_BYTES,
            );
            let write = json!({"op": "add", "path": "/status", "value": status});
            self.client
                .run(Request::json_patch(&path, [write]).metadata())
                .await?;
        }
        Ok(())
    }

    /// Reads an upload, and acknowledges each part.
    async fn receive(&self, parts: usize, seal: &seal::Seal) -> Result<Vec<u8>, Error> {
        let (mut changes, mut body) = (self.changes.clone(), Vec::new());
        for n in (1..).take(parts) {
            let sent = changes.wait_for(|it| it.spec.upload_part >= n).await;
            let sent = sent.map(|it| it.spec.upload.clone()).unwrap_or_default();
            let part = seal.open(-n, &sent)?;
            if part.len() > UPLOAD_PART_BYTES {
                return Err(seal::Error.into());
            }
            body.extend(part);
            let read = json!({"status": {"uploaded": n}});
            let write = Request::merge_patch(format!("{}/status", self.path), &read);
            self.client.run(write.metadata()).await?;
        }
        Ok(body)
    }
}

/// Returns the next part, and how the answer ended if it has.
async fn next_part(answer: &mut Answer) -> (Vec<u8>, Option<Result<(), String>>) {
    let (mut data, mut until) = (Vec::new(), Instant::now() + HEARTBEAT);
    while data.len() < 2 * CHUNK_BYTES {
        match timeout_at(until, answer.next()).await {
            Ok(Some(Ok(chunk))) if chunk.len() > CHUNK_BYTES => {
                return (
                    data,
                    Some(Err("the agent sent too large a chunk".to_owned())),
                );
            }
            Ok(Some(Ok(chunk))) => data.extend_from_slice(&chunk),
            Ok(Some(Err(error))) => return (data, Some(Err(error))),
            Ok(None) => return (data, Some(Ok(()))),
            Err(_) => break,
        }
        until = until.min(Instant::now() + BATCH_DELAY);
    }
    (data, None)
}
