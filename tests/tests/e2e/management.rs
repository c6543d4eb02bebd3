//! A new management cluster, for restoring a backup.

use std::{net::SocketAddr, sync::Arc};

use pennant_lab::{ControlPlane, Controllers, Lab, Process, User, binary, helm, http_get, wait};
use serde_json::Value;

use crate::support::{ADDONS, Ran, WORKS, items};

pub const CLUSTERS: &str = "/apis/pennant.dev/v1/managedclusters";

/// A management cluster with the CRDs and nothing else.
pub struct Management {
    pub api: ControlPlane,
    pub lab: Arc<Lab>,
}

impl Management {
    pub fn start(lab: &Arc<Lab>) -> Self {
        let api = ControlPlane::start_all(lab, &[("replacement", Controllers::Off)]);
        let new = Self {
            api: api.unwrap().remove(0),
            lab: lab.clone(),
        };
        new.install_crds();
        new
    }

    pub fn install_crds(&self) {
        let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
        self.api
            .kubectl_stdin(&apply, &self.expect(0, &["crds", "hub"], &[]))
            .unwrap();
        for path in [ADDONS, CLUSTERS, WORKS] {
            wait::holds(path, || Ok(self.api.get(path)?.is_some())).unwrap();
        }
    }

    #[track_caller]
    pub fn expect(&self, code: i32, args: &[&str], parts: &[&str]) -> String {
        let mut command = self.lab.command(binary("pennant").unwrap());
        command.env("KUBECONFIG", self.api.kubeconfig()).args(args);
        Ran::of(&mut command).expect(code, parts).all
    }

    pub fn start_hub(&self) -> (Process, SocketAddr) {
        let (listen, admin) = (self.lab.free_addr().unwrap(), self.lab.free_addr().unwrap());
        let args = [
            format!(
                "--kubeconfig={}",
                self.api.kubeconfig_of(User::Hub).display()
            ),
            format!("--listen={listen}"),
            format!("--admin-listen={admin}"),
            format!("--helm={}", helm().unwrap().display()),
        ];
        let hub = Process::new(&self.lab, "new-hub", binary("pennant-hub").unwrap(), args).unwrap();
        hub.start().unwrap();
        hub.wait_for("the new hub", || Ok(http_get(admin, "/readyz")?.0 == 200))
            .unwrap();
        (hub, listen)
    }

    pub fn items(&self, path: &str) -> Vec<Value> {
        items(&self.api, path)
    }
}
