//! Reads what a render needs from the management cluster: stored content, values and APIs.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use pennant_api::{
    Problem, Reason,
    addon::{ValuesFrom, ValuesKind},
    team,
};
use pennant_manifest::files;
use pennant_runtime::{
    client::{self, Client, Request},
    content::{self, Content, ContentDigest, Owner},
    paths::escape,
};
use serde_json::{Value, json};

use crate::{Capabilities, Inputs, agent::Agent};

pub struct Store {
    pub client: Client,
    /// This is the hub's namespace.
    pub namespace: String,
    /// A plan brings this content, which is not stored.
    pub brought: HashMap<ContentDigest, Vec<u8>>,
    /// The hub has fetched this content for a plan, and has not stored it.
    pub fetched: Mutex<Vec<Content>>,
}

impl Store {
    /// Reads content that this Addon may use.
    pub async fn content(
        &self,
        addon: &str,
        address: ContentDigest,
    ) -> Result<Content, content::Error> {
        if let Some(content) = self.fetched.lock().iter().find(|it| it.address == address) {
            return Ok(Content {
                address,
                owner: None,
                bytes: content.bytes.clone(),
            });
        }
        if let Some(bytes) = self.brought.get(&address).cloned() {
            return Ok(Content {
                address,
                owner: None,
                bytes,
            });
        }
        let content = Content::read(&self.client, &self.namespace, address).await?;
        Content::check_owner(
            address,
            content.owner.as_ref(),
            &Owner::Addon(addon.to_owned()),
        )?;
        Ok(content)
    }

    /// Reads a layer of values from the cluster's namespace or, if it is shared, from the hub's.
    /// For a `team`, an object that has not been given to it does not exist.
    pub async fn values(
        &self,
        cluster: &str,
        from: &ValuesFrom,
        team: Option<&str>,
    ) -> Result<Value, Problem> {
        let Some((kind, reference)) = from.reference() else {
            return Ok(json!({}));
        };
        let (namespace, name) = (
            if reference.shared {
                &self.namespace
            } else {
                cluster
            },
            &reference.name,
        );
        let refuse = |cause: &str| {
            let message = format!("the values {} {namespace}/{name} {cause}", kind.name());
            Problem::clipped(Reason::ValuesUnavailable, message)
        };
        let missing = |cause: &str| {
            if reference.optional {
                Ok(json!({}))
            } else {
                Err(refuse(cause))
            }
        };
        // The hub keeps its keys and every Addon's content in its namespace.
        if reference.shared && name.starts_with("pennant-") {
            return Err(refuse(
                "has a name that is kept for Pennant's own; rename it",
            ));
        }
        let path = format!(
            "/api/v1/namespaces/{}/{}/{}",
            escape(namespace),
            kind.plural(),
            escape(name)
        );
        let data = match self.data(kind, Request::get(path), team).await {
            Err(error)
                if error.code() == Some(403) && kind == ValuesKind::Secret && !reference.shared =>
            {
                return Err(refuse(
                    "may not be read; for the hub, add it to the chart's rbac.valuesSecrets or to `pennant install hub --values-secrets`",
                ));
            }
            other => other?,
        };
        let Some(data) = data else {
            let label = team.map(|it| format!(" with the label {}=true", team::label(it)));
            return missing(&format!("does not exist{}", label.unwrap_or_default()));
        };
        let only = data.keys().next().filter(|_| data.len() == 1);
        let key = reference
            .key
            .as_ref()
            .or(only)
            .map_or("values.yaml", String::as_str);
        match data.get(key) {
            Some(bytes) => files::values(key, &bytes.0)
                .map_err(|error| refuse(&format!("is not a map of values: {error}"))),
            None => missing(&format!("has no key {key}")),
        }
    }

    async fn data(
        &self,
        kind: ValuesKind,
        read: Request,
        team: Option<&str>,
    ) -> Result<Option<BTreeMap<String, ByteString>>, client::Error> {
        let is_given = |metadata: &ObjectMeta| team.is_none_or(|it| team::is_given(metadata, it));
        if kind == ValuesKind::Secret {
            let secret: Option<Secret> = self.client.find(read).await?;
            return Ok(secret
                .filter(|it| is_given(&it.metadata))
                .map(|it| it.data.unwrap_or_default()));
        }
        // kubectl puts a file that is not UTF-8 in binaryData.
        let map: Option<ConfigMap> = self.client.find(read).await?;
        Ok(map.filter(|it| is_given(&it.metadata)).map(|map| {
            let texts = map
                .data
                .into_iter()
                .flatten()
                .map(|(key, text)| (key, ByteString(text.into_bytes())));
            texts.chain(map.binary_data.into_iter().flatten()).collect()
        }))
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
