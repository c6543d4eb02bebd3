//! Kubernetes Events about Addons, clusters and works. Each follows from a change of status.

pub mod changes;
mod recorder;

use jiff::Timestamp;
use pennant_api::{limits, names, text};
use pennant_runtime::{client::Request, paths::escape};
use serde_json::json;

pub use self::recorder::EventRecorder;

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub kind: SubjectKind,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SubjectKind {
    Addon,
    Cluster,
    Work {
        cluster: String,
    },
    /// The leader's Lease stands for the hub itself.
    Lease {
        namespace: String,
    },
}

#[derive(Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self {
            is_warning: false,
            reason: reason.to_owned(),
            message: message.into(),
        }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self {
            is_warning: true,
            ..Self::normal(reason, message)
        }
    }

    /// `id` tells the Event from the subject's others.
    pub fn create(&self, subject: &Subject, id: &str, at: Timestamp) -> Request {
        let (api_version, kind, namespace) = match &subject.kind {
            SubjectKind::Addon => ("pennant.dev/v1", "Addon", None),
            SubjectKind::Cluster => ("pennant.dev/v1", "ManagedCluster", None),
            SubjectKind::Work { cluster } => ("pennant.dev/v1", "ManifestWork", Some(cluster)),
            SubjectKind::Lease { namespace } => {
                ("coordination.k8s.io/v1", "Lease", Some(namespace))
            }
        };
        let at = format!("{at:.0}");
        let event = json!({
            "metadata": {"name": format!("{}.{id}", subject.name)},
            "involvedObject": {
                "apiVersion": api_version, "kind": kind,
                "namespace": namespace, "name": subject.name, "uid": subject.uid,
            },
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": text::printable(&text::clip(&self.message, limits::MESSAGE_BYTES)),
            "source": {"component": names::EVENT_SOURCE},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        // Kubernetes keeps the Events of cluster-scoped objects in the namespace `default`.
        let namespace = escape(namespace.map_or("default", String::as_str));
        Request::create(format!("/api/v1/namespaces/{namespace}/events"), &event)
    }
}
