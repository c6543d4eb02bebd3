//! Creates an object, or deletes and recreates one that the server will not change in place.

use std::time::Duration;

use pennant_api::Reason;
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::client::{self, Request};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{ObjectReconciler, allocations, decide::Update, deletion_guard::RecreateRefusal};
use crate::{
    labels,
    live_object::Summary,
    reconcile::error::{Failure, ObjectError, Result},
    registry::Permit,
};

/// How long a quota may go on counting an object that has been deleted.
const QUOTA_DELAY: Duration = Duration::from_secs(60);
/// An apply at a version that no object has creates the object, and gets 409 if there is one.
const NO_VERSION: &str = "1";

impl<'p> ObjectReconciler<'_, 'p> {
    pub async fn create(&mut self, permit: &Permit<'_>, mut body: Value) -> Result<Summary> {
        if self.key.is_namespace() {
            body["metadata"]["annotations"][labels::CREATED] = "true".into();
        }
        body["metadata"]["resourceVersion"] = NO_VERSION.into();
        match self.send_apply(permit, &body, true).await {
            Ok(summary) => Ok(summary),
            Err(error) => Err(self.creation_refused(&body, &error).await),
        }
    }

    /// Handles an update that was refused because of `why`. If a dry run shows the manifest to be
    /// valid for a new object, only the change was refused, so the object may be recreated.
    pub async fn recreate_if_valid(
        &mut self,
        permit: Permit<'p>,
        update: &Update<'_>,
        body: &Value,
        over: &Summary,
        why: String,
    ) -> ObjectError {
        let live = &update.live.value;
        let trial = allocations::without_addresses_of(self.key, body, live);
        let call =
            Request::create(self.served.collection(&self.key.namespace), &trial).dry_run(true);
        match self.send::<IgnoredAny>(&permit, call).await {
            Ok(_) => ObjectError::Stale,
            Err(error)
                if error.is_conflict()
                    || allocations::fits_once_deleted(self.key, body, live, &error) =>
            {
                self.recreate(permit, update, over, why).await
            }
            Err(error) if error.code() == Some(422) => {
                let holder = self.address_holder(body).await;
                Failure::permanent(Reason::Refused, why + &holder).into()
            }
            Err(error) => {
                let explain = |cause| format!("{why}; and as a new object: {cause}");
                self.failure(&error).map_message(explain).into()
            }
        }
    }

    async fn recreate(
        &mut self,
        permit: Permit<'p>,
        update: &Update<'_>,
        over: &Summary,
        why: String,
    ) -> ObjectError {
        let message = match self.guard_recreate(permit, update, over) {
            Err(RecreateRefusal::Unsafe) => why,
            Err(RecreateRefusal::NotAllowed) => format!(
                "{why}; to have it deleted and made again, annotate the manifest with {}: \"true\"",
                labels::RECREATE
            ),
            Ok(permit) => {
                if let Err(error) = self.delete(&permit).await {
                    return error;
                }
                tracing::info!(object = %self.key, "deleted, to be made again");
                (self.entry.uid, self.entry.stamp, self.entry.outcome) = (None, None, None);
                return ObjectError::Stale;
            }
        };
        Failure::permanent(Reason::Immutable, message).into()
    }

    async fn creation_refused(&self, body: &Value, error: &client::Error) -> ObjectError {
        let deleted_at = self.cache.deleted_at;
        let is_replacing = deleted_at.is_some_and(|at| at.elapsed() < QUOTA_DELAY);
        match self.object_error(error) {
            ObjectError::Failed(failure) if is_replacing && allocations::is_over_quota(error) => {
                Failure::transient(Reason::Retrying, failure.problem.message).into()
            }
            ObjectError::Failed(failure) if error.code() == Some(422) => {
                let holder = self.address_holder(body).await;
                failure.map_message(|why| why + &holder).into()
            }
            other => other,
        }
    }

    /// Returns a message suffix that names another Service with one of `body`'s addresses.
    async fn address_holder(&self, body: &Value) -> String {
        let wanted = allocations::addresses(body);
        if !self.key.is("", "Service") || wanted.is_empty() {
            return String::new();
        }
        let holds = |service: Value| {
            let name = |field: &str| service["metadata"][field].as_str().map(str::to_owned);
            let key = ObjectRef {
                namespace: name("namespace")?,
                name: name("name")?,
                ..self.key.clone()
            };
            let clashes = allocations::addresses(&service)
                .iter()
                .any(|it| wanted.contains(it));
            (clashes && key != *self.key).then_some(key)
        };
        let list =
            Request::get(self.served.collection("")).impersonate(self.run.executor.as_deref());
        let Ok(Some(holder)) = self.run.client().scan(list, 100, holds).await else {
            return String::new();
        };
        let bundle = self.run.desired.bundle();
        let is_leftover = self.run.entry(&holder).is_some()
            && bundle.is_some_and(|it| it.find(&holder).is_none());
        match is_leftover {
            true => format!(
                "; the {holder} holds it, which has left this work and is pruned only once the rest is applied. \
                 To go on, run `kubectl delete service {} -n {}` on the cluster",
                holder.name, holder.namespace
            ),
            false => format!("; the {holder} holds it"),
        }
    }
}
