//! `pennant pause`, and `pennant resume` in the submodule `resume`.

mod discard_preview;
pub mod resume;
mod subject;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Reason,
    condition::{self, PAUSED},
    pause::{self, Pause},
    text::printable,
};
use serde_json::{Map, json};

use self::subject::{PauseSubject, SubjectArgs};
use crate::{
    client::ClusterClient,
    flags::{Connection, lifetime},
    ops::{
        target::Target,
        wait::{Progress, wait_for},
    },
    output,
};

#[derive(Args)]
pub struct PauseArgs {
    #[command(flatten)]
    pub subject: SubjectArgs,

    /// End the pause after this long, such as 30m, 2h or 1d
    #[arg(long = "for", value_parser = lifetime, value_name = "TIME")]
    pub duration: Option<SignedDuration>,

    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// Stop only the Addon from regenerating the work, so that edits to the work are delivered
    #[arg(long, conflicts_with = "local")]
    pub render_only: bool,
}

pub async fn run(connection: &Connection, args: &PauseArgs) -> Result<()> {
    let client = &args.subject.target.connect(connection).await?;
    // Set every pause before waiting for any, so that an offline agent leaves no work unpaused.
    let mut set = Vec::new();
    for subject in PauseSubject::all(client, &args.subject).await? {
        set.push((annotate(client, &subject, args).await?, subject));
    }
    for (pause, subject) in &set {
        wait_for(args.subject.timeout, async || {
            acknowledged(client, subject, pause).await
        })
        .await?;
        let label = subject.label();
        let end = pause.until.as_deref().unwrap_or("you resume");
        output::print(&match subject {
            _ if args.render_only => format!(
                "Paused the rendering of {label} until {end}. Edits to the ManifestWork are delivered; edits to live objects are still undone."
            ),
            PauseSubject::Addon(_) => {
                format!("Paused {label}. The agents write nothing of it until {end}.")
            }
            _ => format!("Paused {label}. The agent writes nothing until {end}."),
        })?;
    }
    Ok(())
}

async fn annotate(
    client: &ClusterClient,
    subject: &PauseSubject,
    args: &PauseArgs,
) -> Result<Pause> {
    let now = Timestamp::now();
    if let Some(earlier) = subject
        .read(client)
        .await?
        .own
        .filter(|pause| pause.in_force(now))
    {
        ensure!(
            earlier.is_render_only() || !args.render_only,
            "{} is {}; --render-only would let the agent undo its edits, so resume it first",
            subject.label(),
            earlier.describe()
        );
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
        (
            pause::PAUSED,
            json!(if args.render_only { "render" } else { "true" }),
        ),
        (pause::UNTIL, json!(until.map(|end| format!("{end:.0}")))),
        (pause::BY, json!(client.user().await)),
        (pause::REASON, json!(args.reason)),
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
