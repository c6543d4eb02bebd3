//! Watches that never end, and an envelope that lets them carry any object.

use std::{
    borrow::Cow, collections::HashMap, fmt::Debug, hash::Hash, marker::PhantomData, pin::pin,
};

use futures::StreamExt;
use kube::{
    Api, Resource,
    api::ObjectMeta,
    runtime::{watcher, watcher::Event},
};
use pennant_api::text;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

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
        /// It refuses to list it, so what is known will grow stale.
        unlisted: bool,
    },
}

/// Finds the objects that were deleted while a watch was down. A new list has no event for them.
pub struct Relist<K, V = ()>(HashMap<K, V>);

impl<K, V> Default for Relist<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> Relist<K, V> {
    /// Call it on `Init`, with what the cache holds.
    pub fn start(&mut self, cached: impl IntoIterator<Item = (K, V)>) {
        self.0 = cached.into_iter().collect();
    }

    /// Call it for each object that is present. It returns the cached value if this is the first
    /// time that the list has shown the object.
    pub fn confirm(&mut self, key: &K) -> Option<V> {
        self.0.remove(key)
    }

    /// Call it on `InitDone`. It returns what was cached and no longer exists.
    pub fn finish(&mut self) -> HashMap<K, V> {
        std::mem::take(&mut self.0)
    }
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

/// A `K` whose spec and status are still text, so that one undecodable object cannot stop a watch.
#[derive(Clone, Debug, Deserialize)]
pub struct RawObject<K> {
    pub metadata: ObjectMeta,
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K> RawObject<K> {
    pub fn spec_text(&self) -> &str {
        self.spec.as_deref().map_or("{}", RawValue::get)
    }

    /// An unreadable status counts as none, since its owner rewrites it.
    pub fn status<S: DeserializeOwned + Default>(&self) -> S {
        let status = self.status.as_deref();
        (status.and_then(|raw| serde_json::from_str(raw.get()).ok())).unwrap_or_default()
    }
}

impl<K: Resource<DynamicType = ()>> Resource for RawObject<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(dt: &()) -> Cow<'_, str> {
        K::kind(dt)
    }

    fn group(dt: &()) -> Cow<'_, str> {
        K::group(dt)
    }

    fn version(dt: &()) -> Cow<'_, str> {
        K::version(dt)
    }

    fn plural(dt: &()) -> Cow<'_, str> {
        K::plural(dt)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// An object's resourceVersion as a number, to tell which of two reads is newer.
pub fn version_of(metadata: &ObjectMeta) -> u64 {
    let text = metadata.resource_version.as_deref();
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_last_whole_list_left_out_is_gone() {
        let mut relist = Relist::default();
        relist.start([("a", 1), ("b", 2)]);
        assert_eq!(relist.confirm(&"a"), Some(1));
        // The list fails half way, and starts again.
        relist.start([("a", 1), ("b", 2)]);
        assert_eq!(relist.confirm(&"b"), Some(2));
        assert_eq!(relist.confirm(&"new"), None);
        assert_eq!(relist.finish(), HashMap::from([("a", 1)]));
        assert!(relist.finish().is_empty());
    }
}
