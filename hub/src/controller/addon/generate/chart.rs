//! Renders a chart only when Helm would: for a new chart or new values. Otherwise a cluster keeps
//! its stored render, which is updated only for changes in the cluster's APIs.

use std::{pin::pin, sync::Arc, time::Duration};

use k8s_openapi::ByteString;
use pennant_api::{Problem, Reason, addon::Helm, digest::Digest};
use pennant_render::{
    Capabilities, ChartRender, Context, MergeOutcome, Rendered, agent::Lookups, layers::Origin,
    problem,
};

use super::{ClusterRender, Generator, PackedChart};
use crate::{
    controller::addon::{
        rollout::GeneratedWork,
        stored_render::{Manifests, RenderBasis, RenderSecret, StoredRender},
    },
    model::{ReleaseState, RenderAnnotations},
};

/// How long a chart's download may take before the status mentions it.
const QUIET_FETCH: Duration = Duration::from_secs(1);

/// A render whose generated values the next one takes over.
#[derive(Clone, Copy)]
enum EarlierRender<'r> {
    /// The cluster's current render, which has the same chart and values.
    OtherPatches(&'r StoredRender),
    /// The cluster's last render with these same inputs, as in `helm rollback`.
    SameInputs(&'r StoredRender),
}

/// Shows in the status what a cluster's render waits for, until the notice is dropped.
struct WaitNotice<'a>(&'a Generator, &'a str);

impl<'a> WaitNotice<'a> {
    fn new(generator: &'a Generator, cluster: &'a str, text: String) -> Self {
        generator.notices.lock().insert(cluster.to_owned(), text);
        generator.wake.notify_one();
        Self(generator, cluster)
    }
}

impl Drop for WaitNotice<'_> {
    fn drop(&mut self) {
        self.0.notices.lock().remove(self.1);
    }
}

/// Returns a work's render: from its spec if nobody has edited that, or else from `stored`.
fn current_render(work: &GeneratedWork, stored: Option<StoredRender>) -> Option<StoredRender> {
    let is_pristine = work.is_intact() && !work.provenance.is_emptied();
    match (Manifests::of(&work.spec).filter(|_| is_pristine), stored) {
        // The stored render includes a change of APIs that the work has yet to get.
        (_, Some(stored))
            if stored.basis.is_some() && stored.capabilities != work.provenance.capabilities =>
        {
            Some(stored)
        }
        (Some(manifests), stored) => Some(StoredRender {
            manifests,
            capabilities: work.provenance.capabilities.clone(),
            release: work.spec.release.clone(),
            chart: work.provenance.source.clone().and_then(|it| it.chart),
            ..stored.unwrap_or_default()
        }),
        (None, stored) => stored,
    }
}

impl<'a> ClusterRender<'a> {
    pub(super) async fn chart(&'a self, chart: &'a Helm) -> Result<StoredRender, Problem> {
        let _permit = self.generator.limit.acquire().await;
        let (renderer, agent) = (&self.ctx.renderer, &self.access.agent);
        let capabilities = renderer.capabilities(self.inputs, agent).await?;
        let capabilities = capabilities.ok_or_else(problem::no_apis)?;
        let secret = RenderSecret::open(self.ctx, &self.provenance.inputs).await?;
        let last = match self.work {
            Some(work) if work.provenance.last_inputs() == self.provenance.inputs => {
                current_render(work, secret.stored.clone())
            }
            Some(work) => current_render(
                work,
                RenderSecret::open(self.ctx, work.provenance.last_inputs())
                    .await?
                    .stored,
            ),
            None => None,
        };
        let values =
            Digest::keyed(&self.generator.key, &self.inputs.values_digest(chart).0).to_string();
        let mut render = match last {
            Some(last) if self.work.is_some_and(|work| self.has_inputs(work)) => {
                self.reuse_render(chart, last, capabilities).await?
            }
            last => {
                let context = self
                    .next_context(chart, last.as_ref(), capabilities)
                    .await?;
                let has_same_values = match &last {
                    Some(last) if last.values.is_empty() => {
                        Box::pin(self.had_values(chart)).await?
                    }
                    Some(last) => last.values == values,
                    None => false,
                };
                let same_values =
                    (last.as_ref().filter(|_| has_same_values)).map(EarlierRender::OtherPatches);
                let earlier = same_values.or(secret.stored.as_ref().map(EarlierRender::SameInputs));
                self.render(chart, &context, earlier).await?
            }
        };
        (render.capabilities, render.values) = (self.provenance.capabilities.clone(), values);
        render.key = Some(ByteString(self.generator.key.clone()));
        secret
            .save(self.ctx, &self.generator.addon, &render)
            .await?;
        Ok(render)
    }

    /// Whether the work was rendered from this chart and these values. Its revision tells, once the
    /// stored render that recorded them is lost.
    async fn had_values(&self, chart: &Helm) -> Result<bool, Problem> {
        let Some(GeneratedWork { provenance, .. }) = self.work else {
            return Ok(false);
        };
        let (renderer, addon) = (&self.ctx.renderer, &self.generator.addon);
        let reading = async {
            let template = renderer.revision(addon, &provenance.revision).await?;
            let inputs = renderer.inputs(addon, &template, self.inputs.facts).await?;
            Ok::<_, Problem>(inputs.is_some_and(|then| {
                let rendered = RenderAnnotations::of(&self.generator.key, "", &then, then.digest());
                rendered.inputs == provenance.last_inputs()
                    && matches!(then.choice.origin, Origin::Chart(old)
                        if then.values_digest(old) == self.inputs.values_digest(chart))
            }))
        };
        match reading.await {
            Err(error) if error.reason != Reason::HubUnavailable => Ok(false),
            other => other,
        }
    }

