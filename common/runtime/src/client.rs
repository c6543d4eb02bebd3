//! Calls to a Kubernetes API server, each with a deadline.

use std::{fmt::Display, path::Path, sync::Arc, time::Duration};

use http::{Method, header};
use kube::{api::ObjectMeta, core::Status};
use pennant_api::{Problem, Reason, text};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    connect::{
        Caller, Profile, Session, throttle,
        throttle::{Slot, Waits},
    },
    paths::escape,
};

/// The server is told to give up first, so a call that timed out here is not still running there.
const SERVER_TIMEOUT: &str = "30s";
const DEADLINE: Duration = Duration::from_secs(35);
/// How long a server's call waits for new credentials before it goes with the old ones.
const RENEWAL_WAIT: Duration = Duration::from_secs(4);

/// The field selector for the objects of this name.
pub fn name_selector(name: &str) -> String {
    let name = (name.replace('\\', "\\\\").replace(',', "\\,")).replace('=', "\\=");
    format!("metadata.name={name}")
}

/// JSON Patch operations that set a field, or for null remove it whether or not it is there.
pub fn assign(path: &str, value: Value) -> Vec<Value> {
    let removal = value
        .is_null()
        .then(|| json!({"op": "remove", "path": path}));
    [json!({"op": "add", "path": path, "value": value})]
        .into_iter()
        .chain(removal)
        .collect()
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message.trim())]
    Api(Box<Status>),
    #[error("the API server did not answer: {0}")]
    Transport(String),
    #[error("cannot build the request: {0}")]
    Request(String),
    // serde's own message can quote the value, which may be a Secret's.
    #[error("cannot decode the API server's answer at column {0}")]
    Decode(usize),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether a 404 is about the resource itself, and so says nothing of the object.
    pub fn is_unserved(&self) -> bool {
        matches!(self, Self::Api(status)
            if status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty()))
    }

    /// A stale precondition, a name that is taken, or a field that another manager owns.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same call may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transport(_)) || matches!(self.code(), Some(408 | 409 | 429 | 500..))
    }
}

/// The reasons name the hub, so this is only for requests to the management cluster.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let reason = if error.is_transient() {
            Reason::HubUnavailable
        } else {
            Reason::HubRefused
        };
        Self::clipped(reason, error)
    }
}

/// An answer of which only the metadata matters.
#[derive(Debug, Deserialize)]
pub struct Meta {
    #[serde(default)]
    pub metadata: ObjectMeta,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: kube::core::ListMeta,
    items: Option<Vec<T>>,
}

/// One request.
#[derive(Clone)]
pub struct Request {
    method: Method,
    url: String,
    body: Result<Vec<u8>, String>,
    headers: Vec<(&'static str, String)>,
    deadline: Duration,
}

impl Request {
    fn new(method: Method, path: impl Display) -> Self {
        Self {
            method,
            url: format!("{path}?timeout={SERVER_TIMEOUT}"),
            body: Ok(Vec::new()),
            headers: Vec::new(),
            deadline: DEADLINE,
        }
    }

    fn body(mut self, content_type: &str, body: &impl Serialize) -> Self {
        self.body = serde_json::to_vec(body).map_err(|error| error.to_string());
        self.header(header::CONTENT_TYPE.as_str(), content_type)
    }

    fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn get(path: impl Display) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn create(collection: impl Display, object: &impl Serialize) -> Self {
        Self::new(Method::POST, collection).body("application/json", object)
    }

    pub fn replace(path: impl Display, object: &impl Serialize) -> Self {
        Self::new(Method::PUT, path).body("application/json", object)
    }

    pub fn delete(path: impl Display, options: &Value) -> Self {
        Self::new(Method::DELETE, path).body("application/json", options)
    }

    pub fn apply(path: impl Display, object: &Value) -> Self {
        let mut call = Self::new(Method::PATCH, path).header(
            header::CONTENT_TYPE.as_str(),
            "application/apply-patch+yaml",
        );
        call.body = Ok(as_yaml(object).into_bytes());
        call
    }

