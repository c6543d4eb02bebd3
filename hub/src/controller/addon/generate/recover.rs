//! Stores a chart's deleted content again, byte for byte, so that no generated value changes.

use pennant_api::{Problem, Reason, addon::Helm};
use pennant_render::{
    Context,
    pack::{self, Manifest, Sorted},
};

use super::ClusterRender;
use crate::{controller::addon::stored_render::Manifests, model::ReleaseState};

/// How many splits to try, as version 0.1.0 packed generated Secrets apart, after the others.
const GENERATED_SECRETS: usize = 64;

impl<'a> ClusterRender<'a> {
    /// Returns whether all the content exists afterwards. Fails instead if content stays lost and
    /// the cluster may be running with generated values that a new render would replace.
    pub(super) async fn recover(
        &'a self,
        chart: &'a Helm,
        manifests: &Manifests,
        context: &Context,
    ) -> Result<bool, Problem> {
        let (store, refs) = (&self.ctx.content_store, manifests.refs());
        if store.keep(&refs, self.skip_cache).await? {
            return Ok(true);
        }
        tracing::warn!(
            cluster = self.inputs.facts.name,
            "stored content is gone; rebuilding it"
        );
        // Most charts render the same bytes again, so the agent's copy is not needed.
        let rendered = self.render_alone(chart, context).await;
        if let Some(rendered) = rendered.as_ref().ok().filter(|it| !it.is_random) {
            self.store_for_cluster(&self.pack_and_store(&rendered.objects).await?)
                .await?;
            if store.keep(&refs, true).await? {
                return Ok(true);
            }
        }
        let bundle = self.access.agent.bundle().await?;
        let is_installed = (self.work).is_some_and(|it| it.release == ReleaseState::Installed);
        if bundle.is_empty() && is_installed && rendered?.is_random {
            return Err(Problem::clipped(
                Reason::GeneratedValuesLost,
                "the chart's generated values are lost on the hub and at the agent, so its objects \
                 stay as they are; a change to the chart or to its values makes new ones",
            ));
        }
        let stored = bundle
            .iter()
            .skip(manifests.inline.len())
            .map(|json| Manifest {
                place: String::new(),
                object: serde_json::from_str(json.get()).unwrap_or_default(),
            });
        // Packing is deterministic, so the same objects get the same content digests.
        let Ok(sorted) = tokio::task::block_in_place(|| Sorted::new(stored, 0)) else {
            return Ok(false);
        };
        let keyed = |secrets| pack::keyed(secrets, &self.owner(), &self.generator.key);
        let splits = (0..=sorted.secrets.len())
            .rev()
            .take(GENERATED_SECRETS)
            .map(|at| {
                let (given, generated) = sorted.secrets.split_at(at);
                keyed(given).into_iter().chain(keyed(generated)).collect()
            });
        let mut lacking = refs;
        for contents in [pack::plain(&sorted.large)].into_iter().chain(splits) {
            for content in contents {
                if let Some(at) = lacking.iter().position(|it| *it == content.address) {
                    store.store(&content, true).await?;
                    lacking.swap_remove(at);
                }
            }
            if lacking.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
