//! Waits for an Addon's rollout, and shows its progress.

use std::{io::IsTerminal, time::Duration};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use jiff::SignedDuration;
use pennant_api::{
    Reason,
    addon::Addon,
    condition::{self, ConditionStatus, READY, STALLED},
    text::printable,
};
use tokio::time::Instant;

use crate::{
    client::ClusterClient,
    ops::addon::{current_status, progress_message},
    output,
};

const POLL: Duration = Duration::from_millis(200);

/// Waits for the rollout, and fails unless it succeeds. `to_stderr` keeps standard output clean.
pub async fn follow(
    hub: &ClusterClient,
    name: &str,
    timeout: SignedDuration,
    to_stderr: bool,
) -> Result<()> {
    let say = |text: &str| output::print_or_note(to_stderr, text);
    let addon = show_progress(hub, name, timeout, to_stderr).await?;
    let status = current_status(&addon).cloned().unwrap_or_default();
    let message = progress_message(&addon);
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
        Some((_, reason)) if reason.is_source_failure() => {
            bail!("{name} cannot follow its source: {message}")
        }
        Some((ConditionStatus::Unknown, _)) => bail!("{name} is not rolling out: {message}"),
        Some((_, Reason::Halted | Reason::RolledBack)) => bail!(
            "{message}; fix the spec, or run `pennant rollout undo {name}` or `pennant rollout retry {name}`"
        ),
        _ if condition::find_true(&status.conditions, STALLED).is_some() => {
            bail!("{name} has stalled on {message}")
        }
        _ => bail!("gave up after {timeout:#}, and the rollout goes on: {message}"),
    }
}

/// Shows a bar on a terminal, and otherwise a line for each change. Returns the Addon once the
/// rollout ends or the timeout passes.
async fn show_progress(
    hub: &ClusterClient,
    name: &str,
    timeout: SignedDuration,
    to_stderr: bool,
) -> Result<Addon> {
    let target = if to_stderr || !std::io::stdout().is_terminal() {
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
        let status = current_status(&addon);
        let reconciling = status
            .and_then(|status| condition::find_true(&status.conditions, condition::RECONCILING));
        if started.elapsed() >= timeout.unsigned_abs()
            || (status.is_some()
                && reconciling.is_none_or(|it| it.reason == Reason::AwaitingClusters))
        {
            break addon;
        }
        let percent = status.map_or(0, |status| status.counts.percent);
        let message = printable(&progress_message(&addon));
        let line = format!("{percent:>3}% {message}");
        if !bar.is_hidden() {
            bar.set_position(percent.unsigned_abs());
            bar.set_message(message);
        } else if line != shown && (status.is_some() || started.elapsed() > 10 * POLL) {
            output::print_or_note(to_stderr, &line)?;
            shown = line;
        }
        tokio::time::sleep(POLL).await;
    };
    bar.finish_and_clear();
    Ok(addon)
}
