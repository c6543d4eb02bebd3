//! What the Leases say of the servers: which are alive, and how far off their clocks are.

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use pennant_api::{Side, instance::Instance, names};
use pennant_runtime::{
    client::{Meta, Request},
    lease,
};

use super::site::Site;
use crate::{hub, hub::Progress};

/// A process that holds a Lease.
#[derive(Debug, PartialEq)]
pub struct Pulse {
    pub holder: String,
    /// How far its clock is ahead of the API server's.
    pub ahead: SignedDuration,
}

impl Pulse {
    /// The API server dates each write in `managedFields`, so the holder's clock does not count
    /// towards whether it is alive.
    fn of(lease: Lease, side: Side, instance: &Instance, now: Timestamp) -> Option<Self> {
        let name = lease.metadata.name?;
        let is_own = match side {
            Side::Hub => name == names::HUB_LEASE || name.starts_with(names::REPLICA_LEASE_PREFIX),
            Side::Agent => name == instance.agent_name(),
        };
        let spec = lease.spec.filter(|_| is_own)?;
        let renewed = spec.renew_time?.0;
        let writes = lease.metadata.managed_fields.into_iter().flatten();
        let written = writes
            .filter_map(|it| Some(it.time?.0))
            .max()
            .unwrap_or(renewed);
        let lasts = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
        (now.duration_since(written) <= lasts).then_some(Self {
            holder: spec.holder_identity.filter(|holder| !holder.is_empty())?,
            ahead: renewed.duration_since(written),
        })
    }
}

/// The API server's time, to the second. Anyone may ask who they are, and the answer is dated.
pub async fn server_time(site: &Site) -> anyhow::Result<Timestamp> {
    let answer: Meta = site.send(hub::who_am_i()).await?;
    let time = answer.metadata.creation_timestamp;
    Ok(time.context("the API server does not tell its time")?.0)
}

pub async fn living(site: &Site) -> anyhow::Result<Vec<Pulse>> {
    let now = server_time(site).await?;
    let leases: Vec<Lease> = site
        .list(Request::get(lease::collection(&site.namespace)))
        .await?;
    let mut all: Vec<Pulse> = (leases.into_iter())
        .filter_map(|lease| Pulse::of(lease, site.side, &site.instance, now))
        .collect();
    all.sort_by(|a, b| a.holder.cmp(&b.holder));
    all.dedup_by(|a, b| a.holder == b.holder);
    Ok(all)
}

pub async fn wait_until_stopped(site: &Site, timeout: SignedDuration) -> anyhow::Result<()> {
    hub::wait(timeout, async || {
        Ok(match living(site).await?.first() {
            None => Progress::Done(()),
            Some(Pulse { holder, .. }) => Progress::Waiting(format!(
                "waiting for the {} {holder} to stop; if you started it yourself, stop it",
                site.side.name()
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
    fn life_goes_by_the_api_servers_clock_and_not_the_holders() {
        let pulse = |name: &str, holder: &str, now: &str| {
            let lease = json!({
                "metadata": {"name": name, "managedFields": [{"time": "2030-01-01T12:00:00Z"}]},
                "spec": {
                    "holderIdentity": holder, "leaseDurationSeconds": 15,
                    "renewTime": "2030-01-01T11:00:00.000000Z",
                },
            });
            let now = format!("2030-01-01T{now}Z").parse().unwrap();
            Pulse::of(
                serde_json::from_value(lease).unwrap(),
                Side::Hub,
                &Instance::default(),
                now,
            )
            .map(|it| it.ahead)
        };
        let behind = Some(SignedDuration::from_hours(-1));
        assert_eq!(pulse("pennant-replica-a", "a", "12:00:15"), behind);
        assert_eq!(pulse("pennant-replica-a", "a", "12:00:16"), None);
        assert_eq!(pulse("pennant-hub", "", "12:00:00"), None);
        assert_eq!(pulse("pennant-agent", "a", "12:00:00"), None);
    }
}
