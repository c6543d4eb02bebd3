//! Asks a cluster's agent for what a render needs. A query goes through a LookupRequest, which
//! reaches the agent on whichever hub replica it is connected to.

use std::collections::BTreeMap;

use futures::FutureExt;
use pennant_api::{
    Problem, Reason,
    instance::Instance,
    options::{Executor, HelmRelease},
};
use pennant_manifest::secret_fields::SecretValues;
use pennant_runtime::{
    client::Client,
    request::{
        Lookup, LookupResult, Query, RenderQuery,
        ask::{self, OpenRequest},
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use crate::{Inputs, layers, problem};

/// A query may take at most 64 KiB.
const LOOKUPS_PER_QUERY: usize = 40;

/// This maps each lookup to the objects that it found.
pub(crate) type Answers = BTreeMap<Lookup, Vec<Box<RawValue>>>;

pub struct Agent {
    client: Client,
    cluster: String,
    work: String,
    instance: Instance,
    executor: Option<Executor>,
    pub is_online: bool,
}

/// This says where a chart's lookups get their answers.
pub enum Lookups<'a> {
    Ask(&'a Agent),
    /// A chart that looks anything up gets this error.
    Refuse(Problem),
    /// Use this only to show a chart, because a chart that finds nothing generates new passwords.
    FindNothing,
}

impl Agent {
    pub fn new(client: Client, inputs: &Inputs<'_>, is_online: bool) -> Self {
        Self {
            client,
            cluster: inputs.facts.name.clone(),
            work: inputs.addon.to_owned(),
            instance: layers::instance(inputs.addon_template, &inputs.facts.labels),
            executor: inputs.addon_template.work.executor.clone(),
            is_online,
        }
    }

    /// Returns an agent to ask for [`Self::bundle`], which needs no executor.
    pub fn of_work(
        client: Client,
        cluster: &str,
        work: &str,
        instance: Instance,
        is_online: bool,
    ) -> Self {
        Self {
            client,
            cluster: cluster.to_owned(),
            work: work.to_owned(),
            instance,
            executor: None,
            is_online,
        }
    }

    /// `why` starts the message of an error.
    async fn ask<T: DeserializeOwned>(
        &self,
        why: &str,
        need: RenderQuery,
    ) -> Result<Vec<T>, Problem> {
        let query = Query::Render {
            instance: self.instance.clone(),
            need,
        };
        let asking = async {
            if !self.is_online {
                return Err(ask::Error::Offline);
            }
            let never = Box::new(|| std::future::ready(false).boxed());
            let request = OpenRequest::open(&self.client, &self.cluster, &self.work, &query, never);
            request.await?.values().await
        };
        asking.await.map_err(|error| match error {
            ask::Error::Api(error) if error.is_transient() => error.into(),
            ask::Error::Api(error) => Problem::clipped(
                Reason::LookupFailed,
                format!("{why}, and cannot make a LookupRequest: {error}; check the hub's CRDs and roles"),
            ),
            other => Problem::clipped(Reason::AwaitingAgent, format!("{why}, and waits: {other}")),
        })
    }

    pub(crate) async fn look_up(
        &self,
        lookups: &[Lookup],
        hides_names: bool,
    ) -> Result<Answers, Problem> {
        let mut answers = Answers::new();
        for lookups in lookups.chunks(LOOKUPS_PER_QUERY) {
            let need = RenderQuery::Objects {
                executor: self.executor.clone(),
                lookups: lookups.to_vec(),
            };
            let mut found = self
                .ask("the chart looks objects up", need)
                .await?
                .into_iter();
            for lookup in lookups {
                let what = format!("{} {}/{}", lookup.kind, lookup.namespace, lookup.name);
                let hide = |error: Problem| {
                    let names =
                        [&lookup.name, &lookup.namespace].map(|it| Value::from(it.as_str()));
                    let secrets =
                        SecretValues::from_iter(names.into_iter().filter(|_| hides_names));
                    Problem::clipped(error.reason, secrets.cut_from(&error.message))
                };
                answers.insert(lookup.clone(), objects(found.next(), &what).map_err(hide)?);
            }
        }
        Ok(answers)
    }

    /// Returns the number of the release's latest revision under Helm, if Helm has it installed.
    pub async fn helm_revision(&self, release: &HelmRelease) -> Result<Option<i64>, Problem> {
        let need = RenderQuery::Release {
            executor: self.executor.clone(),
            namespace: release.namespace.clone(),
            name: release.name.clone(),
        };
        let found = self
            .ask("it needs the revision of the release to adopt", need)
            .await?
            .pop();
        let records = objects(found, &format!("the Helm release {}", release.id()))?;
        let read = |labels: &RawValue| {
            let labels: BTreeMap<String, String> = serde_json::from_str(labels.get()).ok()?;
            let is_installed = labels
                .get("status")
                .is_none_or(|status| status != "uninstalled");
            Some((labels.get("version")?.parse::<i64>().ok()?, is_installed))
        };
        let latest = records.iter().filter_map(|it| read(it)).max();
        Ok(latest.and_then(|(number, is_installed)| is_installed.then_some(number)))
    }

    /// Returns the manifests that the agent holds for the work, in order.
    pub async fn bundle(&self) -> Result<Vec<Box<RawValue>>, Problem> {
        self.ask(
            "its stored content is lost, so it needs the agent's copy",
            RenderQuery::Bundle,
        )
        .await
    }

    pub(crate) async fn apis(&self) -> Result<String, Problem> {
        let lists = self
            .ask("the stored list of its APIs is lost", RenderQuery::Apis)
            .await;
        lists?.pop().ok_or_else(problem::no_apis)
    }
}

fn objects(found: Option<LookupResult>, what: &str) -> Result<Vec<Box<RawValue>>, Problem> {
    let why = match found {
        Some(LookupResult::Objects(objects)) => return Ok(objects),
        Some(LookupResult::Refused(why)) => why,
        None => "the agent's answer lacks it".to_owned(),
    };
    Err(Problem::clipped(
        Reason::LookupFailed,
        format!("cannot look up {what}: {why}"),
    ))
}
