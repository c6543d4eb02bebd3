//! What an object's kind means for the order of writes.

use pennant_manifest::merge;
pub use pennant_manifest::object_ref::ObjectRef;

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

impl Wave {
    pub fn of(key: &ObjectRef) -> Self {
        match key.kind.as_str() {
            _ if key.is_namespace() || key.is_crd() => Self::Containers,
            _ if !merge::is_built_in(&key.group) => Self::Custom,
            "APIService"
            | "MutatingAdmissionPolicyBinding"
            | "MutatingWebhookConfiguration"
            | "ValidatingAdmissionPolicyBinding"
            | "ValidatingWebhookConfiguration" => Self::Interceptors,
            "ClusterRoleBinding" | "RoleBinding" | "PersistentVolumeClaim" | "Secret" => {
                Self::Bindings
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
            | "StatefulSet" => Self::Workloads,
            _ => Self::Settings,
        }
    }
}

#[cfg(test)]
pub fn key(group: &str, kind: &str, namespace: &str, name: &str) -> ObjectRef {
    ObjectRef {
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
        .map(|(group, kind)| Wave::of(&key(group, kind, "", "x")));
        assert!(waves.is_sorted_by(|a, b| a < b), "{waves:?}");
        assert_eq!(
            Wave::of(&key("example.com", "Namespace", "", "x")),
            Wave::Custom
        );
    }
}
