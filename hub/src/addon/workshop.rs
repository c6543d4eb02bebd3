//! The renders of one Addon that are running, done or failed. They run beside its loop, so that a
//! slow one holds up no pause and no status.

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
    generate::{Generator, Prepared},
    member::Site,
    release::ReleaseState,
};

const JOBS_AT_ONCE: usize = 64;
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

/// All that can make a work wrong. While it stands, the last result does.
#[derive(Clone, PartialEq)]
pub struct Ticket {
    pub revision: String,
    pub facts: Digest,
    /// Counts the changes to the cluster's values Secrets.
    pub secrets: u64,
    /// Counts the deletions of stored content.
    pub losses: u64,
    /// A digest of the work's stamp and spec, where its release stands, and whether it lacks content.
    pub work: Option<(Digest, Option<ReleaseState>, bool)>,
}

enum State {
    Running(AbortHandle),
    /// The work needs no write.
    Right,
    Prepared(Box<Prepared>),
    /// It is tried again, and its fault stands until that ends.
    Due,
    Failed,
}

struct Bench {
    ticket: Ticket,
    state: State,
    fault: Option<Problem>,
    /// The site's, when the job started.
    readiness: u64,
}

type Job = (String, Ticket, Result<Option<Prepared>, Problem>);

pub struct Workshop {
    generator: Arc<Generator>,
    benches: HashMap<String, Bench>,
    jobs: JoinSet<Job>,
    retry: Backoff,
    retry_at: Option<Instant>,
}

impl Workshop {
    pub fn new(generator: Generator) -> Self {
        Self {
            generator: Arc::new(generator),
            benches: HashMap::new(),
            jobs: JoinSet::new(),
            retry: Backoff::new(Duration::from_secs(1), Duration::from_secs(90)),
            retry_at: None,
        }
    }

    /// Why this revision cannot be rendered or written for the cluster.
    pub fn fault(&self, cluster: &str, revision: &str) -> Option<Problem> {
        let bench = self
            .benches
            .get(cluster)
            .filter(|bench| bench.ticket.revision == revision)?;
        bench
            .fault
            .clone()
            .filter(|fault| fault.reason != Reason::HubUnavailable)
    }

    /// What the cluster's running job has been waiting for.
    pub fn notice(&self, cluster: &str) -> Option<String> {
        self.generator.notice(cluster)
    }

    /// Spares a job that had to wait the rest of its delay, once its wait may be over.
    pub fn retry_if_ready(&mut self, cluster: &str, site: &Site) {
        if let Some(bench) = self.benches.get_mut(cluster)
            && matches!(bench.state, State::Failed)
            && bench.fault.as_ref().is_some_and(Problem::is_waiting)
            && bench.readiness != site.readiness
        {
            bench.state = State::Due;
        }
    }

    /// Whether [`Self::start`] has anything to do for this ticket.
    pub fn lacks(&self, cluster: &str, ticket: &Ticket) -> bool {
        self.benches
            .get(cluster)
            .is_none_or(|bench| bench.ticket != *ticket || matches!(bench.state, State::Due))
    }

    pub fn is_right(&self, cluster: &str, ticket: &Ticket) -> bool {
        self.benches
            .get(cluster)
            .is_some_and(|bench| bench.ticket == *ticket && matches!(bench.state, State::Right))
    }

    pub fn prepared(&self, cluster: &str, ticket: &Ticket) -> Option<&Prepared> {
        match self
            .benches
            .get(cluster)
            .filter(|bench| bench.ticket == *ticket)?
        {
            Bench {
                state: State::Prepared(prepared),
                ..
            } => Some(prepared),
            _ => None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.jobs.len() < JOBS_AT_ONCE
    }

    pub fn start(
        &mut self,
        cluster: &str,
        ticket: Ticket,
        recipe: Result<Arc<AddonTemplate>, Problem>,
        site: &Site,
    ) {
        let Some((facts, _)) = site.facts.clone() else {
            return;
        };
        let (generator, work, own) = (self.generator.clone(), site.work.clone(), ticket.clone());
        let job = async move {
            let preparing = async {
                generator
                    .prepare(&own.revision, &*recipe?, &facts, work.as_ref())
                    .await
            };
            let result = async { panic::recover(preparing).await? }.await;
            (facts.name.clone(), own, result)
        };
        let state = State::Running(self.jobs.spawn(job.in_current_span()));
        let before = self.benches.remove(cluster).inspect(Bench::abort);
        let fault = before
            .filter(|before| before.ticket.revision == ticket.revision)
            .and_then(|before| before.fault);
        self.benches.insert(
            cluster.to_owned(),
            Bench {
                ticket,
                state,
                fault,
                readiness: site.readiness,
            },
        );
    }

    /// Forgets every other cluster.
    pub fn keep_only(&mut self, clusters: &HashSet<&str>) {
        self.benches.retain(|name, bench| {
            let keeps = clusters.contains(name.as_str());
            if !keeps {
                bench.abort();
            }
            keeps
        });
    }

    /// The API server has refused what was prepared.
    pub fn refused(&mut self, cluster: &str, error: Problem) {
        if let Some(bench) = self.benches.get_mut(cluster) {
            if bench.fault.as_ref() != Some(&error) {
                tracing::warn!(cluster, %error, "cannot generate the work");
            }
            (bench.state, bench.fault) = (State::Failed, Some(error));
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
        for bench in self
            .benches
            .values_mut()
            .filter(|bench| matches!(bench.state, State::Failed))
        {
            bench.state = State::Due;
        }
    }

    /// Takes in the jobs that have ended.
    pub fn collect(&mut self) {
        self.generator.tidy();
        while let Some(ended) = self.jobs.try_join_next() {
            self.take(ended.ok());
        }
        if self.retry_at.is_some_and(|at| at <= Instant::now()) {
            self.retry_failures();
        }
    }

    /// Waits until there is something for [`Self::collect`].
    pub async fn changed(&mut self) {
        let tidy_at = self
            .generator
            .tidy()
            .then(|| Instant::now() + TIDY_INTERVAL);
        let wake = self.retry_at.into_iter().chain(tidy_at).min();
        tokio::select! {
            Some(ended) = self.jobs.join_next() => self.take(ended.ok()),
            () = tokio::time::sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            else => std::future::pending().await,
        }
    }

    fn take(&mut self, job: Option<Job>) {
        let Some((cluster, ticket, result)) = job else {
            return;
        };
        let Some(bench) = self
            .benches
            .get_mut(&cluster)
            .filter(|bench| bench.ticket == ticket)
        else {
            return;
        };
        match result {
            Ok(prepared) => {
                (bench.state, bench.fault) = (
                    prepared.map_or(State::Right, |it| State::Prepared(Box::new(it))),
                    None,
                )
            }
            Err(error) => self.refused(&cluster, error),
        }
    }
}

impl Bench {
    fn abort(&self) {
        if let State::Running(job) = &self.state {
            job.abort();
        }
    }
}
