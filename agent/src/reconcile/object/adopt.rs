//! Takes one object over from the tool that installed it.

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use pennant_api::names;
use pennant_manifest::secret_fields::SecretValues;
use pennant_runtime::{
    client::{self, Request},
    paths,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{ObjectReconciler, deletion_guard};
use crate::{
    live_object::LiveObject,
    reconcile::{
        error::{Failure, Result},
        mapping::MappedObject,
    },
    registry::Purpose,
};

/// The copy of a Helm release record has the record's name after this prefix.
const COPY_PREFIX: &str = "pennant-adopted.";

impl ObjectReconciler<'_, '_> {
    /// Moves each record of a release to a name and a label under which Helm does not find it.
    pub async fn move_records(&self, namespace: &str, name: &str) -> Result<()> {
        if !names::is_label(namespace) || !names::is_work_name(name) {
            return Ok(());
        }
        let failed = |error: client::Error| {
            let failure = Failure::of(true, &SecretValues::default(), &error);
            failure.map_message(|why| {
                format!("cannot move the records of its Helm release {namespace}/{name}: {why}")
            })
        };
        let collection = paths::secrets_path(namespace);
        let list =
            Request::get(&collection).query("labelSelector", &format!("owner=helm,name={name}"));
        let list = list.impersonate(self.run.executor.as_deref());
        let records = self.run.client().list::<Secret>(list).await;
        for record in records.map_err(failed)? {
            let (original, mut labels) = (record.name_any(), record.labels().clone());
            labels.insert("owner".to_owned(), "pennant".to_owned());
            let copied = record.metadata.clone();
            let metadata = ObjectMeta {
                name: Some(format!("{COPY_PREFIX}{original}")),
                labels: Some(labels),
                ..ObjectMeta::default()
            };
            let path = paths::secret_path(namespace, &format!("{COPY_PREFIX}{original}"));
            let copy: Value = json!(Secret { metadata, ..record });
            let permit = self.permit(Purpose::Write)?;
            let store = Request::apply(path, &copy)
                .query("fieldManager", "pennant-adopt")
                .query("force", "true");
            let storing = self.send::<IgnoredAny>(&permit, store);
            storing.await.map_err(failed)?;
            let permit = deletion_guard::guard_helm_record(permit, namespace, &copied);
            self.send_delete(&permit).await.map_err(failed)?;
            tracing::info!(
                namespace,
                record = original,
                "moved a Helm release's record"
            );
        }
        Ok(())
    }

    /// Returns the patch that detaches the object from the `spec.adopt` tool, if one is needed.
    pub fn detach_patch(&self, mapped: &MappedObject<'_>, live: &LiveObject) -> Option<Value> {
        let tool = self.run.desired.options.adopt?;
        let is_prepared = self.run.state().release.adopted == Some(tool);
        let subject = is_prepared.then(|| self.subject(live, &[]))?;
        subject.detach_patch(tool, !mapped.is_left_alone())
    }
}
