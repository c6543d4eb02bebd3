//! Finds out, beside an Addon's loop, whether a canary's patches hide what a revision changes.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, digest::Digest, options::Options};
use pennant_render::{Facts, masking, masking::Canary};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    history::History,
    member::{Health, Proof},
    survey::{Brief, Survey},
};
use crate::{bundle::Spec, run::Hub};

const RETRY: SignedDuration = SignedDuration::from_secs(30);

/// All that the answer depends on.
#[derive(Clone, PartialEq)]
struct Query {
    good: Option<String>,
    target: String,
    facts: Digest,
    work: Digest,
}

struct Check {
    question: Query,
    started: Timestamp,
    answer: Arc<OnceLock<Result<Option<String>, Problem>>>,
    _task: AbortOnDropHandle<()>,
}

pub struct PatchChecks {
    hub: Arc<Hub>,
    addon: String,
    wake: Arc<Notify>,
    /// By cluster.
    checks: HashMap<String, Check>,
}

impl PatchChecks {
    pub fn new(hub: Arc<Hub>, addon: &str, wake: Arc<Notify>) -> Self {
        Self {
            hub,
            addon: addon.to_owned(),
            wake,
            checks: HashMap::new(),
        }
    }

    /// Sets the proof of each patched cluster that could pass a stage. Returns when to call it again.
    pub fn update(
        &mut self,
        brief: &Brief<'_>,
        history: &History,
        survey: &mut Survey,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let (mut earlier, mut retry_at) = (std::mem::take(&mut self.checks), None);
        if history.is_over() || history.proven {
            return None;
        }
        for (member, site) in survey.members.iter_mut().zip(&survey.sites) {
            let stage = member
                .stage
                .and_then(|n| brief.policy.stages.split_last()?.1.get(n));
            let is_candidate = stage.is_some_and(|stage| !history.passed.contains(&stage.name))
                && member
                    .on(history.target())
                    .is_some_and(|held| held.health == Health::Ready)
                && (member.patched || masking::has_own_override(brief.recipe, &member.name));
            let (true, Some((facts, digest)), Some(work)) = (is_candidate, &site.facts, &site.work)
            else {
                continue;
            };
            let question = Query {
                good: history.good.clone(),
                target: history.target().to_owned(),
                facts: *digest,
                work: work.spec.digest,
            };
            let is_stale = |check: &Check| {
                matches!(check.answer.get(), Some(Err(_))) && check.started + RETRY <= now
            };
            let check = (earlier.remove(&member.name))
                .filter(|check| check.question == question && !is_stale(check))
                .unwrap_or_else(|| {
                    self.start(
                        question,
                        facts.clone(),
                        work.spec.clone(),
                        member.online,
                        now,
                    )
                });
            member.proof = match check.answer.get() {
                None => Proof::Unchecked,
                Some(Ok(found)) => found.clone().map_or(Proof::Counts, Proof::Masked),
                Some(Err(error)) => {
                    retry_at = retry_at.into_iter().chain([check.started + RETRY]).min();
                    Proof::Masked(format!(
                        "its patches cannot be compared with this revision: {error}"
                    ))
                }
            };
            self.checks.insert(member.name.clone(), check);
        }
        retry_at
    }

    fn start(
        &self,
        question: Query,
        facts: Arc<Facts>,
        spec: Arc<Spec>,
        is_online: bool,
        now: Timestamp,
    ) -> Check {
        let (hub, addon, wake) = (self.hub.clone(), self.addon.clone(), self.wake.clone());
        let (answer, asked) = (Arc::new(OnceLock::new()), question.clone());
        let slot = answer.clone();
        let task = tokio::spawn(async move {
            let options: Options = serde_json::from_slice(&spec.options).unwrap_or_default();
            let canary = Canary {
                addon: &addon,
                facts: &facts,
                is_online,
                patches: &options.patches,
            };
            let finding = async {
                let recipe = hub.renderer.revision(&addon, &asked.target).await?;
                canary
                    .masking_patch(&hub.renderer, asked.good.as_deref(), &recipe)
                    .await
            };
            drop(slot.set(finding.await));
            wake.notify_one();
        });
        Check {
            question,
            started: now,
            answer,
            _task: AbortOnDropHandle::new(task),
        }
    }
}
