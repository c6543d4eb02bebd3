//! A conda client for machines that have none.

use std::{env::consts, fs, path::PathBuf};

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::SHA256;
use bzip2::read::MultiBzDecoder;

use super::{Sources, cache, download, which};

pub(super) const CHANNEL: &str = "https://conda.anaconda.org/conda-forge";

const VERSION: &str = "2.9.0-0";

/// Returns conda's name for this platform, and the SHA-256 of micromamba's package for it.
fn package() -> Result<(&'static str, &'static str)> {
    Ok(match (consts::OS, consts::ARCH) {
        ("linux", "x86_64") => (
            "linux-64",
            "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd",
        ),
        ("linux", "aarch64") => (
            "linux-aarch64",
            "e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f",
        ),
        (os, arch) => bail!(
            "the lab has no checksum of micromamba for {os} on {arch}; put micromamba on PATH \
             yourself, for example with `brew install micromamba`"
        ),
    })
}

pub(super) fn install(sources: &Sources) -> Result<PathBuf> {
    let (platform, checksum) = package()?;
    let name = format!("micromamba-{VERSION}");
    let search = |bin: &[PathBuf]| which("micromamba", bin);
    cache::get_or_install(&sources.cache, &name, search, |install| {
        eprintln!("Installing {name} in {}", sources.cache.display());
        let url = format!("{}/{platform}/{name}.tar.bz2", sources.micromamba_channel);
        let content = download::checked(install, &url, ("SHA-256", &SHA256), checksum)?;
        // The system's tar would need a bzip2 program, which a minimal system lacks.
        let mut archive = tar::Archive::new(MultiBzDecoder::new(content.as_slice()));
        let mut program = (archive.entries()?.flatten())
            .find(|entry| *entry.path_bytes() == *b"bin/micromamba")
            .context("the package has no bin/micromamba")?;
        fs::create_dir_all(install.dir.join("bin"))?;
        program.unpack(install.dir.join("bin/micromamba"))?;
        Ok(())
    })
}
