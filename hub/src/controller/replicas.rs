//! The leader's check for dead replicas. It deletes their Leases and marks their claims as stale.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use pennant_api::names;
use pennant_runtime::{
    client::{self, Client, Request},
    lease::{self, LeaseGuard, PROCESS},
    log_once::LogOnce,
    paths::escape,
};
use serde_json::json;
use tokio::time::Instant;

use crate::{cache::Cache, rate_limit::Limits};

/// How many checks in a row may skip marking stale claims while agents queue to connect here.
const MAX_POSTPONED: u32 = 12;

pub struct ReplicasContext {
    pub client: Client,
    pub namespace: String,
    pub cache: Arc<Cache>,
    /// The limits show whether agents are queueing to connect.
    pub limits: Arc<Limits>,
    pub lease_duration: Duration,
}

/// When each Lease was last seen to change, by the leader's own clock.
#[derive(Default)]
struct ReplicaLiveness {
    seen: HashMap<String, (Option<String>, Instant)>,
    last_check: Option<Instant>,
    postponed: u32,
}

impl ReplicaLiveness {
    /// Returns the expired Leases. After a gap in checks of more than `longest_gap`, as in an
    /// outage of the API server, every Lease gets its full duration again.
    fn expired<'a>(
        &mut self,
        leases: &'a [Lease],
        now: Instant,
        longest_gap: Duration,
    ) -> Vec<&'a Lease> {
        let mut before = std::mem::take(&mut self.seen);
        if self
            .last_check
            .replace(now)
            .is_some_and(|last| now - last > longest_gap)
        {
            before.clear();
        }
        let has_expired = |lease: &&Lease| {
            let (name, version) = (lease.name_any(), lease.resource_version());
            let unchanged = before.remove(&name).filter(|(last, _)| *last == version);
            let since = unchanged.map_or(now, |(_, since)| since);
            self.seen.insert(name, (version, since));
            let seconds = lease
                .spec
                .as_ref()
                .and_then(|spec| spec.lease_duration_seconds);
            now - since >= Duration::from_secs(seconds.unwrap_or(1).unsigned_abs().into())
        };
        leases.iter().filter(has_expired).collect()
    }
}

pub async fn run(ctx: &ReplicasContext, lease_guard: &LeaseGuard) {
    let (mut liveness, mut log_once) = (ReplicaLiveness::default(), LogOnce::default());
    loop {
        lease_guard.held().await;
        match check_once(ctx, &mut liveness).await {
            Ok(()) => drop(log_once.reset()),
            Err(error) if log_once.should_log(&error.to_string()) => {
                tracing::warn!(%error, "cannot check the replicas' Leases; retrying");
            }
            Err(_) => {}
        }
        tokio::time::sleep(ctx.lease_duration / 4).await;
    }
}

async fn check_once(
    ctx: &ReplicasContext,
    liveness: &mut ReplicaLiveness,
) -> Result<(), client::Error> {
    // A replica has its Lease before it claims a cluster, so the claims are read first.
    let mut claims = Vec::new();
    for entry in ctx.cache.entries() {
        let cluster = entry.state.lock();
        for instance in cluster.instance_statuses() {
            let claim = instance.stream.clone().filter(|it| it.replica != *PROCESS);
            claims.extend(claim.map(|claim| (entry.clone(), instance.name.clone(), claim)));
        }
    }
    let collection = lease::collection(&ctx.namespace);
    let list = Request::get(&collection).within(ctx.lease_duration / 2);
    let mut leases: Vec<Lease> = ctx.client.list(list).await?;
    let replica = |lease: &Lease| {
        let name = lease.metadata.name.as_ref()?;
        Some(name.strip_prefix(names::REPLICA_LEASE_PREFIX)?.to_owned())
    };
    leases.retain(|lease| replica(lease).is_some_and(|name| name != *PROCESS));
    let mut alive: Vec<String> = leases.iter().filter_map(replica).collect();

    for lease in liveness.expired(&leases, Instant::now(), ctx.lease_duration * 2 / 3) {
        let path = format!("{collection}/{}", escape(&lease.name_any()));
        let guard = json!({"preconditions": {"resourceVersion": lease.resource_version()}});
        match ctx.client.run(Request::delete(path, &guard)).await {
            Err(error) if error.is_conflict() => continue,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => tracing::info!(replica = replica(lease), "a replica's Lease has run out"),
        }
        alive.retain(|name| Some(name) != replica(lease).as_ref());
    }
    let is_busy = ctx.limits.openings.available_permits() == 0;
    liveness.postponed = if is_busy {
        liveness.postponed.saturating_add(1)
    } else {
        0
    };
    if (1..=MAX_POSTPONED).contains(&liveness.postponed) {
        return Ok(());
    }
    for (entry, instance, claim) in claims {
        if !alive.contains(&claim.replica) {
            entry.update(|cluster| cluster.stale_claims.insert(instance, claim));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the number of expired Leases at each check, given its second and resourceVersion.
    fn checks<const N: usize>(all: [(u64, &str); N]) -> [usize; N] {
        let (mut liveness, start) = (ReplicaLiveness::default(), Instant::now());
        all.map(|(second, version)| {
            let lease = json!({"metadata": {"name": "b", "resourceVersion": version}, "spec": {"leaseDurationSeconds": 15}});
            let leases = [serde_json::from_value(lease).unwrap()];
            let now = start + Duration::from_secs(second);
            liveness.expired(&leases, now, Duration::from_secs(10)).len()
        })
    }

    #[test]
    fn a_lease_runs_out_its_own_duration_after_it_last_changed() {
        assert_eq!(
            checks([(0, "1"), (8, "2"), (16, "2"), (22, "2"), (23, "2")]),
            [0, 0, 0, 0, 1]
        );
    }

    #[test]
    fn time_in_which_the_leader_could_not_look_does_not_count() {
        assert_eq!(
            checks([(0, "1"), (60, "1"), (70, "1"), (75, "1")]),
            [0, 0, 0, 1]
        );
    }
}
