//! Runs the `helm` program.
//!
//! Values and passwords go in on standard input or in files. Whatever else comes from the spec is
//! joined to its flag with `=` or follows `--`, so that none of it can become a flag.

mod api_server;
pub mod limiter;
mod output;
pub mod repository;
pub(crate) mod template;
mod values;

use std::path::{Path, PathBuf};

use pennant_api::{Problem, Reason};
use tempfile::TempDir;
use tokio::{process::Command, sync::OnceCell};

use crate::{problem, sandbox};

const SUPPORTED: &str = "v4.";

pub struct Helm {
    pub program: PathBuf,
    checked: OnceCell<()>,
}

impl Helm {
    pub fn new(program: PathBuf) -> Self {
        Self {
            program,
            checked: OnceCell::new(),
        }
    }

    /// Fails unless Helm runs and has a supported version. Helm 3 would render with made-up APIs.
    pub async fn check(&self) -> Result<(), Problem> {
        let checking = async || {
            let home = TempDir::new().map_err(problem::failed)?;
            let mut command = self.command(
                home.path(),
                vec!["version".into(), "--template={{.Version}}".into()],
            );
            let output = sandbox::run(&mut command, b"").await;
            let output = output.map_err(|error| {
                explain(Reason::HelmMissing, "cannot tell helm's version", error)
            })?;
            let version = String::from_utf8_lossy(&output);
            if version.starts_with(SUPPORTED) {
                return Ok(());
            }
            let message = format!(
                "{} is version {}, and charts need Helm 4; install that, or name it with --helm or PENNANT_HELM",
                self.program.display(),
                version.trim()
            );
            Err(Problem::clipped(Reason::HelmUnsupported, message))
        };
        self.checked.get_or_try_init(checking).await.copied()
    }

    pub fn command(&self, home: &Path, args: Vec<String>) -> Command {
        let mut command = sandbox::command(&sandbox::locate(&self.program), args);
        command
            .current_dir(home)
            .env("HOME", home)
            .env("TMPDIR", home)
            .env("GOMAXPROCS", "2");
        // Most runs are too short to need Go's collector. The limit keeps the others in the sandbox's.
        command.env("GOGC", "300").env("GOMEMLIMIT", "640MiB");
        command
            .env("HELM_REGISTRY_CONFIG", home.join("registry.json"))
            .env("KUBECONFIG", home.join("none"));
        command
    }
}

pub fn explain(reason: Reason, what: &str, error: sandbox::Error) -> Problem {
    match error {
        sandbox::Error::Start(error) => Problem::clipped(
            Reason::HelmMissing,
            format!("cannot run helm: {error}; install it, or set --helm"),
        ),
        sandbox::Error::Failed(text) => {
            let lines = text.lines().map(str::trim).filter(|line| {
                !line.is_empty() && !line.contains("--debug") && !line.starts_with("level=")
            });
            let cause = lines.collect::<Vec<_>>().join(" ");
            Problem::clipped(
                reason,
                format!("{what}: {}", cause.trim_start_matches("Error: ")),
            )
        }
        other => Problem::clipped(reason, format!("{what}: {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_shown_without_helms_prefix_log_lines_and_advice() {
        let printed = "level=WARN msg=old\nError: no such chart\n\nUse --debug flag to see more\n";
        let error = sandbox::Error::Failed(printed.to_owned());
        assert_eq!(
            explain(Reason::RenderFailed, "the chart fails", error).message,
            "the chart fails: no such chart"
        );
    }
}
