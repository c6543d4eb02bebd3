//! Decides the next step of an upgrade. It does no I/O.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A failed trial stays for this long, so that people can read its log, and is then tried again.
const RETRY: SignedDuration = SignedDuration::from_mins(10);
/// A trial has to stay connected for this long before it changes the Deployment.
const STEADY: SignedDuration = SignedDuration::from_secs(5);
/// A trial that has the Lease and no hub gives the Lease back after this long.
const UNCONNECTED: SignedDuration = SignedDuration::from_secs(45);

pub struct Wanted {
    pub image: String,
    pub deadline: SignedDuration,
    /// The work that applied the AgentUpgrade is paused.
    pub is_paused: bool,
}

pub struct Deployment {
    pub image: String,
    pub is_rolled_out: bool,
    /// A trial has set the image, and has yet to see it roll out.
    pub promotion: Option<Promotion>,
}

/// The Deployment has this in an annotation, so that whichever agent is left can undo the change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Promotion {
    pub image: String,
    pub previous: String,
    pub deadline: Timestamp,
}

#[derive(Default)]
pub struct Trial {
    pub image: String,
    pub deadline: SignedDuration,
    pub age: SignedDuration,
    /// Why the pod has ended, if it has.
    pub ended: Option<String>,
    /// The trial's process, once it has reached the hub.
    pub announced: Option<String>,
    pub was_given_the_lease: bool,
    /// The trial has ended by its own choice, as for a pause.
    pub has_withdrawn: bool,
    pub is_deleting: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Nothing is asked for, or the agent runs the image already.
    Done,
    Wait(&'static str),
    Fail(String),
    StartTrial,
    DeleteTrial,
    /// Hands the Lease to this process.
    HandOver(String),
    Promote(Promotion),
    /// Takes the promotion off the Deployment, which is to have this image.
    Settle(String),
    /// The trial ends, and leaves the Lease to the Deployment's pod.
    EndTrial,
    GiveUp(&'static str),
}

pub const ROLLING_OUT: &str = "the agent's Deployment is rolling out";

/// Both agents finish or undo a promotion before anything else.
fn of_promotion(deployment: &Deployment, now: Timestamp) -> Option<Step> {
    let promotion = deployment.promotion.as_ref()?;
    Some(
        if deployment.is_rolled_out || deployment.image != promotion.image {
            Step::Settle(deployment.image.clone())
        } else if now >= promotion.deadline {
            Step::Settle(promotion.previous.clone())
        } else {
            Step::Wait(ROLLING_OUT)
        },
    )
}

/// The step of an agent that runs in the Deployment, and has the Lease.
pub fn of_agent(
    wanted: Option<&Wanted>,
    deployment: &Deployment,
    trial: Option<&Trial>,
    now: Timestamp,
) -> Step {
    if let Some(step) = of_promotion(deployment, now) {
        return step;
    }
    let Some(trial) = trial else {
        return match wanted {
            None => Step::Done,
            Some(_) if !deployment.is_rolled_out => Step::Wait(ROLLING_OUT),
            Some(wanted) if wanted.image == deployment.image => Step::Done,
            Some(wanted) if wanted.is_paused => Step::Wait("the upgrade is paused"),
            Some(_) => Step::StartTrial,
        };
    };
    let is_overdue = trial.age >= trial.deadline;
    let wanted = wanted.filter(|it| (&it.image, it.deadline) == (&trial.image, trial.deadline));
    let failure = match &trial.ended {
        Some(why) => Some(why.clone()),
        None if trial.was_given_the_lease => Some("it stopped after it had taken over".to_owned()),
        None => is_overdue.then(|| format!("it did not connect within {:#}", trial.deadline)),
    };
    match (wanted, failure, &trial.announced) {
        _ if trial.is_deleting => Step::Wait("the last trial's pod is being deleted"),
        _ if deployment.image == trial.image || trial.has_withdrawn => Step::DeleteTrial,
        (None, ..) => Step::DeleteTrial,
        (Some(wanted), Some(_), _) if trial.age >= trial.deadline + RETRY && !wanted.is_paused => {
            Step::DeleteTrial
        }
        (_, Some(why), _) => Step::Fail(why),
        (Some(wanted), ..) if wanted.is_paused => Step::DeleteTrial,
        (.., Some(process)) => Step::HandOver(process.clone()),
        (.., None) => Step::Wait("the new agent has yet to reach the hub"),
    }
}

/// How long the trial's stream to the hub has been in its present state.
#[derive(Clone, Copy)]
pub enum Link {
    Connected(SignedDuration),
    Disconnected(SignedDuration),
}

/// The step of the trial, once it has the Lease.
pub fn of_trial(
    wanted: Option<&Wanted>,
    deployment: &Deployment,
    trial: &Trial,
    link: Link,
    now: Timestamp,
) -> Step {
    if let Some(step) = of_promotion(deployment, now) {
        return step;
    }
    let is_wanted = wanted.is_some_and(|it| it.image == trial.image);
    let is_paused = wanted.is_some_and(|it| it.is_paused);
    match link {
        _ if !is_wanted || deployment.image == trial.image => Step::EndTrial,
        _ if trial.age >= trial.deadline => Step::GiveUp("its deadline has passed"),
        Link::Disconnected(time) if time >= UNCONNECTED => {
            Step::GiveUp("it cannot connect to the hub")
        }
        Link::Connected(time) if time >= STEADY && is_paused => Step::EndTrial,
        Link::Connected(time) if time >= STEADY => Step::Promote(Promotion {
            image: trial.image.clone(),
            previous: deployment.image.clone(),
            deadline: now + (trial.deadline - trial.age),
        }),
        Link::Connected(_) | Link::Disconnected(_) => {
            Step::Wait("the new agent has taken over, and is being watched")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word of `facts` changes an upgrade from `old` to `new` whose trial has just begun.
    fn step(facts: &str) -> String {
        let has = |fact| facts.split(' ').any(|it| it == fact);
        let (minutes, now) = (SignedDuration::from_mins, Timestamp::UNIX_EPOCH);
        let wanted = (!has("unwanted")).then(|| Wanted {
            image: if has("newer") { "newer" } else { "new" }.into(),
            deadline: minutes(5),
            is_paused: has("paused"),
        });
        let deployment = Deployment {
            image: if has("promoted") || has("upgraded") {
                "new"
            } else {
                "old"
            }
            .into(),
            is_rolled_out: !has("rolling"),
            promotion: (has("promoted") || has("replaced")).then(|| Promotion {
                image: "new".into(),
                previous: "older".into(),
                deadline: now + minutes((!has("overdue")).into()),
            }),
        };
        let trial = Trial {
            image: "new".into(),
            deadline: minutes(5),
            age: minutes(5 * i64::from(has("overdue")) + 15 * i64::from(has("stale"))),
            ended: has("ended").then(|| "it exited".into()),
            announced: has("announced").then(|| "process".into()),
            was_given_the_lease: has("given"),
            has_withdrawn: has("withdrawn"),
            is_deleting: false,
        };
        let link = match (has("connected"), minutes(has("long").into())) {
            (true, time) => Link::Connected(time),
            (false, time) => Link::Disconnected(time),
        };
        let step = match has("trial") {
            true => of_trial(wanted.as_ref(), &deployment, &trial, link, now),
            false => of_agent(
                wanted.as_ref(),
                &deployment,
                Some(&trial).filter(|_| !has("none")),
                now,
            ),
        };
        format!("{step:?}")
    }

    #[test]
    fn the_deployment_gets_only_an_image_that_has_worked_and_goes_back_if_it_cannot_run_it() {
        for (facts, wanted) in [
            ("none", "StartTrial"),
            ("none paused", "Wait"),
            ("none rolling", "Wait"),
            ("none upgraded", "Done"),
            ("none promoted rolling overdue", "Settle(\"older"),
            ("none replaced rolling overdue", "Settle(\"old\""),
            ("ended upgraded rolling overdue", "DeleteTrial"),
            ("given withdrawn", "DeleteTrial"),
            ("none unwanted", "Done"),
            ("", "Wait"),
            ("announced", "HandOver"),
            ("announced paused", "DeleteTrial"),
            ("announced overdue", "Fail(\"it did not connect within 5m"),
            ("announced given", "Fail"),
            ("ended", "Fail"),
            ("ended stale", "DeleteTrial"),
            ("ended stale paused", "Fail"),
            ("ended newer", "DeleteTrial"),
            ("unwanted", "DeleteTrial"),
            ("given promoted", "Settle(\"new"),
            ("given promoted rolling", "Wait"),
            ("given promoted rolling overdue unwanted", "Settle(\"older"),
            ("trial", "Wait"),
            ("trial long", "GiveUp"),
            ("trial connected", "Wait"),
            ("trial connected long", "Promote"),
            ("trial connected long overdue", "GiveUp"),
            ("trial connected long unwanted", "EndTrial"),
            ("trial paused", "Wait"),
            ("trial connected long paused", "EndTrial"),
            ("trial promoted rolling", "Wait"),
            ("trial promoted rolling overdue", "Settle(\"older"),
            ("trial upgraded", "EndTrial"),
        ] {
            assert!(step(facts).starts_with(wanted), "{facts}: {}", step(facts));
        }
    }
}
