//! Indexes the input's objects by kind and name, and records which have been read.

use std::{cell::Cell, collections::BTreeMap};

use anyhow::{Result, bail};
use pennant_render::pack::Manifest;
use serde_json::Value;

use super::{
    fields::{Field, Location},
    report::{ImportReport, Level},
};
use crate::ops::json::text_at;

#[derive(Clone, Copy, PartialEq)]
pub struct OcmKind {
    pub name: &'static str,
    area: &'static str,
    /// The supported API versions, in order of preference.
    pub versions: &'static [&'static str],
    namespaced: bool,
}

impl OcmKind {
    const fn new(
        name: &'static str,
        area: &'static str,
        versions: &'static [&'static str],
        namespaced: bool,
    ) -> Self {
        Self {
            name,
            area,
            versions,
            namespaced,
        }
    }

    pub fn group(self) -> String {
        format!("{}.{DOMAIN}", self.area)
    }

    pub fn plural(self) -> String {
        self.name.to_lowercase() + "s"
    }
}

pub const DOMAIN: &str = "open-cluster-management.io";
const EARLY: &[&str] = &["v1alpha1", "v1beta1"];
const BETA: &[&str] = &["v1beta2", "v1beta1"];

pub const WORK: OcmKind = OcmKind::new("ManifestWork", "work", &["v1"], true);
pub const REPLICA_SET: OcmKind =
    OcmKind::new("ManifestWorkReplicaSet", "work", &["v1alpha1"], true);
pub const ADDON: OcmKind = OcmKind::new("ClusterManagementAddOn", "addon", EARLY, false);
pub const CLUSTER_ADDON: OcmKind = OcmKind::new("ManagedClusterAddOn", "addon", EARLY, true);
pub const TEMPLATE: OcmKind = OcmKind::new("AddOnTemplate", "addon", EARLY, false);
pub const CONFIG: OcmKind = OcmKind::new("AddOnDeploymentConfig", "addon", EARLY, true);
pub const CLUSTER: OcmKind = OcmKind::new("ManagedCluster", "cluster", &["v1"], false);
pub const PLACEMENT: OcmKind = OcmKind::new("Placement", "cluster", &["v1beta1"], true);
pub const DECISION: OcmKind = OcmKind::new("PlacementDecision", "cluster", &["v1beta1"], true);
pub const SET: OcmKind = OcmKind::new("ManagedClusterSet", "cluster", BETA, false);
pub const BINDING: OcmKind = OcmKind::new("ManagedClusterSetBinding", "cluster", BETA, true);
pub const KINDS: [OcmKind; 11] = [
    WORK,
    REPLICA_SET,
    ADDON,
    CLUSTER_ADDON,
    TEMPLATE,
    CONFIG,
    CLUSTER,
    PLACEMENT,
    DECISION,
    SET,
    BINDING,
];

pub struct Entry {
    pub name: String,
    /// The namespace is empty if the object names none.
    pub namespace: String,
    pub object: Value,
    label: String,
    opened: Cell<bool>,
}

impl Entry {
    pub fn is_opened(&self) -> bool {
        self.opened.get()
    }

    /// An object with no namespace matches any, since kubectl could have applied it anywhere.
    pub fn is_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }
}

pub struct Catalog<'r> {
    pub report: &'r ImportReport,
    /// The entries by kind, and then by name and namespace.
    entries: BTreeMap<&'static str, BTreeMap<(String, String), Entry>>,
}

impl<'r> Catalog<'r> {
    pub fn new(input: Vec<Manifest>, report: &'r ImportReport) -> Result<Self> {
        let mut entries: BTreeMap<_, BTreeMap<_, Entry>> = BTreeMap::new();
        for Manifest { place, object } in input {
            let text = |pointer| text_at(&object, pointer).to_owned();
            let kind = text("/kind");
            let name = text("/metadata/name");
            let mut namespace = text("/metadata/namespace");
            let mut label = describe(&kind, &namespace, &name);
            if !place.is_empty() {
                label += &format!(" ({place})");
            }
            let leave = |level, why: &str| Location::new(report, &label).remark(level, why);
            let api = text("/apiVersion");
            let (group, version) = api.split_once('/').unwrap_or_default();
            let Some(kind) = KINDS.iter().find(|k| k.name == kind && k.group() == group) else {
                leave(
                    Level::Fault,
                    "its kind and API group are not among those of OCM's that Pennant converts",
                );
                continue;
            };
            if !kind.versions.contains(&version) {
                leave(
                    Level::Fault,
                    &format!("its version must be {}", kind.versions.join(" or ")),
                );
                continue;
            }
            if !object["metadata"]["deletionTimestamp"].is_null() {
                leave(Level::Note, "skipped, since it is being deleted");
                continue;
            }
            if !kind.namespaced {
                namespace.clear();
            }
            let key = (name.clone(), namespace.clone());
            let all = entries.entry(kind.name).or_default();
            match all.get(&key) {
                Some(first) if first.object == object => {}
                Some(first) => bail!("{label} differs from {}; give only one", first.label),
                None => drop(all.insert(
                    key,
                    Entry {
                        name,
                        namespace,
                        object,
                        label,
                        opened: Cell::default(),
                    },
                )),
            }
        }
        Ok(Self { report, entries })
    }

    pub fn all(&self, kind: OcmKind) -> impl Iterator<Item = &Entry> {
        self.entries
            .get(kind.name)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    /// Returns the objects of this kind and name, in any namespace.
    pub fn named(&self, kind: OcmKind, name: &str) -> Vec<&Entry> {
        let all = self.entries.get(kind.name).into_iter();
        all.flat_map(|all| all.range((name.to_owned(), String::new())..))
            .map(|(_, entry)| entry)
            .take_while(|entry| entry.name == name)
            .collect()
    }

    pub fn find(&self, kind: OcmKind, namespace: &str, name: &str) -> Option<&Entry> {
        let all = self.entries.get(kind.name)?;
        let within = |namespace: &str| all.get(&(name.to_owned(), namespace.to_owned()));
        within(namespace).or_else(|| within(""))
    }

    /// Like [`Self::find`], but adds a remark at `user` if the object is missing.
    pub fn require(
        &self,
        kind: OcmKind,
        namespace: &str,
        name: &str,
        user: &Location,
        level: Level,
    ) -> Option<&Entry> {
        let found = self.find(kind, namespace, name);
        if found.is_none() {
            let wanted = describe(kind.name, namespace, name);
            user.remark(level, format!("needs {wanted}, which is not in the input"));
        }
        found
    }

    pub fn location(&self, entry: &Entry) -> Location<'r> {
        Location::new(self.report, &entry.label)
    }

    /// Marks the entry as read, and returns its metadata and its spec. The status is dropped.
    pub fn open(&self, entry: &Entry) -> (Field<'r>, Field<'r>) {
        entry.opened.set(true);
        let mut object = self.location(entry).field_of(entry.object.clone());
        for key in ["apiVersion", "kind", "status"] {
            object.take(key).into_value();
        }
        (object.take("metadata"), object.take("spec"))
    }
}

fn describe(kind: &str, namespace: &str, name: &str) -> String {
    let slash = if namespace.is_empty() { "" } else { "/" };
    format!("{kind} {namespace}{slash}{name}")
}
