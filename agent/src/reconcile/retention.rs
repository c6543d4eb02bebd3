//! Marks objects that stay on the cluster after they leave a chart's work, since they may hold a
//! password.

use pennant_api::{applied::Prune, names};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{
    client::{Meta, Request},
    paths::{self, escape},
};
use serde_json::Value;

use super::{object::hook, run::ReconcileRun};
use crate::cluster::ApiResult;

/// Marks the objects that hooks created, except Jobs and Pods, as never to be pruned. Helm never
/// prunes them, and a chart that creates its Secret in an install hook relies on that.
pub fn keep_hook_objects(run: &ReconcileRun<'_>, leaving: &[ObjectRef]) {
    let inventory = &mut run.state().inventory;
    for key in leaving
        .iter()
        .filter(|key| !key.is_job() && !key.is("", "Pod"))
    {
        if let Some(entry) = inventory.get_mut(key)
            && entry.digest.as_deref().is_some_and(hook::is_run_id)
        {
            entry.prune.get_or_insert(Prune::Never);
        }
    }
}

/// Keeps the generated Secrets among `leaving` if PersistentVolumeClaims will be left behind.
///
/// A generated password may be the key to the data in those claims. The mark is stored before any
/// pruning, since the StatefulSet that shows the need for it is deleted first.
pub async fn keep_with_claims(run: &ReconcileRun<'_>, leaving: &[ObjectRef]) -> ApiResult<()> {
    let prune = |key: &ObjectRef| Some(run.entry(key).filter(|it| it.uid.is_some())?.prune);
    let secrets: Vec<&ObjectRef> = (leaving.iter())
        .filter(|key| key.is_secret() && prune(key) == Some(None))
        .collect();
    let is_kept_claim =
        |key: &ObjectRef| key.is_claim() && prune(key).is_some_and(|it| it != Some(Prune::Always));
    if secrets.is_empty()
        || !(leaving.iter().any(is_kept_claim) || has_claims(run, leaving).await?)
    {
        return Ok(());
    }
    for key in secrets {
        let read = Request::get(paths::secret_path(&key.namespace, &key.name)).metadata();
        let live: Option<Meta> = run.client().find(read).await?;
        let annotations = live.and_then(|live| live.metadata.annotations);
        if annotations.is_some_and(|all| all.contains_key(names::GENERATED))
            && let Some(entry) = run.state().inventory.get_mut(key)
        {
            entry.prune = Some(Prune::Never);
        }
    }
    run.save().await
}

/// Whether one of `keys` is a StatefulSet whose PersistentVolumeClaims outlive it.
async fn has_claims(run: &ReconcileRun<'_>, keys: &[ObjectRef]) -> ApiResult<bool> {
    for key in keys.iter().filter(|key| key.is("apps", "StatefulSet")) {
        let (namespace, name) = (escape(&key.namespace), escape(&key.name));
        let read = Request::get(format!(
            "/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}"
        ));
        let live: Value = run.client().find(read).await?.unwrap_or_default();
        if leaves_claims(&live["spec"]) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn leaves_claims(stateful_set_spec: &Value) -> bool {
    !stateful_set_spec["volumeClaimTemplates"][0].is_null()
        && stateful_set_spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] != "Delete"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_outlive_a_stateful_set_unless_its_policy_deletes_them() {
        for (templates, policy, wanted) in [
            (json!([{}]), json!(null), true),
            (json!([{}]), json!({"whenDeleted": "Retain"}), true),
            (json!([{}]), json!({"whenDeleted": "Delete"}), false),
            (json!([]), json!(null), false),
        ] {
            let spec = json!({"volumeClaimTemplates": templates, "persistentVolumeClaimRetentionPolicy": policy});
            assert_eq!(leaves_claims(&spec), wanted, "{spec}");
        }
    }
}
