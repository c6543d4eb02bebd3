//! Runs a kubeconfig's exec plugin.
//!
//! Errors name the program alone. Its arguments, its variables and what it prints may hold tokens.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use pennant_manifest::files;
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use super::{
    Caller,
    credential::{self, Credential},
};

/// The CLI has no such limit, since its plugin may wait for a person to sign in.
const SERVER_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

pub async fn run(plugin: &ExecConfig, caller: Caller) -> anyhow::Result<Credential> {
    let program = (plugin.command.as_deref()).context("the exec plugin has no command")?;
    let output = match caller {
        Caller::Command { .. } => output(program, plugin, true).await,
        Caller::Server => tokio::time::timeout(SERVER_DEADLINE, output(program, plugin, false))
            .await
            .unwrap_or_else(|_| Err(anyhow!("did not end within {SERVER_DEADLINE:?}"))),
    };
    (output.and_then(|output| parse(&output)))
        .map_err(|error| anyhow!("the exec plugin {program} {error:#}"))
}

async fn output(program: &str, plugin: &ExecConfig, has_user: bool) -> anyhow::Result<Vec<u8>> {
    let mode = &plugin.interactive_mode;
    let interactive =
        has_user && io::stdin().is_terminal() && *mode != Some(ExecInteractiveMode::Never);
    ensure!(
        interactive || *mode != Some(ExecInteractiveMode::Always),
        "has interactiveMode Always, and there is no terminal"
    );
    let mut info = json!({
        "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive},
    });
    if let Some(cluster) = &plugin.cluster {
        info["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let variables = plugin.env.iter().flatten();
    let inherit_if = |shared| {
        if shared {
            Stdio::inherit()
        } else {
            Stdio::null()
        }
    };
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|it| Some((it.get("name")?, it.get("value")?))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        // A pipe may hold the manifests of `-f -`.
        .stdin(inherit_if(interactive))
        .stdout(Stdio::piped())
        // A server's standard error is its log, which must not get a token.
        .stderr(inherit_if(has_user))
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match (error.kind(), &plugin.install_hint) {
            (io::ErrorKind::NotFound, Some(hint)) => {
                let words: Vec<_> = hint.split_whitespace().collect();
                anyhow!("is not installed. {}", words.join(" "))
            }
            (io::ErrorKind::NotFound, None) => anyhow!("is not installed"),
            _ => anyhow!("cannot be run: {error}"),
        })?;
    let output = child.wait_with_output().await.context("cannot be read")?;
    ensure!(output.status.success(), "failed ({})", output.status);
    Ok(output.stdout)
}

fn parse(output: &[u8]) -> anyhow::Result<Credential> {
    let status = (files::values("", output).ok())
        .and_then(|answer| Status::deserialize(&answer["status"]).ok())
        .context("printed something other than an ExecCredential with a status")?;
    let [token, certificate, key] = [
        status.token,
        status.client_certificate_data,
        status.client_key_data,
    ]
    .map(|field| field.filter(|it| !it.is_empty()));
    ensure!(
        token.is_some() || certificate.is_some(),
        "gave neither a token nor a certificate"
    );
    const UNUSABLE: &str = "gave a credential that cannot be used";
    let key = key.unwrap_or_default();
    let identity = certificate.map(|it| credential::identity(it.as_bytes(), key.as_bytes()));
    Ok(Credential {
        authorization: (token.as_deref().map(credential::bearer).transpose()).context(UNUSABLE)?,
        identity: identity.transpose().context(UNUSABLE)?,
        expires: status.expiration_timestamp,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_may_be_json_or_yaml_and_a_bad_one_is_not_shown() {
        let json = br#"{"status": {"token": "a", "clientKeyData": "", "expirationTimestamp": "1970-01-01T01:00:09+01:00"}}"#;
        assert_eq!(parse(json).unwrap().expires.unwrap().as_second(), 9);
        let yaml = parse(b"status:\n  token: a\n").unwrap();
        assert_eq!(yaml.authorization.unwrap(), "Bearer a");
        for bad in [
            "",
            "hush",
            r#"{"status": "hush"}"#,
            r#"{"status": {"token": ""}}"#,
            r#"{"status": {"token": "hush\nhush"}}"#,
            r#"{"status": {"token": "a", "expirationTimestamp": "hush"}}"#,
            r#"{"status": {"clientCertificateData": "hush", "clientKeyData": "hush"}}"#,
        ] {
            let error = parse(bad.as_bytes()).err().unwrap();
            assert!(!format!("{error:#}").contains("hush"), "{bad}");
        }
    }
}
