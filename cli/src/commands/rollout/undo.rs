//! `pennant rollout undo`.

use anyhow::{Context, Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::ResourceExt;
use pennant_api::addon::{Addon, AddonSpec, AddonStatus, AddonTemplate, Revision, RolloutOutcome};
use pennant_runtime::{
    client::{self, Meta, Request},
    paths,
};
use serde_json::{Value, json};

use super::{is_halted, wait_for_status};
use crate::{
    client::ClusterClient,
    ops::addon::{change_spec, find_revision},
    output,
};

/// This field manager owns what an undo writes, until `restore_field_managers` has run.
const MANAGER: &str = "pennant-undo";
/// The hub writes status to the same object, so a conditional write can conflict a few times.
const ATTEMPTS: usize = 20;

pub async fn undo(hub: &ClusterClient, name: &str, number: Option<i64>) -> Result<()> {
    let (addon, status) = wait_for_status(hub, name).await?;
    let (mut spec, mut done) = (addon.spec.clone(), Vec::new());
    // After a halt, undo the failed revision, even if a setting such as `rollout` changed later.
    let last_change = status.undo.as_ref().filter(|it| {
        number.is_none()
            && (!is_halted(&status) || it.settings.cluster_selector != spec.cluster_selector)
    });
    let to = match (number, last_change) {
        (Some(number), _) => Some(find_revision(&addon, number)?),
        (None, Some(change)) if !change.revision => None,
        (None, _) => last_good(hub, &addon, &status).await?,
    };
    if let Some(to) = to {
        let template = hub.renderer().revision(name, &to.digest).await?;
        check_shared_values(hub, &template, to.number).await?;
        spec.addon_template = template.into_spec(&to.pins);
        done.push(format!("revision {}", to.number));
    }
    if let Some(change) = last_change {
        spec.set_settings(change.settings.clone());
        done.extend(
            changed_settings(&addon.spec, &spec).map(|field| format!("its earlier {field}")),
        );
    }
    ensure!(
        !done.is_empty(),
        "{name} has no earlier good revision; pick one from `pennant rollout history {name}` with --to-revision"
    );
    ensure!(
        status.held_removals.is_none() || spec.removal_limit == addon.spec.removal_limit,
        "the last change was to removalLimit, and taking it back could let the held removals go; put the selector or the labels back first"
    );
    let done = done.join(" and ");
    ensure!(spec != addon.spec, "the spec is that of {done} already");
    let changed = change_spec(hub, &addon, &spec, |request| {
        request.query("fieldManager", MANAGER)
    })
    .await?;
    ensure!(
        changed.is_some(),
        "{name} has changed meanwhile; see `pennant rollout history {name}`"
    );
    output::print(&format!(
        "{name} is going back to {done}. If its spec is kept in Git, change it there too."
    ))?;
    if to.is_some_and(|it| !it.pins.is_empty()) {
        output::print(
            "Its source is now pinned, and follows no branch, tag or range until you apply its spec again.",
        )?;
    }
    (restore_field_managers(hub, &addon).await)
        .context("the next server-side apply may need --force-conflicts")
}

/// A spec cannot name earlier shared values, so without this check an undo would keep the new ones.
async fn check_shared_values(
    hub: &ClusterClient,
    template: &AddonTemplate,
    number: i64,
) -> Result<()> {
    for from in &template.values_from {
        let Some((kind, reference)) = from.reference() else {
            continue;
        };
        ensure!(
            hub.renderer().shared_values(from).await? == from.pinned,
            "nothing was changed, since the {} {}/{} has other values than in revision {number}; put those back first",
            kind.name(),
            hub.namespace,
            reference.name
        );
    }
    Ok(())
}

fn changed_settings(before: &AddonSpec, after: &AddonSpec) -> impl Iterator<Item = &'static str> {
    let [before, after] = [before, after].map(|spec| json!(spec.settings()));
    ["clusterSelector", "rollout", "removalLimit"]
        .into_iter()
        .filter(move |field| before[field] != after[field])
}

