//! Describes the inputs of a render.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use pennant_api::{
    addon::{AddonTemplate, Helm},
    cluster::{ClusterSpec, ClusterStatus},
    digest::Digest,
    names,
    options::HelmRelease,
};
use pennant_runtime::content::ContentDigest;
use serde_json::{Map, Value, json};

use crate::layers::{self, Choice, Origin};

/// A render can see only these facts about a cluster.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Facts {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub kubernetes_version: String,
    pub apis: Option<ContentDigest>,
    /// These are the `spec.values` of the ManagedCluster.
    pub values: Map<String, Value>,
}

impl Facts {
    pub fn of(metadata: &ObjectMeta, spec: &ClusterSpec, status: &ClusterStatus) -> Self {
        let (name, mut labels) = (
            metadata.name.clone().unwrap_or_default(),
            metadata.labels.clone().unwrap_or_default(),
        );
        // The hub sets this label, but selectors must match even before it has.
        labels.insert(names::NAME_LABEL.to_owned(), name.clone());
        Self {
            name,
            labels,
            kubernetes_version: status.kubernetes_version.clone(),
            apis: status.apis_digest.parse().ok(),
            values: spec.values.clone(),
        }
    }
}

/// One render depends on these inputs and nothing else from the spec.
pub struct Inputs<'a> {
    pub addon: &'a str,
    pub addon_template: &'a AddonTemplate,
    pub facts: &'a Facts,
    pub choice: Choice<'a>,
    /// These are the layers of values from `valuesFrom`.
    pub(crate) secrets: Vec<Value>,
}

impl Inputs<'_> {
    pub(crate) fn values(&self, secrets: &[Value]) -> Value {
        layers::values(
            self.addon_template,
            secrets,
            &self.choice,
            self.facts.values.get(self.addon),
        )
    }

    pub fn namespace(&self) -> &str {
        layers::namespace(self.addon_template)
    }

    /// Returns the chart's release at this revision.
    pub fn release(&self, chart: &Helm, revision: i64) -> HelmRelease {
        layers::release(self.addon, self.addon_template, chart, revision)
    }

    /// Returns a digest of all the inputs but the cluster's version and APIs. Only a template sees
    /// which cluster it is.
    pub fn digest(&self) -> Digest {
        let cluster = matches!(self.choice.origin, Origin::Template(_))
            .then_some((&self.facts.name, &self.facts.labels));
        let mut all = json!([
            self.addon,
            self.namespace(),
            self.addon_template.allow_empty,
            self.choice.origin,
            self.choice.patches,
            self.values(&self.secrets),
            self.secrets,
            cluster,
        ]);
        all.sort_all_objects();
        Digest::of(all.to_string().as_bytes())
    }

    /// Returns a digest of the release, the chart and the values. Generated values may change only
    /// when this does.
    pub fn values_digest(&self, chart: &Helm) -> Digest {
        let release = self.release(chart, 1).id();
        let mut all = json!([
            release,
            chart.chart,
            chart.version,
            chart.digest,
            self.values(&self.secrets)
        ]);
        all.sort_all_objects();
        Digest::of(all.to_string().as_bytes())
    }

    /// Returns the cluster's version and APIs, if the source can see them.
    pub fn capabilities(&self) -> String {
        match (&self.choice.origin, self.facts.apis) {
            (Origin::Literal(_), _) | (_, None) => String::new(),
            (_, Some(apis)) => format!("{} {apis}", self.facts.kubernetes_version),
        }
    }
}
