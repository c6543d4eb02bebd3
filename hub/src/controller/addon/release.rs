//! Finds the Helm release that a chart's render upgrades, when the work's spec names none.

use pennant_api::{Problem, addon::AddonTemplate, options::HelmRelease};
use pennant_render::{
    Facts, Inputs,
    layers::{self, Origin},
};

use super::context::AddonContext;
use crate::{
    model::{ReleaseState, RenderAnnotations, Work},
    work_spec::Source,
};

/// Returns the next revision of a release that another Addon installed, as before a rename, or that
/// the agent still runs for a work that the hub has lost.
pub fn inherited_revision(
    ctx: &AddonContext,
    inputs: &Inputs<'_>,
    wanted: &HelmRelease,
) -> Option<i64> {
    let entry = ctx.cache.entry(&inputs.facts.name)?;
    let others: Vec<(String, Option<HelmRelease>)> = {
        let cluster = entry.state.lock();
        let orphans = &cluster.live_managed()?.status.orphaned_works;
        if orphans.iter().any(|it| it == inputs.addon) {
            return ReleaseState::Installed.next_revision(Some(wanted), wanted);
        }
        let stays = |work: &Work| !work.meta.deleting && !matches!(work.spec.source, Source::Empty);
        let installed = (cluster.works.iter())
            .filter(|(name, work)| {
                *name != inputs.addon && work.provenance.is_some() && stays(work)
            })
            .filter(|(_, work)| ReleaseState::of(work) == ReleaseState::Installed);
        installed
            .map(|(name, work)| (name.clone(), work.spec.release.clone()))
            .collect()
    };
    let releases = others.into_iter().filter_map(|(name, release)| {
        release.or_else(|| {
            declared(
                &name,
                &ctx.cache.addon(&name)?.spec.as_ref()?.addon_template,
                inputs.facts,
            )
        })
    });
    releases
        .filter_map(|it| ReleaseState::Installed.next_revision(Some(&it), wanted))
        .max()
}

/// Finds the release of a generated work whose spec names none, because an older hub wrote the work
/// or because its source is not a chart.
pub async fn unnamed(
    ctx: &AddonContext,
    inputs: &Inputs<'_>,
    provenance: &RenderAnnotations,
    wanted: &HelmRelease,
) -> Result<Option<HelmRelease>, Problem> {
    match ctx
        .renderer
        .revision(inputs.addon, &provenance.revision)
        .await
    {
        Ok(template) => Ok(declared(inputs.addon, &template, inputs.facts)),
        Err(error) if error.is_waiting() => Err(error),
        // Assume that the release exists. If not, the agent reports nothing to upgrade.
        Err(_) => Ok(Some(wanted.clone())),
    }
}

/// The release that an Addon's spec names for a cluster.
fn declared(addon: &str, template: &AddonTemplate, facts: &Facts) -> Option<HelmRelease> {
    match layers::choose(template, &facts.labels).ok()??.origin {
        Origin::Chart(chart) => Some(layers::release(addon, template, chart, 1)),
        Origin::Literal(_) | Origin::Template(_) | Origin::Agent(_) | Origin::Unresolved => None,
    }
}
