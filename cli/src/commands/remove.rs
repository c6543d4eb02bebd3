//! `pennant remove`.

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use jiff::SignedDuration;
use pennant_api::{
    addon::Addon,
    condition::{self, STALLED},
    text::{self, duration},
};
use pennant_runtime::paths;
use serde_json::json;

use crate::{
    client::{ClusterClient, has_finalizer},
    flags::{label, work_name},
    ops::{
        addon::{current_status, progress_message},
        remove,
        wait::{Progress, wait_for},
    },
    output,
};

#[derive(Args)]
#[command(group(ArgGroup::new("where").args(["cluster", "all_clusters"]).required(true)))]
pub struct RemoveArgs {
    /// The name of the work or the Addon
    #[arg(value_parser = work_name)]
    pub name: String,

    /// Delete the work on this cluster
    #[arg(long, value_parser = label)]
    pub cluster: Option<String>,

    /// Delete the Addon, asking first at a terminal
    #[arg(long)]
    pub all_clusters: bool,

    /// Leave its objects running
    #[arg(long)]
    pub keep: bool,

    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

pub async fn run(hub: &ClusterClient, args: &RemoveArgs) -> Result<()> {
    match &args.cluster {
        Some(cluster) => {
            let record = hub.find_cluster(cluster).await;
            let status = record
                .ok()
                .flatten()
                .and_then(|record| record.status)
                .unwrap_or_default();
            match status.orphaned_works.contains(&args.name) {
                true => {
                    remove::remove_orphan(hub, cluster, &args.name, args.keep, args.timeout).await
                }
                false => {
                    remove::remove_work(hub, cluster, &args.name, args.keep, args.timeout).await
                }
            }
        }
        None => remove_addon(hub, args).await,
    }
}

async fn remove_addon(hub: &ClusterClient, args: &RemoveArgs) -> Result<()> {
    let (name, path) = (&args.name, paths::addon_path(&args.name));
    let addon = hub.addon(name).await?;
    let clusters = text::count(addon.status.map_or(0, |it| it.works) as usize, "cluster");
    let question = match args.keep {
        true => format!("Delete the Addon {name}, and leave its objects on {clusters}?"),
        false => format!("Delete the Addon {name}, and its objects from {clusters}?"),
    };
    output::confirm_unless(args.yes, &question)?;
    let uid = addon.metadata.uid;
    if args.keep {
        let spec = json!({"work": {"deleteOption": {"propagationPolicy": "Orphan"}}});
        let patch = json!({"metadata": {"uid": uid}, "spec": spec});
        hub.merge_patch(&path, &patch).await?;
    }
    hub.delete_protected(&path, uid.as_deref()).await?;
    wait_for(args.timeout, async || {
        let addon: Option<Addon> = hub.find(path.clone()).await?;
        let Some(addon) = addon.filter(|addon| addon.metadata.uid == uid && has_finalizer(&addon.metadata)) else {
            return Ok(Progress::Done(()));
        };
        let conditions = current_status(&addon).map_or(&[][..], |status| &status.conditions);
        if let Some(stalled) = condition::find_true(conditions, STALLED) {
            bail!("the removal has stalled, and the agent keeps trying: {}; to leave the objects, pass --keep", stalled.message);
        }
        Ok(Progress::Waiting(progress_message(&addon)))
    })
    .await?;
    output::print(&format!(
        "The Addon {name} is removed{}",
        if args.keep { "; its objects stay" } else { "" }
    ))
}
