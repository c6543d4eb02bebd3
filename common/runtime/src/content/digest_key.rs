//! Reads and creates the key for keyed digests. Each of Pennant's namespaces has one, in a Secret.

use k8s_openapi::{ByteString, api::core::v1::Secret};

use crate::{
    client::{self, Client, Request},
    paths,
};

pub const KEY_SECRET: &str = "pennant-digest-key";

/// Returns the namespace's key, if it has one.
pub async fn find_key(client: &Client, namespace: &str) -> Result<Option<Vec<u8>>, client::Error> {
    let found: Option<Secret> = client
        .find(Request::get(paths::secret_path(namespace, KEY_SECRET)))
        .await?;
    Ok(found.and_then(|secret| Some(secret.data?.remove("key")?.0)))
}

/// Returns the namespace's key. The first caller creates a random one.
pub async fn key(client: &Client, namespace: &str) -> Result<Vec<u8>, client::Error> {
    key_or(client, namespace, rand::random::<[u8; 32]>().to_vec()).await
}

/// Returns the namespace's key. If there is none, it stores `key` first.
pub async fn key_or(
    client: &Client,
    namespace: &str,
    key: Vec<u8>,
) -> Result<Vec<u8>, client::Error> {
    if let Some(key) = find_key(client, namespace).await? {
        return Ok(key);
    }
    let secret = serde_json::json!({
        "metadata": {"name": KEY_SECRET},
        "immutable": true,
        "data": {"key": ByteString(key.clone())},
    });
    match client
        .run(Request::create(paths::secrets_path(namespace), &secret))
        .await
    {
        Err(error) if error.is_conflict() => find_key(client, namespace).await?.ok_or(error),
        other => other.map(|()| key),
    }
}
