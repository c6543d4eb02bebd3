//! Lets a watch carry objects that cannot be decoded.

use std::{borrow::Cow, marker::PhantomData};

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// This is a `K` whose spec and status are still text, so that one undecodable object cannot stop a
/// watch.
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
