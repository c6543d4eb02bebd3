//! `pennant rollout`.

mod status;
mod undo;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Reason,
    addon::{Addon, AddonStatus, LAST_STAGE, RolloutOutcome},
    names,
    text::{self, printable},
};
use pennant_runtime::paths;
use serde_json::json;

use crate::{
    client::ClusterClient,
    flags::work_name,
    ops::{
        addon::{current_status, progress_message},
        wait::{Progress, wait_for},
    },
    output,
};

/// How long the hub gets to act on a request.
const HUB_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);
const WAITING: &str = "waiting for the hub";

#[derive(Subcommand)]
pub enum RolloutCommand {
    /// Show progress until the rollout is over; fail on a stall or a timeout
    Status(status::StatusArgs),
    /// List the last ten revisions, and what each changed
    History(AddonArgs),
    /// Take back the last change to the spec: go back to the last good revision, or the earlier selector
    Undo {
        #[command(flatten)]
        addon: AddonArgs,
        /// Go back to this revision instead
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<i64>,
    },
    /// Pass the current stage now
    Promote {
        #[command(flatten)]
        addon: AddonArgs,
        /// Pass no stage, and let this revision start outside the clusters' windows
        #[arg(long)]
        now: bool,
    },
    /// Lift a halt, and try the same revision again
    Retry(AddonArgs),
    /// Let a stage start or held removals go ahead, or accept a forced push
    Approve {
        #[command(flatten)]
        addon: AddonArgs,
        /// Don't ask
        #[arg(short, long)]
        yes: bool,
        /// Accept this commit after a forced push, as the Addon's status names it
        #[arg(long, value_name = "HASH")]
        commit: Option<String>,
        /// Approve this stage of the latest revision, and no removal
        #[arg(long, value_name = "NAME", conflicts_with = "commit")]
        stage: Option<String>,
    },
}

#[derive(Args)]
pub struct AddonArgs {
    /// The Addon's name
    #[arg(value_parser = work_name)]
    pub name: String,
}

pub async fn run(hub: &ClusterClient, command: &RolloutCommand) -> Result<()> {
    match command {
        RolloutCommand::Status(args) => status::run(hub, args).await,
        RolloutCommand::History(addon) => history(&wait_for_status(hub, &addon.name).await?.1),
        RolloutCommand::Undo { addon, to_revision } => {
            undo::undo(hub, &addon.name, *to_revision).await
        }
        RolloutCommand::Promote { addon, now: false } => promote(hub, &addon.name).await,
        RolloutCommand::Promote { addon, now: true } => ignore_windows(hub, &addon.name).await,
        RolloutCommand::Retry(addon) => retry(hub, &addon.name).await,
        RolloutCommand::Approve {
            addon,
            commit: Some(commit),
            ..
        } => approve_commit(hub, &addon.name, commit).await,
        RolloutCommand::Approve {
            addon,
            stage: Some(stage),
            ..
        } => approve_stage(hub, &addon.name, stage).await,
        RolloutCommand::Approve { addon, yes, .. } => approve(hub, &addon.name, *yes).await,
    }
}

/// Waits until the status describes the spec.
async fn wait_for_status(hub: &ClusterClient, name: &str) -> Result<(Addon, AddonStatus)> {
    wait_for(HUB_TIMEOUT, async || {
        let addon = hub.addon(name).await?;
        Ok(match current_status(&addon).cloned() {
            Some(status) => Progress::Done((addon, status)),
            None => Progress::Waiting(progress_message(&addon)),
        })
    })
    .await
}

fn history(status: &AddonStatus) -> Result<()> {
    let has_approvals = status.revisions.iter().any(|it| !it.approvals.is_empty());
    let rows = (status.revisions.iter()).map(|it| {
        [
            it.number.to_string(),
            it.created.clone(),
            format!("{:?}", it.outcome),
            it.source.clone(),
            it.changed.clone(),
            it.cause.clone(),
            Vec::from_iter(
                it.approvals
                    .iter()
                    .map(|it| format!("{} by {}", it.stage, it.by)),
            )
            .join(", "),
        ]
    });
    output::print(&output::table(
        [
            "REVISION",
            "CREATED",
            "OUTCOME",
            "SOURCE",
            "CHANGE",
            "CAUSE",
            if has_approvals { "APPROVED" } else { "" },
        ],
        rows,
    ))
}

async fn annotate(hub: &ClusterClient, name: &str, annotation: &str, value: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {annotation: value}}});
    hub.merge_patch(&paths::addon_path(name), &patch)
        .await
        .map(drop)
}

fn is_halted(status: &AddonStatus) -> bool {
    (status.revisions.last()).is_some_and(|it| it.outcome == RolloutOutcome::Failed)
}

