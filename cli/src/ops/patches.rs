//! Stores a user's patches in the work or, with `--local`, on the managed cluster.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use pennant_api::{limits, names, options::Patch, text::clip};
use pennant_manifest::patch;
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::{Value, json};

use crate::{
    client::{ClusterClient, Work},
    ops::target::Target,
    output,
};

const ATTEMPTS: usize = 20;

/// Records who made the patches, why and when.
pub async fn set_author(client: &ClusterClient, patches: &mut [Patch], reason: Option<&str>) {
    let (by, at) = (client.user().await, Timestamp::now().to_string());
    for patch in patches {
        patch.by = by.as_deref().map(|by| clip(by, 128));
        patch.reason = reason.map(|reason| clip(reason, 400));
        patch.at = Some(at.clone());
    }
}

/// Applies a JSON Patch that is built from the current work, and retries on a conflict.
async fn change(
    client: &ClusterClient,
    target: &Target,
    name: &str,
    operations: impl Fn(&Work) -> Vec<Value>,
) -> Result<Work> {
    for _ in 0..ATTEMPTS {
        let work = target.work(client, name).await?;
        let version = work
            .metadata
            .resource_version
            .as_deref()
            .unwrap_or_default();
        let request = Request::guarded_patch(target.path(name), version, operations(&work));
        if let Some(changed) = client.try_send(request).await? {
            return Ok(changed);
        }
    }
    bail!("{name} keeps changing; try again")
}

/// Puts the first `early` of the patches before the work's own, and the rest after them.
pub async fn add(
    client: &ClusterClient,
    target: &Target,
    name: &str,
    patches: &[Patch],
    early: usize,
) -> Result<Work> {
    if *target == Target::Local {
        return add_locally(client, name, patches).await;
    }
    let (early, late) = patches.split_at(early.min(patches.len()));
    let operations = |work: &Work| {
        let insert =
            |(n, patch)| json!({"op": "add", "path": format!("/spec/patches/{n}"), "value": patch});
        (patch::append(late, !work.spec.patches.is_empty())
            .chain(early.iter().enumerate().map(insert)))
        .collect()
    };
    change(client, target, name, operations).await
}

async fn add_locally(client: &ClusterClient, name: &str, patches: &[Patch]) -> Result<Work> {
    let text = json!(patches).to_string();
    ensure!(
        text.len() <= limits::KEPT_BYTES,
        "without the hub, at most {} KiB of patches can be kept",
        limits::KEPT_BYTES >> 10
    );
    let secret = json!({"metadata": {"generateName": names::prefix::KEPT}, "type": names::KEPT_SECRET_TYPE, "stringData": {"work": name, "patches": text}});
    let made: Meta = client
        .send(Request::create(paths::secrets_path(&client.namespace), &secret).metadata())
        .await?;
    let secret = made.metadata.name.unwrap_or_default();
    let operations = |work: &Work| {
        let mut annotations = work.metadata.annotations.clone().unwrap_or_default();
        annotations
            .entry(names::KEPT.to_owned())
            .and_modify(|list| *list += &format!(",{secret}"))
            .or_insert(secret.clone());
        vec![json!({"op": "add", "path": "/metadata/annotations", "value": annotations})]
    };
    change(client, &Target::Local, name, operations).await
}

/// Removes the patches that have the same author and time as `authored`.
pub async fn withdraw(
    client: &ClusterClient,
    target: &Target,
    name: &str,
    authored: &Patch,
) -> Result<()> {
    let operations = |work: &Work| {
        let ours = work
            .spec
            .patches
            .iter()
            .enumerate()
            .filter(|(_, patch)| (&patch.at, &patch.by) == (&authored.at, &authored.by));
        ours.rev()
            .map(|(n, _)| json!({"op": "remove", "path": format!("/spec/patches/{n}")}))
            .collect()
    };
    change(client, target, name, operations).await.map(drop)
}

/// Says how to remove the work's patches, or returns `None` if it has none at this target.
pub fn how_to_remove(target: &Target, work: &Work) -> Option<String> {
    let name = work.name();
    match target {
        Target::Cluster(cluster) => (!work.spec.patches.is_empty()).then(|| format!("`kubectl edit manifestwork {name} -n {cluster}` shows its patches, and takes one out")),
        Target::Local => {
            let secrets = work.annotation(names::KEPT)?;
            Some(format!(
                "patches that the hub has yet to get are in the agent's Secrets {secrets}, and `kubectl annotate appliedwork {name} {}-` drops them",
                names::KEPT
            ))
        }
    }
}

/// Prints what to commit, so that Git has the change too.
pub fn print_for_git(target: &Target, work: &Work, patches: &[Patch]) -> Result<()> {
    let unsigned = |patch: &Patch| Patch {
        by: None,
        at: None,
        ..patch.clone()
    };
    let (name, patches): (_, Vec<Patch>) = (work.name(), patches.iter().map(unsigned).collect());
    let (advice, yaml) = match target {
        Target::Cluster(cluster) if work.is_generated() => (
            format!(
                "To have it in Git, add this to the Addon {name}. Once that has rolled out, take the work's\n\
                 own patches out with `kubectl edit manifestwork {name} -n {cluster}`."
            ),
            json!({"spec": {"overrides": [{"clusterSelector": {"matchLabels": {names::NAME_LABEL: cluster}}, "patches": patches}]}}),
        ),
        Target::Cluster(_) => ("If the ManifestWork is in Git, add this to it there.".to_owned(), json!({"spec": {"patches": patches}})),
        Target::Local => (
            "The hub adds these to the ManifestWork when the agent reaches it. To have them in Git, put\n\
             them in the Addon's override for this cluster.".to_owned(),
            json!({"patches": patches}),
        ),
    };
    output::print(&format!(
        "\n{advice}\n\n---\n{}...",
        output::to_yaml(&yaml)?
    ))
}
