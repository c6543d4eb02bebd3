//! Sends requests to a Kubernetes API server, each with a deadline.

mod error;
mod request;

use std::{path::Path, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::upgrade::Upgraded;
use kube::api::ObjectMeta;
use pennant_api::text;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub use self::{
    error::Error,
    request::{Request, as_yaml, assign, name_selector},
};
use crate::connect::{
    Anonymous, Caller, Profile, Session,
    throttle::{self, RetryBudget, RetrySlot},
};

/// A server's request waits this long for new credentials, and then uses the old ones.
const RENEWAL_WAIT: Duration = Duration::from_secs(4);

/// These limit the body of a refused upgrade.
const ERROR_BYTES: usize = 64 << 10;
const ERROR_WAIT: Duration = Duration::from_secs(5);

/// This decodes a response of which only the metadata matters.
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

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    session: Arc<Session>,
    caller: Caller,
    url: String,
}

impl Client {
    /// Connects the hub or an agent. It loads `kubeconfig`, or else follows the usual `KUBECONFIG`
    /// and in-cluster rules.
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

    /// Returns the API server's address, for messages.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns kube's own client, which watches need.
    pub fn kube(&self) -> kube::Client {
        self.inner.clone()
    }

    pub async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        self.send_fenced(request, || Ok(())).await
    }

    /// Sends nothing if `fence` fails. The fence is checked last, after any wait for credentials.
    pub async fn send_fenced<T: DeserializeOwned>(
        &self,
        request: Request,
        fence: impl Fn() -> Result<(), Error>,
    ) -> Result<T, Error> {
        let text =
            (self.exchange(request, fence, |request| self.inner.request_text(request))).await?;
        serde_json::from_str(&text).map_err(|error| Error::Decode(error.column()))
    }

    /// Opens a response that keeps coming, such as a log. The deadline applies only to its start.
    pub async fn stream(&self, request: Request) -> Result<impl futures::AsyncBufRead, Error> {
        (self.exchange(
            request,
            || Ok(()),
            |request| self.inner.request_stream(request),
        ))
        .await
    }

    /// Switches a connection to another protocol, and returns it.
    pub async fn upgrade(&self, request: Request, protocol: &str) -> Result<Upgraded, Error> {
        let request = (request.header("connection", "Upgrade")).header("upgrade", protocol);
        let send = |request: http::Request<Vec<u8>>| self.inner.send(request.map(Into::into));
        upgraded(self.exchange(request, || Ok(()), send).await?).await
    }

    /// Returns a client for the same server that has none of this client's credentials.
    pub fn anonymous(&self) -> anyhow::Result<Anonymous> {
        self.session.anonymous()
    }

    /// A server tries once. A command tries again when the API server asks it to retry later.
    async fn exchange<T, F: Future<Output = kube::Result<T>>>(
        &self,
        request: Request,
        fence: impl Fn() -> Result<(), Error>,
        send: impl Fn(http::Request<Vec<u8>>) -> F,
    ) -> Result<T, Error> {
        let Caller::Command { note } = self.caller else {
            let deadline = Instant::now() + request.deadline;
            drop(timeout(RENEWAL_WAIT.min(request.deadline / 2), self.session.renew()).await);
            fence()?;
            return await_response(deadline, send(request.build(RetrySlot::default())?)).await;
        };
        // A request with a short deadline is not worth a long wait.
        let mut budget = RetryBudget::within(throttle::MAX_TOTAL_WAIT.min(request.deadline * 2));
        loop {
            self.session.renew().await;
            fence()?;
            let slot = RetrySlot::default();
            let attempt = request.clone().build(slot.clone())?;
            let outcome = await_response(Instant::now() + request.deadline, send(attempt)).await;
            let Some(wait) = slot.hint().and_then(|hint| budget.next(hint)) else {
                return outcome;
            };
            if budget.becomes_noticeable(wait) {
                note(&format!("{} is busy; waiting for it", self.url));
            }
            sleep(wait).await;
        }
    }

    /// Sends a request and ignores the body of the response.
    pub async fn run(&self, request: Request) -> Result<(), Error> {
        self.send::<IgnoredAny>(request).await.map(drop)
    }

    /// Sends a request, and returns `None` for a 404.
    pub async fn find<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, Error> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Reads a collection page by page, until `visit` returns something.
    pub async fn scan<T: DeserializeOwned, R>(
        &self,
        request: Request,
        page_size: usize,
        mut visit: impl FnMut(T) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        let visit = |page: Page<T>| page.items.into_iter().flatten().find_map(&mut visit);
        self.scan_pages(request, page_size, visit).await
    }

    /// Visits a whole collection, and returns the resourceVersion from which to watch it.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        request: Request,
        mut visit: impl FnMut(T),
    ) -> Result<String, Error> {
        let mut version = None;
        let visit = |page: Page<T>| -> Option<()> {
            version = page.metadata.resource_version;
            page.items.into_iter().flatten().for_each(&mut visit);
            None
        };
        self.scan_pages(request, 100, visit).await?;
        Ok(version.unwrap_or_default())
    }

    async fn scan_pages<T: DeserializeOwned, R>(
        &self,
        request: Request,
        page_size: usize,
        mut visit: impl FnMut(Page<T>) -> Option<R>,
    ) -> Result<Option<R>, Error> {
        let first = request.query("limit", &page_size.to_string());
        let mut next = first.clone();
        loop {
            let mut page: Page<T> = self.send(next).await?;
            let token = page.metadata.continue_.take().filter(|it| !it.is_empty());
            match (visit(page), token) {
                (None, Some(token)) => next = first.clone().query("continue", &token),
                (found, _) => return Ok(found),
            }
        }
    }

    /// Lists the metadata of a collection. It asks for no pages, so that the API server can answer
    /// from its cache.
    pub async fn metadata(&self, request: Request) -> Result<Vec<Meta>, Error> {
        let page: Page<Meta> = self.send(request.metadata_list()).await?;
        Ok(page.items.unwrap_or_default())
    }

    /// Reads a whole collection.
    pub async fn list<T: DeserializeOwned>(&self, request: Request) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        self.for_each(request, |item| items.push(item)).await?;
        Ok(items)
    }
}

/// Returns the connection that the server has upgraded, or else the server's error.
pub(crate) async fn upgraded<B>(response: http::Response<B>) -> Result<Upgraded, Error>
where
    B: hyper::body::Body<Error: Into<tower::BoxError>>,
{
    let code = response.status();
    if code == http::StatusCode::SWITCHING_PROTOCOLS {
        let upgraded = hyper::upgrade::on(response).await;
        return upgraded.map_err(|error| Error::Transport(text::root_cause(&error)));
    }
    let body = Limited::new(response.into_body(), ERROR_BYTES).collect();
    let body = timeout(ERROR_WAIT, body).await.ok().and_then(Result::ok);
    let status = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
    Err(status.map_or_else(|| Error::Transport(code.to_string()), Error::Api))
}

async fn await_response<T>(
    deadline: Instant,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    match timeout_at(deadline, request).await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(kube::Error::Api(status))) => Err(Error::Api(status)),
        Ok(Err(error)) => Err(Error::Transport(text::root_cause(&error))),
        Err(_) => Err(Error::Transport("timed out".to_owned())),
    }
}
