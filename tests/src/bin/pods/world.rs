//! The two clusters, and the commands that a user runs against them.

use std::{
    env, fs,
    path::{self, Path},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use pennant_lab::{ControlPlane, Lab, in_parallel, run, wait};

use crate::{
    cluster::{Cluster, is},
    dns,
    network::{self, Site},
    node::BUSYBOX,
    release::{self, CRASHING, OLD_VERSION, Release, VERSION},
};

pub const NAMESPACE: &str = "pennant-system";
pub const NODE_PORT: u16 = 30443;
/// The managed cluster's context, and its name on the hub.
pub const EDGE: &str = "edge";
/// The timeout flag for commands that wait.
pub const TIMEOUT: &str = "--timeout=90s";

const HUB_HOST: &str = "hub.pennant.test";

pub struct World {
    pub hub: Cluster,
    /// The managed cluster, which starts with no CNI.
    pub edge: Cluster,
    pub release: Release,
    pub lab: Arc<Lab>,
}

impl World {
    pub fn start(image: &Path, archive: &Path) -> Result<Self> {
        let lab = Lab::new()?;
        network::start(&lab)?;
        let release = Release::unpack(&lab, &path::absolute(archive)?)?;
        let image = path::absolute(image)?;
        let busybox = release::busybox(&lab, BUSYBOX, "trap exit TERM; sleep 86400 & wait")?;
        let crashing = release::busybox(&lab, CRASHING, "exit 3")?;

        let planes = ControlPlane::start_for_nodes(&lab, network::BRIDGE, &["hub", EDGE])?;
        let clusters = in_parallel(planes.into_iter().zip(1..), |(api, number)| {
            let cluster = Cluster::start(&lab, api, Site(number), &[&busybox, &crashing, &image])?;
            let [new, old] = [VERSION, OLD_VERSION].map(|tag| format!("pennant:{tag}"));
            cluster.node.tag(&new, &old)?;
            Ok(cluster)
        })?;
        let [hub, edge] = <[Cluster; 2]>::try_from(clusters).map_err(|_| anyhow!("not two"))?;
        hub.node.install_cni()?;
        hub.node.site.route_to_pods(&lab)?;
        dns::serve(HUB_HOST, hub.node.site.address())?;
        Ok(Self {
            hub,
            edge,
            release,
            lab,
        })
    }

    pub fn hub_url(&self) -> String {
        format!("https://{HUB_HOST}:{NODE_PORT}")
    }

    /// Runs the archive's `pennant`, with both clusters as contexts and the hub as the current one.
    pub fn pennant(&self, args: &[&str]) -> Result<String> {
        let mut command = self.lab.command(self.release.program("pennant"));
        let kubeconfigs = [&self.hub, &self.edge].map(|cluster| cluster.api.kubeconfig());
        command.env("KUBECONFIG", env::join_paths(kubeconfigs)?);
        command.current_dir(self.lab.dir()).args(args);
        run(command, None)
    }

    /// Fails if `pennant doctor` finds a fault on either cluster.
    pub fn doctor(&self) -> Result<()> {
        self.pennant(&["doctor"])?;
        self.pennant(&["doctor", "--context", EDGE]).map(drop)
    }

    /// Writes a file into the folder in which [`Self::pennant`] runs.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.lab.dir().join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(fs::write(path, text)?)
    }

    pub fn wait_connected(&self, cluster: &str) -> Result<()> {
        let path = format!("/apis/pennant.dev/v1/managedclusters/{cluster}");
        wait::holds(&format!("{cluster} to connect"), || {
            Ok(is(&self.hub.api.require(&path)?, "Connected"))
        })
    }
}
