//! Builds the URL paths of the Kubernetes resources that Pennant reads and writes.

use std::fmt::Display;

use pennant_api::request::Kind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Escapes a path segment or a query value.
pub fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, UNRESERVED)
}

pub fn secrets_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}/secrets", escape(namespace))
}

pub fn secret_path(namespace: &str, name: &str) -> String {
    format!("{}/{}", secrets_path(namespace), escape(name))
}

pub fn config_map_path(namespace: &str, name: &str) -> String {
    let (namespace, name) = (escape(namespace), escape(name));
    format!("/api/v1/namespaces/{namespace}/configmaps/{name}")
}

pub fn namespace_path(name: &str) -> String {
    format!("/api/v1/namespaces/{}", escape(name))
}

pub fn crd_path(name: &str) -> String {
    format!("{CRDS}/{}", escape(name))
}

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const ADDONS: &str = "/apis/pennant.dev/v1/addons";
pub const TEAMS: &str = "/apis/pennant.dev/v1/teams";
pub const AGENT_UPGRADES: &str = "/apis/pennant.dev/v1/agentupgrades";
pub const CLUSTERS: &str = "/apis/pennant.dev/v1/managedclusters";
pub const ALL_WORKS: &str = "/apis/pennant.dev/v1/manifestworks";
pub const ALL_SESSIONS: &str = "/apis/pennant.dev/v1/debugsessions";
pub const APPLIED_WORKS: &str = "/apis/pennant.dev/v1/appliedworks";

pub fn addon_path(name: &str) -> String {
    format!("{ADDONS}/{}", escape(name))
}

pub fn applied_path(name: &str) -> String {
    format!("{APPLIED_WORKS}/{}", escape(name))
}

pub fn cluster_path(name: &str) -> String {
    format!("{CLUSTERS}/{}", escape(name))
}

pub fn works_path(cluster: &str) -> String {
    format!(
        "/apis/pennant.dev/v1/namespaces/{}/manifestworks",
        escape(cluster)
    )
}

pub fn work_path(cluster: &str, name: &str) -> String {
    format!("{}/{}", works_path(cluster), escape(name))
}

pub fn requests_path(kind: Kind, namespace: &str) -> String {
    let (namespace, plural) = (escape(namespace), kind.plural());
    format!("/apis/pennant.dev/v1/namespaces/{namespace}/{plural}")
}

pub fn sessions_path(cluster: &str) -> String {
    let cluster = escape(cluster);
    format!("/apis/pennant.dev/v1/namespaces/{cluster}/debugsessions")
}

pub fn session_path(cluster: &str, name: &str) -> String {
    format!("{}/{}", sessions_path(cluster), escape(name))
}
