//! Renders a chart for one cluster, as `helm upgrade --install` would there.
//!
//! That can take several runs of Helm: until every lookup has its answer, once more to find what is
//! generated if anything may be, and once with placeholders to find what is secret.

use std::{collections::BTreeSet, sync::Arc};

use pennant_api::{
    Problem, Reason,
    addon::{self, CrdPolicy},
    limits,
    options::HelmRelease,
};
use pennant_manifest::files;
use pennant_runtime::request::Lookup;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    Capabilities, Inputs, Object, Rendered,
    agent::{Answers, Lookups},
    chart::Chart,
    helm::{
        Helm,
        template::{MAX_LOOKUPS, Output, Run},
    },
    merge::{self, Renders},
    placeholder::Vocabulary,
    problem,
    redact::ControlRenders,
    rendered::error_without_secrets,
};

/// The answers to lookups may lead to further lookups this many times.
const ROUNDS: usize = 10;

/// The context is what a chart sees besides its values and its lookups.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub release: HelmRelease,
    pub capabilities: Capabilities,
    /// These are the names of the CRDs that the release has on the cluster.
    pub crds: BTreeSet<String>,
}

impl Context {
    /// Returns this context with the release's own CRDs as they are in `other`, so that those cause
    /// no difference between two renders.
    pub fn with_crds_of(&self, other: &Self) -> Self {
        Self {
            release: self.release.clone(),
            capabilities: self
                .capabilities
                .with_groups_from(&other.capabilities, &other.crds),
            crds: other.crds.clone(),
        }
    }
}

pub enum MergeOutcome {
    Unchanged,
    Changed(Vec<Object>),
    /// The change would add or drop a generated value.
    Conflict,
}

/// These are the inputs of one run that may be secret.
struct Secrets {
    values: Value,
    answers: Arc<Answers>,
    checks_schema: bool,
}

pub struct ChartRender<'a> {
    helm: &'a Helm,
    limit: &'a Semaphore,
    /// The permit is held from the first run on, except while the render waits for the agent.
    permit: Option<SemaphorePermit<'a>>,
    chart: Arc<Chart>,
    crds: CrdPolicy,
    inputs: &'a Inputs<'a>,
    lookups: Lookups<'a>,
    answers: Arc<Answers>,
    /// The latest run made these lookups and had no answers for them.
    unanswered: BTreeSet<Lookup>,
    /// `crds/` adds these APIs to the capabilities. Only a run shows which subcharts are enabled.
    own_apis: BTreeSet<String>,
    pub(crate) words: Vocabulary,
}

impl<'a> ChartRender<'a> {
    pub(crate) fn new(
        helm: &'a Helm,
        limit: &'a Semaphore,
        chart: Arc<Chart>,
        spec: &addon::Helm,
        inputs: &'a Inputs<'a>,
        lookups: Lookups<'a>,
    ) -> Self {
        let mut words = chart.words.clone();
        words.add_values(&inputs.values(&[]));
        Self {
            own_apis: match spec.crds {
                CrdPolicy::Skip => BTreeSet::new(),
                CrdPolicy::Create | CrdPolicy::Upgrade => chart.own_apis.clone(),
            },
            crds: spec.crds,
            permit: None,
            answers: Arc::default(),
            unanswered: BTreeSet::new(),
            helm,
            limit,
            chart,
            inputs,
            lookups,
            words,
        }
    }

    pub fn looked_up(&self) -> bool {
        !self.answers.is_empty()
    }

    pub async fn render(&mut self, context: &Context) -> Result<Rendered, Problem> {
        let objects = self.run_until_stable(context).await?;
        self.mark(context, &objects).await
    }

