//! A chart's output for one cluster. The hub reuses it to undo hand edits and to follow changes in
//! the cluster's APIs, because a new render would generate other passwords.
//!
//! It is JSON, compressed with zstd, in the Secret `pennant-render-<inputs>`.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use pennant_api::{
    Problem, Reason, limits, names::prefix, options::HelmRelease, version::ChartVersion,
};
use pennant_proto::blob;
use pennant_render::{Capabilities, Object};
use pennant_runtime::{
    client,
    content::{Content, ContentDigest, Owner},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    context::AddonContext,
    versioned_secret::{RENDER_KEY, VersionedSecret},
};
use crate::work_spec::Spec;

/// A render's objects, of which the large and the secret ones are in stored content.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifests {
    pub inline: Vec<Value>,
    pub large: Vec<ContentDigest>,
    pub secrets: Vec<ContentDigest>,
    /// Version 0.1.0 stored generated Secrets here, apart from the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub random: Vec<ContentDigest>,
}

impl Manifests {
    pub fn of(spec: &Spec) -> Option<Self> {
        let (large, secrets) = spec
            .refs()
            .iter()
            .partition(|it| matches!(it, ContentDigest::Plain(_)));
        Some(Self {
            inline: spec.inline()?,
            large,
            secrets,
            random: Vec::new(),
        })
    }

    pub fn refs(&self) -> Vec<ContentDigest> {
        [&self.large[..], &self.secrets, &self.random].concat()
    }

    pub async fn objects(&self, ctx: &AddonContext, cluster: &str) -> Result<Vec<Object>, Problem> {
        let inline = self.inline.iter().cloned().map(Object::new);
        let mut objects: Vec<Object> = inline.collect::<Result<_, _>>()?;
        let owner = Owner::Cluster(cluster.to_owned());
        for address in self.refs() {
            let content = ctx.content_store.read(address).await?;
            let content = content.ok_or_else(|| {
                let message = format!("the content {address} of its last render is lost");
                Problem::clipped(Reason::ContentUnavailable, message)
            })?;
            Content::check_owner(address, content.owner.as_ref(), &owner)?;
            tokio::task::block_in_place(|| {
                content
                    .objects()
                    .try_for_each(|object| Object::new(object?).map(|it| objects.push(it)))
            })?;
        }
        Ok(objects)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredRender {
    #[serde(flatten)]
    pub manifests: Manifests,
    /// The same digest as in `RenderAnnotations::capabilities` of the work with these manifests.
    pub capabilities: String,
    /// A keyed digest of the chart and its values.
    #[serde(default)]
    pub values: String,
    /// The Helm release, as in the work's spec.
    #[serde(default)]
    pub release: Option<HelmRelease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartVersion>,
    /// `None` if the basis was not recorded, or has been lost.
    #[serde(default)]
    pub basis: Option<RenderBasis>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// A backup of the digest key, which the name of this render's Secret is derived from.
    #[serde(default)]
    pub key: Option<ByteString>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RenderBasis {
    /// The Kubernetes version and APIs that the manifests were rendered for.
    pub capabilities: Capabilities,
    /// The names of the CRDs among the manifests.
    pub crds: BTreeSet<String>,
}

impl RenderBasis {
    pub fn new(capabilities: Capabilities, objects: &[Object]) -> Self {
        let crds = objects.iter().map(Object::key).filter(|key| key.is_crd());
        Self {
            capabilities,
            crds: crds.map(|key| key.name.clone()).collect(),
        }
    }
}

pub fn secret_name(inputs: &str) -> String {
    format!("{}{inputs}", prefix::RENDER)
}

/// The Secret for one cluster and one set of inputs, as it was read.
pub struct RenderSecret {
    secret: VersionedSecret,
    pub stored: Option<StoredRender>,
}

impl RenderSecret {
    pub async fn open(ctx: &AddonContext, inputs: &str) -> Result<Self, client::Error> {
        let (secret, bytes) = VersionedSecret::open(ctx, secret_name(inputs), RENDER_KEY).await?;
        Ok(Self {
            secret,
            stored: bytes.as_deref().and_then(decode),
        })
    }

    pub async fn save(
        mut self,
        ctx: &AddonContext,
        addon: &str,
        render: &StoredRender,
    ) -> Result<(), Problem> {
        if self.stored.as_ref() != Some(render) {
            let bytes = blob::compress(json!(render).to_string().as_bytes());
            let bytes = bytes.map_err(|error| Problem::clipped(Reason::RenderFailed, error))?;
            self.secret.put(ctx, addon, bytes).await?;
        }
        Ok(())
    }
}

fn decode(bytes: &[u8]) -> Option<StoredRender> {
    serde_json::from_slice(&blob::decompress(bytes, limits::OBJECT_BYTES).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_render_of_version_1_opens_whole() {
        let [large, secret, random] = [("sha256", "a"), ("hmac-sha256", "b"), ("hmac-sha256", "c")]
            .map(|(scheme, digit)| format!("{scheme}:{}", digit.repeat(64)));
        let json = json!({"capabilities": "0123", "skeleton": "4567", "inline": [{"kind": "A"}], "large": [large], "secrets": [secret], "random": [random]});
        let render = decode(&blob::compress(json.to_string().as_bytes()).unwrap()).unwrap();
        assert_eq!(
            json!(render.manifests.refs()),
            json!([large, secret, random])
        );
        assert_eq!(json!(render.manifests.inline), json["inline"]);
    }
}
