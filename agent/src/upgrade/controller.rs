//! Carries an upgrade's steps out, and reports on them in the AgentUpgrade's status.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, runtime::watcher::Config};
use pennant_api::{
    Reason,
    agent_upgrade::{AgentUpgrade, AgentUpgradeStatus},
    condition::{self, Condition, READY, STALLED},
    text,
};
use pennant_runtime::{
    client::{self, Request, name_selector},
    paths,
    watch::{self, Change},
};
use serde_json::Value;
use tokio::sync::watch::{Receiver, channel};

use super::{
    decide::{self, Link, Promotion, Step, Wanted},
    objects,
    trial::{MANAGER, annotate, disown},
};
use crate::{
    cluster::writer::{OwnObject, Writer},
    labels,
    registry::WorkRegistry,
};

const DEADLINE: SignedDuration = SignedDuration::from_mins(5);
/// How often the Deployment and the trial are read: during an upgrade, and after a failure.
const POLL: Duration = Duration::from_secs(1);
const SLOW_POLL: Duration = Duration::from_secs(15);

/// Why this process has to give the Lease up.
pub enum Exit {
    /// It hands the Lease to this process, and stands by.
    HandOver(String),
    TrialDone,
    TrialFailed(&'static str),
}

/// What the AgentUpgrade's status is to say.
enum Report {
    Ready,
    Upgrading(String),
    Failed(String),
}

pub struct Controller {
    writer: Arc<Writer>,
    registry: Arc<WorkRegistry>,
    is_trial: bool,
    /// Whether the agent was connected when last seen, its count of connections, and since when.
    link: ((bool, u64), Timestamp),
    /// The kubelet forgets why it could not start a pod once it has ended the pod.
    last_problem: Option<String>,
}

impl Controller {
    pub fn new(writer: Arc<Writer>, registry: Arc<WorkRegistry>, is_trial: bool) -> Self {
        Self {
            writer,
            registry,
            is_trial,
            link: ((false, 0), Timestamp::now()),
            last_problem: None,
        }
    }

    /// Runs while this process has the Lease. With no upgrade under way, it makes no request.
    pub async fn run(mut self) -> Exit {
        let (sender, receiver) = channel(None);
        let api = Api::<AgentUpgrade>::all(self.writer.client.kube());
        let config = Config::default().fields(&name_selector(&self.writer.instance.to_string()));
        let mut listed = None;
        let watching = watch::run("AgentUpgrades", api, config, move |change| match change {
            Change::Init => listed = Some(None),
            Change::Present(object) if let Some(found) = &mut listed => *found = Some(object),
            Change::InitDone => drop(sender.send_replace(listed.take().flatten())),
            Change::Present(object) => drop(sender.send_replace(Some(object))),
            Change::Deleted(_) => drop(sender.send_replace(None)),
            Change::Broken { .. } => {}
        });
        let watching = async {
            watching.await;
            std::future::pending().await
        };
        tokio::select! {
            exit = self.follow(receiver) => exit,
            never = watching => never,
        }
    }

    async fn follow(&mut self, mut upgrades: Receiver<Option<AgentUpgrade>>) -> Exit {
        let (mut poll, mut was_asked) = (Duration::MAX, self.is_trial);
        loop {
            drop(tokio::time::timeout(poll, upgrades.changed()).await);
            let upgrade = upgrades.borrow_and_update().clone();
            was_asked |= upgrade.is_some();
            if !was_asked {
                continue;
            }
            let report = match self.step(upgrade.as_ref()).await {
                Ok(Ok(report)) => report,
                Ok(Err(exit)) => return exit,
                Err(error) if error.downcast_ref().is_some_and(is_passing) => {
                    poll = POLL;
                    continue;
                }
                Err(error) => Report::Failed(format!("{error:#}")),
            };
            poll = match &report {
                Report::Ready => Duration::MAX,
                Report::Upgrading(_) => POLL,
                Report::Failed(_) => SLOW_POLL,
            };
            if let Some(upgrade) = &upgrade
                && self.write_status(upgrade, report).await.is_err()
            {
                poll = poll.min(SLOW_POLL);
            }
        }
    }

