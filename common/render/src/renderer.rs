//! The way into a render: it reads the inputs, and renders manifests and templates itself.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Secret;
use pennant_api::{
    Problem, Reason, addon,
    addon::{AddonTemplate, SecretKey},
    work::Workload,
};
use pennant_manifest::{files, manifest};
use pennant_runtime::{
    client::{Client, Request},
    content,
    content::Content,
    paths,
};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    Capabilities, ChartRender, Facts, Inputs, Object,
    agent::{Agent, Lookups},
    helm::Helm,
    layers,
    layers::Origin,
    object::Collector,
    placeholder::Vocabulary,
    redact,
    redact::Twins,
    source::Sources,
    template,
};

/// Of charts, of templates and of plain manifests each, so that a slow kind holds up no other.
const RENDERS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Rendered {
    pub objects: Vec<Object>,
    /// Another render with the same inputs gives other objects.
    pub is_random: bool,
    /// Secret values have reached it.
    pub is_secret: bool,
    pub looked_up: bool,
    pub warnings: Vec<String>,
}

impl Rendered {
    /// Marks the secret fields of a render that has succeeded.
    pub(crate) fn new(
        inputs: &Inputs<'_>,
        objects: &[Object],
        twins: &Twins<'_>,
        words: &Vocabulary,
    ) -> Result<Self, Problem> {
        let is_empty_list = matches!(inputs.choice.origin, Origin::Literal(Workload { manifests: Some(list), content_refs: None }) if list.is_empty());
        if objects.is_empty() && !is_empty_list && !inputs.recipe.allow_empty {
            return Err(Problem::clipped(
                Reason::EmptyRender,
                "it renders no objects; to remove them all, set allowEmpty or write `manifests: []`",
            ));
        }
        Ok(Self {
            objects: tokio::task::block_in_place(|| redact::mark_all(objects, twins, words))?,
            is_random: twins.again.is_some_and(|again| again != objects),
            is_secret: twins.decoyed.is_some_and(|decoyed| decoyed != objects),
            ..Self::default()
        })
    }

    /// Whether no other cluster may have it.
    pub fn is_private(&self) -> bool {
        self.is_random || self.is_secret || self.looked_up
    }

    /// The objects, with what is secret or generated hidden.
    pub fn shown(&self) -> Vec<Value> {
        self.objects.iter().map(redact::shown).collect()
    }
}

/// The error to show for a render that failed with secrets in it, since that one may quote them.
/// The same failure with decoys cannot.
pub(crate) fn withhold<T>(error: &Problem, with_decoys: Result<T, Problem>) -> Problem {
    with_decoys.err().unwrap_or_else(|| {
        Problem::clipped(
            error.reason.clone(),
            "it fails with the values from Secrets or lookups; the cause is withheld, since it may quote them",
        )
    })
}

pub struct Renderer {
    sources: Sources,
    helm: Helm,
    charts: Semaphore,
    templates: Semaphore,
    literals: Semaphore,
}

impl Renderer {
    pub(crate) fn client(&self) -> Client {
        self.sources.client.clone()
    }

    /// `namespace` is the hub's.
    pub fn new(client: Client, namespace: &str, helm: PathBuf) -> Self {
        Self {
            sources: Sources::new(client, namespace),
            helm: Helm::new(helm),
            charts: Semaphore::new(RENDERS_AT_ONCE),
            templates: Semaphore::new(RENDERS_AT_ONCE),
            literals: Semaphore::new(RENDERS_AT_ONCE),
        }
    }

    /// Fails if there is a `helm`, of a version that does not work.
    pub async fn check_helm(&self) -> Result<(), Problem> {
        match self.helm.check().await {
            Err(error) if error.reason == Reason::HelmUnsupported => Err(error),
            _ => Ok(()),
        }
    }

