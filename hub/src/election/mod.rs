//! This process among the hub's replicas. Each holds a Lease of its own to show that it is alive,
//! and one holds the Lease `pennant-hub` too, and leads.

mod ownership;

use std::{sync::Arc, time::Duration};

use pennant_api::names;
use pennant_runtime::{
    admin::Readiness,
    client::Client,
    lease::{Lease, LeaseGuard, PROCESS},
    log_once::LogOnce,
};
use tokio::time::Instant;

pub use self::ownership::{Ownership, Role};
use crate::{
    app::Hub,
    controller::{addon, replicas},
};

/// Longer than an agent's longest wait between attempts to connect. A process that is younger
/// calls no roll, so that a restart of the whole hub marks no cluster offline.
const STARTUP_GRACE: Duration = Duration::from_secs(15);

pub struct Replica {
    pub leading: LeaseGuard,
    alive: LeaseGuard,
    lease_duration: Duration,
}

/// What keeps a [`Replica`] true.
pub struct Leases {
    own: Lease,
    leader: Lease,
}

impl Replica {
    pub fn new(client: &Client, namespace: &str, lease_duration: Duration) -> (Self, Leases) {
        let lease = |name: &str| Lease::new(client.clone(), namespace, name, lease_duration);
        let own = lease(&format!("{}{}", names::REPLICA_LEASE_PREFIX, *PROCESS));
        let leader = lease(names::HUB_LEASE);
        let replica = Self {
            leading: leader.guard(),
            alive: own.guard(),
            lease_duration,
        };
        (replica, Leases { own, leader })
    }

    pub fn role(&self) -> Role<'static> {
        Role {
            replica: &PROCESS,
            leads: self.leading.is_held(),
        }
    }

    /// Waits until its own Lease has gone unrenewed for twice its duration. The leader has taken it
    /// for dead by then, and its agents are better off elsewhere.
    pub async fn lease_lost(&self) {
        self.alive.lapsed(self.lease_duration * 4 / 3).await;
    }
}

impl Leases {
    /// Waits until the replica has its own Lease.
    pub async fn join(&mut self) {
        self.own.acquire(|_| {}).await;
    }

    /// Keeps the replica's Lease and leads when it can, until shutdown.
    pub async fn keep(self, hub: Arc<Hub>, readiness: Readiness) {
        let Self {
            mut own,
            mut leader,
        } = self;
        // It is never released: running out gives its agents the time to reach another replica.
        let living = async {
            loop {
                own.keep().await;
                own.acquire(|_| {}).await;
            }
        };
        let telling = async {
            loop {
                readiness.ready();
                hub.replica.lease_lost().await;
                readiness.waiting_for("its Lease to be renewed");
                hub.replica.alive.held().await;
            }
        };
        let all = async { tokio::join!(living, telling, lead(&hub, &mut leader)) };
        hub.shutdown.run_until_cancelled(all).await;
        // A write that is still in flight is guarded by a resourceVersion, so a successor may start.
        leader.release().await;
    }
}

async fn lead(hub: &Arc<Hub>, lease: &mut Lease) {
    let (settled, lease_guard) = (Instant::now() + STARTUP_GRACE, &hub.replica.leading);
    loop {
        let mut rival = LogOnce::default();
        let standing_by = |leader: &str| {
            if rival.should_log(leader) {
                tracing::info!(leader, "another replica leads");
            }
        };
        lease.acquire(standing_by).await;
        tracing::info!("leading");
        let calling = async {
            tokio::time::sleep_until(settled).await;
            replicas::run(hub, lease_guard, hub.replica.lease_duration).await;
        };
        tokio::select! {
            () = lease.keep() => tracing::warn!("another replica has taken the Lease"),
            () = addon::run(hub, lease_guard.clone()) => {}
            () = calling => {}
        }
    }
}