    pub fn merge_patch(path: impl Display, patch: &Value) -> Self {
        Self::new(Method::PATCH, path).body("application/merge-patch+json", patch)
    }

    /// A JSON Patch that gets 409 unless the object is still at `resource_version`.
    pub fn guarded_patch(
        path: impl Display,
        resource_version: &str,
        operations: impl IntoIterator<Item = Value>,
    ) -> Self {
        let guard = json!({
            "op": "replace", "path": "/metadata/resourceVersion", "value": resource_version,
        });
        Self::json_patch(path, [guard].into_iter().chain(operations))
    }

    pub fn json_patch(path: impl Display, operations: impl IntoIterator<Item = Value>) -> Self {
        let patch: Vec<Value> = operations.into_iter().collect();
        Self::new(Method::PATCH, path).body("application/json-patch+json", &patch)
    }

    /// Sets one top-level field, such as `spec`, if the object is still at `resource_version`.
    pub fn set(
        path: impl Display,
        resource_version: &str,
        field: &str,
        value: &impl Serialize,
    ) -> Self {
        let operation = json!({"op": "add", "path": format!("/{field}"), "value": value});
        Self::guarded_patch(path, resource_version, [operation])
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        self.url += &format!("&{key}={}", escape(value));
        self
    }

    /// Narrows a list to the objects of this name.
    pub fn named(self, name: &str) -> Self {
        self.query("fieldSelector", &name_selector(name))
    }

    /// If `dry`, the server checks the write and stores nothing.
    pub fn dry_run(self, dry: bool) -> Self {
        if dry {
            self.query("dryRun", "All")
        } else {
            self
        }
    }

