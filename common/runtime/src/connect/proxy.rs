//! Opens a connection to a server, directly or through an HTTP, HTTPS or SOCKS5 proxy.

use std::{fmt, net::IpAddr, time::Duration};

use anyhow::Context;
use futures::{TryFutureExt, future::BoxFuture};
use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use pennant_proto::dial::proxy::variable;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt};

use super::stream::Stream;

/// Keepalives end a watch whose peer has disappeared without closing the connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Proxy(Intercept);

impl Proxy {
    /// Returns the kubeconfig's `proxy-url`, whatever `NO_PROXY` says, or else the environment's
    /// proxy.
    pub fn find(server: &Uri, proxy_url: Option<&str>) -> anyhow::Result<Option<Self>> {
        Self::choose(server, proxy_url, variable)
    }

    fn choose(
        server: &Uri,
        proxy_url: Option<&str>,
        read: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Option<Self>> {
        if let Some(url) = proxy_url {
            return Self::parse("proxy-url", url).map(Some);
        }
        let variable = match server.scheme_str() {
            Some("https") => "HTTPS_PROXY",
            _ => "HTTP_PROXY",
        };
        let exempt = read("NO_PROXY").unwrap_or_default();
        let url = read(variable).filter(|_| !is_exempt(server, &exempt));
        let proxy = url.map(|url| Self::parse(variable, &url)).transpose()?;
        Ok(proxy.filter(|_| !is_loopback(server)))
    }

    /// A value that cannot be used is an error, since going round a proxy may be forbidden. The
    /// error leaves the value out, as it may hold a password.
    fn parse(source: &str, url: &str) -> anyhow::Result<Self> {
        let url = url.trim().trim_end_matches('/');
        let authority = url.split_once("://").map_or(url, |(_, rest)| rest);
        // After a slash in a password, the user's name would pass for the host.
        let is_whole = !authority.contains(['/', '?', '#']) && authority.matches('@').count() < 2;
        let matcher = Matcher::builder().all(url).build();
        let found = matcher.intercept(&Uri::from_static("https://any"));
        let is_known = |it: &Intercept| {
            matches!(
                it.uri().scheme_str(),
                Some("http" | "https" | "socks5" | "socks5h")
            )
        };
        (found.filter(|it| is_whole && is_known(it)).map(Self)).with_context(|| {
            format!(
                "{source} must be http, https or socks5://[USER:PASSWORD@]HOST:PORT, with @ or / in \
                 the password percent-encoded"
            )
        })
    }

    pub fn is_tls(&self) -> bool {
        self.0.uri().scheme_str() == Some("https")
    }

    /// As for kubectl, an HTTPS proxy is checked with the server's settings.
    pub async fn tunnel(
        &self,
        server: &Uri,
        tls: Option<&TlsConnector>,
    ) -> Result<Stream, BoxError> {
        let address = self.0.uri().clone();
        let mut stream = direct(&address).await?;
        if let Some(tls) = tls.filter(|_| self.is_tls()) {
            stream = Box::new(
                tls.connect(host(&address).to_owned().try_into()?, stream)
                    .await?,
            );
        }
        let server = format!(
            "https://{}:{}",
            server.host().unwrap_or_default(),
            port(server)
        );
        Ok(self.handshake(stream, server.parse()?).await?.into_inner())
    }

    /// This is not an `async fn`, because the compiler could not prove that its future is `Send`.
    fn handshake(
        &self,
        stream: Stream,
        server: Uri,
    ) -> BoxFuture<'static, Result<TokioIo<Stream>, BoxError>> {
        let (address, mut stream) = (self.0.uri().clone(), Some(TokioIo::new(stream)));
        let connected = tower::service_fn(move |_: Uri| {
            std::future::ready(stream.take().ok_or(std::io::Error::other("no connection")))
        });
        if matches!(address.scheme_str(), Some("http" | "https")) {
            let mut tunnel = Tunnel::new(address, connected);
            if let Some(credentials) = self.0.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Box::pin(tunnel.oneshot(server).err_into())
        } else {
            let mut socks = SocksV5::new(address, connected);
            if let Some((user, password)) = self.0.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            Box::pin(socks.oneshot(server).err_into())
        }
    }
}

/// The proxy's credentials are left out.
impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.uri().authority().map_or("", |it| it.as_str()))
    }
}

pub async fn direct(url: &Uri) -> Result<Stream, BoxError> {
    let address = format!("http://{}:{}", url.host().unwrap_or_default(), port(url));
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    Ok(Box::new(
        connector.oneshot(address.parse()?).await?.into_inner(),
    ))
}

/// Returns the host without the brackets of an IPv6 address.
pub fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(match url.scheme_str() {
        Some("https") => 443,
        Some("http") => 80,
        _ => 1080,
    })
}

pub fn is_loopback(url: &Uri) -> bool {
    host(url) == "localhost" || host(url).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Go also takes `*.domain` and `host:port`, which the matcher does not.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let port = format!(":{}", port(server));
    no_proxy.split(',').map(str::trim).any(|entry| {
        let name = entry.strip_suffix(&port).unwrap_or(entry);
        let name = name.trim_start_matches('*').trim_matches(['[', ']']);
        let matcher = Matcher::builder().all("http://any").no(name).build();
        entry == "*" || (!name.is_empty() && matcher.intercept(server).is_none())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(
        server: &str,
        proxy_url: Option<&str>,
        no_proxy: &str,
    ) -> Result<Option<String>, String> {
        let read = |name: &str| match name {
            "HTTPS_PROXY" => Some("me:hush@secure:1".to_owned()),
            "HTTP_PROXY" => Some("http://plain:1/".to_owned()),
            _ => Some(no_proxy.to_owned()),
        };
        match Proxy::choose(&server.parse().unwrap(), proxy_url, read) {
            Ok(proxy) => Ok(proxy.map(|proxy| proxy.to_string())),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn the_environments_proxy_is_chosen_as_go_does() {
        for (server, no_proxy, proxy) in [
            ("https://api.example.com", "", Some("secure:1")),
            ("http://api.example.com", "a, ,", Some("plain:1")),
            ("https://api.example.com", "a,*.example.com,", None),
            ("https://api.example.com", "a, *", None),
            ("https://api:6443", "api:6443", None),
            ("https://api:6443", "api:443", Some("secure:1")),
            ("https://10.1.2.3", "10.0.0.0/8", None),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", None),
            ("https://localhost:6443", "", None),
            ("https://[::1]:6443", "", None),
        ] {
            let found = chosen(server, None, no_proxy).unwrap();
            assert_eq!(found.as_deref(), proxy, "{server} {no_proxy}");
        }
    }

    #[test]
    fn proxy_url_always_counts_and_its_password_is_never_shown() {
        let chosen = |url| chosen("https://127.0.0.1", Some(url), "*");
        assert_eq!(chosen("socks5://me:hush@own:1"), Ok(Some("own:1".into())));
        for bad in [
            "socks4://me:hush@own:1",
            "http://me:a@hush@own:1",
            "http://me:hush/1@own:1",
            "http://a hush",
        ] {
            assert!(!chosen(bad).unwrap_err().contains("hush"));
        }
    }
}
