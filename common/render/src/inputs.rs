//! Describes the inputs of a render.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use pennant_api::{
    addon::{AddonTemplate, Helm},
    cluster::{ClusterSpec, ClusterStatus, ImageMirror},
    digest::Digest,
    names,
    options::HelmRelease,
};
use pennant_runtime::content::ContentDigest;
use serde_json::{Map, Value, json};

use crate::layers::{self, Choice, Origin};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A render can see only these facts about a cluster.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Facts {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// These leave out what changes with a pause or an apply, which must set off no render.
    pub annotations: BTreeMap<String, String>,
    pub kubernetes_version: String,
    pub apis: Option<ContentDigest>,
    /// These are the `spec.values` of the ManagedCluster.
    pub values: Map<String, Value>,
    pub image_mirrors: Vec<ImageMirror>,
}

impl Facts {
    pub fn of(metadata: &ObjectMeta, spec: &ClusterSpec, status: &ClusterStatus) -> Self {
        let (name, mut labels) = (
            metadata.name.clone().unwrap_or_default(),
            metadata.labels.clone().unwrap_or_default(),
        );
        // The hub sets this label, but selectors must match even before it has.
        labels.insert(names::NAME_LABEL.to_owned(), name.clone());
        let mut annotations = metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("pennant.dev/") && key != LAST_APPLIED);
        Self {
            name,
            labels,
            annotations,
            kubernetes_version: status.kubernetes_version.clone(),
            apis: status.apis_digest.parse().ok(),
            values: spec.values.clone(),
            image_mirrors: spec.image_mirrors.clone(),
        }
    }
}

/// One render depends on these inputs and nothing else from the spec.
pub struct Inputs<'a> {
    pub addon: &'a str,
    pub addon_template: &'a AddonTemplate,
    pub facts: &'a Facts,
    pub choice: Choice<'a>,
    /// These are the layers of values from `valuesTemplate` and `valuesFrom`, in order.
    pub(crate) layers: Vec<Layer>,
    /// These are the layers that come from Secrets.
    pub(crate) secrets: Vec<Value>,
}

pub(crate) enum Layer {
    Open(Value),
    /// This is an index into the secrets, which a render can replace with placeholders.
    Secret(usize),
}

/// A template that does not mention the annotations is not given them, and so does not depend on
/// them.
pub(crate) fn uses_annotations(template: &str) -> bool {
    template.contains("cluster.annotations") || template.contains("cluster[")
}

impl Inputs<'_> {
    pub(crate) fn layers_between<'s>(
        &'s self,
        secrets: &'s [Value],
    ) -> impl Iterator<Item = &'s Value> {
        self.layers.iter().filter_map(|layer| match layer {
            Layer::Open(values) => Some(values),
            Layer::Secret(n) => secrets.get(*n),
        })
    }

    pub(crate) fn values(&self, secrets: &[Value]) -> Value {
        layers::values(
            self.addon_template,
            self.layers_between(secrets),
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
        let Facts {
            name,
            labels,
            annotations,
            ..
        } = self.facts;
        let cluster = match self.choice.origin {
            Origin::Template(text) if uses_annotations(text) => json!([name, labels, annotations]),
            Origin::Template(_) => json!([name, labels]),
            Origin::Agent(_) => json!(layers::instance(self.addon_template, labels)),
            _ => Value::Null,
        };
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
        // These count only where they are used, since a changed digest renders everything again.
        let (mirrors, team) = (&self.facts.image_mirrors, &self.addon_template.team);
        if !mirrors.is_empty() || team.is_some() {
            let executor = team
                .as_ref()
                .and(self.addon_template.work.executor.as_ref());
            all = json!([all, mirrors, team, executor]);
        }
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
            (Origin::Literal(_) | Origin::Agent(_), _) | (_, None) => String::new(),
            (_, Some(apis)) => format!("{} {apis}", self.facts.kubernetes_version),
        }
    }
}
