//! Answers queries about a work, which come over the hub's stream or through this cluster's API.

mod events;
mod logs;
mod manifest;
mod pod_problems;
mod pods;
mod redact;
mod render;
mod resume;
mod warnings;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use pennant_runtime::request::{self, Answer, MinGeneration, Query, serve::QueryResponder};
use serde::Serialize;
use tokio::time::Instant;

use self::redact::Redactor;
use crate::{
    cluster::bundle_store,
    reconcile::{context::Context, diff},
    registry::WorkView,
    tunnel::Tunnels,
};

/// How long a query waits for the work's task to reach the generation that the caller knows.
const GENERATION_TIMEOUT: Duration = Duration::from_secs(20);

pub struct QueryHandler {
    pub ctx: Arc<Context>,
    pub allow_logs: bool,
    pub tunnels: Arc<Tunnels>,
}

impl QueryHandler {
    pub fn answer(&self, work: String, query: Query) -> Answer {
        let (ctx, allow_logs) = (self.ctx.clone(), self.allow_logs);
        match query {
            Query::Diff { known } => request::answer_once(async move {
                let view = view(&ctx, &work, &known).await?;
                Ok(diff::diff(&ctx, &work, &view)
                    .await
                    .map_err(to_message)?
                    .encode())
            }),
            Query::Discarded => request::answer_once(async move {
                bundle_store::discarded(&ctx.writer, &work)
                    .await
                    .map_err(to_message)
            }),
            Query::Manifest {
                known,
                kind,
                name,
                namespace,
            } => request::answer_once(async move {
                let view = view(&ctx, &work, &known).await?;
                to_json(
                    &manifest::find(&ctx, &view.latest, &kind, &name, namespace.as_deref()).await?,
                )
            }),
            Query::Pods => request::answer_once(async move {
                let found = pods::PodFinder::default().find(&ctx, &work).await?;
                let view = view(&ctx, &work, &MinGeneration::default()).await?;
                to_json(&pod_problems::of_all(
                    &found,
                    &Redactor::new(view, allow_logs),
                ))
            }),
            Query::Events { objects } => request::answer_once(async move {
                let view = view(&ctx, &work, &MinGeneration::default()).await?;
                to_json(&events::find(&ctx, &view, &objects, allow_logs).await?)
            }),
            Query::Logs(_) if !allow_logs => request::refusal(
                "this agent does not hand out logs; start it with --allow-logs or --access read",
            ),
            Query::Logs(options) => logs::stream(ctx, work, options),
            Query::Resume { pauses } => request::answer_once(async move {
                let view = view(&ctx, &work, &MinGeneration::default()).await?;
                resume::resume(&ctx, &work, &view, &pauses)
                    .await
                    .map_err(to_message)?;
                Ok(Vec::new())
            }),
            Query::Tunnel(query) => {
                let opening = self.tunnels.clone().open(work, query);
                request::answer_once(opening.map_ok(|()| Vec::new()))
            }
            Query::Plan { .. } | Query::Chart { .. } => {
                request::refusal("only the hub answers that")
            }
            Query::Render { need, .. } => {
                request::answer_once(async move { render::answer(&ctx, &work, need).await })
            }
        }
    }
}

fn to_message(error: impl std::fmt::Display) -> String {
    error.to_string()
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>, String> {
    serde_json::to_vec(value).map_err(to_message)
}

async fn view(ctx: &Context, work: &str, known: &MinGeneration) -> Result<WorkView, String> {
    let (mut changes, give_up) = (ctx.registry.changes(), Instant::now() + GENERATION_TIMEOUT);
    loop {
        let view = ctx.registry.view(work);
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

/// Answers requests that are made on the managed cluster itself.
impl QueryResponder for QueryHandler {
    fn accept<'a>(&'a self, _: &'a str, work: &'a str, query: Query) -> BoxFuture<'a, Answer> {
        async move {
            // Every instance sees the request, and the one that runs the work answers it.
            let mut changes = self.ctx.registry.changes();
            while self.ctx.registry.read(|works| works.is_foreign(work))
                && changes.changed().await.is_ok()
            {}
            self.answer(work.to_owned(), query)
        }
        .boxed()
    }
}
