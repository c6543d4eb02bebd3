//! The planner's inputs, other than the clusters and the history.

use jiff::{SignedDuration, Timestamp};
use pennant_api::window::WindowState;

use super::{
    history::History,
    policy::Policy,
    target::{Phase, RolloutTarget},
};

/// How long a new leader distrusts the statuses that it finds. This exceeds an agent's longest
/// reconnect delay.
const GRACE: SignedDuration = SignedDuration::from_secs(30);

pub struct PlanInput<'a> {
    pub policy: &'a Policy,
    pub now: Timestamp,
    /// When this process began to lead, or got its API server back.
    pub leading_since: Timestamp,
    /// The value of `pennant.dev/promote`.
    pub promote: &'a str,
    /// The value of `pennant.dev/approve`.
    pub approve: &'a str,
    /// The value of `pennant.dev/approve-stage`.
    pub approve_stage: &'a str,
    /// The value of `pennant.dev/ignore-windows`.
    pub ignore_windows: &'a str,
    pub deleting: bool,
}

impl PlanInput<'_> {
    /// Whether a gradual rollout is under way.
    pub fn is_rolling(&self, history: &History) -> bool {
        self.policy.is_gradual() && !history.is_complete()
    }

    /// Returns `None` if no window bears on the cluster's next update, as for a first install or a
    /// return to a good revision.
    pub fn window_of(&self, target: &RolloutTarget, history: &History) -> Option<WindowState> {
        let is_ignored = self.ignore_windows.parse() == Ok(history.number());
        let is_update = match target.work().filter(|work| work.phase == Phase::Live) {
            Some(work) => !history.goes_back(&work.revision, history.latest()),
            None => self.policy.upgrades_agents,
        };
        target.window.filter(|_| is_update && !is_ignored)
    }

    /// When a period that began at `since` ends. One that began under another leader ends only
    /// once the agents have had time to report.
    pub fn end_of(&self, since: Timestamp, period: SignedDuration) -> Timestamp {
        let add = |time: Timestamp, by| time.checked_add(by).unwrap_or(Timestamp::MAX);
        let earliest = if since < self.leading_since {
            add(self.leading_since, GRACE.min(self.policy.deadline))
        } else {
            since
        };
        add(since, period).max(earliest)
    }
}
