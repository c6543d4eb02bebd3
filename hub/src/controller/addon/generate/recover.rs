//! Stores a work's deleted content again, byte for byte, so that no generated value changes.
//!
//! It comes from another render or from the agent's copy. Content is named by its digest, so only
//! the same bytes can take its place.

use pennant_api::{
    Problem, Reason,
    addon::{AddonTemplate, Helm},
};
use pennant_render::{
    Context, Facts, Rendered, SourceOutput,
    pack::{self, Sorted},
    problem,
};
use pennant_runtime::content::{ContentDigest, Owner};
use serde_json::value::RawValue;

use super::{ClusterRender, Generator, sort};
use crate::{
    controller::addon::{
        agent_access::{self, AgentAccess},
        rollout::GeneratedWork,
        stored_render::{Manifests, RenderSecret, StoredRender},
    },
    model::ReleaseState,
};

/// How many splits to try, as version 0.1.0 packed generated Secrets apart, after the others.
const GENERATED_SECRETS: usize = 64;

/// The content of one cluster's render, of which some is lost.
struct LostContent<'a> {
    generator: &'a Generator,
    cluster: &'a str,
    refs: &'a [ContentDigest],
}

impl Generator {
    /// Stores the content that `work` names again, and leaves the work and its stored render as
    /// they are. `template` is the work's own revision, which may be lost too.
    pub async fn rebuild(
        &self,
        template: Result<&AddonTemplate, &Problem>,
        facts: &Facts,
        work: &GeneratedWork,
    ) -> Result<(), Problem> {
        let _permit = self.limit.acquire().await;
        let (store, refs) = (&self.ctx.content_store, work.spec.refs());
        if store.keep(refs, work.lacks_content).await? {
            return Ok(());
        }
        let lost = LostContent::new(self, &facts.name, refs);
        // The agent's copy comes first, since the revision's inputs may have changed or be gone.
        let agent = agent_access::agent_of(&self.ctx, &facts.name, &self.addon, &work.instance);
        let bundle = agent.bundle().await;
        let inline = work.spec.inline().map_or(0, |it| it.len());
        if let Ok(bundle) = &bundle
            && lost.store_from_bundle(bundle, inline).await?
        {
            return Ok(());
        }
        let rendered = match template {
            Ok(template) => Box::pin(self.render_again(template, facts, work)).await,
            Err(error) => Err(error.clone()),
        };
        if let Ok(rendered) = &rendered
            && lost.store_from_render(rendered).await?
        {
            return Ok(());
        }
        let was_running = bundle?.is_empty() && work.release == ReleaseState::Installed;
        Err(match rendered?.is_random && was_running {
            true => generated_values_lost(),
            false => not_rendered_again(),
        })
    }

    /// Renders the work's revision for the release and the APIs that its last render had.
    async fn render_again(
        &self,
        template: &AddonTemplate,
        facts: &Facts,
        work: &GeneratedWork,
    ) -> Result<Rendered, Problem> {
        let renderer = &self.ctx.renderer;
        let inputs = renderer.inputs(&self.addon, template, facts).await?;
        let inputs = inputs.ok_or_else(not_rendered_again)?;
        let job = ClusterRender {
            generator: self,
            ctx: &self.ctx,
            inputs: &inputs,
            digest: inputs.digest(),
            provenance: &work.provenance,
            work: Some(work),
            access: AgentAccess::new(&self.ctx, &inputs),
            copies: 1,
            skip_cache: true,
        };
        let chart = match renderer.render(&inputs, &job.access.agent).await? {
            SourceOutput::Rendered(rendered) => return Ok(rendered),
            SourceOutput::Chart(chart) => chart,
        };
        let capabilities = renderer.capabilities(&inputs, &job.access.agent).await?;
        let secret = RenderSecret::open(&self.ctx, &work.provenance.inputs).await?;
        let last = StoredRender {
            release: work.spec.release.clone(),
            ..secret.stored.unwrap_or_default()
        };
        let context = job.context_of(chart, &last, &capabilities.ok_or_else(problem::no_apis)?);
        job.render_alone(chart, &context).await
    }
}

