//! The hub's part of a diff: hand edits to a generated work, and its Addon's pending changes.
//!
//! A preview may render, but it stores nothing.

use std::sync::Arc;

use kube::core::SelectorExt;
use pennant_api::{
    Problem, Reason,
    addon::AddonTemplate,
    options::{Options, Patch},
};
use pennant_manifest::{
    diff::{self, Author, Diff, Growth, ObjectDiff, Versions},
    object_ref::ObjectRef,
    secret_fields::SecretFields,
};
use pennant_render::{
    Context, Facts, Inputs, Object, SourceOutput,
    layers::{self, Origin},
    problem,
};
use serde_json::{Value, json};

use super::{
    agent_access::AgentAccess, context::AddonContext, generate, history_store::HistoryStore,
    release, stored_render::RenderSecret,
};
use crate::{
    model::{ReleaseState, RenderAnnotations},
    work_spec::Spec,
};

struct PreviewedWork<'a> {
    ctx: &'a AddonContext,
    name: &'a str,
    facts: Arc<Facts>,
    provenance: RenderAnnotations,
    spec: Arc<Spec>,
    is_intact: bool,
    release: ReleaseState,
}

/// Returns the hand edits to a generated work.
pub async fn hand_edits(
    ctx: &AddonContext,
    cluster: &str,
    name: &str,
) -> Result<Vec<ObjectDiff>, Problem> {
    match PreviewedWork::find(ctx, cluster, name) {
        Some(previewed) => Ok(previewed.edits().await?.1),
        None => Ok(Vec::new()),
    }
}

/// Returns an empty diff for a hand-written work.
pub async fn preview(ctx: &AddonContext, cluster: &str, name: &str) -> Diff {
    let mut diff = Diff::default();
    let Some(previewed) = PreviewedWork::find(ctx, cluster, name) else {
        return diff;
    };
    let mut base = None;
    if !previewed.is_intact {
        match previewed.edits().await {
            Ok((generated, edits)) => (base, diff.work_edits) = (Some(generated), edits),
            Err(error) => diff.errors.push(format!(
                "the work was edited by hand, and the edits cannot be told: {error}"
            )),
        }
    }
    if let Err(error) = previewed.add_pending_changes(base, &mut diff).await {
        diff.notes.push(format!(
            "What the Addon would change cannot be shown: {error}"
        ));
    }
    diff
}

impl<'a> PreviewedWork<'a> {
    fn find(ctx: &'a AddonContext, cluster: &str, name: &'a str) -> Option<Self> {
        let entry = ctx.cache.entry(cluster)?;
        let state = entry.state.lock();
        let work = state.works.get(name).filter(|work| !work.meta.deleting)?;
        Some(Self {
            ctx,
            name,
            facts: state.live_managed()?.facts.clone(),
            provenance: work.provenance.clone()?,
            spec: work.spec.clone(),
            is_intact: work.is_intact(),
            release: ReleaseState::of(work),
        })
    }

    /// Returns the objects that the Addon generated, and the hand edits made since.
    async fn edits(&self) -> Result<(Vec<Value>, Vec<ObjectDiff>), Problem> {
        let revision = &self.provenance.revision;
        let template = self.ctx.renderer.revision(self.name, revision).await?;
        let (generated, edited) = (self.generated(&template).await?, self.objects().await?);
        // The work's manifests have these edits already, so a patch must not repeat them.
        let mut edits = diff::lists(&generated, &edited, Some(Growth::Replace));

        let own = self.options().patches;
        let is_own = |patch: &Patch| {
            own.iter()
                .any(|own| (&own.target, &own.patch) == (&patch.target, &patch.patch))
        };
        edits.retain(|edit| edit.patches.is_empty() || !edit.patches.iter().all(is_own));
        let in_spec = self.diff_options(generate::options(&template), self.options());
        edits.extend(in_spec.map(|edit| edit.unkeepable("a patch changes only manifests")));
        Ok((generated, edits))
    }

    /// Prefers the stored render, since rendering a chart again would change generated values.
    async fn generated(&self, template: &AddonTemplate) -> Result<Vec<Value>, Problem> {
        if let Some(stored) = RenderSecret::open(self.ctx, &self.provenance.inputs)
            .await?
            .stored
        {
            return Ok(values(
                &stored.manifests.objects(self.ctx, &self.facts.name).await?,
            ));
        }
        let renderer = &self.ctx.renderer;
        match renderer.inputs(self.name, template, &self.facts).await? {
            Some(inputs) if self.was_made_from(&inputs).await? => self.render(&inputs, false).await,
            _ => Err(Problem::clipped(
                Reason::Changed,
                "the cluster's values have changed since it was generated",
            )),
        }
    }

