//! Resolves one Addon's template again and again, in a task of its own, so that a slow server holds
//! up no rollout.

use std::{sync::Arc, time::Duration};

use pennant_api::{Problem, Reason, addon::AddonTemplate};
use pennant_runtime::{backoff::Backoff, log_once::LogOnce, panic};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::resolve::{Resolution, Resolver};

#[derive(Clone, Debug, PartialEq)]
pub enum SourceState {
    Fetching,
    Failed(Problem),
    Resolved(Arc<Resolution>),
}

pub struct SourcePoller {
    pub template: AddonTemplate,
    state: watch::Receiver<SourceState>,
    /// Every send starts a poll.
    approval: watch::Sender<String>,
    _task: AbortOnDropHandle<()>,
}

impl SourcePoller {
    /// `wake` is notified whenever the state changes.
    pub fn start(
        resolver: Resolver,
        template: AddonTemplate,
        approval: &str,
        wake: Arc<Notify>,
    ) -> Self {
        let (sender, state) = watch::channel(SourceState::Fetching);
        let (approval, approvals) = watch::channel(approval.to_owned());
        let polling = poll(resolver, template.clone(), sender, wake, approvals);
        Self {
            template,
            state,
            approval,
            _task: AbortOnDropHandle::new(tokio::spawn(polling.in_current_span())),
        }
    }

    pub fn state(&self) -> SourceState {
        self.state.borrow().clone()
    }

    /// Resolves the template now, as after an approval or a change of shared values.
    pub fn refresh(&self, approval: &str) {
        self.approval.send_replace(approval.to_owned());
    }
}

async fn poll(
    mut resolver: Resolver,
    template: AddonTemplate,
    state: watch::Sender<SourceState>,
    wake: Arc<Notify>,
    mut approvals: watch::Receiver<String>,
) {
    let mut retry = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));
    let mut log_once = LogOnce::default();
    loop {
        let approval = approvals.borrow_and_update().clone();
        let outcome = async { panic::recover(resolver.resolve(&template, &approval)).await? }.await;
        let retry_at = outcome
            .is_err()
            .then(|| Instant::now() + retry.next_delay());
        let next = match outcome {
            Ok(resolution) => {
                retry.reset();
                log_once.reset();
                Some(SourceState::Resolved(Arc::new(resolution)))
            }
            Err(error) => {
                if log_once.should_log(&error.message) {
                    tracing::warn!(%error, "cannot resolve the Addon's source");
                }
                // A blip of the hub's own API server says nothing about the source.
                (error.reason != Reason::HubUnavailable).then_some(SourceState::Failed(error))
            }
        };
        if let Some(next) = next.filter(|next| *next != *state.borrow()) {
            state.send_replace(next);
            wake.notify_one();
        }
        let woken = match resolver.next_poll.into_iter().chain(retry_at).min() {
            Some(time) => {
                (tokio::time::timeout_at(time, approvals.changed()).await).unwrap_or(Ok(()))
            }
            None => approvals.changed().await,
        };
        if woken.is_err() {
            return;
        }
    }
}
