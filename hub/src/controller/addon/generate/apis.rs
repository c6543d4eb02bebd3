//! Updates a stored render for a change in the cluster's APIs, and keeps its generated values.

use pennant_api::{Problem, addon::Helm};
use pennant_render::{Capabilities, Context, MergeOutcome};

use super::ClusterRender;
use crate::controller::addon::stored_render::{RenderBasis, StoredRender};

impl<'a> ClusterRender<'a> {
    pub(super) async fn apply_api_changes(
        &'a self,
        chart: &'a Helm,
        mut render: StoredRender,
        now: Capabilities,
    ) -> Result<StoredRender, Problem> {
        if render.basis.is_none() {
            render.basis = Some(RenderBasis::new(
                now,
                &self.objects(&render.manifests).await?,
            ));
            return Ok(render);
        }
        let from = self.context_of(chart, &render, &now);
        let to = Context {
            capabilities: now,
            ..from.clone()
        };
        render.basis = Some(RenderBasis {
            capabilities: to.capabilities.clone(),
            crds: to.crds.clone(),
        });
        let change = (self.digest, [from.with_crds_of(&to), to]);
        let (_, [from, to]) = &change;
        if from == to || self.generator.noop_changes.has(&change) {
            return Ok(render);
        }
        let objects = self.objects(&render.manifests).await?;
        let mut chart = self.open(chart, self.access.lookups()).await?;
        let (outcome, looked_up) = (
            chart.merge_into(&objects, Some(from), to).await?,
            chart.looked_up(),
        );
        drop(chart);
        match outcome {
            MergeOutcome::Unchanged if looked_up => {}
            MergeOutcome::Unchanged => self.generator.noop_changes.insert(change, ()),
            MergeOutcome::Changed(objects) => {
                render.manifests = self
                    .store_for_cluster(&self.pack_and_store(&objects).await?)
                    .await?;
                render.basis = Some(RenderBasis::new(to.capabilities.clone(), &objects));
            }
            MergeOutcome::Conflict => {
                let warning = format!(
                    "{}: what its new APIs change waits for the next revision, since it would add or drop a generated value",
                    self.inputs.facts.name
                );
                render.warnings.retain(|it| *it != warning);
                render.warnings.push(warning);
            }
        }
        Ok(render)
    }
}
