//! Each test runs a copy of itself that owns a lab, ends that copy, and looks at what is left.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, OnceLock},
    thread,
};

use anyhow::{Context, Result};
use pennant_lab::{ControlPlane, Controllers, Lab, Process, wait};
use rustix::process::{Pid, Signal, kill_process_group};

const IS_COPY: &str = "PENNANT_LAB_TEST_COPY";

fn is_copy() -> bool {
    env::var_os(IS_COPY).is_some()
}

/// Returns a command that reruns the current test in its own process group, like a shell's job.
fn copy() -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["--exact", "--nocapture"])
        .arg(thread::current().name().context("the test has no name")?)
        .env(IS_COPY, "1")
        .process_group(0);
    Ok(command)
}

/// Starts a shell that ignores HUP, INT and TERM, and its child. Both name the lab's folder.
fn stubborn(lab: &Arc<Lab>) -> Result<Process> {
    let script = r#"trap '' HUP INT TERM; sh -c 'echo up; sleep 600; :' "$0" & wait"#;
    let dir = lab.dir().display().to_string();
    let process = Process::new(lab, "stubborn", "sh", ["-c", script, &dir])?;
    process.start()?;
    process.wait_log("up")?;
    Ok(process)
}

/// Runs in the copy: prints the lab's folder, and then waits for standard input to close.
fn hold(lab: &Lab) -> Result<()> {
    println!("\nlab={}", lab.dir().display());
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

struct Owner {
    child: Child,
    dir: PathBuf,
}

impl Owner {
    fn start() -> Result<Self> {
        let mut child = copy()?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let dir = BufReader::new(child.stdout.as_mut().context("no pipe")?)
            .lines()
            .map_while(Result::ok)
            .find_map(|line| line.strip_prefix("lab=").map(PathBuf::from))
            .context("the copy started no lab")?;
        let owner = Self { child, dir };
        assert!(owner.dir.exists());
        assert!(running_in(&owner.dir)?.contains("sleep 600"));
        Ok(owner)
    }

    /// Signals the copy's whole group, as a terminal or a test runner does.
    fn end_with(&mut self, signal: Signal) -> Result<ExitStatus> {
        kill_process_group(Pid::from_child(&self.child), signal)?;
        // `wait` would close the input, and let the copy end by itself.
        let _input = self.child.stdin.take();
        Ok(self.child.wait()?)
    }
}

/// Returns the command lines of the running processes that mention `dir`.
fn running_in(dir: &Path) -> Result<String> {
    let ps = Command::new("ps").args(["-Aww", "-o", "args="]).output()?;
    anyhow::ensure!(ps.status.success(), "ps failed");
    let dir = dir.display().to_string();
    let all = String::from_utf8_lossy(&ps.stdout);
    Ok(all.lines().filter(|line| line.contains(&dir)).collect())
}

fn wait_gone(dir: &Path) -> Result<()> {
    wait::holds("the lab's processes and folder to go", || {
        Ok(running_in(dir)?.is_empty() && !dir.exists())
    })
}

#[test]
fn drop_leaves_nothing_and_other_labs_go_on() -> Result<()> {
    let (lab, other) = (Lab::new()?, Lab::new()?);
    let (process, _bystander) = (stubborn(&lab)?, stubborn(&other)?);
    let dir = lab.dir().to_owned();
    drop((lab, process));
    assert!(!dir.exists());
    wait_gone(&dir)?;
    assert!(running_in(other.dir())?.contains("sleep 600"));
    Ok(())
}

#[test]
fn sigkill_leaves_nothing() -> Result<()> {
    if is_copy() {
        let lab = Lab::new()?;
        let _planes = ControlPlane::start_all(&lab, &[("doomed", Controllers::Off)])?;
        let _process = stubborn(&lab)?;
        return hold(&lab);
    }
    let mut owner = Owner::start()?;
    assert!(running_in(&owner.dir)?.contains("kube-apiserver"));
    assert_eq!(owner.end_with(Signal::KILL)?.signal(), Some(9));
    wait_gone(&owner.dir)
}

#[test]
fn ctrl_c_leaves_nothing() -> Result<()> {
    if is_copy() {
        let lab = Lab::new()?;
        let _process = stubborn(&lab)?;
        // Background jobs ignore SIGINT. This handler ends the copy there too, with no `Drop`.
        return pennant_lab::block_on(async {
            use tokio::signal::unix::{SignalKind, signal};
            let mut interrupt = signal(SignalKind::interrupt())?;
            tokio::spawn(async move {
                interrupt.recv().await;
                std::process::exit(130);
            });
            hold(&lab)
        });
    }
    let mut owner = Owner::start()?;
    assert_eq!(owner.end_with(Signal::INT)?.code(), Some(130));
    wait_gone(&owner.dir)
}

#[test]
fn a_static_lab_leaves_nothing_at_exit() -> Result<()> {
    if is_copy() {
        static KEPT: OnceLock<Process> = OnceLock::new();
        let lab = Lab::new()?;
        assert!(KEPT.set(stubborn(&lab)?).is_ok());
        return hold(&lab);
    }
    let mut owner = Owner::start()?;
    assert!(owner.child.wait()?.success());
    wait_gone(&owner.dir)
}

#[test]
fn a_panic_prints_the_end_of_the_log_and_logs_can_be_kept() -> Result<()> {
    if is_copy() {
        let process = Process::new(&Lab::new()?, "talker", "seq", ["1001", "1100"])?;
        process.start()?;
        process.wait_log("1100")?;
        panic!("on purpose");
    }
    let logs = tempfile::tempdir()?;
    let output = copy()?.env("PENNANT_LAB_LOGS", logs.path()).output()?;
    let stderr = String::from_utf8(output.stderr)?;
    assert!(stderr.contains("--- log of talker ---\n1061\n"), "{stderr}");
    assert!(stderr.contains("\n1100\n"), "{stderr}");

    let folder = fs::read_dir(logs.path())?.next().context("no logs")??;
    let kept = fs::read_to_string(folder.path().join("talker.log"))?;
    assert_eq!(kept.lines().count(), 100);
    Ok(())
}

#[test]
fn children_do_not_inherit_the_callers_settings() -> Result<()> {
    let withheld = ["HTTPS_PROXY", "all_proxy", "PENNANT_HUB", "KUBECONFIG"];
    if is_copy() {
        let lab = Lab::new()?;
        let seen = String::from_utf8(lab.command("env").output()?.stdout)?;
        let has = |name| seen.lines().any(|line| line == format!("{name}=set"));
        assert!(has("UNRELATED"));
        assert!(!withheld.into_iter().any(has));
        return Ok(());
    }
    let output = copy()?
        .envs(withheld.map(|name| (name, "set")))
        .env("UNRELATED", "set")
        .output()?;
    let report = String::from_utf8(output.stdout)?;
    assert!(report.contains("1 passed"), "{report}");
    Ok(())
}
