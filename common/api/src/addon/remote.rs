//! Defines the sources that the hub fetches and polls: Git repositories and OCI artifacts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::is_default;

pub(super) const INTERVAL: &str = "^([0-9]{1,6}(h|m|s))+$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Git {
    /// The repository, as `https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`.
    #[schemars(
        length(max = 2048),
        regex(
            pattern = r"^(https?://[^@\s]+|ssh://([-\w.]+@)?[^@\s]+|[-\w.]+@[^@:/\s]+:[^@\s]+)$"
        )
    )]
    pub url: String,
    /// What to follow. The default is the repository's default branch.
    #[serde(default, rename = "ref", skip_serializing_if = "is_default")]
    pub reference: GitRef,
    #[serde(flatten)]
    pub options: RemoteOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.branch), has(self.tag), has(self.semver), has(self.commit)].filter(x, x).size() <= 1",
    "message": "give only one of branch, tag, semver and commit",
}], "x-kubernetes-map-type" = "atomic"))]
pub struct GitRef {
    /// The name of a branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub branch: Option<String>,
    /// The name of a tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub tag: Option<String>,
    /// A range of versions, such as `>=4.2 <5`. The highest tag in it is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub semver: Option<String>,
    /// The whole hash of a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-f]{40}$"))]
    pub commit: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oci {
    /// The repository, as `oci://HOST/NAME`, without a tag.
    #[schemars(length(max = 2048), regex(pattern = r"^oci://[^@\s]+$"))]
    pub url: String,
    /// What to follow. The default is the tag `latest`.
    #[serde(default, rename = "ref", skip_serializing_if = "is_default")]
    pub reference: OciRef,
    /// Requires a cosign signature. An artifact without a valid one is never rendered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    #[serde(flatten)]
    pub options: RemoteOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.tag), has(self.semver), has(self.digest)].filter(x, x).size() <= 1",
    "message": "give only one of tag, semver and digest",
}], "x-kubernetes-map-type" = "atomic"))]
pub struct OciRef {
    /// The name of a tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub tag: Option<String>,
    /// A range of versions, such as `>=4.2 <5`. The highest tag in it is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub semver: Option<String>,
    /// The digest of the artifact's manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemoteOptions {
    /// The file or folder with the manifests, the kustomization or the chart. The default is the
    /// top folder.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub path: String,
    /// How often the hub looks for a change. The default is 1m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = INTERVAL))]
    pub interval: Option<String>,
    /// A Secret in the hub's namespace with a username and a password, or for SSH with an identity
    /// and known_hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Credentials>,
    /// A Secret in the hub's namespace whose ca.crt is the server's CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<Credentials>,
    /// If true, the hub may connect without TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// For a chart, the name of the Helm release. The default is the Addon's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 53), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub release_name: Option<String>,
    /// For a chart, how its crds/ folder is handled, as with helm.crds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crds: CrdPolicy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verify {
    /// A Secret in the hub's namespace with cosign public keys. A signature by any of them is
    /// enough.
    pub secret_ref: Credentials,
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
