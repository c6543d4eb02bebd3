//! Installs each tool once, even if several processes try at once or an earlier attempt died.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::command;

const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// The exclusive right to fill one folder of the cache.
pub(super) struct Install<'a> {
    /// The folder to fill, which does not exist at first. The programs belong in its `bin`.
    pub(super) dir: &'a Path,
    lock: File,
}

impl Install<'_> {
    pub(super) fn run(&self, mut command: Command) -> Result<String> {
        // The command inherits the lock, which then holds even if this process dies first.
        command.stdin(self.lock.try_clone()?);
        command::run_within(DEADLINE, command, None)
    }
}

/// Returns what `search` finds in the cache's folder `name`. Calls `fill` if that is incomplete.
pub(super) fn get_or_install<T>(
    cache: &Path,
    name: &str,
    search: impl Fn(&[PathBuf]) -> Option<T>,
    fill: impl FnOnce(&Install) -> Result<()>,
) -> Result<T> {
    fs::create_dir_all(cache).with_context(|| format!("making {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock().context("locking the cache")?;

    let dir = cache.join(name);
    // A marker file shows completion. A rename could not, since a conda prefix can't be moved.
    let marker = dir.join(".complete");
    let bin = [dir.join("bin")];
    if marker.exists()
        && let Some(tools) = search(&bin)
    {
        return Ok(tools);
    }
    if dir.exists() {
        fs::remove_dir_all(&dir).with_context(|| format!("clearing {}", dir.display()))?;
    }
    let install = Install { dir: &dir, lock };
    fill(&install)?;
    let tools = search(&bin).context("the install lacks one of its programs")?;
    File::create(marker)?;
    Ok(tools)
}
