//! The loop that reconciles one Addon, and what it keeps from one reconcile to the next.

mod addon_writes;
mod inlining;
mod lost_content;
mod reconcile;
mod source;
mod team;
mod works;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use pennant_api::{Problem, Reason};
use pennant_runtime::{backoff::Backoff, lease::LeaseGuard, log_once::LogOnce, panic};
use tokio::{sync::Notify, time::Instant};

use self::{
    addon_writes::report_failure,
    source::{PollInputs, Source},
};
use super::{
    context::AddonContext,
    generate::Generator,
    history_store::HistoryStore,
    patch_check::PatchChecks,
    render_queue::{JobKind, RenderQueue},
    rollout::Observations,
    sources::{SourcePoller, team::Identity},
    values_watch::ValuesWatch,
};
use crate::model::Addon;

/// The least time between reconciles, so that a burst of events causes only one.
const RECONCILE_INTERVAL: Duration = Duration::from_millis(10);

/// An Addon's UID and generation, and its change cause.
type SpecVersion = ((String, i64), String);

struct AddonReconciler {
    ctx: Arc<AddonContext>,
    name: String,
    wake: Arc<Notify>,
    /// When this process began to lead, or got its API server back.
    leading_since: Timestamp,
    store: HistoryStore,
    generator: Arc<Generator>,
    renders: RenderQueue,
    rebuilds: RenderQueue,
    inlines: RenderQueue,
    values: ValuesWatch,
    observations: Observations,
    team: Option<Identity>,
    poller: Option<(SourcePoller, PollInputs)>,
    /// The last recorded spec, its source, and the count of content losses.
    recorded: Option<(SpecVersion, Source, u64)>,
    /// The value of `record_losses` when the key and the history were last restored.
    restored: u64,
    /// The Addon's resourceVersion after the hub's last write, and the time of that write.
    written: (u64, Instant),
    /// Removals that the API server has refused, and when to try them again.
    failed_removals: HashMap<String, (Timestamp, Problem)>,
    uids_retry_at: Timestamp,
    patch_checks: PatchChecks,
    removal_checked: Option<Instant>,
    requeue_at: Option<Timestamp>,
    idle_until: Instant,
}

/// Runs until it is aborted. After an error, it reloads its state from the stored history.
pub async fn run(
    ctx: Arc<AddonContext>,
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
        ctx.cache.wait_synced().await;
        let Some(addon) = ctx.cache.addon(&name) else {
            wake.notified().await;
            continue;
        };
        let reconciling = async {
            let reconciler = match &mut reconciler {
                Some(reconciler) => reconciler,
                None => reconciler.insert(AddonReconciler::new(&ctx, &addon, &wake).await?),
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
                    report_failure(&ctx, &addon, error).await;
                }
                reconciler = None;
                retry.sleep().await;
            }
        }
    }
}

impl AddonReconciler {
    async fn new(
        ctx: &Arc<AddonContext>,
        addon: &Addon,
        wake: &Arc<Notify>,
    ) -> Result<Self, Problem> {
        let (name, restored) = (addon.name.as_str(), ctx.content_store.record_losses());
        let mut store = HistoryStore::open(ctx, name).await?;
        store.rebuild_from_status(addon, Timestamp::now());
        store.share_key(ctx).await?;
        ctx.content_store.synced().await;
        let generator = Arc::new(Generator::new(ctx.clone(), name, store.key(), wake.clone()));
        Ok(Self {
            renders: RenderQueue::new(JobKind::Render, generator.clone()),
            rebuilds: RenderQueue::new(JobKind::Rebuild, generator.clone()),
            inlines: RenderQueue::new(JobKind::Inline, generator.clone()),
            generator,
            ctx: ctx.clone(),
            name: name.to_owned(),
            wake: wake.clone(),
            leading_since: Timestamp::now(),
            store,
            values: ValuesWatch::default(),
            observations: Observations::new(),
            team: None,
            poller: None,
            recorded: None,
            restored,
            written: (0, Instant::now()),
            requeue_at: None,
            idle_until: Instant::now(),
            removal_checked: None,
            failed_removals: HashMap::new(),
            uids_retry_at: Timestamp::MIN,
            patch_checks: PatchChecks::new(ctx.clone(), name, wake.clone()),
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
            () = self.rebuilds.changed() => {}
            () = self.inlines.changed() => {}
        }
        tokio::time::sleep_until(self.idle_until.max(Instant::now() + RECONCILE_INTERVAL)).await;
    }
}
