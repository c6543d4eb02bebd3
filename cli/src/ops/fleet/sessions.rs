//! Reads the debugging sessions, which a user's role or an older hub may not offer.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use pennant_api::session::DebugSession;
use pennant_runtime::{
    client::{Error, Request},
    paths,
};
use tokio::sync::watch;

use super::manual_changes::{self, ManualChange};
use crate::client::ClusterClient;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Each refusal lands in the hub's audit log, and a role seldom changes.
const REFUSED_INTERVAL: Duration = Duration::from_secs(60);

/// The open sessions, or `None` if the user may not list them.
pub type OpenSessions = Option<Vec<ManualChange>>;

async fn list(
    hub: &ClusterClient,
    cluster: Option<&str>,
) -> Result<Option<Vec<DebugSession>>, Error> {
    let path = cluster.map_or(paths::ALL_SESSIONS.to_owned(), paths::sessions_path);
    match hub.api.list(Request::get(path)).await {
        Err(error) if error.code() == Some(403) => Ok(None),
        // A hub without the CRD has no sessions.
        Err(error) if error.is_not_found() => Ok(Some(Vec::new())),
        outcome => outcome.map(Some),
    }
}

fn open_now(all: Option<&[DebugSession]>) -> OpenSessions {
    all.map(|all| manual_changes::of_sessions(all, Timestamp::now()))
}

pub async fn read(hub: &ClusterClient, cluster: Option<&str>) -> anyhow::Result<OpenSessions> {
    let all = list(hub, cluster)
        .await
        .map_err(|error| hub.explain(error))?;
    Ok(open_now(all.as_deref()))
}

/// Polls for as long as the program runs. A watch would not do, since a session can lapse with no
/// change to its object.
pub fn follow(hub: Arc<ClusterClient>) -> watch::Receiver<OpenSessions> {
    let (sender, receiver) = watch::channel(Some(Vec::new()));
    tokio::spawn(async move {
        let mut known = Some(Vec::new());
        loop {
            // While the hub cannot be reached, the last known sessions stay until they lapse.
            known = list(&hub, None).await.unwrap_or(known);
            let open = open_now(known.as_deref());
            sender.send_if_modified(|sent| std::mem::replace(sent, open) != *sent);
            let interval = if known.is_some() {
                POLL_INTERVAL
            } else {
                REFUSED_INTERVAL
            };
            tokio::time::sleep(interval).await;
        }
    });
    receiver
}
