//! A cache of the join tokens' hashes. It only picks the rate limit for an attempt, so that fake
//! tokens cannot delay a real one. Enrolment itself reads from the API server.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, runtime::watcher::Config};
use parking_lot::Mutex;
use pennant_api::token::{self, Record, Token};
use pennant_runtime::{
    client::Client,
    watch::{self, Change},
};

/// Keyed by the name of the token's Secret.
#[derive(Default)]
pub struct Tokens(Mutex<HashMap<String, Record>>);

impl Tokens {
    /// Returns the token's ID, if this hub issued the token.
    pub fn recognise(&self, text: &str) -> Option<String> {
        let token: Token = text.parse().ok()?;
        let matches = self.0.lock().get(&token.secret_name())?.matches(&token);
        matches.then_some(token.id)
    }

    pub async fn watch(&self, client: &Client, namespace: &str) {
        let api = Api::<Secret>::namespaced(client.kube(), namespace);
        let config = Config::default().fields(&format!("type={}", token::SECRET_TYPE));
        let handle = |change: Change<Secret>| {
            let mut all = self.0.lock();
            match change {
                Change::Init => all.clear(),
                Change::Present(secret) => match Record::read(&secret) {
                    Some(record) => drop(all.insert(secret.name_any(), record)),
                    None => {
                        all.remove(&secret.name_any());
                        tracing::warn!(
                            secret = secret.name_any(),
                            "a join token's Secret needs cluster, expires (RFC 3339) and sha256 (hex)"
                        );
                    }
                },
                Change::Deleted(secret) => drop(all.remove(&secret.name_any())),
                Change::InitDone | Change::Broken { .. } => {}
            }
        };
        watch::run("join tokens", api, config, handle).await;
    }
}
