//! Gathers the clusters that concern an Addon from the cache.

use jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use pennant_api::{
    Problem, Reason,
    addon::{AddonSpec, AddonTemplate},
};
use pennant_render::layers;

use super::{
    member,
    member::{Member, Site},
    observed::Memory,
    policy::Policy,
    record::Addon,
    status::Headline,
};
use crate::{dependency, index::Index};

/// A spec that can be acted on.
pub struct Brief<'a> {
    pub recipe: &'a AddonTemplate,
    selector: Selector,
    pub policy: Policy,
}

impl<'a> Brief<'a> {
    /// Without one, every cluster is left as it is, and the headline says why.
    pub fn read(spec: Option<&'a AddonSpec>) -> Result<Self, Headline> {
        let stall = |error: Problem| Headline::Stalled(error.reason, error.message);
        let idle = |reason, what: &str| {
            Headline::Idle(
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
        if layers::is_nil(&spec.recipe) {
            return Err(idle(Reason::NoSource, "source"));
        }
        layers::choose(&spec.recipe, &Default::default()).map_err(stall)?;
        Ok(Self {
            recipe: &spec.recipe,
            selector: layers::selector(selector, "spec.clusterSelector").map_err(stall)?,
            policy: Policy::read(spec).map_err(stall)?,
        })
    }
}

#[derive(Default)]
pub struct Survey {
    /// By name, each with its site at the same index.
    pub members: Vec<Member>,
    /// Those of the members, and then those of clusters whose works are left alone.
    pub sites: Vec<Site>,
}

pub fn survey(
    index: &Index,
    addon: &Addon,
    brief: Option<&Brief<'_>>,
    memory: &mut Memory,
    now: Timestamp,
) -> Survey {
    let paused = addon
        .meta
        .pause
        .as_ref()
        .is_some_and(|pause| pause.in_force(now));
    let (mut survey, mut others) = (Survey::default(), Vec::new());
    let mut earlier = std::mem::take(memory);
    for slot in index.slots() {
        let cluster = slot.state.lock();
        let (mut member, site) = member::read(addon, &slot.name, &cluster, now);
        let missing = dependency::missing(&cluster, addon.dependencies(), |name| index.addon(name));
        drop(cluster);
        let labels = site.facts.as_ref().map(|(facts, _)| &facts.labels);
        let selected = brief
            .zip(labels)
            .filter(|(brief, labels)| !addon.meta.deleting && brief.selector.matches(labels));
        let concerned = match (selected, &site.work) {
            (Some((brief, labels)), _) => {
                layers::choose(brief.recipe, labels).is_ok_and(|choice| choice.is_some())
            }
            // A deleted ManagedCluster's work goes only once no agent can take that for a removal.
            (None, Some(work)) if labels.is_none() && work.attached => false,
            (None, Some(_)) => brief.is_some() || addon.meta.deleting,
            (None, None) => false,
        };
        if !concerned {
            others.extend(site.work.is_some().then_some(site));
            continue;
        }
        member.stage = selected.map(|(brief, labels)| brief.policy.stage_of(labels));
        member.paused |= paused;
        member.in_review &= !paused;
        let mut observed = earlier.remove(&member.name).unwrap_or_default();
        observed.follow(&mut member, missing, now);
        memory.insert(member.name.clone(), observed);
        survey.members.push(member);
        survey.sites.push(site);
    }
    survey.sites.extend(others);
    survey
}
