//! The sources of an Addon's manifests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{schema::is_default, work::Workload};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.manifests) || has(self.contentRefs), has(self.template), has(self.helm)].filter(x, x).size() <= 1",
    "message": "give only one of manifests (with contentRefs), template and helm",
}]))]
pub struct Source {
    #[serde(flatten)]
    pub workload: Workload,
    /// MiniJinja over YAML. It sees cluster.* and values.*.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// A Helm chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub helm: Option<Helm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.repo) || has(self.version) || has(self.digest)",
    "message": "a chart from a repository needs a version",
}, {
    "rule": "!has(self.digest) || (has(self.repo) && self.repo.startsWith('oci://'))",
    "message": "only a chart from an oci:// repository can be named by digest",
}]))]
pub struct Helm {
    /// An http://, https:// or oci:// repository. Absent for a chart stored by `pennant deploy`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), regex(pattern = "^(https?|oci)://[^@\\s]+$"))]
    pub repo: Option<String>,
    /// The chart's name in the repository, or the digest of a stored chart.
    #[schemars(length(max = 253), regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9_./:]*$"))]
    pub chart: String,
    /// The chart's exact version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 128),
        regex(pattern = "^v?[0-9]+\\.[0-9]+\\.[0-9]+([-+][-+.A-Za-z0-9]+)?$")
    )]
    pub version: Option<String>,
    /// The digest of an OCI chart's manifest. With a version too, both must match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
    /// The release's name. Absent means the Addon's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 53), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub release_name: Option<String>,
    /// A Secret in the hub's namespace with the repository's username and password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Credentials>,
    /// Reach an OCI registry without TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// A Secret in the hub's namespace whose ca.crt is the repository's CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<Credentials>,
    /// What becomes of the chart's crds/. Create, the default, makes those that are missing and
    /// upgrades them with the chart. Upgrade also takes over those that are there. Skip leaves all out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crds: CrdPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CrdPolicy {
    #[default]
    Create,
    Upgrade,
    Skip,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Credentials {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}
