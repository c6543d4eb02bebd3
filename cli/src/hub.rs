//! The cluster of the kubeconfig, as the commands see it: the hub's, or under `--local` an agent's.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{anyhow, bail};
use jiff::SignedDuration;
use kube::api::ObjectMeta;
use pennant_api::{
    Side, addon::Addon, cluster::ManagedCluster, condition, condition::Condition, finalizer,
    instance::Instance, options::Target, status::WorkStatus, text::printable,
};
use pennant_render::Renderer;
use pennant_runtime::{
    client,
    client::{Client, Meta, Request},
    connect::{Caller, Profile},
    paths,
    request::MinGeneration,
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    args::{Connection, Where},
    output,
    place::Place,
};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_millis(500);
/// Progress is shown only for a wait that a person would notice.
const QUIET: Duration = Duration::from_secs(2);

pub enum Progress<T> {
    Done(T),
    /// With what is being waited for.
    Waiting(String),
}

/// A ManifestWork or an AppliedWork without most of its spec, which can be large, or nest too deeply
/// to decode.
#[derive(Deserialize)]
pub struct Work {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: WorkStatus,
}

#[derive(Default, Deserialize)]
pub struct Spec {
    #[serde(default)]
    pub patches: Vec<PatchLabel>,
    #[serde(default)]
    pub release: Release,
}

#[derive(Default, Deserialize)]
pub struct Release {
    /// Only a chart's ManifestWork has one.
    pub revision: Option<i64>,
}

/// A patch without its body.
#[derive(Deserialize)]
pub struct PatchLabel {
    #[serde(default)]
    pub target: Target,
    pub by: Option<String>,
    pub reason: Option<String>,
    pub at: Option<String>,
}

impl Work {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn cluster(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The ManifestWork that an answer has to know of.
    pub fn known_on(&self, place: &Place) -> MinGeneration {
        match place {
            Place::Local => MinGeneration::default(),
            Place::Cluster(_) => MinGeneration {
                generation: self.metadata.generation.unwrap_or_default(),
                uid: self.metadata.uid.clone(),
            },
        }
    }

    pub fn instance(&self) -> Instance {
        Instance::of(&self.metadata)
    }

    pub fn is_generated(&self) -> bool {
        pennant_api::work::is_generated(&self.metadata)
    }
}

#[derive(Clone)]
pub struct Hub {
    pub client: Client,
    pub side: Side,
    /// Where that side's server runs.
    pub namespace: String,
}

impl Hub {
    pub async fn connect(flags: &Connection) -> anyhow::Result<Self> {
        Self::at(flags, flags.context.as_deref(), Side::Hub).await
    }

    pub async fn connect_to(flags: &Connection, place: &Where) -> anyhow::Result<Self> {
        let side = if place.local { Side::Agent } else { Side::Hub };
        Self::at(flags, flags.context.as_deref(), side).await
    }

    pub async fn at(flags: &Connection, context: Option<&str>, side: Side) -> anyhow::Result<Self> {
        Ok(Self {
            client: client(flags, context).await?,
            namespace: match side {
                Side::Hub => flags.hub_namespace.clone(),
                Side::Agent => flags.agent_namespace.clone(),
            },
            side,
        })
    }

    pub fn explain(&self, error: client::Error) -> anyhow::Error {
        match &error {
            client::Error::Transport(cause) => {
                anyhow!(
                    "cannot reach the cluster at {}: {cause}; check --kubeconfig and --context",
                    self.client.url()
                )
            }
            _ if error.code() == Some(429) => anyhow::Error::from(error).context(format!(
                "the cluster at {} is too busy; try again later",
                self.client.url()
            )),
            _ if error.is_unserved() => match self.side {
                Side::Hub => anyhow!(
                    "{}; if it is a managed cluster, pass --local instead",
                    self.side.missing_crds()
                ),
                Side::Agent => anyhow!(
                    "{}; if it is the hub, leave --local out instead",
                    self.side.missing_crds()
                ),
            },
            _ => error.into(),
        }
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Request) -> anyhow::Result<T> {
        self.client
            .send(call)
            .await
            .map_err(|error| self.explain(error))
    }

    pub async fn find<T: DeserializeOwned>(&self, path: String) -> anyhow::Result<Option<T>> {
        match self.client.send(Request::get(path)).await {
            Err(error) if error.is_not_found() && !error.is_unserved() => Ok(None),
            other => other.map(Some).map_err(|error| self.explain(error)),
        }
    }