    /// Updates `stored`, which was rendered in the context `from`, with the changes that the
    /// context `to` causes. If there is no `from`, `stored` was rendered with other patches, and
    /// only its generated values are kept.
    pub async fn merge_into(
        &mut self,
        stored: &[Object],
        from: Option<&Context>,
        to: &Context,
    ) -> Result<MergeOutcome, Problem> {
        let first = self.run_until_stable(to).await?;
        let unchanged = match from {
            Some(from) => Some(self.run_until_stable(&from.with_crds_of(to)).await?),
            None => None,
        };
        if unchanged.as_ref() == Some(&first) {
            return Ok(MergeOutcome::Unchanged);
        }
        let last = self.run_until_stable(to).await?;
        let renders = Renders {
            stored: Some(stored),
            first: Some(&first),
            unchanged: unchanged.as_deref(),
            last: Some(&last),
        };
        let merge = |marked: &[Object], words: &Vocabulary| {
            tokio::task::block_in_place(|| merge::merge_renders(renders, marked, words))
        };
        // Most changes do not affect the chart. Checking that first saves the runs that marking
        // takes.
        if merge(&last, &self.words).is_ok_and(|objects| objects == stored) {
            return Ok(MergeOutcome::Unchanged);
        }
        let marked = self.mark(to, &last).await?.objects;
        Ok(merge(&marked, &self.words).map_or(MergeOutcome::Conflict, MergeOutcome::Changed))
    }

    fn secrets(&self) -> Secrets {
        Secrets {
            values: self.inputs.values(&self.inputs.secrets),
            answers: self.answers.clone(),
            checks_schema: true,
        }
    }

    fn has_found(&self) -> bool {
        self.answers.values().any(|found| !found.is_empty())
    }

    /// Returns the inputs with placeholders for their secrets, or `None` if there are no secrets.
    fn placeholders(&self, checks_schema: bool) -> Option<Secrets> {
        let layers: Vec<Value> = self
            .inputs
            .secrets
            .iter()
            .map(|it| self.words.placeholder(it))
            .collect();
        let substitute = |object: &RawValue| {
            to_raw_value(
                &self
                    .words
                    .placeholder_object(&serde_json::from_str(object.get()).ok()?),
            )
            .ok()
        };
        let answers = (self.answers.iter()).map(|(lookup, found)| {
            (
                lookup.clone(),
                found.iter().filter_map(|it| substitute(it)).collect(),
            )
        });
        (!layers.is_empty() || self.has_found()).then(|| Secrets {
            values: self.inputs.values(&layers),
            answers: Arc::new(tokio::task::block_in_place(|| answers.collect())),
            checks_schema,
        })
    }

    /// Runs the chart until a run has had the real answers to all its lookups and the real
    /// capabilities.
    async fn run_until_stable(&mut self, context: &Context) -> Result<Vec<Object>, Problem> {
        for _ in 0..ROUNDS {
            let outcome = self.run(context, &self.secrets()).await;
            if self.answer_lookups().await? {
                continue;
            }
            match outcome {
                Ok(output) if self.is_stable(context, &output) => return Ok(output.objects),
                Ok(output) => self.own_apis = output.own_apis,
                Err(error) => return Err(self.explain(context, error).await),
            }
        }
        Err(problem::failed(format!(
            "the chart's lookups lead to further lookups more than {ROUNDS} times"
        )))
    }

    fn is_stable(&self, context: &Context, output: &Output) -> bool {
        let mut differing = self.own_apis.symmetric_difference(&output.own_apis);
        differing.all(|api| context.capabilities.apis.contains(api))
    }

    /// Gets answers for the unanswered lookups, and returns whether any of them found an object.
    async fn answer_lookups(&mut self) -> Result<bool, Problem> {
        let lookups = Vec::from_iter(std::mem::take(&mut self.unanswered));
        if lookups.is_empty() {
            return Ok(false);
        }
        if self.answers.len() + lookups.len() > MAX_LOOKUPS {
            return Err(problem::failed(format!(
                "the chart makes more than {MAX_LOOKUPS} lookups"
            )));
        }
        self.permit = None;
        let answers = match &self.lookups {
            Lookups::Ask(agent) => {
                // A name may come from a secret value, or from an earlier answer.
                let hides_names = !self.inputs.secrets.is_empty() || self.has_found();
                agent.look_up(&lookups, hides_names).await?
            }
            Lookups::Refuse(error) => return Err(error.clone()),
            Lookups::FindNothing => lookups.into_iter().map(|it| (it, Vec::new())).collect(),
        };
        let has_found = answers.values().any(|found| !found.is_empty());
        Arc::make_mut(&mut self.answers).extend(answers);
        let objects = || self.answers.values().flatten().map(|object| object.get());
        if objects().map(str::len).sum::<usize>() > limits::LOOKUP_BYTES
            || !objects().all(files::json_fits)
        {
            return Err(problem::failed(format!(
                "the chart looks up more than {} MiB",
                limits::LOOKUP_BYTES >> 20
            )));
        }
        Ok(has_found)
    }

