//! Reads what a render needs from the management cluster: stored content, values and APIs.

use k8s_openapi::api::core::v1::Secret;
use pennant_api::{Problem, Reason, addon::SecretKey};
use pennant_manifest::files;
use pennant_runtime::{
    client::{Client, Request},
    content::{self, Content, ContentDigest, Owner},
    paths,
};
use serde_json::Value;

use crate::{Capabilities, Inputs, agent::Agent};

pub struct Store {
    pub client: Client,
    /// This is the hub's namespace.
    pub namespace: String,
}

impl Store {
    /// Reads content that this Addon may use.
    pub async fn content(
        &self,
        addon: &str,
        address: ContentDigest,
    ) -> Result<Content, content::Error> {
        let content = Content::read(&self.client, &self.namespace, address).await?;
        Content::check_owner(
            address,
            content.owner.as_ref(),
            &Owner::Addon(addon.to_owned()),
        )?;
        Ok(content)
    }

    pub async fn secret_values(
        &self,
        cluster: &str,
        reference: &SecretKey,
    ) -> Result<Value, Problem> {
        let refuse = |cause: &str| {
            Problem::clipped(
                Reason::ValuesUnavailable,
                format!("the values Secret {cluster}/{} {cause}", reference.name),
            )
        };
        let read = Request::get(paths::secret_path(cluster, &reference.name));
        let secret: Option<Secret> = match self.client.find(read).await {
            Err(error) if error.code() == Some(403) => {
                return Err(refuse(
                    "may not be read; for the hub, add it to the chart's rbac.valuesSecrets or to `pennant install hub --values-secrets`",
                ));
            }
            other => other?,
        };
        let data = secret
            .ok_or_else(|| refuse("does not exist"))?
            .data
            .unwrap_or_default();
        let only = data.keys().next().filter(|_| data.len() == 1);
        let key = reference
            .key
            .as_ref()
            .or(only)
            .map_or("values.yaml", String::as_str);
        let bytes = data
            .get(key)
            .ok_or_else(|| refuse(&format!("has no key {key}")))?;
        files::values(key, &bytes.0)
            .map_err(|error| refuse(&format!("is not a map of values: {error}")))
    }

    pub async fn capabilities(
        &self,
        inputs: &Inputs<'_>,
        agent: &Agent,
    ) -> Result<Option<Capabilities>, Problem> {
        let Some(address) = inputs.facts.apis else {
            return Ok(None);
        };
        let content = match self.content(inputs.addon, address).await {
            Err(content::Error::Missing(_)) => {
                let content = Content::plain(agent.apis().await?.into_bytes());
                content.store(&self.client, &self.namespace).await?;
                content
            }
            other => other?,
        };
        Ok(Some(Capabilities {
            version: inputs.facts.kubernetes_version.clone(),
            apis: String::from_utf8_lossy(&content.bytes)
                .lines()
                .map(str::to_owned)
                .collect(),
        }))
    }
}
