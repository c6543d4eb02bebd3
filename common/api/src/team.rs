//! Defines the Team resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::Executor;

/// The spec says where the team's Addons may run, and with which rights.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "Team",
    category = "pennant",
    doc = "A Team confines the Addons that name it to some clusters, one executor and the team's own credentials.",
    printcolumn = r#"{"name":"Namespace","type":"string","jsonPath":".spec.executor.subject.serviceAccount.namespace"}"#,
    printcolumn = r#"{"name":"Executor","type":"string","jsonPath":".spec.executor.subject.serviceAccount.name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TeamSpec {
    /// Selects the clusters that the team's Addons may select from, and {} allows all of them.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub cluster_selector: LabelSelector,
    /// The identity that the agent impersonates for all of the team's Addons.
    pub executor: Executor,
}

const LABEL_PREFIX: &str = "team.pennant.dev/";

/// Returns the label that gives the team a Secret, a ConfigMap or an Addon to depend on.
pub fn label(team: &str) -> String {
    format!("{LABEL_PREFIX}{team}")
}

/// Returns the teams that the object has been given to.
pub fn given_to(object: &ObjectMeta) -> impl Iterator<Item = &str> {
    let set = object
        .labels
        .iter()
        .flatten()
        .filter(|(_, value)| *value == "true");
    set.filter_map(|(name, _)| name.strip_prefix(LABEL_PREFIX))
}

pub fn is_given(object: &ObjectMeta, team: &str) -> bool {
    given_to(object).any(|it| it == team)
}
