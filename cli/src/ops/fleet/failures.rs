//! Groups the fleet's failures by cause. It does no I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{
    assessment::Assessment,
    name_order, next,
    rows::{AddonRow, ClusterRow, Connectivity, WorkState},
};

const OFFLINE: &str = "the agent is offline";

#[derive(Debug, PartialEq, Serialize)]
pub struct Failure {
    pub state: WorkState,
    /// The name of the Addon or the works. `None` if it is the clusters' own failure.
    pub name: Option<String>,
    pub cause: String,
    /// Empty if it is the rollout's own failure.
    pub clusters: Vec<String>,
    /// The commands to run next, for the first of the clusters.
    pub next: Vec<String>,
}

/// Stalled rollouts come first, and then the causes by urgency and by their number of clusters.
pub fn group<'a>(
    addons: impl IntoIterator<Item = &'a AddonRow>,
    clusters: impl IntoIterator<Item = &'a ClusterRow>,
    works: impl IntoIterator<Item = &'a Assessment>,
) -> Vec<Failure> {
    let of_works = works
        .into_iter()
        .filter(|it| it.state.is_failure())
        .map(|it| {
            let key = (it.state, Some(it.name.clone()), cause_of(it));
            (key, it.cluster.as_str(), it.next.clone())
        });
    let of_clusters = clusters.into_iter().filter_map(|it| {
        let cause = match it.connectivity(None) {
            Connectivity::Offline if it.connected => "one of the agent's instances is offline",
            Connectivity::Offline => OFFLINE,
            Connectivity::Connected | Connectivity::NotJoined => return None,
        };
        let key = (WorkState::Offline, None, cause.to_owned());
        Some((key, it.name.as_str(), next::for_offline(&it.name)))
    });
    let mut all = Vec::from_iter(of_works.chain(of_clusters));
    all.sort_by_key(|(_, cluster, _)| name_order(cluster));
    let mut groups = BTreeMap::new();
    for (key, cluster, next) in all {
        let (clusters, _) = groups.entry(key).or_insert((Vec::new(), next));
        clusters.push(cluster.to_owned());
    }
    let grouped = groups
        .into_iter()
        .map(|((state, name, cause), (clusters, next))| Failure {
            state,
            name,
            cause,
            clusters,
            next,
        });
    let mut all = Vec::from_iter(addons.into_iter().filter_map(of_addon).chain(grouped));
    all.sort_by_key(|it| {
        (
            !it.clusters.is_empty(),
            it.state,
            Reverse(it.clusters.len()),
        )
    });
    all
}

/// Leaves out an Addon that only repeats the failure of one of its clusters.
pub fn of_addon(addon: &AddonRow) -> Option<Failure> {
    let repeats = (addon.problems.iter())
        .any(|it| it.reason == addon.reason && it.reason != pennant_api::Reason::RemovalHeld);
    (addon.stalled && !repeats).then(|| Failure {
        state: WorkState::Stalled,
        name: Some(addon.name.clone()),
        cause: addon.progress.clone(),
        clusters: Vec::new(),
        next: next::for_addon(addon),
    })
}

/// Returns the same words for every cluster that has the same trouble.
pub fn cause_of(work: &Assessment) -> String {
    let counted = work
        .note
        .rsplit_once(" (and ")
        .filter(|it| it.1.ends_with(" more)"));
    let note = counted.map_or(work.note.as_str(), |it| it.0);
    let ends_word = |c: char| !c.is_alphanumeric() && c != '-';
    let anonymous = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        match !word.is_empty() && word == work.cluster {
            true => piece.replacen(word, "CLUSTER", 1),
            false => piece.to_owned(),
        }
    };
    note.split_inclusive(ends_word).map(anonymous).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ops::fleet::fixtures::{cluster, condition, fleet, stalled, work};

    #[test]
    fn alike_failures_are_one_and_a_cluster_that_never_joined_is_none() {
        let gone = |version| json!({"status": {"agentVersion": version, "conditions": [condition("Connected", false, "")]}});
        let names = ["a", "edge-10", "edge-2"];
        let mut clusters = Vec::from(names.map(|name| cluster(name, json!({}))));
        clusters.extend([cluster("lost", gone("1")), cluster("new", gone(""))]);
        let notes = [
            "rare",
            "Job dns/edge-10: failed (and 2 more)",
            "Job dns/edge-2: failed",
        ];
        let works = Vec::from_iter(
            names
                .iter()
                .zip(notes)
                .map(|(name, note)| work(name, "dns", stalled(note))),
        );
        let fleet = fleet(&clusters, &[], &works);
        let all = group(
            [],
            fleet.clusters.values().map(|it| &**it),
            &fleet.assess_all(),
        );
        let lines = all
            .iter()
            .map(|it| format!("{} {:?} {}", it.cause, it.clusters, it.next[0]));
        assert_eq!(
            Vec::from_iter(lines),
            [
                r#"Job dns/CLUSTER: failed ["edge-2", "edge-10"] pennant why dns --cluster edge-2"#,
                r#"rare ["a"] pennant why dns --cluster a"#,
                r#"the agent is offline ["lost"] pennant doctor --context lost"#,
            ]
        );
    }
}
