//! The labels, annotations and field managers that the agent puts on objects or reads from them.

use pennant_api::pause;

/// The label that the agent's watches select.
pub const MANAGED: &str = "pennant.dev/managed";
/// Marks a namespace that Pennant created.
pub const CREATED: &str = "pennant.dev/created";
/// Records the fields that an object had before Pennant adopted it, as FieldsV1.
pub const ADOPTED: &str = "pennant.dev/adopted-fields";
/// On a chart's CRD: the digests of the manifests that it had before, the latest first.
pub const SUPERSEDED: &str = "pennant.dev/superseded";
/// Every account, role and binding of a debugging session has this label.
pub const SESSION: &str = "pennant.dev/session";

pub const RECREATE: &str = "pennant.dev/recreate";
pub const HOOK_TIMEOUT: &str = "pennant.dev/hook-timeout";

const MANAGER_PREFIX: &str = "pennant/";
const APPLIED_PREFIX: &str = "applied.pennant.dev/";

pub fn manager(work: &str) -> String {
    format!("{MANAGER_PREFIX}{work}")
}

pub fn work_of_manager(manager: &str) -> Option<&str> {
    manager.strip_prefix(MANAGER_PREFIX)
}

/// The annotation that holds the digest of what this work applied. It is written with the object
/// itself, so it is right even if the agent dies before it updates its inventory.
pub fn applied(work: &str) -> String {
    format!("{APPLIED_PREFIX}{work}")
}

pub fn work_of_applied(annotation: &str) -> Option<&str> {
    annotation.strip_prefix(APPLIED_PREFIX)
}

/// Whether a label or an annotation is reserved, and so is stripped from manifests.
pub fn is_reserved(name: &str) -> bool {
    pause::ANNOTATIONS.contains(&name)
        || [MANAGED, CREATED, ADOPTED, SUPERSEDED].contains(&name)
        || work_of_applied(name).is_some()
        || name == "kubectl.kubernetes.io/last-applied-configuration"
}
