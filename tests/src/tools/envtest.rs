//! The Kubernetes project's envtest releases, for when conda-forge is out of reach.

use std::{collections::HashMap, env::consts, fs, process::Command};

use anyhow::{Context, Result};
use aws_lc_rs::digest::SHA512;
use serde::Deserialize;

use super::{Sources, Tools, cache, download};

pub(super) const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

const VERSION: &str = "v1.34.1";

#[derive(Deserialize)]
struct Index {
    /// The archives, by version and then by file name.
    releases: HashMap<String, HashMap<String, Archive>>,
}

#[derive(Deserialize)]
struct Archive {
    hash: String,
    #[serde(rename = "selfLink")]
    url: String,
}

pub(super) fn install(sources: &Sources) -> Result<Tools> {
    let name = format!("envtest-{VERSION}-{}", platform());
    cache::get_or_install(&sources.cache, &name, Tools::search, |install| {
        eprintln!("Installing {name} in {}", sources.cache.display());
        let index = download::text(install, &sources.envtest_index)?;
        let index: Index = serde_saphyr::from_str(&index).context("reading the index")?;
        let file = format!("{name}.tar.gz");
        let archive = index
            .releases
            .get(VERSION)
            .and_then(|files| files.get(&file))
            .with_context(|| format!("the index does not list {file}"))?;

        let bin = install.dir.join("bin");
        fs::create_dir_all(&bin)?;
        let path = install.dir.join(&file);
        let content =
            download::checked(install, &archive.url, ("SHA-512", &SHA512), &archive.hash)?;
        fs::write(&path, content)?;

        // The archive holds controller-tools/envtest/PROGRAM.
        let mut unpack = Command::new("tar");
        unpack.arg("-xzf").arg(&path).arg("-C").arg(&bin);
        unpack.args(["--strip-components=2", "--no-same-owner"]);
        install.run(unpack)?;
        Ok(fs::remove_file(path)?)
    })
}

/// Returns this machine's OS and architecture, as Go names them.
fn platform() -> String {
    let os = match consts::OS {
        "macos" => "darwin",
        other => other,
    };
    let arch = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{os}-{arch}")
}
