//! Which works have their lost content rebuilt apart from the rollout, and how a failure is worded.

use pennant_api::{Problem, text};

use super::{
    history::{REBUILD_WARNING, WARNING_BYTES},
    plan::TargetAction,
};

/// Whether the lost content of a work at `revision` needs a job of its own. A render of that same
/// revision rebuilds the content, unless it fails. A render of another one may wait for long.
pub fn needs_rebuild(revision: &str, action: Option<&TargetAction>, render_fails: bool) -> bool {
    match action {
        Some(TargetAction::Revision(planned)) => planned != revision || render_fails,
        Some(TargetAction::Empty | TargetAction::Delete) => false,
        None => true,
    }
}

pub fn warning(cluster: &str, error: &Problem) -> String {
    let yet = if error.is_waiting() { " yet" } else { "" };
    let warning = format!("{REBUILD_WARNING} {cluster}{yet}: {error}");
    text::clip_error(&warning, WARNING_BYTES)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use pennant_api::{Reason, addon::AddonStatus};

    use super::*;
    use crate::controller::addon::rollout::History;

    #[test]
    fn lost_content_is_rebuilt_unless_a_render_does_that_or_the_work_goes() {
        let revision = |name: &str| Some(TargetAction::Revision(name.into()));
        for (action, render_fails, expected) in [
            (None, false, true),
            (revision("new"), false, true),
            (revision("own"), true, true),
            (revision("own"), false, false),
            (Some(TargetAction::Empty), false, false),
            (Some(TargetAction::Delete), false, false),
        ] {
            let needs = needs_rebuild("own", action.as_ref(), render_fails);
            assert_eq!(needs, expected, "{action:?} {render_fails}");
        }
    }

    #[test]
    fn a_history_that_comes_from_the_status_keeps_only_the_revisions_warnings() {
        let lost = warning("west", &Problem::clipped(Reason::AwaitingAgent, "why"));
        assert_eq!(lost, "cannot rebuild the stored content of west yet: why");
        let status = AddonStatus {
            warnings: vec![lost, "other".into()],
            ..AddonStatus::default()
        };
        let history = History::from_status(&status, Timestamp::UNIX_EPOCH);
        assert_eq!(history.warnings, ["other"]);
    }
}
