//! An object's identity, and what its kind means for the order of writes.

use std::fmt;

use pennant_common::{diff::Identity, merge};

/// No version, and no namespace on a cluster-scoped kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// Objects are applied wave by wave, and pruned in the reverse order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    /// Namespaces and CRDs, which hold the rest.
    Containers,
    /// What pods and bindings refer to.
    Settings,
    Bindings,
    Workloads,
    Custom,
    /// Webhooks and APIServices, which can fail other requests until their pods run.
    Interceptors,
}

impl Key {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn identity(&self) -> Identity {
        let Self {
            group,
            kind,
            namespace,
            name,
        } = self.clone();
        Identity {
            group,
            kind,
            namespace,
            name,
        }
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_claim(&self) -> bool {
        self.is("", "PersistentVolumeClaim")
    }

    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    /// Whether deleting it takes data with it, so that it is never deleted to be made again.
    pub fn holds_data(&self) -> bool {
        self.is_namespace() || self.is_crd() || self.is_claim()
    }

    pub fn wave(&self) -> Wave {
        match self.kind.as_str() {
            _ if self.is_namespace() || self.is_crd() => Wave::Containers,
            _ if !merge::is_built_in(&self.group) => Wave::Custom,
            "APIService"
            | "MutatingAdmissionPolicyBinding"
            | "MutatingWebhookConfiguration"
            | "ValidatingAdmissionPolicyBinding"
            | "ValidatingWebhookConfiguration" => Wave::Interceptors,
            "ClusterRoleBinding" | "RoleBinding" | "PersistentVolumeClaim" | "Secret" => {
                Wave::Bindings
            }
            "CronJob"
            | "DaemonSet"
            | "Deployment"
            | "HorizontalPodAutoscaler"
            | "Ingress"
            | "Job"
            | "Pod"
            | "ReplicaSet"
            | "ReplicationController"
            | "StatefulSet" => Wave::Workloads,
            _ => Wave::Settings,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

#[cfg(test)]
pub fn key(group: &str, kind: &str, namespace: &str, name: &str) -> Key {
    Key {
        group: group.into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_need_comes_first() {
        let waves = [
            ("", "Namespace"),
            ("", "ServiceAccount"),
            // A token Secret is deleted if its service account is not there yet.
            ("", "Secret"),
            ("apps", "Deployment"),
            ("gateway.networking.k8s.io", "Gateway"),
            (
                "admissionregistration.k8s.io",
                "ValidatingWebhookConfiguration",
            ),
        ]
        .map(|(group, kind)| key(group, kind, "", "x").wave());
        assert!(waves.is_sorted_by(|a, b| a < b), "{waves:?}");
        assert_eq!(
            key("example.com", "Namespace", "", "x").wave(),
            Wave::Custom
        );
    }
}