    /// With `next`, a chart is rendered as the revision that would follow the work's.
    async fn render(&self, inputs: &Inputs<'_>, next: bool) -> Result<Vec<Value>, Problem> {
        let (renderer, access) = (&self.ctx.renderer, AgentAccess::new(self.ctx, inputs));
        let rendered = match renderer.render(inputs, &access.agent).await? {
            SourceOutput::Rendered(rendered) => rendered,
            SourceOutput::Chart(chart) => {
                let first = inputs.release(chart, 1);
                let last = match self.spec.release.clone() {
                    Some(last) => Some(last),
                    None => release::unnamed(self.ctx, inputs, &self.provenance, &first).await?,
                };
                let revision = match next {
                    true => self.release.next_revision(last.as_ref(), &first),
                    false => last.map(|it| it.revision),
                };
                let stored = RenderSecret::open(self.ctx, &self.provenance.inputs)
                    .await?
                    .stored;
                let context = Context {
                    release: inputs.release(chart, revision.unwrap_or(1)),
                    capabilities: renderer
                        .capabilities(inputs, &access.agent)
                        .await?
                        .ok_or_else(problem::no_apis)?,
                    crds: stored
                        .and_then(|it| it.basis)
                        .map(|it| it.crds)
                        .unwrap_or_default(),
                };
                let mut chart = renderer.chart(inputs, chart, access.lookups()).await?;
                chart.render(&context).await?
            }
        };
        Ok(values(&rendered.objects))
    }

    fn options(&self) -> Options {
        serde_json::from_slice(&self.spec.options).unwrap_or_default()
    }

    /// Diffs two sets of options. It skips patches and the release, which no Addon's spec has.
    fn diff_options(&self, before: Options, after: Options) -> Option<ObjectDiff> {
        let work = ObjectRef {
            group: "pennant.dev".to_owned(),
            kind: "ManifestWork".to_owned(),
            namespace: self.facts.name.clone(),
            name: self.name.to_owned(),
        };
        let [before, after] = [before, after].map(|mut options| {
            (options.patches, options.release) = (Vec::new(), None);
            json!({"spec": options})
        });
        Versions::new(work, &before, &after, &SecretFields::default()).diff(|_| Author::default())
    }

    /// Adds the Addon's pending changes. `base` has the generated objects of an edited work.
    async fn add_pending_changes(
        &self,
        base: Option<Vec<Value>>,
        diff: &mut Diff,
    ) -> Result<(), Problem> {
        let addon = self.ctx.cache.addon(self.name);
        let spec = addon.as_ref().and_then(|addon| addon.spec.as_deref());
        let Some((spec, Some(selector))) = spec.map(|it| (it, &it.cluster_selector)) else {
            return Ok(());
        };
        let next =
            if layers::selector(selector, "spec.clusterSelector")?.matches(&self.facts.labels) {
                let (renderer, template) = (
                    &self.ctx.renderer,
                    self.resolved(&spec.addon_template).await?,
                );
                let Some(inputs) = renderer.inputs(self.name, &template, &self.facts).await? else {
                    return Ok(());
                };
                // An edited work's options may be hand edits, which `work_edits` shows already.
                if self.is_intact {
                    let change = self.diff_options(self.options(), generate::options(&template));
                    diff.waiting_in_addon.extend(change);
                }
                if self.was_made_from(&inputs).await? {
                    return Ok(());
                }
                self.render(&inputs, true).await?
            } else {
                diff.notes
                    .push("The Addon no longer selects this cluster.".to_owned());
                Vec::new()
            };
        let base = match base {
            Some(base) => base,
            None => self.objects().await?,
        };
        diff.waiting_in_addon
            .extend(diff::lists(&base, &next, None));
        Ok(())
    }

    /// Returns the revision that the hub has made of a template with a source to fetch.
    async fn resolved(&self, template: &AddonTemplate) -> Result<AddonTemplate, Problem> {
        if template.needs_resolving() {
            let store = HistoryStore::open(self.ctx, self.name).await?;
            if store.has_revision_of(template) {
                return self
                    .ctx
                    .renderer
                    .revision(self.name, store.history.latest())
                    .await;
            }
        }
        Ok(template.clone())
    }

    /// Ignores the cluster's APIs for a chart, since a change to them causes no new render.
    async fn was_made_from(&self, inputs: &Inputs<'_>) -> Result<bool, Problem> {
        let store = HistoryStore::open(self.ctx, self.name).await?;
        let fresh = RenderAnnotations::of(store.key(), "", inputs, inputs.digest());
        let is_chart = matches!(inputs.choice.origin, Origin::Chart(_));
        Ok(fresh.inputs == self.provenance.inputs
            && (is_chart || fresh.capabilities == self.provenance.capabilities))
    }

    async fn objects(&self) -> Result<Vec<Value>, Problem> {
        self.ctx
            .content_cache
            .objects(&self.facts.name, &self.spec)
            .await
    }
}

fn values(objects: &[Object]) -> Vec<Value> {
    objects.iter().map(Object::value).collect()
}
