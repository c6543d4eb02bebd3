//! Which kinds the cluster serves.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use kube::{
    api::ApiResource,
    core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList},
};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{
    client::{self, Client, Request},
    paths::{self, escape},
};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::health::Reported;

/// How long a CRD's Ready column is cached. The cache is not refreshed by a watch.
const COLUMN_LIFETIME: Duration = Duration::from_mins(10);

/// How long to allow for all API servers to load a changed CRD. Nothing reports when they have.
pub const SCHEMA_DELAY: Duration = Duration::from_secs(10);

/// One version of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServedResource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub resource: String,
    pub namespaced: bool,
    /// Whether its objects are stored, and so can be listed and deleted.
    pub stored: bool,
}

impl ServedResource {
    /// Returns the versions that a CRD's manifest serves once it is applied.
    pub fn defined_by(crd: &Value) -> impl Iterator<Item = Self> {
        let spec = &crd["spec"];
        let versions = spec["versions"].as_array().into_iter().flatten();
        versions
            .filter(|version| version["served"] == true)
            .filter_map(move |version| {
                Some(Self {
                    group: spec["group"].as_str()?.to_owned(),
                    version: version["name"].as_str()?.to_owned(),
                    kind: spec["names"]["kind"].as_str()?.to_owned(),
                    resource: spec["names"]["plural"].as_str()?.to_owned(),
                    namespaced: spec["scope"] == "Namespaced",
                    stored: true,
                })
            })
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// Returns the collection's path in one namespace, or in all if `namespace` is empty.
    pub fn collection(&self, namespace: &str) -> String {
        let root = match self.group.as_str() {
            "" => "/api".to_owned(),
            group => format!("/apis/{}", escape(group)),
        };
        let (version, resource) = (escape(&self.version), escape(&self.resource));
        match namespace {
            "" => format!("{root}/{version}/{resource}"),
            _ => format!(
                "{root}/{version}/namespaces/{}/{resource}",
                escape(namespace)
            ),
        }
    }

    pub fn path(&self, key: &ObjectRef) -> String {
        format!("{}/{}", self.collection(&key.namespace), escape(&key.name))
    }

    pub fn api_resource(&self) -> ApiResource {
        ApiResource {
            group: self.group.clone(),
            version: self.version.clone(),
            api_version: self.api_version(),
            kind: self.kind.clone(),
            plural: self.resource.clone(),
        }
    }
}

#[derive(Debug, Default)]
pub struct RestMapper {
    /// The served versions of each kind. Within a group, the preferred version comes first.
    kinds: HashMap<String, Vec<ServedResource>>,
    /// kubectl's short names, by group and kind.
    short_names: HashMap<(String, String), Vec<String>>,
    /// Groups whose server did not answer, so that what they serve is not known.
    pub down: BTreeSet<String>,
    /// Every `group/version` and `group/version/Kind`, as Helm spells them.
    pub versions: BTreeSet<String>,
}

impl RestMapper {
    /// Finds the key's kind at `version`, or else at the preferred version if `version` is `None`.
    pub fn find(&self, key: &ObjectRef, version: Option<&str>) -> Option<&ServedResource> {
        let mut all = self.kinds.get(&key.kind)?.iter();
        all.find(|served| served.group == key.group && version.is_none_or(|v| v == served.version))
    }

    /// Whether kubectl would take `word`, such as `deploy` or `deployments.apps`, for this kind.
    pub fn matches_kind(&self, key: &ObjectRef, word: &str) -> bool {
        let (word, group) = word.split_once('.').unwrap_or((word, &key.group));
        let kind = (key.group.clone(), key.kind.clone());
        let short = self.short_names.get(&kind).into_iter().flatten();
        let mut names = short
            .chain([&key.kind])
            .chain(self.find(key, None).map(|served| &served.resource));
        group == key.group && names.any(|name| name.eq_ignore_ascii_case(word))
    }

    pub fn may_be_namespaced(&self, key: &ObjectRef) -> bool {
        self.find(key, None).is_none_or(|served| served.namespaced)
    }

    pub fn serves_crd(&self, name: &str) -> bool {
        self.preferred()
            .any(|served| name.split_once('.') == Some((&served.resource, &served.group)))
    }

    /// Every kind, at its preferred version.
    pub fn preferred(&self) -> impl Iterator<Item = &ServedResource> {
        let groups = self
            .kinds
            .values()
            .flat_map(|all| all.chunk_by(|a, b| a.group == b.group));
        groups.filter_map(<[ServedResource]>::first)
    }

