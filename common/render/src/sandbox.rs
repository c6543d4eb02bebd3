//! Runs a program with no environment, and with limits on time, memory and output.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use pennant_api::limits;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const MEMORY_BYTES: u64 = 1 << 30;
const ERROR_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Start(io::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it ran for more than {} seconds", TIMEOUT.as_secs())]
    TimedOut,
    #[error("it printed more than {} MiB", limits::BUNDLE_BYTES >> 20)]
    TooMuchOutput,
    #[error("it needs more than {} MiB of memory, or it crashed", MEMORY_BYTES >> 20)]
    Crashed,
    #[error("{0}")]
    Failed(String),
}

/// Returns the program's absolute path. The child has no PATH, so the search is done here, and
/// afresh each time.
pub fn locate(program: &Path) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path)
        .map(|dir| dir.join(program))
        .find(|file| file.is_file());
    let program = found
        .filter(|_| program.components().count() == 1)
        .unwrap_or_else(|| program.to_owned());
    std::path::absolute(&program).unwrap_or(program)
}

pub fn command(program: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(program);
    command.args(args).env_clear().kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Returns what the program printed.
pub async fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>, Error> {
    let mut child = command.spawn().map_err(Error::Start)?;
    limit_memory(&child)?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A program that fails early does not read it all, and says why itself.
            drop(stdin.write_all(input).await);
        }
        Ok(())
    };
    let running = async {
        let read_errors = async { read(stderr, ERROR_BYTES).await.map_err(|_| Error::Crashed) };
        let ((), output, errors) =
            tokio::try_join!(feed, read(stdout, limits::BUNDLE_BYTES), read_errors)?;
        match child.wait().await?.code() {
            Some(0) => Ok(output),
            Some(1) => Err(Error::Failed(String::from_utf8_lossy(&errors).into_owned())),
            _ => Err(Error::Crashed),
        }
    };
    tokio::time::timeout(TIMEOUT, running)
        .await
        .map_err(|_| Error::TimedOut)?
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() > limit {
        Err(Error::TooMuchOutput)
    } else {
        Ok(bytes)
    }
}

/// The limit applies before the program is given its input.
#[cfg(target_os = "linux")]
fn limit_memory(child: &Child) -> io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let limit = Rlimit {
        current: Some(MEMORY_BYTES),
        maximum: Some(MEMORY_BYTES),
    };
    match child
        .id()
        .and_then(|id| Pid::from_raw(id.cast_signed()))
        .map(|pid| prlimit(Some(pid), Resource::Data, limit))
    {
        // The child has ended already, or has a lower limit.
        Some(Err(error))
            if ![rustix::io::Errno::SRCH, rustix::io::Errno::PERM].contains(&error) =>
        {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_: &Child) -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    async fn shell(script: &str) -> Result<String, Error> {
        let output = run(&mut command(Path::new("/bin/sh"), ["-c", script]), b"go\n").await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    #[tokio::test]
    async fn a_child_has_no_environment_and_bounded_memory_and_output() {
        let seen = shell("read go; echo \"[$CARGO_PKG_NAME]\"; ulimit -d")
            .await
            .unwrap();
        assert_eq!(seen, format!("[]\n{}\n", MEMORY_BYTES >> 10));
        assert!(matches!(shell("exec yes").await, Err(Error::TooMuchOutput)));
    }
}
