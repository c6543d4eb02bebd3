//! Whether a hub runs. Without one, every status stays as it was last written.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use pennant_api::names::HUB_LEASE;
use pennant_runtime::{client::Request, lease};
use serde::Serialize;

use crate::client::ClusterClient;

/// Another replica takes an expired or released Lease within this time.
const FAILOVER: SignedDuration = SignedDuration::from_secs(6);
const ALL_LEASES: &str = "/apis/coordination.k8s.io/v1/leases";

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(tag = "state", rename_all_fields = "camelCase")]
pub enum HubState {
    #[default]
    Running,
    /// `as_of` is `None` if no hub has ever run.
    Stopped { as_of: Option<Timestamp> },
    /// The management cluster has stopped answering.
    Unreachable { as_of: Timestamp, cause: String },
    /// The user may not read the leader's Lease.
    Unknown,
}

impl HubState {
    pub async fn read(hub: &ClusterClient) -> Result<Self> {
        HubProbe::new(hub).await.read(Duration::from_secs(30)).await
    }

    /// `now` is the API server's time.
    fn of(lease: Option<&Lease>, now: Timestamp) -> Self {
        let as_of = lease.and_then(lease::written_at);
        let spec = lease.and_then(|it| it.spec.as_ref());
        let held = spec.filter(|it| it.holder_identity.as_ref().is_some_and(|it| !it.is_empty()));
        let seconds = held.and_then(|it| it.lease_duration_seconds).unwrap_or(0);
        let lasts = SignedDuration::from_secs(seconds.into()) + FAILOVER;
        match as_of {
            Some(written) if now.duration_since(written) <= lasts => Self::Running,
            _ => Self::Stopped { as_of },
        }
    }

    /// Whether the statuses are known to be out of date.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Stopped { .. } | Self::Unreachable { .. })
    }

    /// Returns what a screen has to say before anything else.
    pub fn notice(&self) -> Option<String> {
        Some(match self {
            Self::Running => return None,
            Self::Stopped { as_of: None } => {
                "No hub is running, so no status is current. Run `pennant doctor`.".to_owned()
            }
            Self::Stopped { as_of: Some(time) } => format!(
                "No hub is running, so every status is as of {time:.0}. Run `pennant doctor`."
            ),
            Self::Unreachable { as_of, cause } => {
                format!("Every status is as of {as_of:.0}: {cause}.")
            }
            Self::Unknown => format!(
                "The statuses may be old: it takes `get` on the Lease {HUB_LEASE} to tell whether a hub is running."
            ),
        })
    }
}

pub struct HubProbe<'a> {
    hub: &'a ClusterClient,
    /// How far the API server's clock is ahead of this machine's.
    offset: SignedDuration,
}

impl<'a> HubProbe<'a> {
    pub async fn new(hub: &'a ClusterClient) -> Self {
        let time = hub.time().await;
        let offset = time.map(|time| time.duration_since(Timestamp::now()));
        Self {
            hub,
            offset: offset.unwrap_or_default(),
        }
    }

    pub async fn read(&self, deadline: Duration) -> Result<HubState> {
        let (api, namespace) = (&self.hub.api, &self.hub.namespace);
        let own = Request::get(format!("{}/{HUB_LEASE}", lease::collection(namespace)));
        let found = match api.find::<Lease>(own.within(deadline)).await {
            // Nothing else that shows a status needs --hub-namespace, so it may not be given.
            Ok(None) => {
                let anywhere = Request::get(ALL_LEASES).named(HUB_LEASE).within(deadline);
                let all = api.list::<Lease>(anywhere).await;
                all.map(|all| all.into_iter().max_by_key(lease::written_at))
            }
            other => other,
        };
        match found {
            Ok(lease) => Ok(HubState::of(
                lease.as_ref(),
                Timestamp::now().checked_add(self.offset)?,
            )),
            Err(error) if error.code() == Some(403) => Ok(HubState::Unknown),
            Err(error) => Err(self.hub.explain(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hub_has_stopped_once_another_replica_would_have_taken_over() {
        let is_stale = |holder: &str, second: u8| {
            let lease = json!({
                "metadata": {"managedFields": [{"time": "2030-01-01T12:00:00Z"}]},
                "spec": {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2031-01-01T00:00:00.000000Z"},
            });
            let now = format!("2030-01-01T12:00:{second:02}Z").parse().unwrap();
            HubState::of(Some(&serde_json::from_value(lease).unwrap()), now).is_stale()
        };
        assert_eq!([is_stale("a", 21), is_stale("a", 22)], [false, true]);
        assert_eq!([is_stale("", 6), is_stale("", 7)], [false, true]);
        assert!(HubState::of(None, Timestamp::UNIX_EPOCH).is_stale());
    }
}
