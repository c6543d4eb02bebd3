//! Addon.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Reason,
    condition::Condition,
    instance::Instance,
    options::{
        DeleteOption, Dependency, DrainPolicy, DrainRule, Executor, ManifestConfig, Patch, Tool,
    },
    pause::Pause,
    schema::{any_object, is_default, unobserved},
    work::Workload,
};

/// The stage of the clusters that no other stage selects.
pub const LAST_STAGE: &str = "rest";

/// What to run, where, and how to get there.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "Addon",
    shortname = "pad",
    category = "pennant",
    status = "AddonStatus",
    doc = "A source and a selector. It yields a ManifestWork of the same name for each selected cluster.",
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".status.desired"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updated"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Percent","type":"integer","jsonPath":".status.percent"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","priority":1,"jsonPath":".status.revision"}"#,
    printcolumn = r#"{"name":"Paused","type":"integer","priority":1,"jsonPath":".status.paused"}"#,
    printcolumn = r#"{"name":"Offline","type":"integer","priority":1,"jsonPath":".status.offline"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AddonSpec {
    /// The ManagedClusters to run on; {} selects all. Absent or null leaves every cluster as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    // Unless it is atomic, a server-side apply that goes from labels to {} leaves null.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub cluster_selector: Option<LabelSelector>,
    /// How a new revision reaches the clusters. Absent means all at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How many clusters may lose the Addon within an hour unasked, or what percentage. Absent means
    /// 10%. 100% also lets its last cluster go, and lets the Addon be deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub removal_limit: Option<Amount>,
    /// Each work that it creates starts paused, so that `pennant diff` shows what would change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_paused: bool,
    #[serde(flatten)]
    pub recipe: AddonTemplate,
}

impl AddonSpec {
    pub fn settings(&self) -> Settings {
        Settings {
            cluster_selector: self.cluster_selector.clone(),
            rollout: self.rollout.clone(),
            removal_limit: self.removal_limit.clone(),
        }
    }

    pub fn set_settings(&mut self, settings: Settings) {
        Settings {
            cluster_selector: self.cluster_selector,
            rollout: self.rollout,
            removal_limit: self.removal_limit,
        } = settings;
    }
}

/// The part of the spec that says where a revision goes, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal_limit: Option<Amount>,
}

/// The part of the spec that makes a revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonTemplate {
    /// Where the manifests come from. Absent or null leaves every cluster as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The namespace for objects that name none, and of the Helm release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// Lets a template or chart that renders nothing remove everything, instead of failing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_empty: bool,
    /// Values for the template or chart. Later layers combine with them as JSON Merge Patch.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub values: Map<String, Value>,
    /// The next layers: Secrets in each cluster's namespace on the hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub values_from: Vec<ValuesFrom>,
    /// Changes for some clusters, in order. The ManagedCluster's own values come after them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub overrides: Vec<Override>,
    /// Works or Addons that must be Ready on a cluster first. They are removed after this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub depends_on: Vec<Dependency>,
    /// Passed on to each ManifestWork.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: WorkOptions,
}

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValuesFrom {
    /// A Secret that holds values as YAML.
    pub secret_ref: SecretKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key to read. Absent means values.yaml, or the Secret's only key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The clusters that it is for.
    pub cluster_selector: LabelSelector,
    /// A layer of values.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub values: Map<String, Value>,
    /// Changes to what is rendered. One that matches nothing fails the render.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub patches: Vec<Patch>,
    /// Takes the place of the Addon's source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Takes the place of work.instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub instance: Option<Instance>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkOptions {
    /// What happens to objects that leave a work, or when a cluster loses the Addon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_option: Option<DeleteOption>,
    /// Rules for particular objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub manifest_configs: Vec<ManifestConfig>,
    /// Whom the agent impersonates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
    /// The agent instance that runs each work. Absent means default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub instance: Option<Instance>,
    /// How to make a work's objects stop taking work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub drain: Vec<DrainRule>,
    /// Whether an update or a handover drains first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain_policy: DrainPolicy,
    /// Takes objects over from this tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Tool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// A cluster is in the first stage that selects it. The others go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub stages: Vec<Stage>,
    /// How many clusters may be changing at once, or what percentage. Absent means all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub max_concurrency: Option<Amount>,
    /// How many clusters may fail before the rollout stops, or what percentage. Absent means 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub max_failures: Option<Amount>,
    /// How long a cluster may take to be Ready before it counts as failed. Absent means 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([0-9]{1,6}[dhms]){1,4}$"))]
    pub progress_deadline: Option<String>,
    /// Halt leaves the clusters as they are. Rollback gives them the last good revision.
    #[serde(default)]
    pub on_failure: OnFailure,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.name != 'rest'",
    "message": "rest is the name of the last stage, which has all the other clusters",
}]))]
pub struct Stage {
    /// The stage's name.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Its clusters, of those that the Addon selects.
    pub cluster_selector: LabelSelector,
    /// How long its clusters must stay Ready before the next stage starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([0-9]{1,6}[dhms]){1,4}$"))]
    pub soak: Option<String>,
    /// Skip the stage when it has no cluster. Otherwise the rollout stalls there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Count(u32),
    Percent(String),
}

