//! A running `pennant ui`.

use std::{net::SocketAddr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Lab, Process, http_get};

pub struct Dashboard {
    pub process: Process,
    pub addr: SocketAddr,
    /// The path that the command printed, which is the token between two slashes.
    pub root: String,
}

impl Dashboard {
    pub fn start(lab: &Arc<Lab>, pennant: &Path, kubeconfig: &Path) -> Result<Self> {
        let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
        let process = Process::new(lab, "ui", pennant, ["ui", "--port=0", &kubeconfig])?;
        process.start()?;
        process.wait_log("Ctrl-C")?;
        let log = process.log();
        let url = log
            .split_whitespace()
            .filter_map(|it| it.strip_prefix("http://"))
            .next_back();
        let (addr, token) = url
            .and_then(|it| it.split_once('/'))
            .context("no address")?;
        Ok(Self {
            addr: addr.parse()?,
            root: format!("/{token}"),
            process,
        })
    }

    /// Returns the address of a view, such as `rollouts` or `?state=Stalled`.
    pub fn url(&self, view: &str) -> String {
        format!("http://{}{}#/{view}", self.addr, self.root)
    }

    /// Returns what the page would get for this query.
    pub fn view(&self, query: &str) -> Result<Value> {
        let (_, body) = http_get(self.addr, &format!("{}view?{query}", self.root))?;
        Ok(serde_json::from_str(&body)?)
    }
}
