//! Moves a work's small objects from stored content into its spec, where people can edit them.

use pennant_api::{Problem, Reason, work::WorkSpec};
use pennant_render::{Object, pack};

use super::{Generator, PreparedSpec, sort};
use crate::controller::addon::{rollout::GeneratedWork, stored_render::Manifests};

impl Generator {
    /// Returns the spec that the same render would have had in a small fleet, or `None` if that has
    /// nothing inline either. The objects stay the same, so the agent rewrites none.
    pub async fn inline(
        &self,
        cluster: &str,
        work: &GeneratedWork,
    ) -> Result<Option<PreparedSpec>, Problem> {
        let Some(mut open) = Manifests::of(&work.spec) else {
            return Ok(None);
        };
        let secrets = std::mem::take(&mut open.secrets);
        let objects = open.objects(&self.ctx, cluster).await?;
        let sorted = sort(
            objects.iter().map(Object::value),
            pack::GENERATED_INLINE_BYTES,
        )?;
        if sorted.inline.is_empty() {
            return Ok(None);
        }
        let mut refs = Vec::new();
        for content in pack::plain(&sorted.large) {
            refs.push(self.ctx.content_store.store(&content, false).await?);
        }
        let options = serde_json::from_slice(&work.spec.options);
        Ok(Some(PreparedSpec {
            spec: WorkSpec {
                workload: pack::workload(sorted.inline, [refs, secrets].concat()),
                options: options.map_err(|error| Problem::clipped(Reason::InvalidSpec, error))?,
            },
            instance: work.instance.clone(),
            provenance: work.provenance.clone(),
            warnings: Vec::new(),
        }))
    }
}
