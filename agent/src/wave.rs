//! What an object's kind means for the order of writes.

use pennant_manifest::{merge, object_ref::ObjectRef};

/// Objects are applied wave by wave, and pruned in the reverse order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    /// Namespaces and CRDs, which other objects need in order to exist.
    NamespacesAndCrds,
    /// The objects that pods and bindings refer to.
    Settings,
    Bindings,
    Workloads,
    Custom,
    /// Webhooks and APIServices, which can fail other requests until their pods run.
    ApiExtensions,
}

impl Wave {
    pub fn of(key: &ObjectRef) -> Self {
        match key.kind.as_str() {
            _ if key.is_namespace() || key.is_crd() => Self::NamespacesAndCrds,
            _ if !merge::is_built_in(&key.group) => Self::Custom,
            "APIService"
            | "MutatingAdmissionPolicyBinding"
            | "MutatingWebhookConfiguration"
            | "ValidatingAdmissionPolicyBinding"
            | "ValidatingWebhookConfiguration" => Self::ApiExtensions,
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
mod tests {
    use super::*;
    use crate::test_fixtures::key;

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
