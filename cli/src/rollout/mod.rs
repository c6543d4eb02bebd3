//! `pennant rollout`.

mod undo;

use std::{collections::BTreeSet, io::IsTerminal, time::Duration};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pennant_api::{
    Reason,
    addon::{Addon, AddonSpec, AddonStatus, LAST_STAGE, Revision, RolloutOutcome},
    condition,
    condition::{ConditionStatus, READY, STALLED},
    names, text,
    text::printable,
};
use pennant_runtime::{
    client,
    client::{Meta, Request},
    paths,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    args::Rollout,
    hub,
    hub::{Hub, Progress},
    output,
};

const POLL: Duration = Duration::from_millis(200);
/// How long the hub gets to act on a request.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);

pub async fn run(hub: &Hub, command: &Rollout) -> anyhow::Result<()> {
    match command {
        Rollout::Status { addon, timeout } => follow(hub, &addon.name, *timeout, false).await,
        Rollout::History(addon) => history(&settled(hub, &addon.name).await?.1),
        Rollout::Undo { addon, to_revision } => undo::undo(hub, &addon.name, *to_revision).await,
        Rollout::Promote(addon) => promote(hub, &addon.name).await,
        Rollout::Retry(addon) => retry(hub, &addon.name).await,
        Rollout::Approve { addon, yes } => approve(hub, &addon.name, *yes).await,
    }
}

/// The Addon's status, if it describes its current generation.
pub fn current(addon: &Addon) -> Option<&AddonStatus> {
    addon
        .status
        .as_ref()
        .filter(|status| Some(status.observed_generation) == addon.metadata.generation)
}

pub fn holding_back(addon: &Addon) -> String {
    let ready = current(addon).and_then(|status| condition::find(&status.conditions, READY));
    ready
        .map_or("waiting for the hub; is it running?", |ready| {
            &ready.message
        })
        .to_owned()
}

pub fn revision(addon: &Addon, number: i64) -> anyhow::Result<&Revision> {
    let mut all = addon.status.iter().flat_map(|status| &status.revisions);
    all.find(|revision| revision.number == number)
        .with_context(|| {
            format!(
                "there is no revision {number}; `pennant rollout history {}` lists them",
                addon.name_any()
            )
        })
}

/// Writes only the fields that differ, so that those of a newer hub stay. `None` if the spec has
/// changed since `addon` was read. The guard is the generation, which status writes do not move.
pub async fn change_spec(
    hub: &Hub,
    addon: &Addon,
    spec: &AddonSpec,
    options: impl Fn(Request) -> Request,
) -> anyhow::Result<Option<Addon>> {
    let (before, after) = (json!(addon.spec), json!(spec));
    let maps = [&before, &after].into_iter().filter_map(Value::as_object);
    let changes = BTreeSet::from_iter(maps.flat_map(|map| map.keys()))
        .into_iter()
        .filter(|field| before[field] != after[field])
        .flat_map(|field| client::assign(&format!("/spec/{field}"), after[field].clone()));
    let (path, generation) = (
        paths::addon_path(&addon.name_any()),
        addon.metadata.generation,
    );
    let guard = json!({"op": "test", "path": "/metadata/generation", "value": generation});
    let call = Request::json_patch(&path, [guard].into_iter().chain(changes));
    let error = match hub.client.send(options(call)).await {
        Ok(changed) => return Ok(Some(changed)),
        Err(error) => error,
    };
    // A failed test has the same code as an invalid spec.
    match hub.find::<Meta>(path).await {
        Ok(now)
            if error.code() == Some(422)
                && now
                    .as_ref()
                    .is_none_or(|it| it.metadata.generation != generation) =>
        {
            Ok(None)
        }
        _ => Err(hub.explain(error)),
    }
}

/// Waits until the status describes the spec.
async fn settled(hub: &Hub, name: &str) -> anyhow::Result<(Addon, AddonStatus)> {
    hub::wait(PATIENCE, async || {
        let addon = hub.addon(name).await?;
        Ok(match current(&addon).cloned() {
            Some(status) => Progress::Done((addon, status)),
            None => Progress::Waiting(holding_back(&addon)),
        })
    })
    .await
}

