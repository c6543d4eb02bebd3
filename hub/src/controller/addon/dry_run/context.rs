//! The fleet as it would be after a plan, which all the steps of one plan share.

use std::{collections::BTreeMap, sync::Arc};

use pennant_api::{Problem, Reason, addon::AddonSpec, cluster::ManagedCluster, team::TeamSpec};
use pennant_render::{Facts, Renderer};
use pennant_runtime::request::plan::Push;
use serde::Deserialize;
use serde_json::{Value, json};

use super::resources::Resource;
use crate::{controller::addon::context::AddonContext, model::Addon};

pub struct PlanContext<'a> {
    pub hub: &'a Arc<AddonContext>,
    pub pushes: &'a [Push],
    /// Every render of the plan uses this one, and none the hub's.
    pub renderer: Renderer,
    /// The Addons that the plan lists or deletes, by name.
    pub addons: BTreeMap<String, &'a Resource>,
    /// The clusters whose facts the plan changes. A deleted one has none.
    pub clusters: BTreeMap<String, Option<Arc<Facts>>>,
    /// The Teams that the plan changes. A deleted one has no spec.
    pub teams: BTreeMap<String, Option<Arc<TeamSpec>>>,
    /// A cluster whose APIs stand in for those of clusters that have reported none.
    pub example: Option<Arc<Facts>>,
}

impl<'a> PlanContext<'a> {
    pub fn new(
        hub: &'a Arc<AddonContext>,
        renderer: Renderer,
        resources: &'a [Resource],
        pushes: &'a [Push],
    ) -> Self {
        let of_kind = |kind: &'static str| resources.iter().filter(move |it| it.key.kind == kind);
        let facts = |object: &Option<Value>| {
            let it = ManagedCluster::deserialize(object.as_ref()?).ok()?;
            Some(Facts::of(
                &it.metadata,
                &it.spec,
                &it.status.unwrap_or_default(),
            ))
        };
        let team = |object: &Option<Value>| {
            TeamSpec::deserialize(&object.as_ref()?["spec"])
                .ok()
                .map(Arc::new)
        };
        let changed = of_kind("ManagedCluster").filter_map(|it| {
            let after = facts(&it.after);
            (json!(facts(&it.before)) != json!(after))
                .then(|| (it.key.name.clone(), after.map(Arc::new)))
        });
        let mut known = hub
            .cache
            .entries()
            .into_iter()
            .filter_map(|it| Some(it.state.lock().live_managed()?.facts.clone()));
        Self {
            hub,
            pushes,
            renderer,
            addons: of_kind("Addon")
                .map(|it| (it.key.name.clone(), it))
                .collect(),
            clusters: changed.collect(),
            teams: (of_kind("Team").filter(|it| it.change().is_some()))
                .map(|it| (it.key.name.clone(), team(&it.after)))
                .collect(),
            example: known.find(|it| it.apis.is_some()),
        }
    }

    /// Returns the Team as it would be.
    pub fn team(&self, name: &str) -> Option<Arc<TeamSpec>> {
        (self.teams.get(name).cloned()).unwrap_or_else(|| self.hub.cache.team(name))
    }

    /// Returns the cluster's facts as they are now.
    pub fn current_facts(&self, cluster: &str) -> Option<Arc<Facts>> {
        let entry = self.hub.cache.entry(cluster)?;
        let state = entry.state.lock();
        Some(state.live_managed()?.facts.clone())
    }

    /// Returns the cluster's facts as they would be.
    pub fn facts(&self, cluster: &str) -> Option<Arc<Facts>> {
        self.clusters
            .get(cluster)
            .cloned()
            .unwrap_or_else(|| self.current_facts(cluster))
    }
}

/// Returns the Addon as it would be. One that would be deleted is marked as being deleted.
pub fn proposed(ctx: &PlanContext<'_>, name: &str) -> Result<Option<Addon>, Problem> {
    let Some(resource) = ctx.addons.get(name) else {
        let copy = |it: Arc<Addon>| Addon {
            status: Default::default(),
            ..Addon::clone(&it)
        };
        return Ok(ctx.hub.cache.addon(name).map(copy));
    };
    let text = json!(resource.after.as_ref().or(resource.before.as_ref())).to_string();
    let object = serde_json::from_str(&text)
        .map_err(|error| Problem::clipped(Reason::InvalidSpec, error))?;
    let mut addon = Addon::read(&object, None);
    addon.meta.deleting |= resource.after.is_none();
    Ok(Some(addon))
}

/// Returns the spec that the Addon has now.
pub fn applied(ctx: &PlanContext<'_>, name: &str) -> Option<Arc<AddonSpec>> {
    let read = |it: &Value| AddonSpec::deserialize(&it["spec"]).ok().map(Arc::new);
    match ctx.addons.get(name) {
        Some(resource) => resource.before.as_ref().and_then(read),
        None => ctx.hub.cache.addon(name)?.spec.clone(),
    }
}
