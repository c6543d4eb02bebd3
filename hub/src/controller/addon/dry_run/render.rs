//! Renders one side of a comparison. No secret value and no lookup is among its inputs.

use std::{collections::BTreeSet, sync::Arc};

use pennant_api::{
    Problem, Reason,
    addon::{AddonTemplate, ValuesFrom},
    instance::Instance,
};
use pennant_manifest::patch::Patches;
use pennant_render::{
    Context, Facts, Inputs, Object, SourceOutput,
    agent::{Agent, Lookups},
    layers, problem,
};
use pennant_runtime::content::ContentDigest;
use serde_json::Value;

use super::{context::PlanContext, trust};
use crate::work_spec::{Source, Spec};

/// A revision on one cluster.
#[derive(Clone)]
pub struct Side {
    pub template: Arc<AddonTemplate>,
    pub facts: Arc<Facts>,
    /// These take the place of `valuesTemplate` and `valuesFrom`, and hold no secret.
    pub layers: Vec<Value>,
    /// Whether each of the overrides selects the cluster.
    pub overrides: Vec<bool>,
}

#[derive(Default)]
pub struct Output {
    pub objects: Vec<Value>,
    pub is_random: bool,
    pub looked_up: bool,
    pub warnings: Vec<String>,
}

impl Side {
    /// Returns the template with its public layers of values.
    pub fn public(&self) -> AddonTemplate {
        let mut template = AddonTemplate::clone(&self.template);
        let pinned = |values: &Value| ValuesFrom {
            pinned: Some(values.clone()),
            ..ValuesFrom::default()
        };
        template.values_template = None;
        template.values_from = self.layers.iter().map(pinned).collect();
        template
    }

    /// Returns the content that the source names and that may hold secrets.
    pub fn keyed_content(&self) -> Vec<ContentDigest> {
        let choice = layers::choose(&self.template, &self.facts.labels)
            .ok()
            .flatten();
        choice
            .map(|it| trust::keyed_content(it.origin))
            .unwrap_or_default()
    }

    /// `revision` and `crds` describe a chart's release.
    pub async fn render(
        &self,
        ctx: &PlanContext<'_>,
        addon: &str,
        revision: i64,
        crds: BTreeSet<String>,
    ) -> Result<Output, Problem> {
        let (renderer, mut template) = (&ctx.renderer, self.public());
        // A patch can move a secret value anywhere, so it applies only once those are blanked.
        let is_blanked = !self.keyed_content().is_empty();
        if is_blanked {
            template
                .overrides
                .iter_mut()
                .for_each(|it| it.patches.clear());
        }
        let Some(inputs) = renderer.inputs(addon, &template, &self.facts).await? else {
            return Ok(Output::default());
        };
        let agent = no_agent(ctx, &inputs);
        let rendered = match renderer.render(&inputs, &agent).await? {
            SourceOutput::Rendered(rendered) => rendered,
            SourceOutput::Chart(chart) => {
                let capabilities = renderer.capabilities(&inputs, &agent).await?;
                let context = Context {
                    release: inputs.release(chart, revision),
                    capabilities: capabilities.ok_or_else(problem::no_apis)?,
                    crds,
                };
                let mut chart =
                    Box::pin(renderer.chart(&inputs, chart, Lookups::FindNothing)).await?;
                Box::pin(chart.render(&context)).await?
            }
        };
        let mut objects: Vec<Value> = rendered.objects.iter().map(Object::value).collect();
        if is_blanked {
            objects = self.patched(objects.into_iter().map(trust::blank).collect())?;
        }
        Ok(Output {
            objects,
            is_random: rendered.is_random,
            looked_up: rendered.looked_up,
            warnings: rendered.warnings,
        })
    }

    fn patched(&self, mut objects: Vec<Value>) -> Result<Vec<Value>, Problem> {
        let choice = layers::choose(&self.template, &self.facts.labels)?;
        for (n, list) in choice.into_iter().flat_map(|it| it.patches) {
            let invalid = |error| {
                Problem::clipped(
                    Reason::InvalidPatch,
                    format!("spec.overrides[{n}].patches{error}"),
                )
            };
            let mut patches = Patches::read(list).map_err(invalid)?;
            for object in &mut objects {
                patches
                    .apply(object, layers::namespace(&self.template))
                    .map_err(invalid)?;
            }
            patches.check_all_matched().map_err(invalid)?;
        }
        Ok(objects)
    }
}

/// A plan asks no agent anything, so every agent counts as offline.
fn no_agent(ctx: &PlanContext<'_>, inputs: &Inputs<'_>) -> Agent {
    Agent::of_work(
        ctx.hub.client.clone(),
        &inputs.facts.name,
        inputs.addon,
        Instance::default(),
        false,
    )
}

/// Returns the APIs that a cluster serves, or none if they are not known.
pub async fn apis(ctx: &PlanContext<'_>, facts: Option<&Facts>) -> BTreeSet<String> {
    let Some(address) = facts.and_then(|it| it.apis) else {
        return BTreeSet::new();
    };
    let content = ctx.hub.content_store.read(address).await.ok().flatten();
    let text = content.and_then(|it| String::from_utf8(it.bytes).ok());
    text.unwrap_or_default()
        .lines()
        .map(str::to_owned)
        .collect()
}

/// Returns the objects that a work has now. Those from keyed content are blanked.
pub async fn delivered(
    ctx: &PlanContext<'_>,
    cluster: &str,
    spec: &Spec,
) -> Result<Vec<Value>, Problem> {
    if !matches!(spec.source, Source::Stored { .. }) {
        return Ok(spec.inline().unwrap_or_default());
    }
    let objects = ctx.hub.content_cache.objects(cluster, spec).await?;
    Ok(objects.into_iter().map(trust::blank).collect())
}
