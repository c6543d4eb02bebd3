//! Brings one object in line with its manifest, or only finds out how it stands.

use jiff::Timestamp;
use pennant_api::applied::Outcome;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    compare::Edit,
    decide::{Fight, Mode, Step, Wish, decide},
    errand::{Errand, Looked},
    failure::Stop,
    pass,
    pass::Pass,
    place::Placed,
    report::{Finding, State},
    update::Update,
};
use crate::{
    bundle::chart_crd,
    cluster::{
        live::Seen,
        object::{Object, Summary},
    },
    drift,
    drift::{Subject, ownership::Ownership, path, path::Path},
    marks,
    order::Order,
    roster::{Denial, Purpose},
};

/// How often to start over when an object changes between reading and writing it.
pub const ATTEMPTS: usize = 5;

/// How an object stands after an errand that did not fail.
pub enum Standing {
    Applied,
    NotApplied,
    Ended(Outcome),
    /// A Job that Kubernetes has deleted while nobody watched. It may not be safe to run twice.
    Expired,
}

impl Standing {
    fn of(applied: bool) -> Self {
        if applied {
            Self::Applied
        } else {
            Self::NotApplied
        }
    }
}

pub fn wish<'a>(placed: &'a Placed<'_>) -> Wish<'a> {
    Wish {
        digest: &placed.item.digest,
        fingerprint: placed.settings.strategy.fingerprint,
        left_alone: placed.is_left_alone(),
        needs_read: placed.settings.strategy.ignores_fields()
            || placed.item.chart_crd.is_some()
            || placed.item.needs_read,
        is_job: placed.key.is_job() && !placed.is_read_only(),
        expires: placed.item.expires,
    }
}

pub async fn sync(pass: &Pass<'_>, placed: &Placed<'_>, mode: Mode) -> Finding {
    let mut errand = Errand::begin(pass, &placed.key, placed.served);
    errand.memo.unlabelled |= placed.is_read_only();
    let mode = if placed.is_read_only() {
        Mode::Look
    } else {
        mode
    };
    let seen = errand.seen().await;
    let standing = match decide(&wish(placed), &errand.entry, &seen, mode, Timestamp::now()) {
        Step::InSync => Ok(Standing::Applied),
        Step::Ended(outcome) => Ok(Standing::Ended(outcome)),
        Step::Create if mode != Mode::Write && !placed.is_read_only() => Ok(Standing::NotApplied),
        step => match errand.recall(&seen, mode) {
            Some(remembered) => remembered,
            None => {
                let _turn = pass.agent.turns.for_object().await;
                // Boxed, so that the many objects that wait for a turn take little room.
                let attempt = Box::pin(errand.attempt(placed, step, &seen, mode));
                attempt.await.map_err(|stop| errand.stopped(stop))
            }
        },
    };
    // If the waiting change is taken back, those fields are drift again.
    if errand.is_ahead && errand.entry.stamp.is_some() {
        errand.entry.stamp = Some(wish(placed).doubted_stamp());
    }
    // A pause shields the objects whose UID is stored, so also those that it caught unwritten.
    if mode == Mode::Look && errand.entry.uid.is_none() {
        errand.entry.uid = errand.summary.as_ref().map(|summary| summary.uid.clone());
    }
    let finding = errand.finding(placed, standing).await;
    errand.end();
    finding
}

/// The edits that are about to be undone on one object, if a pause on it has ended. The outer
/// `None` means that none has. `whole` says that the work's own has.
pub async fn edits(
    pass: &Pass<'_>,
    placed: &Placed<'_>,
    whole: bool,
) -> Option<Result<Option<Edit>, Stop>> {
    let mut errand = Errand::begin(pass, &placed.key, placed.served);
    let result = match whole || errand.entry.paused {
        true => errand.edits(placed).await.transpose(),
        false => None,
    };
    errand.end();
    result
}

