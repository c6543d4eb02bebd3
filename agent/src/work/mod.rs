//! One task per work. It sleeps until something changes, makes a pass, and stores and reports the result.
//!
//! | Module | Job |
//! |---|---|
//! | `pass` | what a pass knows and remembers |
//! | `place` | matches manifests to served kinds |
//! | `flow` | the order of a pass: enforcing, removing or only looking |
//! | `errand`, `decide`, `sync`, `update`, `write` | one object: its state, what to do, doing it, and the requests |
//! | `recreate`, `scarce`, `nulls`, `mutations` | what the server refuses or changes in a write |
//! | `helm_release`, `hooks`, `prune`, `spare`, `retention` | Helm hooks, pruning, and what is released instead |
//! | `observe`, `failure`, `report`, `publish`, `secrecy` | health, errors and status, and what they must not say |
//! | `compare`, `unlisted`, `resume`, `kept`, `ahead` | hand edits: showing them, and keeping them until the hub has them |
//! | `handover`, `draining`, `adopt` | between instances, before an update, and from another tool |

mod adopt;
mod ahead;
pub mod compare;
mod decide;
mod draining;
mod errand;
mod failure;
mod flow;
pub mod handover;
mod helm_release;
mod hooks;
mod kept;
mod mutations;
mod nulls;
mod observe;
mod pass;
mod place;
mod prune;
mod publish;
mod recreate;
pub mod report;
mod resume;
mod retention;
mod scarce;
mod secrecy;
mod spare;
mod sync;
mod unlisted;
mod update;
mod write;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use pennant_api::{
    Problem, Reason,
    applied::{Dependencies, DrainState},
    condition, names, pause,
    pause::Pause,
    status::{ResourceState, WorkStatus},
};
use pennant_proto::v1;
use pennant_runtime::{backoff::Backoff, client, panic};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tracing::Instrument;

use self::{
    kept::Kept,
    pass::{Memory, Next, Pass},
    report::Verdict,
};
use crate::{
    cluster::{
        ledger::Ledger,
        store::{Orders, Store},
    },
    order::{Intent, Order},
    roster::Snapshot,
    run::Agent,
    turns::Turn,
};

/// How often the agent's own records may fail to be written before the hub is told.
const QUIET_FAILURES: u32 = 4;

pub struct Worker {
    agent: Arc<Agent>,
    name: String,
    store: Store,
    ledger: Ledger,
    memory: Memory,
    kept: Kept,
    clock: draining::Clock,
    revision: u64,
    /// The revision that the AppliedWork's status is known to answer.
    answered: Option<u64>,
    /// What the last pass told the hub and left to be stored.
    told: Option<WorkStatus>,
    /// Since when the AppliedWork has been behind what the hub was told.
    behind_since: Option<Instant>,
    /// The last write of the AppliedWork failed, so what it holds is not known.
    in_doubt: bool,
    /// Steps in a row that could not use the work's records.
    failures: u32,
    /// The last reason and message that were logged.
    logged: String,
}

impl Worker {
    pub fn new(agent: Arc<Agent>, name: String, store: Store, ledger: Ledger) -> Self {
        let resources = ledger.status.resources.iter();
        let memory = Memory {
            inventory: (*ledger.inventory).clone(),
            release: ledger.release.clone(),
            ties: ledger.ties.clone(),
            released: resources
                .filter(|entry| entry.state == ResourceState::Released)
                .cloned()
                .collect(),
            released_in: ledger.work_generation,
            ..Memory::default()
        };
        Self {
            agent,
            name,
            store,
            ledger,
            memory,
            kept: Kept::default(),
            clock: draining::Clock::default(),
            revision: 0,
            answered: None,
            told: None,
            behind_since: None,
            in_doubt: false,
            failures: 0,
            logged: String::new(),
        }
    }

    pub async fn run(self) {
        let span = tracing::info_span!("work", work = self.name);
        self.keep().instrument(span).await;
    }

