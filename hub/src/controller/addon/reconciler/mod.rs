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
    history_store::HistoryStore,
    patch_check::PatchChecks,
    render_queue::RenderQueue,
    rollout::{History, Observations, PlanInput, Policy, Summary, plan, status},
    select,
    select::{Selection, ValidatedSpec},
    values_watch::ValuesSecrets,
    write::WorkWrite,
};
use crate::{app::Hub, model::Addon};

/// Between two statuses that differ only in their counts and messages.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// Lets a burst of events become one pass.
const PASS_INTERVAL: Duration = Duration::from_millis(10);
/// A pass reads every cluster. After one that had nothing to do, the next waits this long for each.
const IDLE_INTERVAL: Duration = Duration::from_micros(150);
/// How often a deletion that has not finished is checked again.
const RECHECK: Duration = Duration::from_secs(15);

struct AddonReconciler {
    hub: Arc<Hub>,
    name: String,
    wake: Arc<Notify>,
    /// When this process began to lead, or got its API server back.
    leading_since: Timestamp,
    store: HistoryStore,
    renders: RenderQueue,
    secrets: ValuesSecrets,
    observations: Observations,
    /// The UID and generation whose spec is stored and in the history, and the losses of content by then.
    recorded: Option<((String, i64), u64)>,
    /// The losses of the key or of a history that have been seen to.
    restored: u64,
    /// The Addon's resourceVersion after the last write to it, and the time of that.
    written: (u64, Instant),
    /// Removals that the API server has refused, and when to try them again.
    failed_removals: HashMap<String, (Timestamp, Problem)>,
    uids_retry_at: Timestamp,
    patch_checks: PatchChecks,
    removal_checked: Option<Instant>,
    requeue_at: Option<Timestamp>,
    idle_until: Instant,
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
    let mut reconciler: Option<AddonReconciler> = None;
    loop {
        if !lease_guard.is_held() {
            lease_guard.held().await;
            leading_since = Timestamp::now();
        }
        hub.cache.wait_synced().await;
        let Some(addon) = hub.cache.addon(&name) else {
            wake.notified().await;
            continue;
        };
        let reconciling = async {
            let reconciler = match &mut reconciler {
                Some(reconciler) => reconciler,
                None => reconciler.insert(AddonReconciler::new(&hub, &addon, &wake).await?),
            };
            reconciler.leading_since = leading_since;
            reconciler.reconcile(&addon, &lease_guard).await?;
            reconciler.wait().await;
            Ok::<_, Problem>(())
        };
        match async { panic::recover(reconciling).await? }.await {
            Ok(()) => {
                retry.reset();
                log_once.reset();
            }
            Err(error) => {
                if log_once.should_log(&error.message) {
                    tracing::warn!(%error, "cannot roll the Addon out; retrying");
                }
                if error.reason != Reason::HubUnavailable {
                    report_failure(&hub, &addon, error).await;
                }
                reconciler = None;
                retry.sleep().await;
            }
        }
    }
}

/// Says in the status what keeps the hub from acting at all.
async fn report_failure(hub: &Hub, addon: &Addon, error: Problem) {
    let before = &addon.status;
    let history = History {
        revisions: before.revisions.clone(),
        retried: before.retried.clone(),
        warnings: before.warnings.clone(),
        ..History::default()
    };
    let Selection { render_targets, .. } = select::select(
        &hub.cache,
        addon,
        None,
        &mut Observations::new(),
        Timestamp::now(),
    );
    let summary = Summary::Stalled(error.reason, error.message);
    let status = AddonStatus {
        undo: before.undo.clone(),
        ..status::finish(
            before.clone(),
            &summary,
            addon,
            &history,
            &render_targets,
            Timestamp::now(),
        )
    };
    if status != *before {
        drop(hub.client.run(status_request(addon, &status)).await);
    }
}

