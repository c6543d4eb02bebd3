//! Namespaces around the whole test. No packet can leave them, and when their first process ends
//! the kernel ends the others, and drops every mount and network device.

use std::{env, ffi::OsString, path::Path};

use anyhow::{Context, Result, ensure};
use pennant_lab::{Lab, Tools, helm};
use rustix::process::{Pid, geteuid, getppid};

use crate::{cgroups::Cgroups, node};

pub const INSIDE: &str = "--inside";

/// The programs that the test needs, each with its Debian package.
const NEEDS: [(&str, &str); 8] = [
    ("unshare", "util-linux"),
    ("nsenter", "util-linux"),
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("nft", "nftables"),
    ("ip", "iproute2"),
    ("busybox", "busybox-static"),
];

/// The first process in the namespaces. It does not `exec` the test, since it must reap orphans.
const INIT: &str = r#"
set -e
# Without -n, mount keeps notes in the machine's /run.
mount() { command mount -n "$@"; }
# The kubelet sets these, and they belong to the whole machine.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  [ -e "/proc/sys/$setting" ] || continue
  copy=$(mktemp)
  cat "/proc/sys/$setting" >"$copy"
  mount --bind "$copy" "/proc/sys/$setting"
done
# Each tree of control groups takes its hierarchy's place. runc would see through a plain bind.
aside=$(mktemp -d)
while [ "$1" != -- ]; do
  mount --bind "$1" "$aside"
  umount -n --lazy "$2"
  mount --move "$aside" "$2"
  shift 2
done
shift
"$@"
exit
"#;

/// Runs this program again, inside new namespaces.
pub fn run(args: &[OsString]) -> Result<()> {
    ensure!(
        geteuid().is_root(),
        "real nodes need root: sudo -E env \"PATH=$PATH\" make test-pods"
    );
    let path = env::var_os("PATH").unwrap_or_default();
    for (program, package) in NEEDS {
        let found = env::split_paths(&path).any(|folder| folder.join(program).exists());
        ensure!(found, "found no {program} on PATH; install {package}");
    }
    node::cni_plugins()?;
    // Install the tools now, since nothing can be downloaded inside the namespaces.
    Tools::get()?.beside("kubelet")?;
    helm()?;

    let cgroups = Cgroups::make()?;
    let lab = Lab::new()?;
    let handed_on = env::vars_os().filter(|(name, _)| {
        name == "KUBEBUILDER_ASSETS" || name.to_string_lossy().starts_with("PENNANT_LAB_")
    });
    let status = lab
        .command("unshare")
        .args(["--net", "--mount", "--pid", "--uts", "--ipc"])
        .args([
            "--fork",
            "--kill-child",
            "--mount-proc",
            "--propagation=private",
        ])
        .args(["sh", "-c", INIT, "init"])
        .args(cgroups.mounts().flat_map(<[&Path; 2]>::from))
        .arg("--")
        .arg(env::current_exe()?)
        .arg(INSIDE)
        .args(args)
        .envs(handed_on)
        .env("TMPDIR", lab.dir())
        .status()
        .context("running unshare")?;
    ensure!(status.success(), "the test in pods failed ({status})");
    Ok(())
}

/// Fails outside the namespaces, since the test must never change the machine's own network.
pub fn check_inside() -> Result<()> {
    let routes = std::fs::read_to_string("/proc/net/route")?;
    ensure!(
        getppid().is_some_and(Pid::is_init) && routes.lines().count() <= 1,
        "{INSIDE} is only for this program's own use"
    );
    Ok(())
}
