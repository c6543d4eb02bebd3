//! The loop that looks after one Addon: survey, plan, store the history, write works, write status.

mod works;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, Reason, addon::AddonStatus, finalizer, pause};
use pennant_runtime::{
    backoff::Backoff,
    client,
    client::{Meta, Request},
    lease::LeaseGuard,
    log_once::LogOnce,
    panic, paths,
    watch::version_of,
};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::{
    generate::Generator,
    history::History,
    observed::Memory,
    patch_check::PatchChecks,
    plan,
    plan::Setting,
    policy::Policy,
    record::Addon,
    secrets::ValuesSecrets,
    shelf::Shelf,
    status,
    status::Headline,
    survey,
    survey::{Brief, Survey},
    workshop::Workshop,
    write::Write,
};
use crate::{keeper, run::Hub};

/// Between two statuses that differ only in their counts and messages.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// Lets a burst of events become one pass.
const PASS_INTERVAL: Duration = Duration::from_millis(10);
/// A pass reads every cluster. After one that had nothing to do, the next waits this long for each.
const IDLE_INTERVAL: Duration = Duration::from_micros(150);
/// How often a deletion that has not finished is checked again.
const RECHECK: Duration = Duration::from_secs(15);

struct Task {
    hub: Arc<Hub>,
    name: String,
    wake: Arc<Notify>,
    /// When this process began to lead, or got its API server back.
    leading_since: Timestamp,
    shelf: Shelf,
    workshop: Workshop,
    secrets: ValuesSecrets,
    memory: Memory,
    /// The UID and generation whose spec is stored and in the history, and the losses of content by then.
    noted: Option<((String, i64), u64)>,
    /// The losses of the key or of a history that have been seen to.
    restored: u64,
    /// The Addon's resourceVersion after the last write to it, and the time of that.
    written: (u64, Instant),
    /// Removals that the API server has refused, and when to try them again.
    refusals: HashMap<String, (Timestamp, Problem)>,
    uids_retry_at: Timestamp,
    patch_checks: PatchChecks,
    removal_checked: Option<Instant>,
    alarm: Option<Timestamp>,
    rests_until: Instant,
}

/// Runs until it is aborted. After an error it starts afresh from what is stored.
pub async fn run(
    hub: Arc<Hub>,
    name: String,
    wake: Arc<Notify>,
    lease_guard: LeaseGuard,
    mut leading_since: Timestamp,
) {
    let (mut retry, mut log_once) = (Backoff::quick(), LogOnce::default());
    let mut task: Option<Task> = None;
    loop {
        if !lease_guard.is_held() {
            lease_guard.held().await;
            leading_since = Timestamp::now();
        }
        hub.index.listed().await;
        let Some(addon) = hub.index.addon(&name) else {
            wake.notified().await;
            continue;
        };
        let passing = async {
            let task = match &mut task {
                Some(task) => task,
                None => task.insert(Task::new(&hub, &addon, &wake).await?),
            };
            task.leading_since = leading_since;
            task.pass(&addon, &lease_guard).await?;
            task.rest().await;
            Ok::<_, Problem>(())
        };
        match async { panic::recover(passing).await? }.await {
            Ok(()) => {
                retry.reset();
                log_once.reset();
            }
            Err(error) => {
                if log_once.should_log(&error.message) {
                    tracing::warn!(%error, "cannot roll the Addon out; retrying");
                }
                if error.reason != Reason::HubUnavailable {
                    report(&hub, &addon, error).await;
                }
                task = None;
                retry.sleep().await;
            }
        }
    }
}

/// Says in the status what keeps the hub from acting at all.
async fn report(hub: &Hub, addon: &Addon, error: Problem) {
    let before = &addon.status;
    let history = History {
        revisions: before.revisions.clone(),
        retried: before.retried.clone(),
        warnings: before.warnings.clone(),
        ..History::default()
    };
    let Survey { sites, .. } = survey::survey(
        &hub.index,
        addon,
        None,
        &mut Memory::new(),
        Timestamp::now(),
    );
    let headline = Headline::Stalled(error.reason, error.message);
    let status = AddonStatus {
        undo: before.undo.clone(),
        ..status::finish(
            before.clone(),
            &headline,
            addon,
            &history,
            &sites,
            Timestamp::now(),
        )
    };
    if status != *before {
        drop(hub.client.run(status_call(addon, &status)).await);
    }
}

fn status_call(addon: &Addon, status: &AddonStatus) -> Request {
    Request::set(
        format!("{}/status", paths::addon_path(&addon.name)),
        &addon.meta.version.to_string(),
        "status",
        status,
    )
    .metadata()
}

