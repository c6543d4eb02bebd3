//! Brings one object in line with its manifest, or only finds out how it stands.

use jiff::Timestamp;
use pennant_api::applied::Outcome;
use tokio::time::Instant;

use super::{
    ATTEMPTS, ObjectReconciler,
    decide::{ApplyResult, CacheAction, DesiredObject, Update, decide},
};
use crate::{
    bundle::chart_crd,
    cluster::informer::Seen,
    labels,
    live_object::{LiveObject, Summary},
    reconcile::{
        cache::{LastObservation, Mode, RepairBackoff},
        error::ObjectError,
        mapping::MappedObject,
        run,
        run::ReconcileRun,
        status::{ObjectResult, ObjectState},
    },
    registry::{Denial, Purpose},
};

pub async fn sync(run: &ReconcileRun<'_>, mapped: &MappedObject<'_>, mode: Mode) -> ObjectResult {
    let mut object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
    object.cache.unlabelled |= mapped.is_read_only();
    let mode = if mapped.is_read_only() {
        Mode::Observe
    } else {
        mode
    };
    let seen = object.seen().await;
    let applied = match decide(
        &DesiredObject::of(mapped),
        &object.entry,
        &seen,
        mode,
        Timestamp::now(),
    ) {
        CacheAction::InSync => Ok(ApplyResult::Applied),
        CacheAction::Ended(outcome) => Ok(ApplyResult::Ended(outcome)),
        CacheAction::Create if mode != Mode::Write && !mapped.is_read_only() => {
            Ok(ApplyResult::NotApplied)
        }
        action => match object.cached_result(&seen, mode) {
            Some(remembered) => remembered,
            None => {
                let _slot = run.ctx.limits.for_object().await;
                // Boxed, so that the many objects that wait for a turn take little room.
                let attempt = Box::pin(object.attempt(mapped, action, &seen, mode));
                attempt.await.map_err(|error| object.handle_error(error))
            }
        },
    };
    // If the waiting change is taken back, those fields are drift again.
    if object.has_pending_fields && object.entry.stamp.is_some() {
        object.entry.stamp = Some(DesiredObject::of(mapped).invalid_stamp());
    }
    // A pause shields the objects whose UID is stored, so also those that it caught unwritten.
    if mode == Mode::Observe && object.entry.uid.is_none() {
        object.entry.uid = object.summary.as_ref().map(|summary| summary.uid.clone());
    }
    let result = object.object_result(mapped, applied).await;
    object.end();
    result
}

impl ObjectReconciler<'_, '_> {
    fn cached_result(
        &mut self,
        seen: &Seen,
        mode: Mode,
    ) -> Option<Result<ApplyResult, ObjectState>> {
        let version = self.summary.as_ref().map(|summary| summary.version);
        let holds = |observation: &&LastObservation| {
            (observation.version, observation.mode) == (version, mode)
                && observation.until.is_none_or(|end| Instant::now() < end)
        };
        if let Some(observation) = self
            .cache
            .observation
            .as_deref()
            .filter(holds)
            .filter(|_| *seen != Seen::Unknown)
        {
            observation.until.inspect(|end| self.run.wake_at(*end));
            self.drift.clone_from(&observation.drift);
            return Some(Ok(ApplyResult::of(observation.applied)));
        }
        self.pending_retry().map(Err)
    }

    /// Notes that the object was read and left as it is.
    fn leave_unchanged(
        &mut self,
        mode: Mode,
        applied: bool,
        until: Option<Instant>,
    ) -> ApplyResult {
        until.inspect(|end| self.run.wake_at(*end));
        let version = self.summary.as_ref().map(|summary| summary.version);
        self.cache.observation = Some(Box::new(LastObservation {
            version,
            mode,
            until,
            applied,
            drift: self.drift.clone(),
        }));
        ApplyResult::of(applied)
    }

