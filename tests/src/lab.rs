//! The folder, process group and ports that one fleet lives in.

use std::{
    env,
    ffi::OsStr,
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::{net::Port, watchdog::Watchdog};

/// A temporary folder and a process group. The folder is removed and the group is killed when the
/// last handle is dropped, or when this process ends, even by SIGKILL.
pub struct Lab {
    // This field is dropped first, so that processes end before their ports are released.
    watchdog: Watchdog,
    dir: PathBuf,
    logs: PathBuf,
    ports: Mutex<Vec<Port>>,
}

impl Lab {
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

    /// Returns the lab's temporary folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Returns the folder of log files, which outlives the lab if `PENNANT_LAB_LOGS` is set.
    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// Reserves a free loopback address, which no other lab gets while this one lives.
    pub fn free_addr(&self) -> Result<SocketAddr> {
        let port = Port::reserve()?;
        let addr = (Ipv4Addr::LOCALHOST, port.number).into();
        self.ports.lock().push(port);
        Ok(addr)
    }

    /// Returns a command that is killed with the lab. It does not inherit the caller's proxy,
    /// Kubernetes, etcd or Pennant variables, which could point it at another cluster.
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
