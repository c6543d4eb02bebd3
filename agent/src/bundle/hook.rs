//! Helm's hook annotations.

use jiff::SignedDuration;
use pennant_api::names;
use pennant_manifest::object_ref::ObjectRef;
use serde_json::Value;

use crate::labels;

const DEFAULT_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// Helm's order of kinds. Other kinds come after these, sorted by name.
const KINDS: [&str; 33] = [
    "PriorityClass",
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodSecurityPolicy",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreDelete,
    PostDelete,
}

impl Event {
    const ALL: [Self; 6] = [
        Self::PreInstall,
        Self::PostInstall,
        Self::PreUpgrade,
        Self::PostUpgrade,
        Self::PreDelete,
        Self::PostDelete,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Hook {
    /// Empty if the hook is only for tests or rollbacks.
    pub events: Vec<Event>,
    pub weight: i64,
    /// Whether the hook may delete someone else's object of the same name, as Helm would.
    pub replaces: bool,
    pub delete_on_success: bool,
    pub delete_on_failure: bool,
    pub timeout: SignedDuration,
}

impl Hook {
    /// Hooks run by weight, then by name, then by kind.
    pub fn rank<'k>(&self, key: &'k ObjectRef) -> impl Ord + use<'k> {
        let kind = KINDS.iter().position(|kind| *kind == key.kind);
        (
            self.weight,
            &key.name,
            kind.unwrap_or(KINDS.len()),
            &key.kind,
        )
    }

    /// Returns `None` if the object is no hook. Errors quote no values, which may be secret.
    pub fn read(annotations: &Value) -> Result<Option<Self>, String> {
        let text = |name: &str| annotations[name].as_str().map(str::trim);
        let words = |name: &str| -> Vec<String> {
            let all = text(name).unwrap_or_default().split(',');
            all.map(|word| word.trim().to_ascii_lowercase())
                .filter(|word| !word.is_empty())
                .collect()
        };
        let mut names = words(names::HELM_HOOK);
        // Helm 2 used this hook to put CRDs first, which the agent does anyway.
        names.retain(|name| name != "crd-install");
        if names.is_empty() {
            return Ok(None);
        }
        let mut events = Vec::new();
        for name in names {
            match Event::ALL.into_iter().find(|event| event.name() == name) {
                Some(event) => events.push(event),
                None if name.starts_with("test") || name.ends_with("-rollback") => {}
                None => return Err("helm.sh/hook names an unknown event".to_owned()),
            }
        }
        let timeout = match text(labels::HOOK_TIMEOUT) {
            Some(text) => {
                (text.parse().ok().filter(SignedDuration::is_positive)).ok_or_else(|| {
                    format!("{} must be a duration such as 10m", labels::HOOK_TIMEOUT)
                })?
            }
            None => DEFAULT_TIMEOUT,
        };
        let policies = words("helm.sh/hook-delete-policy");
        Ok(Some(Self {
            events,
            // Helm reads a weight that is not a number as 0.
            weight: text("helm.sh/hook-weight")
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            replaces: policies.is_empty()
                || policies
                    .iter()
                    .any(|policy| policy == "before-hook-creation"),
            delete_on_success: policies.iter().any(|policy| policy == "hook-succeeded"),
            delete_on_failure: policies.iter().any(|policy| policy == "hook-failed"),
            timeout,
        }))
    }
}
