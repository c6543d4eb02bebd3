//! The Events that a change of status stands for. Pure.

use pennant_api::{
    Reason,
    addon::{AddonStatus, Revision, RolloutOutcome},
    cluster::ClusterStatus,
    condition::{self, STALLED},
    pause::{Pause, Scope},
    text,
};

use super::Event;

/// How many clusters a message names.
const NAMED: usize = 5;

pub fn of_addon(before: &AddonStatus, after: &AddonStatus) -> Vec<Event> {
    let mut all = Vec::new();
    let stall = condition::find_true(&after.conditions, STALLED);
    if let Some(latest) = after.revisions.last() {
        let number = latest.number;
        let known = before.revisions.last().filter(|it| it.number == number);
        let outcome = known.map(|it| it.outcome);
        if known.is_none() {
            all.push(Event::normal("NewRevision", describe(latest)));
        }
        for it in latest
            .approvals
            .iter()
            .skip(known.map_or(0, |it| it.approvals.len()))
        {
            let message = format!(
                "{} approved the stage {} of revision {number}",
                it.by, it.stage
            );
            all.push(Event::normal("Approved", message));
        }
        match (outcome, latest.outcome) {
            (Some(old), new) if old == new => {}
            (_, RolloutOutcome::Good) => all.push(Event::normal(
                "RolledOut",
                format!("revision {number} is rolled out"),
            )),
            (_, RolloutOutcome::Failed) => {
                let halted = || format!("revision {number} is halted");
                let message = stall.map_or_else(halted, |it| it.message.clone());
                all.push(Event::warning("Halted", message));
            }
            (Some(RolloutOutcome::Failed), _) => all.push(Event::normal(
                "Retried",
                format!("revision {number} is tried again"),
            )),
            _ => {}
        }
        let is_staged = after.stages.len() > 1 && !after.stage.is_empty();
        if is_staged
            && (outcome != Some(latest.outcome) || before.stage != after.stage)
            && latest.outcome == RolloutOutcome::Rolling
        {
            let message = format!("revision {number} is in the stage {}", after.stage);
            all.push(Event::normal("StageStarted", message));
        }
    }
    let was = condition::find_true(&before.conditions, STALLED).map(|it| &it.reason);
    let is_new_hold = after.held_removals.is_some() && after.held_removals != before.held_removals;
    if let Some(stall) = stall.filter(|it| it.reason != Reason::Halted)
        && (was != Some(&stall.reason) || is_new_hold)
    {
        all.push(Event::warning(stall.reason.as_str(), &stall.message));
    }
    all.extend(of_pauses(&before.pauses, &after.pauses, |_| true));
    all
}

fn describe(revision: &Revision) -> String {
    let details = [&revision.changed, &revision.cause].map(|it| match it.is_empty() {
        true => String::new(),
        false => format!("; {it}"),
    });
    format!(
        "revision {}: {}{}",
        revision.number,
        revision.source,
        details.concat()
    )
}

/// `clusters` have just lost the Addon.
pub fn of_removals(clusters: &[&str]) -> Option<Event> {
    let named = clusters[..clusters.len().min(NAMED)].join(", ");
    let message = match clusters.len() {
        0 => return None,
        1..=NAMED => format!("removed from {named}"),
        all => format!(
            "removed from {named} and {}",
            text::count(all - NAMED, "other")
        ),
    };
    Some(Event::normal("Removed", message))
}

pub fn of_cluster(before: &ClusterStatus, after: &ClusterStatus) -> Vec<Event> {
    let connections = after.instances.iter().filter_map(|entry| {
        let was_connected = before.instance(&entry.name).is_some_and(|it| it.connected);
        let agent = match entry.name.label() {
            Some(name) => format!("the instance {name}"),
            None => "the agent".to_owned(),
        };
        match (was_connected, entry.connected) {
            (true, false) => Some(Event::warning(
                "Offline",
                format!("{agent} has gone offline"),
            )),
            (false, true) => Some(Event::normal("Connected", format!("{agent} has connected"))),
            _ => None,
        }
    });
    (connections.chain(of_pauses(&before.pauses, &after.pauses, |_| true))).collect()
}

/// Leaves out the pauses of the work's cluster and Addon, which have one Event for all their works.
pub fn of_work(before: &[Pause], after: &[Pause]) -> Vec<Event> {
    of_pauses(before, after, |pause| {
        !matches!(pause.scope, Scope::Addon | Scope::ManagedCluster)
    })
}

fn of_pauses(before: &[Pause], after: &[Pause], counts: impl Fn(&&Pause) -> bool) -> Vec<Event> {
    let is_replaced = |old: &Pause| {
        (after.iter()).any(|new| (new.scope, &new.object) == (old.scope, &old.object))
    };
    let lifted = (before
        .iter()
        .filter(&counts)
        .filter(|old| !is_replaced(old)))
    .map(|old| Event::normal("Resumed", format!("it is no longer {}", old.describe())));
    let set = (after
        .iter()
        .filter(&counts)
        .filter(|new| !before.contains(new)))
    .map(|new| Event::normal("Paused", new.describe()));
    lifted.chain(set).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::fixtures::pause;

    fn addon(number: i64, outcome: &str, stage: &str, stall: &str) -> AddonStatus {
        let revision = json!({"number": number, "digest": "", "created": "", "source": "template", "outcome": outcome});
        let stalled = if stall.is_empty() { "False" } else { "True" };
        let stages: [Value; 2] = ["canary", "rest"].map(|name| json!({"name": name}));
        let condition = json!({"type": "Stalled", "status": stalled, "reason": stall});
        let status = json!({"revisions": [revision], "stage": stage, "stages": stages, "conditions": [condition]});
        serde_json::from_value(status).unwrap()
    }

    fn reasons(events: Vec<Event>) -> String {
        Vec::from_iter(events.into_iter().map(|it| it.reason)).join(" ")
    }

    #[test]
    fn each_step_of_a_rollout_is_told_once() {
        let mut before = AddonStatus::default();
        for (after, wanted) in [
            (addon(1, "Good", "", ""), "NewRevision RolledOut"),
            (
                addon(2, "Rolling", "canary", ""),
                "NewRevision StageStarted",
            ),
            (addon(2, "Rolling", "rest", ""), "StageStarted"),
            (addon(2, "Failed", "rest", "Halted"), "Halted"),
            (addon(2, "Failed", "rest", "RolledBack"), "RolledBack"),
            (addon(2, "Rolling", "canary", ""), "Retried StageStarted"),
            (
                addon(2, "Failed", "canary", "RolledBack"),
                "Halted RolledBack",
            ),
            (
                addon(3, "Good", "", "RemovalHeld"),
                "NewRevision RolledOut RemovalHeld",
            ),
        ] {
            assert_eq!(reasons(of_addon(&before, &after)), wanted);
            assert_eq!(of_addon(&after, &after), []);
            before = after;
        }
    }

    #[test]
    fn a_work_tells_only_of_its_own_pauses_and_an_extension_is_no_resume() {
        let [own, longer] = ["true", "yes"].map(|it| [pause(Scope::ManifestWork, it)]);
        assert_eq!(reasons(of_work(&[], &own)), "Paused");
        assert_eq!(reasons(of_work(&own, &longer)), "Paused");
        assert_eq!(reasons(of_work(&own, &[])), "Resumed");
        assert_eq!(of_work(&[], &[pause(Scope::Addon, "true")]), []);
    }
}