    async fn explain(&mut self, context: &Context, error: Problem) -> Problem {
        match self.placeholders(true) {
            Some(placeholders) => {
                error_without_secrets(&error, self.run(context, &placeholders).await)
            }
            None => error,
        }
    }

    async fn mark(&mut self, context: &Context, objects: &[Object]) -> Result<Rendered, Problem> {
        let repeated = match self.chart.may_be_random {
            false => objects.to_vec(),
            true => match self.run(context, &self.secrets()).await {
                Ok(output) => output.objects,
                Err(error) => return Err(self.explain(context, error).await),
            },
        };
        let with_placeholders = match self.placeholders(false) {
            Some(placeholders) => Some(self.run_with_placeholders(context, placeholders).await?),
            None => None,
        };
        let controls = ControlRenders {
            repeated: Some(&repeated),
            with_placeholders: with_placeholders.as_deref(),
            looked_up: self.has_found(),
        };
        Ok(Rendered {
            chart: Some(self.chart.version.clone()),
            looked_up: self.looked_up(),
            warnings: self.chart.warnings.clone(),
            ..Rendered::new(self.inputs, objects, &controls, &self.words)?
        })
    }

    /// Returns no objects if the chart fails with placeholders.
    async fn run_with_placeholders(
        &mut self,
        context: &Context,
        mut placeholders: Secrets,
    ) -> Result<Vec<Object>, Problem> {
        let mut objects = objects_or_empty(self.run(context, &placeholders).await)?;
        // A chart that parses what it looks up, such as a certificate, still installs with nothing found.
        if objects.is_empty() && self.has_found() {
            let mut install = context.clone();
            (install.release.revision, placeholders.answers) = (1, Arc::default());
            objects = objects_or_empty(self.run(&install, &placeholders).await)?;
        }
        Ok(objects)
    }

    /// A template that creates a CRD only where it is missing would drop the CRD from the next
    /// render, and all its objects would be deleted. Such a CRD is taken from a run whose
    /// capabilities lack it.
    async fn run(&mut self, context: &Context, secrets: &Secrets) -> Result<Output, Problem> {
        self.unanswered.clear();
        let mut output = self
            .run_once(&context.release, context.capabilities.clone(), secrets)
            .await?;
        let mut dropped = context.crds.clone();
        for object in output.objects.iter().filter(|it| it.key().is_crd()) {
            dropped.remove(&object.key().name);
        }
        if !dropped.is_empty() {
            let without_crds = self
                .run_once(
                    &context.release,
                    context.capabilities.without(&dropped),
                    secrets,
                )
                .await;
            // A chart that fails without the CRD relies on another release for it.
            let objects = objects_or_empty(without_crds)?.into_iter();
            output
                .objects
                .extend(objects.filter(|it| it.key().is_crd() && dropped.contains(&it.key().name)));
        }
        Ok(output)
    }

    async fn run_once(
        &mut self,
        release: &HelmRelease,
        mut capabilities: Capabilities,
        secrets: &Secrets,
    ) -> Result<Output, Problem> {
        if self.permit.is_none() {
            self.permit = self.limit.acquire().await.ok();
        }
        capabilities.apis.extend(self.own_apis.iter().cloned());
        let run = Run {
            chart: &self.chart,
            crds: self.crds,
            inputs: self.inputs,
            release,
            capabilities: &capabilities,
            values: &secrets.values,
            answers: &secrets.answers,
            checks_schema: secrets.checks_schema,
        };
        self.helm.template(&run, &mut self.unanswered).await
    }
}

/// Returns no objects if the chart itself fails. A run that was aborted is still an error, since it
/// says nothing about the chart.
fn objects_or_empty(outcome: Result<Output, Problem>) -> Result<Vec<Object>, Problem> {
    match outcome {
        Err(error) if error.reason == Reason::RenderAborted => Err(error),
        other => Ok(other.map(|output| output.objects).unwrap_or_default()),
    }
}
