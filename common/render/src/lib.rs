//! Rendering an Addon for one cluster. The hub does it to make works, and the CLI to show them.
//!
//! Templates and charts run in child processes, with no environment and with limits (`sandbox`).

pub mod chart;
mod helm;
pub mod pack;
pub mod recipe;
mod sandbox;
mod secrecy;
pub mod template;

use std::{collections::BTreeMap, path::PathBuf};

use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use self::recipe::{Choice, Origin};
use crate::pack::Manifest;
use pennant_common::{
    api::{
        addon::{Recipe, SecretKey},
        cluster::{ClusterSpec, ClusterStatus},
        options::Patch,
        work::Workload,
    },
    client::{self, Call, Client},
    content::{self, Address, Content, Owner},
    digest::Digest,
    files, manifest, names,
    patch::Patches,
};

const RENDERS_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: &'static str,
    pub message: String,
}

impl Error {
    pub fn new(reason: &'static str, message: impl std::fmt::Display) -> Self {
        Self {
            reason,
            message: pennant_common::text::clip(message.to_string().trim(), 700),
        }
    }

    /// For what will pass by itself, and says nothing of the Addon.
    pub const HUB_BUSY: &str = "HubUnavailable";
    /// For a chart that needs a cluster's APIs, when its agent has yet to tell them.
    pub const NO_APIS: &str = "AwaitingAgent";
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        Self::new(
            if error.is_transient() {
                Self::HUB_BUSY
            } else {
                "HubRefused"
            },
            error,
        )
    }
}

impl From<content::Error> for Error {
    fn from(error: content::Error) -> Self {
        match error {
            content::Error::Api(error) => error.into(),
            other => Self::new("ContentUnavailable", other),
        }
    }
}

/// What a render may know of a cluster.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Facts {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub kubernetes_version: String,
    pub apis: Option<Address>,
    /// `spec.values` of the ManagedCluster.
    pub values: Map<String, Value>,
}

impl Facts {
    pub fn of(metadata: &ObjectMeta, spec: &ClusterSpec, status: &ClusterStatus) -> Self {
        let (name, mut labels) = (
            metadata.name.clone().unwrap_or_default(),
            metadata.labels.clone().unwrap_or_default(),
        );
        // The hub sets this label, but a selector must not be misled until it has.
        labels.insert(names::NAME_LABEL.to_owned(), name.clone());
        Self {
            name,
            labels,
            kubernetes_version: status.kubernetes_version.clone(),
            apis: status.apis_digest.parse().ok(),
            values: spec.values.clone(),
        }
    }
}

/// All that one render depends on.
pub struct Inputs<'a> {
    pub addon: &'a str,
    pub recipe: &'a Recipe,
    pub facts: &'a Facts,
    pub choice: Choice<'a>,
    /// The layers from `valuesFrom`.
    secrets: Vec<Value>,
}

impl Inputs<'_> {
    fn values(&self, secrets: &[Value]) -> Value {
        recipe::values(
            self.recipe,
            secrets,
            &self.choice,
            self.facts.values.get(self.addon),
        )
    }

    pub fn namespace(&self) -> &str {
        self.recipe.namespace.as_deref().unwrap_or("default")
    }

    /// A digest of all but the cluster's version and APIs. Only a template sees which cluster it is.
    pub fn digest(&self) -> Digest {
        let cluster = matches!(self.choice.origin, Origin::Template(_))
            .then_some((&self.facts.name, &self.facts.labels));
        let mut all = json!([
            self.addon,
            self.namespace(),
            self.recipe.allow_empty,
            self.choice.origin,
            self.choice.patches,
            self.values(&self.secrets),
            self.secrets,
            cluster,
        ]);
        all.sort_all_objects();
        Digest::of(all.to_string().as_bytes())
    }

    /// The cluster's version and APIs, if the source can see them.
    pub fn capabilities(&self) -> String {
        match (&self.choice.origin, self.facts.apis) {
            (Origin::Literal(_), _) | (_, None) => String::new(),
            (_, Some(apis)) => format!("{} {apis}", self.facts.kubernetes_version),
        }
    }
}

#[derive(Default)]
pub struct Rendered {
    /// Each with whether it has something random in it.
    pub manifests: Vec<(Manifest, bool)>,
    /// The objects that hold secrets, for people, by their place in `manifests`.
    masked: Vec<(usize, Value)>,
    /// It has something random or secret in it, so no other cluster may have it.
    pub private: bool,
    /// A digest of the objects that have something random in them, with that left out.
    pub skeleton: Digest,
}

impl Rendered {
    /// The objects, with what is secret or random masked.
    pub fn shown(self) -> Vec<Value> {
        let mut masked: BTreeMap<usize, Value> = self.masked.into_iter().collect();
        self.manifests
            .into_iter()
            .enumerate()
            .map(|(n, (manifest, _))| masked.remove(&n).unwrap_or(manifest.object))
            .collect()
    }
}

