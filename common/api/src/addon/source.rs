//! Defines the sources that an Addon's manifests can come from.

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
    /// YAML with MiniJinja expressions, which can use `values`, `cluster` and `addon`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// A Helm chart to render for each cluster.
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
    /// The URL of an `http://`, `https://` or `oci://` repository. It is absent for a chart that
    /// `pennant deploy` has stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), regex(pattern = "^(https?|oci)://[^@\\s]+$"))]
    pub repo: Option<String>,
    /// The chart's name in the repository, or the digest of a stored chart.
    #[schemars(length(max = 253), regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9_./:]*$"))]
    pub chart: String,
    /// The exact version of the chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 128),
        regex(pattern = "^v?[0-9]+\\.[0-9]+\\.[0-9]+([-+][-+.A-Za-z0-9]+)?$")
    )]
    pub version: Option<String>,
    /// The digest of an OCI chart's manifest. If a version is given too, both must match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
    /// The name of the Helm release. The default is the Addon's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 53), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub release_name: Option<String>,
    /// A Secret in the hub's namespace that has the repository's username and password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Credentials>,
    /// If true, the hub connects to an OCI registry without TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// A Secret in the hub's namespace whose ca.crt is the repository's CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<Credentials>,
    /// Sets how the chart's crds/ folder is handled. Create, the default, creates missing CRDs and
    /// upgrades those with the chart. Upgrade also takes over existing CRDs. Skip leaves them all
    /// out.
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
    /// The name of the Secret.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}