    async fn attempt(
        &mut self,
        mapped: &MappedObject<'_>,
        first: CacheAction<'_>,
        seen: &Seen,
        mode: Mode,
    ) -> Result<ApplyResult, ObjectError> {
        if self.run.lock().halted {
            return Err(Denial::Halted.into());
        }
        let mut result = match first {
            CacheAction::Create if mode == Mode::Write => self.create_from_manifest(mapped).await,
            CacheAction::Update(over) => self.overwrite(mapped, over).await,
            _ => Err(ObjectError::Stale),
        };
        for _ in 0..ATTEMPTS {
            if !matches!(result, Err(ObjectError::Stale)) {
                break;
            }
            result = match self.read().await? {
                Some(live) => self.examine(mapped, &live, mode).await,
                None => self.absent(mapped, seen, mode).await,
            };
        }
        if result.is_ok() {
            self.cache.retry = None;
        }
        result
    }

    async fn create_from_manifest(
        &mut self,
        mapped: &MappedObject<'_>,
    ) -> Result<ApplyResult, ObjectError> {
        let body = self.with_markers(mapped.item.manifest()?, &mapped.item.digest, None);
        let permit = self.permit(Purpose::Write)?;
        let summary = self.create(&permit, body).await?;
        let drift = self.drift.take();
        self.record_applied(
            &summary,
            &mapped.item.digest,
            Some(DesiredObject::of(mapped).stamp(&summary)),
        );
        if let Some(drift) = drift {
            self.record_repair(&permit, &summary, &drift).await;
        }
        Ok(ApplyResult::Applied)
    }

    async fn overwrite(
        &mut self,
        mapped: &MappedObject<'_>,
        over: &Summary,
    ) -> Result<ApplyResult, ObjectError> {
        let body = self.with_markers(mapped.item.manifest()?, &mapped.item.digest, None);
        let permit = self.permit(Purpose::Write)?;
        let summary = match self.apply(&permit, &body, over, true).await {
            // It takes the live object to tell an invalid manifest from an impossible change.
            Err(error) if error.code() == Some(422) => return Err(ObjectError::Stale),
            other => other.map_err(|error| self.object_error(&error))?,
        };
        self.record_applied(
            &summary,
            &mapped.item.digest,
            Some(DesiredObject::of(mapped).stamp(&summary)),
        );
        Ok(ApplyResult::Applied)
    }

    async fn absent(
        &mut self,
        mapped: &MappedObject<'_>,
        seen: &Seen,
        mode: Mode,
    ) -> Result<ApplyResult, ObjectError> {
        let desired = DesiredObject::of(mapped);
        let current =
            self.entry.uid.is_some() && self.entry.digest.as_deref() == Some(desired.digest);
        if mapped.is_read_only() {
            return Ok(self.leave_unchanged(mode, true, None));
        }
        if desired.is_job && current {
            match (self.entry.outcome, seen) {
                (Some(outcome), _) if outcome == Outcome::Succeeded || desired.expires => {
                    return Ok(ApplyResult::Ended(outcome));
                }
                // The watch is about to say how it ended.
                (None, Seen::Present(_)) => return Ok(ApplyResult::Applied),
                (None, Seen::Absent(None) | Seen::Unknown) if desired.expires => {
                    return Ok(ApplyResult::Expired);
                }
                _ => {}
            }
        }
        self.drift = current.then(|| "deleted".to_owned());
        if !mode.may_write(current) {
            return Ok(self.leave_unchanged(mode, current, None));
        }
        if current && let Err(until) = self.count_repair(RepairBackoff::FREE_OTHERWISE) {
            return Ok(self.leave_unchanged(mode, true, Some(until)));
        }
        self.create_from_manifest(mapped).await
    }