impl Errand<'_, '_> {
    fn recall(&mut self, seen: &Seen, mode: Mode) -> Option<Result<Standing, State>> {
        let version = self.summary.as_ref().map(|summary| summary.version);
        let holds = |looked: &&Looked| {
            (looked.version, looked.mode) == (version, mode)
                && looked.until.is_none_or(|end| Instant::now() < end)
        };
        if let Some(looked) = self
            .memo
            .looked
            .as_deref()
            .filter(holds)
            .filter(|_| *seen != Seen::Unknown)
        {
            looked.until.inspect(|end| self.pass.wake_at(*end));
            self.drift.clone_from(&looked.drift);
            return Some(Ok(Standing::of(looked.applied)));
        }
        self.setback().map(Err)
    }

    /// Notes that the object was read and left as it is.
    fn leave(&mut self, mode: Mode, applied: bool, until: Option<Instant>) -> Standing {
        until.inspect(|end| self.pass.wake_at(*end));
        let version = self.summary.as_ref().map(|summary| summary.version);
        self.memo.looked = Some(Box::new(Looked {
            version,
            mode,
            until,
            applied,
            drift: self.drift.clone(),
        }));
        Standing::of(applied)
    }

    async fn attempt(
        &mut self,
        placed: &Placed<'_>,
        first: Step<'_>,
        seen: &Seen,
        mode: Mode,
    ) -> Result<Standing, Stop> {
        if self.pass.state().halted {
            return Err(Denial::Halted.into());
        }
        let mut result = match first {
            Step::Create if mode == Mode::Write => self.make(placed).await,
            Step::Update(over) => self.overwrite(placed, over).await,
            _ => Err(Stop::Stale),
        };
        for _ in 0..ATTEMPTS {
            if !matches!(result, Err(Stop::Stale)) {
                break;
            }
            result = match self.read().await? {
                Some(live) => self.examine(placed, &live, mode).await,
                None => self.absent(placed, seen, mode).await,
            };
        }
        if result.is_ok() {
            self.memo.setback = None;
        }
        result
    }

    async fn make(&mut self, placed: &Placed<'_>) -> Result<Standing, Stop> {
        let body = self.marked(placed.item.manifest()?, &placed.item.digest, None);
        let permit = self.permit(Purpose::Write)?;
        let summary = self.create(&permit, body).await?;
        let drift = self.drift.take();
        self.settle(
            &summary,
            &placed.item.digest,
            Some(wish(placed).stamp(&summary)),
        );
        if let Some(drift) = drift {
            self.announce_repair(&permit, &summary, &drift).await;
        }
        Ok(Standing::Applied)
    }

    async fn overwrite(&mut self, placed: &Placed<'_>, over: &Summary) -> Result<Standing, Stop> {
        let body = self.marked(placed.item.manifest()?, &placed.item.digest, None);
        let permit = self.permit(Purpose::Write)?;
        let summary = match self.apply(&permit, &body, over, true).await {
            // It takes the live object to tell an invalid manifest from an impossible change.
            Err(error) if error.code() == Some(422) => return Err(Stop::Stale),
            other => other.map_err(|error| self.stop(&error))?,
        };
        self.settle(
            &summary,
            &placed.item.digest,
            Some(wish(placed).stamp(&summary)),
        );
        Ok(Standing::Applied)
    }

    async fn absent(
        &mut self,
        placed: &Placed<'_>,
        seen: &Seen,
        mode: Mode,
    ) -> Result<Standing, Stop> {
        let wish = wish(placed);
        let current = self.entry.uid.is_some() && self.entry.digest.as_deref() == Some(wish.digest);
        if placed.is_read_only() {
            return Ok(self.leave(mode, true, None));
        }
        if wish.is_job && current {
            match (self.entry.outcome, seen) {
                (Some(outcome), _) if outcome == Outcome::Succeeded || wish.expires => {
                    return Ok(Standing::Ended(outcome));
                }
                // The watch is about to say how it ended.
                (None, Seen::Present(_)) => return Ok(Standing::Applied),
                (None, Seen::Absent(None) | Seen::Unknown) if wish.expires => {
                    return Ok(Standing::Expired);
                }
                _ => {}
            }
        }
        self.drift = current.then(|| "deleted".to_owned());
        if !mode.may_write(current) {
            return Ok(self.leave(mode, current, None));
        }
        if current && let Err(until) = self.count_repair(Fight::MANY) {
            return Ok(self.leave(mode, true, Some(until)));
        }
        self.make(placed).await
    }

