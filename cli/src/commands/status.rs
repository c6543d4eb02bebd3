//! `pennant status`.

use std::{io::IsTerminal, sync::Arc, time::Duration};

use anyhow::bail;
use clap::Args;
use pennant_api::text;
use pennant_runtime::paths;
use serde_json::json;

use crate::{
    client::ClusterClient,
    flags::{Connection, OutputArgs, work_name},
    ops::{
        fleet,
        fleet::{
            Fleet, cluster_table, live,
            rows::{AddonRow, WorkDetails, WorkRow, WorkState},
        },
        patches,
        target::{Target, TargetArgs},
    },
    output,
    output::{Format, Table},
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

pub async fn run(connection: &Connection, args: &StatusArgs) -> anyhow::Result<()> {
    let client = &args.target.connect(connection).await?;
    let target = (args.target.local || args.target.cluster()?.is_some())
        .then(|| Target::of(&args.target))
        .transpose()?;
    if !args.watch {
        return output::print(&read(client, args, target.as_ref()).await?);
    }
    // A whole fleet is too much to read again and again.
    let live = match target {
        None => Some(live::start(Arc::new(client.clone())).await?),
        Some(_) => None,
    };
    let mut shown = None;
    loop {
        let text = match live.as_ref().map(|live| live.borrow().clone()) {
            Some(live) => live.problem.map_or_else(
                || overview(args, &live.fleet),
                |problem| Err(anyhow::anyhow!(problem)),
            ),
            None => read(client, args, target.as_ref()).await,
        };
        // After a first success, the watch outlasts trouble.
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
) -> anyhow::Result<String> {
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
        let hint = client.suggest(paths::ALL_WORKS.to_owned(), name).await;
        bail!(
            "there is no work {name} on any cluster; {}",
            hint.unwrap_or("`pennant status` lists them".to_owned())
        );
    }
    let stale = match target {
        Some(target @ Target::Local) => offline_notice(client, args, target).await,
        _ => String::new(),
    };
    Ok(stale + &overview(args, &fleet)?)
}

/// A line to start with, if the agent is offline.
async fn offline_notice(client: &ClusterClient, args: &StatusArgs, target: &Target) -> String {
    match args.output.data().is_none() && target.is_offline(client, args.name.as_deref()).await {
        true => format!("As last reported: {}.\n\n", target.offline_message(client)),
        false => String::new(),
    }
}

fn overview(args: &StatusArgs, fleet: &Fleet) -> anyhow::Result<String> {
    let is_named = |name: &String| args.name.as_ref().is_none_or(|wanted| wanted == name);
    let clusters: Vec<_> = fleet
        .clusters
        .values()
        .filter(|_| args.name.is_none())
        .collect();
    let addons: Vec<_> = fleet
        .addons
        .values()
        .filter(|addon| is_named(&addon.name))
        .collect();
    let mut works: Vec<_> = fleet
        .works
        .values()
        .filter(|work| is_named(&work.name))
        .collect();
    if let Some(format) = args.output.data() {
        return output::encode(
            format,
            &json!({"clusters": clusters, "addons": addons, "works": works}),
        );
    }
    let wide = args.output.is_wide();
    // On a whole fleet an Addon's row stands for those of its works that need nobody.
    works.retain(|work| {
        wide || matches!(
            work.state,
            WorkState::Paused | WorkState::Stalled | WorkState::Drifted
        ) || args.name.is_some()
            || work.revision_digest.is_none()
            || !fleet.addons.contains_key(&work.name)
    });

    let mut sections = Vec::new();
    if !clusters.is_empty() {
        sections.push(cluster_table::render(&fleet.clusters, wide));
    }
    if !addons.is_empty() {
        let heading = [
            "ADDON", "REVISION", "STATE", "READY", "+UPDATED", "+FAILED", "+PAUSED", "+PATCHED",
            "+OFFLINE", "+SOURCE", "NOTE",
        ];
        sections.push(Table { wide }.of(heading, addons.iter().map(|addon| addon_row(addon))));
    }
    if !works.is_empty() {
        let cluster = if args.target.local { "" } else { "CLUSTER" };
        let heading = [
            cluster,
            "WORK",
            "STATE",
            "HEALTHY",
            "+GENERATION",
            "+PATCHES",
            "NOTE",
        ];
        sections.push(Table { wide }.of(heading, works.iter().map(|work| work_row(work, fleet))));
    }
    Ok(match &args.name {
        _ if !sections.is_empty() => sections.join("\n\n"),
        Some(name) => format!("There is no work {name} on any cluster."),
        None if args.target.local => "This cluster has no works.".to_owned(),
        None => cluster_table::EMPTY.to_owned(),
    })
}

fn addon_row(addon: &AddonRow) -> [String; 11] {
    let counts = addon.counts;
    [
        addon.name.clone(),
        addon.revision.to_string(),
        addon.state.clone(),
        format!("{}/{}", counts.ready, counts.desired),
        counts.updated.to_string(),
        counts.failed.to_string(),
        counts.paused.to_string(),
        counts.patched.to_string(),
        counts.offline.to_string(),
        addon.source.clone(),
        addon.note.clone(),
    ]
}

fn work_row(work: &WorkRow, fleet: &Fleet) -> [String; 7] {
    let offline = fleet
        .clusters
        .get(&work.cluster)
        .is_some_and(|cluster| !cluster.connected);
    let note = if offline && work.note.is_empty() {
        "as last reported; the agent is offline"
    } else {
        &work.note
    };
    [
        work.cluster.clone(),
        work.name.clone(),
        format!("{:?}", work.state),
        work.healthy.clone(),
        work.generation.to_string(),
        work.patches.to_string(),
        note.to_owned(),
    ]
}

async fn work_details(
    client: &ClusterClient,
    args: &StatusArgs,
    target: &Target,
    name: &str,
) -> anyhow::Result<String> {
    let work = target.work(client, name).await?;
    let patched = patches::how_to_remove(target, &work);
    let details = WorkDetails::of(work);
    if let Some(format) = args.output.data() {
        return output::encode(format, &details);
    }
    let WorkDetails {
        row,
        conditions,
        resources,
        omitted_resources,
    } = details;
    let stale = offline_notice(client, args, target).await;
    let mut sections = vec![match target {
        Target::Cluster(cluster) => format!(
            "{stale}{name} on {cluster}, generation {}: {:?}",
            row.generation, row.state
        ),
        Target::Local => format!("{stale}{name} on this cluster: {:?}", row.state),
    }];
    if !conditions.is_empty() {
        let rows = conditions.into_iter().map(|c| {
            [
                c.kind,
                format!("{:?}", c.status),
                c.reason.to_string(),
                c.message,
            ]
        });
        sections.push(output::table(
            ["CONDITION", "STATUS", "REASON", "MESSAGE"],
            rows,
        ));
    }
    if !resources.is_empty() {
        let rows = resources.into_iter().map(|entry| {
            let feedback = entry
                .feedback
                .iter()
                .map(|(name, value)| format!("{name}={value}"));
            let notes: Vec<String> = Some(entry.message)
                .filter(|text| !text.is_empty())
                .into_iter()
                .chain(feedback)
                .collect();
            [
                entry.kind,
                entry.namespace,
                entry.name,
                format!("{:?}", entry.state),
                notes.join(" "),
            ]
        });
        sections.push(output::table(
            ["KIND", "NAMESPACE", "NAME", "STATE", "NOTE"],
            rows,
        ));
    }
    sections.extend(
        (omitted_resources > 0).then(|| format!("{omitted_resources} more are not listed.")),
    );
    sections.extend(patched.map(|how| text::printable(&format!("It is patched: {how}."))));
    Ok(sections.join("\n\n"))
}
