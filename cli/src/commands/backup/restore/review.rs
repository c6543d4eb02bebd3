//! `pennant restore --resume-unchanged`: resumes the clusters whose diffs are all empty.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::StreamExt;
use jiff::SignedDuration;
use kube::{ResourceExt, core::SelectorExt};
use pennant_api::{
    addon::Addon,
    cluster::ManagedCluster,
    condition::{self, STALLED},
    pause::{self, Pause, Scope},
    text::{count, first_of},
};
use pennant_manifest::path::in_metadata;
use pennant_render::layers;
use pennant_runtime::{
    client::{self, Meta, Request},
    paths,
};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};

use super::{REQUESTS_AT_ONCE, progress::RestoreProgress};
use crate::{
    client::{ClusterClient, Work},
    commands::backup::note_list,
    ops::{
        diff, restore_pause,
        target::Target,
        wait::{Progress, wait_for},
    },
    output,
};

/// Why a cluster stays paused. Clusters with the same reason share a line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum StillPaused {
    Differs(String),
    /// This Addon selects the cluster, which has no work of that name yet.
    WouldGain(String),
    Unreadable(String),
    NoAnswer,
    /// The cluster may have joined since the backup, so its restored works may be out of date.
    NotEnrolled,
    PausedBefore,
}

impl StillPaused {
    fn describe(&self, clusters: &[String]) -> String {
        let all = first_of(clusters);
        let one = clusters.first().map_or("", String::as_str);
        match self {
            Self::Differs(name) => {
                format!("{all}: {name} differs; read `pennant diff {name} --cluster {one}`")
            }
            Self::WouldGain(name) => format!(
                "{all}: would get the Addon {name}; read `pennant render {name} --cluster {one}`"
            ),
            Self::Unreadable(cause) => format!("{all}: {cause}"),
            Self::NoAnswer => format!("{all}: its agent has not answered"),
            Self::NotEnrolled => format!("{all}: has no enrolled key, so its agent needs a token"),
            Self::PausedBefore => format!(
                "{all}: was paused before the backup; read `pennant pauses --cluster {one}`"
            ),
        }
    }
}

struct Review<'a> {
    hub: &'a ClusterClient,
    addons: Vec<Addon>,
    diffs: Semaphore,
}

pub async fn resume_unchanged(hub: &ClusterClient, timeout: SignedDuration) -> Result<()> {
    ensure!(
        RestoreProgress::read(hub).await?.is_none(),
        "the restore has not finished; run `pennant restore FILE` again first"
    );
    let started = Instant::now();
    let clusters = wait_for(SignedDuration::MAX, async || {
        let clusters = restored(hub).await?;
        let awaited = (clusters.iter()).filter(|(cluster, pause)| {
            !cluster.spec.enrolled_keys.is_empty() && !has_answered(cluster, pause)
        });
        Ok(match awaited.count() {
            n if n > 0 && started.elapsed() < timeout.unsigned_abs() => {
                Progress::Waiting(format!("waiting for {}", count(n, "agent")))
            }
            _ => Progress::Done(clusters),
        })
    })
    .await?;
    if clusters.is_empty() {
        return output::print("No cluster is paused by a restore.");
    }

    let review = Review {
        hub,
        addons: hub.list(Request::get(paths::ADDONS)).await?,
        diffs: Semaphore::new(REQUESTS_AT_ONCE),
    };
    let mut outcomes = futures::stream::iter(&clusters)
        .map(async |(cluster, pause)| {
            let reasons = review.resume(cluster, pause).await;
            let failed = |error| vec![StillPaused::Unreadable(format!("{error:#}"))];
            (cluster.name_any(), reasons.unwrap_or_else(failed))
        })
        .buffered(REQUESTS_AT_ONCE);
    let (mut resumed, mut held) = (0, BTreeMap::<StillPaused, Vec<String>>::new());
    while let Some((cluster, reasons)) = outcomes.next().await {
        resumed += usize::from(reasons.is_empty());
        for reason in reasons {
            held.entry(reason).or_default().push(cluster.clone());
        }
    }
    output::print(&format!(
        "Resumed {} on which nothing differs.",
        count(resumed, "cluster")
    ))?;
    let lines: Vec<String> = held
        .iter()
        .map(|(reason, on)| reason.describe(on))
        .collect();
    note_list("Still paused:", &lines);
    ensure!(
        held.is_empty(),
        "{} not resumed; deploy what is missing and run this again, or accept a diff with `pennant resume --cluster CLUSTER`",
        count(clusters.len() - resumed, "cluster")
    );
    Ok(())
}

