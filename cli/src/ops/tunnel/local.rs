//! Listens on loopback, and passes each connection into the tunnel without reading it.
//!
//! Other users of this machine can reach the port, so it takes only the kubeconfig's certificate.

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use pennant_api::text::printable;
use pennant_proto::tls;
use pennant_runtime::tunnel::{self, MAX_CONNECTIONS};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer, server::WebPkiClientVerifier,
};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use super::opener::Opener;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub struct LocalServer {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    /// The CA's certificate, and one certificate and key for both ends, in PEM.
    pem: [String; 3],
}

impl LocalServer {
    pub async fn bind() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params
            .distinguished_name
            .push(DnType::CommonName, "Pennant session");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let leaf =
            CertificateParams::new([Ipv4Addr::LOCALHOST.to_string()])?.signed_by(&key, &ca)?;

        let mut roots = RootCertStore::empty();
        roots.add(ca.der().clone())?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(
                vec![leaf.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        Ok(Self {
            listener: listener.context("cannot listen on loopback")?,
            acceptor: Arc::new(config).into(),
            pem: [ca.pem(), leaf.pem(), key.serialize_pem()],
        })
    }

    pub fn kubeconfig(&self, name: &str, namespace: &str) -> Result<String> {
        let [ca, certificate, key] = self.pem.clone().map(|pem| ByteString(pem.into_bytes()));
        let server = format!("https://{}", self.listener.local_addr()?);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": ca}}],
            "users": [{"name": name, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
            "current-context": name,
        });
        Ok(format!("{config:#}\n"))
    }

    pub async fn serve(self, opener: Arc<Opener>) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        let mut connections = JoinSet::new();
        loop {
            match self.listener.accept().await {
                Ok((tcp, _)) => {
                    let (acceptor, opener) = (self.acceptor.clone(), opener.clone());
                    connections.spawn(pass_on(tcp, acceptor, opener, slots.clone()));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }
}

async fn pass_on(
    tcp: TcpStream,
    acceptor: TlsAcceptor,
    opener: Arc<Opener>,
    slots: Arc<Semaphore>,
) {
    drop(tcp.set_nodelay(true));
    let Ok(Ok(client)) = tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(tcp)).await else {
        return;
    };
    let connecting = async {
        let slot = slots.try_acquire_owned().ok();
        let slot =
            slot.with_context(|| format!("the session has {MAX_CONNECTIONS} connections already"))?;
        let (connector, _) = opener.current().await?;
        anyhow::Ok((slot, connector.connect().await?))
    };
    match connecting.await {
        Ok((_slot, agent)) => tunnel::splice(client, agent).await,
        Err(error) => {
            let message = printable(&format!("{error:#}"));
            let refuse = service_fn(|_| {
                let failure = tunnel::failure(StatusCode::SERVICE_UNAVAILABLE, &message);
                std::future::ready(Ok::<_, Infallible>(failure))
            });
            let serving = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(client), refuse);
            drop(serving.await);
        }
    }
}
