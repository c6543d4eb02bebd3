//! What a person chose for an install. It is kept on the Deployment, so that an upgrade changes only
//! what its flags name.

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::{
    args,
    args::{InstallHub, Join, ServiceType},
};

pub const ANNOTATION: &str = "pennant.dev/settings";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    /// An agent without one runs the hub's.
    pub image: Option<String>,
    pub image_pull_secret: String,
    pub https_proxy: String,
    pub no_proxy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hub {
    pub pod: Pod,
    pub service_type: ServiceType,
    pub port: Option<u16>,
    pub node_port: Option<u16>,
    pub values_secrets: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Agent {
    pub pod: Pod,
    /// Without one, each run asks the hub's Service.
    pub hub_url: Option<String>,
    pub allow_logs: bool,
    pub host_network: bool,
    pub api_server: Option<(String, u16)>,
    /// Of the latest token. A new one starts a new pod.
    pub token_id: Option<String>,
}

impl Pod {
    fn with(self, flags: &args::Pod) -> anyhow::Result<Self> {
        let flag = |value: &Option<String>, before| value.clone().unwrap_or(before);
        let https_proxy = flag(&flags.https_proxy, self.https_proxy);
        // Not left to clap, whose message would show a password.
        ensure!(
            https_proxy.is_empty() || https_proxy.starts_with("http://"),
            "--https-proxy must be http://[USER:PASSWORD@]HOST:PORT"
        );
        Ok(Self {
            image: flags.image.clone().or(self.image),
            image_pull_secret: flag(&flags.image_pull_secret, self.image_pull_secret),
            https_proxy,
            no_proxy: flag(&flags.no_proxy, self.no_proxy),
        })
    }
}

impl Hub {
    pub fn with(self, flags: &InstallHub) -> anyhow::Result<Self> {
        let service_type = flags.service_type.unwrap_or(self.service_type);
        let on_nodes = service_type != ServiceType::ClusterIP;
        ensure!(
            on_nodes || flags.node_port.is_none(),
            "--node-port needs a --service-type of NodePort or LoadBalancer"
        );
        Ok(Self {
            pod: self.pod.with(&flags.pod)?,
            service_type,
            node_port: flags.node_port.or(self.node_port).filter(|_| on_nodes),
            port: flags.port.or(self.port),
            values_secrets: flags.values_secrets.clone().unwrap_or(self.values_secrets),
        })
    }
}

impl Agent {
    pub fn with(self, flags: &Join) -> anyhow::Result<Self> {
        Ok(Self {
            pod: self.pod.with(&flags.pod)?,
            hub_url: (flags.hub_url.as_ref().map(ToString::to_string)).or(self.hub_url),
            allow_logs: flags.allow_logs.unwrap_or(self.allow_logs),
            host_network: flags.host_network.unwrap_or(self.host_network),
            api_server: flags.api_server.clone().or(self.api_server),
            token_id: self.token_id,
        })
    }
}
