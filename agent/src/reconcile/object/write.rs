//! The requests that change an object. Each needs a permit, and names the version it is for, so
//! that it cannot overwrite a pause or an edit that the agent has not seen.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use pennant_api::{pause, text::clip};
use pennant_manifest::path::in_metadata;
use pennant_runtime::{client::Request, paths::escape};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{ObjectReconciler, deletion_guard::DeletePermit, nulls};
use crate::{
    cluster::ApiResult,
    health, labels,
    live_object::{self, LiveObject, Summary},
    reconcile::error::{ObjectError, Result},
    registry::{Permit, Purpose},
};

impl ObjectReconciler<'_, '_> {
    pub async fn send<T: DeserializeOwned>(&self, _: &Permit<'_>, call: Request) -> ApiResult<T> {
        let call = call.impersonate(self.run.executor.as_deref());
        self.run.ctx.writer.write(call).await
    }

    async fn patch(&mut self, permit: &Permit<'_>, call: Request) -> Result<Summary> {
        let call = call.query("fieldManager", &labels::manager(self.run.work));
        match self.send::<LiveObject>(permit, call).await {
            Ok(object) => Ok(self.record_response(&object).await),
            Err(error) if error.is_not_found() => Err(ObjectError::Stale),
            Err(error) => Err(self.object_error(&error)),
        }
    }

    /// Adds the agent's label and annotations, and copies the permanent ones from `live`.
    pub fn with_markers(
        &self,
        mut manifest: Value,
        digest: &str,
        live: Option<&LiveObject>,
    ) -> Value {
        let metadata = &mut manifest["metadata"];
        if !self.key.namespace.is_empty() {
            metadata["namespace"] = self.key.namespace.as_str().into();
        }
        metadata["labels"][labels::MANAGED] = "true".into();
        metadata["annotations"][labels::applied(self.run.work)] = digest.into();
        for name in [labels::ADOPTED, labels::CREATED, labels::SUPERSEDED] {
            if let Some(value) = live.and_then(|live| live.annotation(name)) {
                metadata["annotations"][name] = value.into();
            }
        }
        manifest
    }

    pub async fn apply(
        &mut self,
        permit: &Permit<'_>,
        body: &Value,
        over: &Summary,
        force: bool,
    ) -> ApiResult<Summary> {
        let mut body = body.clone();
        body["metadata"]["uid"] = over.uid.as_str().into();
        body["metadata"]["resourceVersion"] = over.version.to_string().into();
        self.send_apply(permit, &body, force).await
    }

    pub async fn send_apply(
        &mut self,
        permit: &Permit<'_>,
        body: &Value,
        force: bool,
    ) -> ApiResult<Summary> {
        let call = self.apply_call(body, force);
        let mut result = self.send::<LiveObject>(permit, call).await;
        if let Err(error) = &result
            && let Some(body) = nulls::without_refused(body, error)
        {
            result = self.send(permit, self.apply_call(&body, force)).await;
        }
        let object = result?;
        if self.key.is_crd() {
            self.run.ctx.discovery.note_crd_write(&self.key.name);
        }
        self.note_mutations(body, &object);
        Ok(self.record_response(&object).await)
    }

    fn json_patch(&self, over: &Summary, operations: impl IntoIterator<Item = Value>) -> Request {
        Request::guarded_patch(self.path(), &over.version.to_string(), operations)
    }

    fn apply_call(&self, body: &Value, force: bool) -> Request {
        // An apply refuses unknown fields anyway. Otherwise the server would parse the body once
        // more, to warn of repeated keys, which this body cannot have.
        let call = Request::apply(self.path(), body)
            .query("fieldValidation", "Ignore")
            .query("fieldManager", &labels::manager(self.run.work))
            .query("force", &force.to_string());
        match self.key.group.is_empty() && !health::has_status("", &self.key.kind) {
            true => call.metadata(),
            false => call,
        }
    }

    /// Turns `live` into `next` by a patch, for a `body` that an apply cannot write.
    pub async fn rewrite(
        &mut self,
        permit: &Permit<'_>,
        live: &LiveObject,
        over: &Summary,
        body: &Value,
        next: &Value,
    ) -> ApiResult<Summary> {
        // Dry-run first: a patch would drop an unknown field, or quote the object in its error.
        let trial = self
            .send::<IgnoredAny>(permit, self.apply_call(body, true).dry_run(true))
            .await;
        if let Err(error) = trial
            && error.code() != Some(422)
        {
            return Err(error);
        }
        self.patch_to(permit, live, over, next).await
    }

    /// Changes only the fields in which `next` differs from `live`.
    pub async fn patch_to(
        &mut self,
        permit: &Permit<'_>,
        live: &LiveObject,
        over: &Summary,
        next: &Value,
    ) -> ApiResult<Summary> {
        let operations = json_patch::diff(&live.value, next).0;
        let operations = operations.iter().map(|operation| json!(operation));
        let call = self.json_patch(over, operations);
        let call = call.query("fieldManager", &labels::manager(self.run.work));
        let object = self.send(permit, call).await?;
        Ok(self.record_response(&object).await)
    }

