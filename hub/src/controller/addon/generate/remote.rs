//! Shares the renders of charts among the replicas.
//!
//! While the leader has enough to do, it asks another replica with a LookupRequest in the hub's
//! namespace. That replica reads the inputs itself, and answers with their digest and the objects.
//! If anything goes wrong or differs, the leader renders the chart itself.

use std::{collections::BTreeSet, sync::Arc};

use futures::FutureExt;
use pennant_api::{Problem, Reason, VERSION, addon::Helm, digest::Digest, options::HelmRelease};
use pennant_render::{Context, Inputs, Rendered, agent::Lookups, layers::Origin};
use pennant_runtime::request::{Query, ask::OpenRequest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ClusterRender;
use crate::controller::addon::{agent_access::AgentAccess, context::AddonContext, sources::team};

#[derive(Serialize, Deserialize)]
struct Job {
    revision: String,
    cluster: String,
    release: HelmRelease,
    crds: BTreeSet<String>,
    may_look_up: bool,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    basis: String,
    /// `None` if the chart looks objects up, and the job does not allow that.
    rendered: Option<Rendered>,
}

/// Digests all that a render depends on besides the job.
fn basis(inputs: &Inputs<'_>, context: &Context) -> String {
    let all = json!([VERSION, inputs.digest().to_string(), context.capabilities]);
    Digest::of(all.to_string().as_bytes()).to_string()
}

fn lookups(access: &AgentAccess, are_allowed: bool) -> Lookups<'_> {
    match are_allowed {
        true => access.lookups(),
        false => Lookups::Refuse(Problem::clipped(Reason::LooksUp, "")),
    }
}

impl<'a> ClusterRender<'a> {
    /// Renders the chart on whichever replica has room.
    pub(super) async fn render_anywhere(
        &'a self,
        chart: &'a Helm,
        context: &Context,
        may_look_up: bool,
    ) -> Result<Rendered, Problem> {
        let own_slot = self.ctx.peers.own_slots.try_acquire();
        // Only the leader's cache says whether the dependencies are Ready for the chart's lookups.
        let must_wait = may_look_up && matches!(self.access.lookups(), Lookups::Refuse(_));
        if own_slot.is_err()
            && !must_wait
            && let Some(outcome) = Box::pin(self.ask_peer(context, may_look_up)).await
        {
            return outcome
                .rendered
                .ok_or(Problem::clipped(Reason::LooksUp, ""));
        }
        let mut render = self.open(chart, lookups(&self.access, may_look_up)).await?;
        (render.render(context).await).inspect(|_| _ = self.ctx.counters.chart_renders.inc())
    }

    async fn ask_peer(&self, context: &Context, may_look_up: bool) -> Option<Outcome> {
        let (ctx, addon) = (self.ctx, &self.generator.addon);
        let (replica, _slot) = ctx.peers.pick(&ctx.client, &ctx.namespace).await?;
        let job = json!(Job {
            revision: self.provenance.revision.clone(),
            cluster: self.inputs.facts.name.clone(),
            release: context.release.clone(),
            crds: context.crds.clone(),
            may_look_up,
        });
        let asking = async {
            let query = Query::Chart {
                replica: replica.clone(),
                job,
            };
            // A live replica claims the request at once, however busy it is.
            let is_offline = Box::new(|| std::future::ready(true).boxed());
            let request = OpenRequest::open(&ctx.client, &ctx.namespace, addon, &query, is_offline);
            request.await?.values::<Option<Outcome>>().await
        };
        let cause = match asking.await.map(|mut all| all.pop().flatten()) {
            Ok(Some(outcome)) => {
                return Some(outcome).filter(|it| it.basis == basis(self.inputs, context));
            }
            Ok(None) => "the render has failed there".to_owned(),
            Err(error) => error.to_string(),
        };
        tracing::warn!(replica, cause, "another replica has not rendered the chart");
        ctx.peers.rest(&replica).await;
        None
    }
}

/// Returns the answer to a job. It is null if the render fails, and the leader then finds out why.
pub async fn render_for_leader(ctx: &AddonContext, addon: &str, job: Value) -> Value {
    let rendering = async {
        let (job, renderer): (Job, _) = (serde_json::from_value(job).ok()?, &ctx.renderer);
        let mut template = Arc::new(renderer.revision(addon, &job.revision).await.ok()?);
        team::impose(
            &mut template,
            team::of(&ctx.cache, &*ctx.cache.addon(addon)?).as_ref(),
        );
        let facts = ctx
            .cache
            .entry(&job.cluster)?
            .state
            .lock()
            .live_managed()?
            .facts
            .clone();
        let inputs = renderer.inputs(addon, &template, &facts).await.ok()??;
        let Origin::Chart(chart) = inputs.choice.origin else {
            return None;
        };
        let access = AgentAccess::new(ctx, &inputs);
        let context = Context {
            release: job.release,
            capabilities: renderer.capabilities(&inputs, &access.agent).await.ok()??,
            crds: job.crds,
        };
        let mut render = renderer
            .chart(&inputs, chart, lookups(&access, job.may_look_up))
            .await
            .ok()?;
        let rendered = match render.render(&context).await {
            Err(error) if error.reason == Reason::LooksUp => None,
            other => Some(
                other
                    .inspect(|_| _ = ctx.counters.chart_renders.inc())
                    .ok()?,
            ),
        };
        Some(Outcome {
            basis: basis(&inputs, &context),
            rendered,
        })
    };
    json!(Box::pin(rendering).await)
}
