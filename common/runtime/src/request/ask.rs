//! This is the client side of a request. It creates the request, reads its answer part by part, and
//! deletes it.

use std::time::Duration;

use futures::future::BoxFuture;
use pennant_api::{
    limits,
    request::{RequestSpec, RequestStatus},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::Instant;

use super::{
    HEARTBEAT, Query, UPLOAD_PART_BYTES,
    seal::{self, EphemeralKey, Seal},
};
use crate::{
    client::{self, Client, Meta, Request},
    paths::{escape, requests_path},
};

const FIRST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(300);
/// An agent must look offline for this long, so that a reconnect fails no request.
const OFFLINE_GRACE: Duration = Duration::from_secs(2);
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);
/// This limits any answer but a log. The longest is a bundle, with a line break after each object.
const ANSWER_BYTES: usize = limits::BUNDLE_BYTES + limits::BUNDLE_OBJECTS;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] client::Error),
    #[error(transparent)]
    Seal(#[from] seal::Error),
    /// The message comes from the process that answered.
    #[error("{0}")]
    Refused(String),
    #[error("no request can carry this query")]
    OnlyForTheHub,
    #[error("the agent is offline")]
    Offline,
    #[error("nothing has taken the request up")]
    Unclaimed,
    #[error(
        "the request has been deleted, as happens when its answer goes unread for five minutes"
    )]
    Deleted,
    #[error("the answer has broken off; try again")]
    BrokenOff,
    #[error("the answer is longer than {} MiB", ANSWER_BYTES >> 20)]
    TooLong,
    #[error("cannot read the agent's answer; is this program older than the agent?")]
    Unreadable,
}

/// This callback tells whether the agent is known to be offline, which ends the wait for a claim.
pub type IsOffline<'a> = Box<dyn Fn() -> BoxFuture<'a, bool> + Send + Sync + 'a>;

#[derive(Deserialize)]
struct StatusOnly {
    #[serde(default)]
    status: RequestStatus,
}

pub struct OpenRequest<'a> {
    client: &'a Client,
    is_offline: IsOffline<'a>,
    path: String,
    key: EphemeralKey,
    seal: Option<Seal>,
    received: i64,
    end: Option<Result<(), String>>,
}

impl<'a> OpenRequest<'a> {
    pub async fn open(
        client: &'a Client,
        namespace: &str,
        work: &str,
        query: &Query,
        is_offline: IsOffline<'a>,
    ) -> Result<Self, Error> {
        let (kind, key) = (
            query.kind().ok_or(Error::OnlyForTheHub)?,
            EphemeralKey::new()?,
        );
        let collection = requests_path(kind, namespace);
        let spec = RequestSpec {
            work: work.to_owned(),
            question: json!(query).to_string(),
            key: key.public.clone(),
            ..RequestSpec::default()
        };
        let object = json!({"apiVersion": "pennant.dev/v1", "kind": kind.name(), "metadata": {"generateName": "pennant-"}, "spec": spec});
        let made: Meta = client
            .send(Request::create(&collection, &object).metadata())
            .await?;
        Ok(Self {
            path: format!(
                "{collection}/{}",
                escape(&made.metadata.name.unwrap_or_default())
            ),
            client,
            is_offline,
            key,
            seal: None,
            received: 0,
            end: None,
        })
    }

    /// Returns the next part, which may be empty, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if let Some(end) = self.end.clone() {
            return end.map(|()| None).map_err(Error::Refused);
        }
        let status = self.poll(|status| status.part > self.received).await?;
        let seal = match &self.seal {
            Some(seal) => seal,
            None => self.seal.insert(self.key.agree(&status.key)?),
        };
        self.received += 1;
        let data = seal.open(self.received, &status.data)?;
        if status.last {
            self.end = Some(if status.error.is_empty() {
                Ok(())
            } else {
                Err(status.error)
            });
        } else {
            let read =
                Request::merge_patch(&self.path, &json!({"spec": {"received": self.received}}));
            self.client.run(read.metadata()).await?;
        }
        Ok(Some(data))
    }

    /// Sends `body` part by part. It stops early if the answer begins, which is then a refusal.
    pub async fn upload(&self, body: &[u8]) -> Result<(), Error> {
        let mut status = self.poll(|status| !status.key.is_empty()).await?;
        let seal = self.key.agree(&status.key)?;
        for (n, part) in (1..).zip(body.chunks(UPLOAD_PART_BYTES)) {
            if status.part > 0 {
                break;
            }
            // The answer's parts have the positive numbers, and no nonce may be used twice.
            let spec = json!({"spec": {"uploadPart": n, "upload": seal.close(-n, part)?}});
            self.client
                .run(Request::merge_patch(&self.path, &spec).metadata())
                .await?;
            status = self
                .poll(|status| status.uploaded >= n || status.part > 0)
                .await?;
        }
        Ok(())
    }

    async fn poll(
        &self,
        is_awaited: impl Fn(&RequestStatus) -> bool,
    ) -> Result<RequestStatus, Error> {
        let (since, mut interval) = (Instant::now(), FIRST_POLL);
        let mut online = since;
        loop {
            tokio::time::sleep(interval).await;
            interval = SLOWEST_POLL.min(interval * 3 / 2);
            let stored: Option<StatusOnly> = self.client.find(Request::get(&self.path)).await?;
            let status = stored.ok_or(Error::Deleted)?.status;
            if is_awaited(&status) {
                return Ok(status);
            }
            let (waited, limit, error) = if !status.key.is_empty() {
                (since, 4 * HEARTBEAT, Error::BrokenOff)
            } else if interval == SLOWEST_POLL && (self.is_offline)().await {
                (online, OFFLINE_GRACE, Error::Offline)
            } else {
                online = Instant::now();
                (since, CLAIM_TIMEOUT, Error::Unclaimed)
            };
            if waited.elapsed() >= limit {
                return Err(error);
            }
        }
    }

    /// Deletes the request. If that fails, the answering side deletes it later.
    pub async fn close(self) {
        let request = Request::delete(&self.path, &json!({})).within(Duration::from_secs(5));
        drop(self.client.run(request).await);
    }

    /// Reads the whole answer as JSON values, and closes the request.
    pub async fn values<T: DeserializeOwned>(mut self) -> Result<Vec<T>, Error> {
        let reading = async {
            let mut all = Vec::new();
            while let Some(part) = self.next().await? {
                all.extend(part);
                if all.len() > ANSWER_BYTES {
                    return Err(Error::TooLong);
                }
            }
            Ok(all)
        };
        let all = reading.await;
        self.close().await;
        let values: Result<_, _> = serde_json::Deserializer::from_slice(&all?)
            .into_iter()
            .collect();
        values.map_err(|_| Error::Unreadable)
    }
}
