//! conda-forge's builds, which include the controller manager.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};

use super::{Sources, Tools, cache, which};

const KUBERNETES: &str = "1.34.3";
// Too old for streaming lists (`sendInitialEvents`), which the API server then refuses.
const ETCD: &str = "3.4.16";
// The one in the image.
const HELM: &str = include_str!("../../../deploy/image/helm-version").trim_ascii();

pub(super) fn install(sources: &Sources) -> Result<Tools> {
    install_version(sources, KUBERNETES)
}

pub(super) fn install_version(sources: &Sources, version: &str) -> Result<Tools> {
    let packages = [
        format!("kubernetes-server={version}"),
        format!("kubernetes-client={version}"),
        format!("etcd={ETCD}"),
    ];
    create(
        sources,
        &format!("kubernetes-{version}-etcd-{ETCD}"),
        &packages,
        Tools::search,
    )
}

pub(super) fn install_helm(sources: &Sources) -> Result<PathBuf> {
    create(
        sources,
        &format!("helm-{HELM}"),
        &[format!("kubernetes-helm={HELM}")],
        |bin| which("helm", bin),
    )
}

fn create<T>(
    sources: &Sources,
    name: &str,
    packages: &[String],
    search: impl Fn(&[PathBuf]) -> Option<T>,
) -> Result<T> {
    cache::get_or_install(&sources.cache, name, search, |install| {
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
            .args(packages);
        install.run(create).map(drop)
    })
}