    fn add(&mut self, list: APIGroupDiscoveryList) {
        for group in list.items {
            let name = group.metadata.and_then(|it| it.name).unwrap_or_default();
            for version in group.versions {
                if version.freshness.as_deref() == Some("Stale") {
                    self.down.insert(name.clone());
                }
                let served = format!("{name}/{}", version.version.as_deref().unwrap_or_default());
                self.versions
                    .insert(served.trim_start_matches('/').to_owned());
                for resource in version.resources {
                    let can = |verb: &str| resource.verbs.iter().any(|known| known == verb);
                    let served = ServedResource {
                        stored: can("list") && can("delete"),
                        group: name.clone(),
                        version: version.version.clone().unwrap_or_default(),
                        kind: resource
                            .response_kind
                            .and_then(|gvk| gvk.kind)
                            .unwrap_or_default(),
                        resource: resource.resource.unwrap_or_default(),
                        namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    };
                    self.versions
                        .insert(format!("{}/{}", served.api_version(), served.kind));
                    if !resource.short_names.is_empty() {
                        self.short_names
                            .insert((name.clone(), served.kind.clone()), resource.short_names);
                    }
                    self.kinds
                        .entry(served.kind.clone())
                        .or_default()
                        .push(served);
                }
            }
        }
    }
}

/// Caches the mapper, and reads it again only when a caller asks for a newer one.
pub struct Discovery {
    client: Client,
    latest: parking_lot::Mutex<Option<(Instant, Arc<RestMapper>)>>,
    reading: Mutex<()>,
    /// By API group, when the agent last wrote one of its CRDs.
    crd_writes: parking_lot::Mutex<HashMap<String, Instant>>,
    /// What each kind's Ready column promises, and when its CRD was read.
    ready_columns: Mutex<HashMap<ServedResource, (Instant, Reported)>>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            latest: Default::default(),
            reading: Mutex::default(),
            crd_writes: Default::default(),
            ready_columns: Mutex::default(),
        }
    }

    /// Returns a mapper that was read after `since`. With `None`, any cached mapper will do.
    pub async fn read(&self, since: Option<Instant>) -> Result<Arc<RestMapper>, client::Error> {
        let cached = || {
            let latest = self.latest.lock().clone();
            latest
                .filter(|(at, _)| since.is_none_or(|since| *at >= since))
                .map(|(_, mapper)| mapper)
        };
        if let Some(mapper) = cached() {
            return Ok(mapper);
        }
        let _slot = self.reading.lock().await;
        if let Some(mapper) = cached() {
            return Ok(mapper);
        }
        let started = Instant::now();
        let mut mapper = RestMapper::default();
        for root in ["/api", "/apis"] {
            let read = Request::get(root).accept(ACCEPT_AGGREGATED_DISCOVERY_V2);
            mapper.add(self.client.send(read).await?);
        }
        let mapper = Arc::new(mapper);
        *self.latest.lock() = Some((started, mapper.clone()));
        Ok(mapper)
    }

    /// Returns what a custom kind's objects must report before they are ready. That is nothing if
    /// the kind has no CRD, or the agent may not read it.
    pub async fn ready_column(&self, served: &ServedResource) -> Result<Reported, client::Error> {
        let mut known = self.ready_columns.lock().await;
        let written = self.crd_writes.lock().get(&served.group).copied();
        known.retain(|_, (at, _)| at.elapsed() < COLUMN_LIFETIME);
        if let Some((_, promised)) = known
            .get(served)
            .filter(|(at, _)| written.is_none_or(|it| it < *at))
        {
            return Ok(*promised);
        }
        let at = Instant::now();
        let name = format!("{}.{}", served.resource, served.group);
        let promised = match self.client.send(Request::get(paths::crd_path(&name))).await {
            Ok(crd) => Reported::promised_by(&crd, &served.version),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => Reported::Nothing,
        };
        known.insert(served.clone(), (at, promised));
        Ok(promised)
    }

    pub fn note_crd_write(&self, crd: &str) {
        let (_, group) = crd.split_once('.').unwrap_or_default();
        let mut all = self.crd_writes.lock();
        all.retain(|_, at| at.elapsed() < COLUMN_LIFETIME);
        all.insert(group.to_owned(), Instant::now());
    }

    /// Whether the server may still judge this group's objects by an earlier schema.
    pub fn schema_may_lag(&self, group: &str) -> bool {
        (self.crd_writes.lock().get(group)).is_some_and(|at| at.elapsed() < SCHEMA_DELAY)
    }

    /// Drops the cached mapper, after the server turned out not to serve what it lists.
    pub fn invalidate(&self) {
        *self.latest.lock() = None;
    }
}
