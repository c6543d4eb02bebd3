//! Gives programs on this machine a kubeconfig that leads to one work, through the hub.

mod local;
mod opener;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use pennant_api::session::Access;
use tempfile::TempDir;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use self::{local::LocalServer, opener::Opener};
use crate::{client::ClusterClient, flags::WorkArgs};

/// Dropping it ends the session.
pub struct Tunnel {
    /// The lower of the person's level and the agent's.
    pub access: Access,
    pub until: Timestamp,
    /// Only this user can read the folder, which has the kubeconfig.
    pub folder: TempDir,
    _server: AbortOnDropHandle<()>,
}

impl Tunnel {
    /// Asks for the highest level that the person has.
    pub async fn open(
        hub: &ClusterClient,
        work: &WorkArgs,
        lasts: SignedDuration,
        reason: Option<&str>,
    ) -> Result<Self> {
        let until = Timestamp::now().checked_add(lasts)?;
        let opener = Opener::new(hub, work, until, reason).await?;
        let (_, status) = opener.current().await?;
        let server = LocalServer::bind().await?;
        let folder = (tempfile::Builder::new().prefix("pennant-"))
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder; check TMPDIR")?;
        let context = format!("{}@{}", work.name, work.cluster);
        let kubeconfig = server.kubeconfig(&context, &status.default_namespace)?;
        let tunnel = Self {
            access: status.access,
            until,
            folder,
            _server: AbortOnDropHandle::new(tokio::spawn(server.serve(Arc::new(opener)))),
        };
        std::fs::write(tunnel.kubeconfig(), kubeconfig).context("cannot write the kubeconfig")?;
        Ok(tunnel)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// Points a program at the tunnel. kubectl would otherwise leave a cache for every port.
    pub fn configure(&self, command: &mut Command) {
        let cache = self.folder.path().join("cache");
        (command.env("KUBECONFIG", self.kubeconfig())).env("KUBECACHEDIR", cache);
    }
}
