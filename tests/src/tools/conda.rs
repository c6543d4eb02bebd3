//! conda-forge's builds, which include the controller manager.

use std::process::Command;

use anyhow::{Context, Result};

use super::{Sources, Tools, cache, which};

const KUBERNETES: &str = "1.34.3";
// Too old for streaming lists (`sendInitialEvents`), which the API server then refuses.
const ETCD: &str = "3.4.16";

pub(super) fn install(sources: &Sources) -> Result<Tools> {
    let name = format!("kubernetes-{KUBERNETES}-etcd-{ETCD}");
    cache::get_or_install(&sources.cache, &name, |install| {
        let client = ["micromamba", "mamba", "conda"]
            .iter()
            .find_map(|client| which(client, &sources.path))
            .context("found no micromamba, mamba or conda")?;
        eprintln!("Installing {name} in {}", sources.cache.display());
        let mut create = Command::new(client);
        create
            .args(["create", "-y", "-q", "-p"])
            .arg(install.dir)
            .args(["--override-channels", "-c", "conda-forge"])
            .arg(format!("kubernetes-server={KUBERNETES}"))
            .arg(format!("kubernetes-client={KUBERNETES}"))
            .arg(format!("etcd={ETCD}"));
        install.run(create).map(drop)
    })
}