fn status_request(addon: &Addon, status: &AddonStatus) -> Request {
    Request::set(
        format!("{}/status", paths::addon_path(&addon.name)),
        &addon.meta.version.to_string(),
        "status",
        status,
    )
    .metadata()
}

impl AddonReconciler {
    async fn new(hub: &Arc<Hub>, addon: &Addon, wake: &Arc<Notify>) -> Result<Self, Problem> {
        let (name, restored) = (addon.name.as_str(), hub.content_store.record_losses());
        let mut store = HistoryStore::open(hub, name).await?;
        store.rebuild_from_status(addon, Timestamp::now());
        store.share_key(hub).await?;
        hub.content_store.synced().await;
        // The last leader's writes have to be in the cache, or their slots would be given out twice.
        let list = Request::get(paths::ALL_WORKS).named(name);
        let works = hub.client.metadata(list).await?;
        hub.cache
            .wait_for_work(
                works
                    .iter()
                    .map(|work| version_of(&work.metadata))
                    .max()
                    .unwrap_or(0),
            )
            .await;
        Ok(Self {
            renders: RenderQueue::new(Generator::new(hub.clone(), name, store.key(), wake.clone())),
            hub: hub.clone(),
            name: name.to_owned(),
            wake: wake.clone(),
            leading_since: Timestamp::now(),
            store,
            secrets: ValuesSecrets::default(),
            observations: Observations::new(),
            recorded: None,
            restored,
            written: (0, Instant::now()),
            requeue_at: None,
            idle_until: Instant::now(),
            removal_checked: None,
            failed_removals: HashMap::new(),
            uids_retry_at: Timestamp::MIN,
            patch_checks: PatchChecks::new(hub.clone(), name, wake.clone()),
        })
    }

    fn wake_at(&mut self, time: impl IntoIterator<Item = Timestamp>) {
        self.requeue_at = self.requeue_at.into_iter().chain(time).min();
    }

    async fn wait(&mut self) {
        let until = |time: Timestamp| {
            time.duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default()
        };
        tokio::select! {
            _ = tokio::time::timeout(self.requeue_at.take().map_or(Duration::MAX, until), self.wake.notified()) => {}
            () = self.renders.changed() => {}
        }
        tokio::time::sleep_until(self.idle_until.max(Instant::now() + PASS_INTERVAL)).await;
    }

