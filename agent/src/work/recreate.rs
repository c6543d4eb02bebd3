//! Changes that the server will not make in place, and creations that an old object is in the way of.

use std::time::Duration;

use pennant_api::Reason;
use pennant_runtime::{client, client::Request};
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    errand::Errand,
    failure::{Failure, Stop},
    scarce,
    update::Update,
};
use crate::{cluster::object::Summary, key::ObjectRef, marks, roster::Permit};

/// How long a quota may go on counting an object that has been deleted.
const QUOTA_DELAY: Duration = Duration::from_secs(60);

impl Errand<'_, '_> {
    /// For an update that was refused for the cause `why`. If the manifest would do for a new
    /// object, what the server refused was the change.
    pub async fn recreate_if_valid(
        &mut self,
        permit: &Permit<'_>,
        update: &Update<'_>,
        body: &Value,
        over: &Summary,
        why: String,
    ) -> Stop {
        let live = &update.live.value;
        let trial = scarce::without_addresses_of(self.key, body, live);
        let call =
            Request::create(self.served.collection(&self.key.namespace), &trial).dry_run(true);
        match self.send::<IgnoredAny>(permit, call).await {
            Ok(_) => Stop::Stale,
            Err(error)
                if error.is_conflict()
                    || scarce::fits_once_deleted(self.key, body, live, &error) =>
            {
                self.recreate(permit, update, over, why).await
            }
            Err(error) if error.code() == Some(422) => {
                let holder = self.address_holder(body).await;
                Failure::lasting(Reason::Refused, why + &holder).into()
            }
            Err(error) => {
                let failure = self.failure(&error);
                let message = format!("{why}; and as a new object: {}", failure.message);
                Failure { message, ..failure }.into()
            }
        }
    }

    async fn recreate(
        &mut self,
        permit: &Permit<'_>,
        update: &Update<'_>,
        over: &Summary,
        why: String,
    ) -> Stop {
        let shared =
            (self.pass.agent.roster).read(|board| board.is_shared(self.pass.work, self.key));
        let advice = if self.key.holds_data() || shared || (self.key.is_job() && update.current) {
            String::new()
        } else if !update.placed.item.recreate {
            format!(
                "; to have it deleted and made again, annotate the manifest with {}: \"true\"",
                marks::RECREATE
            )
        } else {
            if let Err(stop) = self.delete(permit, over).await {
                return stop;
            }
            tracing::info!(object = %self.key, "deleted, to be made again");
            (self.entry.uid, self.entry.stamp, self.entry.outcome) = (None, None, None);
            return Stop::Stale;
        };
        Failure::lasting(Reason::Immutable, why + &advice).into()
    }

    pub async fn creation_refused(&self, body: &Value, error: &client::Error) -> Stop {
        let is_replacing = self
            .memo
            .deleted_at
            .is_some_and(|at| Instant::now() < at + QUOTA_DELAY);
        match self.stop(error) {
            Stop::Failed(failure) if is_replacing && scarce::is_over_quota(error) => {
                Failure::passing(Reason::Retrying, failure.message).into()
            }
            Stop::Failed(mut failure) if error.code() == Some(422) => {
                failure.message += &self.address_holder(body).await;
                failure.into()
            }
            other => other,
        }
    }

    /// The end of a message that names the other Service with one of this one's addresses, if any.
    async fn address_holder(&self, body: &Value) -> String {
        let wanted = scarce::addresses(body);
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
            let clashes = scarce::addresses(&service)
                .iter()
                .any(|it| wanted.contains(it));
            (clashes && key != *self.key).then_some(key)
        };
        let list =
            Request::get(self.served.collection("")).impersonate(self.pass.executor.as_deref());
        let Ok(Some(holder)) = self.pass.agent.client.scan(list, 100, holds).await else {
            return String::new();
        };
        let is_leftover = self.pass.state().memory.inventory.get(&holder).is_some()
            && self
                .pass
                .order
                .bundle()
                .is_some_and(|bundle| bundle.find(&holder).is_none());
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
