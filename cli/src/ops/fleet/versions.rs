//! Groups an Addon's clusters by the version that they have applied. It does no I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use pennant_api::version::AppliedVersion;
use serde::Serialize;

use super::{assessment::Assessment, hub::HubState, next, rows::AddonRow};

#[derive(Debug, PartialEq, Serialize)]
pub struct VersionCount {
    pub label: String,
    pub revision: i64,
    pub version: String,
    pub clusters: usize,
}

/// Words a version, as in `podinfo 6.1.0, revision 4`.
pub fn label(applied: &AppliedVersion) -> String {
    match applied.version.as_str() {
        "" => format!("revision {}", applied.revision),
        version => format!("{version}, revision {}", applied.revision),
    }
}

/// The most common version comes first.
pub fn count<'a>(works: impl IntoIterator<Item = &'a Assessment>) -> Vec<VersionCount> {
    let mut groups = BTreeMap::new();
    for applied in works.into_iter().filter_map(Assessment::applied) {
        let key = (Reverse(applied.revision), &applied.version);
        groups.entry(key).or_insert((applied, 0)).1 += 1;
    }
    let mut all = Vec::from_iter(
        groups
            .into_values()
            .map(|(applied, clusters)| VersionCount {
                label: label(applied),
                revision: applied.revision,
                version: applied.version.clone(),
                clusters,
            }),
    );
    all.sort_by_key(|it| Reverse(it.clusters));
    all
}

/// An Addon's row, with what only its works and the hub's state can tell.
#[derive(Serialize)]
pub struct AddonSummary<'a> {
    #[serde(flatten)]
    pub row: &'a AddonRow,
    /// The reason of the Addon's Ready condition, or `Unknown` if that may have changed.
    pub state: &'a str,
    pub versions: Vec<VersionCount>,
    pub next: Vec<String>,
}

impl<'a> AddonSummary<'a> {
    /// `works` may include those of other Addons.
    pub fn of<'w>(
        row: &'a AddonRow,
        works: impl IntoIterator<Item = &'w Assessment>,
        hub: &HubState,
    ) -> Self {
        Self {
            row,
            state: match hub.is_stale() && !row.stalled {
                true => "Unknown",
                false => row.reason.as_str(),
            },
            versions: count(works.into_iter().filter(|it| it.name == row.name)),
            next: next::for_addon(row),
        }
    }
}
