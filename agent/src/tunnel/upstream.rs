//! Sends a session's requests to the API server, in the person's name.
//!
//! The client here has none of the agent's credentials, only the token of the session's account.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, header, response::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use k8s_openapi::api::rbac::v1::PolicyRule;
use pennant_api::text;
use pennant_runtime::{backoff::Backoff, client::Request, connect::Anonymous};
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{
    grant::{self, Identity},
    refusal::Refusal,
};
use crate::cluster::writer::Writer;

pub const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/// This limits a response that the agent has to read whole.
const RESPONSE_BYTES: usize = 64 << 20;
/// The API server issues no shorter token. It stops working as soon as its account is deleted.
const TOKEN_LIFETIME: Duration = Duration::from_mins(10);
const RESPONSE_TIME: Duration = Duration::from_secs(60);
/// New roles reach the API server's authorizer through a watch, which can take this long.
const RIGHTS_TIME: Duration = Duration::from_secs(10);

pub struct Upstream {
    writer: Arc<Writer>,
    client: Anonymous,
    identity: Identity,
    /// The `Authorization` header, and when to renew it.
    token: Mutex<Option<(HeaderValue, Instant)>>,
}

pub struct UpstreamRequest {
    pub method: Method,
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl UpstreamRequest {
    pub fn new(method: Method, uri: String) -> Self {
        Self {
            method,
            uri,
            headers: HeaderMap::new(),
            body: Vec::new(),
        }
    }

    pub fn header(mut self, name: header::HeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    /// Takes over these of the caller's headers.
    pub fn headers_from(mut self, caller: &HeaderMap, names: &[&'static str]) -> Self {
        for name in names {
            for value in caller.get_all(*name) {
                self.headers.append(*name, value.clone());
            }
        }
        self
    }

    pub fn body(self, body: Vec<u8>) -> Self {
        Self { body, ..self }
    }
}

fn unavailable(error: &(dyn std::error::Error + 'static)) -> Refusal {
    Refusal::Unavailable(text::root_cause(error))
}

impl Upstream {
    pub fn new(writer: Arc<Writer>, identity: Identity) -> Result<Self, String> {
        Ok(Self {
            client: writer.client.anonymous().map_err(|it| format!("{it:#}"))?,
            writer,
            identity,
            token: Mutex::default(),
        })
    }

    pub fn user(&self) -> &str {
        &self.identity.user
    }

    /// Every request of a session goes through here, and gets its identity last.
    pub async fn send(&self, request: UpstreamRequest) -> Result<Response<Incoming>, Refusal> {
        let mut headers = request.headers;
        headers.insert(header::AUTHORIZATION, self.token().await?);
        let Identity { user, group, .. } = &self.identity;
        for (name, value) in [("impersonate-user", user), ("impersonate-group", group)] {
            let value = HeaderValue::from_bytes(value.as_bytes());
            headers.insert(
                name,
                value.map_err(|_| Refusal::Malformed("your name has a control character"))?,
            );
        }
        let builder = http::Request::builder()
            .method(request.method)
            .uri(request.uri);
        let mut request = builder
            .body(request.body.into())
            .map_err(|it| unavailable(&it))?;
        *request.headers_mut() = headers;
        let response = timeout(RESPONSE_TIME, self.client.send(request)).await;
        (response.map_err(|it| unavailable(&it))?).map_err(|it| unavailable(&*it))
    }

    pub async fn read(&self, request: UpstreamRequest) -> Result<(Parts, Bytes), Refusal> {
        read_whole(self.send(request).await?).await
    }

    async fn token(&self) -> Result<HeaderValue, Refusal> {
        let mut token = self.token.lock().await;
        if let Some((header, _)) = token.as_ref().filter(|(_, due)| Instant::now() < *due) {
            return Ok(header.clone());
        }
        let accounts = grant::accounts_path(&self.writer.namespace);
        let path = format!("{accounts}/{}/token", self.identity.account);
        let wanted = json!({"spec": {"expirationSeconds": TOKEN_LIFETIME.as_secs()}});
        let issued: Value = self
            .writer
            .client
            .send(Request::create(path, &wanted))
            .await?;
        let text = issued["status"]["token"].as_str().unwrap_or_default();
        let mut header =
            HeaderValue::try_from(format!("Bearer {text}")).map_err(|it| unavailable(&it))?;
        header.set_sensitive(true);
        *token = Some((header.clone(), Instant::now() + TOKEN_LIFETIME / 2));
        Ok(header)
    }

    /// Waits until the API server lets the account impersonate, and honours each of the roles.
    pub async fn await_rights(
        &self,
        roles: impl Iterator<Item = (&String, &Vec<PolicyRule>)>,
    ) -> Result<(), String> {
        let first = |all: &Option<Vec<String>>| all.iter().flatten().next().cloned();
        let give_up = Instant::now() + RIGHTS_TIME;
        let mut retry = Backoff::new(Duration::from_millis(2), Duration::from_millis(200));
        for (namespace, rule) in
            roles.filter_map(|(namespace, rules)| Some((namespace, rules.first()?)))
        {
            let (group, resource) = (first(&rule.api_groups), first(&rule.resources));
            let attributes = json!({"verb": "list", "namespace": namespace, "group": group, "resource": resource});
            while let Err(why) = self.review(&attributes).await {
                if Instant::now() >= give_up {
                    return Err(format!("the session cannot act in your name: {why}"));
                }
                retry.sleep().await;
            }
        }
        Ok(())
    }

    async fn review(&self, attributes: &Value) -> Result<(), String> {
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let request = UpstreamRequest::new(Method::POST, ACCESS_REVIEWS.to_owned())
            .header(header::CONTENT_TYPE, "application/json")
            .body(review.to_string().into_bytes());
        let (_, body) = self.read(request).await.map_err(|it| it.to_string())?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["status"]["allowed"] == true {
            true => Ok(()),
            false => Err(answer["message"]
                .as_str()
                .unwrap_or("its roles have no effect")
                .to_owned()),
        }
    }
}

pub async fn read_whole(response: Response<Incoming>) -> Result<(Parts, Bytes), Refusal> {
    let (parts, body) = response.into_parts();
    let body = timeout(RESPONSE_TIME, Limited::new(body, RESPONSE_BYTES).collect()).await;
    match body.map_err(|it| unavailable(&it))? {
        Ok(body) => Ok((parts, body.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => Err(Refusal::TooLarge {
            what: "the answer",
            mib: RESPONSE_BYTES >> 20,
        }),
        Err(error) => Err(unavailable(&*error)),
    }
}