/// Shows a bar on a terminal, and otherwise a line for each change. `aside` keeps off standard output.
pub async fn follow(
    hub: &Hub,
    name: &str,
    timeout: SignedDuration,
    aside: bool,
) -> anyhow::Result<()> {
    let say = |text: &str| output::say(aside, text);
    let target = if aside || !std::io::stdout().is_terminal() {
        ProgressDrawTarget::hidden()
    } else {
        ProgressDrawTarget::stdout()
    };
    let style =
        ProgressStyle::with_template("[{bar:24}] {pos:>3}% {wide_msg}")?.progress_chars("=> ");
    let bar = ProgressBar::with_draw_target(Some(100), target).with_style(style);
    let (started, mut shown) = (Instant::now(), String::new());
    let addon = loop {
        let addon = hub.addon(name).await?;
        let status = current(&addon);
        let reconciling =
            status.and_then(|status| condition::holds(&status.conditions, condition::RECONCILING));
        if started.elapsed() >= timeout.unsigned_abs()
            || (status.is_some()
                && reconciling.is_none_or(|it| it.reason == Reason::AwaitingClusters))
        {
            break addon;
        }
        let (percent, message) = (
            status.map_or(0, |status| status.counts.percent),
            printable(&holding_back(&addon)),
        );
        let line = format!("{percent:>3}% {message}");
        if !bar.is_hidden() {
            bar.set_position(percent.unsigned_abs());
            bar.set_message(message);
        } else if line != shown && (status.is_some() || started.elapsed() > 10 * POLL) {
            say(&line)?;
            shown = line;
        }
        tokio::time::sleep(POLL).await;
    };
    bar.finish_and_clear();

    let (status, message) = (
        current(&addon).cloned().unwrap_or_default(),
        holding_back(&addon),
    );
    let ready =
        condition::find(&status.conditions, READY).map(|ready| (ready.status, &ready.reason));
    for warning in &status.warnings {
        output::note(&format!("warning: {}", printable(warning)));
    }
    if !status.holdouts.is_empty() {
        let rows = status.holdouts.iter().map(|it| {
            [
                it.cluster.clone(),
                it.reason.to_string(),
                it.message.clone(),
            ]
        });
        say(&output::table(["CLUSTER", "REASON", "MESSAGE"], rows))?;
    }
    match ready {
        Some((ConditionStatus::True, _) | (_, Reason::AwaitingClusters))
            if status.counts.ready == 0 =>
        {
            bail!(
                "no cluster has revision {} of {name}: {message}",
                status.revision
            )
        }
        Some((_, Reason::RemovalHeld | Reason::EmptyStage | Reason::MaskedByPatch)) => {
            bail!("{name} has stalled: {message}")
        }
        Some((ConditionStatus::True, _) | (_, Reason::AwaitingClusters)) => say(&format!(
            "Revision {} of {name} is rolled out: {}",
            status.revision,
            printable(&message)
        )),
        Some((ConditionStatus::Unknown, _)) => bail!("{name} is not rolling out: {message}"),
        Some((_, Reason::Halted | Reason::RolledBack)) => bail!(
            "{message}; fix the spec, or run `pennant rollout undo {name}` or `pennant rollout retry {name}`"
        ),
        _ if condition::holds(&status.conditions, STALLED).is_some() => {
            bail!("{name} has stalled on {message}")
        }
        _ => bail!("gave up after {timeout:#}, and the rollout goes on: {message}"),
    }
}

fn history(status: &AddonStatus) -> anyhow::Result<()> {
    let rows = (status.revisions.iter()).map(|it| {
        [
            it.number.to_string(),
            it.created.clone(),
            format!("{:?}", it.outcome),
            it.source.clone(),
        ]
    });
    output::print(&output::table(
        ["REVISION", "CREATED", "OUTCOME", "SOURCE"],
        rows,
    ))
}

async fn annotate(hub: &Hub, name: &str, annotation: &str, value: &str) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"annotations": {annotation: value}}});
    hub.send::<Meta>(Request::merge_patch(paths::addon_path(name), &patch).metadata())
        .await
        .map(drop)
}

fn is_halted(status: &AddonStatus) -> bool {
    (status.revisions.last()).is_some_and(|it| it.outcome == RolloutOutcome::Failed)
}

async fn promote(hub: &Hub, name: &str) -> anyhow::Result<()> {
    let (_, before) = settled(hub, name).await?;
    ensure!(
        !is_halted(&before),
        "the rollout is halted; run `pennant rollout retry {name}` first"
    );
    ensure!(!before.stage.is_empty(), "{name} has no rollout under way");
    ensure!(
        before.stage != LAST_STAGE,
        "{name} is in its last stage already"
    );
    annotate(
        hub,
        name,
        names::PROMOTE,
        &format!(
            "{}/{}/{}",
            before.revision,
            before.stage,
            Timestamp::now().as_millisecond()
        ),
    )
    .await?;
    hub::wait(PATIENCE, async || {
        let (_, status) = settled(hub, name).await?;
        ensure!(
            status.revision == before.revision && !is_halted(&status),
            "the rollout has halted or changed meanwhile"
        );
        Ok(if status.stage == before.stage {
            Progress::Waiting("waiting for the hub".to_owned())
        } else {
            Progress::Done(())
        })
    })
    .await?;
    output::print(&format!(
        "Revision {} of {name} has passed the stage {}.",
        before.revision, before.stage
    ))
}

async fn retry(hub: &Hub, name: &str) -> anyhow::Result<()> {
    let (addon, before) = settled(hub, name).await?;
    ensure!(
        before.counts.failed > 0 || is_halted(&before),
        "{name} has no failure to retry: {}",
        holding_back(&addon)
    );
    let request = Timestamp::now().to_string();
    annotate(hub, name, names::RETRY, &request).await?;
    hub::wait(PATIENCE, async || {
        let (_, status) = settled(hub, name).await?;
        Ok(if status.retried == request {
            Progress::Done(())
        } else {
            Progress::Waiting("waiting for the hub".to_owned())
        })
    })
    .await?;
    output::print(&format!(
        "Trying revision {} of {name} again.",
        before.revision
    ))
}

async fn approve(hub: &Hub, name: &str, yes: bool) -> anyhow::Result<()> {
    let (_, status) = settled(hub, name).await?;
    let held =
        (status.held_removals).with_context(|| format!("{name} has no removal that is held"))?;
    let mut clusters = held.clusters.join(", ");
    if let unnamed @ 1.. = held.count - held.clusters.len() as i64 {
        clusters += &format!(" and {}", text::count(unnamed as usize, "other cluster"));
    }
    ensure!(
        yes || output::confirm(&format!("Remove {name} from {clusters}?"))?,
        "nothing was changed"
    );
    let request = format!("{}/{}", held.id, Timestamp::now().as_millisecond());
    annotate(hub, name, names::APPROVE, &request).await?;
    hub::wait(PATIENCE, async || {
        Ok(match settled(hub, name).await?.1.held_removals {
            None => Progress::Done(()),
            Some(now) if now.id == held.id => Progress::Waiting("waiting for the hub".to_owned()),
            Some(_) => bail!(
                "the held removals have changed meanwhile; see `pennant rollout status {name}`"
            ),
        })
    })
    .await?;
    output::print(&printable(&format!(
        "{name} is being removed from {clusters}."
    )))
}
