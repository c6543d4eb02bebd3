//! `pennant status`.

use std::{io::IsTerminal, sync::Arc, time::Duration};

use anyhow::bail;
use pennant_api::text;
use pennant_runtime::paths;
use serde_json::json;

use crate::{
    args::{Format, Status},
    cluster, fleet,
    fleet::{
        Fleet, live,
        rows::{AddonRow, Details, State, WorkRow},
    },
    hub::Hub,
    output,
    output::Table,
    patches,
    place::Place,
};

const REFRESH: Duration = Duration::from_secs(1);

pub async fn status(hub: &Hub, args: &Status) -> anyhow::Result<()> {
    let place = (args.place.local || args.place.cluster()?.is_some())
        .then(|| Place::of(&args.place))
        .transpose()?;
    if !args.watch {
        return output::print(&read(hub, args, place.as_ref()).await?);
    }
    // A whole fleet is too much to read again and again.
    let live = match place {
        None => Some(live::follow(Arc::new(hub.clone())).await?),
        Some(_) => None,
    };
    let mut shown = None;
    loop {
        let text = match live.as_ref().map(|live| live.borrow().clone()) {
            Some(live) => live.problem.map_or_else(
                || overview(args, &live.fleet),
                |problem| Err(anyhow::anyhow!(problem)),
            ),
            None => read(hub, args, place.as_ref()).await,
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
                Ok(text) if !output::is_read(&format!("{start}{text}"))? => return Ok(()),
                Ok(_) => {}
                Err(error) => output::note(&format!("error: {}", text::printable(error))),
            }
        }
        shown = Some(text);
        tokio::time::sleep(REFRESH).await;
    }
}

async fn read(hub: &Hub, args: &Status, place: Option<&Place>) -> anyhow::Result<String> {
    let name = args.name.as_deref();
    let fleet = match (place, name) {
        (Some(place), Some(name)) => return one(hub, args, place, name).await,
        (Some(Place::Local), None) => Fleet {
            works: fleet::table(&Place::Local.works(hub).await?),
            ..Fleet::default()
        },
        (Some(Place::Cluster(cluster)), None) => Fleet::read(hub, Some(cluster), None).await?,
        (None, _) => Fleet::read(hub, None, name).await?,
    };
    if let Some(name) =
        name.filter(|name| fleet.works.is_empty() && !fleet.addons.contains_key(*name))
    {
        let hint = hub.suggest(paths::ALL_WORKS.to_owned(), name).await;
        bail!(
            "there is no work {name} on any cluster; {}",
            hint.unwrap_or("`pennant status` lists them".to_owned())
        );
    }
    let stale = match place {
        Some(place @ Place::Local) => staleness(hub, args, place).await,
        _ => String::new(),
    };
    Ok(stale + &overview(args, &fleet)?)
}

/// A line to start with, if the agent is offline.
async fn staleness(hub: &Hub, args: &Status, place: &Place) -> String {
    match args.output.data().is_none() && place.is_offline(hub, args.name.as_deref()).await {
        true => format!("As last reported: {}.\n\n", place.offline(hub)),
        false => String::new(),
    }
}

fn overview(args: &Status, fleet: &Fleet) -> anyhow::Result<String> {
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
        wide || matches!(work.state, State::Paused | State::Stalled | State::Drifted)
            || args.name.is_some()
            || work.revision_digest.is_none()
            || !fleet.addons.contains_key(&work.name)
    });

    let mut sections = Vec::new();
    if !clusters.is_empty() {
        sections.push(cluster::table(&fleet.clusters, wide));
    }
    if !addons.is_empty() {
        let heading = [
            "ADDON", "REVISION", "STATE", "READY", "+UPDATED", "+FAILED", "+PAUSED", "+PATCHED",
            "+OFFLINE", "+SOURCE", "NOTE",
        ];
        sections.push(Table { wide }.of(heading, addons.iter().map(|addon| addon_row(addon))));
    }
    if !works.is_empty() {
        let cluster = if args.place.local { "" } else { "CLUSTER" };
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
        None if args.place.local => "This cluster has no works.".to_owned(),
        None => cluster::NONE.to_owned(),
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

async fn one(hub: &Hub, args: &Status, place: &Place, name: &str) -> anyhow::Result<String> {
    let work = place.work(hub, name).await?;
    let patched = patches::how_to_remove(place, &work);
    let details = Details::of(work);
    if let Some(format) = args.output.data() {
        return output::encode(format, &details);
    }
    let Details {
        row,
        conditions,
        resources,
        omitted_resources,
    } = details;
    let stale = staleness(hub, args, place).await;
    let mut sections = vec![match place {
        Place::Cluster(cluster) => format!(
            "{stale}{name} on {cluster}, generation {}: {:?}",
            row.generation, row.state
        ),
        Place::Local => format!("{stale}{name} on this cluster: {:?}", row.state),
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
