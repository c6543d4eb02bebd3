//! Holds a server's address and TLS settings, and builds an HTTP client for it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use http::Uri;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{
    client::{Body, ConfigExt},
    config::Cluster,
};
use pennant_api::text;
use pennant_proto::tls;
use rustls::{
    ClientConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_rustls::TlsConnector;
use tower::{BoxError, util::BoxCloneSyncService};

use super::{
    pem,
    proxy::{self, Proxy},
    stream::Stream,
    trust::TrustedRoots,
};

const CONNECT_TIME: Duration = Duration::from_secs(10);

pub type Http = legacy::Client<BoxCloneSyncService<Uri, TokioIo<Stream>, BoxError>, Body>;

#[derive(Clone)]
pub struct Endpoint {
    pub url: Uri,
    /// If there are no roots, those of the system are trusted.
    roots: Vec<CertificateDer<'static>>,
    roots_file: Option<PathBuf>,
    insecure: bool,
    name: Option<ServerName<'static>>,
    proxy: Option<Proxy>,
}

impl Endpoint {
    pub fn of(cluster: &Cluster) -> anyhow::Result<Self> {
        let ca = pem::read(
            "certificate-authority",
            cluster.certificate_authority_data.as_deref(),
            cluster.certificate_authority.as_deref(),
        )?;
        let roots = ca.as_deref().map(tls::certificates).unwrap_or_default();
        ensure!(
            ca.is_none() || !roots.is_empty(),
            "its certificate authority has no certificate in PEM"
        );
        let insecure = cluster.insecure_skip_tls_verify == Some(true);
        let server = cluster.server.as_deref().context("it has no server")?;
        let url = parse_url(server, insecure || ca.is_some())
            .context("its server must be https://HOST[:PORT][/PATH]")?;
        let name = cluster.tls_server_name.clone().map(ServerName::try_from);
        Ok(Self {
            proxy: Proxy::find(&url, cluster.proxy_url.as_deref())?,
            url,
            roots,
            // The field with the data overrides the one with the path.
            roots_file: (cluster.certificate_authority.as_ref().map(PathBuf::from))
                .filter(|_| cluster.certificate_authority_data.is_none()),
            insecure,
            name: name.transpose().context("its tls-server-name is no name")?,
        })
    }

    /// A pod's `HTTPS_PROXY` is for the hub or for charts, so this has no proxy.
    pub fn of_pod(config: &kube::Config) -> Self {
        let roots = config.root_cert.iter().flatten();
        Self {
            url: config.cluster_url.clone(),
            roots: roots.cloned().map(CertificateDer::from).collect(),
            roots_file: config.root_cert_file.clone(),
            insecure: false,
            name: None,
            proxy: None,
        }
    }

    pub fn is_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// Builds a client with connections of its own, which present `identity`.
    pub fn http(&self, identity: Option<Arc<CertifiedKey>>) -> anyhow::Result<Http> {
        let needs_tls = self.is_tls() || self.proxy.as_ref().is_some_and(Proxy::is_tls);
        let tls = needs_tls.then(|| self.tls(identity)).transpose()?;
        let endpoint = Arc::new(self.clone());
        let connect = tower::service_fn(move |_: Uri| {
            let (endpoint, tls) = (endpoint.clone(), tls.clone());
            async move {
                let outcome = tokio::time::timeout(CONNECT_TIME, endpoint.connect(tls)).await;
                let outcome = outcome.unwrap_or_else(|_| Err("timed out".into()));
                outcome
                    .map(TokioIo::new)
                    .map_err(|error| match &endpoint.proxy {
                        Some(proxy) => {
                            format!("{}, through the proxy {proxy}", text::root_cause(&*error))
                                .into()
                        }
                        None => error,
                    })
            }
        });
        Ok(legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(BoxCloneSyncService::new(connect)))
    }

    fn tls(&self, identity: Option<Arc<CertifiedKey>>) -> anyhow::Result<TlsConnector> {
        let mut config = if self.insecure || self.roots.is_empty() {
            // kube builds on the process's provider. An error says that there is one already.
            drop(aws_lc_rs::default_provider().install_default());
            let mut config = kube::Config::new(self.url.clone());
            config.accept_invalid_certs = self.insecure;
            (config.rustls_client_config())
                .map_err(|error| anyhow!("cannot use the system's certificates: {error}"))?
        } else {
            let trust = TrustedRoots::verifier(self.roots.clone(), self.roots_file.clone());
            ClientConfig::builder_with_provider(tls::provider())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(trust))
                .with_no_client_auth()
        };
        if let Some(identity) = identity {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        Ok(Arc::new(config).into())
    }

    async fn connect(&self, tls: Option<TlsConnector>) -> Result<Stream, BoxError> {
        let stream = match &self.proxy {
            Some(proxy) => proxy.tunnel(&self.url, tls.as_ref()).await?,
            None => proxy::direct(&self.url).await?,
        };
        let Some(tls) = tls.filter(|_| self.is_tls()) else {
            return Ok(stream);
        };
        let name = match &self.name {
            Some(name) => name.clone(),
            None => proxy::host(&self.url).to_owned().try_into()?,
        };
        Ok(Box::new(tls.connect(name, stream).await?))
    }
}

/// A server with no scheme means plain HTTP, as for kubectl, unless the cluster has settings for
/// TLS.
fn parse_url(server: &str, has_tls: bool) -> Option<Uri> {
    let default = if has_tls { "https" } else { "http" };
    let (scheme, rest) = server.split_once("://").unwrap_or((default, server));
    let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
    let scheme = url
        .scheme_str()
        .filter(|it| matches!(*it, "http" | "https"))?;
    let host = url.host().filter(|host| !host.is_empty())?;
    // A password would show in every message that names the server.
    let authority = url.authority()?.as_str().rsplit('@').next()?;
    // A port that is out of range would otherwise pass for the default one.
    (authority == host || url.port_u16().is_some()).then_some(())?;
    format!("{scheme}://{authority}{}", url.path()).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_server_gets_a_scheme_or_is_refused() {
        for (server, has_tls, url) in [
            ("api:6443", true, Some("https://api:6443/")),
            ("api", true, Some("https://api/")),
            ("[::1]:8001", false, Some("http://[::1]:8001/")),
            ("api/k8s/c-1", true, Some("https://api/k8s/c-1")),
            ("HTTPS://me:hush@api/k8s?x", false, Some("https://api/k8s")),
            ("https://api:99999", true, None),
            ("https://:6443", true, None),
            ("ftp://api", true, None),
            ("/api", true, None),
            ("://", true, None),
            ("a b", true, None),
        ] {
            let parsed = parse_url(server, has_tls).map(|url| url.to_string());
            assert_eq!(parsed.as_deref(), url, "{server}");
        }
    }
}
