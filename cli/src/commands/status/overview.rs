//! Formats the fleet for `pennant status`. It does no I/O.
//!
//! The failures come last, where they stay on the screen however long the tables are.

use std::sync::Arc;

use anyhow::Result;
use kube::core::SelectorExt;
use pennant_api::text::{self, printable};
use pennant_render::layers;
use serde_json::json;

use super::StatusArgs;
use crate::{
    ops::{
        fleet::{
            Fleet,
            assessment::Assessment,
            cluster_table,
            failures::{self, Failure},
            name_order,
            rows::{ClusterRow, WorkState},
            versions::{AddonSummary, VersionCount},
        },
        target::Target,
    },
    output::{self, Table},
};

/// The tables of a whole fleet stop after this many rows, unless they are wide.
const ROWS: usize = 25;
const CAUSES: usize = 10;
const NAMED_CLUSTERS: usize = 5;
const NAMED_VERSIONS: usize = 2;
const CAUSE_BYTES: usize = 300;

pub fn render(args: &StatusArgs, fleet: &Fleet, target: Option<&Target>) -> Result<String> {
    let selector = (args
        .selector
        .as_ref()
        .map(|it| layers::selector(it, "--selector")))
    .transpose()?;
    let is_selected = |cluster: &str| {
        let labels = fleet.clusters.get(cluster).map(|it| &it.labels);
        (selector.as_ref()).is_none_or(|it| labels.is_some_and(|labels| it.matches(labels)))
    };
    let is_named = |name: &String| args.name.as_ref().is_none_or(|wanted| wanted == name);
    let mut works = fleet.assess_all();
    works.retain(|it| is_named(&it.name) && is_selected(&it.cluster));
    let mut clusters = Vec::from_iter(fleet.clusters.values().map(Arc::as_ref));
    clusters.retain(|it| {
        let has_work = || {
            works
                .binary_search_by(|work| work.cluster.cmp(&it.name))
                .is_ok()
        };
        is_selected(&it.name) && (args.name.is_none() || has_work())
    });
    let addons = (fleet.addons.values())
        .filter(|it| target.is_none() && is_named(&it.name))
        .map(|row| AddonSummary::of(row, &works, &fleet.hub));
    let mut addons = Vec::from_iter(addons);
    let failures = failures::group(addons.iter().map(|it| it.row), clusters.clone(), &works);
    clusters.retain(|_| args.name.is_none());
    if let Some(format) = args.output.data() {
        let (works, expected): (Vec<_>, Vec<_>) = works.iter().partition(|it| it.work.is_some());
        let mut all = json!({"clusters": clusters, "addons": addons, "works": works, "expectedWorks": expected, "failures": failures});
        if target != Some(&Target::Local) {
            all["hub"] = json!(fleet.hub);
        }
        return output::encode(format, &all);
    }

    let wide = args.output.is_wide();
    let is_whole_fleet = !wide && args.name.is_none() && target.is_none();
    // An Addon's row stands for those of its works that need no attention.
    works.retain(|it| {
        let is_generated = it
            .work
            .as_ref()
            .is_none_or(|it| it.revision_digest.is_some());
        let needs_attention =
            it.state.is_failure() || matches!(it.state, WorkState::Paused | WorkState::Drifted);
        !is_whole_fleet || needs_attention || !is_generated || !fleet.addons.contains_key(&it.name)
    });
    works.sort_by(|a, b| (a.state, name_order(&a.cluster)).cmp(&(b.state, name_order(&b.cluster))));
    clusters.sort_by_key(|it| (it.connectivity(None), name_order(&it.name)));
    addons.sort_by_key(|it| !it.row.stalled);

    let limit = if is_whole_fleet { ROWS } else { usize::MAX };
    let tables = [
        clusters_table(&clusters, fleet, wide, limit),
        addons_table(&addons, wide),
        works_table(&works, args, limit),
        list_failures(&failures, wide),
    ];
    let mut sections = Vec::from_iter(tables.into_iter().flatten());
    if sections.is_empty() {
        sections.push(match &args.name {
            _ if args.selector.is_some() => "No cluster has these labels.".to_owned(),
            Some(name) => format!("There is no work {name} on any cluster."),
            None if args.target.local => "This cluster has no works.".to_owned(),
            None => cluster_table::EMPTY.to_owned(),
        });
    }
    sections.extend(fleet.hub.notice().map(|it| printable(&it)));
    Ok(sections.join("\n\n"))
}

fn rest(all: usize, limit: usize, noun: &str) -> String {
    match all.saturating_sub(limit) {
        0 => String::new(),
        more => format!("\nand {}, which `-o wide` lists", text::count(more, noun)),
    }
}

