//! Runs watches that retry for ever.

mod raw_object;
mod relist;

use std::{fmt::Debug, pin::pin};

use futures::StreamExt;
use kube::{
    Api, Resource,
    api::ObjectMeta,
    runtime::watcher::{self, Event},
};
use pennant_api::text;
use serde::de::DeserializeOwned;

pub use self::{raw_object::RawObject, relist::Relist};
use crate::{backoff::Backoff, log_once::LogOnce};

pub enum Change<K> {
    /// A full listing begins. Whatever it does not mention before `InitDone` is gone.
    Init,
    InitDone,
    Present(K),
    Deleted(K),
    /// The watch is retrying.
    Broken {
        /// The server no longer serves this resource.
        gone: bool,
        /// The server refuses to list the resource, so the cache will grow stale.
        unlisted: bool,
    },
}

/// Feeds every change to `handle`, in order.
pub async fn run<K>(
    what: &str,
    api: Api<K>,
    config: watcher::Config,
    mut handle: impl FnMut(Change<K>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    // kube's own backoff starts over at every attempt to list.
    let mut retry = Backoff::quick();
    let mut log_once = LogOnce::default();
    let mut failed_at = tokio::time::Instant::now();
    let start = || watcher::watcher(api.clone(), config.clone().page_size(100));
    let mut events = pin!(start());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => handle(Change::Init),
            Ok(Event::InitDone) => handle(Change::InitDone),
            Ok(Event::InitApply(object) | Event::Apply(object)) => handle(Change::Present(object)),
            Ok(Event::Delete(object)) => handle(Change::Deleted(object)),
            Err(error) => {
                // A quiet watch gives no sign that it has recovered, except by lasting.
                if failed_at.elapsed().as_secs() >= 15 {
                    retry.reset();
                    log_once.reset();
                }
                let (code, cause) = explain(&error);
                if code != Some(410) && log_once.should_log(&cause) {
                    tracing::warn!(what, cause, "cannot watch; retrying");
                }
                let is_refused = matches!(code, Some(403 | 405));
                let unlisted = is_refused && matches!(error, watcher::Error::InitialListFailed(_));
                handle(Change::Broken {
                    gone: code == Some(404),
                    unlisted,
                });
                // kube would only try to watch again. A listing at each attempt still shows the changes.
                if is_refused {
                    events.set(start());
                }
                retry.sleep().await;
                failed_at = tokio::time::Instant::now();
            }
        }
    }
}

fn explain(error: &watcher::Error) -> (Option<u16>, String) {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => (Some(status.code), status.message.clone()),
        other => (None, text::root_cause(other)),
    }
}

/// Returns an object's resourceVersion as a number, to tell which of two reads is newer.
pub fn version_of(metadata: &ObjectMeta) -> u64 {
    let text = metadata.resource_version.as_deref();
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}
