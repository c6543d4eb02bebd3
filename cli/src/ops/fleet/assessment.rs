//! Works out the one state that every screen shows for a work on a cluster. It does no I/O.

use std::sync::Arc;

use pennant_api::{Problem, Reason, addon::ClusterProblem, version::AppliedVersion};
use serde::Serialize;

use super::{
    hub::HubState,
    manual_changes::ManualChange,
    next,
    rows::{AddonRow, ClusterRow, Connectivity, WorkRow, WorkState},
};

pub const WAITING_ITS_TURN: &str = "WaitingItsTurn";
const WAITING: &str = "Waiting";

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    /// The cluster's name, which is empty with `--local`.
    pub cluster: String,
    pub name: String,
    pub state: WorkState,
    pub reason: String,
    pub note: String,
    /// These two hold whatever the state is, since a failure comes before both.
    pub paused: bool,
    pub offline: bool,
    /// The cluster's stage, if an Addon of this name selects it.
    pub stage: Option<String>,
    /// The commands to run next.
    pub next: Vec<String>,
    /// Why the cluster has failed the Addon's latest revision, or lacks it.
    #[serde(skip)]
    pub rollout: Option<Problem>,
    /// `None` if the Addon has yet to make the work.
    #[serde(flatten)]
    pub work: Option<Arc<WorkRow>>,
}

impl Assessment {
    pub fn applied(&self) -> Option<&AppliedVersion> {
        self.work.as_ref()?.applied.as_ref()
    }
}

/// The rows that bear on one name on one cluster. Any of them may be absent or unreadable.
pub struct Subject<'a> {
    pub cluster: Option<&'a ClusterRow>,
    pub addon: Option<&'a AddonRow>,
    pub work: Option<Arc<WorkRow>>,
}

type Verdict = (WorkState, String, String);

fn verdict(state: WorkState, problem: &Problem) -> Verdict {
    (state, problem.reason.to_string(), problem.message.clone())
}

