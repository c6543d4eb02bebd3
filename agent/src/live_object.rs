//! A live object, and the summary of it that the agent keeps in memory.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use pennant_api::{
    applied::Outcome,
    digest::Digest,
    pause::{self, Pause, Scope},
};
use pennant_manifest::{object_ref::ObjectRef, path::Path};
use pennant_runtime::watch::version_of;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    health::{self, Check, Health, failing_pods::PodQuery},
    labels,
};

pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
/// How long to wait for a pod beyond its grace period. A pod on a dead node never goes away.
const STOPPING_MARGIN: SignedDuration = SignedDuration::from_secs(30);

/// `value` has no `managedFields` or `deletionTimestamp`; `metadata` has both.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct LiveObject {
    pub metadata: ObjectMeta,
    pub value: Value,
}

impl TryFrom<Value> for LiveObject {
    type Error = &'static str;

    fn try_from(mut value: Value) -> Result<Self, Self::Error> {
        let metadata =
            ObjectMeta::deserialize(&value["metadata"]).map_err(|_| "unreadable metadata")?;
        if let Some(Value::Object(map)) = value.get_mut("metadata") {
            map.remove("managedFields");
            map.remove("deletionTimestamp");
        }
        Ok(Self { metadata, value })
    }
}

// Prints only the name, since the object may be a Secret.
impl std::fmt::Debug for LiveObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.metadata.name.fmt(f)
    }
}

impl LiveObject {
    pub fn managers(&self) -> &[ManagedFieldsEntry] {
        self.metadata.managed_fields.as_deref().unwrap_or_default()
    }

    /// Returns the `managedFields` entries, except those of the status subresource.
    pub fn writers(&self) -> impl Iterator<Item = &ManagedFieldsEntry> {
        self.managers().iter().filter(|entry| !is_status(entry))
    }

    /// The works that own fields of this object.
    pub fn works(&self) -> impl Iterator<Item = &str> {
        self.managers()
            .iter()
            .filter_map(|entry| labels::work_of_manager(manager(entry)))
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(name)?.as_str())
    }

    pub fn is_labelled(&self) -> bool {
        (self.metadata.labels.as_ref()).is_some_and(|it| it.contains_key(labels::MANAGED))
    }
}

impl Resource for LiveObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(dt: &ApiResource) -> Cow<'_, str> {
        dt.kind.as_str().into()
    }

    fn group(dt: &ApiResource) -> Cow<'_, str> {
        dt.group.as_str().into()
    }

    fn version(dt: &ApiResource) -> Cow<'_, str> {
        dt.version.as_str().into()
    }

    fn plural(dt: &ApiResource) -> Cow<'_, str> {
        dt.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// What the agent keeps in memory of a live object.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub uid: String,
    pub version: u64,
    /// A hash that changes when a field changes owner, as any edit of a work's field makes it do.
    pub stamp: u64,
    pub health: Health,
    /// A further check that may overrule `health`.
    pub check: Option<Box<Check>>,
    /// Finds the pods of a workload that is not ready.
    pub pods: Option<Box<PodQuery>>,
    /// How a Job or a Pod ended.
    pub outcome: Option<Outcome>,
    pub pause: Option<Box<Pause>>,
    pub pause_ends: Option<Timestamp>,
    pub created: Option<Timestamp>,
    pub deleting: bool,
    /// When the object's pods should be gone, if its deletion waits for them.
    pub pods_due: Option<Timestamp>,
    /// Whether an update needs only the manifest, with no field to carry over, ignore or share.
    pub simple: bool,
}

impl Summary {
    pub fn of(key: &ObjectRef, object: &LiveObject) -> Self {
        let metadata = &object.metadata;
        let health = health::assess(&key.group, &key.kind, &object.value);
        let outcome = match &health {
            Health::Failed(_) if key.is_job() || key.is("", "Pod") => Some(Outcome::Failed),
            Health::Ready if key.is_job() => Some(Outcome::Succeeded),
            Health::Ready
                if key.is("", "Pod") && object.value["status"]["phase"] == "Succeeded" =>
            {
                Some(Outcome::Succeeded)
            }
            _ => None,
        };
        let pause = Pause::read_dated(Scope::Object, metadata);
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            version: version_of(metadata),
            stamp: stamp(object),
            check: Check::of(&key.group, &key.kind, &object.value, &health).map(Box::new),
            pods: PodQuery::of(&key.group, &key.kind, &object.value, &health).map(Box::new),
            health,
            outcome,
            pause: pause.map(|pause| {
                Box::new(Pause {
                    object: Some(key.to_string()),
                    ..pause
                })
            }),
            pause_ends: pause::clear_at(metadata.annotations.as_ref()),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            pods_due: pods_due(key, object),
            simple: object.writers().count() == 1
                && object.value["spec"]["replicas"].is_null()
                && [labels::ADOPTED, labels::CREATED]
                    .iter()
                    .all(|name| object.annotation(name).is_none()),
        }
    }

    /// Whether the object has expired pause annotations to clear.
    pub fn pause_has_ended(&self, now: Timestamp) -> bool {
        self.pause_ends.is_some_and(|end| end <= now)
    }

    pub fn pause_in_force(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_deref().filter(|pause| pause.in_force(now))
    }
}

fn pods_due(key: &ObjectRef, object: &LiveObject) -> Option<Timestamp> {
    let since = object.metadata.deletion_timestamp.as_ref()?;
    let finalizers = object.metadata.finalizers.as_ref()?;
    let pod = pod_spec(key)?.get(&object.value)?;
    let grace = pod["terminationGracePeriodSeconds"]
        .as_i64()
        .unwrap_or_default();
    let wait = SignedDuration::from_secs(grace.clamp(0, 3_600)) + STOPPING_MARGIN;
    (since.0.checked_add(wait).ok())
        .filter(|_| finalizers.iter().any(|name| name == FOREGROUND_FINALIZER))
}

fn stamp(object: &LiveObject) -> u64 {
    let part = |entry: &ManagedFieldsEntry| {
        let fields = entry.fields_v1.as_ref().map_or(&Value::Null, |it| &it.0);
        format!("{} {fields}", manager(entry))
    };
    let mut parts: Vec<String> = object.writers().map(part).collect();
    parts.sort_unstable();
    let annotations = object.metadata.annotations.iter().flatten();
    parts.extend(
        annotations
            .filter(|(name, _)| labels::work_of_applied(name).is_some())
            .map(|(_, v)| v.clone()),
    );
    // Reordering a list changes no field's owner, but does change the generation.
    parts.push(object.metadata.generation.unwrap_or_default().to_string());
    Digest::of_parts(parts).number()
}

pub fn manager(entry: &ManagedFieldsEntry) -> &str {
    entry.manager.as_deref().unwrap_or_default()
}

pub fn is_status(entry: &ManagedFieldsEntry) -> bool {
    entry.subresource.as_deref() == Some("status")
}

pub fn pod_spec(key: &ObjectRef) -> Option<Path> {
    Some(Path::fields(
        match (key.group.as_str(), key.kind.as_str()) {
            ("", "Pod") => &["spec"],
            ("", "PodTemplate") => &["template", "spec"],
            ("batch", "CronJob") => &["spec", "jobTemplate", "spec", "template", "spec"],
            ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
            | ("batch", "Job")
            | ("", "ReplicationController") => &["spec", "template", "spec"],
            _ => return None,
        },
    ))
}