fn clusters_table(all: &[&ClusterRow], fleet: &Fleet, wide: bool, limit: usize) -> Option<String> {
    let table = cluster_table::render(all.iter().copied().take(limit), &fleet.hub, wide);
    (!all.is_empty()).then(|| table + &rest(all.len(), limit, "more cluster"))
}

fn addons_table(all: &[AddonSummary<'_>], wide: bool) -> Option<String> {
    let row = |addon: &AddonSummary<'_>| {
        let (row, counts) = (addon.row, addon.row.counts);
        [
            row.name.clone(),
            row.revision.to_string(),
            addon.state.to_owned(),
            format!("{}/{}", counts.ready, counts.desired),
            counts.updated.to_string(),
            counts.failed.to_string(),
            counts.paused.to_string(),
            counts.patched.to_string(),
            counts.offline.to_string(),
            running(&addon.versions, row.revision, wide),
            row.note.clone(),
        ]
    };
    let heading = [
        "ADDON", "REVISION", "STATE", "READY", "+UPDATED", "FAILED", "PAUSED", "+PATCHED",
        "OFFLINE", "RUNNING", "NOTE",
    ];
    (!all.is_empty()).then(|| Table { wide }.of(heading, all.iter().map(row)))
}

/// Names a version's revision only where that is not the latest.
fn running(versions: &[VersionCount], latest: i64, wide: bool) -> String {
    let words = |it: &VersionCount| match it.revision == latest && !it.version.is_empty() {
        true => format!("{} on {}", it.clusters, it.version),
        false => format!("{} on {}", it.clusters, it.label),
    };
    let limit = if wide { usize::MAX } else { NAMED_VERSIONS };
    let more = (versions.len() > limit).then(|| text::count(versions.len() - limit, "other"));
    Vec::from_iter(versions.iter().take(limit).map(words).chain(more)).join("; ")
}

fn works_table(all: &[Assessment], args: &StatusArgs, limit: usize) -> Option<String> {
    let row = |it: &Assessment| {
        let (work, applied) = (it.work.as_deref(), it.applied().cloned());
        let [revision, version, since] = applied
            .map(|it| [it.revision.to_string(), it.version, it.since])
            .unwrap_or_default();
        let also = match it.state.is_failure() && it.paused {
            true => ", Paused",
            false => "",
        };
        [
            it.cluster.clone(),
            it.name.clone(),
            format!("{}{also}", it.state),
            work.map(|it| it.healthy.clone()).unwrap_or_default(),
            work.map(|it| it.generation.to_string()).unwrap_or_default(),
            work.map(|it| it.patches.to_string()).unwrap_or_default(),
            revision,
            version,
            since,
            it.note.clone(),
        ]
    };
    let only_if = |holds: bool, name| if holds { name } else { "" };
    let applied = || all.iter().filter_map(Assessment::applied);
    let heading = [
        only_if(!args.target.local, "CLUSTER"),
        "WORK",
        "STATE",
        "HEALTHY",
        "+GENERATION",
        "+PATCHES",
        only_if(applied().next().is_some(), "REVISION"),
        only_if(applied().any(|it| !it.version.is_empty()), "VERSION"),
        only_if(
            applied().next().is_some(),
            if limit == ROWS { "+SINCE" } else { "SINCE" },
        ),
        "NOTE",
    ];
    let wide = args.output.is_wide();
    let table = Table { wide }.of(heading, all.iter().take(limit).map(row));
    (!all.is_empty()).then(|| table + &rest(all.len(), limit, "more work"))
}

fn list_failures(all: &[Failure], wide: bool) -> Option<String> {
    let (limit, bytes) = if wide {
        (usize::MAX, usize::MAX)
    } else {
        (CAUSES, CAUSE_BYTES)
    };
    let lines = |it: &Failure| {
        let mut clusters = it.clusters[..it.clusters.len().min(NAMED_CLUSTERS)].join(", ");
        if let more @ 1.. = it.clusters.len().saturating_sub(NAMED_CLUSTERS) {
            clusters += &format!(" and {more} more");
        }
        let subject = match (&it.name, clusters.as_str()) {
            (Some(name), "") => name.clone(),
            (Some(name), _) => format!("{name} on {clusters}"),
            (None, _) => clusters,
        };
        let head = format!("{}: {subject}: {}", it.state, text::clip(&it.cause, bytes));
        let next = it.next.iter().map(|command| format!("\n  {command}"));
        printable(&head) + &String::from_iter(next)
    };
    let listed = Vec::from_iter(all.iter().take(limit).map(lines)).join("\n");
    (!all.is_empty()).then(|| listed + &rest(all.len(), limit, "rarer cause"))
}
