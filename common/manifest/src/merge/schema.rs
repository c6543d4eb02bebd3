//! Says how the fields of built-in kinds merge, following the `patchStrategy` and `patchMergeKey`
//! tags of Kubernetes 1.34.
//!
//! A field's name and its parent's are enough to tell them apart, so one entry serves a pod spec
//! wherever a kind embeds one.

use super::Location;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strategy {
    /// A map merges and a list is replaced.
    Plain,
    /// Even a map is replaced.
    Replace,
    /// A list of scalars merges as a set.
    Set,
    /// The items of a list are matched by this field.
    Keyed(&'static str),
}

/// A `.k8s.io` suffix is not enough: the Gateway API and volume snapshots are custom resources.
pub fn is_built_in(group: &str) -> bool {
    match group.strip_suffix(".k8s.io") {
        None => matches!(
            group,
            "" | "apps" | "autoscaling" | "batch" | "extensions" | "policy"
        ),
        Some(prefix) => [
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "internal.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
            "storagemigration",
        ]
        .contains(&prefix),
    }
}

pub(super) fn strategy(path: &Location) -> Strategy {
    use Strategy::{Keyed, Plain, Replace, Set};

    let Location::Field(parent, field) = path else {
        return Plain;
    };
    match (kind(path), name(parent), *field) {
        (_, "metadata", "finalizers") | ("Node", "spec", "podCIDRs") => Set,
        (_, "metadata", "ownerReferences") | ("ResourceClaim", "status", "reservedFor") => {
            Keyed("uid")
        }
        (_, "containers" | "initContainers" | "ephemeralContainers", field) => match field {
            "env" => Keyed("name"),
            "ports" => Keyed("containerPort"),
            "volumeDevices" => Keyed("devicePath"),
            "volumeMounts" => Keyed("mountPath"),
            _ => Plain,
        },
        (_, "spec", "containers" | "initContainers" | "ephemeralContainers")
        | (_, "spec", "imagePullSecrets" | "resourceClaims" | "schedulingGates" | "volumes")
        | (_, "spec" | "webhooks", "matchConditions")
        | (_, "", "webhooks")
        | ("CSINode", "spec", "drivers")
        | ("Pod", "status", "resourceClaimStatuses")
        | ("ServiceAccount", "", "secrets")
        | ("ValidatingAdmissionPolicy", "spec", "variables") => Keyed("name"),
        (_, "spec", "hostAliases") | ("Pod", "status", "hostIPs" | "podIPs") => Keyed("ip"),
        (_, "spec", "topologySpreadConstraints") => Keyed("topologyKey"),
        ("Service", "spec", "ports") => Keyed("port"),
        ("PodDisruptionBudget", "spec", "selector") => Replace,
        (
            "CertificateSigningRequest" | "CustomResourceDefinition" | "ValidatingAdmissionPolicy",
            "status",
            "conditions",
        ) => Plain,
        (_, "status", "conditions") | ("Node", "status", "addresses") => Keyed("type"),
        _ => Plain,
    }
}

fn kind<'a>(path: &Location<'a>) -> &'a str {
    match path {
        Location::Root(kind) => kind,
        Location::Field(parent, _) | Location::Item(parent, _) => kind(parent),
    }
}

/// An item goes by the name of its list, and the root has none.
fn name<'a>(path: &Location<'a>) -> &'a str {
    match path {
        Location::Root(_) => "",
        Location::Field(_, field) => field,
        Location::Item(list, _) => name(list),
    }
}
