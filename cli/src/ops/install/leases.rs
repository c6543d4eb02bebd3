//! Reads from Leases which servers are alive, and how far off their clocks are.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use pennant_api::{Side, instance::Instance, names};
use pennant_runtime::{client::Request, lease};

use super::installation::Installation;
use crate::ops::wait::{Progress, wait_for};

/// A process that holds a Lease.
#[derive(Debug, PartialEq)]
pub struct LeaseHolder {
    pub identity: String,
    /// How far the holder's clock is ahead of the API server's.
    pub ahead: SignedDuration,
}

impl LeaseHolder {
    /// Returns the holder if it is alive. `now` is the API server's time.
    fn of(lease: Lease, side: Side, instance: &Instance, now: Timestamp) -> Option<Self> {
        let written = lease::written_at(&lease)?;
        let name = lease.metadata.name?;
        let is_own = match side {
            Side::Hub => name == names::HUB_LEASE || name.starts_with(names::REPLICA_LEASE_PREFIX),
            Side::Agent => name == instance.agent_name(),
        };
        let spec = lease.spec.filter(|_| is_own)?;
        let renewed = spec.renew_time?.0;
        let lasts = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
        (now.duration_since(written) <= lasts).then_some(Self {
            identity: spec.holder_identity.filter(|holder| !holder.is_empty())?,
            ahead: renewed.duration_since(written),
        })
    }
}

pub async fn live_holders(server: &Installation) -> Result<Vec<LeaseHolder>> {
    let now = server.time().await?;
    let leases: Vec<Lease> = server
        .list(Request::get(lease::collection(&server.namespace)))
        .await?;
    let mut all: Vec<LeaseHolder> = (leases.into_iter())
        .filter_map(|lease| LeaseHolder::of(lease, server.side, &server.instance, now))
        .collect();
    all.sort_by(|a, b| a.identity.cmp(&b.identity));
    all.dedup_by(|a, b| a.identity == b.identity);
    Ok(all)
}

pub async fn wait_until_stopped(server: &Installation, timeout: SignedDuration) -> Result<()> {
    wait_for(timeout, async || {
        Ok(match live_holders(server).await?.first() {
            None => Progress::Done(()),
            Some(LeaseHolder { identity, .. }) => Progress::Waiting(format!(
                "waiting for the {} {identity} to stop; if you started it yourself, stop it",
                server.side.name()
            )),
        })
    })
    .await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn liveness_uses_the_api_servers_clock_and_not_the_holders() {
        let ahead = |name: &str, holder: &str, now: &str| {
            let lease = json!({
                "metadata": {"name": name, "managedFields": [{"time": "2030-01-01T12:00:00Z"}]},
                "spec": {
                    "holderIdentity": holder, "leaseDurationSeconds": 15,
                    "renewTime": "2030-01-01T11:00:00.000000Z",
                },
            });
            let now = format!("2030-01-01T{now}Z").parse().unwrap();
            LeaseHolder::of(
                serde_json::from_value(lease).unwrap(),
                Side::Hub,
                &Instance::default(),
                now,
            )
            .map(|it| it.ahead)
        };
        let behind = Some(SignedDuration::from_hours(-1));
        assert_eq!(ahead("pennant-replica-a", "a", "12:00:15"), behind);
        assert_eq!(ahead("pennant-replica-a", "a", "12:00:16"), None);
        assert_eq!(ahead("pennant-hub", "", "12:00:00"), None);
        assert_eq!(ahead("pennant-agent", "a", "12:00:00"), None);
    }
}
