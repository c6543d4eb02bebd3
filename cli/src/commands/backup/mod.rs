//! `pennant backup`, and `pennant restore` in the submodule `restore`.
//!
//! `snapshot` defines what a backup holds, `export` reads it from a hub, `file` stores it, and
//! `keys` encrypts the file.

mod export;
mod file;
mod keys;
mod references;
pub mod restore;
mod snapshot;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use pennant_api::text::printable;

use self::{file::Destination, restore::progress::RestoreProgress};
use crate::{client::ClusterClient, output};

/// A list shows this many items, and only counts the rest.
const MAX_LISTED: usize = 50;

#[derive(Args)]
#[command(group(ArgGroup::new("protection").args(["recipient", "passphrase", "passphrase_file", "plaintext"])))]
pub struct BackupArgs {
    /// Where to write it; an older backup of the same hub is replaced
    pub file: PathBuf,

    /// Encrypt it to this age public key, as from age-keygen; repeat it for more
    #[arg(short, long, value_name = "KEY")]
    pub recipient: Vec<String>,

    /// Encrypt it with a passphrase, and ask for that
    #[arg(long)]
    pub passphrase: bool,

    /// Encrypt it with the passphrase in this file
    #[arg(long, value_name = "FILE")]
    pub passphrase_file: Option<PathBuf>,

    /// Write the CA's key and every Secret in the clear
    #[arg(long)]
    pub plaintext: bool,

    /// Go ahead although paused works have live edits, which are in no backup
    #[arg(long)]
    pub allow_paused: bool,
}

pub async fn run(hub: &ClusterClient, args: &BackupArgs) -> Result<()> {
    let failed = || format!("cannot write {}", args.file.display());
    let destination = Destination::open(&args.file).with_context(failed)?;
    let encryptor = keys::encryptor(args)?;
    ensure!(
        RestoreProgress::read(hub).await?.is_none(),
        "a restore into this hub has not finished; run `pennant restore` again first"
    );
    let found = export::export(hub).await?;
    note_list(
        "These paused works have live edits, which are in no backup:",
        &found.edited,
    );
    ensure!(
        found.edited.is_empty() || args.allow_paused,
        "nothing was written; keep the edits with `pennant resume NAME --cluster CLUSTER --keep`, or pass --allow-paused"
    );
    note_list(
        "These works are paused on offline clusters, so they may have live edits:",
        &found.offline_paused,
    );
    note_list(
        "These are being deleted, and are left out:",
        &found.deleting,
    );
    let protection = match encryptor {
        Some(_) => ", encrypted. It cannot be restored without the key or the passphrase.",
        None => ". It holds the CA's key and every Secret, unencrypted.",
    };
    destination
        .write(&found.snapshot, encryptor)
        .with_context(failed)?;
    output::print(&printable(&format!(
        "Saved {} to {}{protection}",
        found.snapshot.summary(),
        args.file.display()
    )))
}

fn note_list(heading: &str, items: &[String]) {
    if items.is_empty() {
        return;
    }
    output::note(heading);
    for item in items.iter().take(MAX_LISTED) {
        output::note(&format!("  {}", printable(item)));
    }
    if items.len() > MAX_LISTED {
        output::note(&format!("  and {} more", items.len() - MAX_LISTED));
    }
}
