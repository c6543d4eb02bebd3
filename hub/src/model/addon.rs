//! A cached Addon.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, core::SelectorExt};
use pennant_api::{
    addon::{self, AddonSpec, AddonStatus},
    finalizer, names,
    options::Dependency,
    pause::{Pause, Scope},
};
use pennant_render::layers;
use pennant_runtime::watch::RawObject;

use super::meta::Meta;

#[derive(Debug)]
pub struct Addon {
    pub name: String,
    pub meta: Meta,
    pub finalizers: Vec<String>,
    /// `None` if the spec nests too deeply, or is newer than the hub.
    pub spec: Option<Arc<AddonSpec>>,
    pub status: AddonStatus,
    pub promote: String,
    pub retry: String,
    pub approve: String,
    pub change_cause: String,
}

impl Addon {
    pub fn read(object: &RawObject<addon::Addon>, before: Option<&Self>) -> Self {
        let meta = Meta::read(&object.metadata, Scope::Addon, None);
        let annotation = |name: &str| {
            let value = object.annotations().get(name);
            pennant_api::text::clip(value.map_or("", |text| text.trim()), 128)
        };
        Self {
            name: object.name_any(),
            spec: match before.filter(|before| before.meta.identity() == meta.identity()) {
                Some(before) => before.spec.clone(),
                None => serde_json::from_str(object.spec_text()).ok(),
            },
            meta,
            finalizers: object.finalizers().to_vec(),
            status: object.status(),
            promote: annotation(names::PROMOTE),
            retry: annotation(names::RETRY),
            approve: annotation(names::APPROVE),
            change_cause: annotation(names::CHANGE_CAUSE),
        }
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &Dependency> {
        self.spec
            .iter()
            .flat_map(|spec| &spec.addon_template.depends_on)
    }

    /// Whether the Addon will generate a work for a cluster with these labels.
    pub fn is_for(&self, labels: &BTreeMap<String, String>) -> bool {
        let Some(spec) = self.spec.as_ref().filter(|_| !self.meta.deleting) else {
            return false;
        };
        let selects = |it| layers::selector(it, "").is_ok_and(|it| it.matches(labels));
        spec.cluster_selector.as_ref().is_some_and(selects)
            && matches!(layers::choose(&spec.addon_template, labels), Ok(Some(_)))
    }

    pub fn has_finalizer(&self) -> bool {
        finalizer::is_in(&self.finalizers)
    }

    pub fn pauses(&self) -> Option<AddonPauses> {
        let pauses = AddonPauses {
            own: self.meta.pause.clone(),
            acknowledged: self.status.pauses.clone(),
        };
        (pauses.own.is_some() || !pauses.acknowledged.is_empty()).then_some(pauses)
    }
}

/// An Addon's pause, and those that its status acknowledges.
#[derive(Clone, Debug, PartialEq)]
pub struct AddonPauses {
    pub own: Option<Pause>,
    pub acknowledged: Vec<Pause>,
}
