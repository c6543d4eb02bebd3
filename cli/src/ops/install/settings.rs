//! The settings of an installation. They are stored on the Deployment, so that an upgrade changes
//! only what its flags name.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use pennant_api::session::Access;
use serde::{Deserialize, Serialize};

use super::flags::PodArgs;

pub const ANNOTATION: &str = "pennant.dev/settings";

pub const NO_IMAGE: &str = "no image of Pennant is published yet, so pass --image REPOSITORY:TAG; build one \
    from the source with `docker build` or `make image`, and push it where the cluster can pull it";

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "verbatim")]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSettings {
    /// With `None`, an agent runs the hub's image.
    pub image: Option<String>,
    pub image_pull_secret: String,
    pub https_proxy: String,
    pub no_proxy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HubSettings {
    pub pod: PodSettings,
    pub service_type: ServiceType,
    pub port: Option<u16>,
    pub node_port: Option<u16>,
    pub values_secrets: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentSettings {
    pub pod: PodSettings,
    /// With `None`, each run takes the address from the hub's Service.
    pub hub_url: Option<String>,
    pub allow_logs: bool,
    pub access: Access,
    pub host_network: bool,
    pub api_server: Option<(String, u16)>,
    /// The ID of the latest token. It is in the pod template, so a new token starts a new pod.
    pub token_id: Option<String>,
    /// The name to enrol under, which a group's token leaves open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
}

impl PodSettings {
    pub fn with(self, flags: &PodArgs) -> Result<Self> {
        let flag = |value: &Option<String>, before| value.clone().unwrap_or(before);
        let https_proxy = flag(&flags.https_proxy, self.https_proxy);
        // clap does not check this, because its error would show the password.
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
