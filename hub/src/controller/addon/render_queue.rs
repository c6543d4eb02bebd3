//! Tracks one Addon's running, finished and failed renders. They run in the background, so that a
//! slow render delays no pause and no status.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use pennant_api::{Problem, Reason, addon::AddonTemplate, digest::Digest};
use pennant_runtime::{backoff::Backoff, panic};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::Instant,
};
use tracing::Instrument;

use super::{
    generate::{Generator, PreparedSpec},
    rollout::RenderTarget,
};
use crate::model::ReleaseState;

const FEWEST_JOBS: usize = 64;
/// A reconcile reads every cluster, and writes what one batch of jobs has prepared. So a rollout
/// takes at most this many batches, or its time would grow with the square of the fleet.
const BATCHES: usize = 24;
const EVICT_INTERVAL: Duration = Duration::from_secs(60);

/// Everything that a render's result depends on. The result is reused while the key is equal.
#[derive(Clone, PartialEq)]
pub struct RenderKey {
    pub revision: String,
    pub facts: Digest,
    /// Counts the changes to the cluster's values Secrets.
    pub secrets: u64,
    /// Counts the deletions of stored content.
    pub losses: u64,
    /// A digest of the work's annotations and spec, its release state, and `lacks_content`.
    pub work: Option<(Digest, Option<ReleaseState>, bool)>,
}

enum JobState {
    Running(AbortHandle),
    /// The work needs no write.
    UpToDate,
    Prepared(Box<PreparedSpec>),
    /// A failed job that is due for a retry. Its error is reported until the retry ends.
    Due,
    Failed,
}

struct RenderJob {
    key: RenderKey,
    state: JobState,
    render_error: Option<Problem>,
    /// The render target's `wait_digest` when the job started.
    wait_digest: u64,
}

type FinishedJob = (String, RenderKey, Result<Option<PreparedSpec>, Problem>);

/// What a queue's jobs do. A cluster can have one job of each kind at a time.
#[derive(Clone, Copy)]
pub enum JobKind {
    /// Prepares the work's spec for a revision.
    Render,
    /// Stores the work's lost content again, and never prepares a spec.
    Rebuild,
    /// Prepares a spec that has the work's present objects inline.
    Inline,
}

pub struct RenderQueue {
    kind: JobKind,
    generator: Arc<Generator>,
    jobs: HashMap<String, RenderJob>,
    tasks: JoinSet<FinishedJob>,
    retry: Backoff,
    retry_at: Option<Instant>,
}

impl RenderQueue {
    pub fn new(kind: JobKind, generator: Arc<Generator>) -> Self {
        Self {
            kind,
            generator,
            jobs: HashMap::new(),
            tasks: JoinSet::new(),
            retry: Backoff::new(Duration::from_secs(1), Duration::from_secs(90)),
            retry_at: None,
        }
    }

    /// Why this revision cannot be rendered or written for the cluster.
    pub fn render_error(&self, cluster: &str, revision: &str) -> Option<Problem> {
        let job = self
            .jobs
            .get(cluster)
            .filter(|job| job.key.revision == revision)?;
        job.render_error
            .clone()
            .filter(|error| error.reason != Reason::HubUnavailable)
    }

    /// Returns what the cluster's running job is waiting for.
    pub fn notice(&self, cluster: &str) -> Option<String> {
        self.generator.notice(cluster)
    }

    /// Retries a waiting job early, once the agent or dependency that it waits for has changed.
    pub fn retry_if_ready(&mut self, cluster: &str, target: &RenderTarget) {
        if let Some(job) = self.jobs.get_mut(cluster)
            && matches!(job.state, JobState::Failed)
            && job.render_error.as_ref().is_some_and(Problem::is_waiting)
            && job.wait_digest != target.wait_digest
        {
            job.state = JobState::Due;
        }
    }

    /// Whether [`Self::start`] has anything to do for this key.
    pub fn needs_job(&self, cluster: &str, key: &RenderKey) -> bool {
        self.jobs
            .get(cluster)
            .is_none_or(|job| job.key != *key || matches!(job.state, JobState::Due))
    }

    pub fn is_up_to_date(&self, cluster: &str, key: &RenderKey) -> bool {
        self.jobs
            .get(cluster)
            .is_some_and(|job| job.key == *key && matches!(job.state, JobState::UpToDate))
    }

    pub fn prepared(&self, cluster: &str, key: &RenderKey) -> Option<&PreparedSpec> {
        match self.jobs.get(cluster).filter(|job| job.key == *key)? {
            RenderJob {
                state: JobState::Prepared(prepared),
                ..
            } => Some(prepared),
            _ => None,
        }
    }

