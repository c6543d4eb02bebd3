//! Sets a pause, and waits until the agent has acknowledged it.

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use pennant_api::work::{self, ManifestWork};
use pennant_api::{
    Reason,
    condition::{self, PAUSED},
    pause::{self, Pause},
    text::printable,
};
use pennant_runtime::paths;
use serde_json::{Map, json};

use super::subject::{self, PauseSubject};
use crate::{
    client::ClusterClient,
    ops::{
        target::Target,
        wait::{Progress, wait_for},
    },
    output,
};

const INLINE_TIME: SignedDuration = SignedDuration::from_secs(3);

pub struct PauseOptions<'a> {
    pub duration: Option<SignedDuration>,
    pub reason: Option<&'a str>,
    pub render_only: bool,
}

pub async fn annotate(
    client: &ClusterClient,
    subject: &PauseSubject,
    options: &PauseOptions<'_>,
) -> Result<Pause> {
    let now = Timestamp::now();
    if let Some(earlier) = subject
        .read(client)
        .await?
        .own
        .filter(|pause| pause.in_force(now))
    {
        ensure!(
            earlier.is_render_only() || !options.render_only,
            "{} is {}; --render-only would let the agent undo its edits, so resume it first",
            subject.label(),
            earlier.describe()
        );
        output::note(&format!(
            "Replacing an earlier pause: {}",
            printable(&earlier.describe())
        ));
    }
    let until = options
        .duration
        .map(|time| now.checked_add(time))
        .transpose()?;
    let annotations = [
        (
            pause::PAUSED,
            json!(if options.render_only {
                "render"
            } else {
                "true"
            }),
        ),
        (pause::UNTIL, json!(until.map(|end| format!("{end:.0}")))),
        (pause::BY, json!(client.user().await)),
        (pause::REASON, json!(options.reason)),
        (pause::SINCE, json!(now)),
    ];
    let stored = subject
        .annotate(
            client,
            Map::from_iter(annotations.map(|(name, value)| (name.to_owned(), value))),
        )
        .await?;
    stored.context("the API server did not keep the annotation")
}

pub async fn await_acknowledgement(
    client: &ClusterClient,
    subject: &PauseSubject,
    pause: &Pause,
    timeout: SignedDuration,
) -> Result<()> {
    wait_for(timeout, async || acknowledged(client, subject, pause).await).await
}

/// Gives the hub a moment to put a work's objects inline. It never does if all are large or secret.
pub async fn await_inline(client: &ClusterClient, cluster: &str, name: &str) {
    let inlining = wait_for(INLINE_TIME, async || {
        let work: Option<ManifestWork> = client.find(paths::work_path(cluster, name)).await?;
        let has_only_refs = work.is_some_and(|it| {
            work::is_generated(&it.metadata) && it.spec.workload.manifests.is_none()
        });
        Ok(Progress::done_if(
            !has_only_refs,
            "waiting for the hub to put the objects inline",
        ))
    });
    if inlining.await.is_err() {
        output::note("The work has no object inline, so far or because all are large or secret.");
    }
}

async fn acknowledged(
    client: &ClusterClient,
    subject: &PauseSubject,
    ours: &Pause,
) -> Result<Progress<()>> {
    let state = subject.read(client).await?;
    if state.own.as_ref() != Some(ours) {
        bail!("the pause has been lifted or replaced meanwhile; do not edit yet");
    }
    if ours.is_render_only() {
        // Any kind of pause stops rendering, so a full pause counts too.
        let paused = condition::find(&state.conditions, PAUSED);
        let is_paused =
            paused.is_some_and(|it| it.reason == Reason::RenderOnly || it.status != false.into());
        let what = "the pause is set, but the hub has not acknowledged it; is it running?";
        return Ok(Progress::done_if(is_paused, what));
    }
    if state.acknowledged.contains(ours) {
        return Ok(Progress::Done(()));
    }
    let unacknowledged: Vec<Target> = match subject {
        PauseSubject::Addon(_) => {
            let works = subject.works(client).await?.into_iter();
            works
                .filter(|(_, work)| !work.status.pauses.contains(ours))
                .map(|(target, _)| target)
                .collect()
        }
        PauseSubject::Cluster(cluster) => vec![Target::Cluster(cluster.clone())],
        PauseSubject::Work(target, _) => vec![target.clone()],
    };
    match (
        subject::all_offline(client, &unacknowledged, subject.name()).await,
        subject,
    ) {
        (Some(offline), PauseSubject::Work(Target::Local, _)) => {
            bail!("the pause is set, but {offline}; one that starts will honour it")
        }
        (Some(offline), _) => bail!(
            "the pause is set, but {offline} and may still undo edits; to pause it from that cluster, run `pennant pause {}--local` there",
            subject
                .name()
                .map(|name| format!("{name} "))
                .unwrap_or_default()
        ),
        (None, _) => Ok(Progress::Waiting(
            "the pause is set, but the agent has not acknowledged it; do not edit yet".to_owned(),
        )),
    }
}
