//! Answers `pennant plan`: what applying some objects would do. It stores nothing.
//!
//! 1. `resources` has the API server check each object, and say what it would become.
//! 2. `addon` has `source` fetch each Addon, selects its clusters, and has `rollout::forecast` say
//!    what would hold.
//! 3. `alike` runs `compare` once for alike clusters, which uses `render` and `effects`.
//! 4. `works` does the same for hand-written works.
//!
//! Whoever asks may read no secret, so none is an input of the answer. `trust` has those rules.

mod addon;
mod alike;
mod compare;
mod context;
mod effects;
mod findings;
mod render;
mod resources;
mod source;
mod trust;
mod warnings;
mod works;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use pennant_api::limits;
use pennant_manifest::{diff, files};
use pennant_runtime::request::{
    self, Answer, Query,
    plan::{Plan, Proposal},
    serve::QueryResponder,
};
use serde_json::json;
use tokio::sync::Semaphore;

use self::{context::PlanContext, findings::Findings};
use super::context::AddonContext;

const PLANS_AT_ONCE: usize = 2;
const TIMEOUT: Duration = Duration::from_secs(900);

pub struct PlanResponder {
    ctx: Arc<AddonContext>,
    limit: Arc<Semaphore>,
}

impl PlanResponder {
    pub fn new(ctx: Arc<AddonContext>) -> Self {
        Self {
            ctx,
            limit: Arc::new(Semaphore::new(PLANS_AT_ONCE)),
        }
    }
}

impl QueryResponder for PlanResponder {
    fn accept<'a>(&'a self, _: &'a str, _: &'a str, _: Query) -> BoxFuture<'a, Answer> {
        std::future::ready(request::refusal("a plan needs an upload")).boxed()
    }

    fn answer_upload(&self, body: Vec<u8>) -> Answer {
        let (ctx, limit) = (self.ctx.clone(), self.limit.clone());
        request::answer_once(async move {
            let planning = async {
                let _permit = limit.acquire().await;
                plan(&ctx, read(body)?).boxed().await
            };
            let late = |_| format!("the plan took more than {} minutes", TIMEOUT.as_secs() / 60);
            let plan = tokio::time::timeout(TIMEOUT, planning)
                .await
                .map_err(late)??;
            serde_json::to_vec(&plan).map_err(|error| error.to_string())
        })
    }
}

fn read(body: Vec<u8>) -> Result<Proposal, String> {
    let text = String::from_utf8(body)
        .ok()
        .filter(|it| files::json_fits(it));
    let proposal = text.and_then(|it| serde_json::from_str::<Proposal>(&it).ok());
    proposal
        .filter(|it| it.objects.len() <= limits::PLAN_OBJECTS)
        .ok_or_else(|| {
            format!(
                "the files are too large for one plan, which takes at most {} objects",
                limits::PLAN_OBJECTS
            )
        })
}

async fn plan(hub: &Arc<AddonContext>, mut proposal: Proposal) -> Result<Plan, String> {
    let mut findings = Findings::default();
    let brought = std::mem::take(&mut proposal.contents).into_iter();
    let renderer = hub
        .renderer
        .for_plan(brought.map(|(address, it)| (address, it.0)).collect());
    let pushes = std::mem::take(&mut proposal.pushes);
    let resources = resources::read(hub, proposal, &mut findings).boxed().await;
    let resources = resources.map_err(|error| format!("cannot read the hub's objects: {error}"))?;
    hub.cache.wait_synced().await;
    let ctx = PlanContext::new(hub, renderer, &resources, &pushes);

    let mut names: BTreeSet<String> = ctx.addons.keys().cloned().collect();
    if !(ctx.clusters.is_empty() && ctx.teams.is_empty()) {
        names.extend(hub.cache.addons().iter().map(|(it, _)| it.name.clone()));
    }
    for push in &pushes {
        let mut followers = hub.cache.addons();
        followers.retain(|(it, _)| {
            it.spec
                .as_ref()
                .is_some_and(|it| source::follows(&it.addon_template, push))
        });
        if followers.is_empty() {
            findings.warn(
                &push.branch,
                "",
                &format!("no applied Addon follows this branch of {}", push.url),
            );
        }
        names.extend(followers.iter().map(|(it, _)| it.name.clone()));
    }
    let mut addons = Vec::new();
    for name in &names {
        match addon::plan(&ctx, name, &mut findings).boxed().await {
            Ok(plan) if plan.groups.is_empty() && !ctx.addons.contains_key(name) => {}
            Ok(plan) => addons.push(plan),
            Err(error) => findings.error(name, "", &error.message),
        }
    }
    for work in resources.iter().filter(|it| it.key.kind == "ManifestWork") {
        match works::plan(&ctx, work, &mut findings).boxed().await {
            Ok(plan) => addons.extend(plan),
            Err(error) => findings.error(&work.key.name, &work.key.namespace, &error.message),
        }
    }

    let mut room = limits::PLAN_DIFF_BYTES;
    for group in addons.iter_mut().flat_map(|it| &mut it.groups) {
        diff::fit(&mut group.effects.objects, room.min(limits::DIFF_BYTES));
        room = room.saturating_sub(json!(group.effects.objects).to_string().len());
    }
    let (errors, warnings) = findings.finish();
    let resources = resources
        .iter()
        .filter_map(resources::Resource::change)
        .collect();
    Ok(Plan {
        resources,
        addons,
        errors,
        warnings,
    })
}
