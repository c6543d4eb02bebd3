//! A render starts here: the `Renderer` reads the inputs and hands them to the source.

use std::path::PathBuf;

use pennant_api::{
    Problem, Reason,
    addon::{self, AddonTemplate, ValuesFrom},
    work::Workload,
};
use pennant_runtime::{client::Client, content};
use serde_json::Value;

use crate::{
    Capabilities, ChartRender, Facts, Inputs, Rendered,
    agent::{Agent, Lookups},
    inputs::Layer,
    layers::{self, Origin},
    source::{SourceOutput, Sources},
    store::Store,
};

pub struct Renderer {
    pub(crate) sources: Sources,
}

impl Renderer {
    pub(crate) fn client(&self) -> Client {
        self.sources.store.client.clone()
    }

    /// `namespace` is the hub's namespace.
    pub fn new(client: Client, namespace: &str, helm: PathBuf) -> Self {
        Self {
            sources: Sources::new(
                Store {
                    client,
                    namespace: namespace.to_owned(),
                    brought: Default::default(),
                    fetched: Default::default(),
                },
                helm,
            ),
        }
    }

    /// Fails if `helm` is installed and has an unsupported version.
    pub async fn check_helm(&self) -> Result<(), Problem> {
        match self.sources.charts.helm.check().await {
            Err(error) if error.reason == Reason::HelmUnsupported => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns `None` if the Addon has no source for this cluster.
    pub async fn inputs<'a>(
        &self,
        addon: &'a str,
        addon_template: &'a AddonTemplate,
        facts: &'a Facts,
    ) -> Result<Option<Inputs<'a>>, Problem> {
        let Some(choice) = layers::choose(addon_template, &facts.labels)? else {
            return Ok(None);
        };
        let has_values = !matches!(choice.origin, Origin::Literal(_));
        let mut inputs = Inputs {
            addon,
            addon_template,
            facts,
            choice,
            layers: Vec::new(),
            secrets: Vec::new(),
        };
        if let Some(text) = addon_template
            .values_template
            .as_deref()
            .filter(|_| has_values)
        {
            let values = Box::pin(self.sources.values_template(&inputs, text)).await?;
            inputs.layers.push(Layer::Open(values));
        }
        for from in addon_template.values_from.iter().filter(|_| has_values) {
            let values = match &from.pinned {
                Some(values) => values.clone(),
                None => {
                    self.sources
                        .store
                        .values(&facts.name, from, addon_template.team.as_deref())
                        .await?
                }
            };
            if from.secret_ref.is_some() {
                inputs.layers.push(Layer::Secret(inputs.secrets.len()));
                inputs.secrets.push(values);
            } else {
                inputs.layers.push(Layer::Open(values));
            }
        }
        Ok(Some(inputs))
    }

    /// Returns the values to pin in a revision, or `None` if each cluster has its own.
    pub async fn shared_values(&self, from: &ValuesFrom) -> Result<Option<Value>, Problem> {
        match from.is_shared() {
            true => self.sources.store.values("", from, None).await.map(Some),
            false => Ok(None),
        }
    }

    /// Reads the spec of one of the Addon's revisions.
    pub async fn revision(&self, addon: &str, digest: &str) -> Result<AddonTemplate, Problem> {
        let address = digest
            .parse()
            .map_err(|error| Problem::clipped(Reason::ContentUnavailable, error))?;
        let content = match self.sources.store.content(addon, address).await {
            // The hub stores the latest revision again by itself, so this is an earlier one.
            Err(content::Error::Missing(_)) => {
                return Err(Problem::clipped(
                    Reason::ContentUnavailable,
                    format!("the revision {digest} is no longer stored; roll out another"),
                ));
            }
            other => other?,
        };
        serde_json::from_slice(&content.bytes).map_err(|_| content::Error::Damaged(address).into())
    }

    /// Returns `None` until the cluster's agent has reported its APIs.
    pub async fn capabilities(
        &self,
        inputs: &Inputs<'_>,
        agent: &Agent,
    ) -> Result<Option<Capabilities>, Problem> {
        self.sources.store.capabilities(inputs, agent).await
    }

    /// Renders the source that the inputs name, unless it is a chart.
    pub async fn render<'a>(
        &self,
        inputs: &Inputs<'a>,
        agent: &Agent,
    ) -> Result<SourceOutput<'a>, Problem> {
        self.sources.render(inputs, agent).await
    }

    /// Fetches the chart, which may take long, and holds up no other render meanwhile.
    pub async fn chart<'a>(
        &'a self,
        inputs: &'a Inputs<'a>,
        spec: &'a addon::Helm,
        lookups: Lookups<'a>,
    ) -> Result<ChartRender<'a>, Problem> {
        self.sources
            .charts
            .open(&self.sources.store, inputs, spec, lookups)
            .await
    }

    /// Renders literal manifests, which need no agent and are the same for every cluster.
    pub async fn literal(
        &self,
        inputs: &Inputs<'_>,
        workload: &Workload,
    ) -> Result<Rendered, Problem> {
        self.sources.manifests(inputs, workload).await
    }
}
