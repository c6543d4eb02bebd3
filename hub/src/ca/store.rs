//! Finds or creates the CA's Secret, watches it, and publishes its certificate.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, runtime::watcher::Config};
use pennant_api::{cluster::ManagedCluster, names};
use pennant_runtime::{
    backoff::Backoff,
    client::{self, Client, Request},
    log_once::LogOnce,
    paths,
    watch::{self, Change},
};
use serde_json::json;
use tokio::sync::watch::Sender;

use super::{Authority, generate};

pub struct Store {
    client: Client,
    namespace: String,
    current: Sender<Arc<Authority>>,
}

impl Store {
    /// `lifetime` is that of the certificates that the CA will sign.
    pub async fn open(
        client: &Client,
        namespace: &str,
        lifetime: Duration,
    ) -> anyhow::Result<Self> {
        let place = format!("the Secret {namespace}/{}", names::CA);
        let secret = find_or_make(client, namespace, &place).await?;
        let authority =
            read(&secret, lifetime).with_context(|| format!("{place} holds no usable CA"))?;
        let store = Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            current: Sender::new(Arc::new(authority)),
        };
        store.publish().await?;
        Ok(store)
    }

    pub fn get(&self) -> Arc<Authority> {
        self.current.borrow().clone()
    }

    /// Loads a replaced CA, as after a restore. A deleted or unusable Secret changes nothing.
    pub async fn watch(&self) {
        let mut replaced = self.current.subscribe();
        let publishing = async {
            while replaced.changed().await.is_ok() {
                let (mut retry, mut log_once) = (Backoff::quick(), LogOnce::default());
                while let Err(error) = self.publish().await {
                    if log_once.should_log(&format!("{error:#}")) {
                        tracing::warn!("{error:#}; retrying");
                    }
                    retry.sleep().await;
                }
            }
        };
        let api = Api::namespaced(self.client.kube(), &self.namespace);
        let config = Config::default().fields(&client::name_selector(names::CA));
        let watching = watch::run("the CA", api, config, |change| self.on_change(change));
        tokio::join!(watching, publishing);
    }

    fn on_change(&self, change: Change<Secret>) {
        let before = self.get();
        match change {
            Change::Present(secret) => match read(&secret, before.lifetime) {
                Ok(next) if next.pem == before.pem => {}
                Ok(next) => {
                    match next.is_known_as(before.fingerprint) {
                        true => tracing::info!("the CA has a new certificate"),
                        false => tracing::warn!(
                            "the CA has been replaced; agents that know the one before need new tokens"
                        ),
                    }
                    self.current.send_replace(Arc::new(next));
                }
                Err(error) => tracing::error!(
                    "the Secret {} holds no usable CA, so the last stays in use: {error:#}",
                    names::CA
                ),
            },
            Change::Deleted(_) => tracing::error!(
                "the Secret {} is gone; restore it before the hub restarts",
                names::CA
            ),
            Change::Init | Change::InitDone | Change::Broken { .. } => {}
        }
    }

    /// Lets `pennant token create` read the certificate without access to the key.
    async fn publish(&self) -> anyhow::Result<()> {
        let (namespace, name) = (&self.namespace, names::CA);
        let path = paths::config_map_path(namespace, name);
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name},
            "data": {names::CA_CERTIFICATE_KEY: self.get().pem},
        });
        let call = Request::apply(path, &map).query("fieldManager", "pennant-hub");
        (self.client.run(call.query("force", "true")).await)
            .with_context(|| format!("cannot write the ConfigMap {namespace}/{name}"))
    }
}

async fn find_or_make(client: &Client, namespace: &str, place: &str) -> anyhow::Result<Secret> {
    let read = Request::get(paths::secret_path(namespace, names::CA));
    let found = client.find(read.clone()).await;
    if let Some(secret) = found.with_context(|| format!("cannot read {place}"))? {
        return Ok(secret);
    }
    let clusters: Vec<ManagedCluster> = client.list(Request::get(paths::CLUSTERS)).await?;
    if clusters
        .iter()
        .any(|cluster| !cluster.spec.enrolled_keys.is_empty())
    {
        bail!(
            "{place} is missing, and a new CA would lock out the enrolled clusters; \
             restore it, or check --namespace. To start over, remove \
             spec.enrolledKeys from every ManagedCluster and give each agent a new token"
        );
    }
    let (certificate, key) = generate()?;
    let secret = json!({
        "metadata": {"name": names::CA},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": certificate, "tls.key": key},
    });
    match client
        .send(Request::create(paths::secrets_path(namespace), &secret))
        .await
    {
        Err(error) if error.is_conflict() => client.send(read).await,
        other => other,
    }
    .with_context(|| format!("cannot create {place}"))
}

fn read(secret: &Secret, lifetime: Duration) -> anyhow::Result<Authority> {
    let field = |key: &str| {
        let bytes = secret.data.as_ref().and_then(|data| data.get(key));
        (bytes.and_then(|bytes| str::from_utf8(&bytes.0).ok()))
            .map(|text| text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("it has no {key}"))
    };
    Authority::new(field("tls.crt")?, field("tls.key")?, lifetime)
}