/// Returns the clusters that still have the pause that a restore set.
async fn restored(hub: &ClusterClient) -> Result<Vec<(ManagedCluster, Pause)>> {
    let all = hub.clusters().await?;
    let with_pause = |cluster: ManagedCluster| {
        let pause = Pause::read(Scope::ManagedCluster, cluster.metadata.annotations.as_ref());
        Some((cluster, pause.filter(restore_pause::came_from_a_restore)?))
    };
    Ok(all.into_iter().filter_map(with_pause).collect())
}

/// Until the agent acknowledges the pause, it would diff against the lost hub's bundles.
fn has_answered(cluster: &ManagedCluster, pause: &Pause) -> bool {
    (cluster.status.as_ref())
        .is_some_and(|status| status.pauses.contains(pause) && status.is_connected())
}

fn selects(addon: &Addon, cluster: &ManagedCluster) -> bool {
    let selector =
        (addon.spec.cluster_selector.as_ref()).and_then(|it| layers::selector(it, "").ok());
    addon.metadata.deletion_timestamp.is_none()
        && selector.is_some_and(|selector| selector.matches(cluster.labels()))
        && layers::choose(&addon.spec.addon_template, cluster.labels())
            .is_ok_and(|choice| choice.is_some())
}

impl Review<'_> {
    /// Resumes the cluster, or returns the reasons not to.
    async fn resume(&self, cluster: &ManagedCluster, pause: &Pause) -> Result<Vec<StillPaused>> {
        if !pause.is_from_restore() {
            return Ok(vec![StillPaused::PausedBefore]);
        }
        if cluster.spec.enrolled_keys.is_empty() {
            return Ok(vec![StillPaused::NotEnrolled]);
        }
        if !has_answered(cluster, pause) {
            return Ok(vec![StillPaused::NoAnswer]);
        }
        let target = Target::Cluster(cluster.name_any());
        let works = target.works(self.hub).await?;
        let compared =
            futures::future::join_all(works.iter().map(|work| self.compare(&target, work))).await;
        let gained = (self.addons.iter().filter(|addon| selects(addon, cluster)))
            .map(ResourceExt::name_any)
            .filter(|name| works.iter().all(|work| work.name() != name));
        let reasons: Vec<StillPaused> = compared
            .into_iter()
            .flatten()
            .chain(gained.map(StillPaused::WouldGain))
            .collect();
        if reasons.is_empty() {
            self.lift(cluster).await?;
        }
        Ok(reasons)
    }

    async fn compare(&self, target: &Target, work: &Work) -> Option<StillPaused> {
        let _permit = self.diffs.acquire().await;
        let name = work.name().to_owned();
        let is_stalled = condition::find_true(&work.status.conditions, STALLED).is_some();
        match diff::fetch(self.hub, target, work).await {
            Err(error) => Some(StillPaused::Unreadable(format!(
                "cannot compare {name}: {error:#}"
            ))),
            // A note, or a bundle that the agent cannot read yet, may hide changes.
            Ok(diff) => (!diff.is_empty()
                || !diff.errors.is_empty()
                || !diff.notes.is_empty()
                || (diff.no_bundle.is_some() && is_stalled))
                .then_some(StillPaused::Differs(name)),
        }
    }

    /// Lifts the restore's pause. Fails if someone has replaced that pause meanwhile.
    async fn lift(&self, cluster: &ManagedCluster) -> Result<()> {
        let at = |name: &str| in_metadata("annotations", name);
        let tests = [pause::BY, pause::REASON, pause::SINCE]
            .map(|name| json!({"op": "test", "path": at(name), "value": cluster.annotations().get(name)}));
        let removals = pause::ANNOTATIONS.map(|name| client::assign(&at(name), Value::Null));
        let operations = tests.into_iter().chain(removals.concat());
        let patch = Request::json_patch(paths::cluster_path(&cluster.name_any()), operations);
        self.hub.send::<Meta>(patch.metadata()).await.map(drop)
    }
}
