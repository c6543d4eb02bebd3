//! Brings one object in line with its manifest, or only observes it.

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    ATTEMPTS, ObjectReconciler,
    decide::{self, AbsentAction, ApplyResult, CacheAction, DesiredObject, ObjectAction, Update},
};
use crate::{
    bundle::chart_crd,
    cluster::informer::Seen,
    drift::Drift,
    labels,
    live_object::{LiveObject, Summary},
    reconcile::{
        cache::{LastObservation, Mode, RepairBackoff},
        error::{ObjectError, Result},
        mapping::MappedObject,
        run::{self, ReconcileRun},
        status::{ObjectResult, ObjectState},
    },
    registry::{Denial, Purpose},
};

pub async fn sync(run: &ReconcileRun<'_>, mapped: &MappedObject<'_>, mode: Mode) -> ObjectResult {
    let mut object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
    object.cache.unlabelled |= mapped.is_read_only();
    object.entry.had_secrets |= !mapped.item.secrets.is_empty() && !mapped.key.is_secret();
    let mode = match mapped.is_read_only() {
        true => Mode::Observe,
        false => mode,
    };
    let seen = object.seen().await;
    let desired = DesiredObject::of(mapped);
    let applied = match decide::before_read(&desired, &object.entry, &seen, mode, Timestamp::now())
    {
        CacheAction::InSync => Ok(ApplyResult::Applied),
        CacheAction::Ended(outcome) => Ok(ApplyResult::Ended(outcome)),
        CacheAction::Create if mode != Mode::Write && !mapped.is_read_only() => {
            Ok(ApplyResult::NotApplied)
        }
        action => match object.cached_result(&seen, mode) {
            Some(remembered) => remembered,
            None => {
                let _slot = run.ctx.limits.for_object().await;
                // The future is boxed, so that the many objects that wait for a slot stay small.
                let attempt = Box::pin(object.attempt(mapped, action, &seen, mode));
                attempt.await.map_err(|error| object.handle_error(error))
            }
        },
    };
    // Force a read next time: if the waiting change is reverted, its fields become drift.
    if object.has_pending_fields && object.entry.stamp.is_some() {
        object.entry.stamp = Some(desired.invalid_stamp());
    }
    // A pause protects objects by their stored UID, so record it for unwritten objects too.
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
        let last = self.cache.observation.as_deref().filter(holds);
        if let Some(observation) = last.filter(|_| *seen != Seen::Unknown) {
            observation.until.inspect(|end| self.run.wake_at(*end));
            self.drift.clone_from(&observation.drift);
            return Some(Ok(ApplyResult::of(observation.applied)));
        }
        self.pending_retry().map(Err)
    }

    /// Notes that the object was read and left as it is.
    fn leave(&mut self, mode: Mode, applied: bool, until: Option<Instant>) -> ApplyResult {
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
    ) -> Result<ApplyResult> {
        if self.run.lock().halted {
            return Err(Denial::Halted.into());
        }
        // An executor that may not create the object is refused even if it is there already.
        let reads_first = mapped.is_left_alone() && self.run.executor.is_some();
        let mut result = match first {
            CacheAction::Create if mode == Mode::Write && !reads_first => {
                self.create_from_manifest(mapped).await
            }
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

    async fn create_from_manifest(&mut self, mapped: &MappedObject<'_>) -> Result<ApplyResult> {
        let body = self.with_markers(mapped.item.manifest()?, &mapped.item.digest, None);
        let permit = self.permit(Purpose::Write)?;
        let summary = self.create(&permit, body).await?;
        let drift = self.drift.take();
        self.record_in_sync(mapped, &summary);
        if let Some(drift) = drift {
            self.record_repair(&permit, &summary, &drift).await;
        }
        Ok(ApplyResult::Applied)
    }

    async fn overwrite(
        &mut self,
        mapped: &MappedObject<'_>,
        over: &Summary,
    ) -> Result<ApplyResult> {
        let body = self.with_markers(mapped.item.manifest()?, &mapped.item.digest, None);
        let permit = self.permit(Purpose::Write)?;
        let summary = match self.apply(&permit, &body, over, true).await {
            // Only the live object shows whether the manifest is invalid or the field immutable.
            Err(error) if error.code() == Some(422) => return Err(ObjectError::Stale),
            other => other.map_err(|error| self.object_error(&error))?,
        };
        self.record_in_sync(mapped, &summary);
        Ok(ApplyResult::Applied)
    }

    async fn absent(
        &mut self,
        mapped: &MappedObject<'_>,
        seen: &Seen,
        mode: Mode,
    ) -> Result<ApplyResult> {
        match decide::when_absent(&DesiredObject::of(mapped), &self.entry, seen, mode) {
            AbsentAction::LeaveReadOnly => Ok(self.leave(mode, true, None)),
            AbsentAction::SkipJob(result) => Ok(result),
            AbsentAction::Leave { current } => {
                self.drift = current.then(|| "deleted".to_owned());
                Ok(self.leave(mode, current, None))
            }
            AbsentAction::Create { current } => {
                self.drift = current.then(|| "deleted".to_owned());
                if current && let Err(until) = self.count_repair(RepairBackoff::FREE_OTHERWISE) {
                    return Ok(self.leave(mode, true, Some(until)));
                }
                self.create_from_manifest(mapped).await
            }
        }
    }

    /// Asks `decide` what to do about an object that has been read, and does it.
    async fn examine(
        &mut self,
        mapped: &MappedObject<'_>,
        live: &LiveObject,
        mode: Mode,
    ) -> Result<ApplyResult> {
        let (desired, summary) = (DesiredObject::of(mapped), Summary::of(self.key, live));
        let (now, manual) = (Timestamp::now(), &self.run.ctx.manual_managers);
        let skip = mapped.skip_reason(self.run.work, live);
        let detach = || self.detach_patch(mapped, live);
        let early = decide::after_read(&desired, &self.entry, &summary, mode, now, skip, detach);
        let action = match early {
            Some(action) => action,
            None => {
                let update = self.compare(mapped, live, &summary).await?;
                decide::after_compare(update, &self.entry, &summary, mode, now, manual)
            }
        };
        self.act(action, mapped, live, summary, mode).await
    }

    /// Finds out how the object differs from its manifest, and notes that in `self.drift`.
    async fn compare<'u>(
        &mut self,
        mapped: &'u MappedObject<'u>,
        live: &'u LiveObject,
        summary: &Summary,
    ) -> Result<Update<'u>> {
        let desired = DesiredObject::of(mapped);
        let adopting = live.works().next().is_none() && self.entry.stamp.is_none();
        let mut manifest = mapped.item.manifest()?;
        self.has_pending_fields = self.keep_pending_fields(mapped, live, &mut manifest)?;
        let marked =
            live.annotation(&labels::applied(self.run.work)) == Some(&self.applied_digest(mapped));
        let is_recorded =
            self.entry.digest.as_deref() == Some(desired.digest) && self.entry.stamp.is_some();
        let current = !adopting && (marked || is_recorded);
        if marked && self.entry.digest.is_none() {
            // The agent stopped after it wrote the object, and before it recorded that.
            self.record_applied(summary, desired.digest, Some(desired.invalid_stamp()));
        }
        let ignoring = self.ignored_fields(mapped, live, &manifest, !current);
        let ignored = ignoring.await?;
        let drift = match adopting {
            true => Drift::default(),
            false => self.inspect(&self.subject(live, &ignored), current.then_some(&manifest)),
        };
        self.drift =
            (drift.describe()).map(|text| self.secret_values(Some(&live.value)).cut_from(&text));
        Ok(Update {
            mapped,
            live,
            manifest,
            ignored,
            drift,
            adopting,
            current,
            marked,
        })
    }

    async fn act(
        &mut self,
        action: ObjectAction<'_>,
        mapped: &MappedObject<'_>,
        live: &LiveObject,
        summary: Summary,
        mode: Mode,
    ) -> Result<ApplyResult> {
        match action {
            ObjectAction::AwaitDeletion => {
                self.keep_watching(live).await;
                Ok(self.leave(mode, mapped.is_read_only(), None))
            }
            ObjectAction::SkipCrd(why) => {
                self.keep_watching(live).await;
                self.record_applied(&summary, &mapped.item.digest, None);
                let differs = chart_crd::differ(&mapped.item.manifest()?, &live.value);
                self.drift = differs.then(|| why.difference().to_owned());
                Ok(self.leave(mode, true, None))
            }
            ObjectAction::Detach { patch, is_repair } => {
                if is_repair {
                    self.drift = Some("the tool that it was adopted from takes hold of it".into());
                    if let Err(until) = self.count_repair(RepairBackoff::FREE_OTHERWISE) {
                        return Ok(self.leave(mode, true, Some(until)));
                    }
                }
                let permit = self.permit(Purpose::Write)?;
                self.merge(&permit, &summary, patch).await?;
                Err(ObjectError::Stale)
            }
            ObjectAction::Accept => {
                self.keep_watching(live).await;
                self.record_applied(&summary, &mapped.item.digest, None);
                Ok(ApplyResult::Applied)
            }
            ObjectAction::RestartRun => Err(Denial::Halted.into()),
            ObjectAction::ClearPause => {
                self.clear_pause(&summary).await?;
                Err(ObjectError::Stale)
            }
            ObjectAction::InSync => {
                self.record_in_sync(mapped, &summary);
                Ok(ApplyResult::Applied)
            }
            ObjectAction::Leave { current, until } => {
                let until = until.map(run::instant_of);
                self.keep_watching(live).await;
                Ok(self.leave(mode, current, until))
            }
            ObjectAction::Apply {
                update,
                free_repairs,
            } => {
                if let Some(Err(until)) = free_repairs.map(|free| self.count_repair(free)) {
                    self.keep_watching(live).await;
                    return Ok(self.leave(mode, true, Some(until)));
                }
                self.update(*update, summary).await?;
                Ok(ApplyResult::Applied)
            }
        }
    }

    fn count_repair(&mut self, free: u32) -> Result<(), Instant> {
        match RepairBackoff::repair(self.cache.repairs, free, Instant::now()) {
            Ok(repairs) => self.cache.repairs = Some(repairs),
            Err(until) => {
                let drift = self.drift.take();
                self.drift = drift.map(|drift| format!("{drift}, again and again; backing off"));
                return Err(until);
            }
        }
        Ok(())
    }
}