    async fn examine(
        &mut self,
        placed: &Placed<'_>,
        live: &Object,
        mode: Mode,
    ) -> Result<Standing, Stop> {
        let (wish, summary) = (wish(placed), Summary::of(self.key, live));
        if let Some(why) = placed
            .untouched(self.pass.work, live)
            .filter(|_| !summary.deleting)
        {
            self.keep_watching(live).await;
            self.settle(&summary, wish.digest, None);
            let differs = chart_crd::differ(&placed.item.manifest()?, &live.value);
            self.drift = differs.then(|| why.difference().to_owned());
            return Ok(self.leave(mode, true, None));
        }
        let paused = summary.pause_in_force(Timestamp::now()).is_some();
        let is_applied = self.entry.digest.as_deref() == Some(wish.digest);
        let may_cut =
            !summary.deleting && !paused && !self.entry.paused && mode.may_write(is_applied);
        if let Some(patch) = may_cut.then(|| self.hold(placed, live)).flatten() {
            if is_applied {
                self.drift = Some("the tool that it was adopted from takes hold of it".to_owned());
                if let Err(until) = self.count_repair(Fight::MANY) {
                    return Ok(self.leave(mode, true, Some(until)));
                }
            }
            let permit = self.permit(Purpose::Write)?;
            self.merge(&permit, &summary, patch).await?;
            return Err(Stop::Stale);
        }
        if summary.deleting || wish.left_alone {
            self.keep_watching(live).await;
            if summary.deleting {
                return Ok(self.leave(mode, placed.is_read_only(), None));
            }
            self.settle(&summary, wish.digest, None);
            return Ok(Standing::Applied);
        }
        // Its edits have to be kept first, which the next pass does.
        let just_resumed = self.entry.paused && !paused && mode != Mode::Look;
        if just_resumed {
            return Err(Denial::Halted.into());
        }
        if summary.pause_has_ended(Timestamp::now()) && mode != Mode::Look {
            self.clear_pause(&summary).await?;
            return Err(Stop::Stale);
        }

        let adopting = live.works().next().is_none() && self.entry.stamp.is_none();
        let mut manifest = placed.item.manifest()?;
        self.is_ahead = self.catch_up(placed, live, &mut manifest)?;
        let marked =
            live.annotation(&marks::applied(self.pass.work)) == Some(&self.mark_for(placed));
        let current = !adopting
            && (marked
                || (self.entry.digest.as_deref() == Some(wish.digest)
                    && self.entry.stamp.is_some()));
        if marked && self.entry.digest.is_none() {
            // The agent died between writing it and recording that.
            self.settle(&summary, wish.digest, Some(wish.doubted_stamp()));
        }
        let ceded = self.ceded(placed, live, &manifest, !current).await?;
        let subject = self.subject(live, &ceded);
        let drift = if adopting {
            Default::default()
        } else {
            self.inspect(&subject, current.then_some(&manifest))
        };
        self.drift =
            (drift.describe()).map(|text| self.secret_values(Some(&live.value)).cut_from(&text));
        let whole = marked
            && wish.has_strategy_of(&self.entry)
            && live.is_labelled()
            && !drift.unowned
            && drift.takeover.is_none();
        if current && whole && self.drift.is_none() {
            self.settle(&summary, wish.digest, Some(wish.stamp(&summary)));
            return Ok(Standing::Applied);
        }

        let yields = !placed.settings.strategy.force && whole && drift.lost == drift.contested;
        let by_hand = (drift.holders.iter().chain(&drift.adders))
            .any(|name| self.pass.agent.hands.include(name));
        let until = if paused || !mode.may_write(current) || (current && yields) {
            summary
                .pause
                .as_ref()
                .and_then(|pause| pause.expiry())
                .filter(|_| paused)
                .map(pass::instant_of)
        } else {
            let free = if drift.contested.is_empty() {
                Fight::MANY
            } else {
                Fight::FEW
            };
            match (current && !by_hand).then(|| self.count_repair(free)) {
                Some(Err(until)) => Some(until),
                _ => {
                    let update = Update {
                        placed,
                        live,
                        manifest,
                        ceded: &ceded,
                        drift,
                        adopting,
                        current,
                    };
                    return self
                        .update(update, summary)
                        .await
                        .map(|()| Standing::Applied);
                }
            }
        };
        self.keep_watching(live).await;
        Ok(self.leave(mode, current, until))
    }

