//! `pennant uninstall hub`.

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use jiff::SignedDuration;
use kube::ResourceExt;
use pennant_api::{Side, cluster::ManagedCluster, text};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};

use crate::{
    client::{has_finalizer, is_connected},
    flags::Connection,
    ops::{
        cluster,
        install::{Installation, RemovalArgs, leases, purge},
        wait::{Progress, wait_for},
    },
    output,
};

#[derive(Subcommand)]
pub enum UninstallCommand {
    /// Remove the hub; its state and the workloads stay, unless you purge
    #[command(after_help = "Examples:\n  pennant uninstall hub\n  pennant uninstall hub --purge")]
    Hub(UninstallHubArgs),
}

#[derive(Args)]
pub struct UninstallHubArgs {
    #[command(flatten)]
    pub removal: RemovalArgs,

    /// Only lift the finalizers of a hub that is gone, as the chart's last hook does
    #[arg(long, conflicts_with = "purge")]
    pub finalizers_only: bool,
}

pub async fn run(connection: &Connection, args: &UninstallHubArgs) -> Result<()> {
    let hub = Installation::connect(connection, Side::Hub).await?;
    let removal = &args.removal;
    if args.finalizers_only {
        leases::wait_until_stopped(&hub, removal.timeout).await?;
        remove_finalizers(&hub, removal.timeout).await?;
        return output::print("No finalizer of the hub's is left.");
    }
    let (url, owner) = (hub.api.url(), hub.owner().await?);
    ensure!(
        hub.has_remains().await?,
        "there is no hub at {url}; check --context"
    );
    if !removal.purge {
        if let Some(owner) = owner {
            bail!(
                "{}, so nothing was changed; {}",
                owner.claim,
                owner.how_to("uninstall")
            );
        }
        output::require_consent(
            removal.yes,
            &format!("Remove the hub from {url}? Its state and the workloads stay."),
        )?;
        hub.uninstall(removal.timeout).await?;
        remove_finalizers(&hub, removal.timeout).await?;
        return output::print(
            "The hub is removed. The workloads stay, and agents keep them in repair. So do its CRDs, \
             their objects and its Secrets, for a later `pennant install hub`. That needs its flags \
             again, and its Service may get another address.",
        );
    }

    let has_ca = hub.has_identity().await?;
    let outcome = remove_workloads(&hub, removal).await?;
    if let Some(owner) = owner {
        return output::print(&format!(
            "{outcome} The hub stays, since {}; {}, and then this again.",
            owner.claim,
            owner.how_to("uninstall")
        ));
    }
    hub.uninstall(removal.timeout).await?;
    remove_finalizers(&hub, removal.timeout).await?;
    hub.purge_state(removal.timeout).await?;
    if !has_ca {
        output::note(&format!(
            "{} had no CA. If the hub was in another namespace, its Secrets are still there: \
             run this again with --hub-namespace.",
            hub.namespace
        ));
    }
    output::print(&format!(
        "{outcome} The hub and its state are removed, but not its namespaces. \
         Remove each agent with `pennant cluster leave NAME --context CONTEXT`."
    ))
}

/// Returns a sentence that says which workloads were removed.
async fn remove_workloads(hub: &Installation, removal: &RemovalArgs) -> Result<String> {
    let clusters: Vec<ManagedCluster> = all(hub, Request::get(paths::CLUSTERS)).await?;
    // Without a running hub, a cluster's status may wrongly say that it is connected.
    let running = !leases::live_holders(hub).await?.is_empty();
    let (online, offline): (Vec<_>, Vec<_>) = (clusters.iter())
        .filter(|cluster| !cluster.spec.enrolled_keys.is_empty())
        .partition(|cluster| running && is_connected(cluster));
    let offline: Vec<String> = offline.iter().map(|it| it.name_any()).collect();
    let untouched = match (offline.is_empty(), running) {
        (true, _) => String::new(),
        (false, true) => format!(" Whatever runs on {} stays: offline.", offline.join(", ")),
        (false, false) => {
            " Whatever runs on the clusters stays, since no hub is running.".to_owned()
        }
    };
    let question = format!(
        "Delete every workload of Pennant's from {}, and the hub at {} with its CA and all its state?{untouched}",
        text::count(online.len(), "cluster"),
        hub.api.url()
    );
    output::require_consent(removal.yes, &question)?;
    if !online.is_empty() {
        // Detach offline clusters first, or one that reconnected would delete its workloads too.
        for name in &offline {
            cluster::forget(hub, name, removal.timeout).await?;
        }
        for addon in all::<Meta>(hub, Request::get(paths::ADDONS).metadata_list()).await? {
            let name = addon.metadata.name.unwrap_or_default();
            hub.delete_protected(&paths::addon_path(&name), None)
                .await?;
        }
        purge::works(hub, &online, removal.timeout).await?;
    }
    Ok(format!(
        "The workloads of {} are removed.{untouched}",
        text::count(online.len(), "cluster")
    ))
}

/// Returns an empty list if the CRD is gone.
async fn all<T: serde::de::DeserializeOwned>(
    hub: &Installation,
    request: Request,
) -> Result<Vec<T>> {
    match hub.api.list(request).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        other => other.map_err(|error| hub.explain(error)),
    }
}

/// Without the hub, its finalizers would block deleting a work, a namespace or a CRD for ever.
async fn remove_finalizers(hub: &Installation, timeout: SignedDuration) -> Result<()> {
    wait_for(timeout, async || {
        let mut held = 0;
        for collection in [paths::ALL_WORKS, paths::ADDONS] {
            for Meta { metadata } in all(hub, Request::get(collection).metadata_list()).await? {
                let name = metadata.name.as_deref().unwrap_or_default();
                let path = match &metadata.namespace {
                    Some(cluster) => paths::work_path(cluster, name),
                    None => paths::addon_path(name),
                };
                if has_finalizer(&metadata) {
                    held += 1;
                    hub.remove_finalizer(&path, &metadata).await?;
                }
            }
        }
        let what = format!("lifting {}", text::count(held, "finalizer"));
        Ok(Progress::done_if(held == 0, what))
    })
    .await
}
