//! Describes the Kubernetes version and the APIs of a cluster.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capabilities {
    pub version: String,
    /// This has every `group/version` and `group/version/Kind`, as Helm spells them.
    pub apis: BTreeSet<String>,
}

impl Capabilities {
    /// Leaves out the groups of the CRDs with these names.
    pub(crate) fn without(&self, crds: &BTreeSet<String>) -> Self {
        Self {
            version: self.version.clone(),
            apis: self
                .apis
                .iter()
                .filter(|api| !is_in_group_of(api, crds))
                .cloned()
                .collect(),
        }
    }

    /// Takes the groups of these CRDs from `other`.
    pub(crate) fn with_groups_from(&self, other: &Self, crds: &BTreeSet<String>) -> Self {
        let mut mixed = self.without(crds);
        mixed.apis.extend(
            other
                .apis
                .iter()
                .filter(|api| is_in_group_of(api, crds))
                .cloned(),
        );
        mixed
    }
}

fn is_in_group_of(api: &str, crds: &BTreeSet<String>) -> bool {
    let group = api.split('/').next();
    crds.iter()
        .any(|crd| crd.split_once('.').map(|(_, its)| its) == group)
}

/// Returns the APIs that a CRD's manifest would add.
pub fn defined_by(crd: &Value) -> Vec<String> {
    let spec = &crd["spec"];
    let apis = |version: &Value| {
        let served = format!("{}/{}", spec["group"].as_str()?, version["name"].as_str()?);
        Some([
            format!("{served}/{}", spec["names"]["kind"].as_str()?),
            served,
        ])
    };
    let versions = spec["versions"].as_array().into_iter().flatten();
    versions
        .filter(|it| it["served"] == true)
        .filter_map(apis)
        .flatten()
        .collect()
}
