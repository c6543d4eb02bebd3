//! Defines the ManagedCluster resource.

use std::collections::BTreeSet;

use kube::{CustomResource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    condition::{self, Condition},
    digest::Digest,
    instance::Instance,
    names,
    pause::Pause,
    schema::{any_object, is_default, unobserved},
    window::Window,
};

/// The spec says which agents may connect as this cluster, and holds the cluster's own values.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "ManagedCluster",
    shortname = "pmc",
    category = "pennant",
    status = "ClusterStatus",
    doc = "A ManagedCluster is one cluster that Pennant manages. Its works live in the namespace of the same name. Deleting it removes nothing from the cluster.",
    printcolumn = r#"{"name":"Connected","type":"string","jsonPath":".status.conditions[?(@.type==\"Connected\")].status"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name":"Kubernetes","type":"string","jsonPath":".status.kubernetesVersion"}"#,
    printcolumn = r#"{"name":"Agent","type":"string","jsonPath":".status.agentVersion"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The agent keys that the hub accepts. The hub adds one when an agent enrols, and removing an
    /// entry revokes that key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub enrolled_keys: Vec<EnrolledKey>,
    /// Values for this cluster alone, keyed by the name of the Addon. They are the last layer of
    /// values.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub values: Map<String, Value>,
    /// The times at which an Addon's new revision may start on this cluster. If there are none, it
    /// may start at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// The registries that this cluster pulls from in place of those that an Addon's objects name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["source"]))]
    pub image_mirrors: Vec<ImageMirror>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageMirror {
    /// A registry, perhaps with a path, such as docker.io or quay.io/jetstack.
    #[schemars(
        length(max = 255),
        regex(
            pattern = "^([-a-z0-9]+([.][-a-z0-9]+)+(:[0-9]+)?|[-a-z0-9]+:[0-9]+|localhost)(/[-._a-z0-9]+)*/?$"
        )
    )]
    pub source: String,
    /// What replaces the source, such as mirror.example.com/docker.
    #[schemars(
        length(max = 255),
        regex(pattern = "^[-.a-z0-9]+(:[0-9]+)?(/[-._a-z0-9]+)*/?$")
    )]
    pub mirror: String,
}

impl ClusterSpec {
    pub fn accepts(&self, key: &Digest) -> bool {
        self.instance_with(key).is_some()
    }

    pub fn key(&self, key: &Digest) -> Option<&EnrolledKey> {
        let key = key.to_string();
        self.enrolled_keys.iter().find(|known| known.sha256 == key)
    }

    pub fn instance_with(&self, key: &Digest) -> Option<&Instance> {
        self.key(key).map(|known| &known.instance)
    }

    /// Returns the conflict over an instance's key. A conflict ends when that key is revoked or
    /// replaced.
    pub fn conflict<'s>(
        &self,
        status: &'s ClusterStatus,
        instance: &Instance,
    ) -> Option<&'s Conflict> {
        let conflict = status.instance(instance)?.conflict.as_ref();
        conflict.filter(|it| self.enrolled_keys.iter().any(|key| key.sha256 == it.key))
    }

    /// Returns the instances that have an enrolled key.
    pub fn instances(&self) -> BTreeSet<&Instance> {
        self.enrolled_keys.iter().map(|key| &key.instance).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnrolledKey {
    /// The SHA-256 of the public key (SubjectPublicKeyInfo), in hex.
    #[schemars(regex(pattern = "^[0-9a-f]{64}$"))]
    pub sha256: String,
    /// The agent instance that has the key. It is absent for the default instance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Instance,
    /// The UID of kube-system on the cluster that has the key. It is absent until the agent reports
    /// it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub cluster_id: String,
}

/// The status shows what the hub knows of the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The generation that this status describes. It is -1 until the first status is written.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// The cluster's conditions, which are Connected, Ready, Reconciling, Stalled and Paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The cluster's pause. It is listed once the agent has acknowledged it for every work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    /// The agent's version when it last connected. With several instances, it is that of the first
    /// one that is connected.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub agent_version: String,
    /// The cluster's Kubernetes version, as the agent last reported it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kubernetes_version: String,
    /// The digest of the stored list of APIs that the cluster serves. Charts and templates are
    /// rendered with that list.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub apis_digest: String,
    /// Up to 200 works that the agent has and the hub does not. Their objects are left alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphaned_works: Vec<String>,
    /// The agent instances that have joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceStatus>,
    /// The time when the hub first refused an agent of this cluster. It is set only while no key is
    /// enrolled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused_at: Option<String>,
}

impl ClusterStatus {
    pub fn is_connected(&self) -> bool {
        condition::find_true(&self.conditions, condition::CONNECTED).is_some()
    }

    pub fn instance(&self, name: &Instance) -> Option<&InstanceStatus> {
        self.instances.iter().find(|entry| entry.name == *name)
    }

    /// Returns the stream by which a hub replica has claimed this instance.
    pub fn stream(&self, name: &Instance) -> Option<&Stream> {
        self.instance(name)?.stream.as_ref()
    }

    /// Returns the instance's entry, and adds one if there is none.
    pub fn entry(&mut self, name: &Instance) -> &mut InstanceStatus {
        let at = self
            .instances
            .iter()
            .position(|entry| entry.name == *name)
            .unwrap_or_else(|| {
                let at = self.instances.partition_point(|entry| entry.name < *name);
                self.instances.insert(
                    at,
                    InstanceStatus {
                        name: name.clone(),
                        ..InstanceStatus::default()
                    },
                );
                at
            });
        &mut self.instances[at]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceStatus {
    /// The name of the instance. A work selects it with the label pennant.dev/instance.
    pub name: Instance,
    /// True while the instance is connected to the hub.
    #[serde(default)]
    pub connected: bool,
    /// The time when the instance last connected or disconnected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// The instance's version when it last connected.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub agent_version: String,
    /// The orphaned works that this instance has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphaned_works: Vec<String>,
    /// The instance's open stream to the hub. Only the replica that serves the stream writes this
    /// entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<Stream>,
    /// The last few processes that have connected with the instance's key, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<String>,
    /// Set while more than one cluster has the instance's key. The hub refuses them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<Conflict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Conflict {
    /// The SHA-256 of the key, as in spec.enrolledKeys.
    pub key: String,
    /// The agents that have recently tried to connect with the key.
    pub callers: Vec<Caller>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    /// The name of the agent's process.
    pub process: String,
    /// The time when the agent last tried to connect, to within ten seconds.
    pub seen: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stream {
    /// The hub replica that serves the stream.
    pub replica: String,
    /// A number that is unique among that replica's streams.
    pub number: i64,
}

impl Default for ClusterStatus {
    fn default() -> Self {
        Self {
            observed_generation: unobserved(),
            conditions: Vec::new(),
            pauses: Vec::new(),
            agent_version: String::new(),
            kubernetes_version: String::new(),
            apis_digest: String::new(),
            orphaned_works: Vec::new(),
            instances: Vec::new(),
            refused_at: None,
        }
    }
}

/// Returns whether a namespace is labelled as belonging to the cluster of the same name.
pub fn is_cluster_namespace(namespace: &ObjectMeta) -> bool {
    let owner = (namespace.labels.as_ref()).and_then(|all| all.get(names::CLUSTER_LABEL));
    owner.is_some() && owner == namespace.name.as_ref()
}
