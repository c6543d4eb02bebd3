//! Prepares a comparison for each of an Addon's clusters, and makes it once for alike ones.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, StreamExt};
use kube::core::{Selector, SelectorExt};
use pennant_api::{Problem, addon::AddonTemplate, digest::Digest, options::Options};
use pennant_render::{
    Facts,
    layers::{self, Origin},
};
use serde_json::json;

use super::{
    compare::{Comparison, Outcome},
    context::PlanContext,
    render::Side,
};
use crate::controller::addon::{
    rollout::{GeneratedWork, RenderTarget, RolloutTarget},
    select::Selection,
};

const AT_ONCE: usize = 4;

pub fn live_work(target: &RenderTarget) -> Option<&GeneratedWork> {
    target
        .work
        .as_ref()
        .filter(|it| !it.deleting && !it.provenance.is_emptied())
}

/// What the comparisons of one Addon have in common.
pub struct Shared<'a> {
    pub ctx: &'a PlanContext<'a>,
    pub name: &'a str,
    pub applied: Option<Arc<AddonTemplate>>,
    pub template: Arc<AddonTemplate>,
    pub options: Options,
    pub selectors: Selectors,
    /// The revisions that clusters have, by digest.
    pub revisions: HashMap<String, Option<Arc<AddonTemplate>>>,
}

/// The parsed selectors of each template's overrides, since parsing costs more than matching.
#[derive(Default)]
pub struct Selectors(parking_lot::Mutex<Vec<(Arc<AddonTemplate>, Vec<Selector>)>>);

impl Selectors {
    fn matching(&self, template: &Arc<AddonTemplate>, facts: &Facts) -> Vec<bool> {
        let mut all = self.0.lock();
        if !all.iter().any(|it| Arc::ptr_eq(&it.0, template)) {
            let parsed = template
                .overrides
                .iter()
                .filter_map(|it| layers::selector(&it.cluster_selector, "").ok());
            all.push((template.clone(), parsed.collect()));
        }
        let own = all.iter().filter(|it| Arc::ptr_eq(&it.0, template));
        own.flat_map(|it| &it.1)
            .map(|it| it.matches(&facts.labels))
            .collect()
    }
}

#[derive(Clone)]
pub struct Compared {
    pub outcome: Arc<Outcome>,
    /// A digest of the outcome's effects.
    pub digest: Digest,
    pub masked: Option<String>,
}

impl Compared {
    fn new(outcome: Outcome) -> Self {
        let digest = Digest::of(json!(outcome.effects).to_string().as_bytes());
        Self {
            outcome: Arc::new(outcome),
            digest,
            masked: None,
        }
    }
}

impl Shared<'_> {
    /// Returns a result for each of the `wanted` targets. Alike clusters share one comparison.
    pub async fn compare_all(&self, selection: &Selection, wanted: &[usize]) -> Vec<Compared> {
        let once: parking_lot::Mutex<HashMap<Digest, Arc<tokio::sync::OnceCell<Compared>>>> =
            Default::default();
        let (once, mut jobs) = (&once, Vec::new());
        for n in wanted {
            let Some((target, render_target)) = selection
                .targets
                .get(*n)
                .zip(selection.render_targets.get(*n))
            else {
                continue;
            };
            let job = async move {
                let comparison = match self.comparison(target, render_target).boxed().await {
                    Ok(comparison) => comparison,
                    Err(error) => return Compared::new(Outcome::failed(error)),
                };
                let cell = once.lock().entry(comparison.key()).or_default().clone();
                let compare = || comparison.outcome().map(Compared::new).boxed();
                let result = cell.get_or_init(compare).await.clone();
                Compared {
                    masked: comparison.masking_patch().boxed().await,
                    ..result
                }
            };
            jobs.push(job.boxed());
        }
        futures::stream::iter(jobs)
            .buffered(AT_ONCE)
            .collect()
            .await
    }

    async fn side(
        &self,
        template: &Arc<AddonTemplate>,
        facts: Arc<Facts>,
    ) -> Result<Side, Problem> {
        let (current, applied) = (self.ctx.current_facts(&facts.name), self.applied.as_deref());
        // This reads the applied chart, which content that the plan brings must not replace.
        let renderer = &self.ctx.hub.renderer;
        let layers =
            renderer.public_layers(self.name, template, &facts, current.as_deref(), applied);
        let layers = Box::pin(layers).await?;
        Ok(Side {
            template: template.clone(),
            overrides: self.selectors.matching(template, &facts),
            facts,
            layers,
        })
    }

    async fn comparison<'s>(
        &'s self,
        target: &'s RolloutTarget,
        render_target: &'s RenderTarget,
    ) -> Result<Comparison<'s>, Problem> {
        let (ctx, work) = (self.ctx, live_work(render_target));
        let revision = work.and_then(|it| self.revisions.get(&it.provenance.revision)?.as_ref());
        let mut comparison = Comparison {
            ctx,
            addon: self.name,
            cluster: &target.name,
            work,
            before: None,
            after: None,
            options: &self.options,
            release: 1,
            borrows_apis: false,
        };
        if let Some((template, facts)) = revision.zip(ctx.current_facts(&target.name)) {
            comparison.before = self.side(template, facts).await.ok();
        }
        let Some((mut facts, _)) = render_target
            .facts
            .clone()
            .filter(|_| target.stage.is_some())
        else {
            return Ok(comparison);
        };
        if let Some(example) = ctx.example.as_ref().filter(|_| facts.apis.is_none()) {
            let own = Arc::make_mut(&mut facts);
            (own.apis, own.kubernetes_version) = (example.apis, example.kubernetes_version.clone());
            comparison.borrows_apis = true;
        }
        if let Some(work) = work.filter(|it| it.spec.release.is_some())
            && let Some(choice) = layers::choose(&self.template, &facts.labels)?
            && let Origin::Chart(chart) = choice.origin
        {
            let first = layers::release(self.name, &self.template, chart, 1);
            comparison.release = work
                .release
                .next_revision(work.spec.release.as_ref(), &first)
                .unwrap_or(1);
        }
        comparison.after = Some(self.side(&self.template, facts).await?);
        Ok(comparison)
    }
}
