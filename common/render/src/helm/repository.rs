//! Downloads a chart from an HTTP repository or an OCI registry, with `helm pull`.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_api::{Problem, Reason, addon};
use serde_json::json;
use tempfile::TempDir;

use super::{Helm, explain};
use crate::{chart, sandbox};

/// A download gets these variables from the hub's environment. A render gets none.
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

#[derive(Default)]
pub struct Access {
    /// The login is a username and a password.
    pub login: Option<(String, String)>,
    /// The CA's certificate is in PEM.
    pub ca: Option<String>,
}

pub async fn download(
    helm: &Helm,
    repo: &str,
    spec: &addon::Helm,
    access: &Access,
) -> Result<Vec<u8>, Problem> {
    let outcome = pull(helm, repo.trim_end_matches('/'), spec, access).await;
    outcome.map_err(|error| {
        explain(
            Reason::ChartUnavailable,
            &format!("cannot fetch the chart {} from {repo}", spec.chart),
            error,
        )
    })
}

async fn pull(
    helm: &Helm,
    repo: &str,
    spec: &addon::Helm,
    access: &Access,
) -> Result<Vec<u8>, sandbox::Error> {
    let home = TempDir::new()?;
    let run = async |args: Vec<String>, input: &str| {
        let mut command = helm.command(home.path(), args);
        command.envs(
            NETWORK_VARIABLES
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        sandbox::run(&mut command, input.as_bytes()).await
    };
    let ca_file = home.path().join("ca.crt");
    access
        .ca
        .iter()
        .try_for_each(|ca| fs::write(&ca_file, ca))?;
    let trust = access
        .ca
        .as_ref()
        .map(|_| format!("--ca-file={}", ca_file.display()));
    let mut pull = vec!["pull".to_owned(), "--destination=out".to_owned()];
    pull.extend(trust.clone());
    pull.extend(
        spec.version
            .iter()
            .map(|version| format!("--version={version}")),
    );
    let reference = if let Some(registry) = repo.strip_prefix("oci://") {
        let host = registry.split('/').next().unwrap_or_default();
        let auths = access.login.as_ref().map_or(json!({}), |(user, password)| json!({host: {"auth": STANDARD.encode(format!("{user}:{password}"))}}));
        fs::write(
            home.path().join("registry.json"),
            json!({"auths": auths}).to_string(),
        )?;
        pull.extend(spec.plain_http.then(|| "--plain-http".to_owned()));
        let digest = spec.digest.as_ref().map(|digest| format!("@{digest}"));
        format!("{repo}/{}{}", spec.chart, digest.unwrap_or_default())
    } else {
        let mut add = vec!["repo".to_owned(), "add".to_owned()];
        add.extend(trust);
        add.extend(
            access.login.iter().flat_map(|(user, _)| {
                [format!("--username={user}"), "--password-stdin".to_owned()]
            }),
        );
        add.extend(["--", "source", repo].map(str::to_owned));
        run(
            add,
            access.login.as_ref().map_or("", |(_, password)| password),
        )
        .await?;
        format!("source/{}", spec.chart)
    };
    pull.extend(["--".to_owned(), reference]);
    let out = home.path().join("out");
    fs::create_dir(&out)?;
    run(pull, "").await?;
    let file = fs::read_dir(out)?
        .next()
        .ok_or_else(|| sandbox::Error::Failed("helm saved no file".to_owned()))??;
    if file.metadata()?.len() > chart::ARCHIVE_BYTES as u64 {
        return Err(sandbox::Error::Failed(format!(
            "it is larger than {} MiB",
            chart::ARCHIVE_BYTES >> 20
        )));
    }
    Ok(fs::read(file.path())?)
}
