//! Decides which labels and annotations are carried over.

use serde_json::{Map, Value, json};

use super::{catalog::DOMAIN, fields::Field, report::Level};

/// These fields identify the object, which [`super::catalog`] handles, or belong to the server.
const BOOKKEEPING: [&str; 10] = [
    "name",
    "namespace",
    "generateName",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
    "finalizers",
];
/// This annotation holds a copy of the object, including any Secrets.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const LIFECYCLE: &str = "addon.open-cluster-management.io/lifecycle";
/// Argo CD, Flux and Helm would claim an object that has these keys, and could prune it.
const TRACKING: [&str; 6] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/tracking-id",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The object becomes a work or an Addon.
    Result,
    /// The object becomes a ManagedCluster, and selectors may name any of its labels.
    Cluster,
    /// The object is merged into another.
    Part,
}

/// Returns the labels and annotations to carry over.
pub fn read(mut metadata: Field, role: Role) -> Value {
    for key in BOOKKEEPING {
        metadata.take(key).into_value();
    }
    for owner in metadata.take("ownerReferences").items() {
        match owner.peek()["apiVersion"]
            .as_str()
            .is_some_and(|api| api.contains(DOMAIN))
        {
            true => drop(owner.into_value()),
            false => owner.discard(
                Level::Lost,
                "the owner will neither update nor delete the result",
            ),
        }
    }
    let mut carried = json!({});
    for section in ["labels", "annotations"] {
        let selectable = role == Role::Cluster && section == "labels";
        let mut kept = Map::new();
        for (key, field) in metadata.take(section).entries() {
            let location = field.location.clone();
            let value = field.text().unwrap_or_default();
            if key == LAST_APPLIED || (key == LIFECYCLE && value == "addon-manager") {
                continue;
            }
            if key.contains(DOMAIN) && !selectable {
                location.lost("Pennant does not act on it");
            } else if role == Role::Part {
                location.note("dropped, since this object becomes part of another");
            } else if TRACKING.iter().any(|prefix| key.starts_with(prefix)) && !selectable {
                location.note("dropped, so that the tool that set it does not prune the result");
            } else {
                kept.insert(key, value.into());
            }
        }
        if !kept.is_empty() {
            carried[section] = kept.into();
        }
    }
    carried
}