    /// Whether the cluster runs the chart with these inputs.
    fn has_inputs(&self, work: &GeneratedWork) -> bool {
        match work.release {
            ReleaseState::Missing => false,
            ReleaseState::Pending => work.provenance.inputs == self.provenance.inputs,
            ReleaseState::Installed => work.provenance.last_inputs() == self.provenance.inputs,
        }
    }

    async fn reuse_render(
        &'a self,
        chart: &'a Helm,
        last: StoredRender,
        capabilities: Capabilities,
    ) -> Result<StoredRender, Problem> {
        let context = self.context_of(chart, &last, &capabilities);
        if self.recover(chart, &last.manifests, &context).await? {
            return self.apply_api_changes(chart, last, capabilities).await;
        }
        // The agent never got the lost render, so nothing depends on its generated values.
        let context = Context {
            capabilities,
            ..context
        };
        self.render(chart, &context, None).await
    }

    pub(super) async fn open(
        &'a self,
        chart: &'a Helm,
        lookups: Lookups<'a>,
    ) -> Result<ChartRender<'a>, Problem> {
        let mut fetching = pin!(self.ctx.renderer.chart(self.inputs, chart, lookups));
        if let Ok(fetched) = tokio::time::timeout(QUIET_FETCH, &mut fetching).await {
            return fetched;
        }
        let from = chart.repo.as_deref().unwrap_or("stored content");
        let text = format!("waiting for the chart {} from {from}", chart.chart);
        let _notice = WaitNotice::new(self.generator, &self.inputs.facts.name, text);
        fetching.await
    }

    /// Renders for this cluster alone, with its lookups answered.
    pub(super) async fn render_alone(
        &'a self,
        chart: &'a Helm,
        context: &Context,
    ) -> Result<Rendered, Problem> {
        let mut chart = self.open(chart, self.access.lookups()).await?;
        chart.render(context).await
    }

    async fn render(
        &'a self,
        chart: &'a Helm,
        context: &Context,
        earlier: Option<EarlierRender<'_>>,
    ) -> Result<StoredRender, Problem> {
        let mut private = None;
        let for_all = async {
            match self.render_anywhere(chart, context, false).await {
                Ok(rendered) if !rendered.is_private() => {
                    return Ok(Some(Arc::new(self.pack_chart(rendered, context).await?)));
                }
                Ok(rendered) => private = Some(rendered),
                Err(error) if error.reason == Reason::LooksUp => {}
                Err(error) => return Err(error),
            }
            Ok(None)
        };
        let key = self.shared_key(context.clone());
        let packed = match self.generator.charts.get_or(key, Box::pin(for_all)).await? {
            Some(shared) => shared,
            None => {
                let mut rendered = match private {
                    Some(rendered) => rendered,
                    None => self.render_anywhere(chart, context, true).await?,
                };
                if let Some(earlier) = earlier.filter(|_| rendered.is_random) {
                    self.reuse_generated_values(chart, earlier, context, &mut rendered)
                        .await?;
                }
                Arc::new(self.pack_chart(rendered, context).await?)
            }
        };
        Ok(StoredRender {
            manifests: self.store_for_cluster(&packed.packed).await?,
            release: Some(context.release.clone()),
            chart: packed.chart.clone(),
            basis: Some(packed.basis.clone()),
            warnings: packed.warnings.clone(),
            ..StoredRender::default()
        })
    }

    async fn pack_chart(
        &self,
        rendered: Rendered,
        context: &Context,
    ) -> Result<PackedChart, Problem> {
        Ok(PackedChart {
            packed: self.pack_and_store(&rendered.objects).await?,
            basis: RenderBasis::new(context.capabilities.clone(), &rendered.objects),
            chart: rendered.chart,
            warnings: rendered.warnings,
        })
    }

    /// Gives `rendered` the generated values of `earlier`, if those are stored and still fit.
    async fn reuse_generated_values(
        &'a self,
        chart: &'a Helm,
        earlier: EarlierRender<'_>,
        to: &Context,
        rendered: &mut Rendered,
    ) -> Result<(), Problem> {
        let (manifests, from) = match earlier {
            EarlierRender::OtherPatches(last) => (&last.manifests, None),
            // The objects that the chart looked up for the old render may have changed since.
            EarlierRender::SameInputs(_) if rendered.looked_up => return Ok(()),
            EarlierRender::SameInputs(old) => (
                &old.manifests,
                Some(self.context_of(chart, old, &to.capabilities)),
            ),
        };
        let store = &self.ctx.content_store;
        let is_stored = match earlier {
            // The cluster runs with these values, and a patch must not replace them.
            EarlierRender::OtherPatches(_) => Box::pin(self.recover(chart, manifests, to)).await?,
            EarlierRender::SameInputs(_) => store.keep(&manifests.refs(), false).await?,
        };
        if !is_stored {
            return Ok(());
        }
        let objects = self.objects(manifests).await?;
        let mut chart = self.open(chart, self.access.lookups()).await?;
        match chart.merge_into(&objects, from.as_ref(), to).await? {
            MergeOutcome::Unchanged => rendered.objects = objects,
            MergeOutcome::Changed(objects) => rendered.objects = objects,
            MergeOutcome::Conflict => rendered.warnings.push(format!(
                "{}: its generated values are made anew, since the earlier ones no longer fit its objects",
                self.inputs.facts.name
            )),
        }
        Ok(())
    }
}
