//! Addons. The replica that holds the Lease `pennant-hub` runs one task for each.
//!
//! A task surveys the cache (`survey`, `member`), decides (`plan`, `status`), keeps its progress in
//! a Secret (`history`, `shelf`), renders (`workshop`, `generate`) and writes works (`write`).

mod collect;
mod generate;
mod history;
mod member;
mod plan;
#[cfg(test)]
mod plan_tests;
mod policy;
mod preview;
pub mod record;
mod secrets;
mod shelf;
mod status;
mod survey;
mod task;
mod workshop;
mod write;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use pennant_common::{
    lease::{Lease, Tenure},
    retry::Complaint,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::preview::preview;
use crate::run::Hub;

/// Leads whenever this process has the Lease, until shutdown.
pub async fn lead(hub: Arc<Hub>, lease_duration: Duration) {
    let mut lease = Lease::new(
        hub.client.clone(),
        &hub.namespace,
        "pennant-hub",
        lease_duration,
    );
    let leading = async {
        loop {
            let mut rival = Complaint::default();
            let standing_by = |leader: &str| {
                if rival.is_new(leader) {
                    tracing::info!(leader, "another replica rolls Addons out");
                }
            };
            lease.acquire(standing_by).await;
            tracing::info!("leading");
            let tenure = lease.tenure();
            tokio::select! {
                () = lease.keep() => tracing::warn!("another replica has taken the Lease"),
                () = follow(&hub, tenure) => {}
            }
        }
    };
    hub.shutdown.run_until_cancelled(leading).await;
    // A write that is still in flight is guarded by a resourceVersion, so a successor may start.
    lease.release().await;
}

/// Keeps one task running for each Addon.
async fn follow(hub: &Arc<Hub>, tenure: Tenure) {
    let since = Timestamp::now();
    let _collector =
        AbortOnDropHandle::new(tokio::spawn(collect::run(hub.clone(), tenure.clone())));
    let mut tasks = HashMap::new();
    let mut changes = hub.index.addon_names.subscribe();
    loop {
        let addons = hub.index.addons();
        tasks.retain(|uid, _| addons.iter().any(|(addon, _)| addon.meta.uid == *uid));
        for (addon, wake) in addons {
            tasks.entry(addon.meta.uid.clone()).or_insert_with(|| {
                let span = tracing::info_span!("addon", addon = addon.name);
                AbortOnDropHandle::new(tokio::spawn(
                    task::run(hub.clone(), addon.name.clone(), wake, tenure.clone(), since)
                        .instrument(span),
                ))
            });
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}
