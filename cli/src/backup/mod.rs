//! `pennant backup` and `pennant restore`.
//!
//! | Module | Job |
//! |---|---|
//! | `snapshot`, `file`, `keys` | what a backup holds, its file, and what encrypts that |
//! | `gather` | reads it from a hub |
//! | `progress`, `fill`, `hold` | a restore: whether it may go on, its writes, and its pause |
//! | `review` | lifts that pause where it holds nothing back |

mod file;
mod fill;
mod gather;
mod hold;
mod keys;
mod progress;
mod review;
mod snapshot;

use anyhow::{Context, ensure};
use pennant_api::text::printable;

pub use self::hold::latecomer;
use self::{file::Destination, keys::Keys, progress::Progress};
use crate::{args, hub::Hub, output};

const CALLS_AT_ONCE: usize = 16;
/// How many lines a list gets before the rest are counted.
const LISTED: usize = 50;

const NEXT_STEPS: &str = "\
Restored. Every cluster is paused, so nothing on it changes until you resume it. Next:
  1. Start the hub if it is not running, and point the agents' address at it. They need no new token.
  2. Deploy again whatever has changed since the backup.
  3. Run `pennant restore --resume-unchanged`. It resumes the clusters on which that changes nothing.
  4. For each that it lists, read `pennant diff NAME --cluster CLUSTER`, then run `pennant resume --cluster CLUSTER`.";

pub async fn backup(hub: &Hub, args: &args::Backup) -> anyhow::Result<()> {
    let failed = || format!("cannot write {}", args.file.display());
    let destination = Destination::open(&args.file).with_context(failed)?;
    let encryptor = keys::encryptor(args)?;
    ensure!(
        Progress::read(hub).await?.is_none(),
        "a restore into this hub has not finished; run `pennant restore` again first"
    );
    let found = gather::gather(hub).await?;
    list(
        "These paused works have live edits, which are in no backup:",
        &found.edited,
    );
    ensure!(
        found.edited.is_empty() || args.allow_paused,
        "nothing was written; keep the edits with `pennant resume NAME --cluster CLUSTER --keep`, or pass --allow-paused"
    );
    list(
        "These works are paused on offline clusters, so they may have live edits:",
        &found.unheard,
    );
    list("These are being deleted, and are left out:", &found.leaving);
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

pub async fn restore(hub: &Hub, args: &args::Restore) -> anyhow::Result<()> {
    let Some(path) = &args.file else {
        return review::resume_unchanged(hub, args.timeout).await;
    };
    let keys = Keys {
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
    (fill::fill(hub, &snapshot, stage).await)
        .context("the restore has stopped part of the way; run it again to finish")?;
    output::print(NEXT_STEPS)
}

fn list(heading: &str, items: &[String]) {
    if items.is_empty() {
        return;
    }
    output::note(heading);
    for item in items.iter().take(LISTED) {
        output::note(&format!("  {}", printable(item)));
    }
    if items.len() > LISTED {
        output::note(&format!("  and {} more", items.len() - LISTED));
    }
}
