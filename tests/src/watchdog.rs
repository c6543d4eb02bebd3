//! Cleanup that does not depend on the test process living to do it.
//!
//! `Drop` runs neither after a signal nor for a `static`, but the kernel closes a process's pipes
//! however it ends. So two shells wait on a chain of pipes:
//!
//! ```text
//! test process --> leader: kills its own process group --> sweeper: removes the folder
//! ```
//!
//! The leader dies with its group, so it can never signal a reused id. The sweeper has a group of
//! its own, out of reach of both the leader and a terminal's Ctrl-C.

use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

const LEADER: &str = "read -r _; kill -s KILL 0";

// The sweeper tries twice, since a dying process can finish a write that makes the first `rm` fail.
const SWEEPER: &str = r#"read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;

pub(crate) struct Watchdog {
    leader: Child,
    sweeper: Child,
}

impl Watchdog {
    pub(crate) fn start(dir: &Path) -> Result<Self> {
        let mut leader = shell(LEADER)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("starting the watchdog")?;
        let sweeper = shell(SWEEPER)
            .arg(dir)
            .stdin(leader.stdout.take().context("the watchdog has no pipe")?)
            .stdout(Stdio::null())
            .spawn()
            .context("starting the sweeper")?;
        Ok(Self { leader, sweeper })
    }

    /// Returns the id of the process group that is killed when the lab ends.
    pub(crate) fn group(&self) -> i32 {
        self.leader.id().cast_signed()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        drop(self.leader.stdin.take());
        let _ = self.leader.wait();
        let _ = self.sweeper.wait();
    }
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .arg("-c")
        // An orphaned group with a stopped member gets SIGHUP, just when the script must clean up.
        .arg(format!("trap '' HUP INT TERM; {script}"))
        .arg("pennant-lab-watchdog")
        .stderr(Stdio::null())
        .process_group(0);
    command
}
