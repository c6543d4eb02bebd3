//! A long-running program that tests stop, kill and start again.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, ExitStatus},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Lab, wait};

const TAIL_LINES: usize = 40;

/// A program with fixed arguments and one log file. It is killed on drop.
pub struct Process {
    label: String,
    program: PathBuf,
    args: Vec<OsString>,
    variables: Mutex<BTreeMap<String, String>>,
    log: PathBuf,
    quiet: bool,
    run: Mutex<Option<Run>>,
    lab: Arc<Lab>,
}

/// The most recent run of the program.
struct Run {
    child: Child,
    log_offset: usize,
}

impl Process {
    /// Prepares a process without starting it. The label names its log file.
    pub fn new(
        lab: &Arc<Lab>,
        label: &str,
        program: impl AsRef<Path>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Self> {
        Ok(Self {
            label: label.to_owned(),
            program: program.as_ref().to_owned(),
            args: args.into_iter().map(|arg| arg.as_ref().into()).collect(),
            variables: Mutex::default(),
            log: new_log(lab, label)?,
            quiet: false,
            run: Mutex::new(None),
            lab: lab.clone(),
        })
    }

    /// Keeps this log out of a panicking test's output.
    pub(crate) fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Sets the program that later starts will run, as in an upgrade.
    pub fn set_program(&mut self, program: PathBuf) {
        self.program = program;
    }

    /// Sets an environment variable for later starts.
    pub fn set_env(&self, name: &str, value: &str) {
        self.variables
            .lock()
            .insert(name.to_owned(), value.to_owned());
    }

    /// Starts the process, for the first time or again. Its output is appended to the same log.
    pub fn start(&self) -> Result<()> {
        let mut run = self.run.lock();
        if let Some(run) = &mut *run {
            let ended = run.child.try_wait()?.is_some();
            ensure!(ended, "{} is already running", self.label);
        }
        let log = File::options().append(true).open(&self.log)?;
        let log_offset = log.metadata()?.len().try_into()?;
        let child = self
            .lab
            .command(&self.program)
            .args(&self.args)
            .envs(&*self.variables.lock())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("starting {}", self.program.display()))?;
        *run = Some(Run { child, log_offset });
        Ok(())
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait_exit(wait::DEADLINE)
    }

    /// Suspends the process with SIGSTOP, to imitate a starved or suspended machine.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Resumes a frozen process.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        self.with_run(|run| {
            // The pid can't be reused until the child is reaped, and reaping needs this lock.
            if run.child.try_wait()?.is_none() {
                kill_process(Pid::from_child(&run.child), signal)?;
            }
            Ok(())
        })
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&self) -> Result<()> {
        self.with_run(|run| {
            run.child.kill()?;
            run.child.wait()?;
            Ok(())
        })
    }

    /// Returns the process id of the latest run.
    pub fn pid(&self) -> Result<u32> {
        self.with_run(|run| Ok(run.child.id()))
    }

    /// Whether the process has started and not ended. A frozen process counts as running.
    pub fn is_running(&self) -> bool {
        matches!(self.exit_status(), Ok(None))
    }

    /// Waits for the process to end by itself.
    pub fn wait_exit(&self, deadline: Duration) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.label);
        wait::until_within(deadline, &what, || self.exit_status())
            .map_err(|error| self.with_tail(&error))
    }

    /// Waits until the latest run logs `text`. The lines of earlier runs don't count.
    pub fn wait_log(&self, text: &str) -> Result<()> {
        let offset = self.with_run(|run| Ok(run.log_offset))?;
        self.wait_for(&format!("{text:?} in the log of {}", self.label), || {
            let log = fs::read(&self.log)?;
            Ok(String::from_utf8_lossy(log.get(offset..).unwrap_or_default()).contains(text))
        })
    }

    /// Like [`wait::holds`], but gives up as soon as the process exits, and quotes its log.
    pub fn wait_for(&self, what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
        self.exit_status()?;
        let outcome = wait::until(what, || {
            // Check for an exit first, so that the probe sees all that the process did before it.
            let exit = self.exit_status()?;
            match (probe(), exit) {
                (Ok(true), _) => Ok(Some(None)),
                (_, Some(status)) => Ok(Some(Some(status))),
                (not_yet, None) => not_yet.map(|_| None),
            }
        });
        match outcome.map_err(|error| self.with_tail(&error))? {
            None => Ok(()),
            Some(status) => bail!(
                "{} ended ({status}) during the wait for {what}\n{}",
                self.label,
                self.log_tail()
            ),
        }
    }

    /// Returns the standard output and standard error of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Returns the last lines of the log, under a heading.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let mut lines: Vec<_> = log.lines().rev().take(TAIL_LINES).collect();
        lines.reverse();
        format!("--- log of {} ---\n{}\n", self.label, lines.join("\n"))
    }

    fn exit_status(&self) -> Result<Option<ExitStatus>> {
        self.with_run(|run| Ok(run.child.try_wait()?))
    }

    fn with_run<T>(&self, action: impl FnOnce(&mut Run) -> Result<T>) -> Result<T> {
        match &mut *self.run.lock() {
            Some(run) => action(run),
            None => bail!("{} was never started", self.label),
        }
    }

    fn with_tail(&self, error: &anyhow::Error) -> anyhow::Error {
        anyhow::anyhow!("{error:#}\n{}", self.log_tail())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let was_started = self.kill().is_ok();
        if was_started && !self.quiet && thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}

/// Creates a log file. A reused label gets a number, so that no two processes share a log.
fn new_log(lab: &Lab, label: &str) -> Result<PathBuf> {
    let mut path = lab.logs().join(format!("{label}.log"));
    let mut number = 1;
    while let Err(error) = File::create_new(&path) {
        if error.kind() != std::io::ErrorKind::AlreadyExists {
            return Err(error).with_context(|| format!("creating {}", path.display()));
        }
        number += 1;
        path.set_file_name(format!("{label}.{number}.log"));
    }
    Ok(path)
}
