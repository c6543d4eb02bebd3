//! Leader election. Each replica holds a Lease of its own to show that it is alive, and the leader
//! also holds the Lease `pennant-hub`.

pub mod ownership;

use std::time::Duration;

use pennant_api::names;
use pennant_runtime::{
    admin::Readiness,
    client::Client,
    lease::{Lease, LeaseGuard, PROCESS},
    log_once::LogOnce,
};
use tokio_util::sync::CancellationToken;

pub use self::ownership::{Ownership, Role};

pub struct Replica {
    pub leading: LeaseGuard,
    alive: LeaseGuard,
    lease_duration: Duration,
}

/// The two Leases whose state a [`Replica`] reports.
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

    /// Waits until the replica's own Lease has gone unrenewed for twice its duration. By then the
    /// leader has declared the replica dead, and its agents should connect to another.
    pub async fn lease_lost(&self) {
        self.alive.lapsed(self.lease_duration * 4 / 3).await;
    }
}

impl Leases {
    /// Waits until the replica has its own Lease.
    pub async fn join(&mut self) {
        self.own.acquire(|_| {}).await;
    }

    /// Keeps the replica's Lease until shutdown, and runs `leader_tasks` whenever it leads.
    pub async fn keep(
        self,
        replica: &Replica,
        readiness: Readiness,
        shutdown: &CancellationToken,
        leader_tasks: impl AsyncFn(),
    ) {
        let Self {
            mut own,
            mut leader,
        } = self;
        // This Lease is never released: its expiry gives the agents time to reach another replica.
        let renewing = async {
            loop {
                own.keep().await;
                own.acquire(|_| {}).await;
            }
        };
        let reporting = async {
            loop {
                readiness.ready();
                replica.lease_lost().await;
                readiness.waiting_for("its Lease to be renewed");
                replica.alive.held().await;
            }
        };
        let all = async { tokio::join!(renewing, reporting, lead(&mut leader, leader_tasks)) };
        shutdown.run_until_cancelled(all).await;
        // Writes in flight are guarded by resourceVersions, so a successor may start at once.
        leader.release(None).await;
    }
}

async fn lead(lease: &mut Lease, tasks: impl AsyncFn()) {
    loop {
        let mut rival = LogOnce::default();
        let standing_by = |leader: &str| {
            if rival.should_log(leader) {
                tracing::info!(leader, "another replica leads");
            }
        };
        lease.acquire(standing_by).await;
        tracing::info!("leading");
        tokio::select! {
            () = lease.keep() => tracing::warn!("another replica has taken the Lease"),
            () = tasks() => {}
        }
    }
}