pub struct Renderer {
    client: Client,
    namespace: String,
    helm: helm::Helm,
    turns: Semaphore,
}

impl Renderer {
    /// `namespace` is the hub's.
    pub fn new(client: Client, namespace: &str, helm: PathBuf) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            helm: helm::Helm::new(helm),
            turns: Semaphore::new(RENDERS_AT_ONCE),
        }
    }

    /// `None` if the Addon has no source for this cluster.
    pub async fn inputs<'a>(
        &self,
        addon: &'a str,
        recipe: &'a Recipe,
        facts: &'a Facts,
    ) -> Result<Option<Inputs<'a>>, Error> {
        let Some(choice) = recipe::choose(recipe, &facts.labels)? else {
            return Ok(None);
        };
        let mut secrets = Vec::new();
        let is_literal = matches!(choice.origin, Origin::Literal(_));
        for from in if is_literal {
            &[][..]
        } else {
            &recipe.values_from
        } {
            secrets.push(self.secret_values(&facts.name, &from.secret_ref).await?);
        }
        Ok(Some(Inputs {
            addon,
            recipe,
            facts,
            choice,
            secrets,
        }))
    }

    async fn secret_values(&self, cluster: &str, reference: &SecretKey) -> Result<Value, Error> {
        let refuse = |cause: &str| {
            Error::new(
                "ValuesUnavailable",
                format!("the values Secret {cluster}/{} {cause}", reference.name),
            )
        };
        let read = Call::get(client::secret_path(cluster, &reference.name));
        let secret: Option<Secret> = match self.client.find(read).await {
            Err(error) if error.code() == Some(403) => {
                return Err(refuse(
                    "may not be read; for the hub, add it to the chart's rbac.valuesSecrets or to `pennant install hub --values-secrets`",
                ));
            }
            other => other?,
        };
        let data = secret
            .ok_or_else(|| refuse("does not exist"))?
            .data
            .unwrap_or_default();
        let only = data.keys().next().filter(|_| data.len() == 1);
        let key = reference
            .key
            .as_ref()
            .or(only)
            .map_or("values.yaml", String::as_str);
        let bytes = data
            .get(key)
            .ok_or_else(|| refuse(&format!("has no key {key}")))?;
        files::values(key, &bytes.0)
            .map_err(|error| refuse(&format!("is not a map of values: {error}")))
    }

    pub async fn render(&self, inputs: &Inputs<'_>) -> Result<Rendered, Error> {
        let _turn = self.turns.acquire().await;
        let first = self.objects(inputs, &inputs.secrets).await;
        let decoys: Vec<Value> = inputs.secrets.iter().map(secrecy::decoy).collect();
        let both = match first {
            Ok(first) if matches!(inputs.choice.origin, Origin::Chart(_)) => self
                .objects(inputs, &inputs.secrets)
                .await
                .map(|again| (first, Some(again))),
            other => other.map(|first| (first, None)),
        };
        let decoyed = if decoys.is_empty() {
            None
        } else {
            Some(self.objects(inputs, &decoys).await)
        };
        let (first, again, decoyed) = match (both, decoyed) {
            (_, Some(Err(error))) if error.reason == Error::HUB_BUSY => return Err(error),
            // If the decoys fail, nothing can be told apart, so everything is secret.
            (Ok((first, again)), decoyed) => (first, again, decoyed.map(Result::unwrap_or_default)),
            // The first message may quote a secret. The same failure with decoys cannot.
            (Err(_), Some(Err(error))) | (Err(error), None) => return Err(error),
            (Err(error), Some(Ok(_))) => {
                return Err(Error::new(
                    error.reason,
                    "it fails with the values from Secrets; the cause is withheld, since it may quote them",
                ));
            }
        };
        let is_empty_list = matches!(inputs.choice.origin, Origin::Literal(Workload { manifests: Some(list), content_refs: None }) if list.is_empty());
        if first.is_empty() && !is_empty_list && !inputs.recipe.allow_empty {
            return Err(Error::new(
                "EmptyRender",
                "it renders no objects; to remove them all, set allowEmpty or write `manifests: []`",
            ));
        }
        Ok(secrecy::sort_out(
            first,
            again.as_deref(),
            decoyed.as_deref(),
        ))
    }

    async fn objects(&self, inputs: &Inputs<'_>, secrets: &[Value]) -> Result<Vec<Value>, Error> {
        let parse = |what: &str, text: Vec<u8>| {
            let documents =
                files::parse(what, &text).map_err(|error| Error::new("RenderFailed", error))?;
            Ok::<_, Error>(
                documents
                    .into_iter()
                    .map(|document| document.object)
                    .collect(),
            )
        };
        let values = inputs.values(secrets);
        let mut objects: Vec<Value> = match inputs.choice.origin {
            Origin::Literal(workload) => self.literal(inputs.addon, workload).await?,
            Origin::Template(text) => {
                let apis = self.apis(inputs).await?.unwrap_or_default();
                parse(
                    "the template's output",
                    template::render(text, inputs, values, &apis).await?,
                )?
            }
            Origin::Chart(chart) => {
                let apis = self.apis(inputs).await?;
                let apis = apis.ok_or_else(|| {
                    Error::new(
                        Error::NO_APIS,
                        "its agent has yet to say which APIs it serves",
                    )
                })?;
                let archive = match (&chart.repo, chart.chart.parse::<Address>()) {
                    (Some(_), _) => {
                        self.helm
                            .pull(chart, self.credentials(chart).await?)
                            .await?
                    }
                    (None, Ok(address)) => self.owned(inputs.addon, address).await?.bytes.into(),
                    (None, Err(_)) => {
                        return Err(Error::new(
                            "ChartUnavailable",
                            "helm.repo is missing, and helm.chart is not the digest of a stored chart",
                        ));
                    }
                };
                let release = chart.release_name.as_deref().unwrap_or(inputs.addon);
                parse(
                    "helm's output",
                    self.helm
                        .template(&archive, release, inputs, &values, &apis)
                        .await?,
                )?
            }
        };
        if !objects.is_empty() {
            patch(&mut objects, &inputs.choice.patches, inputs.namespace())?;
        }
        Ok(objects)
    }

    async fn literal(&self, addon: &str, workload: &Workload) -> Result<Vec<Value>, Error> {
        let mut objects = Vec::new();
        workload
            .manifests
            .iter()
            .flatten()
            .for_each(|manifest| manifest::flatten(manifest.clone(), &mut objects));
        let mut bytes = 0;
        for reference in workload.content_refs.as_deref().unwrap_or_default() {
            let address = reference
                .digest
                .parse()
                .map_err(|error| Error::new("ContentUnavailable", error))?;
            let content = self.owned(addon, address).await?;
            bytes += content.bytes.len();
            if bytes > pennant_common::limits::BUNDLE_BYTES {
                return Err(content::Error::TooLarge(address).into());
            }
            objects.extend(content.objects().collect::<Result<Vec<_>, _>>()?);
        }
        Ok(objects)
    }

    /// The spec of one of the Addon's revisions.
    pub async fn revision(&self, addon: &str, digest: &str) -> Result<Recipe, Error> {
        let address = digest
            .parse()
            .map_err(|error| Error::new("ContentUnavailable", error))?;
        let content = self.owned(addon, address).await?;
        serde_json::from_slice(&content.bytes).map_err(|_| content::Error::Damaged(address).into())
    }

    /// Reads content that this Addon may have.
    async fn owned(&self, addon: &str, address: Address) -> Result<Content, content::Error> {
        let content = Content::read(&self.client, &self.namespace, address).await?;
        Content::check_owner(
            address,
            content.owner.as_ref(),
            &Owner::Addon(addon.to_owned()),
        )?;
        Ok(content)
    }

    async fn apis(&self, inputs: &Inputs<'_>) -> Result<Option<Vec<String>>, Error> {
        let Some(address) = inputs.facts.apis else {
            return Ok(None);
        };
        let content = self.owned(inputs.addon, address).await?;
        Ok(Some(
            String::from_utf8_lossy(&content.bytes)
                .lines()
                .map(str::to_owned)
                .collect(),
        ))
    }

    async fn credentials(
        &self,
        chart: &pennant_common::api::addon::Helm,
    ) -> Result<Option<(String, String)>, Error> {
        let Some(reference) = &chart.secret_ref else {
            return Ok(None);
        };
        let secret: Option<Secret> = self
            .client
            .find(Call::get(client::secret_path(
                &self.namespace,
                &reference.name,
            )))
            .await?;
        let data = secret.and_then(|secret| secret.data).unwrap_or_default();
        let field = |name: &str| {
            Some(
                str::from_utf8(&data.get(name)?.0)
                    .ok()?
                    .trim_end_matches(['\r', '\n'])
                    .to_owned(),
            )
        };
        let missing = || {
            format!(
                "there is no Secret {}/{} with a username and a password",
                self.namespace, reference.name
            )
        };
        field("username")
            .zip(field("password"))
            .map(Some)
            .ok_or_else(|| Error::new("ChartUnavailable", missing()))
    }
}

fn patch(objects: &mut [Value], lists: &[(usize, &[Patch])], home: &str) -> Result<(), Error> {
    for (n, list) in lists {
        let refuse = |error| {
            Error::new(
                "InvalidPatch",
                format!("spec.overrides[{n}].patches{error}"),
            )
        };
        let mut patches = Patches::read(list).map_err(refuse)?;
        objects
            .iter_mut()
            .try_for_each(|object| patches.apply(object, home).map(drop))
            .map_err(refuse)?;
        patches.check_all_matched().map_err(refuse)?;
    }
    Ok(())
}
