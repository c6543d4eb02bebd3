//! The folder, process group and ports that one fleet lives in.

use std::{
    env,
    ffi::OsStr,
    fs,
    fs::Permissions,
    net::{Ipv4Addr, SocketAddr},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::{net::Port, watchdog::Watchdog};

/// A temporary folder and a process group. Both go when the last handle is dropped or this
/// process ends, even by SIGKILL.
pub struct Lab {
    // First, so that processes end before their ports are given up.
    watchdog: Watchdog,
    dir: PathBuf,
    logs: PathBuf,
    ports: Mutex<Vec<Port>>,
}

impl Lab {
    /// Makes an empty lab.
    pub fn new() -> Result<Arc<Self>> {
        let temp = tempfile::Builder::new()
            .prefix("pennant-lab-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("making the lab's folder")?;
        let watchdog = Watchdog::start(temp.path())?;
        let dir = temp.keep();
        let logs = log_folder(&dir)?;
        fs::create_dir_all(&logs).with_context(|| format!("making {}", logs.display()))?;
        Ok(Arc::new(Self {
            watchdog,
            dir,
            logs,
            ports: Mutex::default(),
        }))
    }

    /// The temporary folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The folder of log files.
    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// A free loopback address, which no other lab gets while this one lives.
    pub fn free_addr(&self) -> Result<SocketAddr> {
        let port = Port::reserve()?;
        let addr = (Ipv4Addr::LOCALHOST, port.number).into();
        self.ports.lock().push(port);
        Ok(addr)
    }

    /// A command that ends with the lab, and that the caller's environment can't point elsewhere.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os().filter(|(name, _)| is_withheld(name)) {
            command.env_remove(name);
        }
        command
            .env("KUBECACHEDIR", self.dir.join("kubectl-cache"))
            .env("KUBERC", "off")
            .env("NO_COLOR", "1")
            // A read of the terminal from a background group would stop the whole group.
            .stdin(Stdio::null())
            .process_group(self.watchdog.group());
        command
    }
}

fn is_withheld(variable: &OsStr) -> bool {
    let name = variable.to_string_lossy().to_ascii_uppercase();
    name.ends_with("_PROXY")
        || ["PENNANT_", "KUBE", "ETCD_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

fn log_folder(dir: &Path) -> Result<PathBuf> {
    let Some(kept) = env::var_os("PENNANT_LAB_LOGS").filter(|value| !value.is_empty()) else {
        return Ok(dir.join("logs"));
    };
    // The test harness names each thread after its test.
    let test = thread::current().name().unwrap_or("lab").replace("::", ".");
    let unique = dir.file_name().unwrap_or_default().display();
    Ok(path::absolute(kept)?.join(format!("{test}.{unique}")))
}