impl Task {
    async fn new(hub: &Arc<Hub>, addon: &Addon, wake: &Arc<Notify>) -> Result<Self, Problem> {
        let (name, restored) = (addon.name.as_str(), hub.content_store.lost_records());
        let mut shelf = Shelf::open(hub, name).await?;
        shelf.recall(addon, Timestamp::now());
        shelf.share_key(hub).await?;
        hub.content_store.synced().await;
        // The last leader's writes have to be in the cache, or their slots would be given out twice.
        let list = Request::get(paths::ALL_WORKS).named(name);
        let works = hub.client.metadata(list).await?;
        hub.index
            .reached(
                works
                    .iter()
                    .map(|work| version_of(&work.metadata))
                    .max()
                    .unwrap_or(0),
            )
            .await;
        Ok(Self {
            workshop: Workshop::new(Generator::new(hub.clone(), name, shelf.key(), wake.clone())),
            hub: hub.clone(),
            name: name.to_owned(),
            wake: wake.clone(),
            leading_since: Timestamp::now(),
            shelf,
            secrets: ValuesSecrets::default(),
            memory: Memory::new(),
            noted: None,
            restored,
            written: (0, Instant::now()),
            alarm: None,
            rests_until: Instant::now(),
            removal_checked: None,
            refusals: HashMap::new(),
            uids_retry_at: Timestamp::MIN,
            patch_checks: PatchChecks::new(hub.clone(), name, wake.clone()),
        })
    }

    fn wake_at(&mut self, time: impl IntoIterator<Item = Timestamp>) {
        self.alarm = self.alarm.into_iter().chain(time).min();
    }

    async fn rest(&mut self) {
        let until = |time: Timestamp| {
            time.duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default()
        };
        tokio::select! {
            _ = tokio::time::timeout(self.alarm.take().map_or(Duration::MAX, until), self.wake.notified()) => {}
            () = self.workshop.changed() => {}
        }
        tokio::time::sleep_until(self.rests_until.max(Instant::now() + PASS_INTERVAL)).await;
    }

    async fn pass(&mut self, addon: &Addon, lease_guard: &LeaseGuard) -> Result<(), Problem> {
        let now = Timestamp::now();
        self.workshop.collect();
        if addon.meta.version < self.written.0 || self.tend(addon, now).await? {
            return Ok(());
        }
        let lost = self.hub.content_store.lost_records();
        if lost != self.restored && !addon.meta.deleting {
            self.shelf.restore_records(&self.hub).await?;
            self.restored = lost;
        }
        let brief = Brief::read(addon.spec.as_deref());
        let noted = Some((addon.meta.identity(), self.hub.content_store.losses()));
        if let (Some(spec), false) = (&addon.spec, addon.meta.deleting || self.noted == noted) {
            if !self.is_current(addon).await? {
                return Ok(());
            }
            self.shelf.note(&self.hub, spec, brief.is_ok(), now).await?;
            self.shelf.restore_revisions(&self.hub).await?;
            self.noted = noted;
            self.workshop.retry_now();
        }
        let mut survey = survey::survey(
            &self.hub.index,
            addon,
            brief.as_ref().ok(),
            &mut self.memory,
            now,
        );
        if !self.hub.index.is_whole() {
            self.wake.notify_one();
            return Ok(());
        }
        let removal;
        let policy = match &brief {
            Ok(brief) => &brief.policy,
            Err(_) if addon.meta.deleting => {
                removal = addon
                    .spec
                    .as_deref()
                    .and_then(|spec| Policy::read(spec).ok())
                    .unwrap_or_else(Policy::all_at_once);
                &removal
            }
            Err(headline) => {
                self.workshop.keep_only(&HashSet::new());
                let status = status::finish(
                    AddonStatus::default(),
                    headline,
                    addon,
                    &self.shelf.history,
                    &survey.sites,
                    now,
                );
                return self.write_status(addon, status).await;
            }
        };
        if addon.meta.deleting && survey.members.is_empty() {
            self.shelf.discard(&self.hub).await?;
            return self.release(addon).await;
        }

        let mut history = self.shelf.history.clone();
        if history.retry(&addon.retry, now) {
            self.memory.clear();
            survey = survey::survey(
                &self.hub.index,
                addon,
                brief.as_ref().ok(),
                &mut self.memory,
                now,
            );
            self.workshop.retry_now();
        }
        for (member, site) in survey.members.iter_mut().zip(&survey.sites) {
            self.workshop.retry_if_ready(&member.name, site);
            member.fault = self.workshop.fault(&member.name, history.target());
        }

        if let Ok(brief) = &brief {
            let retry_at = self.patch_checks.update(brief, &history, &mut survey, now);
            self.wake_at(retry_at);
        }

        let setting = Setting {
            policy,
            now,
            leading_since: self.leading_since,
            promote: &addon.promote,
            approve: &addon.approve,
            deleting: addon.meta.deleting,
        };
        let mut plan = plan::plan(&setting, &survey.members, &mut history);
        self.wake_at(plan.wake);
        let (writes, settled) = self.dispatch(addon, &survey, &plan).await;

        for (_, write) in &writes {
            if let Write::Spec(prepared) = write
                && prepared.stamp.revision == history.target()
            {
                prepared
                    .warnings
                    .iter()
                    .for_each(|warning| history.warn(warning));
            }
        }
        if settled && writes.is_empty() {
            self.rests_until = Instant::now() + IDLE_INTERVAL * survey.sites.len() as u32;
        }
        let moved = history != self.shelf.history;
        if (moved || !writes.is_empty())
            && !(self.is_current(addon).await? && lease_guard.is_held())
        {
            self.wake_at([now + SignedDuration::from_secs(1)]);
            return Ok(());
        }
        if moved {
            if let (None, Some(cause)) = (&self.shelf.history.halt, &history.halt) {
                tracing::warn!(revision = history.number(), cause, "rollout halted");
            }
            self.shelf.save(&self.hub, history).await?;
        }
        self.add_obstacles(&survey, &mut plan);
        let (status, headline) = status::progress(
            &self.name,
            &setting,
            &survey.members,
            &self.shelf.history,
            &plan,
        );
        // A work that has yet to be checked may turn out to be wrong.
        if settled || !matches!(headline, Headline::Ready(..)) {
            let status = status::finish(
                status,
                &headline,
                addon,
                &self.shelf.history,
                &survey.sites,
                now,
            );
            self.write_status(addon, status).await?;
        }
        self.write_works(addon, &survey, writes).await;
        Ok(())
    }