    async fn examine(
        &mut self,
        mapped: &MappedObject<'_>,
        live: &LiveObject,
        mode: Mode,
    ) -> Result<ApplyResult, ObjectError> {
        let (desired, summary) = (DesiredObject::of(mapped), Summary::of(self.key, live));
        if let Some(why) = mapped
            .skip_reason(self.run.work, live)
            .filter(|_| !summary.deleting)
        {
            self.keep_watching(live).await;
            self.record_applied(&summary, desired.digest, None);
            let differs = chart_crd::differ(&mapped.item.manifest()?, &live.value);
            self.drift = differs.then(|| why.difference().to_owned());
            return Ok(self.leave_unchanged(mode, true, None));
        }
        let paused = summary.pause_in_force(Timestamp::now()).is_some();
        let is_applied = self.entry.digest.as_deref() == Some(desired.digest);
        let may_cut =
            !summary.deleting && !paused && !self.entry.paused && mode.may_write(is_applied);
        if let Some(patch) = may_cut.then(|| self.detach_patch(mapped, live)).flatten() {
            if is_applied {
                self.drift = Some("the tool that it was adopted from takes hold of it".to_owned());
                if let Err(until) = self.count_repair(RepairBackoff::FREE_OTHERWISE) {
                    return Ok(self.leave_unchanged(mode, true, Some(until)));
                }
            }
            let permit = self.permit(Purpose::Write)?;
            self.merge(&permit, &summary, patch).await?;
            return Err(ObjectError::Stale);
        }
        if summary.deleting || desired.left_alone {
            self.keep_watching(live).await;
            if summary.deleting {
                return Ok(self.leave_unchanged(mode, mapped.is_read_only(), None));
            }
            self.record_applied(&summary, desired.digest, None);
            return Ok(ApplyResult::Applied);
        }
        // Its edits have to be kept first, which the next pass does.
        let just_resumed = self.entry.paused && !paused && mode != Mode::Observe;
        if just_resumed {
            return Err(Denial::Halted.into());
        }
        if summary.pause_has_ended(Timestamp::now()) && mode != Mode::Observe {
            self.clear_pause(&summary).await?;
            return Err(ObjectError::Stale);
        }

        let adopting = live.works().next().is_none() && self.entry.stamp.is_none();
        let mut manifest = mapped.item.manifest()?;
        self.has_pending_fields = self.keep_pending_fields(mapped, live, &mut manifest)?;
        let marked =
            live.annotation(&labels::applied(self.run.work)) == Some(&self.applied_digest(mapped));
        let current = !adopting
            && (marked
                || (self.entry.digest.as_deref() == Some(desired.digest)
                    && self.entry.stamp.is_some()));
        if marked && self.entry.digest.is_none() {
            // The agent died between writing it and recording that.
            self.record_applied(&summary, desired.digest, Some(desired.invalid_stamp()));
        }
        let ignored = self
            .ignored_fields(mapped, live, &manifest, !current)
            .await?;
        let subject = self.subject(live, &ignored);
        let drift = if adopting {
            Default::default()
        } else {
            self.inspect(&subject, current.then_some(&manifest))
        };
        self.drift =
            (drift.describe()).map(|text| self.secret_values(Some(&live.value)).cut_from(&text));
        let whole = marked
            && desired.has_strategy_of(&self.entry)
            && live.is_labelled()
            && !drift.unowned
            && drift.takeover.is_none();
        if current && whole && self.drift.is_none() {
            self.record_applied(&summary, desired.digest, Some(desired.stamp(&summary)));
            return Ok(ApplyResult::Applied);
        }

        let yields = !mapped.settings.strategy.force && whole && drift.lost == drift.contested;
        let by_hand = (drift.holders.iter().chain(&drift.adders))
            .any(|name| self.run.ctx.manual_managers.include(name));
        let until = if paused || !mode.may_write(current) || (current && yields) {
            summary
                .pause
                .as_ref()
                .and_then(|pause| pause.expiry())
                .filter(|_| paused)
                .map(run::instant_of)
        } else {
            let free = if drift.contested.is_empty() {
                RepairBackoff::FREE_OTHERWISE
            } else {
                RepairBackoff::FREE_IF_CONTESTED
            };
            match (current && !by_hand).then(|| self.count_repair(free)) {
                Some(Err(until)) => Some(until),
                _ => {
                    let update = Update {
                        mapped,
                        live,
                        manifest,
                        ignored: &ignored,
                        drift,
                        adopting,
                        current,
                    };
                    return self
                        .update(update, summary)
                        .await
                        .map(|()| ApplyResult::Applied);
                }
            }
        };
        self.keep_watching(live).await;
        Ok(self.leave_unchanged(mode, current, until))
    }

    fn count_repair(&mut self, free: u32) -> Result<(), Instant> {
        match RepairBackoff::repair(self.cache.repairs, free, Instant::now()) {
            Ok(repairs) => self.cache.repairs = Some(repairs),
            Err(until) => {
                self.drift = self
                    .drift
                    .take()
                    .map(|drift| format!("{drift}, again and again; backing off"));
                return Err(until);
            }
        }
        Ok(())
    }
}
