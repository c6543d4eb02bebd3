//! `pennant status`.

mod tables;

use std::{io::IsTerminal, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use pennant_api::text;
use pennant_runtime::paths;

use crate::{
    client::ClusterClient,
    flags::{Connection, OutputArgs, work_name},
    ops::{
        fleet::{self, Fleet, live, rows::WorkDetails},
        patches,
        target::{Target, TargetArgs},
    },
    output::{self, Format},
};

const REFRESH: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct StatusArgs {
    /// Show only works of this name
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    #[command(flatten)]
    pub target: TargetArgs,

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
            Some(live) => live.problem.map_or_else(
                || tables::overview(args, &live.fleet),
                |problem| Err(anyhow::anyhow!(problem)),
            ),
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
    Ok(stale + &tables::overview(args, &fleet)?)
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
    let details = WorkDetails::of(work);
    if let Some(format) = args.output.data() {
        return output::encode(format, &details);
    }
    let notice = offline_notice(client, args, target).await;
    Ok(notice + &tables::details(target, details, patched))
}