/// Returns the latest good revision that differs from the current spec.
async fn last_good<'s>(
    hub: &ClusterClient,
    addon: &Addon,
    status: &'s AddonStatus,
) -> Result<Option<&'s Revision>> {
    let mut good = status
        .revisions
        .iter()
        .rev()
        .filter(|it| it.outcome == RolloutOutcome::Good);
    let Some(latest) = good.next() else {
        return Ok(None);
    };
    let template = hub
        .renderer()
        .revision(&addon.name_any(), &latest.digest)
        .await?;
    let is_current = match addon.spec.addon_template.needs_resolving() {
        // A change that could not be fetched has made no revision, and is what an undo takes back.
        true => latest.number == status.revision && !status.unresolved,
        false => template == addon.spec.addon_template,
    };
    Ok(if is_current {
        good.next()
    } else {
        Some(latest)
    })
}

/// Removes the undo's field manager, which the next server-side apply would conflict with.
async fn restore_field_managers(hub: &ClusterClient, before: &Addon) -> Result<()> {
    let (path, mut attempts) = (paths::addon_path(&before.name_any()), 1..ATTEMPTS);
    loop {
        let live = hub
            .send::<Meta>(Request::get(&path).metadata())
            .await?
            .metadata;
        let managers = restored_managers(
            before.managed_fields(),
            live.managed_fields.unwrap_or_default(),
        );
        let operations = client::assign("/metadata/managedFields", json!(managers));
        let request = Request::guarded_patch(
            &path,
            &live.resource_version.unwrap_or_default(),
            operations,
        );
        match hub.api.run(request).await {
            Err(error) if error.is_conflict() && attempts.next().is_some() => {}
            other => return other.map_err(|error| hub.explain(error)),
        }
    }
}

fn spec_fields(entry: &ManagedFieldsEntry) -> &Value {
    entry
        .fields_v1
        .as_ref()
        .map_or(&Value::Null, |fields| &fields.0["f:spec"])
}

/// Gives each spec field that the undo wrote back to its one earlier applier, so that their next
/// apply can also remove it. A field that had several owners is left with none.
fn restored_managers(
    before: &[ManagedFieldsEntry],
    now: Vec<ManagedFieldsEntry>,
) -> Vec<ManagedFieldsEntry> {
    let (own, mut others): (Vec<_>, Vec<_>) = now
        .into_iter()
        .partition(|it| it.manager.as_deref() == Some(MANAGER));
    let owners =
        |field: &str| Vec::from_iter(before.iter().filter(|it| !spec_fields(it)[field].is_null()));
    for (field, fields) in own
        .iter()
        .filter_map(|it| spec_fields(it).as_object())
        .flatten()
    {
        // A field that the last change had removed goes to the manager that applies `source`.
        let appliers = Some(owners(field))
            .filter(|all| !all.is_empty())
            .unwrap_or_else(|| owners("f:source"));
        let ([applier], true) = (&appliers[..], field != ".") else {
            continue;
        };
        if applier.operation.as_deref() != Some("Apply") {
            continue;
        }
        let is_applier = |it: &ManagedFieldsEntry| {
            (&it.manager, &it.operation, &it.subresource)
                == (&applier.manager, &applier.operation, &applier.subresource)
        };
        if !others.iter().any(is_applier) {
            others.push(ManagedFieldsEntry {
                fields_v1: None,
                ..(*applier).clone()
            });
        }
        for entry in others.iter_mut().filter(|it| is_applier(it)) {
            let FieldsV1(all) = entry.fields_v1.get_or_insert_default();
            json_patch::merge(all, &json!({"f:spec": {field: fields}}));
        }
    }
    others
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(all: &[(&str, &str, Value)]) -> Vec<ManagedFieldsEntry> {
        let entry = |(manager, operation, spec): &(_, _, _)| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}});
        serde_json::from_value(all.iter().map(entry).collect()).unwrap()
    }

    #[test]
    fn a_field_goes_back_only_to_its_one_applier() {
        let git = json!({"f:source": {"f:template": {}}, "f:values": {"f:a": {}}});
        let hot_fix = ("pennant", "Update", json!({"f:values": {"f:b": {}}}));
        let before = entries(&[("git", "Apply", git), hot_fix.clone()]);
        let undone =
            json!({"f:source": {"f:template": {}}, "f:namespace": {}, "f:values": {"f:a": {}}});
        let now = entries(&[hot_fix.clone(), (MANAGER, "Update", undone)]);
        let git = json!({"f:source": {"f:template": {}}, "f:namespace": {}});
        assert_eq!(
            restored_managers(&before, now),
            entries(&[hot_fix, ("git", "Apply", git)])
        );
    }
}
