//! Checks that an Addon's spec can be rolled out.

use std::sync::Arc;

use kube::core::Selector;
use pennant_api::{
    Problem, Reason,
    addon::{AddonSpec, AddonTemplate},
    team::TeamSpec,
};
use pennant_render::layers;

use super::{policy::Policy, summary::Summary};
use crate::model::Addon;

pub struct ValidatedSpec<'a> {
    pub template: &'a AddonTemplate,
    pub selector: Selector,
    pub policy: Policy,
}

impl<'a> ValidatedSpec<'a> {
    /// On an error, every cluster is left as it is, and the returned summary says why.
    pub fn read(
        spec: Option<&'a AddonSpec>,
        team_of: impl Fn(&str) -> Option<Arc<TeamSpec>>,
    ) -> Result<Self, Summary> {
        let stall = |error: Problem| Summary::Stalled(error.reason, error.message);
        let idle = |reason, what: &str| {
            Summary::Idle(
                reason,
                format!("it has no {what}, so every cluster is left as it is"),
            )
        };
        let spec = spec.ok_or_else(|| {
            stall(Problem::clipped(
                Reason::InvalidSpec,
                "the hub cannot read the spec: it nests too deeply, or is newer than the hub",
            ))
        })?;
        let selector = spec
            .cluster_selector
            .as_ref()
            .ok_or_else(|| idle(Reason::NoSelector, "clusterSelector"))?;
        if layers::is_nil(&spec.addon_template) {
            return Err(idle(Reason::NoSource, "source"));
        }
        layers::choose(&spec.addon_template, &Default::default()).map_err(stall)?;
        let mut selector = layers::selector(selector, "spec.clusterSelector").map_err(stall)?;
        let team = spec.addon_template.team.as_deref();
        let team = team.map(|name| team_of(name).ok_or_else(|| stall(Addon::no_such_team(name))));
        if let Some(team) = team.transpose()? {
            let own = layers::selector(&team.cluster_selector, "its Team's clusterSelector");
            selector.extend(own.map_err(stall)?);
        }
        Ok(Self {
            template: &spec.addon_template,
            selector,
            policy: Policy::read(spec).map_err(stall)?,
        })
    }
}
