//! `pennant status`.

mod details;
mod overview;

use std::{io::IsTerminal, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use pennant_api::text;
use pennant_runtime::paths;

use crate::{
    client::ClusterClient,
    flags::{Connection, OutputArgs, work_name},
    ops::{
        fleet::{
            self, Fleet,
            assessment::Subject,
            hub::HubState,
            live,
            rows::{AddonRow, ClusterRow, Row, WorkRow},
            work_details::WorkDetails,
        },
        patches,
        target::{Target, TargetArgs},
    },
    output::{self, Format},
    selector,
};

const REFRESH: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct StatusArgs {
    /// Show only works of this name
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Show only the clusters with these labels, as in env=prod or 'zone in (a,b)'
    #[arg(short = 'l', long, value_parser = selector::parse, conflicts_with_all = ["cluster", "local"])]
    pub selector: Option<LabelSelector>,

    /// Keep showing it as it changes
    #[arg(short, long)]
    pub watch: bool,

    #[command(flatten)]
    pub output: OutputArgs,
}

pub async fn run(connection: &Connection, args: &StatusArgs) -> Result<()> {
    let client = &args.target.connect(connection).await?;
    let target = (args.target.local || args.target.cluster()?.is_some())
        .then(|| Target::of(&args.target))
        .transpose()?;
    if !args.watch {
        return output::print(&read(client, args, target.as_ref()).await?);
    }
    // A whole fleet is too large to poll, so it is watched.
    let live = match target {
        None => Some(live::start(Arc::new(client.clone())).await?),
        Some(_) => None,
    };
    let mut shown = None;
    loop {
        let text = match live.as_ref().map(|live| live.borrow().clone()) {
            Some(fleet) => overview::render(args, &fleet, None),
            None => read(client, args, target.as_ref()).await,
        };
        // Only an error on the first read ends the watch.
        let text = if shown.is_none() {
            Ok(text?)
        } else {
            text.map_err(|error| format!("{error:#}"))
        };
        if shown.as_ref() != Some(&text) {
            let start = match args.output.data() {
                Some(Format::Yaml) => "---\n",
                None if std::io::stdout().is_terminal() => "\x1b[H\x1b[J",
                None if shown.is_some() => "\n",
                _ => "",
            };
            match &text {
                Ok(text) if !output::try_print(&format!("{start}{text}"))? => return Ok(()),
                Ok(_) => {}
                Err(error) => output::note(&format!("error: {}", text::printable(error))),
            }
        }
        shown = Some(text);
        tokio::time::sleep(REFRESH).await;
    }
}

async fn read(
    client: &ClusterClient,
    args: &StatusArgs,
    target: Option<&Target>,
) -> Result<String> {
    let name = args.name.as_deref();
    let fleet = match (target, name) {
        (Some(target), Some(name)) => return work_details(client, args, target, name).await,
        (Some(Target::Local), None) => Fleet {
            works: fleet::row_map(&Target::Local.works(client).await?),
            ..Fleet::default()
        },
        (Some(Target::Cluster(cluster)), None) => Fleet::read(client, Some(cluster), None).await?,
        (None, _) => Fleet::read(client, None, name).await?,
    };
    if let Some(name) =
        name.filter(|name| fleet.works.is_empty() && !fleet.addons.contains_key(*name))
    {
        let hint = client.suggest(paths::ALL_WORKS, name).await;
        bail!(
            "there is no work {name} on any cluster; {}",
            hint.unwrap_or("`pennant status` lists them".to_owned())
        );
    }
    let stale = match target {
        Some(target @ Target::Local) => offline_notice(client, args, target).await,
        _ => String::new(),
    };
    Ok(stale + &overview::render(args, &fleet, target)?)
}

/// Returns a first line for the output, which is empty unless the agent is offline.
async fn offline_notice(client: &ClusterClient, args: &StatusArgs, target: &Target) -> String {
    match args.output.data().is_none() && target.is_offline(client, args.name.as_deref()).await {
        true => format!("As last reported: {}.\n\n", target.offline_message(client)),
        false => String::new(),
    }
}

async fn work_details(
    client: &ClusterClient,
    args: &StatusArgs,
    target: &Target,
    name: &str,
) -> Result<String> {
    let work = target.work(client, name).await?;
    let patched = patches::how_to_remove(target, &work);
    let (cluster, addon, hub) = match target {
        Target::Local => (None, None, HubState::Running),
        Target::Cluster(cluster) => {
            let (cluster, addon, hub) = tokio::try_join!(
                fleet::if_allowed(client, paths::cluster_path(cluster)),
                fleet::if_allowed(client, paths::addon_path(name)),
                HubState::read(client)
            )?;
            (
                cluster.as_ref().map(ClusterRow::of),
                addon.as_ref().map(AddonRow::of),
                hub,
            )
        }
    };
    let subject = Subject {
        cluster: cluster.as_ref(),
        addon: addon.as_ref(),
        work: Some(Arc::new(WorkRow::of(&work))),
    };
    let assessment = subject.assess(work.cluster(), name, &hub);
    let details = WorkDetails::of(work, assessment);
    if let Some(format) = args.output.data() {
        let mut data = serde_json::json!(details);
        if *target != Target::Local {
            data["hub"] = serde_json::json!(hub);
        }
        return output::encode(format, &data);
    }
    let notice = match hub.notice() {
        Some(notice) => notice + "\n\n",
        None => offline_notice(client, args, target).await,
    };
    Ok(notice + &details::render(target, details, patched))
}
