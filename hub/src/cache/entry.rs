//! One cluster's state behind its lock, and the signals that a change to it sends.

use parking_lot::Mutex;
use tokio::sync::{Notify, watch::Sender};

use crate::model::Cluster;

pub struct ClusterEntry {
    pub name: String,
    pub state: Mutex<Cluster>,
    /// Wakes the cluster's sessions.
    pub changed: Sender<()>,
    /// Wakes the cluster's controller.
    pub wake_controller: Notify,
}

impl ClusterEntry {
    pub fn update<R>(&self, change: impl FnOnce(&mut Cluster) -> R) -> R {
        self.update_for(None, change)
    }

    /// Replans only `work` if one is named, so the change must not affect other works' orders.
    pub fn update_for<R>(&self, work: Option<&str>, change: impl FnOnce(&mut Cluster) -> R) -> R {
        let mut cluster = self.state.lock();
        let result = change(&mut cluster);
        cluster.replan(work);
        drop(cluster);
        self.changed.send_replace(());
        self.wake_controller.notify_one();
        result
    }
}