    /// Something that is gone already is no error.
    pub async fn delete(&self, path: &str, options: &Value) -> anyhow::Result<()> {
        let deleted = self
            .client
            .find::<IgnoredAny>(Request::delete(path, options))
            .await;
        deleted.map(drop).map_err(|error| self.explain(error))
    }

    /// Deletes an Addon or a ManagedCluster that the admission policies would protect, if it is there.
    pub async fn delete_on_purpose(&self, path: &str, uid: Option<&str>) -> anyhow::Result<()> {
        let mut patch =
            json!({"metadata": {"annotations": {pennant_api::names::ALLOW_DELETE: "true"}}});
        if let Some(uid) = uid {
            patch["metadata"]["uid"] = json!(uid);
        }
        let annotated = self
            .client
            .find::<Meta>(Request::merge_patch(path, &patch).metadata())
            .await;
        annotated.map_err(|error| self.explain(error))?;
        self.delete(path, &json!({"preconditions": {"uid": uid}}))
            .await
    }

    /// Lifts the hub's finalizer, unless the object has changed since `metadata` was read.
    pub async fn let_go(&self, path: &str, metadata: &ObjectMeta) -> anyhow::Result<()> {
        let others = finalizer::without(metadata.finalizers.as_deref().unwrap_or_default());
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": others}});
        match self
            .client
            .run(Request::merge_patch(path, &patch).metadata())
            .await
        {
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(self.explain(error)),
            _ => Ok(()),
        }
    }

    /// Asks whether the most similar name in a collection was meant.
    pub async fn suggest(&self, collection: String, name: &str) -> Option<String> {
        let all: Vec<Meta> = self
            .client
            .list(Request::get(collection).metadata_list())
            .await
            .ok()?;
        let found = nearest(
            name,
            all.iter().filter_map(|it| it.metadata.name.as_deref()),
        )?;
        Some(format!("did you mean {found}?"))
    }

    /// Reads one object, or fails with a suggestion or else with `advice`.
    pub async fn named<T: DeserializeOwned>(
        &self,
        collection: String,
        name: &str,
        what: String,
        advice: String,
    ) -> anyhow::Result<T> {
        match self
            .find(format!("{collection}/{}", paths::escape(name)))
            .await?
        {
            Some(found) => Ok(found),
            None => bail!(
                "there is no {what}; {}",
                self.suggest(collection, name).await.unwrap_or(advice)
            ),
        }
    }

    pub async fn cluster(&self, name: &str) -> anyhow::Result<ManagedCluster> {
        let advice =
            format!("`pennant cluster list` lists them, and `pennant token create {name}` adds it");
        self.named(
            paths::CLUSTERS.to_owned(),
            name,
            format!("cluster {name}"),
            advice,
        )
        .await
    }

    pub async fn work(&self, cluster: &str, name: &str) -> anyhow::Result<Work> {
        let advice = format!("`pennant status --cluster {cluster}` lists them");
        let found = self
            .named(
                paths::works_path(cluster),
                name,
                format!("work {name} on {cluster}"),
                advice,
            )
            .await;
        // It may be the cluster's name that is mistyped.
        if found.is_err()
            && matches!(
                self.find::<Meta>(paths::cluster_path(cluster)).await,
                Ok(None)
            )
        {
            self.cluster(cluster).await?;
        }
        found
    }

    pub async fn addon(&self, name: &str) -> anyhow::Result<Addon> {
        self.named(
            paths::ADDONS.to_owned(),
            name,
            format!("Addon {name}"),
            "`pennant status` lists them".to_owned(),
        )
        .await
    }

    /// Who the API server says we are.
    pub async fn user(&self) -> Option<String> {
        let answer: Value = self.send(who_am_i()).await.ok()?;
        answer["status"]["userInfo"]["username"]
            .as_str()
            .map(str::to_owned)
    }

    pub async fn list<T: DeserializeOwned>(&self, call: Request) -> anyhow::Result<Vec<T>> {
        self.client
            .list(call)
            .await
            .map_err(|error| self.explain(error))
    }

    /// Renders as the hub does, with the `helm` on this machine.
    pub fn renderer(&self) -> Renderer {
        Renderer::new(
            self.client.clone(),
            &self.namespace,
            std::env::var_os("PENNANT_HELM")
                .unwrap_or("helm".into())
                .into(),
        )
    }

