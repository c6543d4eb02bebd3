//! `pennant uninstall hub`.

use anyhow::{bail, ensure};
use jiff::SignedDuration;
use kube::ResourceExt;
use pennant_api::{Side, cluster::ManagedCluster, text};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};

use super::{identity::is_connected, pulse, purge, site::Site};
use crate::{
    args::{Connection, Removal, UninstallHub},
    cluster, hub,
    hub::Progress,
    output,
};

pub async fn uninstall(connection: &Connection, args: &UninstallHub) -> anyhow::Result<()> {
    let (site, removal) = (Site::connect(connection, Side::Hub).await?, &args.removal);
    if args.finalizers_only {
        pulse::wait_until_stopped(&site, removal.timeout).await?;
        lift_finalizers(&site, removal.timeout).await?;
        return output::print("No finalizer of the hub's is left.");
    }
    let (url, owner) = (site.client.url(), site.owner().await?);
    ensure!(
        site.has_traces().await?,
        "there is no hub at {url}; check --context"
    );
    if !removal.purge {
        if let Some(owner) = owner {
            bail!(
                "{}, so nothing was changed; {}",
                owner.claim,
                owner.way_to("uninstall")
            );
        }
        output::agree(
            removal.yes,
            &format!("Remove the hub from {url}? Its state and the workloads stay."),
        )?;
        site.uninstall(removal.timeout).await?;
        lift_finalizers(&site, removal.timeout).await?;
        return output::print(
            "The hub is removed. The workloads stay, and agents keep them in repair. So do its CRDs, \
             their objects and its Secrets, for a later `pennant install hub`. That needs its flags \
             again, and its Service may get another address.",
        );
    }

    let has_ca = site.has_identity().await?;
    let outcome = remove_workloads(&site, removal).await?;
    if let Some(owner) = owner {
        return output::print(&format!(
            "{outcome} The hub stays, since {}; {}, and then this again.",
            owner.claim,
            owner.way_to("uninstall")
        ));
    }
    site.uninstall(removal.timeout).await?;
    lift_finalizers(&site, removal.timeout).await?;
    site.erase(removal.timeout).await?;
    if !has_ca {
        output::note(&format!(
            "{} had no CA. If the hub was in another namespace, its Secrets are still there: \
             run this again with --hub-namespace.",
            site.namespace
        ));
    }
    output::print(&format!(
        "{outcome} The hub and its state are removed, but not its namespaces. \
         Remove each agent with `pennant cluster leave NAME --context CONTEXT`."
    ))
}

/// Says what became of them.
async fn remove_workloads(site: &Site, removal: &Removal) -> anyhow::Result<String> {
    let clusters: Vec<ManagedCluster> = all(site, Request::get(paths::CLUSTERS)).await?;
    // With no hub, nothing has updated their status.
    let running = !pulse::living(site).await?.is_empty();
    let (online, offline): (Vec<_>, Vec<_>) = (clusters.iter())
        .filter(|cluster| !cluster.spec.enrolled_keys.is_empty())
        .partition(|cluster| running && is_connected(cluster));
    let offline: Vec<String> = offline.iter().map(|it| it.name_any()).collect();
    let spared = match (offline.is_empty(), running) {
        (true, _) => String::new(),
        (false, true) => format!(" Whatever runs on {} stays: offline.", offline.join(", ")),
        (false, false) => {
            " Whatever runs on the clusters stays, since no hub is running.".to_owned()
        }
    };
    let question = format!(
        "Delete every workload of Pennant's from {}, and the hub at {} with its CA and all its state?{spared}",
        text::count(online.len(), "cluster"),
        site.client.url()
    );
    output::agree(removal.yes, &question)?;
    if !online.is_empty() {
        // Otherwise one that came back in time would be told of the Addons' deletion.
        for name in &offline {
            cluster::forget(site, name, removal.timeout).await?;
        }
        for addon in all::<Meta>(site, Request::get(paths::ADDONS).metadata_list()).await? {
            let name = addon.metadata.name.unwrap_or_default();
            site.delete_on_purpose(&paths::addon_path(&name), None)
                .await?;
        }
        purge::works(site, &online, removal.timeout).await?;
    }
    Ok(format!(
        "The workloads of {} are removed.{spared}",
        text::count(online.len(), "cluster")
    ))
}

/// Empty if the CRD is gone.
async fn all<T: serde::de::DeserializeOwned>(site: &Site, call: Request) -> anyhow::Result<Vec<T>> {
    match site.client.list(call).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        other => other.map_err(|error| site.explain(error)),
    }
}

/// With the hub gone, nothing else would, and deleting a work, a namespace or a CRD would hang.
async fn lift_finalizers(site: &Site, timeout: SignedDuration) -> anyhow::Result<()> {
    hub::wait(timeout, async || {
        let mut held = 0;
        for collection in [paths::ALL_WORKS, paths::ADDONS] {
            for Meta { metadata } in all(site, Request::get(collection).metadata_list()).await? {
                let name = metadata.name.as_deref().unwrap_or_default();
                let path = match &metadata.namespace {
                    Some(cluster) => paths::work_path(cluster, name),
                    None => paths::addon_path(name),
                };
                if hub::is_held(&metadata) {
                    held += 1;
                    site.let_go(&path, &metadata).await?;
                }
            }
        }
        Ok(match held {
            0 => Progress::Done(()),
            _ => Progress::Waiting(format!("lifting {}", text::count(held, "finalizer"))),
        })
    })
    .await
}
