//! Makes requests to one repository of a registry, and logs in when it is asked to.
//!
//! OCI client libraries read a manifest, a tag list or a token of any size into memory. Here every
//! answer has a limit, and no error quotes an answer's text or a URL that the server chose.

use std::{error::Error, iter, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http_auth::{ChallengeParser, ChallengeRef};
use pennant_api::Problem;
use reqwest::{
    Certificate, Client, Method, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderName, HeaderValue, LOCATION, WWW_AUTHENTICATE},
    redirect::Policy,
};
use serde::Deserialize;

use super::{address, manifest};
use crate::{
    Access,
    step::{blocking, unavailable},
};

const CONNECT_TIME: Duration = Duration::from_secs(15);
const SILENT_TIME: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
const TOKEN_BYTES: usize = 256 << 10;

pub struct Session {
    /// This is the repository as the user wrote it.
    pub name: String,
    base: Url,
    client: Client,
    login: Option<HeaderValue>,
    authorization: Option<HeaderValue>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Session {
    pub async fn open(url: &str, access: &Access) -> Result<Self, Problem> {
        let base = address::base(url, access.plain_http)?;
        let (ca, plain_http) = (access.ca.clone(), access.plain_http);
        let login = access.login.as_ref().and_then(|(user, password)| {
            credential("Basic", &STANDARD.encode(format!("{user}:{password}")))
        });
        Ok(Self {
            name: url.to_owned(),
            base,
            // It reads the system's certificates from the disk.
            client: blocking(move || client(ca.as_deref(), plain_http)).await?,
            login,
            authorization: None,
        })
    }

    /// `path` is relative to the repository. The answer may have any status.
    pub async fn request(&mut self, method: Method, path: &str) -> Result<Response, Problem> {
        let url = self.base.join(path).ok();
        let url = url.filter(|it| it.origin() == self.base.origin());
        let url = url.ok_or_else(|| self.fault("links to another server"))?;
        let answer = self
            .send(&method, &url, self.authorization.as_ref())
            .await?;
        // A server that the registry redirects to must not be able to ask for the password.
        if answer.status() != StatusCode::UNAUTHORIZED || answer.url().origin() != url.origin() {
            return Ok(answer);
        }
        self.authorization = match token_url(header(&answer, WWW_AUTHENTICATE), &self.base) {
            Some(url) => Some(self.token(&url).await?),
            None if self.login.is_some() => self.login.clone(),
            None => return Ok(answer),
        };
        self.send(&method, &url, self.authorization.as_ref()).await
    }

    /// Returns the body of a successful answer. `what` names it, as in "a manifest".
    pub async fn read(
        &self,
        mut answer: Response,
        what: &str,
        limit: usize,
    ) -> Result<Vec<u8>, Problem> {
        self.check(answer.status())?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(|it| self.unreachable(it))? {
            if body.len() + chunk.len() > limit {
                return Err(self.fault(&format!("sent {what} of more than {limit} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    pub fn check(&self, status: StatusCode) -> Result<(), Problem> {
        let advice = match status.as_u16() {
            200 => return Ok(()),
            401 | 403 if self.login.is_some() => {
                "check the username and password in secretRef, and that they may read it"
            }
            401 | 403 => "check the URL, or set secretRef to a Secret with a username and password",
            404 => "check the URL, and that the artifact has not been deleted",
            429 => "raise the interval, or log in with secretRef",
            _ => "check the registry",
        };
        Err(self.fault(&format!("answered {status}; {advice}")))
    }

    pub fn fault(&self, what: &str) -> Problem {
        unavailable(format!("{} {what}", self.name))
    }

    async fn token(&self, url: &Url) -> Result<HeaderValue, Problem> {
        let answer = self.send(&Method::GET, url, self.login.as_ref()).await?;
        let body = self.read(answer, "a token", TOKEN_BYTES).await?;
        let grant = serde_json::from_slice::<Grant>(&body).ok();
        let token = grant.and_then(|it| it.token.filter(|it| !it.is_empty()).or(it.access_token));
        let token = token.and_then(|token| credential("Bearer", &token));
        token.ok_or_else(|| self.fault("gave no usable token; check the registry"))
    }

    /// Follows redirects. Only the origin of `first` gets the authorization.
    async fn send(
        &self,
        method: &Method,
        first: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, Problem> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client.request(method.clone(), url.clone());
            if let Some(value) = authorization.filter(|_| url.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, value);
            }
            let sent = request.header(ACCEPT, manifest::ACCEPTED).send().await;
            let answer = sent.map_err(|error| self.unreachable(error))?;
            if !answer.status().is_redirection() {
                return Ok(answer);
            }
            let next = url.join(header(&answer, LOCATION));
            url = next.map_err(|_| self.fault("redirects to an invalid URL"))?;
        }
        Err(self.fault(&format!("redirects more than {MAX_REDIRECTS} times")))
    }

    fn unreachable(&self, error: reqwest::Error) -> Problem {
        let error = error.without_url();
        let causes = iter::successors(Some(&error as &dyn Error), |it| (*it).source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let advice = if cause.contains("certificate") {
            "; if it has a private CA, set caSecretRef"
        } else if cause.contains("corrupt message") || cause.contains("scheme is not allowed") {
            "; if it has no TLS, set plainHttp"
        } else {
            ""
        };
        unavailable(format!("cannot reach {}: {cause}{advice}", self.name))
    }
}

/// Returns an empty text if the header is missing.
pub fn header(answer: &Response, name: HeaderName) -> &str {
    let value = answer.headers().get(name);
    value.and_then(|it| it.to_str().ok()).unwrap_or_default()
}

/// The client takes its proxies from the environment.
fn client(ca: Option<&str>, plain_http: bool) -> Result<Client, Problem> {
    let trusted = match ca.map(|pem| Certificate::from_pem_bundle(pem.as_bytes())) {
        None => Vec::new(),
        Some(Ok(found)) if !found.is_empty() => found,
        Some(_) => {
            return Err(unavailable(
                "the ca.crt of caSecretRef has no certificate in PEM",
            ));
        }
    };
    let built = Client::builder()
        .user_agent(concat!("pennant/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(trusted)
        .https_only(!plain_http)
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIME)
        .read_timeout(SILENT_TIME)
        .build();
    built.map_err(|_| {
        unavailable(
            "cannot set up TLS; check the ca.crt of caSecretRef, and the hub's own certificates",
        )
    })
}

fn credential(scheme: &str, secret: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{scheme} {secret}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Returns where to ask for a token, if the registry wants one. The token may only read.
fn token_url(challenges: &str, base: &Url) -> Option<Url> {
    let is_bearer = |it: &ChallengeRef<'_>| it.scheme.eq_ignore_ascii_case("Bearer");
    let challenge = ChallengeParser::new(challenges)
        .map_while(Result::ok)
        .find(is_bearer)?;
    let parameter = |name: &str| {
        let mut all = challenge.params.iter();
        Some(
            all.find(|it| it.0.eq_ignore_ascii_case(name))?
                .1
                .to_unescaped(),
        )
    };
    let repository = base.path().strip_prefix("/v2/")?.trim_end_matches('/');
    let mut url = Url::parse(&parameter("realm")?).ok()?;
    url.query_pairs_mut()
        .extend_pairs(parameter("service").map(|it| ("service", it)))
        .append_pair("scope", &format!("repository:{repository}:pull"));
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_asked_for_only_to_read_this_repository() {
        let base = address::base("oci://h/a/b", false).unwrap();
        let challenge = r#"Basic realm="x", bearer realm="https://t/get",service="s",scope="repository:c:pull,push""#;
        assert_eq!(
            token_url(challenge, &base).unwrap().as_str(),
            "https://t/get?service=s&scope=repository%3Aa%2Fb%3Apull"
        );
        assert_eq!(token_url(r#"Basic realm="https://t""#, &base), None);
    }
}
