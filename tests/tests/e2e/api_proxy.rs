//! An HTTPS server in front of an API server, which answers some requests itself.

use std::{collections::HashSet, fs, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::request::Parts,
    response::Response,
    serve::Listener,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use pennant_lab::{ControlPlane, block_on};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig, pki_types::CertificateDer, server::WebPkiClientVerifier,
};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

type Certificates = Arc<Mutex<HashSet<Vec<u8>>>>;

pub struct ApiProxy {
    pub url: String,
    /// The proxy's certificate, encoded as in a kubeconfig.
    pub ca_data: String,
    /// The client certificates that the proxy has seen.
    pub clients: Certificates,
    task: JoinHandle<()>,
}

/// Returns parameters like those of `openssl req -x509`: self-signed, and marked as a CA.
pub fn self_signed(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub fn kubeconfig_of(api: &ControlPlane) -> Value {
    serde_json::from_slice(&fs::read(api.kubeconfig()).unwrap()).unwrap()
}

impl ApiProxy {
    /// Starts a proxy that forwards each request for which `answer` returns `None`.
    pub fn start(
        api: &ControlPlane,
        answer: impl Fn(&Parts, &[u8]) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        Self::start_with(api, self_signed("127.0.0.1"), None, answer)
    }

    /// Serves the certificate `own`. With `client_ca`, callers need mTLS, and act as `admin`.
    pub fn start_with(
        api: &ControlPlane,
        own: CertificateParams,
        client_ca: Option<&CertificateDer<'static>>,
        answer: impl Fn(&Parts, &[u8]) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = own.self_signed(&key).unwrap();
        let tls = server_config(certificate.der(), &key, client_ca);
        let (upstream, answer) = (upstream(api, client_ca.is_some()), Arc::new(answer));
        let handle = async move |request: Request| {
            let (mut head, body) = request.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
            if let Some(response) = answer(&head, &body) {
                return response;
            }
            head.headers.remove("host");
            match upstream.send(Request::from_parts(head, body.into())).await {
                Ok(response) => response.map(Body::new),
                Err(_) => Response::builder().status(502).body(Body::empty()).unwrap(),
            }
        };
        let clients = Certificates::default();
        block_on(async {
            let tcp = TcpListener::bind("127.0.0.1:0").await?;
            let url = format!("https://{}", tcp.local_addr()?);
            let tls_listener = TlsListener {
                tcp,
                tls,
                clients: clients.clone(),
            };
            let serving = axum::serve(tls_listener, Router::new().fallback(handle));
            Ok(Self {
                url,
                ca_data: STANDARD.encode(certificate.pem()),
                clients,
                task: tokio::spawn(async { drop(serving.await) }),
            })
        })
        .unwrap()
    }

    /// Returns the `cluster` entry of a kubeconfig for this proxy.
    pub fn cluster(&self) -> Value {
        json!({"server": self.url, "certificate-authority-data": self.ca_data})
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn server_config(
    certificate: &CertificateDer<'static>,
    key: &KeyPair,
    client_ca: Option<&CertificateDer<'static>>,
) -> TlsAcceptor {
    let provider = pennant_proto::tls::provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(client_ca.cloned());
    let verifier = match client_ca {
        Some(_) => (WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build())
        .unwrap(),
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            vec![certificate.clone()],
            key.serialize_der().try_into().unwrap(),
        );
    Arc::new(config.unwrap()).into()
}

fn upstream(api: &ControlPlane, as_admin: bool) -> kube::Client {
    let file = kubeconfig_of(api);
    let text = |pointer| file.pointer(pointer).unwrap().as_str().unwrap();
    let ca = STANDARD.decode(text("/clusters/0/cluster/certificate-authority-data"));
    let mut config = kube::Config::new(text("/clusters/0/cluster/server").parse().unwrap());
    config.root_cert = Some(vec![
        pennant_proto::tls::certificate(&ca.unwrap())
            .unwrap()
            .to_vec(),
    ]);
    config.auth_info.token = as_admin.then(|| text("/users/0/user/token").into());
    config.default_retry = false;
    block_on(async { Ok(config.try_into()?) }).unwrap()
}

struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
    clients: Certificates,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (tcp, peer) = Listener::accept(&mut self.tcp).await;
            if let Ok(stream) = self.tls.accept(tcp).await {
                let shown = stream.get_ref().1.peer_certificates().unwrap_or_default();
                self.clients
                    .lock()
                    .extend(shown.iter().map(|it| it.to_vec()));
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