impl<'a> ClusterRender<'a> {
    /// Returns whether all the content exists afterwards. Fails instead if content stays lost and
    /// the cluster may be running with generated values that a new render would replace.
    pub(super) async fn recover(
        &'a self,
        chart: &'a Helm,
        manifests: &Manifests,
        context: &Context,
    ) -> Result<bool, Problem> {
        let refs = manifests.refs();
        if self.ctx.content_store.keep(&refs, self.skip_cache).await? {
            return Ok(true);
        }
        let lost = LostContent::new(self.generator, &self.inputs.facts.name, &refs);
        // Most charts render the same bytes again, so the agent's copy is not needed.
        let rendered = self.render_alone(chart, context).await;
        if let Ok(rendered) = &rendered
            && lost.store_from_render(rendered).await?
        {
            return Ok(true);
        }
        let bundle = self.access.agent.bundle().await?;
        let is_installed = (self.work).is_some_and(|it| it.release == ReleaseState::Installed);
        if bundle.is_empty() && is_installed && rendered?.is_random {
            return Err(generated_values_lost());
        }
        lost.store_from_bundle(&bundle, manifests.inline.len())
            .await
    }
}

impl<'a> LostContent<'a> {
    fn new(generator: &'a Generator, cluster: &'a str, refs: &'a [ContentDigest]) -> Self {
        tracing::warn!(cluster, "stored content is gone; rebuilding it");
        Self {
            generator,
            cluster,
            refs,
        }
    }

    /// A render with new generated values still has the content that holds none of them.
    async fn store_from_render(&self, rendered: &Rendered) -> Result<bool, Problem> {
        let sorted = |room| sort(rendered.objects.iter().map(|it| it.value()), room).ok();
        // The size of the fleet decided then whether anything went inline.
        Ok(self
            .store_from(sorted(pack::GENERATED_INLINE_BYTES))
            .await?
            || self.store_from(sorted(0)).await?)
    }

    /// The bundle starts with the work's `inline` objects.
    async fn store_from_bundle(
        &self,
        bundle: &[Box<RawValue>],
        inline: usize,
    ) -> Result<bool, Problem> {
        let stored = bundle.iter().skip(inline);
        let objects = stored.map(|json| serde_json::from_str(json.get()).unwrap_or_default());
        self.store_from(sort(objects, 0).ok()).await
    }

    /// Stores what the objects have of the content, and returns whether all of it then exists.
    async fn store_from(&self, sorted: Option<Sorted>) -> Result<bool, Problem> {
        let Some(sorted) = sorted else {
            return Ok(false);
        };
        let store = &self.generator.ctx.content_store;
        let owner = Owner::Cluster(self.cluster.to_owned());
        // Packing is deterministic, so the same objects get the same content digests.
        let keyed = |secrets| pack::keyed(secrets, &owner, &self.generator.key);
        let splits = (0..=sorted.secrets.len())
            .rev()
            .take(GENERATED_SECRETS)
            .map(|at| {
                let (given, generated) = sorted.secrets.split_at(at);
                keyed(given).into_iter().chain(keyed(generated)).collect()
            });
        let mut lacking = self.refs.to_vec();
        for contents in [pack::plain(&sorted.large)].into_iter().chain(splits) {
            for content in contents {
                if let Some(at) = lacking.iter().position(|it| *it == content.address) {
                    store.store(&content, true).await?;
                    lacking.swap_remove(at);
                }
            }
            if lacking.is_empty() {
                break;
            }
        }
        Ok(store.keep(&lacking, true).await?)
    }
}

fn generated_values_lost() -> Problem {
    Problem::clipped(
        Reason::GeneratedValuesLost,
        "the chart's generated values are lost on the hub and at the agent, so its objects \
         stay as they are; a change to the chart or to its values makes new ones",
    )
}

fn not_rendered_again() -> Problem {
    Problem::clipped(
        Reason::ContentUnavailable,
        "the agent has no copy, and the revision no longer gives the same objects; they stay as \
         they are until the hub next updates the work",
    )
}
