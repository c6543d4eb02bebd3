//! Answers questions about a work, from the hub's stream or from this cluster's own API.

mod lift;
mod logs;
mod pods;
mod render;
mod source;
mod trouble;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use pennant_runtime::{
    request,
    request::{Answer, MinGeneration, Query, serve::Answerer},
};
use serde::Serialize;
use tokio::time::Instant;

use crate::{cluster::store, roster::View, run::Agent, work::compare};

/// How long a question waits for the work's task to take up the order that the asker knows of.
const CATCHING_UP: Duration = Duration::from_secs(20);

pub fn answer(agent: Arc<Agent>, work: String, question: Query) -> Answer {
    match question {
        Query::Diff { known } => request::whole(async move {
            let view = view(&agent, &work, &known).await?;
            Ok(compare::diff(&agent, &work, &view)
                .await
                .map_err(say)?
                .encode())
        }),
        Query::Discarded => {
            request::whole(async move { store::discarded(&agent, &work).await.map_err(say) })
        }
        Query::Manifest {
            known,
            kind,
            name,
            namespace,
        } => request::whole(async move {
            let view = view(&agent, &work, &known).await?;
            json(&source::find(&agent, &view.latest, &kind, &name, namespace.as_deref()).await?)
        }),
        Query::Pods => request::whole(async move {
            let found = pods::Finder::default().find(&agent, &work).await?;
            json(&trouble::of_all(&found))
        }),
        Query::Logs(_) if !agent.allow_logs => {
            request::refusal("this agent does not hand out logs; start it with --allow-logs")
        }
        Query::Logs(options) => logs::stream(agent, work, options),
        Query::Resume { pauses } => request::whole(async move {
            let view = view(&agent, &work, &MinGeneration::default()).await?;
            lift::lift(&agent, &work, &view, &pauses)
                .await
                .map_err(say)?;
            Ok(Vec::new())
        }),
        Query::Render { need, .. } => {
            request::whole(async move { render::answer(&agent, &work, need).await })
        }
    }
}

fn say(error: impl std::fmt::Display) -> String {
    error.to_string()
}

fn json(value: &impl Serialize) -> Result<Vec<u8>, String> {
    serde_json::to_vec(value).map_err(say)
}

async fn view(agent: &Agent, work: &str, known: &MinGeneration) -> Result<View, String> {
    let (mut changes, give_up) = (agent.roster.changes(), Instant::now() + CATCHING_UP);
    loop {
        let view = agent.roster.view(work);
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
pub struct Local(pub Arc<Agent>);

impl Answerer for Local {
    fn accept<'a>(&'a self, _: &'a str, work: &'a str, question: Query) -> BoxFuture<'a, Answer> {
        async move {
            // Every instance sees the request, and the one that runs the work answers it.
            let mut changes = self.0.roster.changes();
            while self.0.roster.read(|board| board.is_foreign(work))
                && changes.changed().await.is_ok()
            {}
            answer(self.0.clone(), work.to_owned(), question)
        }
        .boxed()
    }
}