    /// Sees to the Addon's finalizer and its expired pause. Returns whether the pass ends here.
    async fn tend(&mut self, addon: &Addon, now: Timestamp) -> Result<bool, Problem> {
        match (addon.meta.deleting, addon.has_finalizer()) {
            (true, false) => {}
            (true, true) if self.is_detaching(addon).await? => {
                tracing::info!("detaching the Addon; its works stay");
                self.release(addon).await?;
            }
            (false, false) => {
                let all = finalizer::added(&addon.finalizers);
                self.set_metadata(addon, "finalizers", json!(all)).await?;
            }
            _ if addon.meta.pause_ends.is_some_and(|end| end <= now) => {
                self.set_metadata(addon, "annotations", json!(pause::lifted()))
                    .await?;
            }
            _ => {
                self.wake_at(addon.meta.pause_ends);
                self.wake_at(addon.meta.deleted_at.and(now.checked_add(RECHECK).ok()));
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deleting a CRD marks its objects as deleted too, and that must remove nothing.
    async fn is_detaching(&mut self, addon: &Addon) -> Result<bool, client::Error> {
        if self
            .removal_checked
            .is_some_and(|at| at.elapsed() < RECHECK)
        {
            return Ok(false);
        }
        let live = keeper::read(&self.hub.client, &paths::addon_path(&addon.name)).await?;
        let stands = match live {
            Some(live) => keeper::crds_stand(&self.hub.client, "addons", &live).await?,
            None => false,
        };
        self.removal_checked = stands.then(Instant::now);
        Ok(!stands)
    }

    /// Whether the cache shows the Addon as it is. A stale spec would be taken for a new revision.
    async fn is_current(&self, addon: &Addon) -> Result<bool, client::Error> {
        let live: Option<Meta> = self
            .hub
            .client
            .find(Request::get(paths::addon_path(&self.name)).metadata())
            .await?;
        Ok(live.is_some_and(|live| version_of(&live.metadata) == addon.meta.version))
    }

    async fn release(&mut self, addon: &Addon) -> Result<(), Problem> {
        let others = finalizer::without(&addon.finalizers);
        self.set_metadata(addon, "finalizers", json!(others)).await
    }

    async fn set_metadata(
        &mut self,
        addon: &Addon,
        field: &str,
        value: Value,
    ) -> Result<(), Problem> {
        let patch =
            json!({"metadata": {"resourceVersion": addon.meta.version.to_string(), field: value}});
        self.write_addon(Request::merge_patch(paths::addon_path(&self.name), &patch).metadata())
            .await
    }

    async fn write_status(&mut self, addon: &Addon, status: AddonStatus) -> Result<(), Problem> {
        let gist = |status: &AddonStatus| {
            let conditions: Vec<_> = status
                .conditions
                .iter()
                .map(|it| (it.status, it.reason.clone()))
                .collect();
            (
                status.observed_generation,
                conditions,
                status.pauses.clone(),
                status.held_removals.clone(),
            )
        };
        if status == addon.status {
            return Ok(());
        }
        if gist(&status) == gist(&addon.status) && self.written.1.elapsed() < STATUS_INTERVAL {
            self.wake_at(Timestamp::now().checked_add(STATUS_INTERVAL).ok());
            return Ok(());
        }
        self.write_addon(status_call(addon, &status)).await
    }

    async fn write_addon(&mut self, call: Request) -> Result<(), Problem> {
        match self.hub.client.send::<Meta>(call).await {
            Ok(answer) => self.written = (version_of(&answer.metadata), Instant::now()),
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