    /// False also for someone who may not read the ManagedCluster.
    pub async fn is_offline(&self, cluster: &str, instance: Option<&Instance>) -> bool {
        let found = self.find(paths::cluster_path(cluster)).await;
        found.is_ok_and(|cluster| cluster.is_some_and(|cluster| is_offline(&cluster, instance)))
    }
}

/// One for each context, so that its exec plugin runs once in a command.
async fn client(flags: &Connection, context: Option<&str>) -> anyhow::Result<Client> {
    static OPEN: Mutex<BTreeMap<Option<String>, Client>> = Mutex::const_new(BTreeMap::new());
    let mut open = OPEN.lock().await;
    let asked = context.map(str::to_owned);
    if let Some(client) = open.get(&asked) {
        return Ok(client.clone());
    }
    let profile = Profile::load(flags.kubeconfig.as_deref(), context)?;
    let found = profile.context.clone();
    let note = |text: &str| output::note(&printable(text));
    let client = match open.get(&found) {
        Some(client) => client.clone(),
        None => Client::open("pennant", profile, Caller::Command { note }).await?,
    };
    open.extend([asked, found].map(|name| (name, client.clone())));
    Ok(client)
}

/// With no instance named, whether all are.
pub fn is_offline(cluster: &ManagedCluster, instance: Option<&Instance>) -> bool {
    if let Some(entry) = cluster
        .status
        .as_ref()
        .zip(instance)
        .and_then(|(status, name)| status.instance(name))
    {
        return !entry.connected;
    }
    let mut all = cluster.status.iter().flat_map(|status| &status.conditions);
    all.any(|it| it.kind == condition::CONNECTED && it.status != true.into())
}

/// Whether the hub's finalizer is on it.
pub fn is_held(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.as_deref().is_some_and(finalizer::is_in)
}

pub fn who_am_i() -> Request {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    Request::create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review)
}

/// Lists the works of this name on every cluster.
pub fn works_named(name: &str) -> Request {
    Request::get(paths::ALL_WORKS).named(name)
}

/// The name that `typed` is a slip for, or the start of.
fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.map(|name| (strsim::damerau_levenshtein(typed, name), name));
    let close = scored.filter(|(slips, name)| {
        *slips <= typed.len().div_ceil(3) || (typed.len() >= 3 && name.starts_with(typed))
    });
    close.min().map(|(_, name)| name)
}

/// Polls until `probe` is done or fails, and shows what it waits for.
pub async fn wait<T>(
    timeout: SignedDuration,
    mut probe: impl AsyncFnMut() -> anyhow::Result<Progress<T>>,
) -> anyhow::Result<T> {
    let started = Instant::now();
    let (mut interval, mut shown) = (FIRST_POLL, String::new());
    loop {
        let what = match probe().await? {
            Progress::Done(value) => return Ok(value),
            Progress::Waiting(what) => what,
        };
        if started.elapsed() >= timeout.unsigned_abs() {
            bail!("gave up after {timeout:#}: {what}");
        }
        if started.elapsed() >= QUIET && what != shown {
            output::note(&printable(&what));
            shown = what;
        }
        tokio::time::sleep(interval).await;
        interval = SLOWEST_POLL.min(interval * 3 / 2);
    }
}

/// The work's conditions, if they describe its current generation and instance.
pub fn current(work: &Work) -> Option<&[Condition]> {
    let has_moved = work.metadata.namespace.is_some() && work.status.instance != work.instance();
    (Some(work.status.observed_generation) == work.metadata.generation && !has_moved)
        .then_some(&work.status.conditions)
}

/// What holds the work back, for a message.
pub fn holding_back(work: &Work) -> String {
    let ready = current(work).and_then(|all| condition::find(all, condition::READY));
    ready.map_or_else(
        || "waiting for the hub; is it running?".to_owned(),
        |ready| ready.message.clone(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slip_or_a_start_gets_a_suggestion_and_another_word_does_not() {
        let nearest = |typed| {
            super::nearest(
                typed,
                ["cert-manager", "logging", "edge-1", "edge-12"].into_iter(),
            )
        };
        assert_eq!(
            ["loggign", "cert", "egde-1", "dns"].map(nearest),
            [Some("logging"), Some("cert-manager"), Some("edge-1"), None]
        );
    }
}
