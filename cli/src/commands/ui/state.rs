//! What the dashboard knows, for all its pages together.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::Value;
use tokio::sync::watch;

use super::on_demand::OnDemand;
use crate::{
    client::ClusterClient,
    ops::fleet::{
        Fleet,
        assessment::Assessment,
        live,
        sessions::{self, OpenSessions},
        timeline,
    },
};

/// Lets a burst of changes become one snapshot.
const INTERVAL: Duration = Duration::from_millis(500);

pub struct Snapshot {
    pub fleet: Fleet,
    /// Sorted by cluster and name.
    pub works: Vec<Assessment>,
}

impl Snapshot {
    pub fn of(fleet: Fleet) -> Self {
        Self {
            works: fleet.assess_all(),
            fleet,
        }
    }
}

pub struct Dashboard {
    pub hub: Arc<ClusterClient>,
    pub snapshot: watch::Receiver<Arc<Snapshot>>,
    pub sessions: watch::Receiver<OpenSessions>,
    pub timeline: OnDemand<Vec<timeline::Entry>>,
    pub statuses: OnDemand<pennant_api::status::WorkStatus>,
    pub diffs: OnDemand<Value>,
}

impl Dashboard {
    pub async fn start(hub: ClusterClient) -> Result<Self> {
        let hub = Arc::new(hub);
        let mut live = live::start(hub.clone()).await?;
        let take = |live: &mut watch::Receiver<Fleet>| {
            let fleet = live.borrow_and_update().clone();
            Arc::new(Snapshot::of(fleet))
        };
        let (sender, snapshot) = watch::channel(take(&mut live));
        tokio::spawn(async move {
            while live.changed().await.is_ok() {
                sender.send_replace(take(&mut live));
                tokio::time::sleep(INTERVAL).await;
            }
        });
        Ok(Self {
            sessions: sessions::follow(hub.clone()),
            hub,
            snapshot,
            timeline: OnDemand::default(),
            statuses: OnDemand::default(),
            diffs: OnDemand::default(),
        })
    }
}
