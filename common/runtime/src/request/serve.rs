//! The answering side of requests. The hub runs it for every cluster, and an agent for its own
//! namespace.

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

use super::{Answer, CHUNK_BYTES, HEARTBEAT, Query, refusal, seal};
use crate::{
    client,
    client::{Client, Request},
    paths::{escape, requests_path},
    watch,
    watch::{Change, Relist},
};

/// Requests of one kind that one process answers at once.
const AT_ONCE: usize = 256;
/// A request that nobody could answer for this long is not answered later.
const CLAIM_TIME: Duration = Duration::from_secs(60);
/// A request that stands still for this long has lost its asker, and is deleted.
const ABANDONED: Duration = Duration::from_secs(300);
/// How long a part waits for more to hold, which bounds the writes for a busy log.
const GATHERING: Duration = Duration::from_millis(200);

pub trait Answerer: Send + Sync + 'static {
    /// Waits until this process can answer for the work. Nothing may happen before the answer is
    /// first polled, since another process may win the claim.
    fn accept<'a>(
        &'a self,
        namespace: &'a str,
        work: &'a str,
        question: Query,
    ) -> BoxFuture<'a, Answer>;
}

/// Answers the requests in `namespace`, or with `None` in all. It never returns.
pub async fn serve(
    client: Client,
    kind: Kind,
    namespace: Option<String>,
    answerer: Arc<dyn Answerer>,
) {
    let api = match &namespace {
        Some(namespace) => Api::namespaced_with(client.kube(), namespace, &kind.resource()),
        None => Api::all_with(client.kube(), &kind.resource()),
    };
    let turns = Arc::new(Semaphore::new(AT_ONCE));
    let (mut open, mut relist) = (HashMap::new(), Relist::default());
    let handle = |change: Change<DynamicObject>| match change {
        Change::Init => relist.start(open.drain()),
        Change::InitDone => drop(relist.finish()),
        Change::Deleted(object) => drop(open.remove(&object.uid())),
        Change::Present(object) => {
            let (uid, seen) = (object.uid(), Seen::of(&object));
            let known = open.remove(&uid).or_else(|| relist.confirm(&uid));
            let (latest, task) = known.unwrap_or_else(|| {
                let (latest, changes) = tokio::sync::watch::channel(seen.clone());
                let namespace = object.namespace().unwrap_or_default();
                let errand = RequestHandler {
                    path: format!(
                        "{}/{}",
                        requests_path(kind, &namespace),
                        escape(&object.name_any())
                    ),
                    client: client.clone(),
                    answerer: answerer.clone(),
                    turns: turns.clone(),
                    kind,
                    namespace,
                    changes,
                };
                (latest, AbortOnDropHandle::new(tokio::spawn(errand.run())))
            });
            latest.send_replace(seen);
            open.insert(uid, (latest, task));
        }
        Change::Broken { .. } => {}
    };
    watch::run(&kind.plural(), api, Config::default(), handle).await;
}

#[derive(Clone)]
struct Seen {
    version: String,
    spec: RequestSpec,
    claimed: bool,
}

impl Seen {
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
    answerer: Arc<dyn Answerer>,
    turns: Arc<Semaphore>,
    changes: tokio::sync::watch::Receiver<Seen>,
}

impl RequestHandler {
    async fn run(self) {
        let mut changes = self.changes.clone();
        let abandoned =
            async { while matches!(timeout(ABANDONED, changes.changed()).await, Ok(Ok(()))) {} };
        let answering = async {
            match self.answer().await {
                // Another process has the claim, or the asker has left.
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
        let Seen {
            version,
            spec,
            claimed: false,
        } = self.changes.borrow().clone()
        else {
            return Ok(());
        };
        let question = serde_json::from_str::<Query>(&spec.question).ok();
        let answer = match question
            .filter(|question| question.kind() == self.kind && names::is_work_name(&spec.work))
        {
            Some(question) => {
                timeout(
                    CLAIM_TIME,
                    self.answerer.accept(&self.namespace, &spec.work, question),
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
        let turn = self.turns.try_acquire();
        if turn.is_err() {
            answer = refusal(format!(
                "{AT_ONCE} such requests are open already; try again later"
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
        let mut changes = self.changes.clone();
        while !status.last
            && changes
                .wait_for(|seen| seen.spec.received >= status.part)
                .await
                .is_ok()
        {
            let (data, end) = gather(&mut answer).await;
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
}

/// The next part, and how the answer ended if it has.
async fn gather(answer: &mut Answer) -> (Vec<u8>, Option<Result<(), String>>) {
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
        until = until.min(Instant::now() + GATHERING);
    }
    (data, None)
}
