//! The matrix of clusters and addons, under the failures. It does no I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{Page, Params, tally};
use crate::{
    commands::ui::state::Snapshot,
    ops::fleet::{
        assessment::Assessment,
        failures::{self, Failure},
        name_order,
        rows::{ClusterRow, Connectivity, WorkState},
        search::Search,
        versions::{self, VersionCount},
    },
};

const MAX_COLUMNS: usize = 40;
const MAX_CAUSES: usize = 6;
const NAMED_CLUSTERS: usize = 5;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Matrix<'a> {
    has_clusters: bool,
    /// These count the works that the filter by state would choose among.
    tally: Vec<(WorkState, usize)>,
    failures: Vec<CountedFailure>,
    more_failures: usize,
    columns: Vec<&'a str>,
    more_columns: usize,
    /// Only a matrix of one addon has these.
    versions: Vec<VersionCount>,
    rows: Page<MatrixRow<'a>>,
}

#[derive(Serialize)]
struct CountedFailure {
    /// It names only the first few clusters.
    #[serde(flatten)]
    failure: Failure,
    count: usize,
}

#[derive(Serialize)]
struct MatrixRow<'a> {
    cluster: &'a str,
    labels: String,
    connectivity: Connectivity,
    /// The version that the row is grouped under.
    group: Option<String>,
    cells: Vec<Option<&'a Assessment>>,
}

struct Found<'a> {
    name: &'a str,
    /// `None` for works whose ManagedCluster is gone.
    cluster: Option<&'a ClusterRow>,
    works: Vec<&'a Assessment>,
}

impl Found<'_> {
    fn connectivity(&self) -> Connectivity {
        (self.cluster).map_or(Connectivity::NotJoined, |it| it.connectivity(None))
    }

    fn urgency(&self) -> WorkState {
        let own = match self.connectivity() {
            Connectivity::Offline => WorkState::Offline,
            Connectivity::Connected => WorkState::Ready,
            Connectivity::NotJoined => WorkState::NotJoined,
        };
        self.works.iter().map(|it| it.state).fold(own, Ord::min)
    }
}

pub fn view<'a>(snapshot: &'a Snapshot, search: &Search, params: &Params) -> Matrix<'a> {
    let mut found = find(snapshot, search, params);
    let tally = tally(found.iter().flat_map(|it| it.works.iter().copied()));
    if !(params.state.is_empty() && params.cause.is_empty()) {
        found.retain_mut(|row| {
            row.works.retain(|work| passes_filters(work, params));
            !row.works.is_empty()
        });
    }
    let works = || found.iter().flat_map(|it| it.works.iter().copied());
    let mut columns = columns(works());
    let addons = (snapshot.fleet.addons.values().map(|it| &**it)).filter(|addon| {
        let is_unfiltered =
            params.state.is_empty() && params.cause.is_empty() && params.addon.is_empty();
        columns.contains(&addon.name.as_str())
            || (is_unfiltered
                && !search.has_selector()
                && search.is_in([&*addon.name, addon.reason.as_str(), &addon.note]))
    });
    let failures = failures::group(addons, found.iter().filter_map(|it| it.cluster), works());
    let versions = versions::count(works().filter(|_| !params.addon.is_empty()));

    let is_grouped = params.group == "version" && !params.addon.is_empty();
    let group = |row: &Found<'_>| {
        let applied = row.works.first().and_then(|it| it.applied());
        is_grouped.then(|| applied.map_or("Nothing applied yet".to_owned(), versions::label))
    };
    found.sort_by_cached_key(|row| {
        // The rarest version comes first, since it is the one that people look for.
        let label = group(row);
        let place = versions
            .iter()
            .position(|it| Some(&it.label) == label.as_ref());
        let name = row.name;
        (
            Reverse(place),
            !search.names(name),
            row.urgency(),
            name_order(name),
        )
    });
    let more_columns = columns.split_off(columns.len().min(MAX_COLUMNS)).len();
    let rows = Page::of(found, params).map(|row| MatrixRow {
        cluster: row.name,
        labels: row.cluster.map(ClusterRow::own_labels).unwrap_or_default(),
        connectivity: row.connectivity(),
        group: group(&row),
        cells: Vec::from_iter(
            (columns.iter()).map(|name| row.works.iter().copied().find(|it| it.name == *name)),
        ),
    });
    Matrix {
        has_clusters: !snapshot.fleet.clusters.is_empty(),
        tally,
        more_failures: failures.len().saturating_sub(MAX_CAUSES),
        failures: failures.into_iter().take(MAX_CAUSES).map(counted).collect(),
        columns,
        more_columns,
        versions,
        rows,
    }
}

