//! `pennant pause` and `pennant resume`.

mod resume;
mod stake;
mod subject;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use pennant_api::{
    Reason, condition,
    condition::PAUSED,
    pause,
    pause::{Pause, Scope},
    text::printable,
};
use serde_json::{Map, json};

pub use self::resume::resume;
use self::subject::Subject;
use crate::{
    args, hub,
    hub::{Hub, Progress},
    output,
    place::Place,
};

pub async fn pause(hub: &Hub, args: &args::Pause) -> anyhow::Result<()> {
    // All are set before any is waited for, so that an absent agent leaves none out.
    let mut set = Vec::new();
    for subject in Subject::all(hub, &args.subject).await? {
        set.push((annotate(hub, &subject, args).await?, subject));
    }
    for (pause, subject) in &set {
        hub::wait(args.subject.timeout, async || {
            acknowledged(hub, subject, pause).await
        })
        .await?;
        let (label, end) = (
            subject.label(),
            pause.until.as_deref().unwrap_or("you resume"),
        );
        output::print(&match subject {
            _ if args.render_only => format!(
                "Paused the rendering of {label} until {end}. Edits to the ManifestWork are delivered; edits to live objects are still undone."
            ),
            Subject::Addon(_) => {
                format!("Paused {label}. The agents write nothing of it until {end}.")
            }
            _ => format!("Paused {label}. The agent writes nothing until {end}."),
        })?;
    }
    Ok(())
}

async fn annotate(hub: &Hub, subject: &Subject, args: &args::Pause) -> anyhow::Result<Pause> {
    let now = Timestamp::now();
    if let Some(earlier) = subject
        .read(hub)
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
        (pause::BY, json!(hub.user().await)),
        (pause::REASON, json!(args.reason)),
        (pause::SINCE, json!(now)),
    ];
    let stored = subject
        .annotate(
            hub,
            Map::from_iter(annotations.map(|(name, value)| (name.to_owned(), value))),
        )
        .await?;
    stored.context("the API server did not keep the annotation")
}

async fn acknowledged(hub: &Hub, subject: &Subject, ours: &Pause) -> anyhow::Result<Progress<()>> {
    let standing = subject.read(hub).await?;
    if standing.own.as_ref() != Some(ours) {
        bail!("the pause has been lifted or replaced meanwhile; do not edit yet");
    }
    if ours.is_render_only() {
        // Any pause stops the rendering.
        let paused = condition::find(&standing.conditions, PAUSED);
        return Ok(
            match paused.filter(|paused| {
                paused.reason == Reason::RenderOnly || paused.status != false.into()
            }) {
                Some(_) => Progress::Done(()),
                None => Progress::Waiting(
                    "the pause is set, but the hub has not acknowledged it; is it running?"
                        .to_owned(),
                ),
            },
        );
    }
    if standing.acknowledged.contains(ours) {
        return Ok(Progress::Done(()));
    }
    let unheard: Vec<Place> = match subject {
        Subject::Addon(_) => {
            let works = subject.works(hub).await?.into_iter();
            works
                .filter(|(_, work)| !work.status.pauses.contains(ours))
                .map(|(place, _)| place)
                .collect()
        }
        Subject::Cluster(cluster) => vec![Place::Cluster(cluster.clone())],
        Subject::Work(place, _) => vec![place.clone()],
    };
    match (
        subject::all_offline(hub, &unheard, subject.name()).await,
        subject,
    ) {
        (Some(offline), Subject::Work(Place::Local, _)) => {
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

/// For a pause that bears on the work `name`.
pub fn how_to_lift(pause: &Pause, place: &Place, name: &str) -> String {
    let (flag, on_hub) = (place.flag(), pause.scope.is_on_hub());
    let arguments = match pause.scope {
        _ if on_hub && *place == Place::Local => return "only the hub can lift it".to_owned(),
        Scope::ManagedCluster => flag,
        Scope::Addon => format!("{name} --all-clusters"),
        scope if scope == place.scope() => format!("{name} {flag}"),
        _ => format!("{name} {flag} --also-local"),
    };
    format!("`pennant resume {arguments}` lifts it")
}
