//! Checks that an Addon's spec can be rolled out.

use kube::core::Selector;
use pennant_api::{
    Problem, Reason,
    addon::{AddonSpec, AddonTemplate},
};
use pennant_render::layers;

use super::{policy::Policy, summary::Summary};

pub struct ValidatedSpec<'a> {
    pub template: &'a AddonTemplate,
    pub selector: Selector,
    pub policy: Policy,
}

impl<'a> ValidatedSpec<'a> {
    /// On an error, every cluster is left as it is, and the returned summary says why.
    pub fn read(spec: Option<&'a AddonSpec>) -> Result<Self, Summary> {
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
        Ok(Self {
            template: &spec.addon_template,
            selector: layers::selector(selector, "spec.clusterSelector").map_err(stall)?,
            policy: Policy::read(spec).map_err(stall)?,
        })
    }
}