impl Amount {
    /// A percentage is rounded down.
    pub fn of(&self, clusters: usize) -> usize {
        match self {
            Self::Count(count) => *count as usize,
            Self::Percent(text) => {
                clusters
                    * text
                        .trim_end_matches('%')
                        .parse::<usize>()
                        .unwrap_or(0)
                        .min(100)
                    / 100
            }
        }
    }
}

fn amount(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0, "maximum": 1_000_000, "pattern": "^(100|[0-9]{1,2})%$"})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

/// How far the Addon has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonStatus {
    /// The generation that this status describes; -1 until there is one.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled and Paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The Addon's pause, once every cluster has acknowledged it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    #[serde(flatten)]
    pub counts: Counts,
    /// The number of the revision that the spec stands for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: i64,
    /// The stage that the rollout is in; absent once it is over.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// Up to ten of the clusters that hold it back, the worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holdouts: Vec<Holdout>,
    /// Up to ten things to know of this revision that do not hold it back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The last ten revisions, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
    /// The last value of pennant.dev/retry that the hub acted on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub retried: String,
    /// How many clusters have its work, selected or not. A deletion takes it from all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub works: i64,
    /// The removals that wait for `pennant rollout approve`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_removals: Option<HeldRemovals>,
    /// What `pennant rollout undo` puts back, if the last change was not only a revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldRemovals {
    /// Stands for exactly these clusters, in the annotation pennant.dev/approve.
    pub id: String,
    /// How many they are.
    pub count: i64,
    /// The first hundred, by name.
    pub clusters: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    /// The clusterSelector, rollout and removalLimit to go back to.
    #[schemars(schema_with = "any_object")]
    pub settings: Settings,
    /// Whether the same change touched the rest of the spec too.
    pub revision: bool,
}

impl Default for AddonStatus {
    fn default() -> Self {
        Self {
            observed_generation: unobserved(),
            conditions: Vec::new(),
            pauses: Vec::new(),
            counts: Counts::default(),
            revision: 0,
            stage: String::new(),
            holdouts: Vec::new(),
            warnings: Vec::new(),
            revisions: Vec::new(),
            retried: String::new(),
            works: 0,
            held_removals: None,
            undo: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Selected clusters.
    #[serde(default)]
    pub desired: i64,
    /// Those that have been given this revision.
    #[serde(default)]
    pub updated: i64,
    /// Those that are Ready with it.
    #[serde(default)]
    pub ready: i64,
    /// Those that are not Ready with it, though they have it, are connected and are not paused.
    #[serde(default)]
    pub unready: i64,
    /// Those that have failed with it, or for which it cannot be rendered.
    #[serde(default)]
    pub failed: i64,
    /// Those with a pause on this addon.
    #[serde(default)]
    pub paused: i64,
    /// Those whose work has patches of its own.
    #[serde(default)]
    pub patched: i64,
    /// Those whose agent is not connected.
    #[serde(default)]
    pub offline: i64,
    /// Clusters that are no longer selected and still have the addon.
    #[serde(default)]
    pub removing: i64,
    /// Ready out of desired and removing, rounded down.
    #[serde(default)]
    pub percent: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holdout {
    /// The cluster's name.
    pub cluster: String,
    /// Why, in one word for programs.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// Why, for people.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// Counts up. Going back to an earlier spec gives it a new number.
    pub number: i64,
    /// The stored content that holds its spec.
    pub digest: String,
    /// When the hub first saw it.
    pub created: String,
    /// What its source is.
    pub source: String,
    /// How its rollout went.
    pub outcome: RolloutOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutOutcome {
    Rolling,
    Good,
    Failed,
    Superseded,
}
