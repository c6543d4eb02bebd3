//! One control plane's keys, tokens and kubeconfigs.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

/// The user that a kubeconfig signs in as. Every user has full rights; there are three only so that
/// the audit log can tell them apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Admin,
    Hub,
    Agent,
}

impl User {
    /// Returns the name by which the API server knows the user.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Hub => "pennant-hub",
            Self::Agent => "pennant-agent",
        }
    }

    pub(crate) fn kubeconfig_in(self, dir: &Path) -> PathBuf {
        dir.join(format!("{}.kubeconfig", self.name()))
    }
}

/// The credentials of the lab's own API client.
pub(crate) struct Credentials {
    pub(crate) ca_der: Vec<u8>,
    pub(crate) admin_token: String,
}

/// Writes `ca.crt`, `tls.crt`, `tls.key`, `sa.key`, `sa.pub`, `tokens.csv` and the kubeconfigs.
pub(crate) fn write(dir: &Path, cluster: &str, server: SocketAddr) -> Result<Credentials> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, cluster);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    fs::write(dir.join("ca.crt"), ca.pem())?;

    let key = KeyPair::generate()?;
    // Pods reach the API server at the first address of the Service range.
    let addresses = [server.ip().to_string(), "10.96.0.1".to_owned()];
    let certificate = CertificateParams::new(addresses)?.signed_by(&key, &ca)?;
    fs::write(dir.join("tls.crt"), certificate.pem())?;
    fs::write(dir.join("tls.key"), key.serialize_pem())?;

    let service_accounts = KeyPair::generate()?;
    fs::write(dir.join("sa.key"), service_accounts.serialize_pem())?;
    fs::write(dir.join("sa.pub"), service_accounts.public_key_pem())?;

    let admin_token = new_token();
    let mut tokens = String::new();
    for (user, token) in [
        (User::Admin, admin_token.clone()),
        (User::Hub, new_token()),
        (User::Agent, new_token()),
    ] {
        let name = user.name();
        tokens += &format!("{token},{name},{name},system:masters\n");
        // The entry has the cluster's name in it, so that two clusters' kubeconfigs can be merged.
        let entry = format!("{cluster}-{name}");
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": STANDARD.encode(ca.pem()),
            }}],
            "users": [{"name": entry, "user": {"token": token}}],
            "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": entry}}],
            "current-context": cluster,
        });
        fs::write(user.kubeconfig_in(dir), format!("{kubeconfig:#}\n"))?;
    }
    fs::write(dir.join("tokens.csv"), tokens)?;

    Ok(Credentials {
        ca_der: ca.der().to_vec(),
        admin_token,
    })
}

fn new_token() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}
