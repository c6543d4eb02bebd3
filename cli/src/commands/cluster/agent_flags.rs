//! The agent's settings, which `cluster join` and `cluster manifest` share, and their defaults.

use anyhow::{Context, Result, bail};
use clap::Args;
use pennant_api::session::Access;
use pennant_proto::dial::HubUrl;

use crate::ops::install::{
    Installation, PodArgs,
    address::{Reachability, Service},
    pods,
    settings::{AgentSettings, NO_IMAGE},
};

#[derive(Args)]
pub struct AgentArgs {
    /// Where the agent finds the hub, as https://HOST:PORT [default: from the hub's Service]
    #[arg(long, value_name = "URL")]
    pub hub_url: Option<HubUrl>,

    #[command(flatten)]
    pub pod: PodArgs,

    /// Let the hub's users read the logs of each work's pods
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub allow_logs: Option<bool>,

    /// What `pennant debug` and `pennant kubectl` may do within an addon: none, read or debug
    #[arg(long, value_name = "LEVEL")]
    pub access: Option<Access>,

    /// For a cluster with no CNI yet: use the node's network, and tolerate nodes that are not ready
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub host_network: Option<bool>,

    /// For a cluster with no kube-proxy: the API server's own address, as HOST:PORT
    #[arg(long, value_parser = host_and_port, value_name = "ADDR")]
    pub api_server: Option<(String, u16)>,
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

pub async fn image_of(hub: &Installation) -> Result<String> {
    let deployment = hub.deployment().await?.unwrap_or_default();
    Ok(pods::container(&deployment)["image"]
        .as_str()
        .context(NO_IMAGE)?
        .to_owned())
}

/// Returns the address at which other clusters reach the hub.
pub async fn outside_url(hub: &Installation) -> Result<String> {
    const ADVICE: &str = "pass --hub-url https://HOST:PORT";
    let Some(service) = Service::read(hub).await? else {
        bail!(
            "the hub has no Service in {}; {ADVICE}, or check --hub-namespace",
            hub.namespace
        );
    };
    match service.reachability(hub).await? {
        Reachability::Outside(url) => Ok(url),
        Reachability::Pending(what) => bail!("cannot find the hub's address: {what}; or {ADVICE}"),
        Reachability::Inside => bail!(
            "only its own cluster can reach the hub's Service; give it the type LoadBalancer or \
             NodePort (--service-type, or the chart's service.type), or {ADVICE}"
        ),
    }
}

impl AgentSettings {
    pub fn with(self, flags: &AgentArgs) -> Result<Self> {
        Ok(Self {
            pod: self.pod.with(&flags.pod)?,
            hub_url: (flags.hub_url.as_ref().map(ToString::to_string)).or(self.hub_url),
            allow_logs: flags.allow_logs.unwrap_or(self.allow_logs),
            access: flags.access.unwrap_or(self.access),
            host_network: flags.host_network.unwrap_or(self.host_network),
            api_server: flags.api_server.clone().or(self.api_server),
            ..self
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