    async fn step(&mut self, upgrade: Option<&AgentUpgrade>) -> Result<Result<Report, Exit>> {
        let writer = self.writer.clone();
        let (client, namespace, instance) = (&writer.client, &writer.namespace, &writer.instance);
        let (path, trial_path) = (
            objects::deployment_path(namespace, instance),
            objects::trial_path(namespace, instance),
        );
        // In this order, a trial that has just been promoted is never seen beside the old image.
        let pod: Option<Pod> = client.find(Request::get(&trial_path)).await?;
        let Some(live) = client.find::<Value>(Request::get(&path)).await? else {
            let name = instance.agent_name();
            let why = format!("this agent does not run in the Deployment {namespace}/{name}");
            return Ok(Ok(upgrade.map_or(Report::Ready, |_| Report::Failed(why))));
        };
        let (now, wanted) = (Timestamp::now(), upgrade.map(|it| self.wanted(it)));
        let (deployment, trial) = (
            objects::read_deployment(&live),
            pod.as_ref().map(|it| objects::read_trial(it, now)),
        );
        self.last_problem =
            pod.and_then(|it| objects::trial_problem(&it, now).or(self.last_problem.take()));
        let step = match (self.is_trial, &trial) {
            (false, _) => decide::of_agent(wanted.as_ref(), &deployment, trial.as_ref(), now),
            (true, Some(trial)) => {
                decide::of_trial(wanted.as_ref(), &deployment, trial, self.link(now), now)
            }
            (true, None) => Step::EndTrial,
        };
        let problem = self
            .last_problem
            .as_ref()
            .map(|it| format!(": {it}"))
            .unwrap_or_default();
        let doing = match (step, &wanted) {
            (Step::Done, _) | (Step::StartTrial, None) => return Ok(Ok(Report::Ready)),
            (Step::Wait(what), _) => format!("{what}{problem}"),
            (Step::Fail(why), _) => {
                let image = deployment.image;
                let message = format!("the new agent failed, so {image} stays; {why}{problem}");
                return Ok(Ok(Report::Failed(message)));
            }
            (Step::EndTrial, _) => {
                drop(annotate(client, &trial_path, objects::WITHDRAWN, Some("true")).await);
                return Ok(Err(Exit::TrialDone));
            }
            (Step::GiveUp(why), _) => {
                drop(annotate(client, &trial_path, objects::PROBLEM, Some(why)).await);
                return Ok(Err(Exit::TrialFailed(why)));
            }
            (Step::HandOver(process), _) => {
                annotate(client, &trial_path, objects::HANDED_OVER, Some("true")).await?;
                return Ok(Err(Exit::HandOver(process)));
            }
            (Step::StartTrial, Some(wanted)) => {
                tracing::info!(image = wanted.image, "trying a new agent");
                let pod = objects::trial_pod(&live, instance, wanted);
                (writer.write::<Value>(Request::create(objects::pods_path(namespace), &pod)))
                    .await?;
                "the new agent has yet to reach the hub".to_owned()
            }
            (Step::DeleteTrial, _) => {
                writer.delete_own(OwnObject::TrialPod(&trial_path)).await?;
                "the last trial's pod is being deleted".to_owned()
            }
            (Step::Promote(it), _) => self.set_image(&live, &it.image, Some(&it)).await?,
            (Step::Settle(image), _) => self.set_image(&live, &image, None).await?,
        };
        Ok(Ok(Report::Upgrading(doing)))
    }

    async fn set_image(
        &self,
        live: &Value,
        image: &str,
        promotion: Option<&Promotion>,
    ) -> Result<String> {
        tracing::info!(
            image,
            on_trial = promotion.is_some(),
            "setting the image of the agent's Deployment"
        );
        let path = objects::deployment_path(&self.writer.namespace, &self.writer.instance);
        let version = live["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default();
        let patch =
            Request::guarded_patch(&path, version, objects::set_image(live, image, promotion));
        let written = self
            .writer
            .write(patch.query("fieldManager", MANAGER).metadata())
            .await?;
        disown(&self.writer.client, &path, written).await?;
        Ok(decide::ROLLING_OUT.to_owned())
    }

    fn wanted(&self, upgrade: &AgentUpgrade) -> Wanted {
        let deadline = upgrade
            .spec
            .deadline
            .as_deref()
            .and_then(|it| text::duration(it).ok());
        let mut works = upgrade
            .annotations()
            .keys()
            .filter_map(|it| labels::work_of_applied(it));
        Wanted {
            image: upgrade.spec.image.clone(),
            deadline: deadline.unwrap_or(DEADLINE),
            is_paused: works.any(|work| self.registry.may_be_paused(work)),
        }
    }

    fn link(&mut self, now: Timestamp) -> Link {
        let counters = &self.writer.counters;
        let connections = counters.connections.get();
        let state = (connections > counters.disconnections.get(), connections);
        if state != self.link.0 {
            self.link = (state, now);
        }
        match (state.0, now.duration_since(self.link.1)) {
            (true, time) => Link::Connected(time),
            (false, time) => Link::Disconnected(time),
        }
    }

    async fn write_status(&self, upgrade: &AgentUpgrade, report: Report) -> Result<()> {
        let (reason, message) = match report {
            Report::Ready => (
                Reason::Ready,
                format!("the agent runs {}", upgrade.spec.image),
            ),
            Report::Upgrading(message) => (Reason::Upgrading, message),
            Report::Failed(message) => (Reason::UpgradeFailed, message),
        };
        let both = [(READY, Reason::Ready), (STALLED, Reason::UpgradeFailed)];
        let mut status = AgentUpgradeStatus {
            observed_generation: upgrade.metadata.generation.unwrap_or_default(),
            conditions: both
                .map(|(kind, own)| Condition::new(kind, reason == own, reason.clone(), &message))
                .into(),
        };
        let before = upgrade.status.as_ref().map_or(&[][..], |it| &it.conditions);
        let (generation, now) = (status.observed_generation, Timestamp::now());
        condition::set_times_and_generation(&mut status.conditions, before, generation, now);
        if upgrade.status.as_ref() != Some(&status) {
            let path = format!("{}/{}/status", paths::AGENT_UPGRADES, upgrade.name_any());
            let version = upgrade.resource_version().unwrap_or_default();
            (self
                .writer
                .write::<Value>(Request::set(path, &version, "status", &status)))
            .await?;
        }
        Ok(())
    }
}

fn is_passing(error: &client::Error) -> bool {
    error.is_transient() || error.is_conflict() || error.is_not_found()
}
