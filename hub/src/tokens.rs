//! A cache of the join tokens' hashes. It only picks the rate limit for an attempt, so that fake
//! tokens cannot delay a real one. Enrolment itself reads from the API server.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, runtime::watcher::Config};
use parking_lot::Mutex;
use pennant_api::token::{self, Grant, Record, Token};
use pennant_runtime::{
    client::Client,
    watch::{self, Change},
};

#[derive(Default)]
pub struct Tokens {
    /// Keyed by the name of the token's Secret.
    records: Mutex<HashMap<String, Record>>,
    /// Held while a group's token is read and written.
    pub group_writes: tokio::sync::Mutex<()>,
}

impl Tokens {
    /// Returns the token's ID and whether it is a group's, if this hub issued the token.
    pub fn recognise(&self, text: &str) -> Option<(String, bool)> {
        let token: Token = text.parse().ok()?;
        let records = self.records.lock();
        let record = records
            .get(&token.secret_name())
            .filter(|it| it.matches(&token))?;
        Some((token.id, matches!(record.grant, Grant::Group(_))))
    }

    pub async fn watch(&self, client: &Client, namespace: &str) {
        let api = Api::<Secret>::namespaced(client.kube(), namespace);
        let config = Config::default().fields(&format!("type={}", token::SECRET_TYPE));
        let handle = |change: Change<Secret>| {
            let mut all = self.records.lock();
            match change {
                Change::Init => all.clear(),
                Change::Present(secret) => match Record::read(&secret) {
                    Some(record) => drop(all.insert(secret.name_any(), record)),
                    None => {
                        all.remove(&secret.name_any());
                        tracing::warn!(
                            secret = secret.name_any(),
                            "a join token's Secret needs cluster or group and max, expires (RFC 3339) and sha256 (hex)"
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