/// Returns the clusters and works that match the search and the addon.
fn find<'a>(snapshot: &'a Snapshot, search: &Search, params: &Params) -> Vec<Found<'a>> {
    let clusters = &snapshot.fleet.clusters;
    let mut all = BTreeMap::from_iter(clusters.keys().map(|name| (name, &[][..])));
    let by_cluster = snapshot.works.chunk_by(|a, b| a.cluster == b.cluster);
    all.extend(by_cluster.filter_map(|works| Some((&works.first()?.cluster, works))));
    let row = |(name, works): (&'a String, &'a [Assessment])| {
        let cluster = clusters.get(name).map(|it| &**it);
        let labels = cluster.map(ClusterRow::own_labels).unwrap_or_default();
        let own = format!("{name} {labels}");
        let works = Vec::from_iter(works.iter().filter(|work| {
            (params.addon.is_empty() || params.addon == work.name)
                && (!search.has_words() || has_words(work, &own, search))
        }));
        let is_found = !works.is_empty() || (params.addon.is_empty() && search.is_in([&*own]));
        let is_selected = cluster.map_or(!search.has_selector(), |it| search.selects(&it.labels));
        (is_found && is_selected).then_some(Found {
            name,
            cluster,
            works,
        })
    };
    all.into_iter().filter_map(row).collect()
}

fn has_words(work: &Assessment, cluster: &str, search: &Search) -> bool {
    let (state, version) = (work.state.to_string(), work.applied().map(versions::label));
    let texts = [cluster, &work.name, &state, &work.reason, &work.note];
    let flags = [
        work.paused.then_some("paused"),
        work.offline.then_some("offline"),
        version.as_deref(),
    ];
    search.is_in(texts.into_iter().chain(flags.into_iter().flatten()))
}

fn passes_filters(work: &Assessment, params: &Params) -> bool {
    let has_state = match params.state.as_str() {
        "" => true,
        "Paused" if work.paused && work.state.is_failure() => true,
        state => work.state.to_string() == state,
    };
    has_state && (params.cause.is_empty() || failures::cause_of(work) == params.cause)
}

/// Columns with failures come first, so that neither a narrow window nor the limit cuts them off.
fn columns<'a>(works: impl Iterator<Item = &'a Assessment>) -> Vec<&'a str> {
    let mut worst = BTreeMap::new();
    for work in works {
        let state = worst.entry(work.name.as_str()).or_insert(work.state);
        *state = work.state.min(*state);
    }
    let mut all = Vec::from_iter(worst);
    // Columns would jump about during a rollout if every state moved them.
    let is_over_limit = all.len() > MAX_COLUMNS;
    all.sort_by_key(|(_, state)| (!state.is_failure(), is_over_limit.then_some(*state)));
    all.into_iter().map(|(name, _)| name).collect()
}

fn counted(mut failure: Failure) -> CountedFailure {
    let count = failure.clusters.len();
    failure.clusters.truncate(NAMED_CLUSTERS);
    CountedFailure { failure, count }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::ops::fleet::fixtures::{cluster, condition, fleet, stalled, work};

    /// Returns the columns, and the clusters in order.
    fn shown(params: Value) -> (Vec<String>, String) {
        let never = json!({"status": {"agentVersion": "", "conditions": [condition("Connected", false, "")]}});
        let mut clusters =
            Vec::from(["edge-1", "edge-10", "edge-2"].map(|it| cluster(it, json!({}))));
        clusters.push(cluster("a-new", never));
        let mut works =
            Vec::from_iter((0..50).map(|n| work("edge-10", &format!("app-{n}"), json!({}))));
        works.push(work("edge-10", "zone", stalled("no quota")));
        for (name, revision) in [("edge-1", 2), ("edge-10", 2), ("edge-2", 1)] {
            let applied = json!({"revision": revision, "revisionDigest": "", "since": ""});
            works.push(work(name, "dns", json!({"status": {"applied": applied}})));
        }
        let snapshot = Snapshot::of(fleet(&clusters, &[], &works));
        let params: Params = serde_json::from_value(params).unwrap();
        let matrix = view(&snapshot, &Search::parse(&params.q), &params);
        let rows = Vec::from_iter(matrix.rows.items.iter().map(|it| it.cluster));
        (
            matrix.columns.iter().map(|it| it.to_string()).collect(),
            rows.join(" "),
        )
    }

    #[test]
    fn failures_come_first_and_no_filter_buries_them() {
        let (columns, rows) = shown(json!({}));
        assert_eq!(
            (columns.len(), &*columns[0], &*rows),
            (40, "zone", "edge-10 edge-1 edge-2 a-new")
        );
        for params in [
            json!({"state": "Stalled"}),
            json!({"q": "stalled"}),
            json!({"q": "quota"}),
            json!({"cause": "no quota"}),
        ] {
            assert_eq!(shown(params), (vec!["zone".into()], "edge-10".into()));
        }
    }

    #[test]
    fn an_exact_name_comes_first_and_versions_stay_together() {
        assert_eq!(shown(json!({"q": "edge-1"})).1, "edge-1 edge-10");
        assert_eq!(
            shown(json!({"addon": "dns", "group": "version"})).1,
            "edge-2 edge-1 edge-10"
        );
    }
}
