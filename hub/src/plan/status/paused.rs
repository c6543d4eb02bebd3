//! The `Paused` condition of a work, a cluster or an Addon.

use pennant_api::{
    Reason,
    condition::{Condition, ConditionStatus, PAUSED},
    pause::{self, Pause},
};

pub fn paused_condition(
    acknowledged: &[Pause],
    in_force: &[&Pause],
    resuming: bool,
    deleting: bool,
) -> Condition {
    let reported = pause::condition(acknowledged);
    let (render, stopping): (Vec<&Pause>, Vec<&Pause>) =
        in_force.iter().partition(|pause| pause.is_render_only());
    if deleting {
        Condition::new(PAUSED, false, Reason::Deleting, "")
    } else if reported.status == ConditionStatus::True {
        reported
    } else if !stopping.is_empty() {
        let message = format!(
            "not yet acknowledged by the agent: {}",
            pause::describe_all(stopping)
        );
        Condition::new(
            PAUSED,
            ConditionStatus::Unknown,
            Reason::Unacknowledged,
            message,
        )
    } else if resuming {
        Condition::new(
            PAUSED,
            false,
            Reason::Resuming,
            "the agent has yet to act on the resume",
        )
    } else if !render.is_empty() {
        let message = format!(
            "the agent still writes; only rendering is {}",
            pause::describe_all(render)
        );
        Condition::new(PAUSED, false, Reason::RenderOnly, message)
    } else {
        reported
    }
}
