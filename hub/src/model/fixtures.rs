//! A cluster for unit tests to start from.

use std::sync::Arc;

use jiff::Timestamp;
use pennant_api::{
    cluster::{EnrolledKey, Stream},
    instance::Instance,
    names,
    pause::{self, Pause, Scope},
    status::WorkStatus,
};

use super::{
    cluster::{CachedCluster, Cluster, Namespace},
    connection::Connection,
    meta::Meta,
    work::{StoredBundle, Work},
};
use crate::work_spec::Spec;

pub const NOW: Timestamp = Timestamp::UNIX_EPOCH;
/// The replica that serves the fixtures' streams.
pub const REPLICA: &str = "a";

pub fn claim(cluster: &mut Cluster, instance: &str, replica: &str, number: i64) -> Stream {
    let stream = Stream {
        replica: replica.into(),
        number,
    };
    let status = &mut cluster.managed.as_mut().unwrap().status;
    status.entry(&instance.parse().unwrap()).stream = Some(stream.clone());
    stream
}

pub fn pause(scope: Scope, value: &str) -> Pause {
    Pause::read(scope, Some(&[(pause::PAUSED.into(), value.into())].into())).unwrap()
}

/// An enrolled, connected cluster with one empty work, `app`, that nothing has been sent for.
pub fn cluster() -> Cluster {
    let work = Work {
        meta: Meta {
            uid: "uid".into(),
            generation: 1,
            ..Meta::default()
        },
        finalizers: vec![names::FINALIZER.into()],
        instance: Instance::default(),
        provenance: None,
        has_annotations: false,
        spec: Arc::new(Spec::read(r#"{"workload":{"manifests":[]}}"#)),
        status: WorkStatus::default(),
        resources: Box::default(),
        stored: StoredBundle::Unread,
        contents: Vec::new(),
        removal_checked: None,
        waiting_since: None,
        missing: None,
    };
    let mut managed = CachedCluster::default();
    managed.spec.enrolled_keys.push(EnrolledKey {
        sha256: "key".into(),
        ..EnrolledKey::default()
    });
    let stream = Stream {
        replica: REPLICA.into(),
        number: 0,
    };
    managed.status.entry(&Instance::default()).stream = Some(stream);
    Cluster {
        managed: Some(managed),
        namespace: Some(Namespace { terminating: false }),
        works: [("app".into(), Box::new(work))].into(),
        connections: [Default::default()].into(),
        ..Cluster::default()
    }
}

/// Enrols another instance, and gives it a stream.
pub fn join(cluster: &mut Cluster, name: &str) -> Instance {
    let instance: Instance = name.parse().unwrap();
    let keys = &mut cluster.managed.as_mut().unwrap().spec.enrolled_keys;
    keys.push(EnrolledKey {
        sha256: name.into(),
        instance: instance.clone(),
        ..EnrolledKey::default()
    });
    cluster
        .connections
        .insert(instance.clone(), Connection::default());
    claim(cluster, name, REPLICA, 0);
    instance
}

/// The default instance's stream.
pub fn connection(cluster: &mut Cluster) -> &mut Connection {
    cluster.connections.get_mut(&Instance::default()).unwrap()
}

pub fn app(cluster: &mut Cluster) -> &mut Work {
    cluster.works.get_mut("app").unwrap()
}
