//! The commands to offer for a failure, a halt or a hold.
//!
//! They are built from states and object names alone. A message may quote a stranger's text, so
//! nothing of one goes into a command that is ready to paste.

use pennant_api::Reason;

use super::rows::{AddonRow, WorkState};
use crate::ops::{offered::aimed, target::Target};

pub struct Situation<'a> {
    pub cluster: &'a str,
    pub name: &'a str,
    pub state: WorkState,
    pub reason: &'a str,
    /// The command that lifts the work's pause, if it has one.
    pub resume: Option<&'a str>,
    pub addon: Option<&'a AddonRow>,
}

pub fn for_work(it: &Situation<'_>) -> Vec<String> {
    let (name, target) = (it.name, Target::named(it.cluster));
    let run = |command: &str| aimed(format!("pennant {command} {name} {}", target.flag()));
    let resume = it.resume.map(str::to_owned);
    match (it.state, Reason::parse(it.reason)) {
        (state, _) if state.is_failure() && target == Target::Local => vec![run("status")],
        (WorkState::Blocked, Reason::NameTaken) => vec![run("status"), run("remove") + " --keep"],
        (WorkState::Blocked, _) => vec![run("why")],
        (
            WorkState::Stalled,
            Reason::RenderFailed | Reason::RenderAborted | Reason::EmptyRender,
        ) => {
            vec![run("why"), run("render")]
        }
        // Someone may be mending it under that pause, and a resume would undo their edits.
        (WorkState::Stalled | WorkState::Failing, _) if resume.is_some() => {
            vec![run("why"), run("diff")]
        }
        (WorkState::Stalled | WorkState::Failing, _) => vec![run("why"), run("debug")],
        (WorkState::Paused | WorkState::Pausing | WorkState::Drifted, _) => {
            [run("diff")].into_iter().chain(resume).collect()
        }
        (WorkState::Offline, _) => for_offline(it.cluster),
        (WorkState::NotJoined, _) => for_unjoined(it.cluster),
        (WorkState::Waiting, Reason::AwaitingWindow) => {
            vec![aimed(format!("pennant rollout promote --now {name}"))]
        }
        (WorkState::Held, _) | (WorkState::Waiting, Reason::AwaitingApproval) => {
            it.addon.map(for_addon).unwrap_or_default()
        }
        (WorkState::Waiting, _) => {
            vec![resume.unwrap_or_else(|| aimed(format!("pennant rollout status {name}")))]
        }
        _ => Vec::new(),
    }
}

/// The manual gives a cluster's context the cluster's name.
pub fn for_offline(cluster: &str) -> Vec<String> {
    vec![aimed(format!("pennant doctor --context {cluster}"))]
}

pub fn for_unjoined(cluster: &str) -> Vec<String> {
    vec![aimed(format!(
        "pennant cluster join {cluster} --context {cluster}"
    ))]
}

pub fn for_addon(addon: &AddonRow) -> Vec<String> {
    let approve = format!("approve --stage {}", addon.stage);
    let steps: &[&str] = match addon.reason {
        Reason::AwaitingApproval => &[&approve],
        Reason::AwaitingWindow => &["status", "promote --now"],
        Reason::RemovalHeld => &["undo", "approve"],
        Reason::Halted | Reason::RolledBack => &["undo", "retry"],
        Reason::EmptyStage | Reason::MaskedByPatch | Reason::Soaking => &["status", "promote"],
        _ if addon.stalled => &["status"],
        _ => &[],
    };
    let rollout = steps
        .iter()
        .map(|step| aimed(format!("pennant rollout {step} {}", addon.name)));
    let resume = addon.manual_changes.iter().filter_map(|it| it.next.clone());
    rollout.chain(resume).collect()
}
