//! Runs a read-only API server on loopback, which stands in for the cluster during one run of Helm.
//!
//! It serves the cluster's version and APIs, and the answers to lookups that are known already. Any
//! other lookup finds nothing and is noted, so that the run can be made again with its answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use axum::{
    Router,
    http::{StatusCode, Uri, header},
    routing::get,
};
use parking_lot::Mutex;
use pennant_api::digest::Digest;
use pennant_manifest::manifest;
use pennant_runtime::request::Lookup;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{Capabilities, agent::Answers};

/// One render may make this many lookups. The server records one more, so that the caller can see
/// that the limit was passed.
pub const MAX_LOOKUPS: usize = 500;
/// No name or namespace is longer.
const NAME_BYTES: usize = 253;
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub struct ApiServer {
    pub url: String,
    cluster: Arc<Cluster>,
    _serving: AbortOnDropHandle<io::Result<()>>,
}

impl ApiServer {
    pub async fn start(capabilities: &Capabilities, answers: Arc<Answers>) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        // Helm sends no credentials without TLS, so the path keeps other local users out.
        let root = format!("/{}", Digest(rand::random()));
        let url = format!("http://{}{root}", listener.local_addr()?);
        let cluster = Arc::new(Cluster::new(capabilities, answers));
        let served = cluster.clone();
        let handle = move |uri: Uri| {
            let path = uri.path().strip_prefix(&root);
            let body = path.and_then(|path| served.get(path));
            let content_type = match path {
                Some("/api" | "/apis") => AGGREGATED,
                _ => "application/json",
            };
            let missing = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404, "message": "the cluster does not serve it"});
            let code = if body.is_some() {
                StatusCode::OK
            } else {
                StatusCode::NOT_FOUND
            };
            let body = body.unwrap_or_else(|| missing.to_string());
            std::future::ready((code, [(header::CONTENT_TYPE, content_type)], body))
        };
        let serving = axum::serve(listener, Router::new().fallback(get(handle)));
        Ok(Self {
            url,
            cluster,
            _serving: AbortOnDropHandle::new(tokio::spawn(serving.into_future())),
        })
    }

    /// Returns the lookups that had no answer.
    pub fn unanswered(self) -> BTreeSet<Lookup> {
        std::mem::take(&mut self.cluster.unanswered.lock())
    }
}

struct Cluster {
    version: String,
    /// The keys are `group/version`.
    kinds: BTreeMap<String, Vec<String>>,
    answers: Arc<Answers>,
    unanswered: Mutex<BTreeSet<Lookup>>,
}

impl Cluster {
    fn new(capabilities: &Capabilities, answers: Arc<Answers>) -> Self {
        let mut kinds: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for api in &capabilities.apis {
            let (version, kind) = match api.split('/').collect::<Vec<_>>()[..] {
                ["v1"] => ("v1".to_owned(), None),
                ["v1", kind] => ("v1".to_owned(), Some(kind)),
                [group, version] => (format!("{group}/{version}"), None),
                [group, version, kind] => (format!("{group}/{version}"), Some(kind)),
                _ => continue,
            };
            kinds
                .entry(version)
                .or_default()
                .extend(kind.map(str::to_owned));
        }
        Self {
            version: capabilities.version.clone(),
            kinds,
            answers,
            unanswered: Mutex::default(),
        }
    }

    /// Returns `None` for a 404.
    fn get(&self, path: &str) -> Option<String> {
        let segments = path
            .split('/')
            .skip(1)
            .map(|it| percent_decode_str(it).decode_utf8_lossy());
        let segments: Vec<_> = segments.collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (api_version, rest) = match &segments[..] {
            ["version"] => return Some(self.version().to_string()),
            [root @ ("api" | "apis")] => return Some(self.groups(*root == "api").to_string()),
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let kinds = self.kinds.get(&api_version)?;
        let (namespace, kind, name) = match *rest {
            [] => return Some(resources(&api_version, kinds).to_string()),
            ["namespaces", namespace, kind] => (namespace, kind, ""),
            ["namespaces", namespace, kind, name] => (namespace, kind, name),
            [kind] => ("", kind, ""),
            [kind, name] => ("", kind, name),
            _ => return None,
        };
        if !kinds.iter().any(|it| it == kind) || namespace.len().max(name.len()) > NAME_BYTES {
            return None;
        }
        self.look_up(Lookup {
            api_version,
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        })
    }

    fn look_up(&self, lookup: Lookup) -> Option<String> {
        let mut unanswered = self.unanswered.lock();
        let found = self.answers.get(&lookup).map(Vec::as_slice);
        if found.is_none() && unanswered.len() <= MAX_LOOKUPS {
            unanswered.insert(lookup.clone());
        }
        let objects: Vec<&str> = found.into_iter().flatten().map(|it| it.get()).collect();
        if !lookup.name.is_empty() {
            return objects.first().map(ToString::to_string);
        }
        let (api_version, kind) = (
            json!(lookup.api_version),
            json!(format!("{}List", lookup.kind)),
        );
        Some(format!(
            r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{{}},"items":[{}]}}"#,
            objects.join(",")
        ))
    }

    fn version(&self) -> Value {
        let mut numbers = self.version.trim_start_matches('v').split('.');
        json!({"gitVersion": self.version, "major": numbers.next(), "minor": numbers.next()})
    }

    /// Aggregated discovery takes two requests, where Helm would otherwise make one for each group.
    fn groups(&self, is_core: bool) -> Value {
        let mut groups: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for (api_version, kinds) in self.kinds.iter().filter(|(it, _)| (*it == "v1") == is_core) {
            let (group, version) = manifest::group_and_version(api_version);
            let resource = |kind| json!({"resource": kind, "responseKind": {"group": group, "version": version, "kind": kind}, "scope": "Namespaced", "verbs": ["get", "list"]});
            let resources = Vec::from_iter(kinds.iter().map(resource));
            groups
                .entry(group)
                .or_default()
                .push(json!({"version": version, "resources": resources}));
        }
        let group = |(name, versions)| json!({"metadata": {"name": name}, "versions": versions});
        json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": Vec::from_iter(groups.into_iter().map(group))})
    }
}

/// Lists each kind as namespaced, and with the kind as its resource name. The agent maps them to
/// the real resources.
fn resources(api_version: &str, kinds: &[String]) -> Value {
    let resource =
        |kind| json!({"name": kind, "kind": kind, "namespaced": true, "verbs": ["get", "list"]});
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": Vec::from_iter(kinds.iter().map(resource))})
}
