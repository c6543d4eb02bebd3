//! What the parts of the tunnel share.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use hyper::upgrade::Upgraded;
use parking_lot::Mutex;
use pennant_runtime::client::Client;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::cache::{SessionCache, SessionKey};
use crate::{ca, cache::Cache, counters::Counters};

/// One replica holds the agents' ends of at most this many sessions.
pub const MAX_SESSIONS: usize = 128;
/// One replica checks or passes on at most this many people's connections.
pub const MAX_CALLERS: usize = 256;

pub struct TunnelContext {
    pub(super) client: Client,
    pub(super) cache: Arc<Cache>,
    pub(super) ca: Arc<ca::Store>,
    pub(super) counters: Arc<Counters>,
    pub(super) shutdown: CancellationToken,
    pub(super) admin_address: SocketAddr,
    /// As `NAMESPACE/NAME`. It is empty for a hub that runs outside a cluster.
    pub(super) service: String,
    pub(super) sessions: SessionCache,
    /// The sessions that wait on this replica for their ticket.
    pub(super) waiting: Mutex<BTreeMap<SessionKey, mpsc::Sender<Upgraded>>>,
    pub(super) session_slots: Arc<Semaphore>,
    pub(super) caller_slots: Arc<Semaphore>,
}

impl TunnelContext {
    pub fn new(
        client: Client,
        cache: Arc<Cache>,
        ca: Arc<ca::Store>,
        counters: Arc<Counters>,
        shutdown: CancellationToken,
        admin_address: SocketAddr,
        service: String,
    ) -> Self {
        Self {
            client,
            cache,
            ca,
            counters,
            shutdown,
            admin_address,
            service,
            sessions: SessionCache::default(),
            waiting: Mutex::default(),
            session_slots: Arc::new(Semaphore::new(MAX_SESSIONS)),
            caller_slots: Arc::new(Semaphore::new(MAX_CALLERS)),
        }
    }

    /// Returns how many sessions this replica holds.
    pub fn held(&self) -> usize {
        MAX_SESSIONS - self.session_slots.available_permits()
    }
}
