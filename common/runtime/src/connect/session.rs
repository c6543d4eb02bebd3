//! Sends requests with a credential, and renews that when it expires.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use jiff::{SignedDuration, Timestamp};
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use tower::{BoxError, Layer};

use super::{
    Caller, Profile,
    credential::{Credential, RENEWAL_MARGIN},
    credential_source::CredentialSource,
    endpoint::{Endpoint, Http},
    throttle,
};

/// Renewals are at least this far apart, so that a burst of requests runs a plugin only once.
const MIN_RENEWAL_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

pub struct Session {
    endpoint: Endpoint,
    caller: Caller,
    /// This lock is held for a whole renewal.
    source: tokio::sync::Mutex<CredentialSource>,
    state: Mutex<State>,
}

struct State {
    credential: Credential,
    /// The client's connections present the credential's certificate.
    http: Http,
    last_attempt: Timestamp,
    due: Timestamp,
    /// This says why the last renewal failed.
    failure: Option<String>,
}

/// Sends requests as they are, over HTTP/1.1, and presents no certificate.
pub struct Anonymous {
    url: String,
    http: Http,
}

impl Anonymous {
    /// The request's URI is a path with its query.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        *request.uri_mut() = format!("{}{}", self.url, request.uri()).parse()?;
        Ok(self.http.request(request).await?)
    }
}

impl Session {
    /// Gets the first credential. `agent` is the user agent.
    pub async fn open(
        profile: Profile,
        agent: &str,
        caller: Caller,
    ) -> anyhow::Result<(Arc<Self>, kube::Client)> {
        const UNUSABLE: &str = "cannot use the kubeconfig's credentials";
        let mut config = kube::Config::new(profile.endpoint.url.clone());
        config.auth_info = profile.user.fields.clone();
        config.headers.push((header::USER_AGENT, agent.parse()?));
        // These headers include those for impersonation.
        let headers = (config.extra_headers_layer().ok())
            .context("a name to impersonate has a control character")
            .context(UNUSABLE)?;

        let mut source = CredentialSource::new(profile.user, caller);
        let credential = source.fetch().await.context(UNUSABLE)?;
        let now = Timestamp::now();
        let session = Arc::new(Self {
            state: Mutex::new(State {
                http: profile.endpoint.http(credential.identity.clone())?,
                last_attempt: now,
                due: due(now, credential.expires),
                credential,
                failure: None,
            }),
            endpoint: profile.endpoint,
            caller,
            source: source.into(),
        });
        let sender = session.clone();
        let service = tower::service_fn(move |request| sender.clone().send(request));
        Ok((
            session,
            kube::Client::new(headers.layer(service), "default"),
        ))
    }

    pub fn url(&self) -> String {
        self.endpoint
            .url
            .to_string()
            .trim_end_matches('/')
            .to_owned()
    }

    pub fn anonymous(&self) -> anyhow::Result<Anonymous> {
        Ok(Anonymous {
            url: self.url(),
            http: self.endpoint.http(None)?,
        })
    }

    /// Returns at once unless the credential is due.
    pub async fn renew(self: &Arc<Self>) {
        if self.is_due() {
            // The renewal has a task of its own, since a caller that gives up must not lose a new
            // refresh token.
            drop(tokio::spawn(self.clone().renew_exclusively()).await);
        }
    }

    fn is_due(&self) -> bool {
        self.state.lock().is_due(Timestamp::now())
    }

    async fn renew_exclusively(self: Arc<Self>) {
        let mut source = self.source.lock().await;
        if !self.is_due() {
            return;
        }
        let outcome = source.fetch().await;
        let mut state = self.state.lock();
        let outcome =
            outcome.and_then(|credential| state.replace_credential(credential, &self.endpoint));
        let failure = outcome
            .err()
            .map(|error| format!("cannot renew the credentials: {error:#}"));
        if let Some(text) = failure.as_ref().filter(|_| failure != state.failure) {
            self.caller.warn(text);
        }
        (state.last_attempt, state.failure) = (Timestamp::now(), failure);
    }

    async fn send(
        self: Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, BoxError> {
        let slot = request.extensions_mut().remove::<throttle::RetrySlot>();
        // Only a watch has no slot. Any other request has renewed already, and must not wait now
        // that it has passed its fence.
        if slot.is_none() {
            self.renew().await;
        }
        let (http, authorization, last_attempt) = self.current();
        *request.uri_mut() = format!("{}{}", self.url(), request.uri()).parse()?;
        (request.headers_mut()).extend(authorization.map(|it| (header::AUTHORIZATION, it)));
        let method = request.method().clone();
        let response = http.request(request).await?;
        if let Some(slot) = slot {
            slot.fill(&method, response.status(), response.headers());
        }
        if response.status() == StatusCode::UNAUTHORIZED {
            let mut state = self.state.lock();
            // As with kubectl, this request fails, and the next has a new credential.
            if state.last_attempt == last_attempt {
                state.due = state.due.min(last_attempt);
            }
            if let Some(failure) = &state.failure {
                return Err(anyhow!("{failure}").into());
            }
        }
        Ok(response)
    }

    /// After a failed renewal this returns the old credential, which may have some time left.
    fn current(&self) -> (Http, Option<HeaderValue>, Timestamp) {
        let state = self.state.lock();
        (
            state.http.clone(),
            state.credential.authorization.clone(),
            state.last_attempt,
        )
    }
}

impl State {
    fn is_due(&self, now: Timestamp) -> bool {
        // The clock may have been set back.
        now >= self.due && now.duration_since(self.last_attempt).abs() >= MIN_RENEWAL_INTERVAL
    }

    fn replace_credential(
        &mut self,
        credential: Credential,
        endpoint: &Endpoint,
    ) -> anyhow::Result<()> {
        let chain = |it: &Credential| it.identity.as_ref().map(|identity| identity.cert.clone());
        if chain(&credential) != chain(&self.credential) {
            self.http = endpoint.http(credential.identity.clone())?;
        }
        self.due = due(Timestamp::now(), credential.expires);
        self.credential = credential;
        Ok(())
    }
}

/// Returns when to renew a credential that was obtained `now`. A short-lived one is used for half
/// of its life.
fn due(now: Timestamp, expires: Option<Timestamp>) -> Timestamp {
    let Some(expires) = expires else {
        return Timestamp::MAX;
    };
    let margin = (expires.duration_since(now) / 2).clamp(SignedDuration::ZERO, RENEWAL_MARGIN);
    expires.checked_sub(margin).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_renewed_shortly_before_its_end() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let due_for = |expires| due(at(100), Some(at(expires))).as_second();
        assert_eq!([1000, 108, 100, 50].map(due_for), [990, 104, 100, 50]);
        assert_eq!(due(at(100), None), Timestamp::MAX);
        assert_eq!(due(at(100), Some(Timestamp::MIN)), Timestamp::MIN);
    }
}
