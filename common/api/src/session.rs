//! Defines the DebugSession resource: one person's access to one work, through the hub.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// This admission policy ties `spec.user` and `spec.access` to the caller.
pub const POLICY: &str = "pennant-debug-session";
/// The Service in front of the hub's admin port, which the API server proxies to.
pub const SERVICE: &str = "pennant-tunnel";
/// On a managed cluster, a person's requests run under their name with this prefix.
pub const USER_PREFIX: &str = "pennant:";

pub const LONGEST: SignedDuration = SignedDuration::from_hours(12);
/// Each renewal makes the hub's API server check the person's credentials and rights again.
pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(4);
/// The hub ends a session that has gone unrenewed for this long.
pub const RENEWAL_TIMEOUT: Duration = Duration::from_secs(20);
/// This allows for the difference between two people's clocks.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(2);

/// Each level includes the ones before it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    #[default]
    None,
    Read,
    Debug,
}

impl Access {
    /// The name is also the RBAC verb on `debugsessions` that allows the level.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Read => "read",
            Self::Debug => "debug",
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Access {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::None, Self::Read, Self::Debug].into_iter();
        all.find(|level| level.name() == text)
            .ok_or("expected none, read or debug")
    }
}

/// The spec says who asks for what. Only renewTime can change.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "DebugSession",
    namespaced,
    shortname = "pds",
    status = "SessionStatus",
    doc = "A DebugSession is one person's access to one work. `pennant debug` and `pennant kubectl` create it, and the hub deletes it.",
    printcolumn = r#"{"name":"Work","type":"string","jsonPath":".spec.work"}"#,
    printcolumn = r#"{"name":"User","type":"string","jsonPath":".spec.user"}"#,
    printcolumn = r#"{"name":"Access","type":"string","jsonPath":".status.access"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.message"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionSpec {
    /// The name of the work.
    #[schemars(length(max = 63))]
    pub work: String,
    /// The person's name. The API server refuses any but the caller's own.
    #[schemars(length(max = 256))]
    pub user: String,
    /// The level that the person asks for. They need the verb of that name on debugsessions.
    pub access: Access,
    /// How long the session may last from its creation.
    #[schemars(range(min = 0, max = 43200))]
    pub seconds: i64,
    /// Why the person needs access.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 400))]
    pub reason: Option<String>,
    /// The SHA-256 of the ticket that opens the session, in hex.
    #[schemars(length(max = 64))]
    pub ticket_sha256: String,
    /// When the person last renewed the session.
    #[schemars(length(max = 64))]
    pub renew_time: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Ready,
    Open,
    Ended,
}

/// The status says how far the session has come, and how to reach it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionStatus {
    /// Pending waits for the agent, and Ready waits for the ticket.
    pub phase: Phase,
    /// The level in force, which is the lower of the person's and the agent's.
    pub access: Access,
    /// The namespace that kubectl starts in.
    pub default_namespace: String,
    /// The hub replica that holds the agent's end of the tunnel.
    pub replica: String,
    /// That replica's admin address.
    pub address: String,
    /// The Service that leads to the hub, as NAMESPACE/NAME. If it is empty, callers use the
    /// address.
    pub service: String,
    /// The SHA-256 of the hub's CA certificate, in hex.
    pub ca_sha256: String,
    /// Why the session has ended.
    pub message: String,
}

impl DebugSession {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map_or(Phase::Pending, |it| it.phase)
    }

    pub fn expiry(&self) -> Timestamp {
        let created = self.metadata.creation_timestamp.as_ref();
        let lasts = SignedDuration::from_secs(self.spec.seconds).min(LONGEST);
        (created.and_then(|time| time.0.checked_add(lasts).ok())).unwrap_or_default()
    }

    /// With no hub running, nothing marks a session as ended. Its renewals still stop.
    pub fn is_open(&self, now: Timestamp) -> bool {
        let renewed = self.spec.renew_time.parse::<Timestamp>();
        self.phase() == Phase::Open
            && now < self.expiry()
            && renewed.is_ok_and(|time| now.duration_since(time) < CLOCK_SKEW)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_session_is_open_until_its_end_its_time_or_its_last_renewal() {
        let now = "2030-01-01T12:30:00Z".parse().unwrap();
        for (phase, seconds, renewed, wanted) in [
            ("Open", 3600, "12:29:58", true),
            ("Open", i64::MAX, "12:31:00", true),
            ("Ready", 3600, "12:29:58", false),
            ("Ended", 3600, "12:29:58", false),
            ("Open", 1800, "12:29:58", false),
            ("Open", 3600, "12:20:00", false),
        ] {
            let session: DebugSession = serde_json::from_value(json!({
                "metadata": {"creationTimestamp": "2030-01-01T12:00:00Z"},
                "spec": {"seconds": seconds, "renewTime": format!("2030-01-01T{renewed}Z")},
                "status": {"phase": phase},
            }))
            .unwrap();
            assert_eq!(session.is_open(now), wanted, "{phase} {seconds} {renewed}");
        }
    }
}
