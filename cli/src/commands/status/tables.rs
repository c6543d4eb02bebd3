//! Formats the fleet, or one work, for `pennant status`. It does no I/O.

use anyhow::Result;
use pennant_api::text;
use serde_json::json;

use super::StatusArgs;
use crate::{
    ops::{
        fleet::{
            Fleet, cluster_table,
            rows::{AddonRow, WorkDetails, WorkRow, WorkState},
        },
        target::Target,
    },
    output::{self, Table},
};

pub fn overview(args: &StatusArgs, fleet: &Fleet) -> Result<String> {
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
    // For a whole fleet, an Addon's row replaces those of its works that need no attention.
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

/// `patched` says how to remove the work's patches, if it has any.
pub fn details(target: &Target, details: WorkDetails, patched: Option<String>) -> String {
    let WorkDetails {
        row,
        conditions,
        resources,
        omitted_resources,
    } = details;
    let name = &row.name;
    let mut sections = vec![match target {
        Target::Cluster(cluster) => format!(
            "{name} on {cluster}, generation {}: {:?}",
            row.generation, row.state
        ),
        Target::Local => format!("{name} on this cluster: {:?}", row.state),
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
    sections.join("\n\n")
}
