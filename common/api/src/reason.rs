//! The reasons that conditions give. Their doc comments become the table in `docs/api.md`.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The reasons of one subject, each as its name and its doc comment.
pub struct Group {
    pub subject: &'static str,
    pub reasons: &'static [(&'static str, &'static str)],
}

macro_rules! reasons {
    ($($subject:literal { $($(#[doc = $doc:literal])* $name:ident,)+ })+) => {
        /// Why a condition has its status. A variant's name is the word that users see.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($($(#[doc = $doc])* $name,)+)+
            /// Ends a render that is shared between clusters at its first lookup. No status shows it.
            LooksUp,
            /// A reason from a newer hub or agent, which is passed on as it is.
            Other(String),
        }

        impl Reason {
            pub fn as_str(&self) -> &str {
                match self {
                    $($(Self::$name => stringify!($name),)+)+
                    Self::LooksUp => "LooksUp",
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
            reasons: &[$((stringify!($name), concat!($($doc),*)),)+],
        },)+];
    };
}

reasons! {
    "Works" {
        Applied,
        Ready,
        Progressing,
        Pending,
        Unhealthy,
        Retrying,
        Refused,
        Conflict,
        Immutable,
        UnknownKind,
        ApiUnavailable,
        InvalidManifest,
        InvalidPatch,
        InvalidConfig,
        InvalidDrain,
        NoObjects,
        TooLarge,
        NoManifests,
        NotInstalled,
        Orphaned,
        Terminating,
        Pruning,
        RunningHook,
        HookFailed,
        SeveralReleases,
        DependencyNotReady,
        DependencyMissing,
        DependencyCycle,
        DependentsRemain,
        Draining,
        Drained,
        DrainTimeout,
        HandingOver,
        KeptEditsLost,
        ExecutorRequired,
        AgentTooOld,
        AgentRefused,
        ClusterUnavailable,
        ContentUnavailable,
        Delivering,
        Deleting,
        NoSuchInstance,
        TooManyWorks,
        InSync,
        Drifted,
        ConditionRules,
        InternalError,
    }
    "Pauses" {
        Paused,
        NotPaused,
        ObjectsPaused,
        RenderOnly,
        Resuming,
        Unacknowledged,
    }
    "Clusters" {
        Connected,
        AgentOffline,
        NotEnrolled,
        NoCluster,
        NoNamespace,
        IdentityConflict,
    }
    "Rollouts" {
        RollingOut,
        Updating,
        Queued,
        Soaking,
        Offline,
        AwaitingClusters,
        Removing,
        RemovalHeld,
        RemovalStalled,
        EmptyStage,
        MaskedByPatch,
        Halted,
        RolledBack,
        Stalled,
        DeadlineExceeded,
        Flapping,
        NotReady,
        NameTaken,
        WorkRefused,
        NoClusters,
        NoSelector,
        NoSource,
        InvalidSpec,
        InvalidSelector,
        InvalidRollout,
        HistoryDamaged,
    }
    "Rendering" {
        RenderFailed,
        RenderAborted,
        EmptyRender,
        AwaitingAgent,
        LookupFailed,
        ChartUnavailable,
        InvalidChart,
        ValuesUnavailable,
        HelmMissing,
        HelmUnsupported,
        DigestKeyLost,
        GeneratedValuesLost,
        Changed,
        HubUnavailable,
        HubRefused,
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
