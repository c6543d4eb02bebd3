//! Carries Git's protocol over HTTP.

use std::time::Duration;

use pennant_api::Problem;
use reqwest::{
    Certificate, Client, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE, LOCATION},
    redirect::Policy,
};
use tokio::task::spawn_blocking;

use super::problem::{cause, quote};
use crate::{Access, step::unavailable};

const CONNECT_TIME: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 5;
const GREETING_PATH: &str = "/info/refs";
/// Some servers speak Git's protocol only to an agent that starts like this.
const USER_AGENT: &str = concat!("git/2.0 (pennant ", env!("CARGO_PKG_VERSION"), ")");

pub(super) struct Http {
    server: Server,
    response: Response,
}

struct Server {
    client: Client,
    repository: Url,
    login: Option<(String, String)>,
    /// Whether a redirect led to another server, which gets no login.
    has_moved: bool,
}

impl Http {
    /// Asks for the server's greeting. As in Git, only this request follows redirects.
    pub(super) async fn open(repository: Url, access: &Access) -> Result<Self, Problem> {
        let ca = access.ca.clone();
        // This reads the system's certificates from disk.
        let client = spawn_blocking(move || client(ca.as_deref())).await;
        let mut server = Server {
            client: client.map_err(|error| unavailable(cause(&error)))??,
            repository,
            login: access.login.clone(),
            has_moved: false,
        };
        for _ in 0..=MAX_REDIRECTS {
            let mut url = server.url(GREETING_PATH);
            url.set_query(Some("service=git-upload-pack"));
            let response = server.send(server.client.get(url.clone())).await?;
            let location = header(&response, LOCATION.as_str());
            if !response.status().is_redirection() || location.is_empty() {
                server.check(&response, "application/x-git-upload-pack-advertisement")?;
                return Ok(Self { server, response });
            }
            let next = redirected(&url, location, access.plain_http)?;
            if next.origin() != url.origin() {
                (server.login, server.has_moved) = (None, true);
            }
            server.repository = next;
        }
        Err(unavailable(format!(
            "{} redirects more than {MAX_REDIRECTS} times; check url",
            server.name()
        )))
    }

    pub(super) async fn send(&mut self, request: String) -> Result<(), Problem> {
        const RESULT: &str = "application/x-git-upload-pack-result";
        let server = &self.server;
        let request = (server.client.post(server.url("/git-upload-pack")))
            .header(CONTENT_TYPE, "application/x-git-upload-pack-request")
            .header(ACCEPT, RESULT)
            .body(request);
        self.response = server.send(request).await?;
        server.check(&self.response, RESULT)
    }

    /// Appends more of the answer to `received`. Its end is an error, since Git marks its own.
    pub(super) async fn receive(&mut self, received: &mut Vec<u8>) -> Result<(), Problem> {
        let why = match self.response.chunk().await {
            Ok(Some(chunk)) => {
                received.extend_from_slice(&chunk);
                return Ok(());
            }
            Ok(None) => String::new(),
            Err(error) => format!(" ({})", cause(&error.without_url())),
        };
        Err(unavailable(format!(
            "{} stopped in the middle of its answer{why}; check the server and any proxy",
            self.server.name()
        )))
    }
}

impl Server {
    fn name(&self) -> String {
        quote(&self.repository.origin().ascii_serialization())
    }

