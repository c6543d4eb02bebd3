//! `pennant rollout status`, for one Addon or several.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::SignedDuration;
use kube::ResourceExt;
use pennant_api::text::{duration, printable};
use tokio::time::Instant;

use crate::{client::ClusterClient, flags::work_name, input, ops::rollout, output};

#[derive(Args)]
pub struct StatusArgs {
    /// The Addons' names
    #[arg(value_parser = work_name, value_name = "NAME", required_unless_present = "filename")]
    names: Vec<String>,

    /// Follow the Addons in this file or directory, or - for standard input
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,

    /// How long to wait, for all of them together
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1h", value_parser = duration, value_name = "TIME")]
    timeout: SignedDuration,
}

pub async fn run(hub: &ClusterClient, args: &StatusArgs) -> Result<()> {
    let mut names = args.names.clone();
    if !args.filename.is_empty() {
        names.extend(
            input::read_addons(&args.filename)?
                .iter()
                .map(ResourceExt::name_any),
        );
    }
    names.sort();
    names.dedup();
    if let [only] = names.as_slice() {
        return rollout::follow(hub, only, args.timeout, false).await;
    }
    // The rollouts go on side by side, so following them in turn takes no longer.
    let (started, mut failed) = (Instant::now(), Vec::new());
    for name in &names {
        output::print(&format!("{name}:"))?;
        let spent = SignedDuration::from_secs(started.elapsed().as_secs().cast_signed());
        let left = args.timeout.saturating_sub(spent).max(SignedDuration::ZERO);
        if let Err(error) = rollout::follow(hub, name, left, false).await {
            output::note(&printable(&format!("{name}: {error:#}")));
            failed.push(name.as_str());
        }
    }
    ensure!(failed.is_empty(), "not rolled out: {}", failed.join(", "));
    Ok(())
}
