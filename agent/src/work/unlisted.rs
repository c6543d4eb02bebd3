//! Hand edits to objects whose manifest the agent no longer has: they wait to be pruned, or the
//! stored bundle was lost. Only the fields that a person holds can be told.

use futures::FutureExt;
use pennant_manifest::{
    diff,
    diff::{Growth, Versions},
    secret_fields::SecretFields,
};
use pennant_runtime::client::Request;
use serde_json::json;

use super::{compare::Edit, errand::Errand, failure::Stop, pass, pass::Pass};
use crate::{
    cluster::{catalog::Catalog, object::Object},
    drift::edits,
    key::ObjectRef,
    order::Order,
};

pub async fn edits(
    pass: &Pass<'_>,
    catalog: &Catalog,
) -> Vec<(ObjectRef, Result<Option<Edit>, Stop>)> {
    let bundle = pass.enforced.and_then(Order::bundle);
    let keys: Vec<ObjectRef> = (pass.state().memory.inventory.iter())
        .filter(|(key, entry)| {
            entry.stamp.is_some() && bundle.is_none_or(|it| it.find(key).is_none())
        })
        .map(|(key, _)| key.clone())
        .collect();
    let results = pass::each(&keys, |key| edit(pass, catalog, key).boxed()).await;
    keys.into_iter().zip(results).collect()
}

async fn edit(pass: &Pass<'_>, catalog: &Catalog, key: &ObjectRef) -> Result<Option<Edit>, Stop> {
    let Some(served) = catalog.find(key, None) else {
        return Ok(None);
    };
    let errand = Errand::begin(pass, key, served);
    // As the executor, since values reach the hub.
    let read = Request::get(errand.path()).impersonate(pass.executor.as_deref());
    let live = pass.agent.client.find::<Object>(read).await;
    let edit = live
        .map(|live| errand.held_by_hand(&live?))
        .map_err(|error| errand.failure(&error).into());
    errand.end();
    edit
}

impl Errand<'_, '_> {
    fn held_by_hand(&self, live: &Object) -> Option<Edit> {
        let before = json!({"apiVersion": self.served.api_version(), "kind": self.key.kind, "metadata": {"name": self.key.name}});
        let after = edits::edited(&before, &live.value, &self.subject(live, &[]).inspect(None));
        let secrets = SecretFields::of(&live.value).and(&self.secret_fields());
        let versions = Versions::new(self.key.clone(), &before, &after, &secrets);
        Some(Edit {
            diff: versions.edit(Growth::Replace, |path| edits::author(live, path))?,
            patches: diff::patches(&self.key.target(), &before, &after, Growth::Replace),
        })
    }
}