    /// `None` if the Addon has no source for this cluster.
    pub async fn inputs<'a>(
        &self,
        addon: &'a str,
        recipe: &'a AddonTemplate,
        facts: &'a Facts,
    ) -> Result<Option<Inputs<'a>>, Problem> {
        let Some(choice) = layers::choose(recipe, &facts.labels)? else {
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

    async fn secret_values(&self, cluster: &str, reference: &SecretKey) -> Result<Value, Problem> {
        let refuse = |cause: &str| {
            Problem::clipped(
                Reason::ValuesUnavailable,
                format!("the values Secret {cluster}/{} {cause}", reference.name),
            )
        };
        let read = Request::get(paths::secret_path(cluster, &reference.name));
        let secret: Option<Secret> = match self.sources.client.find(read).await {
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

    /// The spec of one of the Addon's revisions.
    pub async fn revision(&self, addon: &str, digest: &str) -> Result<AddonTemplate, Problem> {
        let address = digest
            .parse()
            .map_err(|error| Problem::clipped(Reason::ContentUnavailable, error))?;
        let content = self.sources.content(addon, address).await?;
        serde_json::from_slice(&content.bytes).map_err(|_| content::Error::Damaged(address).into())
    }

    /// `None` until the cluster's agent has told them.
    pub async fn capabilities(
        &self,
        inputs: &Inputs<'_>,
        agent: &Agent,
    ) -> Result<Option<Capabilities>, Problem> {
        let Some(address) = inputs.facts.apis else {
            return Ok(None);
        };
        let content = match self.sources.content(inputs.addon, address).await {
            Err(content::Error::Missing(_)) => {
                let content = Content::plain(agent.apis().await?.into_bytes());
                content
                    .store(&self.sources.client, &self.sources.namespace)
                    .await?;
                content
            }
            other => other?,
        };
        Ok(Some(Capabilities {
            version: inputs.facts.kubernetes_version.clone(),
            apis: String::from_utf8_lossy(&content.bytes)
                .lines()
                .map(str::to_owned)
                .collect(),
        }))
    }

    /// Fetches the chart, which may take long, and holds up no other render meanwhile.
    pub async fn chart<'a>(
        &'a self,
        inputs: &'a Inputs<'a>,
        spec: &'a addon::Helm,
        lookups: Lookups<'a>,
    ) -> Result<ChartRender<'a>, Problem> {
        self.helm.check().await?;
        let chart = self.sources.chart(&self.helm, inputs.addon, spec).await?;
        Ok(ChartRender::new(
            &self.helm,
            &self.charts,
            chart,
            spec,
            inputs,
            lookups,
        ))
    }

    pub async fn template(
        &self,
        inputs: &Inputs<'_>,
        text: &str,
        agent: &Agent,
    ) -> Result<Rendered, Problem> {
        let apis = self
            .capabilities(inputs, agent)
            .await?
            .unwrap_or_default()
            .apis;
        let _permit = self.templates.acquire().await;
        let run = async |secrets: &[Value]| {
            let output = template::render(text, inputs, inputs.values(secrets), &apis).await?;
            let mut collector = Collector::new(inputs)?;
            tokio::task::block_in_place(|| collector.read("the template's output", &output, Some))?;
            collector.finish()
        };
        let mut words = Vocabulary::default();
        let objects = run(&inputs.secrets).await;
        if inputs.secrets.is_empty() {
            return Rendered::new(inputs, &objects?, &Twins::default(), &words);
        }
        words.add_source(text);
        words.add_values(&inputs.values(&[]));
        let placeholders: Vec<Value> = inputs
            .secrets
            .iter()
            .map(|it| words.placeholder(it))
            .collect();
        let (objects, decoyed) = match (objects, run(&placeholders).await) {
            (Ok(objects), decoyed) => (objects, decoyed.unwrap_or_default()),
            (Err(error), decoyed) => return Err(withhold(&error, decoyed)),
        };
        let twins = Twins {
            decoyed: Some(&decoyed),
            ..Twins::default()
        };
        Rendered::new(inputs, &objects, &twins, &words)
    }

    pub async fn literal(
        &self,
        inputs: &Inputs<'_>,
        workload: &Workload,
    ) -> Result<Rendered, Problem> {
        let _permit = self.literals.acquire().await;
        let (mut collector, mut inline) = (Collector::new(inputs)?, Vec::new());
        for manifest in workload.manifests.iter().flatten() {
            manifest::flatten(manifest.clone(), &mut inline);
        }
        inline.into_iter().try_for_each(|it| collector.push(it))?;
        for reference in workload.content_refs.iter().flatten() {
            let address = reference
                .digest
                .parse()
                .map_err(|error| Problem::clipped(Reason::ContentUnavailable, error))?;
            let content = self.sources.content(inputs.addon, address).await?;
            tokio::task::block_in_place(|| {
                content.objects().try_for_each(|it| collector.push(it?))
            })?;
        }
        Rendered::new(
            inputs,
            &collector.finish()?,
            &Twins::default(),
            &Vocabulary::default(),
        )
    }
}
