//! The DebugSessions, as the watch has last shown them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::ResourceExt;
use pennant_api::session::{DebugSession, RENEWAL_TIMEOUT};
use tokio::{sync::watch, time::timeout};

/// How far the watch may be behind another replica's.
const LAG: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey {
    pub cluster: String,
    pub name: String,
}

impl SessionKey {
    pub fn of(session: &DebugSession) -> Self {
        Self {
            cluster: session.namespace().unwrap_or_default(),
            name: session.name_any(),
        }
    }
}

/// Why a session no longer stands.
pub enum Lapse {
    Deleted,
    Unrenewed(Arc<DebugSession>),
}

#[derive(Default)]
pub struct SessionCache(watch::Sender<BTreeMap<SessionKey, Arc<DebugSession>>>);

impl SessionCache {
    pub fn insert(&self, session: Arc<DebugSession>) {
        (self.0).send_modify(|all| drop(all.insert(SessionKey::of(&session), session)));
    }

    pub fn remove(&self, key: &SessionKey) {
        self.0.send_modify(|all| drop(all.remove(key)));
    }

    /// Waits until `accepts` takes the session, or its absence, and returns that.
    pub async fn wait_for(
        &self,
        key: &SessionKey,
        accepts: impl Fn(Option<&DebugSession>) -> bool,
    ) -> Option<Arc<DebugSession>> {
        let mut all = self.0.subscribe();
        let found = all.wait_for(|all| accepts(all.get(key).map(Arc::as_ref)));
        found.await.ok()?.get(key).cloned()
    }

    /// Looks for a session that another replica or a caller has just seen.
    pub async fn find(
        &self,
        key: &SessionKey,
        accepts: impl Fn(&DebugSession) -> bool,
    ) -> Option<Arc<DebugSession>> {
        let found = self.wait_for(key, |session| session.is_some_and(&accepts));
        timeout(LAG, found).await.ok()?
    }

    /// Renewals are timed on this process's clock, so that the person's clock does not count.
    pub async fn lapsed(&self, session: &Arc<DebugSession>) -> Lapse {
        let (key, mut last) = (SessionKey::of(session), session.clone());
        loop {
            let changed = self.wait_for(&key, |now| {
                now.is_none_or(|now| now.metadata.uid != last.metadata.uid || now.spec != last.spec)
            });
            match timeout(RENEWAL_TIMEOUT, changed).await {
                Ok(Some(next)) if next.metadata.uid == last.metadata.uid => last = next,
                Ok(_) => return Lapse::Deleted,
                Err(_) => {
                    return Lapse::Unrenewed(self.0.borrow().get(&key).cloned().unwrap_or(last));
                }
            }
        }
    }
}