    async fn reconcile(&mut self, addon: &Addon, lease_guard: &LeaseGuard) -> Result<(), Problem> {
        let now = Timestamp::now();
        self.renders.collect_finished();
        if addon.meta.version < self.written.0 || self.reconcile_metadata(addon, now).await? {
            return Ok(());
        }
        let lost = self.hub.content_store.record_losses();
        if lost != self.restored && !addon.meta.deleting {
            self.store.restore_records(&self.hub).await?;
            self.restored = lost;
        }
        let validated = ValidatedSpec::read(addon.spec.as_deref());
        let recorded = Some((addon.meta.identity(), self.hub.content_store.losses()));
        if let (Some(spec), false) = (
            &addon.spec,
            addon.meta.deleting || self.recorded == recorded,
        ) {
            if !self.is_current(addon).await? {
                return Ok(());
            }
            self.store
                .record_change(&self.hub, spec, validated.is_ok(), now)
                .await?;
            self.store.restore_revisions(&self.hub).await?;
            self.recorded = recorded;
            self.renders.retry_now();
        }
        let mut selection = select::select(
            &self.hub.cache,
            addon,
            validated.as_ref().ok(),
            &mut self.observations,
            now,
        );
        if !self.hub.cache.is_synced() {
            self.wake.notify_one();
            return Ok(());
        }
        let removal;
        let policy = match &validated {
            Ok(validated) => &validated.policy,
            Err(_) if addon.meta.deleting => {
                removal = addon
                    .spec
                    .as_deref()
                    .and_then(|spec| Policy::read(spec).ok())
                    .unwrap_or_else(Policy::all_at_once);
                &removal
            }
            Err(summary) => {
                self.renders.keep_only(&HashSet::new());
                let status = status::finish(
                    AddonStatus::default(),
                    summary,
                    addon,
                    &self.store.history,
                    &selection.render_targets,
                    now,
                );
                return self.write_status(addon, status).await;
            }
        };
        if addon.meta.deleting && selection.targets.is_empty() {
            self.store.discard(&self.hub).await?;
            return self.remove_finalizer(addon).await;
        }

        let mut history = self.store.history.clone();
        if history.retry(&addon.retry, now) {
            self.observations.clear();
            selection = select::select(
                &self.hub.cache,
                addon,
                validated.as_ref().ok(),
                &mut self.observations,
                now,
            );
            self.renders.retry_now();
        }
        for (target, render_target) in selection.targets.iter_mut().zip(&selection.render_targets) {
            self.renders.retry_if_ready(&target.name, render_target);
            target.render_error = self.renders.render_error(&target.name, history.latest());
        }

        if let Ok(validated) = &validated {
            let retry_at = self
                .patch_checks
                .update(validated, &history, &mut selection, now);
            self.wake_at(retry_at);
        }

        let input = PlanInput {
            policy,
            now,
            leading_since: self.leading_since,
            promote: &addon.promote,
            approve: &addon.approve,
            deleting: addon.meta.deleting,
        };
        let mut plan = plan::plan(&input, &selection.targets, &mut history);
        self.wake_at(plan.wake);
        let (writes, settled) = self.dispatch(addon, &selection, &plan).await;

        for (_, write) in &writes {
            if let WorkWrite::Spec(prepared) = write
                && prepared.provenance.revision == history.latest()
            {
                prepared
                    .warnings
                    .iter()
                    .for_each(|warning| history.warn(warning));
            }
        }
        if settled && writes.is_empty() {
            self.idle_until =
                Instant::now() + IDLE_INTERVAL * selection.render_targets.len() as u32;
        }
        let moved = history != self.store.history;
        if (moved || !writes.is_empty())
            && !(self.is_current(addon).await? && lease_guard.is_held())
        {
            self.wake_at([now + SignedDuration::from_secs(1)]);
            return Ok(());
        }
        if moved {
            if let (None, Some(cause)) = (&self.store.history.halt, &history.halt) {
                tracing::warn!(revision = history.number(), cause, "rollout halted");
            }
            self.store.save(&self.hub, history).await?;
        }
        self.add_obstacles(&selection, &mut plan);
        let (status, summary) = status::progress(
            &self.name,
            &input,
            &selection.targets,
            &self.store.history,
            &plan,
        );
        // A work that has yet to be checked may turn out to be wrong.
        if settled || !matches!(summary, Summary::Ready(..)) {
            let status = status::finish(
                status,
                &summary,
                addon,
                &self.store.history,
                &selection.render_targets,
                now,
            );
            self.write_status(addon, status).await?;
        }
        self.write_works(addon, &selection, writes).await;
        Ok(())
    }

    /// Sees to the Addon's finalizer and its expired pause. Returns whether the pass ends here.
    async fn reconcile_metadata(&mut self, addon: &Addon, now: Timestamp) -> Result<bool, Problem> {
        match (addon.meta.deleting, addon.has_finalizer()) {
            (true, false) => {}
            (true, true) if self.is_detaching(addon).await? => {
                tracing::info!("detaching the Addon; its works stay");
                self.remove_finalizer(addon).await?;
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
        let live = crate::controller::cluster::read_metadata(
            &self.hub.client,
            &paths::addon_path(&addon.name),
        )
        .await?;
        let are_intact = match live {
            Some(live) => {
                crate::controller::cluster::crds_are_intact(&self.hub.client, "addons", &live)
                    .await?
            }
            None => false,
        };
        self.removal_checked = are_intact.then(Instant::now);
        Ok(!are_intact)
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

    async fn remove_finalizer(&mut self, addon: &Addon) -> Result<(), Problem> {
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
        self.write_addon(status_request(addon, &status)).await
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
