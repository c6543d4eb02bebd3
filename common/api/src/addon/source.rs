//! Defines the sources that an Addon's manifests can come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::remote::{CrdPolicy, Credentials, Git, INTERVAL, Oci, Verify};
use crate::{agent_upgrade::AgentUpgradeSpec, schema::is_default, work::Workload};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.manifests) || has(self.contentRefs), has(self.template), has(self.helm), has(self.git), has(self.oci), has(self.agent)].filter(x, x).size() <= 1",
    "message": "give only one of manifests (with contentRefs), template, helm, git, oci and agent",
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
    /// Manifests, a kustomization or a chart in a Git repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<Git>,
    /// Manifests, a kustomization or a chart in an OCI artifact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oci: Option<Oci>,
    /// An image for the agents themselves to upgrade to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentUpgradeSpec>,
}

impl Source {
    /// Whether the hub has to fetch it and store its content before it can be rendered.
    pub fn needs_resolving(&self) -> bool {
        self.git.is_some()
            || self.oci.is_some()
            || self.helm.as_ref().is_some_and(Helm::needs_resolving)
    }

    /// Returns the Secrets in the hub's namespace that fetching it takes.
    pub fn secrets(&self) -> impl Iterator<Item = &Credentials> {
        let options =
            (self.git.iter().map(|it| &it.options)).chain(self.oci.iter().map(|it| &it.options));
        let access = (options.flat_map(|it| [&it.secret_ref, &it.ca_secret_ref])).chain(
            self.helm
                .iter()
                .flat_map(|it| [&it.secret_ref, &it.ca_secret_ref]),
        );
        let keys = (self.oci.iter().flat_map(|it| &it.verify))
            .chain(self.helm.iter().flat_map(|it| &it.verify));
        access.flatten().chain(keys.map(|it| &it.secret_ref))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.repo) || has(self.version) || has(self.digest)",
    "message": "a chart from a repository needs a version",
}, {
    "rule": "!has(self.digest) || (has(self.repo) && self.repo.startsWith('oci://'))",
    "message": "only a chart from an oci:// repository can be named by digest",
}, {
    "rule": "!has(self.verify) || (has(self.repo) && self.repo.startsWith('oci://'))",
    "message": "only a chart from an oci:// repository can have its signature checked",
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
    /// The version of the chart, or a range such as `>=4.2 <5`, whose highest version is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 128),
        regex(pattern = "^[v0-9xX*^~<>=!][-+.,|*^~<>=! A-Za-z0-9]*$")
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
    /// How often the hub looks for a higher version in the range. The default is 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = INTERVAL))]
    pub interval: Option<String>,
    /// Requires a cosign signature. A chart without a valid one is never rendered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
}

impl Helm {
    /// Anything but three numbers, with an optional suffix, is a range.
    pub fn has_range(&self) -> bool {
        self.version.as_deref().is_some_and(|version| {
            let plain = version.strip_prefix('v').unwrap_or(version);
            let numbers = plain
                .split(['-', '+'])
                .next()
                .unwrap_or_default()
                .split('.');
            let is_number =
                |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
            numbers.clone().count() != 3
                || !numbers.clone().all(is_number)
                || version.contains([' ', ',', '|'])
        })
    }

    /// Whether the hub stores the chart's archive with the revision.
    pub fn needs_resolving(&self) -> bool {
        self.repo.is_some()
            && (self.has_range() || self.interval.is_some() || self.verify.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_version_is_not_a_range() {
        let has_range = |version: &str| {
            Helm {
                version: Some(version.into()),
                ..Helm::default()
            }
            .has_range()
        };
        for version in ["1.2.3", "v10.0.1", "1.2.3-rc.1", "1.2.3+build.x"] {
            assert!(!has_range(version), "{version}");
        }
        for range in [
            "1.2",
            "1.2.x",
            "^1.2.3",
            ">=4.2 <5",
            "1.2.3 - 1.4.0",
            "1.0.0-a||2.0.0",
            "*",
        ] {
            assert!(has_range(range), "{range}");
        }
    }
}
