//! A Secret in the hub's namespace whose writes are guarded by its resourceVersion.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use pennant_api::names;
use pennant_runtime::{
    client::{self, Meta, Request},
    content, paths,
};
use serde_json::json;

use super::context::AddonContext;

pub const HISTORY_KEY: &str = "history";

pub const RENDER_KEY: &str = "render";

/// One Secret with one value, as it was last read or written.
pub struct VersionedSecret {
    pub name: String,
    key: &'static str,
    /// `None` until the Secret exists.
    pub version: Option<String>,
}

impl VersionedSecret {
    pub async fn open(
        ctx: &AddonContext,
        name: String,
        key: &'static str,
    ) -> Result<(Self, Option<Vec<u8>>), client::Error> {
        let read = Request::get(ctx.secret_path(&name));
        let found: Option<Secret> = ctx.client.find(read).await?;
        let (version, data) = found
            .map(|secret| (secret.metadata.resource_version, secret.data))
            .unwrap_or_default();
        let value = data.and_then(|mut data| data.remove(key));
        Ok((Self { name, key, version }, value.map(|it| it.0)))
    }

    /// Fails with 409 after a concurrent write. Creates the Secret again if it has been deleted.
    pub async fn put(
        &mut self,
        ctx: &AddonContext,
        addon: &str,
        bytes: Vec<u8>,
    ) -> Result<(), client::Error> {
        let mut secret = json!({
            "metadata": {
                "name": self.name,
                "resourceVersion": self.version,
                "labels": {content::LABEL: content::RENDERED, names::ADDON_LABEL: addon},
            },
            "type": format!("pennant.dev/{}", self.key),
            "data": {self.key: ByteString(bytes)},
        });
        let mut written: Option<Meta> = None;
        if self.version.is_some() {
            let call = Request::replace(ctx.secret_path(&self.name), &secret);
            written = ctx.client.find(call.metadata()).await?;
        }
        let written = match written {
            Some(written) => written,
            None => {
                secret["metadata"]["resourceVersion"].take();
                let call = Request::create(paths::secrets_path(&ctx.namespace), &secret);
                ctx.client.send(call.metadata()).await?
            }
        };
        self.version = written.metadata.resource_version;
        Ok(())
    }

    pub async fn is_deleted(&self, ctx: &AddonContext) -> Result<bool, client::Error> {
        let read = Request::get(ctx.secret_path(&self.name)).metadata();
        Ok(self.version.is_some() && ctx.client.find::<Meta>(read).await?.is_none())
    }
}
