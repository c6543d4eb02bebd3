//! Finds the template that would become an Addon's revision, and fetches what that takes.

use std::sync::Arc;

use pennant_api::{
    Problem,
    addon::{AddonTemplate, Source},
};
use pennant_runtime::request::plan::Push;

use super::{
    context::{PlanContext, proposed},
    trust,
};
use crate::{
    controller::addon::{
        history_store::HistoryStore,
        sources::{Resolver, team},
    },
    model::Addon,
};

pub fn follows(template: &AddonTemplate, push: &Push) -> bool {
    let mut sources = template.sources().filter_map(|(_, it)| it.git.as_ref());
    sources.any(|git| {
        let is_default = git.reference == Default::default();
        git.url == push.url && (is_default || git.reference.branch.as_ref() == Some(&push.branch))
    })
}

/// Whether a plan may use the credentials that a source names.
pub fn may_fetch(ctx: &PlanContext<'_>, source: &Source) -> bool {
    let addons = ctx.hub.cache.addons();
    let applied = addons
        .iter()
        .filter_map(|(it, _)| Some(&it.spec.as_ref()?.addon_template));
    trust::may_fetch(source, applied)
}

/// Returns `None` if the plan may not fetch the source.
pub async fn resolve(
    ctx: &PlanContext<'_>,
    addon: &Addon,
    template: &AddonTemplate,
    store: &HistoryStore,
) -> Result<Option<AddonTemplate>, Problem> {
    if !template.needs_resolving() {
        return Ok(Some(template.clone()));
    }
    let (hub, history) = (ctx.hub, &store.history);
    let addon_of = |name: &str| proposed(ctx, name).ok()?.map(Arc::new);
    let confined = team::confine(hub, template, |name| ctx.team(name), addon_of).await?;
    // What the hub would fetch anyway is no part of the plan.
    if store.has_revision_of(template) && !ctx.pushes.iter().any(|it| follows(template, it)) {
        let mut revision = hub.renderer.revision(&addon.name, history.latest()).await?;
        revision.work.executor = confined.work.executor;
        return Ok(Some(revision));
    }
    if template
        .sources()
        .any(|(_, it)| it.needs_resolving() && !may_fetch(ctx, it))
    {
        return Ok(None);
    }
    let resolver = Resolver::new(hub.clone(), &addon.name, store.key(), history);
    let (resolution, contents) = resolver
        .dry_run(&confined, &addon.approve, ctx.pushes.to_vec())
        .await?;
    ctx.renderer.set_fetched(contents);
    Ok(Some(resolution.template))
}
