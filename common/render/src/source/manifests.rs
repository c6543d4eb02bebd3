//! Renders a source of `manifests` and `contentRefs`, whose objects are taken literally.

use pennant_api::{Problem, Reason, work::Workload};
use pennant_manifest::manifest;

use super::Sources;
use crate::{Inputs, Rendered, object::Collector, placeholder::Vocabulary, redact::ControlRenders};

impl Sources {
    pub async fn manifests(
        &self,
        inputs: &Inputs<'_>,
        workload: &Workload,
    ) -> Result<Rendered, Problem> {
        let _permit = self.manifest_renders.acquire().await;
        let (mut collector, mut inline) = (Collector::new(inputs)?, Vec::new());
        for manifest in workload.manifests.iter().flatten() {
            manifest::flatten(manifest.clone(), &mut inline);
        }
        inline.into_iter().try_for_each(|it| collector.push(it))?;
        for reference in workload.content_refs.iter().flatten() {
            let address = reference
                .digest
                .parse()
                .map_err(|error| Problem::clipped(Reason::ContentUnavailable, error))?;
            let content = self.store.content(inputs.addon, address).await?;
            tokio::task::block_in_place(|| {
                content.objects().try_for_each(|it| collector.push(it?))
            })?;
        }
        Rendered::new(
            inputs,
            &collector.finish()?,
            &ControlRenders::default(),
            &Vocabulary::default(),
        )
    }
}
