//! Deletes objects, and removes the hub's finalizer.

use anyhow::Result;
use kube::api::ObjectMeta;
use pennant_api::finalizer;
use pennant_runtime::client::{Meta, Request};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::ClusterClient;

impl ClusterClient {
    /// Succeeds if the object is already gone.
    pub async fn delete(&self, path: &str, options: &Value) -> Result<()> {
        let deleted = self
            .api
            .find::<IgnoredAny>(Request::delete(path, options))
            .await;
        deleted.map(drop).map_err(|error| self.explain(error))
    }

    /// Deletes an Addon or a ManagedCluster, with the annotation that admission policies ask for.
    pub async fn delete_protected(&self, path: &str, uid: Option<&str>) -> Result<()> {
        let mut patch =
            json!({"metadata": {"annotations": {pennant_api::names::ALLOW_DELETE: "true"}}});
        if let Some(uid) = uid {
            patch["metadata"]["uid"] = json!(uid);
        }
        let annotated = self
            .api
            .find::<Meta>(Request::merge_patch(path, &patch).metadata())
            .await;
        annotated.map_err(|error| self.explain(error))?;
        self.delete(path, &json!({"preconditions": {"uid": uid}}))
            .await
    }

    /// Removes the hub's finalizer, unless the object has changed since `metadata` was read.
    pub async fn remove_finalizer(&self, path: &str, metadata: &ObjectMeta) -> Result<()> {
        let others = finalizer::without(metadata.finalizers.as_deref().unwrap_or_default());
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": others}});
        match self
            .api
            .run(Request::merge_patch(path, &patch).metadata())
            .await
        {
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(self.explain(error)),
            _ => Ok(()),
        }
    }
}

/// Returns whether the object has the hub's finalizer.
pub fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.as_deref().is_some_and(finalizer::is_in)
}