impl Subject<'_> {
    pub fn assess(self, cluster: &str, name: &str, hub: &HubState) -> Assessment {
        let rollout = self.rollout_problem();
        let (mut state, reason, mut note) = self.verdict(rollout.as_ref());
        // An acknowledged pause holds without a hub, and a failure has not been seen to end.
        if hub.is_stale() && state > WorkState::Paused && state < WorkState::NotJoined {
            (state, note) = (WorkState::Unknown, format!("{state} when last known"));
        }
        let mut assessment = Assessment {
            cluster: cluster.to_owned(),
            name: name.to_owned(),
            state,
            reason,
            note,
            paused: self.is_paused(),
            offline: self.connectivity() != Connectivity::Connected,
            stage: self.stage().map(str::to_owned),
            next: Vec::new(),
            rollout,
            work: self.work.clone(),
        };
        assessment.next = next::for_work(&self.situation(&assessment));
        assessment
    }

    fn situation<'s>(&'s self, assessment: &'s Assessment) -> next::Situation<'s> {
        next::Situation {
            cluster: &assessment.cluster,
            name: &assessment.name,
            state: assessment.state,
            reason: &assessment.reason,
            resume: self.pauses().find_map(|it| it.next.as_deref()),
            addon: self.addon,
        }
    }

    fn verdict(&self, rollout: Option<&Problem>) -> Verdict {
        let work = self.work.as_deref();
        let reported = work.map(|it| (it.state, it.reason.clone(), it.note.clone()));
        if let Some(failure) = self.failure(rollout) {
            return failure;
        }
        match (self.connectivity(), reported, rollout) {
            (Connectivity::NotJoined, ..) => {
                let problem = Problem::new(Reason::NotEnrolled, "no agent has connected yet");
                verdict(WorkState::NotJoined, &problem)
            }
            (_, Some(it @ (WorkState::Paused | WorkState::Pausing, ..)), _) => it,
            (Connectivity::Offline, reported, _) => {
                let last = reported.map(|(state, ..)| format!("; it was last {state}"));
                let note = format!("{}{}", self.offline_note(), last.unwrap_or_default());
                (WorkState::Offline, Reason::AgentOffline.to_string(), note)
            }
            (_, None | Some((WorkState::Ready, ..)), Some(problem)) => {
                let is_held = self.addon.is_some_and(|addon| addon.stalled);
                let state = if is_held {
                    WorkState::Held
                } else {
                    WorkState::Waiting
                };
                verdict(state, problem)
            }
            (_, Some(reported), _) => reported,
            (_, None, None) => (WorkState::NotSelected, String::new(), String::new()),
        }
    }

    /// The hub knows of failures that no work shows, such as a missed deadline or a failed render.
    fn failure(&self, rollout: Option<&Problem>) -> Option<Verdict> {
        let own = self.work.as_ref().and_then(|work| work.failure.as_ref());
        let by_hub = self
            .hub_problem()
            .zip(rollout)
            .and_then(|(listed, problem)| {
                let needs_a_person =
                    matches!(listed.reason, Reason::NameTaken | Reason::NoNamespace);
                match listed.failed {
                    true => Some((WorkState::Stalled, problem)),
                    false => needs_a_person.then_some((WorkState::Blocked, problem)),
                }
            });
        let all = own
            .map(|(state, problem)| (*state, problem))
            .into_iter()
            .chain(by_hub);
        let (state, problem) = all.min_by_key(|(state, _)| *state)?;
        Some(verdict(state, problem))
    }

    fn rollout_problem(&self) -> Option<Problem> {
        let (addon, cluster) = (self.addon?, self.cluster?);
        let revision = addon.revision;
        if let Some(ClusterProblem {
            reason, message, ..
        }) = self.hub_problem()
        {
            let message = match (reason, message.as_str()) {
                (Reason::RemovalHeld, _) => {
                    "it is no longer selected, and its removal is held".to_owned()
                }
                (_, "") => format!("revision {revision}: {reason}"),
                _ => format!("revision {revision}: {message}"),
            };
            return Some(Problem::new(reason.clone(), message));
        }
        let stage = self.stage()?;
        let digest = self.work.as_ref().map(|work| work.revision_digest.as_ref());
        let waiting = |reason: &str, message: String| Problem::new(Reason::parse(reason), message);
        Some(match digest {
            Some(None) => Problem::new(
                Reason::NameTaken,
                format!(
                    "{} has a hand-written work of the Addon's name",
                    cluster.name
                ),
            ),
            _ if addon.unresolved => Problem::new(addon.reason.clone(), &addon.progress),
            Some(Some(digest)) if *digest == addon.revision_digest => return None,
            _ if !addon.has_source_for(&cluster.labels) => {
                Problem::new(Reason::NoSource, "the Addon has no source for this cluster")
            }
            _ if addon.halted => {
                let applied = self.work.as_ref().and_then(|work| work.applied.as_ref());
                let runs = applied.map(|it| format!("it runs revision {}; ", it.revision));
                let message = format!("{}{}", runs.unwrap_or_default(), addon.progress);
                Problem::new(addon.reason.clone(), message)
            }
            _ if addon.stalled || addon.reason == Reason::AwaitingApproval => {
                Problem::new(addon.reason.clone(), &addon.progress)
            }
            _ if self.is_paused() => {
                waiting(WAITING, format!("revision {revision} waits for the resume"))
            }
            _ if self.connectivity() != Connectivity::Connected => {
                waiting(WAITING, format!("revision {revision} waits for the agent"))
            }
            _ => waiting(
                WAITING_ITS_TURN,
                format!(
                    "{} is in the stage {stage}, and revision {revision} has yet to reach it",
                    cluster.name
                ),
            ),
        })
    }

    fn hub_problem(&self) -> Option<&ClusterProblem> {
        self.addon?.problem_of(&self.cluster?.name)
    }

    fn stage(&self) -> Option<&str> {
        self.addon?.stage_of(&self.cluster?.labels)
    }

    fn connectivity(&self) -> Connectivity {
        match (self.cluster, &self.work) {
            (None, _) => Connectivity::Connected,
            (Some(cluster), Some(work)) => cluster.connectivity(Some(&work.instance)),
            // The instance that will run the work is not known, so any will do.
            (Some(cluster), None) if cluster.connected => Connectivity::Connected,
            (Some(cluster), None) => cluster.connectivity(None),
        }
    }

    fn offline_note(&self) -> String {
        let instance = self.work.as_ref().and_then(|work| work.instance.label());
        match instance.filter(|_| self.cluster.is_some_and(|it| it.connected)) {
            Some(instance) => format!("the instance {instance} is offline"),
            None => "the agent is offline".to_owned(),
        }
    }

    fn pauses(&self) -> impl Iterator<Item = &ManualChange> {
        let is_generated = (self.work.as_ref()).is_none_or(|work| work.revision_digest.is_some());
        let own = self.work.iter().flat_map(|it| &it.manual_changes);
        let cluster = self.cluster.into_iter().flat_map(|it| &it.manual_changes);
        let addon = self.addon.filter(|_| is_generated).into_iter();
        let all = own
            .chain(cluster)
            .chain(addon.flat_map(|it| &it.manual_changes));
        all.filter(|it| it.pauses_whole_work())
    }

    fn is_paused(&self) -> bool {
        let is_reported = self
            .work
            .as_ref()
            .is_some_and(|it| it.state == WorkState::Paused);
        is_reported || self.pauses().next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::ops::fleet::fixtures::{addon, cluster, fleet, work};

    /// Assesses `dns` on `edge-1`, after these merge patches to a healthy cluster, Addon and work.
    fn state(hub: HubState, [of_cluster, of_addon, of_work]: [Value; 3]) -> String {
        let works = Vec::from_iter((of_work != "absent").then(|| work("edge-1", "dns", of_work)));
        let mut fleet = fleet(
            &[cluster("edge-1", of_cluster)],
            &[addon("dns", of_addon)],
            &works,
        );
        fleet.hub = hub;
        let [it] = &fleet.assess_all()[..] else {
            panic!()
        };
        format!("{} {} {}", it.state, it.reason, it.next.join(", "))
    }

    fn conditions(all: &[(&str, &str, &str)]) -> Value {
        let each = all.iter().map(
            |(kind, status, reason)| json!({"type": kind, "status": status, "reason": reason}),
        );
        json!({"status": {"conditions": Vec::from_iter(each)}})
    }

    #[test]
    fn nothing_is_greener_than_it_is_known_to_be() {
        let same = || json!({});
        let listed = |failed, reason| json!({"status": {"problems": [{"failed": failed, "reason": reason, "clusters": ["edge-1"]}]}});
        let newer = |outcome| json!({"status": {"revisions": [{"number": 2, "digest": "new", "created": "", "source": "", "outcome": outcome}]}});
        let mut rolled_back = conditions(&[
            ("Ready", "False", "RolledBack"),
            ("Stalled", "True", "RolledBack"),
        ]);
        json_patch::merge(&mut rolled_back, &newer("Failed"));
        let offline = conditions(&[("Connected", "False", "AgentOffline")]);
        let mut never = offline.clone();
        never["status"]["agentVersion"] = Value::Null;
        let dead_instance = json!({"status": {"instances": [{"name": "b", "connected": false}]}});
        let on_b = json!({"metadata": {"labels": {"pennant.dev/instance": "b"}}, "status": {"instance": "b"}});
        let starting = conditions(&[("Ready", "False", "Progressing")]);
        let paused_and = |kind, status, reason| {
            conditions(&[("Paused", "True", "Paused"), (kind, status, reason)])
        };
        for (rows, wanted) in [
            ([same(), same(), same()], "Ready"),
            (
                [offline.clone(), same(), same()],
                "Offline AgentOffline pennant doctor",
            ),
            (
                [never, same(), json!("absent")],
                "NotJoined NotEnrolled pennant cluster join",
            ),
            ([dead_instance.clone(), same(), on_b], "Offline"),
            ([dead_instance, same(), same()], "Ready"),
            (
                [same(), listed(true, "DeadlineExceeded"), starting.clone()],
                "Stalled DeadlineExceeded pennant why",
            ),
            (
                [same(), listed(true, "RenderFailed"), json!("absent")],
                "Stalled RenderFailed",
            ),
            (
                [same(), listed(false, "NameTaken"), same()],
                "Blocked NameTaken",
            ),
            ([same(), listed(false, "NotReady"), starting], "Reconciling"),
            ([same(), newer("Rolling"), same()], "Waiting WaitingItsTurn"),
            (
                [same(), rolled_back, same()],
                "Held RolledBack pennant rollout undo dns",
            ),
            (
                [same(), same(), paused_and("Ready", "True", "Ready")],
                "Paused",
            ),
            (
                [same(), same(), paused_and("Ready", "False", "PodsFailing")],
                "Failing PodsFailing",
            ),
            (
                [offline, same(), paused_and("Stalled", "True", "Refused")],
                "Stalled Refused",
            ),
        ] {
            let found = state(HubState::Running, rows.clone());
            assert!(found.starts_with(wanted), "{wanted}: {found}");
            let stale = state(HubState::Stopped { as_of: None }, rows);
            let is_green = ["Ready", "Reconciling", "Waiting", "Held"]
                .iter()
                .any(|it| wanted.starts_with(it));
            assert!(
                stale.starts_with(if is_green { "Unknown" } else { wanted }),
                "{wanted}: {stale}"
            );
        }
    }
}
