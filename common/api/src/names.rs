//! Lists the labels, annotations and object names that more than one binary knows.

pub const DEFAULT_NAMESPACE: &str = "pennant-system";

/// On a hub namespace or stored content, this label names the cluster that it belongs to.
pub const CLUSTER_LABEL: &str = "pennant.dev/cluster";
/// Every ManagedCluster has its own name in this label, so that selectors can match it.
pub const NAME_LABEL: &str = "pennant.dev/name";
/// On a work or stored content, this label names the Addon that it belongs to.
pub const ADDON_LABEL: &str = "pennant.dev/addon";
/// On a manifest, this annotation marks all of its values as secret, or the fields that it lists.
pub const SECRET: &str = "pennant.dev/secret";
/// On a Secret's manifest, this annotation says that a chart generated its values or looked them
/// up.
pub const GENERATED: &str = "pennant.dev/generated";
/// On a CRD from a chart's `crds/`, this annotation holds the Addon's `helm.crds`.
pub const CRDS: &str = "pennant.dev/crds";
/// On such a CRD, this annotation holds the chart's name and version, with a space between them.
pub const CHART: &str = "pennant.dev/chart";
/// On a manifest, this annotation is `always` or `never`.
pub const PRUNE: &str = "pennant.dev/prune";
/// On an Addon, the value `<revision>/<stage>[/<anything>]` passes that stage now. Each value
/// counts once.
pub const PROMOTE: &str = "pennant.dev/promote";
/// On an Addon, any new value of this annotation ends a halt.
pub const RETRY: &str = "pennant.dev/retry";
/// On an Addon, the value `<status.heldRemovals.id>[/<anything>]` approves those removals. Each
/// value counts once. The hash of a commit accepts a forced push to it.
pub const APPROVE: &str = "pennant.dev/approve";
/// On an Addon, the value `<revision>/<stage>/<user>` lets that stage start. An admission policy
/// sees to it that the user is the one who sets it.
pub const APPROVE_STAGE: &str = "pennant.dev/approve-stage";
/// On an Addon, a revision's number lets that revision start outside the clusters' windows.
pub const IGNORE_WINDOWS: &str = "pennant.dev/ignore-windows";
/// On a ManagedCluster, this label names the group token that it joined with.
pub const GROUP_LABEL: &str = "pennant.dev/group";
/// The pod in which an agent tries a new image has this label.
pub const TRIAL_LABEL: &str = "pennant.dev/trial";
/// On an Addon, this annotation says why its spec has changed, as it does on a Deployment.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// On an Addon or a ManagedCluster, the value `true` lets a deletion past the admission policies.
pub const ALLOW_DELETE: &str = "pennant.dev/allow-delete";
/// On a generated work, this annotation holds the digest of the revision that it was made from.
pub const REVISION: &str = "pennant.dev/revision";
/// On an AppliedWork, this annotation lists the Secrets with patches that the hub has not received
/// yet. Commas separate the names.
pub const KEPT: &str = "pennant.dev/kept";
/// This finalizer keeps an Addon until its works are gone, and a ManifestWork until its agent has
/// removed what it applied.
pub const FINALIZER: &str = "pennant.dev/cleanup";

pub const HELM_HOOK: &str = "helm.sh/hook";
/// Helm puts the name and the namespace of the release in these two annotations.
pub const HELM_RELEASE: &str = "meta.helm.sh/release-name";
pub const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// The hub's Events name this component as their source.
pub const EVENT_SOURCE: &str = "pennant-hub";

/// The hub replica that holds this Lease is the leader.
pub const HUB_LEASE: &str = "pennant-hub";
/// Each hub replica shows that it is alive with a Lease that has this prefix and the replica's
/// name.
pub const REPLICA_LEASE_PREFIX: &str = "pennant-replica-";
/// The Secrets that [`KEPT`] names have this type. They hold `work`, and `patches` as JSON.
pub const KEPT_SECRET_TYPE: &str = "pennant.dev/kept";

/// An agent's Lease, Deployment and ServiceAccount have this name. A named instance adds a dash and
/// its own name.
pub const AGENT: &str = "pennant-agent";

/// The names of the servers' own Secrets start with these prefixes. A purge deletes the Secrets
/// that match the two lists.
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

/// The Secret with the hub's CA has this name, and so has the ConfigMap that publishes its
/// certificate.
pub const CA: &str = "pennant-ca";
pub const CA_CERTIFICATE_KEY: &str = "ca.crt";

/// Returns whether `name` is an RFC 1123 label, as clusters' and namespaces' names must be.
pub fn is_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len())
        && name.chars().all(allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// Returns whether `name` can name a work. It must be labels joined by dots, with at most 63
/// characters in all.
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
