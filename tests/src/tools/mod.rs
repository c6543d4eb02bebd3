//! Finding the programs that a lab runs.

mod cache;
mod conda;
pub mod debian;
mod download;
mod envtest;
mod micromamba;

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow, ensure};

/// The programs of a control plane.
#[derive(Clone, Debug, PartialEq)]
pub struct Tools {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub kubectl: PathBuf,
    /// `None` if the tools come from envtest's releases, which have no controller manager.
    pub controller_manager: Option<PathBuf>,
}

/// Where [`Tools`] come from.
#[derive(Clone, Debug)]
pub struct Sources {
    /// Folders to search, in order, for the tools and then for a conda client.
    pub path: Vec<PathBuf>,
    /// The folder to install into.
    pub cache: PathBuf,
    /// The URL of envtest's list of releases and checksums.
    pub envtest_index: String,
    /// The URL of the conda channel that has micromamba, for when `path` has no client.
    pub micromamba_channel: String,
}

impl Sources {
    /// Reads `KUBEBUILDER_ASSETS`, `PATH` and `PENNANT_LAB_CACHE`.
    pub fn from_env() -> Result<Self> {
        let mut path = Vec::from_iter(folder_in("KUBEBUILDER_ASSETS"));
        path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let cache = folder_in("PENNANT_LAB_CACHE")
            .or_else(|| Some(folder_in("XDG_CACHE_HOME")?.join("pennant")))
            .or_else(|| Some(env::home_dir()?.join(".cache/pennant")))
            .context("found no cache folder; set PENNANT_LAB_CACHE")?;
        Ok(Self {
            path,
            cache,
            envtest_index: envtest::INDEX.to_owned(),
            micromamba_channel: micromamba::CHANNEL.to_owned(),
        })
    }
}

impl Tools {
    /// Returns the tools that the environment selects, found or installed once per process.
    pub fn get() -> Result<&'static Self> {
        static TOOLS: LazyLock<Result<Tools>> =
            LazyLock::new(|| match env::var("PENNANT_LAB_KUBERNETES") {
                Ok(version) if !version.is_empty() => Tools::of_version(&version),
                _ => Tools::obtain(&Sources::from_env()?),
            });
        TOOLS.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Installs the tools of one Kubernetes version, such as `1.30.3`, from conda-forge.
    pub fn of_version(version: &str) -> Result<Self> {
        conda::install_version(&Sources::from_env()?, version)
            .with_context(|| format!("installing Kubernetes {version}"))
    }

    /// Finds the tools, or else installs them from conda-forge, or else from envtest.
    pub fn obtain(sources: &Sources) -> Result<Self> {
        if let Some(tools) = Self::search(&sources.path) {
            return Ok(tools);
        }
        conda::install(sources).or_else(|conda| {
            envtest::install(sources).map_err(|envtest| {
                anyhow!(
                    "found no etcd, kube-apiserver and kubectl in KUBEBUILDER_ASSETS or on PATH, \
                     and could not install them\nconda-forge: {conda:#}\nenvtest: {envtest:#}"
                )
            })
        })
    }

    /// Returns another Kubernetes program from the API server's folder, so that the versions match.
    pub fn beside(&self, name: &str) -> Result<PathBuf> {
        let path = self.api_server.with_file_name(name);
        ensure!(
            is_executable(&path),
            "{} is missing; conda-forge's kubernetes-server has it",
            path.display()
        );
        Ok(path)
    }

    fn search(folders: &[PathBuf]) -> Option<Self> {
        let api_server = which("kube-apiserver", folders)?;
        // Programs in the API server's folder match its version, and a kubectl on PATH may not.
        let beside = [api_server.parent()?.to_owned()];
        let find = |name| which(name, &beside).or_else(|| which(name, folders));
        Some(Self {
            etcd: find("etcd")?,
            kubectl: find("kubectl")?,
            controller_manager: find("kube-controller-manager"),
            api_server,
        })
    }
}

/// Returns the `helm` on PATH, or else installs conda-forge's. Only the tests of charts need it.
pub fn helm() -> Result<&'static Path> {
    static HELM: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        let sources = Sources::from_env()?;
        which("helm", &sources.path).map_or_else(|| conda::install_helm(&sources), Ok)
    });
    HELM.as_deref()
        .map_err(|error| anyhow!("found no helm on PATH, and could not install it: {error:#}"))
}

/// Returns the `kustomize` on PATH, or else installs the version in Pennant's image.
pub fn kustomize() -> Result<PathBuf> {
    let found = which("kustomize", &Sources::from_env()?.path);
    found.map_or_else(|| conda::install_program("kustomize", conda::KUSTOMIZE), Ok)
}

/// The flags of oras and cosign differ between versions, so those on PATH are not used.
pub(crate) fn oras() -> Result<PathBuf> {
    conda::install_program("oras", conda::ORAS)
}

pub(crate) fn cosign() -> Result<PathBuf> {
    conda::install_program("cosign", conda::COSIGN)
}

/// The browser that the dashboard's tests drive.
pub(crate) enum WebDriver {
    Chromium { driver: PathBuf },
    Firefox { prefix: PathBuf },
}

impl WebDriver {
    /// Uses the ChromeDriver in `PENNANT_LAB_CHROMEDRIVER` or on PATH, or else conda-forge's
    /// Firefox. An empty variable chooses Firefox even if PATH has a ChromeDriver.
    pub(crate) fn obtain() -> Result<Self> {
        let sources = Sources::from_env()?;
        let driver = match env::var_os("PENNANT_LAB_CHROMEDRIVER") {
            Some(named) => (!named.is_empty()).then(|| named.into()),
            None => which("chromedriver", &sources.path),
        };
        if let Some(driver) = driver {
            return Ok(Self::Chromium { driver });
        }
        let prefix = conda::install_firefox(&sources).context(
            "could not install Firefox; the dashboard's tests can also use a chromedriver on PATH",
        )?;
        Ok(Self::Firefox { prefix })
    }
}

/// Returns the path of one of Pennant's binaries, in `PENNANT_LAB_BIN` or Cargo's target folder.
pub fn binary(name: &str) -> Result<PathBuf> {
    let folder = match folder_in("PENNANT_LAB_BIN") {
        Some(folder) => folder,
        None => {
            let mut folder = env::current_exe()?;
            folder.pop();
            // Cargo puts test executables one level below the binaries.
            if folder.ends_with("deps") {
                folder.pop();
            }
            folder
        }
    };
    let path = folder.join(name);
    ensure!(
        is_executable(&path),
        "{} is missing; run `make test`, which builds it first",
        path.display()
    );
    Ok(path)
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    // `absolute` refuses an empty path, so an empty variable counts as unset.
    path::absolute(env::var_os(variable)?).ok()
}

fn which(name: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    folders
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
