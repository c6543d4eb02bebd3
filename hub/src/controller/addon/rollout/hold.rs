//! Every reason to hold a rollout, and the one function that decides between them.
//!
//! To add one, add a variant to [`Hold`], a rule to [`decide`] and a
//! row to the test. The compiler then points to `summary`, which words it for the Addon's status.

use std::cmp::Ordering;

use jiff::{SignedDuration, Timestamp};

use super::{history::History, input::PlanInput};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    /// The revision has failed, and waits for a retry or a fix.
    Halted,
    /// More clusters have failed, or cannot be rendered, than `maxFailures` allows.
    TooManyFailures,
    /// The cluster's stage has not begun.
    EarlierStage,
    /// The stage has `approval: true`, and nobody has approved this revision.
    Approval,
    /// The stage waits, since clusters whose removal is held may be selected again.
    RemovalsHeld,
    /// The stage has none of the Addon's clusters.
    EmptyStage,
    /// Some of the stage's clusters are queued or updating.
    StageInProgress,
    /// Each Ready cluster of the stage has a patch that hides the change.
    Masked,
    /// No cluster of the stage is Ready, as when all are paused or offline.
    NoneReady,
    Soaking {
        until: Timestamp,
    },
}

impl Hold {
    /// Returns when the hold ends by itself. The Addon is reconciled again then.
    pub fn ends(self) -> Option<Timestamp> {
        match self {
            Self::Soaking { until } => Some(until),
            _ => None,
        }
    }
}

/// A step forward that can be held. Rollbacks, repairs and removals are never held here.
#[derive(Clone, Copy)]
pub enum Step {
    /// Gives the latest revision to a cluster of `stage`. `current` is `None` once all passed.
    Update {
        stage: usize,
        current: Option<usize>,
        /// The current stage has yet to be approved.
        needs_approval: bool,
    },
    /// Goes on to the next stage, or completes the rollout.
    PassStage(StageProgress),
}

#[derive(Clone, Copy)]
pub struct StageProgress {
    pub is_last: bool,
    pub soak: SignedDuration,
    /// Someone has asked to pass the stage with `pennant rollout promote`.
    pub is_promoted: bool,
    pub needs_approval: bool,
    pub is_empty: bool,
    pub is_busy: bool,
    pub has_masked: bool,
    /// When the last of the stage's Ready clusters became Ready. Masked clusters do not count.
    pub ready_since: Option<Timestamp>,
}

/// Returns what holds `step`, or `None` if it may go ahead. The first rule that applies decides.
pub fn decide(
    step: Step,
    input: &PlanInput<'_>,
    history: &History,
    too_many_failures: bool,
) -> Option<Hold> {
    if history.halt.is_some() {
        return Some(Hold::Halted);
    }
    match step {
        Step::Update { .. } if too_many_failures && input.is_rolling(history) => {
            Some(Hold::TooManyFailures)
        }
        Step::Update {
            stage,
            current,
            needs_approval,
        } => match stage.cmp(&current?) {
            Ordering::Greater => Some(Hold::EarlierStage),
            Ordering::Equal => needs_approval.then_some(Hold::Approval),
            Ordering::Less => None,
        },
        Step::PassStage(stage) => match stage.ready_since {
            _ if stage.is_last && history.removals.holds_any() => Some(Hold::RemovalsHeld),
            _ if stage.needs_approval => Some(Hold::Approval),
            _ if stage.is_promoted => None,
            _ if stage.is_empty => Some(Hold::EmptyStage),
            _ if stage.is_busy => Some(Hold::StageInProgress),
            None if stage.has_masked => Some(Hold::Masked),
            None => Some(Hold::NoneReady),
            Some(_) if too_many_failures => Some(Hold::TooManyFailures),
            Some(_) if stage.soak.is_zero() || history.proven => None,
            Some(since) => {
                let until = input.end_of(since, stage.soak);
                (input.now < until).then_some(Hold::Soaking { until })
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::addon::rollout::policy::Policy;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Decides at second 100. Each word of `facts` changes a rollout that is going well, in which a
    /// stage with a soak of a minute has been Ready since second 0.
    fn decision(facts: &str) -> Option<Hold> {
        let has = |fact| facts.split(' ').any(|it| it == fact);
        let spec = json!({"rollout": (!has("all-at-once")).then_some(json!({}))});
        let input = PlanInput {
            policy: &Policy::read(&serde_json::from_value(spec).unwrap()).unwrap(),
            now: at(100),
            leading_since: at(if has("new-leader") { 90 } else { 0 }),
            promote: "",
            approve: "",
            approve_stage: "",
            ignore_windows: "",
            deleting: false,
        };
        let mut history = History::of(&["g1", if has("complete") { "g2" } else { "new" }]);
        history.halt = has("halted").then(String::new);
        history.proven = has("proven");
        if has("removals") {
            history.removals = serde_json::from_value(json!({"held": ["edge-1"]})).unwrap();
        }
        let step = match has("update") {
            true => Step::Update {
                stage: usize::from(has("later")),
                current: (!has("complete")).then_some(0),
                needs_approval: false,
            },
            false => Step::PassStage(StageProgress {
                is_last: has("last"),
                soak: SignedDuration::from_secs(if has("no-soak") { 0 } else { 60 }),
                is_promoted: has("promoted"),
                needs_approval: false,
                is_empty: has("empty"),
                is_busy: has("busy"),
                has_masked: has("masked"),
                ready_since: (!has("unready")).then(|| at(if has("fresh") { 50 } else { 0 })),
            }),
        };
        decide(step, &input, &history, has("failures"))
    }

    #[test]
    fn the_first_rule_that_applies_decides() {
        let soaking = |second| Some(Hold::Soaking { until: at(second) });
        for (facts, expected) in [
            ("update", None),
            ("update removals", None),
            ("update later", Some(Hold::EarlierStage)),
            ("update later complete", None),
            ("update halted failures", Some(Hold::Halted)),
            ("update failures later", Some(Hold::TooManyFailures)),
            ("update failures complete", None),
            ("update failures all-at-once", None),
            ("pass", None),
            ("pass halted promoted", Some(Hold::Halted)),
            ("pass removals", None),
            ("pass removals last", Some(Hold::RemovalsHeld)),
            ("pass promoted empty unready failures", None),
            ("pass empty unready failures", Some(Hold::EmptyStage)),
            ("pass busy masked unready", Some(Hold::StageInProgress)),
            ("pass masked unready failures", Some(Hold::Masked)),
            ("pass masked", None),
            ("pass unready", Some(Hold::NoneReady)),
            ("pass failures fresh", Some(Hold::TooManyFailures)),
            ("pass fresh", soaking(110)),
            ("pass fresh proven", None),
            ("pass new-leader", soaking(120)),
            ("pass new-leader no-soak", None),
        ] {
            assert_eq!(decision(facts), expected, "{facts}");
        }
    }
}
