//! Answers questions about a work, from the hub's stream or from this cluster's own API.

mod logs;
mod manifest;
mod pod_problems;
mod pods;
mod render;
mod resume;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use pennant_runtime::{
    request,
    request::{Answer, MinGeneration, Query, serve::Answerer},
};
use serde::Serialize;
use tokio::time::Instant;

use crate::{app::Agent, cluster::bundle_store, reconcile::diff, registry::WorkView};

/// How long a question waits for the work's task to take up the order that the asker knows of.
const GENERATION_TIMEOUT: Duration = Duration::from_secs(20);

pub fn answer(agent: Arc<Agent>, work: String, query: Query) -> Answer {
    match query {
        Query::Diff { known } => request::whole(async move {
            let view = view(&agent, &work, &known).await?;
            Ok(diff::diff(&agent, &work, &view)
                .await
                .map_err(to_message)?
                .encode())
        }),
        Query::Discarded => request::whole(async move {
            bundle_store::discarded(&agent, &work)
                .await
                .map_err(to_message)
        }),
        Query::Manifest {
            known,
            kind,
            name,
            namespace,
        } => request::whole(async move {
            let view = view(&agent, &work, &known).await?;
            to_json(
                &manifest::find(&agent, &view.latest, &kind, &name, namespace.as_deref()).await?,
            )
        }),
        Query::Pods => request::whole(async move {
            let found = pods::PodFinder::default().find(&agent, &work).await?;
            to_json(&pod_problems::of_all(&found))
        }),
        Query::Logs(_) if !agent.allow_logs => {
            request::refusal("this agent does not hand out logs; start it with --allow-logs")
        }
        Query::Logs(options) => logs::stream(agent, work, options),
        Query::Resume { pauses } => request::whole(async move {
            let view = view(&agent, &work, &MinGeneration::default()).await?;
            resume::resume(&agent, &work, &view, &pauses)
                .await
                .map_err(to_message)?;
            Ok(Vec::new())
        }),
        Query::Render { need, .. } => {
            request::whole(async move { render::answer(&agent, &work, need).await })
        }
    }
}

fn to_message(error: impl std::fmt::Display) -> String {
    error.to_string()
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>, String> {
    serde_json::to_vec(value).map_err(to_message)
}

async fn view(agent: &Agent, work: &str, known: &MinGeneration) -> Result<WorkView, String> {
    let (mut changes, give_up) = (
        agent.registry.changes(),
        Instant::now() + GENERATION_TIMEOUT,
    );
    loop {
        let view = agent.registry.view(work);
        if let Some(view) = view
            && known.is_reached_by(&view.latest.wire.uid, view.latest.wire.generation)
        {
            return Ok(view);
        }
        if !matches!(
            tokio::time::timeout_at(give_up, changes.changed()).await,
            Ok(Ok(()))
        ) {
            return Err(format!(
                "the agent has yet to take up the latest version of {work}; `pennant status` says why"
            ));
        }
    }
}

/// For requests on the managed cluster itself.
pub struct QueryHandler(pub Arc<Agent>);

impl Answerer for QueryHandler {
    fn accept<'a>(&'a self, _: &'a str, work: &'a str, query: Query) -> BoxFuture<'a, Answer> {
        async move {
            // Every instance sees the request, and the one that runs the work answers it.
            let mut changes = self.0.registry.changes();
            while self.0.registry.read(|works| works.is_foreign(work))
                && changes.changed().await.is_ok()
            {}
            answer(self.0.clone(), work.to_owned(), query)
        }
        .boxed()
    }
}
