//! Chooses the proxy for the hub from `HTTPS_PROXY` and `NO_PROXY`, and tunnels through it.

use std::{env, fmt};

use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::{Error, HubUrl};

/// Reads a proxy variable in upper or lower case. A blank one counts as not set.
pub fn variable(name: &str) -> Option<String> {
    let values = [name.to_owned(), name.to_lowercase()].map(env::var);
    values
        .into_iter()
        .flatten()
        .find(|it| !it.trim().is_empty())
}

pub struct Proxy(Intercept);

impl Proxy {
    pub fn from_env(hub: &HubUrl) -> Result<Option<Self>, Error> {
        match variable("HTTPS_PROXY") {
            Some(proxy) => Self::choose(hub, &proxy, &variable("NO_PROXY").unwrap_or_default()),
            None => Ok(None),
        }
    }

    /// A value that cannot be used is an error, since going round a proxy may be forbidden. The
    /// error leaves the value out, as it may hold a password.
    fn choose(hub: &HubUrl, proxy: &str, exempt: &str) -> Result<Option<Self>, Error> {
        let hub = uri(hub)?;
        let find = |proxy: &str, exempt: &str| {
            let matcher = Matcher::builder().https(proxy.trim()).no(exempt).build();
            matcher.intercept(&hub)
        };
        if exempt.trim() == "*" || find("http://any", exempt).is_none() {
            return Ok(None);
        }
        // After a slash in a password, the user's name would pass for the host.
        let whole = !proxy
            .split_once("//")
            .map_or(proxy, |(_, rest)| rest)
            .trim()
            .trim_end_matches('/')
            .contains(['/', '?', '#']);
        match find(proxy, "").filter(|found| whole && found.uri().scheme_str() == Some("http")) {
            Some(found) => Ok(Some(Self(found))),
            None => Err(Error::Unreachable(
                "HTTPS_PROXY must be http://[USER:PASSWORD@]HOST:PORT, with @ or / in the password percent-encoded".to_owned(),
            )),
        }
    }

    pub async fn tunnel(&self, hub: &HubUrl) -> Result<TcpStream, Error> {
        let mut tunnel = Tunnel::new(self.0.uri().clone(), HttpConnector::new());
        if let Some(credentials) = self.0.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        let stream = tunnel.oneshot(uri(hub)?).await;
        Ok(stream.map_err(Error::unreachable)?.into_inner())
    }
}

fn uri(hub: &HubUrl) -> Result<Uri, Error> {
    hub.to_string().parse().map_err(Error::unreachable)
}

/// The proxy's credentials are left out.
impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self.0.uri().authority().map_or("", |it| it.as_str());
        f.write_str(authority.rsplit('@').next().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(hub: &str, proxy: &str, exempt: &str) -> Result<Option<String>, String> {
        match Proxy::choose(&hub.parse().unwrap(), proxy, exempt) {
            Ok(proxy) => Ok(proxy.map(|proxy| proxy.to_string())),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn no_proxy_takes_domains_networks_and_a_star() {
        let through = |hub, exempt| chosen(hub, "proxy:3128", exempt).unwrap().is_some();
        assert!(through(
            "https://hub.example.com",
            "example.org, 10.0.0.0/8"
        ));
        assert!(!through(
            "https://hub.example.com",
            "localhost, .example.com"
        ));
        assert!(!through("https://10.1.2.3:8443", "10.0.0.0/8"));
        assert!(!through("https://10.1.2.3:8443", "*"));
    }

    #[test]
    fn a_password_is_never_shown_and_a_bad_value_is_not_ignored() {
        let chosen = |proxy| chosen("https://hub", proxy, "");
        assert_eq!(chosen("http://me:hush@proxy:1"), Ok(Some("proxy:1".into())));
        assert_eq!(
            chosen("http://me:a@hush@proxy:1"),
            Ok(Some("proxy:1".into()))
        );
        for bad in [
            "socks5://me:hush@proxy:1",
            "https://proxy",
            "http://a hush",
            "http://me:hush/1@proxy:1",
        ] {
            assert!(!chosen(bad).unwrap_err().contains("hush"));
        }
    }
}
