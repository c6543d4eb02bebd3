//! Defines the Addon resource, which runs one source on a selection of clusters.

mod remote;
mod rollout;
mod source;
mod status;
mod values;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::rollout::amount;
pub use self::{
    remote::{CrdPolicy, Credentials, Git, GitRef, Oci, OciRef, RemoteOptions, Verify},
    rollout::{Amount, LAST_STAGE, OnFailure, Rollout, Stage},
    source::{Helm, Source},
    status::{
        AddonStatus, Approval, ClusterProblem, Counts, HeldRemovals, Holdout, Pin, Revision,
        RolloutOutcome, StageCounts, Undo,
    },
    values::{ValuesFrom, ValuesKind, ValuesRef},
};
use crate::{
    instance::Instance,
    options::{
        DeleteOption, Dependency, DrainPolicy, DrainRule, Executor, ManifestConfig, Patch, Tool,
    },
    schema::{any_object, is_default},
};

/// The spec says what to run, on which clusters, and how to roll it out.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "Addon",
    shortname = "pad",
    category = "pennant",
    status = "AddonStatus",
    doc = "An Addon runs one source on the clusters that it selects. The hub generates a ManifestWork of the same name for each of them.",
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".status.desired"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updated"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Percent","type":"integer","jsonPath":".status.percent"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","jsonPath":".status.revision"}"#,
    printcolumn = r#"{"name":"Paused","type":"integer","jsonPath":".status.paused"}"#,
    printcolumn = r#"{"name":"Offline","type":"integer","jsonPath":".status.offline"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.team) || !has(self.work) || !has(self.work.executor)",
    "message": "a team's Addon runs as the Team's executor, so leave work.executor out",
}]))]
pub struct AddonSpec {
    /// Selects the ManagedClusters to run on, and {} selects all of them. If it is absent or null,
    /// every cluster is left as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    // Unless it is atomic, a server-side apply that goes from labels to {} leaves null.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub cluster_selector: Option<LabelSelector>,
    /// Sets how a new revision reaches the clusters. If it is absent, they all get it at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// The number or percentage of clusters that may lose the Addon within an hour without
    /// approval. The default is 10%. 100% also allows removing it from its last cluster, and
    /// deleting it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub removal_limit: Option<Amount>,
    /// If true, each work that the Addon creates starts paused, so that `pennant diff` can show
    /// what would change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_paused: bool,
    #[serde(flatten)]
    pub addon_template: AddonTemplate,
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

/// These fields of the spec say where a revision goes and how. A change to them makes no revision.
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

/// A revision holds these fields of the spec, so a change to any of them makes a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonTemplate {
    /// The source of the manifests. If it is absent or null, every cluster is left as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The Team that confines the Addon to its clusters, its executor and its credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub team: Option<String>,
    /// The namespace of objects that name none, and of the Helm release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// If true, a template or chart that renders no objects removes them all instead of failing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_empty: bool,
    /// The first layer of values for the template or chart. Each later layer is applied to it as a
    /// JSON Merge Patch.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub values: Map<String, Value>,
    /// The second layer of values, as YAML with MiniJinja expressions, which can use `cluster`,
    /// `addon` and the first layer's `values`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 262144))]
    pub values_template: Option<String>,
    /// Further layers of values, from Secrets and ConfigMaps. Unless one is shared, it is read from
    /// each cluster's namespace on the hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub values_from: Vec<ValuesFrom>,
    /// Changes for some of the clusters, which apply in order. A ManagedCluster's own values apply
    /// after them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub overrides: Vec<Override>,
    /// The works or Addons that must be Ready on a cluster before this one. They are removed after
    /// it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub depends_on: Vec<Dependency>,
    /// Options that the hub copies into each ManifestWork that it generates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: WorkOptions,
}

impl AddonTemplate {
    /// Returns each source, with the index of its override if it is in one.
    pub fn sources(&self) -> impl Iterator<Item = (Option<usize>, &Source)> {
        let overrides = self.overrides.iter().enumerate();
        let others = overrides.filter_map(|(n, it)| Some((Some(n), it.source.as_ref()?)));
        self.source.iter().map(|it| (None, it)).chain(others)
    }

    pub fn set_source(&mut self, in_override: Option<usize>, source: Source) {
        let place = match in_override {
            Some(n) => self.overrides.get_mut(n).map(|it| &mut it.source),
            None => Some(&mut self.source),
        };
        if let Some(place) = place {
            *place = Some(source);
        }
    }

    /// Whether the hub must fetch a source, or read shared values or a Team, to make a revision of it.
    pub fn needs_resolving(&self) -> bool {
        self.team.is_some()
            || self.sources().any(|(_, it)| it.needs_resolving())
            || self.values_from.iter().any(ValuesFrom::is_shared)
    }

    pub fn reads_secrets(&self) -> bool {
        self.values_from.iter().any(|it| it.secret_ref.is_some())
    }

    /// Turns a revision's template back into a spec's, which names each source at its version.
    pub fn into_spec(mut self, pins: &[Pin]) -> Self {
        for pin in pins {
            self.set_source(pin.in_override, pin.source.clone());
        }
        self.values_from
            .iter_mut()
            .for_each(|from| from.pinned = None);
        self.work.executor.take_if(|_| self.team.is_some());
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// Selects the clusters that this override applies to.
    pub cluster_selector: LabelSelector,
    /// A further layer of values for the selected clusters.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub values: Map<String, Value>,
    /// Patches for the rendered objects. A patch that matches no object fails the render.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub patches: Vec<Patch>,
    /// Replaces the Addon's source on the selected clusters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Replaces work.instance on the selected clusters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub instance: Option<Instance>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkOptions {
    /// Sets what happens to objects that leave a work, and to all of them when a cluster loses the
    /// Addon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_option: Option<DeleteOption>,
    /// Rules for particular objects. Each setting comes from the first matching entry that has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub manifest_configs: Vec<ManifestConfig>,
    /// The identity that the agent impersonates to write and prune the objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
    /// The agent instance that runs each work. If it is absent, the default instance does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub instance: Option<Instance>,
    /// Rules that make a work's objects stop taking on new tasks before an update.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub drain: Vec<DrainRule>,
    /// With PauseAndDrain, an update or a handover first drains the work's dependents, and then the
    /// work. The default is Direct.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain_policy: DrainPolicy,
    /// The tool that the agent takes existing objects over from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Tool>,
}
