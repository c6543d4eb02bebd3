//! What the reconcilers of all works share.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use pennant_api::instance::Instance;
use pennant_runtime::client::Client;

use crate::{
    cluster::{applied_work::AppliedWorkStore, informer::Informers, writer::Writer},
    concurrency::Limits,
    discovery::Discovery,
    drift::ManualManagers,
    registry::WorkRegistry,
};

pub struct Context {
    pub client: Client,
    pub writer: Arc<Writer>,
    pub registry: Arc<WorkRegistry>,
    pub informers: Informers,
    pub discovery: Discovery,
    pub limits: Arc<Limits>,
    /// The key for the digests of Secrets.
    pub hmac_key: Vec<u8>,
    pub manual_managers: ManualManagers,
    pub require_executor: bool,
    pub lease_duration: Duration,
    pub lease_locks: LeaseLocks,
}

impl Context {
    /// Returns an empty store, which has not read the work's AppliedWork.
    pub fn applied_work(&self, work: &str) -> AppliedWorkStore {
        AppliedWorkStore::new(self.writer.clone(), self.registry.clone(), work)
    }
}

/// Lets one work at a time hold another instance's Lease, so that no work releases it early.
#[derive(Default)]
pub struct LeaseLocks(parking_lot::Mutex<BTreeMap<Instance, Arc<tokio::sync::Mutex<()>>>>);

impl LeaseLocks {
    pub fn of(&self, instance: &Instance) -> Arc<tokio::sync::Mutex<()>> {
        self.0.lock().entry(instance.clone()).or_default().clone()
    }
}