    fn url(&self, suffix: &str) -> Url {
        let mut url = self.repository.clone();
        let path = self.repository.path().trim_end_matches('/');
        url.set_path(&format!("{path}{suffix}"));
        url
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<Response, Problem> {
        if let Some((username, password)) = &self.login {
            // A Secret that was made from a file often ends in a newline.
            let [username, password] =
                [username, password].map(|text| text.trim_end_matches(['\r', '\n']));
            request = request.basic_auth(username, Some(password));
        }
        let sent = request.header("Git-Protocol", "version=2").send().await;
        sent.map_err(|error| unreachable(&self.name(), &cause(&error.without_url())))
    }

    /// The body of an error is never quoted: it may be a whole page, or repeat the request.
    fn check(&self, response: &Response, content_type: &str) -> Result<(), Problem> {
        let status = response.status();
        let is_denied = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let is_git = header(response, CONTENT_TYPE.as_str()).starts_with(content_type);
        let advice = match status {
            StatusCode::OK if is_git => return Ok(()),
            _ if status.is_success() => {
                "that is not a Git server's answer, so check url and secretRef"
            }
            _ if is_denied && self.has_moved => {
                "a redirect led there, and credentials do not follow one, so put the new address in url"
            }
            _ if is_denied && self.login.is_some() => {
                "check that the username and password in secretRef's Secret are right, have not \
                 expired, and may read the repository"
            }
            _ if is_denied => {
                "it needs a login, so set secretRef to a Secret with a username and a password"
            }
            StatusCode::NOT_FOUND => {
                "there is no such repository, or it is private, so check url and secretRef"
            }
            StatusCode::TOO_MANY_REQUESTS => "set a longer interval",
            _ => "check the server and any proxy",
        };
        let name = self.name();
        Err(unavailable(format!("{name} answered {status}; {advice}")))
    }
}

/// The client takes its proxy from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
fn client(ca: Option<&str>) -> Result<Client, Problem> {
    let bad_ca = || unavailable("ca.crt in caSecretRef's Secret is not a certificate in PEM");
    let mut builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIME);
    if let Some(ca) = ca {
        let pem = ca.trim_start_matches('\u{feff}').as_bytes();
        let roots = Certificate::from_pem_bundle(pem).ok();
        let roots = roots.filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_merge(roots.ok_or_else(bad_ca)?);
    }
    builder.build().map_err(|error| match ca {
        Some(_) => bad_ca(),
        None => unavailable(format!("could not set up TLS: {}", cause(&error))),
    })
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    let value = response.headers().get(name);
    value.and_then(|value| value.to_str().ok()).unwrap_or("")
}

/// Returns the repository that a redirect of the greeting names.
fn redirected(from: &Url, location: &str, plain_http: bool) -> Result<Url, Problem> {
    let elsewhere = || {
        unavailable(
            "the Git server redirects to something other than a repository, such as a login page; \
             check url and secretRef",
        )
    };
    let mut url = from.join(location).map_err(|_| elsewhere())?;
    match url.scheme() {
        "https" => {}
        "http" if plain_http => {}
        _ => {
            return Err(unavailable(
                "the Git server redirects to an address without TLS; correct url, or set plainHttp: true",
            ));
        }
    }
    let path = url.path().strip_suffix(GREETING_PATH);
    let path = path.ok_or_else(elsewhere)?.to_owned();
    url.set_path(&path);
    url.set_query(None);
    Ok(url)
}

fn unreachable(server: &str, cause: &str) -> Problem {
    let advice = if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
        "its certificate is from an unknown CA, so set caSecretRef to a Secret with that CA in ca.crt"
    } else if cause.contains("certificate") {
        "check the server's certificate, and the host in url"
    } else if cause.contains("InvalidContentType") {
        "it does not speak TLS, so check the port, or use http:// with plainHttp: true"
    } else {
        "check url, that the server is up, and the hub's proxy settings"
    };
    unavailable(format!("could not reach {server} ({cause}); {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_must_lead_to_a_repository_with_tls() {
        let from = Url::parse("https://a/x/info/refs?service=git-upload-pack").unwrap();
        let follow = |location| redirected(&from, location, false).ok().map(String::from);
        assert_eq!(follow("/y.git/info/refs?s=1").unwrap(), "https://a/y.git");
        for location in ["/login", "http://a/x/info/refs", "file:///info/refs"] {
            assert_eq!(follow(location), None);
        }
    }
}
