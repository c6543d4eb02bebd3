//! Lists the CRDs that the management cluster and a managed cluster each need.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{addon, agent_upgrade, applied, cluster, request, session, team, work};

/// A side is the management cluster, which runs the hub, or a managed cluster, which runs an agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Hub,
    Agent,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hub => "hub",
            Self::Agent => "agent",
        }
    }

    /// Returns the resources that hold state. A server does not start without them.
    pub fn plurals(self) -> &'static [&'static str] {
        match self {
            Self::Hub => &["managedclusters", "manifestworks", "addons"],
            Self::Agent => &["appliedworks"],
        }
    }

    pub fn missing_crds(self) -> String {
        format!(
            "Pennant's CRDs are not installed on this cluster; run \
             `pennant crds {} | kubectl apply --server-side -f -`",
            self.name()
        )
    }

    pub fn crds(self) -> Vec<Value> {
        let any_name = json!({
            "rule": "self.metadata.name.size() <= 63",
            "message": "the name must be at most 63 characters",
        });
        let label_name = json!({
            "rule": "self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')",
            "message": "the name is also a namespace's: at most 63 characters, and no dots",
        });
        let mut crds = match self {
            Self::Hub => vec![
                with_name_rule_and_defaults(cluster::ManagedCluster::crd(), &label_name),
                with_name_rule_and_defaults(work::ManifestWork::crd(), &any_name),
                with_name_rule_and_defaults(addon::Addon::crd(), &any_name),
                with_name_rule_and_defaults(session::DebugSession::crd(), &any_name),
                with_name_rule_and_defaults(team::Team::crd(), &any_name),
            ],
            Self::Agent => vec![
                with_name_rule_and_defaults(applied::AppliedWork::crd(), &any_name),
                with_name_rule_and_defaults(agent_upgrade::AgentUpgrade::crd(), &any_name),
            ],
        };
        let requests = self.requests().iter();
        crds.extend(requests.map(|kind| with_name_rule_and_defaults(kind.crd(), &any_name)));
        crds
    }

    /// Returns the kinds of request that this side's server answers.
    pub fn requests(self) -> &'static [request::Kind] {
        use request::Kind::{Diff, Log, Lookup, Plan, Resume};
        match self {
            Self::Hub => &[Diff, Log, Resume, Lookup, Plan],
            Self::Agent => &[Diff, Resume],
        }
    }
}

/// Adds the parts of the schema that the derive macro cannot express.
fn with_name_rule_and_defaults(crd: CustomResourceDefinition, name_rule: &Value) -> Value {
    let mut crd = json!(crd);
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root["x-kubernetes-validations"] = json!([name_rule]);
    // Without this default, a new object shows no `observedGeneration`.
    if let Some(status) = root["properties"].get_mut("status") {
        status["default"] = json!({});
    }
    // Without this one, an apply that drops the last field of `spec` is refused.
    if root["properties"]["spec"].get("required").is_none() {
        root["required"] = json!([]);
        root["properties"]["spec"]["default"] = json!({});
    }
    crd
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(path: &str, schema: &Value, out: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if field["description"].is_null() {
                out.push(path.clone());
            }
            undescribed(&path, field, out);
            undescribed(&path, &field["items"], out);
        }
    }

    #[test]
    fn every_field_has_a_description() {
        let mut missing = Vec::new();
        for crd in Side::Hub.crds().into_iter().chain(Side::Agent.crds()) {
            let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            undescribed(
                crd["metadata"]["name"].as_str().unwrap(),
                schema,
                &mut missing,
            );
        }
        assert_eq!(missing, Vec::<String>::new());
    }
}