    async fn keep(mut self) {
        let agent = self.agent.clone();
        let waker = agent.roster.waker(&self.name);
        let mut changes = agent.roster.changes();
        let mut retry = Backoff::quick();
        loop {
            let turn = self.line_up(&waker).await;
            // The pass sees all that has happened so far, so none of it calls for another.
            waker.notified().now_or_never();
            changes.mark_unchanged();
            let Some(snapshot) = agent.roster.snapshot(&self.name, Timestamp::now()) else {
                if let Err(error) = Box::pin(self.store_told()).await {
                    tracing::warn!(%error, "cannot store the last status before stopping");
                }
                return;
            };
            if !snapshot.heard || !agent.lease_guard.is_held() {
                tokio::select! {
                    () = agent.lease_guard.held(), if snapshot.heard => {}
                    _ = changes.changed() => {}
                }
                continue;
            }
            self.told = None;
            let outcome = match self.in_doubt {
                true => match self.reload().await {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
                // Boxed, so that a work at rest does not carry the room for a pass.
                false => match panic::recover(Box::pin(self.step(&snapshot))).await {
                    Ok(outcome) => outcome,
                    Err(panic) => Ok(self.report_panic(&snapshot, &panic)),
                },
            };
            drop(turn);
            let outcome = match outcome {
                // It can be worked out from the objects again, so it gives way to other works, and
                // to this one's next pass.
                Ok(next) if self.told.is_some() => {
                    let since = *self.behind_since.get_or_insert_with(Instant::now);
                    tokio::select! {
                        biased;
                        _turn = agent.turns.for_afterwards(since) => {
                            self.behind_since = None;
                            Box::pin(self.store_told()).await.map(|()| next)
                        }
                        () = due(&next, &waker, &mut changes) => Ok(Next::after(Duration::ZERO)),
                    }
                }
                outcome => outcome,
            };
            let next = match outcome {
                Ok(Next { retired: true, .. }) => return,
                Ok(next) => {
                    self.failures = 0;
                    retry.reset();
                    next
                }
                Err(error) => {
                    (self.in_doubt, self.failures) = (true, self.failures + 1);
                    if self.failures >= QUIET_FAILURES {
                        self.report_failure(&snapshot, &error);
                    }
                    let soon = error.is_conflict() && self.failures < QUIET_FAILURES;
                    Next::after(if soon {
                        Duration::ZERO
                    } else {
                        retry.next_delay()
                    })
                }
            };
            due(&next, &waker, &mut changes).await;
        }
    }

    /// Waits for a turn, for as long as the next pass would be the first for a bundle.
    async fn line_up(&self, waker: &Notify) -> Option<Turn> {
        let mut turn = pin!(self.agent.turns.for_bundle());
        loop {
            let now = Timestamp::now();
            let snapshot = self.agent.roster.snapshot(&self.name, now)?;
            let order = snapshot.order.as_ref()?;
            let is_new = snapshot.revision != self.revision
                && order.bundle()?.digest != self.memory.release.digest;
            // A handover only waits, and a result that is not stored yet must not grow old in line.
            let may_wait = self.told.is_none()
                && pauses(order, &snapshot, now).is_empty()
                && !self.agent.roster.read(|board| board.is_foreign(&self.name));
            if !(is_new && may_wait) {
                return None;
            }
            tokio::select! {
                biased;
                turn = &mut turn => return Some(turn),
                () = waker.notified() => {}
            }
        }
    }

    async fn step(&mut self, snapshot: &Snapshot) -> Result<Next, client::Error> {
        let (agent, now) = (self.agent.clone(), Timestamp::now());
        self.ledger.follow(&snapshot.local);
        if std::mem::replace(&mut self.revision, snapshot.revision) != snapshot.revision {
            self.memory.forgive();
        }
        let order = snapshot.order.clone().unwrap_or_else(no_order);
        if let Some(next) = self.hand_over(&order).await? {
            return Ok(next);
        }
        let order = self.overlaid(&order, snapshot).await?;
        if matches!(order.intent, Intent::Orphan) && !self.ledger.exists() {
            return self.forget().await;
        }
        if snapshot.local.pause_ends.is_some_and(|end| end <= now) {
            self.ledger
                .annotate(&agent, &self.name, pause::lifted().into())
                .await?;
            return Ok(Next::after(Duration::ZERO));
        }
        let pauses = pauses(&order, snapshot, now);
        if snapshot.pause_arriving && pauses.is_empty() {
            return Ok(Next::after(Duration::from_secs(5)));
        }
        if ![0, self.memory.released_in].contains(&order.wire.generation) {
            self.memory.released.clear();
            self.memory.released_in = order.wire.generation;
        }

        let last = self.last_enforced(&order);
        let last = last.as_deref().and_then(Order::bundle);
        self.memory.is_stand_in =
            last.is_some_and(|bundle| bundle.digest != self.memory.release.digest);
        let mut hold = self.hold(&order, &pauses);
        if pauses.is_empty() {
            self.resume(&order).await?;
        }
        let depends_on = order.options.depends_on.iter();
        self.memory.ties.depends_on = depends_on.map(|it| it.name.clone()).collect();
        let bundle = order.bundle().filter(|_| hold.is_none());
        let course = (bundle
            .map(|bundle| self.steer_drain(&order, bundle))
            .transpose())
        .unwrap_or_else(|refusal| {
            hold = Some(Verdict::Stalled(refusal));
            None
        });
        if course.is_none() {
            self.suspend_drain(&order);
        }
        let enforced = match (&hold, &course) {
            (_, Some(course)) => Some(course.enforced.clone()),
            (None, None) if self.memory.inventory.is_empty() => None,
            _ => self.last_enforced(&order),
        };
        let orders = Orders {
            latest: snapshot.order.clone(),
            enforced: enforced.clone(),
        };
        if orders.latest.is_some() {
            self.store.save(&agent, &self.name, orders).await?;
        }
        agent.roster.take_up(
            &self.name,
            order.clone(),
            enforced.clone(),
            self.memory.is_stand_in && course.is_none(),
        );
        if snapshot
            .order
            .as_ref()
            .is_some_and(|stored| self.kept.is_spent(stored))
        {
            // The list goes first, since a Secret that it names must not be missing.
            self.ledger
                .annotate(&agent, &self.name, json!({names::KEPT: null}))
                .await?;
            self.kept.delete(&agent).await?;
            return Ok(Next::after(Duration::ZERO));
        }

        let was_plain =
            self.ledger.status.pauses.is_empty() && self.ledger.ties == Dependencies::default();
        let pass = Pass::begin(
            &agent,
            &self.name,
            &order,
            enforced.as_deref(),
            self.revision,
            &mut self.memory,
            &mut self.ledger,
        );
        let verdict = match (
            hold,
            course.as_ref().zip(pass.enforced.and_then(Order::bundle)),
        ) {
            (Some(verdict), _) => flow::look(&pass, verdict).await?,
            (None, Some((course, bundle))) => course.follow(&pass, bundle).await?,
            (None, None) if order.bundle().is_none() => flow::remove(&pass).await?,
            (None, None) => flow::look(&pass, Verdict::Unfinished).await?,
        };
        if verdict == Verdict::Removed && order.is_removal() {
            drop(pass);
            return self.forget().await;
        }
        let recorded = pass.recorded().await;
        let is_plain =
            self.failures == 0 && pauses.is_empty() && was_plain && pass.is_plain(&recorded);
        if !is_plain || pass.state().halted {
            pass.save().await?;
        }
        let Some((findings, mut next)) = pass.end() else {
            return Ok(Next::after(Duration::from_millis(10)));
        };
        if !pauses.is_empty() {
            agent.roster.acknowledge(&self.name, true);
            agent.roster.writes_ended(&self.name).await;
        }
        for end in pause::next_expiry(&pauses, now)
            .into_iter()
            .chain(snapshot.local.pause_ends)
        {
            next.no_later_than(pass::instant_of(end));
        }
        if self.kept.loss(&self.name).is_some() {
            next.no_later_than(Instant::now() + kept::RECHECK);
        }
        let status = WorkStatus {
            installed: self.memory.release.installed,
            ..report::status(&verdict, findings, &self.memory.released, pauses)
        };
        let record = &self.memory.ties.drain;
        // Once it is Ready its update is over. One that is drained answers requests while paused too.
        if record.update.is_some()
            && condition::holds(&status.conditions, condition::READY).is_some()
            && course.is_some()
        {
            next.no_later_than(Instant::now());
        }
        next.follows_others |= record.state == DrainState::Drained;
        if is_plain {
            // A diff needs to know what has been applied, whether or not that is stored yet.
            let inventory = match recorded.matches(&self.memory.inventory) {
                true => recorded,
                false => Arc::new(self.memory.inventory.clone()),
            };
            (agent.roster).record(&self.name, inventory, self.ledger.ties.clone());
            self.told = Some(WorkStatus {
                observed_generation: order.wire.generation,
                ..status.clone()
            });
        } else {
            self.ledger
                .write_status(&agent, &self.name, status.clone())
                .await?;
        }
        self.publish(&order, self.revision, status);
        Ok(next)
    }

    async fn store_told(&mut self) -> Result<(), client::Error> {
        let Some(status) = self.told.take() else {
            return Ok(());
        };
        self.store_memory(status.observed_generation).await?;
        (self.ledger.write_status(&self.agent, &self.name, status)).await
    }

    async fn store_memory(&mut self, generation: i64) -> Result<(), client::Error> {
        let Memory {
            inventory,
            release,
            ties,
            ..
        } = &self.memory;
        (self.ledger)
            .write_spec(
                &self.agent,
                &self.name,
                inventory,
                release,
                ties,
                generation,
            )
            .await
    }

    /// The hub's order, with the patches that were kept on this cluster and that it lacks.
    async fn overlaid(
        &mut self,
        order: &Arc<Order>,
        snapshot: &Snapshot,
    ) -> Result<Arc<Order>, client::Error> {
        if self
            .kept
            .follow(&self.agent, &self.name, &snapshot.local.kept)
            .await?
        {
            self.memory.forgive();
        }
        Ok(self.kept.overlay(&self.agent, order))
    }

    /// Why this pass may not write, if it may not.
    fn hold(&self, order: &Order, pauses: &[Pause]) -> Option<Verdict> {
        let executor = order.executor().or_else(|| {
            self.store
                .orders
                .enforced
                .as_ref()
                .filter(|_| order.is_removal())?
                .executor()
        });
        let has_objects = order.bundle().is_some() || !self.memory.inventory.is_empty();
        Some(match &order.intent {
            Intent::Nil => Verdict::Nil,
            Intent::Orphan | Intent::Release => Verdict::Orphan,
            Intent::Stall(refusal) => Verdict::Stalled(refusal.clone()),
            _ if !pauses.is_empty() => Verdict::Paused,
            Intent::Apply(_) if let Some(refusal) = self.kept.loss(&self.name) => {
                Verdict::Stalled(refusal)
            }
            _ if self.agent.require_executor && executor.is_none() && has_objects => {
                Verdict::Stalled(Problem::new(
                    Reason::ExecutorRequired,
                    "this agent runs with --require-executor; set spec.executor",
                ))
            }
            Intent::Apply(_) | Intent::Empty | Intent::Remove => return None,
        })
    }

    async fn reload(&mut self) -> Result<(), client::Error> {
        self.ledger.reload(&self.agent, &self.name).await?;
        self.in_doubt = false;
        if self.is_foreign() {
            return Ok(());
        }
        // It may be a record that this task has never seen, restored or made by hand.
        self.memory
            .inventory
            .absorb(self.ledger.inventory.shelves());
        if self.ledger.release.number > self.memory.release.number {
            self.memory.release = self.ledger.release.clone();
        }
        self.agent.roster.record(
            &self.name,
            self.ledger.inventory.clone(),
            self.ledger.ties.clone(),
        );
        Ok(())
    }

    /// Deletes the work's records. The order goes last, so that a crash in between resumes here.
    async fn forget(&mut self) -> Result<Next, client::Error> {
        self.kept.delete(&self.agent).await?;
        self.ledger.delete(&self.agent, &self.name).await?;
        self.memory = Memory::default();
        self.store.clear(&self.agent, &self.name).await?;
        tracing::info!("forgot the work");
        Ok(Next {
            retired: self.agent.roster.retire(&self.name, self.revision),
            ..Next::after(Duration::ZERO)
        })
    }
}

/// Waits until the next pass is due.
async fn due(next: &Next, waker: &Notify, changes: &mut watch::Receiver<()>) {
    tokio::select! {
        () = waker.notified() => {}
        _ = changes.changed(), if next.follows_others => {}
        () = tokio::time::sleep_until(next.at.unwrap_or_else(Instant::now)), if next.at.is_some() => {}
    }
}

/// The pauses that stop this work. A removal goes ahead despite them.
fn pauses(order: &Order, snapshot: &Snapshot, now: Timestamp) -> Vec<Pause> {
    let all = order.pauses.iter().chain(&snapshot.local.pause);
    all.filter(|pause| pause.stops_writes(now) && !order.is_removal())
        .cloned()
        .collect()
}

/// Stands in for an order that was lost. Like any silence, it removes nothing.
fn no_order() -> Arc<Order> {
    let nil = v1::Order {
        intent: Some(v1::order::Intent::Nil(v1::Nil {})),
        ..v1::Order::default()
    };
    Order::read(nil, None, &[])
}
