//! The rollouts, the pauses, the agents and the timeline. It does no I/O.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};

use super::{Page, Params, tally};
use crate::{
    commands::ui::{on_demand::Answer, state::Snapshot},
    ops::fleet::{
        Fleet,
        assessment::Assessment,
        manual_changes::ManualChange,
        name_order, next,
        rows::{ClusterRow, Connectivity},
        search::Search,
        sessions::OpenSessions,
        timeline::Entry,
        versions::AddonSummary,
    },
};

/// What is about no one cluster passes every selector.
fn selects(fleet: &Fleet, search: &Search, cluster: Option<&str>) -> bool {
    let labels = cluster.and_then(|name| fleet.clusters.get(name));
    labels.is_none_or(|it| search.selects(&it.labels))
}

/// A selector keeps the Addons that have one of its clusters.
pub fn rollouts(Snapshot { fleet, works }: &Snapshot, search: &Search) -> Value {
    let mut by_name: HashMap<&str, Vec<&Assessment>> = HashMap::new();
    for work in works {
        by_name.entry(&work.name).or_default().push(work);
    }
    let own = |name: &str| by_name.get(name).into_iter().flatten().copied();
    let mut addons = Vec::from_iter(fleet.addons.values().map(Arc::as_ref));
    addons.retain(|it| {
        let is_selected = |work: &Assessment| selects(fleet, search, Some(&work.cluster));
        search.is_in([&*it.name, it.reason.as_str(), &it.note])
            && (!search.has_selector() || own(&it.name).any(is_selected))
    });
    addons.sort_by_key(|it| {
        (
            !search.names(&it.name),
            !it.stalled,
            it.counts.percent == 100,
        )
    });
    let cards = addons.into_iter().map(|row| {
        let tallies = row
            .stage_counts
            .iter()
            .map(|stage| tally(own(&row.name).filter(|it| it.stage.as_ref() == Some(&stage.name))));
        let mut card = json!(AddonSummary::of(row, own(&row.name), &fleet.hub));
        card["tallies"] = tallies.map(|it| json!(it)).collect();
        card
    });
    json!({"addons": Vec::from_iter(cards)})
}

pub fn pauses(fleet: &Fleet, sessions: &OpenSessions, search: &Search, params: &Params) -> Value {
    let mut all = fleet.manual_changes();
    all.extend(sessions.iter().flatten());
    all.retain(|it: &&ManualChange| {
        let kind = format!("{:?}", it.kind);
        let texts = [&it.cluster, &it.work, &it.by, &it.reason]
            .into_iter()
            .flatten();
        selects(fleet, search, it.cluster.as_deref())
            && search.is_in(texts.chain([&kind, &it.on]).map(String::as_str))
    });
    // The oldest are the likeliest to have been forgotten.
    all.sort_by_key(|it| &it.since);
    json!({"changes": Page::of(all, params), "sessionsRefused": sessions.is_none()})
}

pub fn agents(fleet: &Fleet, search: &Search, params: &Params) -> Value {
    let state = |cluster: &ClusterRow| match cluster.connectivity(None) {
        Connectivity::Connected if fleet.hub.is_stale() => "Unknown".to_owned(),
        other => format!("{other:?}"),
    };
    let mut all = Vec::from_iter(fleet.clusters.values().map(Arc::as_ref));
    all.retain(|it| {
        let texts = [
            &it.name,
            &it.agent_version,
            &it.kubernetes_version,
            &it.note,
            &it.own_labels(),
            &state(it),
        ];
        search.selects(&it.labels) && search.is_in(texts.map(String::as_str))
    });
    all.sort_by_key(|it| {
        (
            !search.names(&it.name),
            it.connectivity(None),
            name_order(&it.name),
        )
    });
    let connected = all
        .iter()
        .filter(|it| it.connectivity(None) == Connectivity::Connected)
        .count();
    let rows = Page::of(all, params).map(|it| {
        let next = match it.connectivity(None) {
            Connectivity::Offline => next::for_offline(&it.name),
            Connectivity::NotJoined => next::for_unjoined(&it.name),
            Connectivity::Connected => Vec::new(),
        };
        json!({"cluster": it, "labels": it.own_labels(), "state": state(it), "next": next})
    });
    json!({"rows": rows, "connected": (!fleet.hub.is_stale()).then_some(connected)})
}

/// Returns null until the Events have been read.
pub fn timeline(
    fleet: &Fleet,
    answer: Option<&Answer<Vec<Entry>>>,
    search: &Search,
    params: &Params,
) -> Value {
    let Some(answer) = answer else {
        return Value::Null;
    };
    let [cluster, name] =
        [&params.cluster, &params.addon].map(|it| Some(it.as_str()).filter(|it| !it.is_empty()));
    let latest_first = answer.value.iter().flatten().rev().filter(|it| {
        let texts = [&it.cluster, &it.name]
            .into_iter()
            .flatten()
            .chain([&it.reason, &it.message]);
        it.bears_on(cluster, name)
            && selects(fleet, search, it.cluster.as_deref())
            && search.is_in(texts.map(String::as_str))
    });
    json!({"entries": Page::of(latest_first.collect(), params), "error": answer.error})
}
