//! `spec.adopt`: ending another tool's hold, so that removing that tool deletes nothing.

use std::collections::BTreeMap;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use pennant_api::{Reason, names, options::Tool};
use pennant_manifest::secret_fields::SecretValues;
use pennant_runtime::{client, client::Request, paths};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    errand::Errand,
    failure::{Failure, Stop},
    pass,
    pass::Pass,
    place::Placed,
    report::Finding,
};
use crate::{cluster::object::Object, drift::hold, roster::Purpose};

/// Before the name of a release record, it names the copy.
const COPY_PREFIX: &str = "pennant-adopted.";

/// Comes before any object is written, since that takes off the marks that lead to Helm's records.
/// Returns whether the pass can go on.
pub async fn prepare(pass: &Pass<'_>, objects: &[Placed<'_>]) -> Result<bool, client::Error> {
    let tool = pass.order.options.adopt;
    if tool.is_some() && pass.state().memory.release.adopted != tool {
        // The work's namespace may be another release's, and is not taken.
        let own: Vec<&Placed<'_>> = (objects.iter())
            .filter(|it| !it.is_read_only() && !it.item.implied)
            .collect();
        if tool == Some(Tool::Helm) && !retire_release(pass, &own).await? {
            return Ok(false);
        }
        pass.state().memory.inventory.doubt(|_| true);
    }
    pass.state().memory.release.adopted = tool;
    Ok(true)
}

async fn retire_release(pass: &Pass<'_>, objects: &[&Placed<'_>]) -> Result<bool, client::Error> {
    let found = pass::each(objects, |placed| {
        let read = Request::get(placed.served.path(&placed.key));
        async move {
            match pass.agent.client.send::<Object>(read).await {
                Err(error) if error.is_not_found() => Ok(None),
                other => Ok(hold::helm_release(&other?)),
            }
        }
        .boxed()
    });
    let mut releases = BTreeMap::new();
    for (placed, release) in objects.iter().zip(found.await) {
        let release: Result<Option<(String, String)>, client::Error> = release;
        releases.extend(release?.map(|it| (it, placed)));
    }
    let all: Vec<String> = (releases
        .keys()
        .map(|(namespace, name)| format!("{namespace}/{name}")))
    .collect();
    let Some(((namespace, name), placed)) = releases.pop_first() else {
        return Ok(true);
    };
    // What comes next is an upgrade, whose hooks are not those of an install.
    pass.state().memory.release.installed = true;
    pass.save().await?;
    let mut errand = Errand::begin(pass, &placed.key, placed.served);
    let outcome = match all.len() {
        1 => errand.move_records(&namespace, &name).await,
        _ => {
            let message = format!(
                "the work's objects are of several Helm releases ({}); adopt each into a work of its own",
                all.join(", ")
            );
            Err(Failure::lasting(Reason::SeveralReleases, message).into())
        }
    };
    let state = outcome.err().map(|stop| errand.stopped(stop));
    errand.end();
    let finding = state.map(|state| Finding::new(placed.key.clone(), false, state));
    let is_done = finding.is_none();
    pass.state().findings.extend(finding);
    Ok(is_done)
}

impl Errand<'_, '_> {
    /// Moves each record of a release to a name and a label under which Helm does not find it.
    async fn move_records(&self, namespace: &str, name: &str) -> Result<(), Stop> {
        if !names::is_label(namespace) || !names::is_work_name(name) {
            return Ok(());
        }
        let failed = |error: client::Error| {
            let failure = Failure::of(true, &SecretValues::default(), &error);
            let message = format!(
                "cannot move the records of its Helm release {namespace}/{name}: {}",
                failure.message
            );
            Stop::from(Failure { message, ..failure })
        };
        let collection = paths::secrets_path(namespace);
        let list =
            Request::get(&collection).query("labelSelector", &format!("owner=helm,name={name}"));
        let list = list.impersonate(self.pass.executor.as_deref());
        for record in self
            .pass
            .agent
            .client
            .list::<Secret>(list)
            .await
            .map_err(failed)?
        {
            let (original, mut labels) = (record.name_any(), record.labels().clone());
            labels.insert("owner".to_owned(), "pennant".to_owned());
            let guard = json!({"preconditions": {"resourceVersion": record.resource_version()}});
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
            for call in [
                store,
                Request::delete(paths::secret_path(namespace, &original), &guard),
            ] {
                self.send::<IgnoredAny>(&permit, call)
                    .await
                    .map_err(failed)?;
            }
            tracing::info!(
                namespace,
                record = original,
                "moved a Helm release's record"
            );
        }
        Ok(())
    }

    /// The patch that ends the hold of the tool that the work adopts from, if it has one.
    pub fn hold(&self, placed: &Placed<'_>, live: &Object) -> Option<Value> {
        let tool = self.pass.order.options.adopt?;
        let is_prepared = self.pass.state().memory.release.adopted == Some(tool);
        (is_prepared.then(|| self.subject(live, &[]).cut(tool, !placed.is_left_alone()))).flatten()
    }
}
