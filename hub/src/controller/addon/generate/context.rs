//! What a chart is told of its release: install or upgrade, the revision, and the cluster's APIs.

use pennant_api::{
    Problem,
    addon::Helm,
    options::{HelmRelease, Tool},
};
use pennant_render::{Capabilities, Context};

use super::ClusterRender;
use crate::controller::addon::{
    release,
    stored_render::{RenderBasis, StoredRender},
};

impl ClusterRender<'_> {
    /// Returns the context that `render` was made for. Unknown parts default to current values.
    pub(super) fn context_of(
        &self,
        chart: &Helm,
        render: &StoredRender,
        now: &Capabilities,
    ) -> Context {
        let basis = render
            .basis
            .clone()
            .unwrap_or_else(|| RenderBasis::new(now.clone(), &[]));
        Context {
            release: render
                .release
                .clone()
                .unwrap_or_else(|| self.inputs.release(chart, 1)),
            capabilities: basis.capabilities,
            crds: basis.crds,
        }
    }

    pub(super) async fn next_context(
        &self,
        chart: &Helm,
        last: Option<&StoredRender>,
        capabilities: Capabilities,
    ) -> Result<Context, Problem> {
        let mut release = self.inputs.release(chart, 1);
        release.revision = self.next_revision(last, &release).await?;
        let crds = match last.filter(|_| release.is_upgrade()) {
            Some(StoredRender {
                basis: Some(basis), ..
            }) => basis.crds.clone(),
            Some(last) => match self.objects(&last.manifests).await {
                Err(error) if error.is_waiting() => return Err(error),
                objects => {
                    RenderBasis::new(Capabilities::default(), &objects.unwrap_or_default()).crds
                }
            },
            None => Default::default(),
        };
        Ok(Context {
            release,
            capabilities,
            crds,
        })
    }

    async fn next_revision(
        &self,
        last: Option<&StoredRender>,
        wanted: &HelmRelease,
    ) -> Result<i64, Problem> {
        let mut own = None;
        if let Some(work) = self.work {
            let last = match last
                .and_then(|it| it.release.clone())
                .or(work.spec.release.clone())
            {
                Some(last) => Some(last),
                None => release::unnamed(self.ctx, self.inputs, &work.provenance, wanted).await?,
            };
            own = work.release.next_revision(last.as_ref(), wanted);
        }
        if let Some(revision) =
            own.or_else(|| release::inherited_revision(self.ctx, self.inputs, wanted))
        {
            return Ok(revision);
        }
        let under_helm = match self.inputs.addon_template.work.adopt {
            Some(Tool::Helm) => self.access.agent.helm_revision(wanted).await?,
            Some(Tool::Ocm) | None => None,
        };
        Ok(under_helm.map_or(1, |revision| revision.max(0).saturating_add(1)))
    }
}