async fn promote(hub: &ClusterClient, name: &str) -> Result<()> {
    let (_, before) = wait_for_status(hub, name).await?;
    ensure!(
        !is_halted(&before),
        "the rollout is halted; run `pennant rollout retry {name}` first"
    );
    ensure!(!before.stage.is_empty(), "{name} has no rollout under way");
    ensure!(
        !awaits_approval(&before),
        "the stage {} has not started; run `pennant rollout approve {name}`",
        before.stage
    );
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
    wait_for(HUB_TIMEOUT, async || {
        let (_, status) = wait_for_status(hub, name).await?;
        ensure!(
            status.revision == before.revision && !is_halted(&status),
            "the rollout has halted or changed meanwhile"
        );
        Ok(Progress::done_if(status.stage != before.stage, WAITING))
    })
    .await?;
    output::print(&format!(
        "Revision {} of {name} has passed the stage {}.",
        before.revision, before.stage
    ))
}

async fn ignore_windows(hub: &ClusterClient, name: &str) -> Result<()> {
    let revision = wait_for_status(hub, name).await?.1.revision;
    annotate(hub, name, names::IGNORE_WINDOWS, &revision.to_string()).await?;
    output::print(&format!(
        "Revision {revision} of {name} no longer waits for windows. Its stages still apply."
    ))
}

fn awaits_approval(status: &AddonStatus) -> bool {
    (status.conditions.iter()).any(|it| it.reason == Reason::AwaitingApproval)
}

async fn approve_stage(hub: &ClusterClient, name: &str, stage: &str) -> Result<()> {
    let (addon, before) = wait_for_status(hub, name).await?;
    let mut stages = addon.spec.rollout.iter().flat_map(|it| &it.stages);
    ensure!(
        stages.any(|it| it.name == stage && it.approval),
        "{name} has no stage {stage} that needs an approval"
    );
    ensure!(!before.stage.is_empty(), "{name} has no rollout under way");
    let (revision, user) = (before.revision, hub.user().await);
    let user = user.context("the API server does not say who you are")?;
    annotate(
        hub,
        name,
        names::APPROVE_STAGE,
        &format!("{revision}/{stage}/{user}"),
    )
    .await?;
    let by = wait_for(HUB_TIMEOUT, async || {
        let (_, status) = wait_for_status(hub, name).await?;
        ensure!(
            status.revision == revision,
            "the revision has changed meanwhile, and is not approved"
        );
        let mut all = status
            .revisions
            .last()
            .into_iter()
            .flat_map(|it| &it.approvals);
        let found = all.find(|it| it.stage == stage);
        Ok(found.map_or(Progress::Waiting(WAITING.to_owned()), |it| {
            Progress::Done(it.by.clone())
        }))
    })
    .await?;
    output::print(&printable(&format!(
        "{by} has approved the stage {stage} of revision {revision}."
    )))
}

async fn retry(hub: &ClusterClient, name: &str) -> Result<()> {
    let (addon, before) = wait_for_status(hub, name).await?;
    ensure!(
        before.counts.failed > 0 || is_halted(&before),
        "{name} has no failure to retry: {}",
        progress_message(&addon)
    );
    let request = Timestamp::now().to_string();
    annotate(hub, name, names::RETRY, &request).await?;
    wait_for(HUB_TIMEOUT, async || {
        let (_, status) = wait_for_status(hub, name).await?;
        Ok(Progress::done_if(status.retried == request, WAITING))
    })
    .await?;
    output::print(&format!(
        "Trying revision {} of {name} again.",
        before.revision
    ))
}

async fn approve_commit(hub: &ClusterClient, name: &str, commit: &str) -> Result<()> {
    let short = commit
        .get(..12)
        .context("--commit needs at least 12 characters of the hash")?;
    let command = format!("--commit {short}");
    let is_held = async || {
        let status = wait_for_status(hub, name).await?.1;
        let mut messages = (status.conditions.iter().map(|it| &it.message)).chain(&status.warnings);
        anyhow::Ok(messages.any(|it| it.contains(&command)))
    };
    ensure!(
        is_held().await?,
        "{name} holds no forced push to that commit; see `pennant rollout status {name}`"
    );
    annotate(hub, name, names::APPROVE, short).await?;
    wait_for(HUB_TIMEOUT, async || {
        Ok(match is_held().await? {
            true => Progress::Waiting(WAITING.to_owned()),
            false => Progress::Done(()),
        })
    })
    .await?;
    output::print(&format!("{name} has accepted the commit {short}."))
}

async fn approve(hub: &ClusterClient, name: &str, yes: bool) -> Result<()> {
    let (_, status) = wait_for_status(hub, name).await?;
    if awaits_approval(&status) {
        return approve_stage(hub, name, &status.stage).await;
    }
    let nothing = || format!("{name} has no removal that is held, and no stage that waits");
    let held = status.held_removals.with_context(nothing)?;
    let mut clusters = held.clusters.join(", ");
    if let unnamed @ 1.. = held.count - held.clusters.len() as i64 {
        clusters += &format!(" and {}", text::count(unnamed as usize, "other cluster"));
    }
    output::confirm_unless(yes, &format!("Remove {name} from {clusters}?"))?;
    let request = format!("{}/{}", held.id, Timestamp::now().as_millisecond());
    annotate(hub, name, names::APPROVE, &request).await?;
    wait_for(HUB_TIMEOUT, async || {
        Ok(match wait_for_status(hub, name).await?.1.held_removals {
            None => Progress::Done(()),
            Some(now) if now.id == held.id => Progress::Waiting(WAITING.to_owned()),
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
