//! Charts, through the `helm` binary.
//!
//! Values and passwords go in on standard input or in files. Whatever else comes from the spec is
//! joined to its flag with `=` or follows `--`, so that none of it can become a flag.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{process::Command, sync::Mutex, time::Instant};

use super::{Error, Inputs, chart, sandbox};
use pennant_common::{api::addon, digest::Digest};

const KEPT_CHARTS: usize = 16;
/// How long a failed pull answers for the next cluster that needs the chart.
const FAILURE_LASTS: Duration = Duration::from_secs(3);
/// What a download needs of the hub's environment. A render gets none of it.
const NETWORK_VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

type Pull = tokio::sync::OnceCell<(Instant, Result<Bytes, Error>)>;

pub struct Helm {
    program: PathBuf,
    pulls: Mutex<HashMap<Digest, std::sync::Arc<Pull>>>,
}

impl Helm {
    pub fn new(program: PathBuf) -> Self {
        Self {
            program,
            pulls: Mutex::default(),
        }
    }

    pub async fn pull(
        &self,
        chart: &addon::Helm,
        credentials: Option<(String, String)>,
    ) -> Result<Bytes, Error> {
        let id = Digest::of(
            json!([
                chart.repo,
                chart.chart,
                chart.version,
                chart.plain_http,
                credentials
            ])
            .to_string()
            .as_bytes(),
        );
        let pull = {
            let mut pulls = self.pulls.lock().await;
            pulls.retain(|_, pull| {
                pull.get()
                    .is_none_or(|(at, result)| result.is_ok() || at.elapsed() < FAILURE_LASTS)
            });
            let oldest = pulls
                .iter()
                .filter_map(|(id, pull)| Some((pull.get()?.0, *id)))
                .min();
            if let Some((_, oldest)) =
                oldest.filter(|_| pulls.len() >= KEPT_CHARTS && !pulls.contains_key(&id))
            {
                pulls.remove(&oldest);
            }
            pulls.entry(id).or_default().clone()
        };
        let download = async || {
            let result = self.download(chart, credentials.as_ref()).await;
            (
                Instant::now(),
                result.map_err(|error| {
                    explain(
                        "ChartUnavailable",
                        &format!("cannot fetch the chart {}", chart.chart),
                        error,
                    )
                }),
            )
        };
        pull.get_or_init(download).await.1.clone()
    }

    async fn download(
        &self,
        chart: &addon::Helm,
        credentials: Option<&(String, String)>,
    ) -> Result<Bytes, sandbox::Error> {
        let (home, repo) = (
            TempDir::new()?,
            chart
                .repo
                .as_deref()
                .unwrap_or_default()
                .trim_end_matches('/'),
        );
        let run = async |args: Vec<String>, input: &str| {
            let mut command = self.command(home.path(), args);
            command.envs(
                NETWORK_VARIABLES
                    .iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?))),
            );
            sandbox::run(&mut command, input.as_bytes()).await
        };
        let mut pull = vec!["pull".to_owned(), "--destination=out".to_owned()];
        pull.extend(
            chart
                .version
                .iter()
                .map(|version| format!("--version={version}")),
        );
        let reference = if let Some(registry) = repo.strip_prefix("oci://") {
            let host = registry.split('/').next().unwrap_or_default();
            let auths = credentials.map_or(json!({}), |(user, password)| json!({host: {"auth": STANDARD.encode(format!("{user}:{password}"))}}));
            std::fs::write(
                home.path().join("registry.json"),
                json!({"auths": auths}).to_string(),
            )?;
            pull.extend(chart.plain_http.then(|| "--plain-http".to_owned()));
            format!("{repo}/{}", chart.chart)
        } else {
            let mut add = vec!["repo".to_owned(), "add".to_owned()];
            add.extend(credentials.into_iter().flat_map(|(user, _)| {
                [format!("--username={user}"), "--password-stdin".to_owned()]
            }));
            add.extend(["--", "source", repo].map(str::to_owned));
            run(add, credentials.map_or("", |(_, password)| password)).await?;
            format!("source/{}", chart.chart)
        };
        pull.extend(["--".to_owned(), reference]);
        let out = home.path().join("out");
        std::fs::create_dir(&out)?;
        run(pull, "").await?;
        let file = std::fs::read_dir(out)?
            .next()
            .ok_or_else(|| sandbox::Error::Failed("helm saved no file".to_owned()))??;
        if file.metadata()?.len() > chart::ARCHIVE_BYTES as u64 {
            return Err(sandbox::Error::Failed(format!(
                "it is larger than {} MiB",
                chart::ARCHIVE_BYTES >> 20
            )));
        }
        Ok(std::fs::read(file.path())?.into())
    }

    pub async fn template(
        &self,
        archive: &[u8],
        release: &str,
        inputs: &Inputs<'_>,
        values: &Value,
        apis: &[String],
    ) -> Result<Vec<u8>, Error> {
        let rendering = async {
            let home = TempDir::new()?;
            std::fs::write(home.path().join("chart.tgz"), archive)?;
            let mut args = ["template", "--include-crds", "--skip-tests", "--values=-"]
                .map(str::to_owned)
                .to_vec();
            args.push(format!("--namespace={}", inputs.namespace()));
            args.push(format!(
                "--kube-version={}",
                inputs.facts.kubernetes_version
            ));
            let plain = |api: &&String| {
                api.chars()
                    .all(|c| c.is_ascii_alphanumeric() || "./-".contains(c))
            };
            args.extend(
                apis.iter()
                    .filter(plain)
                    .map(|api| format!("--api-versions={api}")),
            );
            args.extend(
                (!chart::schemas_are_closed(archive))
                    .then(|| "--skip-schema-validation".to_owned()),
            );
            args.extend(["--", release, "./chart.tgz"].map(str::to_owned));
            sandbox::run(
                &mut self.command(home.path(), args),
                values.to_string().as_bytes(),
            )
            .await
        };
        rendering
            .await
            .map_err(|error| explain("RenderFailed", "the chart fails", error))
    }

    fn command(&self, home: &Path, args: Vec<String>) -> Command {
        // The child has no PATH, so the search is done here, and afresh each time.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&path)
            .map(|dir| dir.join(&self.program))
            .find(|file| file.is_file());
        let program = found
            .filter(|_| self.program.components().count() == 1)
            .unwrap_or_else(|| self.program.clone());
        let mut command = sandbox::command(&std::path::absolute(&program).unwrap_or(program), args);
        command
            .current_dir(home)
            .env("HOME", home)
            .env("TMPDIR", home)
            .env("GOMAXPROCS", "2");
        command
            .env("HELM_REGISTRY_CONFIG", home.join("registry.json"))
            .env("KUBECONFIG", home.join("none"));
        command
    }
}

fn explain(reason: &'static str, what: &str, error: sandbox::Error) -> Error {
    match error {
        sandbox::Error::Start(error) => Error::new(
            "HelmMissing",
            format!("cannot run helm: {error}; install it, or set --helm"),
        ),
        sandbox::Error::Failed(text) => {
            let lines = text.lines().map(str::trim).filter(|line| {
                !line.is_empty() && !line.contains("--debug") && !line.starts_with("level=")
            });
            let cause = lines.collect::<Vec<_>>().join(" ");
            Error::new(
                reason,
                format!("{what}: {}", cause.trim_start_matches("Error: ")),
            )
        }
        other => Error::new(reason, format!("{what}: {other}")),
    }
}
