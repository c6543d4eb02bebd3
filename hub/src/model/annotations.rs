//! The annotations that an Addon leaves on the works that it generates.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{digest::Digest, names::REVISION, version::ChartVersion, work::is_generated};
use pennant_render::{
    Inputs,
    layers::{Choice, Origin},
};
use serde::{Deserialize, Serialize};

const RENDER: &str = "pennant.dev/render";
const CLUSTER_UID: &str = "pennant.dev/cluster-uid";
const UPDATED_AT: &str = "pennant.dev/updated-at";
const SOURCE: &str = "pennant.dev/source";

/// Which of a revision's sources a work was rendered from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RenderedSource {
    #[serde(default, rename = "override", skip_serializing_if = "Option::is_none")]
    pub in_override: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartVersion>,
}

impl RenderedSource {
    /// Without the chart of a render, it has what the spec says of the chart.
    pub fn of(choice: &Choice<'_>, rendered: Option<ChartVersion>) -> Self {
        let named = match choice.origin {
            Origin::Chart(helm) => helm
                .repo
                .as_ref()
                .and(helm.version.as_ref())
                .map(|version| ChartVersion::new(&helm.chart, version, "")),
            _ => None,
        };
        Self {
            in_override: choice.in_override,
            chart: rendered.or(named),
        }
    }
}

/// How a work was generated. A restarted hub uses this to verify the work without a render.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RenderAnnotations {
    /// The digest of the revision.
    pub revision: String,
    /// A keyed digest of the render's inputs, or [`RenderAnnotations::EMPTIED`].
    pub inputs: String,
    /// A digest of the cluster's version and APIs, as the render saw them.
    pub capabilities: String,
    /// A digest of the spec, without the user's patches.
    pub spec: String,
    /// The inputs that an emptied work had before. Its cluster may still be running that render.
    pub emptied_from: String,
    pub updated: Timestamp,
    /// The UID of the ManagedCluster when the Addon last selected it. Version 0.1.0 left it empty.
    pub cluster_uid: String,
    /// Version 0.1.0 did not record this either.
    pub source: Option<RenderedSource>,
}

impl RenderAnnotations {
    /// The value of `inputs` on a work that was emptied to remove the Addon from its cluster.
    pub const EMPTIED: &str = "emptied";

    /// Describes a render of `inputs`, whose digest is `digest`.
    pub fn of(key: &[u8], revision: &str, inputs: &Inputs<'_>, digest: Digest) -> Self {
        let own = Digest::of_parts([inputs.facts.name.as_bytes(), &digest.0]);
        Self {
            revision: revision.to_owned(),
            inputs: Digest::keyed(key, &own.0).to_string()[..32].to_owned(),
            capabilities: Digest::of(inputs.capabilities().as_bytes()).short(),
            ..Self::default()
        }
    }

    /// Returns `None` for a hand-written work.
    pub fn read(metadata: &ObjectMeta) -> Option<Self> {
        if !is_generated(metadata) {
            return None;
        }
        let all = metadata.annotations.as_ref();
        let get = |name: &str| all.and_then(|all| all.get(name)).map_or("", String::as_str);
        let mut parts = get(RENDER).split('.').map(str::to_owned);
        Some(Self {
            revision: get(REVISION).to_owned(),
            inputs: parts.next().unwrap_or_default(),
            capabilities: parts.next().unwrap_or_default(),
            spec: parts.next().unwrap_or_default(),
            emptied_from: parts.next().unwrap_or_default(),
            updated: get(UPDATED_AT).parse().unwrap_or_default(),
            cluster_uid: get(CLUSTER_UID).to_owned(),
            source: serde_json::from_str(get(SOURCE)).ok(),
        })
    }

    pub fn is_emptied(&self) -> bool {
        self.inputs == Self::EMPTIED
    }

    /// The inputs of the last render that the work had.
    pub fn last_inputs(&self) -> &str {
        if self.is_emptied() {
            &self.emptied_from
        } else {
            &self.inputs
        }
    }

    pub fn to_map(&self) -> BTreeMap<&'static str, String> {
        let render = format!(
            "{}.{}.{}.{}",
            self.inputs, self.capabilities, self.spec, self.emptied_from
        );
        BTreeMap::from([
            (REVISION, self.revision.clone()),
            (RENDER, render.trim_end_matches('.').to_owned()),
            (UPDATED_AT, format!("{:.3}", self.updated)),
            (CLUSTER_UID, self.cluster_uid.clone()),
            (SOURCE, serde_json::json!(self.source).to_string()),
        ])
    }
}
