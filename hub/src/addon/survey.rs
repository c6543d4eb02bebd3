//! Gathers the clusters that concern an Addon from the cache.

use std::collections::HashMap;

use jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use pennant_common::api::addon::{AddonSpec, Recipe};
use pennant_render::{Error, recipe};

use super::{
    member::{self, Health, Held, Holding, Member, Site},
    policy::Policy,
    record::Addon,
    status::Headline,
};
use crate::index::Index;

/// A spec that can be acted on.
pub struct Brief<'a> {
    pub recipe: &'a Recipe,
    selector: Selector,
    pub policy: Policy,
}

impl<'a> Brief<'a> {
    /// Without one, every cluster is left as it is, and the headline says why.
    pub fn read(spec: Option<&'a AddonSpec>) -> Result<Self, Headline> {
        let stall = |error: Error| Headline::Stalled(error.reason, error.message);
        let idle = |reason, what: &str| {
            Headline::Idle(
                reason,
                format!("it has no {what}, so every cluster is left as it is"),
            )
        };
        let spec = spec.ok_or_else(|| {
            stall(Error::new(
                "InvalidSpec",
                "the hub cannot read the spec: it nests too deeply, or is newer than the hub",
            ))
        })?;
        let selector = spec
            .cluster_selector
            .as_ref()
            .ok_or_else(|| idle("NoSelector", "clusterSelector"))?;
        if recipe::is_nil(&spec.recipe) {
            return Err(idle("NoSource", "source"));
        }
        recipe::choose(&spec.recipe, &Default::default()).map_err(stall)?;
        Ok(Self {
            recipe: &spec.recipe,
            selector: recipe::selector(selector, "spec.clusterSelector").map_err(stall)?,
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

/// What only watching a work over time can tell.
#[derive(Default)]
pub struct Watched {
    updated: Timestamp,
    /// When it last had an excuse for not being Ready, and whether it still has.
    excuse: (Timestamp, bool),
    ready: bool,
    relapses: u32,
}

pub type Memory = HashMap<String, Watched>;

impl Watched {
    fn follow(mut self, held: &mut Held, excused: bool, now: Timestamp) -> Self {
        if self.updated != held.updated {
            self = Self {
                updated: held.updated,
                ..Self::default()
            };
        }
        let ready = held.health == Health::Ready && !excused;
        self.relapses += u32::from(self.ready && !ready && !excused);
        self.ready = ready;
        self.excuse = (
            if excused || self.excuse.1 {
                now
            } else {
                self.excuse.0
            },
            excused,
        );
        (held.since, held.relapses) = (held.since.max(self.excuse.0), self.relapses);
        self
    }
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
        let (mut member, site) = member::read(addon, &slot.name, &slot.state.lock(), now);
        let labels = site.facts.as_ref().map(|(facts, _)| &facts.labels);
        let selected = brief
            .zip(labels)
            .filter(|(brief, labels)| !addon.meta.deleting && brief.selector.matches(labels));
        let concerned = match (selected, &site.work) {
            (Some((brief, labels)), _) => {
                recipe::choose(brief.recipe, labels).is_ok_and(|choice| choice.is_some())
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
        if let Holding::Work(held) = &mut member.holding {
            let excused =
                member.paused || (member.online && matches!(held.health, Health::Waiting(_)));
            let watched = earlier.remove(&member.name).unwrap_or_default();
            memory.insert(member.name.clone(), watched.follow(held, excused, now));
        }
        survey.members.push(member);
        survey.sites.push(site);
    }
    survey.sites.extend(others);
    survey
}
