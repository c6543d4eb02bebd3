//! Labels, annotations and object names that more than one binary knows.

pub const DEFAULT_NAMESPACE: &str = "pennant-system";

/// On a hub namespace or stored content: the cluster that it belongs to.
pub const CLUSTER_LABEL: &str = "pennant.dev/cluster";
/// On every ManagedCluster: its own name, for selectors.
pub const NAME_LABEL: &str = "pennant.dev/name";
/// On a work or stored content: the Addon that it belongs to.
pub const ADDON_LABEL: &str = "pennant.dev/addon";
/// On a manifest: treat its values as a Secret's, or those that it names.
pub const SECRET: &str = "pennant.dev/secret";
/// On a Secret's manifest: a chart made its values up, or looked them up.
pub const GENERATED: &str = "pennant.dev/generated";
/// On a CRD from a chart's `crds/`: the Addon's `helm.crds`.
pub const CRDS: &str = "pennant.dev/crds";
/// On the same: the chart's name and version, with a space between.
pub const CHART: &str = "pennant.dev/chart";
/// On a manifest: `always` or `never`.
pub const PRUNE: &str = "pennant.dev/prune";
/// On an Addon: `<revision>/<stage>[/<anything>]`, the stage to pass now. Each value counts once.
pub const PROMOTE: &str = "pennant.dev/promote";
/// On an Addon: any new value lifts a halt.
pub const RETRY: &str = "pennant.dev/retry";
/// On an Addon: `<status.heldRemovals.id>[/<anything>]`, the removals to let go. Each value counts once.
pub const APPROVE: &str = "pennant.dev/approve";
/// On an Addon or a ManagedCluster: `true` lets a deletion past the admission policies.
pub const ALLOW_DELETE: &str = "pennant.dev/allow-delete";
/// On a generated work: the digest of the revision that it was made from.
pub const REVISION: &str = "pennant.dev/revision";
/// On an AppliedWork: the Secrets, comma-separated, with patches that the hub has yet to get.
pub const KEPT: &str = "pennant.dev/kept";
/// Holds an Addon until its works are gone, and a ManifestWork until its agent has removed what it applied.
pub const FINALIZER: &str = "pennant.dev/cleanup";

pub const HELM_HOOK: &str = "helm.sh/hook";
/// On an object of a Helm release: that release's name and namespace.
pub const HELM_RELEASE: &str = "meta.helm.sh/release-name";
pub const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// The Lease of the hub replica that leads.
pub const HUB_LEASE: &str = "pennant-hub";
/// With a replica's name after it, the Lease that shows that replica to be alive.
pub const REPLICA_LEASE_PREFIX: &str = "pennant-replica-";
/// The type of a Secret that [`KEPT`] names. It holds `work`, and `patches` as JSON.
pub const KEPT_SECRET_TYPE: &str = "pennant.dev/kept";

/// An agent's Lease, Deployment and account. Another instance's name follows after a dash.
pub const AGENT: &str = "pennant-agent";

/// How the names of the servers' own Secrets start. A purge deletes by these lists.
pub mod prefix {
    pub const TOKEN: &str = "pennant-token-";
    pub const CONTENT: &str = "pennant-content-";
    pub const HISTORY: &str = "pennant-rollout-";
    pub const RENDER: &str = "pennant-render-";
    pub const DISCARDED: &str = "pennant-discarded-";
    pub const OF_THE_HUB: &[&str] = &[TOKEN, CONTENT, HISTORY, RENDER, DISCARDED];

    pub const WORK: &str = "pennant-work-";
    pub const PART: &str = "pennant-part-";
    pub const EDITS: &str = "pennant-edits-";
    pub const KEPT: &str = "pennant-kept-";
    pub const OF_AN_AGENT: &[&str] = &[WORK, PART, EDITS, KEPT];
}

/// The Secret that holds the hub's CA, and the ConfigMap that publishes its certificate.
pub const CA: &str = "pennant-ca";
pub const CA_CERTIFICATE_KEY: &str = "ca.crt";

/// Whether `name` is an RFC 1123 label, as clusters' and namespaces' names must be.
pub fn is_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len())
        && name.chars().all(allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// Whether `name` can name a work: labels joined by dots, 63 characters in all.
pub fn is_work_name(name: &str) -> bool {
    name.len() <= 63 && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_rfc_1123() {
        assert!(is_label("edge-1") && is_work_name("cert-manager.v2"));
        for bad in ["", "Edge", "-a", "a-", "a/b", "a..b", &"a".repeat(64)] {
            assert!(!is_label(bad) && !is_work_name(bad), "{bad}");
        }
        assert!(!is_label("a.b"));
    }
}
