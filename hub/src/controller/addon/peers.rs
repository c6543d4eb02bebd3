//! Which of the hub's replicas has room for a render.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use pennant_api::names;
use pennant_runtime::{
    client::{Client, Request},
    lease::{self, PROCESS},
};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

/// A replica runs this many at once.
const OWN_RENDERS: usize = 4;
/// Another replica gets more, since some of them are on their way there or back.
const PEER_RENDERS: usize = 6;
const RELIST: Duration = Duration::from_secs(5);
/// A replica that has failed is not asked again for this long.
const REST: Duration = Duration::from_secs(30);

struct Peer {
    slots: Arc<Semaphore>,
    rests_until: Instant,
}

pub struct Peers {
    pub own_slots: Semaphore,
    /// When the Leases were last listed, and the other replicas that they showed.
    others: Mutex<(Option<Instant>, BTreeMap<String, Peer>)>,
}

impl Default for Peers {
    fn default() -> Self {
        Self {
            own_slots: Semaphore::new(OWN_RENDERS),
            others: Mutex::default(),
        }
    }
}

impl Peers {
    /// Returns a replica that has room for a render, and that room.
    pub async fn pick(
        &self,
        client: &Client,
        namespace: &str,
    ) -> Option<(String, OwnedSemaphorePermit)> {
        let (listed, others) = &mut *self.others.lock().await;
        if listed.is_none_or(|at| at.elapsed() > RELIST) {
            let list = Request::get(lease::collection(namespace)).within(RELIST);
            let leases = client.list(list).await.unwrap_or_default();
            let names = Vec::from_iter(leases.iter().filter_map(other_replica));
            others.retain(|name, _| names.contains(&name.as_str()));
            for name in names {
                others.entry(name.to_owned()).or_insert_with(|| Peer {
                    slots: Arc::new(Semaphore::new(PEER_RENDERS)),
                    rests_until: Instant::now(),
                });
            }
            *listed = Some(Instant::now());
        }
        let able = others
            .iter()
            .filter(|(_, it)| it.rests_until <= Instant::now());
        let (name, peer) = able.max_by_key(|(_, it)| it.slots.available_permits())?;
        Some((name.clone(), peer.slots.clone().try_acquire_owned().ok()?))
    }

    pub async fn rest(&self, name: &str) {
        if let Some(peer) = self.others.lock().await.1.get_mut(name) {
            peer.rests_until = Instant::now() + REST;
        }
    }
}

fn other_replica(lease: &Lease) -> Option<&str> {
    let name = lease
        .metadata
        .name
        .as_ref()?
        .strip_prefix(names::REPLICA_LEASE_PREFIX)?;
    (name != *PROCESS).then_some(name)
}
