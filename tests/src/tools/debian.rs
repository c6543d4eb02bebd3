//! Programs from Debian's packages. They are unpacked into the cache, so no root is needed and no
//! service starts.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, anyhow};

use super::{Sources, cache, which};

/// Returns the `promtool` on PATH, or else installs Debian's. conda-forge's Prometheus has none.
pub fn promtool() -> Result<PathBuf> {
    // Later Debian releases have promtool in a package of its own.
    obtain("promtool", &["promtool", "prometheus"])
}

/// Returns the Lua 5.1 on PATH, or else installs Debian's. Argo CD's scripts use that version.
pub fn lua() -> Result<PathBuf> {
    obtain("lua5.1", &["lua5.1"])
}

/// Returns the `docker-registry` on PATH, or else installs Debian's. conda-forge has no registry.
pub(crate) fn docker_registry() -> Result<PathBuf> {
    obtain("docker-registry", &["docker-registry"])
}

fn obtain(program: &str, packages: &[&str]) -> Result<PathBuf> {
    let sources = Sources::from_env()?;
    if let Some(found) = which(program, &sources.path) {
        return Ok(found);
    }
    let search = |bin: &[PathBuf]| which(program, bin);
    cache::get_or_install(&sources.cache, program, search, |install| {
        eprintln!("Installing {program} in {}", sources.cache.display());
        let scratch = install.dir.join("scratch");
        let [lists, download, root] = ["lists", "download", "root"].map(|name| scratch.join(name));
        for folder in [&lists.join("partial"), &download, &install.dir.join("bin")] {
            fs::create_dir_all(folder)?;
        }
        // apt gets private package lists: the system's may be missing, and only root updates them.
        let apt = |args: &[&str]| {
            let mut command = Command::new("apt-get");
            command
                .current_dir(&download)
                .arg(format!("-oDir::State::Lists={}", lists.display()))
                .arg(format!("-oDir::Cache={}", scratch.display()))
                .args(args);
            install.run(command)
        };
        apt(&["update"])?;
        let none = Err(anyhow!("no package has it"));
        (packages.iter()).fold(none, |earlier, name| {
            earlier.or_else(|_| apt(&["download", name]))
        })?;
        for file in fs::read_dir(&download)? {
            let mut unpack = Command::new("dpkg-deb");
            unpack.arg("--extract").arg(file?.path()).arg(&root);
            install.run(unpack)?;
        }
        fs::rename(
            root.join("usr/bin").join(program),
            install.dir.join("bin").join(program),
        )?;
        Ok(fs::remove_dir_all(&scratch)?)
    })
    .with_context(|| {
        format!("found no {program} on PATH, and could not take it from Debian's packages")
    })
}
