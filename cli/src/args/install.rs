//! The flags of the commands that install, check and remove the servers.

use clap::{Args, Subcommand, ValueEnum};
use jiff::SignedDuration;
use pennant_api::{instance::Instance, names, text::duration};
use pennant_proto::dial::HubUrl;
use serde::{Deserialize, Serialize};

use super::label;

#[derive(Subcommand)]
pub enum Install {
    /// Install or upgrade the hub, and wait until it runs
    #[command(after_help = "A flag that is left out keeps the value of the last run.

Example:
  pennant install hub --image registry.example.com/pennant:0.1.0 --service-type LoadBalancer")]
    Hub(InstallHub),
}

#[derive(Subcommand)]
pub enum Uninstall {
    /// Remove the hub; its state and the workloads stay, unless you purge
    #[command(after_help = "Examples:\n  pennant uninstall hub\n  pennant uninstall hub --purge")]
    Hub(UninstallHub),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "verbatim")]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

/// What the pods of both servers have.
#[derive(Args)]
pub struct Pod {
    /// Pennant's image, as REPOSITORY:TAG. None is published, so push your own
    #[arg(long, value_parser = image, value_name = "IMAGE")]
    pub image: Option<String>,

    /// A Secret in the server's namespace with the registry's credentials
    #[arg(long, value_name = "NAME")]
    pub image_pull_secret: Option<String>,

    /// The server's HTTPS_PROXY, as http://[USER:PASSWORD@]HOST:PORT; '' for none
    #[arg(long, value_name = "URL")]
    pub https_proxy: Option<String>,

    /// The server's NO_PROXY
    #[arg(long, value_name = "HOSTS")]
    pub no_proxy: Option<String>,
}

#[derive(Args)]
pub struct InstallHub {
    #[command(flatten)]
    pub pod: Pod,

    /// How agents reach the hub [default: ClusterIP]
    #[arg(long, ignore_case = true, value_name = "TYPE")]
    pub service_type: Option<ServiceType>,

    /// The Service's port [default: 8443]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,

    /// The port on each node, for a Service that has one [default: any]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..), value_name = "PORT")]
    pub node_port: Option<u16>,

    /// Names of the Secrets that the hub may read for valuesFrom; '*' is all [default: none]
    #[arg(long, num_args = 0.., value_delimiter = ',', value_parser = secret_name, value_name = "NAMES")]
    pub values_secrets: Option<Vec<String>>,

    /// How long to wait for the hub
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

/// For commands whose `--context` is a managed cluster.
#[derive(Args)]
pub struct Managed {
    /// The hub's context [default: the current one]
    #[arg(long, env = "PENNANT_HUB_CONTEXT", value_name = "NAME")]
    pub hub_context: Option<String>,

    /// Which of the cluster's agents, if it has several
    #[arg(long, default_value = "default", value_name = "NAME")]
    pub instance: Instance,
}

#[derive(Args)]
pub struct Join {
    /// The name that the cluster gets on the hub
    #[arg(value_parser = label)]
    pub cluster: String,

    #[command(flatten)]
    pub hub: Managed,

    /// Where the agent finds the hub, as https://HOST:PORT [default: from the hub's Service]
    #[arg(long, value_name = "URL")]
    pub hub_url: Option<HubUrl>,

    #[command(flatten)]
    pub pod: Pod,

    /// Let the hub's users read the logs of each work's pods
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub allow_logs: Option<bool>,

    /// For a cluster with no CNI yet: use the node's network, and tolerate nodes that are not ready
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub host_network: Option<bool>,

    /// For a cluster with no kube-proxy: the API server's own address, as HOST:PORT
    #[arg(long, value_parser = host_and_port, value_name = "ADDR")]
    pub api_server: Option<(String, u16)>,

    /// Don't ask before taking the name from another agent, or the cluster from another hub
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for the agent to connect
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

#[derive(Args)]
pub struct Removal {
    /// Also delete the workloads, Pennant's CRDs and its Secrets
    #[arg(long)]
    pub purge: bool,

    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for each step
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

#[derive(Args)]
pub struct Leave {
    /// The cluster's name on the hub
    #[arg(value_parser = label)]
    pub cluster: String,

    #[command(flatten)]
    pub hub: Managed,

    #[command(flatten)]
    pub removal: Removal,
}

#[derive(Args)]
pub struct UninstallHub {
    #[command(flatten)]
    pub removal: Removal,

    /// Only lift the finalizers of a hub that is gone, as the chart's last hook does
    #[arg(long, conflicts_with = "purge")]
    pub finalizers_only: bool,
}

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    pub hub: Managed,

    /// The hub's address to try [default: the agent's, or else the Service's]
    #[arg(long, value_name = "URL")]
    pub hub_url: Option<HubUrl>,
}

fn image(text: &str) -> Result<String, &'static str> {
    let last = text.rsplit('/').next().unwrap_or_default();
    let tagged =
        (last.split_once(':')).is_some_and(|(name, tag)| !name.is_empty() && !tag.is_empty());
    let plain = !text.contains("://") && text.chars().all(|c| c.is_ascii_graphic());
    (tagged && plain).then(|| text.to_owned()).ok_or(
        "expected REPOSITORY:TAG or REPOSITORY@DIGEST, as in registry.example.com/pennant:0.1.0",
    )
}

fn secret_name(text: &str) -> Result<String, &'static str> {
    (text == "*" || text.split('.').all(names::is_label))
        .then(|| text.to_owned())
        .ok_or("expected a Secret's name, or *")
}

fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let read = || {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let plain = |c: char| c.is_ascii_alphanumeric() || ".:-".contains(c);
        let port = port.parse().ok().filter(|port| *port > 0)?;
        (!host.is_empty() && host.chars().all(plain)).then(|| (host.to_owned(), port))
    };
    read().ok_or("expected HOST:PORT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_needs_a_tag_or_a_digest() {
        for good in ["pennant:1", "host:5000/a/pennant:1", "pennant@sha256:ab"] {
            assert!(image(good).is_ok(), "{good}");
        }
        for bad in [
            "",
            "pennant",
            "host:5000/pennant",
            "a: b",
            "https://host/a:1",
        ] {
            assert!(image(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_api_server_is_a_host_and_a_port() {
        assert_eq!(
            host_and_port("[fd00::1]:6443"),
            Ok(("fd00::1".into(), 6443))
        );
        for bad in ["host", ":1", "host:0", "https://host:6443"] {
            assert!(host_and_port(bad).is_err(), "{bad}");
        }
    }
}
