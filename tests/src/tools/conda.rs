//! Programs from conda-forge: Kubernetes with its controller manager, Firefox, helm and others.

use std::{fs::File, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use super::{Sources, Tools, cache, micromamba, which};

const KUBERNETES: &str = "1.34.3";
// This etcd is too old for streaming lists (`sendInitialEvents`), so the API server refuses them.
const ETCD: &str = "3.4.16";
// The same version of helm as in Pennant's image.
const HELM: &str = include_str!("../../../deploy/image/helm-version").trim_ascii();
pub(super) const KUSTOMIZE: &str =
    include_str!("../../../deploy/image/kustomize-version").trim_ascii();
pub(super) const ORAS: &str = "1.2.3";
pub(super) const COSIGN: &str = "3.0.4";
const FIREFOX: &str = "157.0";
const GECKODRIVER: &str = "0.37.1";
/// Firefox loads these on Linux even when it is headless, but its package does not ask for them.
/// GTK brings the X libraries and fonts.
const FIREFOX_LIBRARIES: [&str; 3] = ["gtk3=3.24", "alsa-lib=1", "dbus=1"];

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

/// Installs a program whose package has the same name.
pub(super) fn install_program(name: &str, version: &str) -> Result<PathBuf> {
    create(
        &Sources::from_env()?,
        &format!("{name}-{version}"),
        &[format!("{name}={version}")],
        |bin| which(name, bin),
    )
    .with_context(|| format!("installing {name} {version} from conda-forge"))
}

/// Installs Firefox and geckodriver, and returns the folder that holds `bin` and `lib`.
pub(super) fn install_firefox(sources: &Sources) -> Result<PathBuf> {
    let mut packages = vec![
        format!("firefox={FIREFOX}"),
        format!("geckodriver={GECKODRIVER}"),
    ];
    if cfg!(target_os = "linux") {
        packages.extend(FIREFOX_LIBRARIES.map(String::from));
    }
    let name = format!("firefox-{FIREFOX}-geckodriver-{GECKODRIVER}");
    create(sources, &name, &packages, |bin| {
        which("firefox", bin).and(which("geckodriver", bin))
    })?;
    Ok(sources.cache.join(name))
}

fn create<T>(
    sources: &Sources,
    name: &str,
    packages: &[String],
    search: impl Fn(&[PathBuf]) -> Option<T>,
) -> Result<T> {
    cache::get_or_install(&sources.cache, name, search, |install| {
        let mut create = client(sources)?;
        // Installs of different tools share the client's package cache, so they take turns.
        let turn = File::create(sources.cache.join("conda.lock"))?;
        turn.lock().context("locking the cache")?;
        eprintln!("Installing {name} in {}", sources.cache.display());
        create
            .args(["create", "-y", "-q", "-p"])
            .arg(install.dir)
            .args(["--override-channels", "-c", "conda-forge"])
            .args(packages);
        install.run(create).map(drop)
    })
}

/// Returns the conda client on PATH, or else installs micromamba.
fn client(sources: &Sources) -> Result<Command> {
    let names = ["micromamba", "mamba", "conda"];
    if let Some(found) = names.iter().find_map(|name| which(name, &sources.path)) {
        return Ok(Command::new(found));
    }
    let program = micromamba::install(sources)
        .context("found no micromamba, mamba or conda on PATH, and could not install one")?;
    let mut command = Command::new(program);
    // micromamba's downloads would otherwise go into the user's home.
    command.env("MAMBA_ROOT_PREFIX", sources.cache.join("micromamba-root"));
    Ok(command)
}
