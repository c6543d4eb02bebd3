//! `pennant restore`. `progress` decides whether a restore may go on, `write` fills the hub, and
//! `review` resumes the clusters on which that changes nothing.

pub mod progress;
mod review;
mod write;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use jiff::SignedDuration;
use pennant_api::text::duration;

use super::{file, keys::DecryptionKeys};
use crate::{client::ClusterClient, output};

const REQUESTS_AT_ONCE: usize = 16;

const NEXT_STEPS: &str = "\
Restored. Every cluster is paused, so nothing on it changes until you resume it. Next:
  1. Start the hub if it is not running, and point the agents' address at it. They need no new token.
  2. Deploy again whatever has changed since the backup.
  3. Run `pennant restore --resume-unchanged`. It resumes the clusters on which that changes nothing.
  4. For each that it lists, read `pennant diff NAME --cluster CLUSTER`, then run `pennant resume --cluster CLUSTER`.";

#[derive(Args)]
pub struct RestoreArgs {
    /// A file from `pennant backup`
    #[arg(required_unless_present = "resume_unchanged")]
    pub file: Option<PathBuf>,

    /// A file of age secret keys, for a backup that is encrypted to recipients
    #[arg(short, long, value_name = "FILE", requires = "file")]
    pub identity: Option<PathBuf>,

    /// A file with the backup's passphrase [default: ask at the terminal]
    #[arg(
        long,
        value_name = "FILE",
        requires = "file",
        conflicts_with = "identity"
    )]
    pub passphrase_file: Option<PathBuf>,

    /// After a restore: resume the clusters on which that changes nothing, and list the others
    #[arg(long, conflicts_with = "file")]
    pub resume_unchanged: bool,

    /// How long --resume-unchanged waits for the agents
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

pub async fn run(hub: &ClusterClient, args: &RestoreArgs) -> Result<()> {
    let Some(path) = &args.file else {
        return review::resume_unchanged(hub, args.timeout).await;
    };
    let keys = DecryptionKeys {
        identity: args.identity.as_deref(),
        passphrase_file: args.passphrase_file.as_deref(),
    };
    let snapshot =
        file::read(path, keys).with_context(|| format!("cannot restore {}", path.display()))?;
    let stage = progress::begin(hub, &snapshot).await?;
    output::note(&format!(
        "Writing {} from the backup of {:.0}.",
        snapshot.summary(),
        snapshot.header.created
    ));
    (write::write_all(hub, &snapshot, stage).await)
        .context("the restore has stopped part of the way; run it again to finish")?;
    output::print(NEXT_STEPS)
}