    /// Takes ownership of the fields that were added by hand. It also removes the digest, so that
    /// the apply which drops those fields still happens if the agent stops first.
    pub async fn take_over(
        &mut self,
        permit: &Permit<'_>,
        live: &LiveObject,
        over: &Summary,
        entries: &[ManagedFieldsEntry],
    ) -> Result<Summary> {
        let mut operations =
            vec![json!({"op": "add", "path": "/metadata/managedFields", "value": entries})];
        operations.extend(remove_annotation(live, &labels::applied(self.run.work)));
        self.patch(permit, self.json_patch(over, operations)).await
    }

    pub async fn merge(
        &mut self,
        permit: &Permit<'_>,
        over: &Summary,
        mut patch: Value,
    ) -> Result<Summary> {
        patch["metadata"]["resourceVersion"] = over.version.to_string().into();
        self.patch(permit, Request::merge_patch(self.path(), &patch))
            .await
    }

    pub async fn clear_pause(&mut self, over: &Summary) -> Result<Summary> {
        let permit = self.permit(Purpose::Write)?;
        let patch = json!({"metadata": {"annotations": pause::removal_patch()}});
        self.merge(&permit, over, patch).await
    }

    /// Gives up this work's share of an object, which removes the fields that only it sets.
    pub async fn release_share(&mut self, permit: &Permit<'_>, over: &Summary) -> Result<()> {
        let bare = json!({"apiVersion": self.served.api_version(), "kind": self.key.kind, "metadata": {"name": self.key.name}});
        let applied = self.apply(permit, &bare, over, false).await;
        applied.map(drop).map_err(|error| self.object_error(&error))
    }

    /// Releases an object and keeps its fields. With `last`, every work's markers are removed.
    pub async fn disown(
        &mut self,
        permit: &Permit<'_>,
        live: &LiveObject,
        over: &Summary,
        last: bool,
    ) -> Result<()> {
        let goes = |work: Option<&str>| work.is_some_and(|work| last || work == self.run.work);
        let kept = live
            .managers()
            .iter()
            .filter(|entry| !goes(labels::work_of_manager(live_object::manager(entry))));
        let mut entries: Vec<Value> = kept.map(|entry| json!(entry)).collect();
        // An empty list would mean "no change".
        if entries.is_empty() {
            entries.push(json!({}));
        }
        let mut operations =
            vec![json!({"op": "add", "path": "/metadata/managedFields", "value": entries})];
        let names = live.metadata.annotations.iter().flat_map(BTreeMap::keys);
        let marked = names.filter(|name| {
            goes(labels::work_of_applied(name)) || (last && *name == labels::ADOPTED)
        });
        operations.extend(marked.filter_map(|name| remove_annotation(live, name)));
        if last && live.is_labelled() {
            operations
                .push(json!({"op": "remove", "path": in_metadata("labels", labels::MANAGED)}));
        }
        let call = self.json_patch(over, operations);
        self.patch(permit, call).await.map(drop)
    }

    /// Returns whether the object is gone, and not just marked for deletion.
    pub async fn delete(&mut self, permit: &DeletePermit<'_>) -> Result<bool> {
        match self.send_delete(permit).await {
            Ok(answer) => {
                self.cache.deleted_at = Some(Instant::now());
                Ok(answer["metadata"]["deletionTimestamp"].is_null())
            }
            Err(error) if error.is_not_found() => Err(ObjectError::Stale),
            Err(error) => Err(self.object_error(&error)),
        }
    }

    /// Every delete of an object that is not the agent's own goes through here.
    pub async fn send_delete(&self, permit: &DeletePermit<'_>) -> ApiResult<Value> {
        let (permit, call) = permit.request();
        self.send(permit, call).await
    }

    /// Creates an Event on the object, as the agent and not the executor. A failure is only logged.
    pub async fn record_event(&self, _: &Permit<'_>, about: &Summary, reason: &str, message: &str) {
        tracing::info!(object = %self.key, reason, detail = message, "event");
        let namespace = Some(self.key.namespace.as_str())
            .filter(|name| !name.is_empty())
            .unwrap_or("default");
        let now = format!("{:.0}", Timestamp::now());
        let event = json!({
            "metadata": {"generateName": "pennant-"},
            "involvedObject": {
                "apiVersion": self.served.api_version(),
                "kind": self.key.kind,
                "namespace": self.key.namespace,
                "name": self.key.name,
                "uid": about.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": clip(message, 1_000),
            "source": {"component": "pennant-agent"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        let path = format!("/api/v1/namespaces/{}/events", escape(namespace));
        let call = Request::create(path, &event);
        if let Err(error) = self.run.ctx.writer.write::<IgnoredAny>(call).await {
            tracing::warn!(object = %self.key, %error, "cannot leave an Event");
        }
    }
}

fn remove_annotation(live: &LiveObject, name: &str) -> Option<Value> {
    live.annotation(name)
        .map(|_| json!({"op": "remove", "path": in_metadata("annotations", name)}))
}
