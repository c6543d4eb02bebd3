//! Defines the reasons that conditions give. Their doc comments become tables in `docs/api.md`.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A group has the reasons of one subject, each as its name and its doc comment.
pub struct Group {
    pub subject: &'static str,
    /// This says on which resources the reasons appear.
    pub description: &'static str,
    pub reasons: &'static [(&'static str, &'static str)],
}

macro_rules! reasons {
    ($($(#[doc = $about:literal])* $subject:literal { $($(#[doc = $doc:literal])* $name:ident,)+ })+) => {
        /// A reason says why a condition has its status. A variant's name is the word that users see.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($($(#[doc = $doc])* $name,)+)+
            /// This ends a shared render at its first lookup. No status shows it.
            LooksUp,
            /// A diff cannot find a work's hand edits, because the cluster's values have changed
            /// since the work was generated. No status shows it.
            Changed,
            /// A newer hub or agent gave this reason, and it is passed on as it is.
            Other(String),
        }

        impl Reason {
            pub fn as_str(&self) -> &str {
                match self {
                    $($(Self::$name => stringify!($name),)+)+
                    Self::LooksUp => "LooksUp",
                    Self::Changed => "Changed",
                    Self::Other(text) => text,
                }
            }

            pub fn parse(text: &str) -> Self {
                match text {
                    $($(stringify!($name) => Self::$name,)+)+
                    other => Self::Other(other.to_owned()),
                }
            }
        }

        pub const GROUPS: &[Group] = &[$(Group {
            subject: $subject,
            description: concat!($($about),*),
            reasons: &[$((stringify!($name), concat!($($doc),*)),)+],
        },)+];
    };
}

reasons! {
    /// The agent gives these on a ManifestWork and its AppliedWork, mostly in `Applied`, `Ready`,
    /// `Reconciling` and `Stalled`.
    "Applying a work" {
        /// The work's objects are written, its hooks have run, and pruning is done.
        Applied,
        /// The work is applied and all its objects are healthy. On an Addon, every selected cluster
        /// is Ready with the current revision.
        Ready,
        /// An object is not applied yet, or is not healthy yet.
        Progressing,
        /// A workload's pods cannot run, as with a bad image or a crash loop. The kubelet keeps
        /// trying, so the work does not stall. Run `pennant why` for more.
        PodsFailing,
        /// An object has failed, as a Job or a Deployment can. Run `pennant why` to see the cause.
        Unhealthy,
        /// A request failed in a way that may pass, and the agent is trying again.
        Retrying,
        /// The cluster's API server rejects an object, as it does for an invalid field or a missing
        /// permission.
        Refused,
        /// A controller or another work wants a different value for a field. For a controller, set
        /// `serverSideApply.force` or `ignoreFields`.
        Conflict,
        /// The change is to an immutable field, and the agent will not delete the object to
        /// recreate it. The message says what to do.
        Immutable,
        /// The cluster does not serve an object's kind or API version. Install the CRD, or name its
        /// work in `dependsOn`.
        UnknownKind,
        /// The API that serves an object's kind is not answering. The agent waits for it.
        ApiUnavailable,
        /// One of the work's objects is being deleted, and the agent waits until it is gone.
        Terminating,
        /// The agent is removing objects that have left the work, or is waiting until it is safe to
        /// do so.
        Pruning,
        /// The agent is waiting for a Helm hook to finish.
        RunningHook,
        /// A Helm hook has failed or timed out, or another object has its name. The agent tries it
        /// again.
        HookFailed,
        /// The work has no list of manifests, so the agent leaves its objects alone.
        NoManifests,
        /// The hub no longer has this work, so the agent leaves its objects alone. Only an
        /// AppliedWork shows this.
        Orphaned,
        /// The chart was rendered as an upgrade, but the cluster has nothing of its release. The
        /// hub renders it again as an install.
        NotInstalled,
        /// The objects to adopt belong to several Helm releases. Adopt each release into a work of
        /// its own.
        SeveralReleases,
        /// The Secret with edits that were kept on the cluster is gone. Restore it, or put the
        /// edits in the work and run the command in the message.
        KeptEditsLost,
        /// The agent cannot reach its own cluster's API server, and is trying again.
        ClusterUnavailable,
        /// The cluster's API server refuses a request that the agent needs for itself. Check the
        /// agent's RBAC rules and its CRDs.
        AgentRefused,
        /// The agent panicked on this work, or the hub on this Addon. This is a bug, so please
        /// report it.
        InternalError,
        /// `Drifted` is False, because the agent has left no difference from the manifests
        /// unrepaired.
        InSync,
        /// `Drifted` is True, because live objects differ from their manifests and the agent is not
        /// repairing them, as during a pause.
        Drifted,
        /// The condition comes from one of the work's `conditionRules`.
        ConditionRules,
    }

    /// These stall a ManifestWork and its AppliedWork. The message names the field or the object to
    /// fix.
    "Mistakes in a work" {
        /// A manifest is malformed, or is listed twice with different contents. An Addon gives this
        /// for such a render, or for one that is too large.
        InvalidManifest,
        /// A patch is malformed, fails, or matches no manifest. An Addon gives this for a patch in
        /// its `overrides`.
        InvalidPatch,
        /// An entry of `manifestConfigs` cannot be used, as when its JSONPath or CEL does not
        /// parse.
        InvalidConfig,
        /// A drain rule is malformed, or matches no object.
        InvalidDrain,
        /// The manifests contain nothing to apply, as with only empty Lists or test hooks. To
        /// remove everything, write `manifests: []`.
        NoObjects,
        /// The work has too many objects or too many bytes. Split it into several works.
        TooLarge,
        /// Stored content that a work or an Addon refers to is missing, damaged or not its own. Run
        /// `pennant deploy` again, unless the hub rendered the content and can rebuild it.
        ContentUnavailable,
        /// The agent runs with `--require-executor`, and the work has no `executor`.
        ExecutorRequired,
        /// The work uses a feature that the agent does not know. Upgrade the agent.
        AgentTooOld,
    }

    /// These appear on a ManifestWork and its AppliedWork while it depends on other works or
    /// instances.
    "Dependencies, drains and handovers" {
        /// A work in `dependsOn` is not Ready yet.
        DependencyNotReady,
        /// A name in `dependsOn` matches no work and no Addon for this cluster. The hub stalls the
        /// ManifestWork or fails the Addon's cluster until you fix the name or deploy it.
        DependencyMissing,
        /// The `dependsOn` of several works form a cycle, which the message shows.
        DependencyCycle,
        /// The work is being removed, and waits until the works that depend on it are gone.
        DependentsRemain,
        /// An update waits for this work or its dependents to drain.
        Draining,
        /// The work is drained, and stays so until its own update or that of a dependency is done.
        Drained,
        /// A drain did not finish within its timeout. The update still goes on once it does, or
        /// once you set `drainPolicy: Direct`.
        DrainTimeout,
        /// The work is moving to another agent instance, which waits for the old one to release it.
        HandingOver,
    }

    /// The hub gives these on a ManagedCluster, or on a ManifestWork that its agent has not
    /// reported on.
    "Delivery and clusters" {
        /// An agent of the ManagedCluster is connected. In `Ready` it means that all its instances
        /// are.
        Connected,
        /// `Applied` and `Drifted` are Unknown, because the agent has not reported on this
        /// generation of the work.
        Pending,
        /// The agent is connected, and the hub is waiting for its report on the work.
        Delivering,
        /// The agent of the cluster or the work is not connected. Run `pennant doctor` to find out
        /// why.
        AgentOffline,
        /// The cluster has no enrolled key. Run `pennant cluster join`, or start an agent with a
        /// token from `pennant token create`.
        NotEnrolled,
        /// No ManagedCluster has the name of the work's namespace.
        NoCluster,
        /// The hub cannot create the cluster's namespace. An Addon gives this for a cluster whose
        /// namespace is missing or is being deleted.
        NoNamespace,
        /// No agent has joined as the instance that the work's label `pennant.dev/instance` names.
        NoSuchInstance,
        /// The cluster already has as many works as Pennant allows.
        TooManyWorks,
        /// Two clusters have connected with the same key, so the hub refuses both. Enrol the right
        /// one again with a new token.
        IdentityConflict,
    }

    /// The agent gives these on an AgentUpgrade. Its work shows the message.
    "Upgrading an agent" {
        /// The new agent has yet to take over, or its Deployment is still rolling out.
        Upgrading,
        /// The new agent did not take over, so the old one stays. It tries again every ten minutes.
        UpgradeFailed,
    }
    /// These appear in the `Paused` condition.
    "Pauses" {
        /// The agent has acknowledged the pause, so it is safe to edit. In other conditions and in
        /// an Addon's holdouts, a change is waiting for the resume.
        Paused,
        /// No pause is in force.
        NotPaused,
        /// A pause is set, but an agent has not acknowledged it. It is not safe to edit yet.
        Unacknowledged,
        /// Only the objects in `status.pauses` are paused, and not the whole work.
        ObjectsPaused,
        /// The pause has the value `render`. The Addon no longer overwrites the work, but the agent
        /// still applies it.
        RenderOnly,
        /// The pause has been lifted, and the agent has not finished acting on that.
        Resuming,
        /// The work or the Addon is being deleted, which ends its pauses. An Addon also gives this
        /// while it waits for its works to go.
        Deleting,
    }

    /// The hub gives these in an Addon's `Ready`, `Reconciling` and `Stalled`.
    "Rollouts" {
        /// The revision has not reached every cluster, or is not Ready on all of them.
        RollingOut,
        /// A stage is Ready, and the rollout is waiting for its `soak` time. `pennant rollout
        /// promote` ends the wait.
        Soaking,
        /// The stage has `approval: true`, and waits for `pennant rollout approve`.
        AwaitingApproval,
        /// The clusters that are next wait for their windows to open. `pennant rollout promote
        /// --now` ends the wait.
        AwaitingWindow,
        /// The rollout is over except for paused or offline clusters, which are updated when they
        /// return.
        AwaitingClusters,
        /// Too many clusters have failed, so the rollout has stopped or is rolling back. Deploy a
        /// fix, or run `pennant rollout undo` or `retry`.
        Halted,
        /// The rollout failed, and the clusters have the last good revision again. The spec still
        /// has the failed one.
        RolledBack,
        /// Deselecting clusters would exceed `removalLimit` or remove the Addon from its last
        /// cluster. Select them again, or run `pennant rollout approve`.
        RemovalHeld,
        /// A stage has no clusters. Fix its selector, make it `optional`, or run `pennant rollout
        /// promote`.
        EmptyStage,
        /// A cluster's own patch overrides a field that the revision changes, so the cluster does
        /// not test it. Remove the patch, or run `pennant rollout promote`.
        MaskedByPatch,
        /// The Addon selects no cluster, which counts as Ready.
        NoClusters,
        /// The Addon has no `clusterSelector`, so every cluster is left as it is.
        NoSelector,
        /// The Addon has no source, so every cluster is left as it is.
        NoSource,
        /// The hub is fetching the source of a changed spec.
        Fetching,
        /// The source's server cannot be reached or trusted, refuses the credentials, or lacks the
        /// reference. The last revision stays in force.
        SourceUnavailable,
        /// The source's path is missing or empty, or holds nothing that can be built. The last
        /// revision stays in force.
        InvalidSource,
        /// The source has no signature by one of the keys. The last revision stays in force.
        SignatureInvalid,
        /// A forced push has changed the source. The last revision stays in force until
        /// `pennant rollout approve --commit` accepts the new commit.
        ForcePushed,
        /// No Team has the name in `spec.team`, so every cluster is left as it is.
        NoSuchTeam,
        /// The Addon names something that its Team has not been given. The message has the label
        /// that gives it.
        OutsideTeam,
        /// The hub cannot read the spec, because it nests too deeply or is newer than the hub.
        InvalidSpec,
        /// A selector has an unknown operator, or has `In` or `NotIn` without values.
        InvalidSelector,
        /// A duration in `spec.rollout` cannot be used.
        InvalidRollout,
        /// The hub cannot read the Secret with the Addon's history. Delete that Secret to start a
        /// new history.
        HistoryDamaged,
    }

    /// These appear in an Addon's `status.holdouts`. When failed clusters stall the Addon, its
    /// conditions give their reason too.
    "Clusters in a rollout" {
        /// The cluster is waiting for its stage, or for room under `maxConcurrency`.
        Queued,
        /// The rollout has halted, so the cluster stays on another revision.
        Held,
        /// The cluster is getting the revision, and is not Ready with it yet.
        Updating,
        /// The cluster is no longer selected, and its work is being removed.
        Removing,
        /// The cluster's agent is not connected.
        Offline,
        /// The cluster is not Ready, but this rollout did not change its work, so it does not count
        /// as failed. A cluster that failed and was then paused does count, until it is Ready.
        NotReady,
        /// The cluster has failed, because its work has stalled. The work's own reason says why.
        Stalled,
        /// The cluster has failed, because it was not Ready within `progressDeadline`.
        DeadlineExceeded,
        /// The cluster has failed, because it has stopped being Ready three times.
        Flapping,
        /// The cluster is no longer selected, and the removal of its work has stalled.
        RemovalStalled,
        /// The cluster has a hand-written ManifestWork with the Addon's name. Delete that work, or
        /// deselect the cluster.
        NameTaken,
        /// The management cluster's API server refuses the hub's change to the cluster's
        /// ManifestWork.
        WorkRefused,
    }

    /// These say why the hub cannot render an Addon for a cluster. They appear in
    /// `status.holdouts`, and most also stall the Addon.
    "Rendering" {
        /// The template or the chart fails with the cluster's values. Run `pennant render` to
        /// reproduce it.
        RenderFailed,
        /// A run of Helm crashed, could not be prepared, or exceeded its limit on time, memory or
        /// output.
        RenderAborted,
        /// The source renders no objects. To remove them all on purpose, set `allowEmpty` or write
        /// `manifests: []`.
        EmptyRender,
        /// The render is waiting for the cluster's agent, which has to report its APIs or answer a
        /// lookup.
        AwaitingAgent,
        /// A chart's `lookup` was refused. Check the permissions of the work's `executor`, and the
        /// hub's CRDs and roles.
        LookupFailed,
        /// The hub cannot fetch the chart, or the Secret with the repository's credentials is
        /// missing.
        ChartUnavailable,
        /// The chart's archive is damaged or exceeds a limit.
        InvalidChart,
        /// An object in `valuesFrom` is missing, may not be read by the hub, or does not hold a map
        /// of values.
        ValuesUnavailable,
        /// The hub cannot run `helm`. Install it, or set `--helm`.
        HelmMissing,
        /// The hub's `helm` is not Helm 4.
        HelmUnsupported,
        /// The Secret `pennant-digest-key` and every copy of it are gone. Restore it from a backup.
        DigestKeyLost,
        /// The hub and the agent have both lost the values that a chart generated, so its objects
        /// stay as they are. A change to the chart or its values generates new ones.
        GeneratedValuesLost,
        /// The management cluster's API server did not answer the hub, which is trying again.
        HubUnavailable,
        /// The management cluster's API server refuses a request of the hub. Check the hub's RBAC
        /// rules and its CRDs.
        HubRefused,
    }
}

impl Reason {
    /// Whether an Addon with this reason cannot get what its source has now.
    pub fn is_source_failure(&self) -> bool {
        matches!(
            self,
            Self::SourceUnavailable
                | Self::InvalidSource
                | Self::SignatureInvalid
                | Self::ForcePushed
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Reason {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::parse(&text))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn known_and_unknown_reasons_are_stored_as_their_words() {
        for (reason, word) in [
            (Reason::RemovalHeld, "RemovalHeld"),
            (Reason::Other("FromTheFuture".to_owned()), "FromTheFuture"),
        ] {
            assert_eq!(json!(reason), word);
            assert_eq!(Reason::deserialize(json!(word)).unwrap(), reason);
        }
    }
}