    fn count_repair(&mut self, free: u32) -> Result<(), Instant> {
        match Fight::repair(self.memo.fight, free, Instant::now()) {
            Ok(fight) => self.memo.fight = Some(fight),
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

    pub fn subject<'s>(&self, live: &'s Object, ceded: &'s [Path]) -> Subject<'s>
    where
        Self: 's,
    {
        let (agent, work) = (self.pass.agent, self.pass.work);
        let has_left = |other: &&str| {
            *other != work
                && agent
                    .roster
                    .read(|board| board.claimant(other, self.key).is_none())
        };
        let departed = live.works().filter(has_left).collect();
        Subject {
            key: self.key,
            work,
            live,
            hands: &agent.hands,
            ceded,
            departed,
        }
    }

    /// The fields that are left to others.
    pub async fn ceded(
        &self,
        placed: &Placed<'_>,
        live: &Object,
        manifest: &Value,
        changed: bool,
    ) -> Result<Vec<Path>, Stop> {
        let strategy = placed.settings.strategy;
        let mut ceded = strategy.ignored(manifest, changed);
        for path in strategy.ignored(&live.value, changed) {
            if !ceded.contains(&path) {
                ceded.push(path);
            }
        }
        if drift::has_injector(live, &self.pass.agent.hands) {
            ceded.extend(path::ca_bundles(self.key, manifest));
        }
        // In an object that is being adopted, the other tool is no controller that fills in blanks.
        if live.works().next().is_some() || self.key.is_secret() {
            ceded.extend(self.subject(live, &[]).filled_in(manifest));
        }
        let scales = self.served.namespaced
            && !live.value["spec"]["replicas"].is_null()
            && !self.is_drained_to_zero(placed, live);
        if scales
            && self
                .pass
                .is_autoscaled(self.key)
                .await
                .map_err(|error| self.failure(&error))?
        {
            ceded.push(path::replicas());
        }
        Ok(ceded)
    }

    /// An autoscaler does not scale up from a zero that a drain has written.
    fn is_drained_to_zero(&self, placed: &Placed<'_>, live: &Object) -> bool {
        let mut drains = self
            .pass
            .enforced
            .and_then(Order::bundle)
            .into_iter()
            .flat_map(|it| &it.drains);
        live.value["spec"]["replicas"] == 0
            && drains.any(|drain| drain.is_for(placed.item))
            && Ownership::now(&self.subject(live, &[])).is_ours(&path::replicas())
    }

    async fn edits(&mut self, placed: &Placed<'_>) -> Result<Option<Option<Edit>>, Stop> {
        let now = Timestamp::now();
        let is_paused = |errand: &Self| {
            errand
                .summary
                .as_ref()
                .is_some_and(|s| s.pause_in_force(now).is_some())
        };
        let seen = self.seen().await;
        if is_paused(self) {
            return Ok(None);
        }
        let untouched = matches!(&seen, Seen::Present(summary) if self.entry.stamp == Some(wish(placed).stamp(summary)));
        if untouched {
            return Ok(Some(None));
        }
        let live = self.read().await?;
        if let Some(live) = live.as_ref().filter(|_| is_paused(self)) {
            self.keep_watching(live).await;
            return Ok(None);
        }
        self.edit(placed, live.as_ref()).await.map(Some)
    }
}
