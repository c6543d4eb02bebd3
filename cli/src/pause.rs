//! `pennant pause` and `pennant resume`.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use jiff::Timestamp;
use pennant_common::{
    api::{
        self,
        condition::{self, Condition, PAUSED},
    },
    client::{Call, Meta},
    pause::{self, Pause, Scope},
    text::printable,
};
use serde_json::{Map, Value, json};

use crate::{
    args::{self, Subject},
    hub::{self, Hub, Progress, Work},
    output,
};

/// A subject's own pause, and what its status says.
struct Standing {
    own: Option<Pause>,
    acknowledged: Vec<Pause>,
    conditions: Vec<Condition>,
}

impl Subject {
    fn scope(&self) -> Scope {
        if self.name.is_some() {
            Scope::ManifestWork
        } else {
            Scope::ManagedCluster
        }
    }

    fn label(&self) -> String {
        match &self.name {
            Some(name) => format!("{name} on {}", self.cluster),
            None => format!("the cluster {}", self.cluster),
        }
    }

    async fn read(&self, hub: &Hub) -> anyhow::Result<Standing> {
        let (metadata, acknowledged, conditions) = match &self.name {
            Some(name) => {
                let work = hub.work(&self.cluster, name).await?;
                (work.metadata, work.status.pauses, work.status.conditions)
            }
            None => {
                let cluster = hub.cluster(&self.cluster).await?;
                let status = cluster.status.unwrap_or_default();
                (cluster.metadata, status.pauses, status.conditions)
            }
        };
        if metadata.deletion_timestamp.is_some() {
            bail!("{} is being deleted, which no pause stops", self.label());
        }
        Ok(Standing {
            own: Pause::read(self.scope(), metadata.annotations.as_ref()),
            acknowledged,
            conditions,
        })
    }

    async fn annotate(
        &self,
        hub: &Hub,
        annotations: Map<String, Value>,
    ) -> anyhow::Result<Option<BTreeMap<String, String>>> {
        let path = match &self.name {
            Some(name) => api::work_path(&self.cluster, name),
            None => api::cluster_path(&self.cluster),
        };
        let patch = Call::merge_patch(path, &json!({"metadata": {"annotations": annotations}}));
        Ok(hub
            .send::<Meta>(patch.metadata())
            .await?
            .metadata
            .annotations)
    }
}

pub async fn pause(hub: &Hub, args: &args::Pause) -> anyhow::Result<()> {
    let (subject, now) = (&args.subject, Timestamp::now());
    if let Some(earlier) = subject
        .read(hub)
        .await?
        .own
        .filter(|pause| pause.in_force(now))
    {
        output::note(&format!(
            "Replacing an earlier pause: {}",
            printable(&earlier.describe())
        ));
    }
    let until = args
        .duration
        .map(|time| now.checked_add(time))
        .transpose()?;
    let annotations = [
        (pause::PAUSED, json!("true")),
        (pause::UNTIL, json!(until.map(|end| format!("{end:.0}")))),
        (pause::BY, json!(user(hub).await)),
        (pause::REASON, json!(args.reason)),
        (pause::SINCE, json!(now)),
    ];
    let stored = subject
        .annotate(
            hub,
            annotations
                .map(|(name, value)| (name.to_owned(), value))
                .into_iter()
                .collect(),
        )
        .await?;
    let ours = Pause::read(subject.scope(), stored.as_ref())
        .context("the API server did not keep the annotation")?;

    hub::wait(subject.timeout, async || {
        let standing = subject.read(hub).await?;
        if standing.own.as_ref() != Some(&ours) {
            bail!("the pause has been lifted or replaced meanwhile; do not edit yet");
        }
        if standing.acknowledged.contains(&ours) {
            return Ok(Progress::Done(()));
        }
        if hub.is_offline(&subject.cluster).await {
            bail!(
                "the pause is set, but the agent of {} is offline and may still undo edits; to pause it from that \
                 cluster, run `kubectl annotate appliedwork {} {}=true` there",
                subject.cluster,
                subject.name.as_deref().unwrap_or("--all"),
                pause::PAUSED
            );
        }
        Ok(Progress::Waiting("the pause is set, but the agent has not acknowledged it; do not edit yet".to_owned()))
    })
    .await?;
    let end = until.map_or_else(|| "you resume".to_owned(), |end| format!("{end:.0}"));
    output::print(&format!(
        "Paused {}. The agent writes nothing until {end}.",
        subject.label()
    ))
}

/// Who the API server says we are.
async fn user(hub: &Hub) -> Option<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer: Value = hub
        .send(Call::create(
            "/apis/authentication.k8s.io/v1/selfsubjectreviews",
            &review,
        ))
        .await
        .ok()?;
    answer["status"]["userInfo"]["username"]
        .as_str()
        .map(str::to_owned)
}

pub async fn resume(hub: &Hub, subject: &Subject) -> anyhow::Result<()> {
    let before = subject.read(hub).await?;
    subject.annotate(hub, pause::lifted()).await?;
    let scope = subject.scope();
    let is_pending = |acknowledged: &[Pause], conditions: &[Condition]| {
        acknowledged.iter().any(|pause| pause.scope == scope)
            || condition::find(conditions, PAUSED)
                .is_some_and(|paused| paused.reason == pause::RESUMING)
    };
    let others = hub::wait(subject.timeout, async || {
        let standing = subject.read(hub).await?;
        if standing.own.is_some() {
            bail!("{} has been paused again meanwhile", subject.label());
        }
        let mut pending = is_pending(&standing.acknowledged, &standing.conditions);
        let mut others: Vec<String> = standing.acknowledged.iter().map(Pause::describe).collect();
        if subject.name.is_none() {
            let works: Vec<Work> = hub
                .client
                .list(Call::get(api::works_path(&subject.cluster)))
                .await
                .map_err(|e| hub.explain(e))?;
            for (name, status) in works
                .into_iter()
                .filter_map(|work| Some((work.metadata.name?, work.status)))
            {
                pending |= is_pending(&status.pauses, &status.conditions);
                others.extend(
                    status
                        .pauses
                        .iter()
                        .map(|pause| format!("{name}: {}", pause.describe())),
                );
            }
        }
        if pending && hub.is_offline(&subject.cluster).await {
            bail!(
                "the pause is lifted, but the agent of {} is offline; it resumes when it is back",
                subject.cluster
            );
        }
        Ok(match pending {
            true => Progress::Waiting(
                "the pause is lifted, but the agent has yet to act on that".to_owned(),
            ),
            false => Progress::Done(others),
        })
    })
    .await?;

    output::print(&match (before.own, others.is_empty()) {
        (Some(_), true) => format!("Resumed {}.", subject.label()),
        (Some(_), false) => format!("Lifted the pause on {}.", subject.label()),
        (None, _) => format!("There is no pause on {} itself.", subject.label()),
    })?;
    others
        .iter()
        .try_for_each(|other| output::print(&format!("Still in force: {}", printable(other))))
}
