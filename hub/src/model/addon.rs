//! A cached Addon.

use std::{collections::BTreeMap, sync::Arc};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use pennant_api::{
    Problem, Reason,
    addon::{self, AddonSpec, AddonStatus},
    finalizer, names,
    options::Dependency,
    pause::{Pause, Scope},
    team,
};
use pennant_render::layers;
use pennant_runtime::watch::RawObject;
use serde::Deserialize;

use super::meta::Meta;

#[derive(Clone, Debug)]
pub struct Addon {
    pub name: String,
    pub meta: Meta,
    pub finalizers: Vec<String>,
    /// `None` if the spec nests too deeply, or is newer than the hub.
    pub spec: Option<Arc<AddonSpec>>,
    /// It is known even if the rest of the spec cannot be read.
    pub team: Option<String>,
    /// The spec's own selector, if that is valid. A Team can only narrow it.
    pub selector: Option<Selector>,
    pub status: AddonStatus,
    pub promote: String,
    pub retry: String,
    pub approve: String,
    pub approve_stage: String,
    pub ignore_windows: String,
    pub change_cause: String,
    /// The other teams whose Addons may depend on this one.
    pub given_to: Vec<String>,
}

#[derive(Deserialize)]
struct TeamOnly {
    team: Option<String>,
}

impl Addon {
    pub fn read(object: &RawObject<addon::Addon>, before: Option<&Self>) -> Self {
        let meta = Meta::read(&object.metadata, Scope::Addon, None);
        let annotation = |name: &str| {
            let value = object.annotations().get(name);
            pennant_api::text::clip(value.map_or("", |text| text.trim()), 400)
        };
        let spec: Option<Arc<AddonSpec>> =
            match before.filter(|before| before.meta.identity() == meta.identity()) {
                Some(before) => before.spec.clone(),
                None => serde_json::from_str(object.spec_text()).ok(),
            };
        Self {
            name: object.name_any(),
            selector: spec
                .as_ref()
                .and_then(|it| layers::selector(it.cluster_selector.as_ref()?, "").ok()),
            spec,
            team: serde_json::from_str(object.spec_text())
                .ok()
                .and_then(|it: TeamOnly| it.team),
            meta,
            finalizers: object.finalizers().to_vec(),
            status: object.status(),
            promote: annotation(names::PROMOTE),
            retry: annotation(names::RETRY),
            approve: annotation(names::APPROVE),
            approve_stage: annotation(names::APPROVE_STAGE),
            ignore_windows: annotation(names::IGNORE_WINDOWS),
            given_to: team::given_to(&object.metadata)
                .map(str::to_owned)
                .collect(),
            change_cause: annotation(names::CHANGE_CAUSE),
        }
    }

    pub fn team(&self) -> Option<&str> {
        self.team.as_deref()
    }

    pub fn no_such_team(name: &str) -> Problem {
        Problem::new(Reason::NoSuchTeam, format!("there is no Team {name}"))
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &Dependency> {
        self.spec
            .iter()
            .flat_map(|spec| &spec.addon_template.depends_on)
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.as_ref().is_some_and(|it| it.matches(labels))
    }

    /// Whether the Addon will generate a work for a cluster with these labels.
    pub fn is_for(&self, labels: &BTreeMap<String, String>) -> bool {
        let Some(spec) = self.spec.as_ref().filter(|_| !self.meta.deleting) else {
            return false;
        };
        let selects = |it| layers::selector(it, "").is_ok_and(|it| it.matches(labels));
        self.selects(labels)
            && self.status.team_selector.as_ref().is_none_or(selects)
            && matches!(layers::choose(&spec.addon_template, labels), Ok(Some(_)))
    }

    pub fn has_finalizer(&self) -> bool {
        finalizer::is_in(&self.finalizers)
    }

    pub fn pauses(&self) -> Option<AddonPauses> {
        let pauses = AddonPauses {
            own: self.meta.pause.clone(),
            acknowledged: self.status.pauses.clone(),
            only_for: self.team.clone().filter(|_| self.status.revision == 0),
        };
        (pauses.own.is_some() || !pauses.acknowledged.is_empty()).then_some(pauses)
    }
}

/// An Addon's pause, and those that its status acknowledges.
#[derive(Clone, Debug, PartialEq)]
pub struct AddonPauses {
    pub own: Option<Pause>,
    pub acknowledged: Vec<Pause>,
    /// Until a team's Addon has a revision, works of its name may be those of someone else.
    pub only_for: Option<String>,
}
