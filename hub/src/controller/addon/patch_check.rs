//! Checks in the background whether a canary's patches hide what a revision changes.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, digest::Digest, options::Options};
use pennant_render::{
    Facts,
    masking::{self, Canary},
};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    context::AddonContext,
    rollout::{Evidence, Health, History, ValidatedSpec},
    select::Selection,
};
use crate::work_spec::Spec;

const RETRY: SignedDuration = SignedDuration::from_secs(30);

/// Everything that a check's result depends on.
#[derive(Clone, PartialEq)]
struct CheckKey {
    good: Option<String>,
    latest: String,
    facts: Digest,
    work: Digest,
}

impl CheckKey {
    fn differs_at_most_in_facts(&self, other: &Self) -> bool {
        (&self.good, &self.latest, self.work) == (&other.good, &other.latest, other.work)
    }
}

struct PatchCheck {
    key: CheckKey,
    started: Timestamp,
    answer: Arc<OnceLock<Result<Option<String>, Problem>>>,
    /// What holds until there is an answer.
    meanwhile: Evidence,
    _task: AbortOnDropHandle<()>,
}

impl PatchCheck {
    fn evidence(&self) -> Evidence {
        match self.answer.get() {
            None => self.meanwhile.clone(),
            Some(Ok(found)) => found.clone().map_or(Evidence::Valid, Evidence::Masked),
            Some(Err(error)) => Evidence::Masked(format!(
                "its patches cannot be compared with this revision: {error}"
            )),
        }
    }

    fn retry_at(&self) -> Option<Timestamp> {
        matches!(self.answer.get(), Some(Err(_))).then(|| self.started + RETRY)
    }
}

pub struct PatchChecks {
    ctx: Arc<AddonContext>,
    addon: String,
    wake: Arc<Notify>,
    /// The latest check of each cluster, by cluster name.
    checks: HashMap<String, PatchCheck>,
}

impl PatchChecks {
    pub fn new(ctx: Arc<AddonContext>, addon: &str, wake: Arc<Notify>) -> Self {
        Self {
            ctx,
            addon: addon.to_owned(),
            wake,
            checks: HashMap::new(),
        }
    }

    /// Sets `evidence` on each patched cluster that could pass a stage. Returns a retry time.
    pub fn update(
        &mut self,
        validated: &ValidatedSpec<'_>,
        history: &History,
        selection: &mut Selection,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let (mut earlier, mut retry_at) = (std::mem::take(&mut self.checks), None);
        if history.is_complete() || history.proven {
            return None;
        }
        for (target, render_target) in selection.targets.iter_mut().zip(&selection.render_targets) {
            let stage = target
                .stage
                .and_then(|n| validated.policy.stages.split_last()?.1.get(n));
            let is_candidate = stage.is_some_and(|stage| !history.passed.contains(&stage.name))
                && target
                    .work_at(history.latest())
                    .is_some_and(|work| work.health == Health::Ready)
                && (target.patched || masking::has_own_override(validated.template, &target.name));
            let (true, Some((facts, digest)), Some(work)) =
                (is_candidate, &render_target.facts, &render_target.work)
            else {
                continue;
            };
            let key = CheckKey {
                good: history.good.clone(),
                latest: history.latest().to_owned(),
                facts: *digest,
                work: work.spec.digest,
            };
            let before =
                (earlier.remove(&target.name)).filter(|it| it.key.differs_at_most_in_facts(&key));
            let check = match before {
                Some(it) if it.key == key && it.retry_at().is_none_or(|at| now < at) => it,
                // A stall lasts through a retry or a new API, so that its alert does not flap.
                before => PatchCheck {
                    meanwhile: (before.map(|it| it.evidence()))
                        .filter(|it| matches!(it, Evidence::Masked(_)))
                        .unwrap_or(Evidence::Unchecked),
                    ..self.start(key, facts.clone(), work.spec.clone(), target.online, now)
                },
            };
            target.evidence = check.evidence();
            retry_at = retry_at.into_iter().chain(check.retry_at()).min();
            self.checks.insert(target.name.clone(), check);
        }
        retry_at
    }

    fn start(
        &self,
        key: CheckKey,
        facts: Arc<Facts>,
        spec: Arc<Spec>,
        is_online: bool,
        now: Timestamp,
    ) -> PatchCheck {
        let (ctx, addon, wake) = (self.ctx.clone(), self.addon.clone(), self.wake.clone());
        let (answer, wanted) = (Arc::new(OnceLock::new()), key.clone());
        let cell = answer.clone();
        let task = tokio::spawn(async move {
            let options: Options = serde_json::from_slice(&spec.options).unwrap_or_default();
            let canary = Canary {
                addon: &addon,
                facts: &facts,
                is_online,
                patches: &options.patches,
            };
            let finding = async {
                let template = ctx.renderer.revision(&addon, &wanted.latest).await?;
                canary
                    .masking_patch(&ctx.renderer, wanted.good.as_deref(), &template)
                    .await
            };
            drop(cell.set(finding.await));
            wake.notify_one();
        });
        PatchCheck {
            key,
            started: now,
            answer,
            meanwhile: Evidence::Unchecked,
            _task: AbortOnDropHandle::new(task),
        }
    }
}