    /// Asks for the answer's metadata alone.
    pub fn metadata(self) -> Self {
        self.accept("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
    }

    /// Asks for the metadata alone of a list's items.
    pub fn metadata_list(self) -> Self {
        self.accept(
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
        )
    }

    pub fn accept(self, media_type: &str) -> Self {
        self.header(header::ACCEPT.as_str(), media_type)
    }

    pub fn impersonate(self, user: Option<&str>) -> Self {
        match user {
            Some(user) => self.header("impersonate-user", user),
            None => self,
        }
    }

    pub fn within(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    fn request(self, slot: Slot) -> Result<http::Request<Vec<u8>>, Error> {
        let mut request = http::Request::builder()
            .method(self.method)
            .uri(self.url)
            .extension(slot);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        (request.body(self.body.map_err(Error::Request)?))
            .map_err(|error| Error::Request(error.to_string()))
    }
}

/// JSON that means the same to a YAML parser, which folds or refuses some characters unless escaped.
pub fn as_yaml(object: &Value) -> String {
    let is_special = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let json = object.to_string();
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        match is_special(c) {
            true => out += &format!("\\u{:04x}", u32::from(c)),
            false => out.push(c),
        }
    }
    out
}

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    session: Arc<Session>,
    caller: Caller,
    url: String,
}

impl Client {
    /// For a server. It loads `kubeconfig`, or else follows the usual `KUBECONFIG` and in-cluster rules.
    pub async fn connect(
        program: &str,
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> anyhow::Result<Self> {
        Self::open(program, Profile::load(kubeconfig, context)?, Caller::Server).await
    }

    /// `program` is the user agent, from which the server takes the default field manager.
    pub async fn open(program: &str, profile: Profile, caller: Caller) -> anyhow::Result<Self> {
        let agent = format!("{program}/{}", pennant_api::VERSION);
        let (session, inner) = Session::open(profile, &agent, caller).await?;
        Ok(Self {
            inner,
            url: session.url(),
            session,
            caller,
        })
    }

    /// The API server's address, for messages.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// For watches.
    pub fn kube(&self) -> kube::Client {
        self.inner.clone()
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Request) -> Result<T, Error> {
        self.send_fenced(call, || Ok(())).await
    }

    /// Sends nothing if `fence` fails. It is asked last, after any wait for credentials.
    pub async fn send_fenced<T: DeserializeOwned>(
        &self,
        call: Request,
        fence: impl Fn() -> Result<(), Error>,
    ) -> Result<T, Error> {
        let text = (self.exchange(call, fence, |request| self.inner.request_text(request))).await?;
        serde_json::from_str(&text).map_err(|error| Error::Decode(error.column()))
    }

    /// For an answer that goes on, such as a log. The deadline is for its start.
    pub async fn stream(&self, call: Request) -> Result<impl futures::AsyncBufRead, Error> {
        (self.exchange(
            call,
            || Ok(()),
            |request| self.inner.request_stream(request),
        ))
        .await
    }

    /// A server tries once. A command tries again when it is told to come back later.
    async fn exchange<T, F: Future<Output = kube::Result<T>>>(
        &self,
        call: Request,
        fence: impl Fn() -> Result<(), Error>,
        send: impl Fn(http::Request<Vec<u8>>) -> F,
    ) -> Result<T, Error> {
        let Caller::Command { note } = self.caller else {
            let deadline = Instant::now() + call.deadline;
            drop(timeout(RENEWAL_WAIT.min(call.deadline / 2), self.session.renew()).await);
            fence()?;
            return answer(deadline, send(call.request(Slot::default())?)).await;
        };
        // A call with a short deadline is not worth a long wait.
        let mut waits = Waits::within(throttle::PATIENCE.min(call.deadline * 2));
        loop {
            self.session.renew().await;
            fence()?;
            let slot = Slot::default();
            let request = call.clone().request(slot.clone())?;
            let outcome = answer(Instant::now() + call.deadline, send(request)).await;
            let Some(wait) = slot.later().and_then(|later| waits.next(later)) else {
                return outcome;
            };
            if waits.become_noticeable(wait) {
                note(&format!("{} is busy; waiting for it", self.url));
            }
            sleep(wait).await;
        }
    }

    /// Sends a call whose answer does not matter.
    pub async fn run(&self, call: Request) -> Result<(), Error> {
        self.send::<IgnoredAny>(call).await.map(drop)
    }

    /// As `send`, with 404 as `None`.
    pub async fn find<T: DeserializeOwned>(&self, call: Request) -> Result<Option<T>, Error> {
        match self.send(call).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Reads a collection page by page, until `visit` returns something.
    pub async fn scan<T: DeserializeOwned, R>(
        &self,
        call: Request,
        page_size: usize,
        mut visit: impl FnMut(T) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        let first = call.query("limit", &page_size.to_string());
        let mut next = first.clone();
        loop {
            let page: Page<T> = self.send(next).await?;
            if let Some(found) = page.items.into_iter().flatten().find_map(&mut visit) {
                return Ok(Some(found));
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => next = first.clone().query("continue", &token),
                None => return Ok(None),
            }
        }
    }

    /// The metadata of a collection. With no pages, the API server can answer from its cache.
    pub async fn metadata(&self, call: Request) -> Result<Vec<Meta>, Error> {
        let page: Page<Meta> = self.send(call.metadata_list()).await?;
        Ok(page.items.unwrap_or_default())
    }

    /// Reads a whole collection.
    pub async fn list<T: DeserializeOwned>(&self, call: Request) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        let keep = |item: T| -> Option<()> {
            items.push(item);
            None
        };
        self.scan(call, 100, keep).await?;
        Ok(items)
    }
}

async fn answer<T>(
    deadline: Instant,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    match timeout_at(deadline, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(Error::Api(status)),
        Ok(Err(error)) => Err(Error::Transport(text::root_cause(&error))),
        Err(_) => Err(Error::Transport("timed out".to_owned())),
    }
}
