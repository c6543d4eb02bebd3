//! Runs Helm hooks: each once per release and event, one after another.
//!
//! A hook's object carries its run in place of a digest, so a restarted agent can tell this run's
//! object from an earlier one.

use std::collections::HashMap;

use jiff::Timestamp;
use pennant_api::{Reason, applied::Outcome};
use pennant_runtime::client;

use super::{
    errand::Errand,
    failure::{Failure, Stop},
    pass,
    pass::Pass,
    place::Placed,
    report::{Finding, Role, State},
    sync::ATTEMPTS,
};
use crate::{
    bundle::hook::{Event, Hook},
    cluster::{catalog::Catalog, live::Seen, object::Summary},
    health::Health,
    key::ObjectRef,
    marks,
    roster::Purpose,
};

/// Whether an inventory entry has a hook's run in place of a digest, which is all hex digits.
pub fn is_run(digest: &str) -> bool {
    digest.contains('-')
}

/// Returns whether every hook of the event has succeeded.
pub async fn run(
    pass: &Pass<'_>,
    hooks: &[Placed<'_>],
    event: Event,
) -> Result<bool, client::Error> {
    let mut due: Vec<(&Placed<'_>, &Hook)> = (hooks.iter())
        .filter_map(|placed| Some((placed, placed.hook_for(event)?)))
        .collect();
    due.sort_by_key(|(placed, hook)| hook.rank(&placed.key));
    let release = format!("{}-{}", event.name(), pass.state().memory.release.number);
    // Hooks that share an object take turns with it, each as a run of its own.
    let mut turns = HashMap::new();
    let runs: Vec<String> = (due.iter())
        .map(|(placed, _)| {
            match *turns
                .entry(&placed.key)
                .and_modify(|n| *n += 1)
                .or_insert(0)
            {
                0 => release.clone(),
                turn => format!("{release}.{turn}"),
            }
        })
        .collect();

    for cleaning in [false, true] {
        for (n, ((placed, hook), run)) in due.iter().zip(&runs).enumerate() {
            let mut errand = Errand::begin(pass, &placed.key, placed.served);
            let is_overtaken = (due.iter().zip(&runs).skip(n + 1)).any(|((later, _), its_run)| {
                later.key == placed.key && errand.entry.digest.as_ref() == Some(its_run)
            });
            let state = match cleaning {
                _ if is_overtaken => None,
                false => errand.run_hook(placed, hook, run).await,
                true => errand.clean_up(hook).await,
            };
            errand.end();
            if let Some(state) = state {
                let finding = Finding {
                    role: Role::Hook(event),
                    ..Finding::new(placed.key.clone(), false, state)
                };
                pass.state().findings.push(finding);
                return Ok(false);
            }
        }
        // Once a hook's object is deleted, only the AppliedWork says that it ran.
        if !cleaning && !due.is_empty() {
            pass.save().await?;
        }
    }
    Ok(true)
}

/// For a pass that runs no hooks: one that is running may succeed and expire meanwhile.
pub async fn watch_running(pass: &Pass<'_>, catalog: &Catalog) {
    let running: Vec<ObjectRef> = (pass.state().memory.inventory.iter())
        .filter(|(_, entry)| entry.digest.as_deref().is_some_and(is_run) && entry.outcome.is_none())
        .map(|(key, _)| key.clone())
        .collect();
    for key in &running {
        let Some(served) = catalog.find(key, None) else {
            continue;
        };
        let mut errand = Errand::begin(pass, key, served);
        errand.seen().await;
        // A failure is left for the pass that reports it.
        errand
            .entry
            .outcome
            .take_if(|outcome| *outcome == Outcome::Failed);
        errand.end();
    }
}

impl Errand<'_, '_> {
    /// `None` once the hook has succeeded.
    async fn run_hook(&mut self, placed: &Placed<'_>, hook: &Hook, run: &str) -> Option<State> {
        let succeeded = |errand: &Self| {
            errand.entry.digest.as_deref() == Some(run)
                && errand.entry.outcome == Some(Outcome::Succeeded)
        };
        if succeeded(self) {
            return None;
        }
        let reported = self.entry.outcome;
        let seen = self.seen().await;
        if succeeded(self) {
            return None;
        }
        // A failure has to be reported, and waited out, before the hook is run again.
        self.entry.outcome = reported;
        if let Some(state) = self.setback() {
            return Some(state);
        }
        let mut result = Err(Stop::Stale);
        for _ in 0..ATTEMPTS {
            result = self.advance(placed, hook, run, &seen).await;
            if !matches!(result, Err(Stop::Stale)) {
                break;
            }
        }
        result.unwrap_or_else(|stop| Some(self.stopped(stop)))
    }

    async fn advance(
        &mut self,
        placed: &Placed<'_>,
        hook: &Hook,
        run: &str,
        seen: &Seen,
    ) -> Result<Option<State>, Stop> {
        let running = self.entry.digest.as_deref() == Some(run) && self.entry.outcome.is_none();
        let is_this_run = |summary: &Summary| self.entry.uid.as_ref() == Some(&summary.uid);
        match seen {
            Seen::Present(summary) if running && is_this_run(summary) => {
                return self.judge(hook, summary).await;
            }
            Seen::Absent(last) if running => {
                return match last.as_ref().filter(|last| is_this_run(last)) {
                    None if placed.item.expires => Err(self.fail("it ended and expired while the agent was away, so its outcome is not known")),
                    Some(Summary {
                        health: Health::Failed(why),
                        ..
                    }) => Err(self.fail(why)),
                    _ => Err(self.fail("it was deleted or evicted before it finished")),
                };
            }
            _ => {}
        }

        let failed = self.entry.digest.as_deref() == Some(run)
            && self.entry.outcome == Some(Outcome::Failed);
        let live = self.read().await?;
        let body = self.marked(placed.item.manifest()?, run, live.as_ref());
        let summary = match live.zip(self.summary.clone()) {
            None => {
                let permit = self.permit(Purpose::Write)?;
                self.create(&permit, body).await?
            }
            Some((live, summary))
                if !failed && live.annotation(&marks::applied(self.pass.work)) == Some(run) =>
            {
                summary
            }
            Some((live, summary)) => {
                let waiting =
                    |why: &str| Ok(Some(State::Waiting(Reason::RunningHook, why.to_owned())));
                if summary.deleting || summary.pause_in_force(Timestamp::now()).is_some() {
                    self.keep_watching(&live).await;
                    summary
                        .pause
                        .iter()
                        .filter_map(|p| p.expiry())
                        .for_each(|end| self.pass.wake_at(pass::instant_of(end)));
                    return waiting("its last run is paused, or still being deleted");
                }
                let permit = self.permit(Purpose::Write)?;
                if !self.must_stay() {
                    if !hook.replaces && live.works().next().is_none() {
                        let message = "someone else's object has its name, and its delete policy lacks before-hook-creation";
                        return Err(Failure::lasting(Reason::HookFailed, message).into());
                    }
                    self.delete(&permit, &summary).await?;
                    return Err(Stop::Stale);
                }
                self.apply(&permit, &body, &summary, true)
                    .await
                    .map_err(|error| self.stop(&error))?
            }
        };
        self.settle(&summary, run, None);
        self.entry.outcome = None;
        self.judge(hook, &summary).await
    }

    async fn judge(&mut self, hook: &Hook, summary: &Summary) -> Result<Option<State>, Stop> {
        let runs = self.key.is_job() || self.key.is("", "Pod");
        let deadline = summary
            .created
            .and_then(|start| start.checked_add(hook.timeout).ok())
            .unwrap_or(Timestamp::MAX);
        let why = match (&summary.health, summary.outcome) {
            (_, Some(Outcome::Succeeded)) => return self.succeed(),
            (Health::Failed(why), _) => why.clone(),
            (Health::Progressing(_), _) if self.key.is_crd() => {
                return Ok(Some(State::Waiting(
                    Reason::RunningHook,
                    "not yet established".to_owned(),
                )));
            }
            _ if !runs => return self.succeed(),
            _ if Timestamp::now() >= deadline => match self.secret_fields().is_empty() {
                true => format!("it did not finish within {:#}", hook.timeout),
                false => "it did not finish within its timeout".to_owned(),
            },
            _ => {
                self.pass.wake_at(pass::instant_of(deadline));
                return Ok(Some(State::Waiting(
                    Reason::RunningHook,
                    "running".to_owned(),
                )));
            }
        };
        if hook.delete_on_failure && self.may_delete(summary) {
            let permit = self.permit(Purpose::Write)?;
            if let Ok(true) = self.delete(&permit, summary).await {
                self.summary = None;
            }
        }
        Err(self.fail(&why))
    }

    fn succeed(&mut self) -> Result<Option<State>, Stop> {
        self.entry.outcome = Some(Outcome::Succeeded);
        self.memo.setback = None;
        Ok(None)
    }

    fn fail(&mut self, why: &str) -> Stop {
        self.entry.outcome = Some(Outcome::Failed);
        let why = self.secret_values(None).cut_from(why);
        Failure::lasting(Reason::HookFailed, format!("{why}; it will be run again")).into()
    }

    /// Whether deleting the object would cost data, or take it from another work.
    fn must_stay(&self) -> bool {
        self.key.holds_data()
            || self
                .pass
                .agent
                .roster
                .read(|board| board.is_shared(self.pass.work, self.key))
    }

    fn may_delete(&self, summary: &Summary) -> bool {
        !self.must_stay() && !summary.deleting && summary.pause_in_force(Timestamp::now()).is_none()
    }

    /// `None` once the object of a hook that succeeded is gone, if its policy says that it goes.
    async fn clean_up(&mut self, hook: &Hook) -> Option<State> {
        if !hook.delete_on_success {
            return None;
        }
        self.seen().await;
        if let Some(state) = self.setback() {
            return Some(state);
        }
        let deleting = async {
            self.read().await?;
            if let Some(summary) = self
                .summary
                .clone()
                .filter(|s| self.entry.uid.as_ref() == Some(&s.uid) && self.may_delete(s))
            {
                let permit = self.permit(Purpose::Write)?;
                self.delete(&permit, &summary).await?;
            }
            Ok(())
        };
        deleting.await.err().map(|stop| self.stopped(stop))
    }
}