    pub fn has_room(&self, clusters: usize) -> bool {
        self.tasks.len() < FEWEST_JOBS.max(clusters / BATCHES)
    }

    pub fn start(
        &mut self,
        cluster: &str,
        key: RenderKey,
        template: Result<Arc<AddonTemplate>, Problem>,
        target: &RenderTarget,
    ) {
        let Some((facts, _)) = target.facts.clone() else {
            return;
        };
        let (generator, work, own) = (self.generator.clone(), target.work.clone(), key.clone());
        let kind = self.kind;
        let task = async move {
            let preparing = async {
                match (kind, work.as_ref()) {
                    (JobKind::Render, work) => {
                        (generator.prepare(&own.revision, &*template?, &facts, work)).await
                    }
                    (JobKind::Rebuild, Some(work)) => {
                        generator.rebuild(template.as_deref(), &facts, work).await?;
                        Ok(None)
                    }
                    (JobKind::Inline, Some(work)) => generator.inline(&facts.name, work).await,
                    (JobKind::Rebuild | JobKind::Inline, None) => Ok(None),
                }
            };
            let result = async { panic::recover(Box::pin(preparing)).await? }.await;
            (facts.name.clone(), own, result)
        };
        let state = JobState::Running(self.tasks.spawn(task.in_current_span()));
        let before = self.jobs.remove(cluster).inspect(RenderJob::abort);
        let render_error = before
            .filter(|before| before.key.revision == key.revision)
            .and_then(|before| before.render_error);
        self.jobs.insert(
            cluster.to_owned(),
            RenderJob {
                key,
                state,
                render_error,
                wait_digest: target.wait_digest,
            },
        );
    }

    /// Aborts and forgets the jobs of all clusters except `clusters`.
    pub fn keep_only(&mut self, clusters: &HashSet<&str>) {
        self.jobs.retain(|name, job| {
            let keeps = clusters.contains(name.as_str());
            if !keeps {
                job.abort();
            }
            keeps
        });
    }

    /// Records a failed render or a refused write, and schedules a retry.
    pub fn record_failure(&mut self, cluster: &str, error: Problem) {
        if let Some(job) = self.jobs.get_mut(cluster) {
            if job.render_error.as_ref() != Some(&error) {
                match self.kind {
                    JobKind::Render => tracing::warn!(cluster, %error, "cannot generate the work"),
                    JobKind::Rebuild => tracing::warn!(cluster, %error, "cannot rebuild content"),
                    JobKind::Inline => {
                        tracing::warn!(cluster, %error, "cannot put the objects inline")
                    }
                }
            }
            (job.state, job.render_error) = (JobState::Failed, Some(error));
            self.retry_at
                .get_or_insert_with(|| Instant::now() + self.retry.next_delay());
        }
    }

    pub fn retry_now(&mut self) {
        self.retry.reset();
        self.retry_failures();
    }

    fn retry_failures(&mut self) {
        self.retry_at = None;
        for job in self
            .jobs
            .values_mut()
            .filter(|job| matches!(job.state, JobState::Failed))
        {
            job.state = JobState::Due;
        }
    }

    /// Records the results of finished jobs, and marks failed jobs that are due for a retry.
    pub fn collect_finished(&mut self) {
        self.generator.evict_expired();
        while let Some(ended) = self.tasks.try_join_next() {
            self.record_result(ended.ok());
        }
        if self.retry_at.is_some_and(|at| at <= Instant::now()) {
            self.retry_failures();
        }
    }

    /// Waits until there is something for [`Self::collect_finished`].
    pub async fn changed(&mut self) {
        let evict_at = self
            .generator
            .evict_expired()
            .then(|| Instant::now() + EVICT_INTERVAL);
        let wake = self.retry_at.into_iter().chain(evict_at).min();
        tokio::select! {
            Some(ended) = self.tasks.join_next() => self.record_result(ended.ok()),
            () = tokio::time::sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            else => std::future::pending().await,
        }
    }

    fn record_result(&mut self, task: Option<FinishedJob>) {
        let Some((cluster, key, result)) = task else {
            return;
        };
        let Some(job) = self.jobs.get_mut(&cluster).filter(|job| job.key == key) else {
            return;
        };
        match result {
            Ok(prepared) => {
                (job.state, job.render_error) = (
                    prepared.map_or(JobState::UpToDate, |it| JobState::Prepared(Box::new(it))),
                    None,
                )
            }
            Err(error) => self.record_failure(&cluster, error),
        }
    }
}

impl RenderJob {
    fn abort(&self) {
        if let JobState::Running(task) = &self.state {
            task.abort();
        }
    }
}
