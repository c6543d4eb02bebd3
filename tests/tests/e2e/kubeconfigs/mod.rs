//! The CLI accepts the kubeconfigs that kubectl accepts. The tests run both on each file.

mod busy;
mod exec;
mod files;
mod network;
mod oidc;

use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use pennant_lab::Fleet;
use serde_json::{Value, json};

use crate::{
    api_proxy::kubeconfig_of,
    support::{Ran, shared, with},
};

/// A folder with one test's kubeconfig, whose defaults are those of the shared hub's `admin`.
struct Workstation {
    fleet: &'static Fleet,
    dir: PathBuf,
    kubeconfig: PathBuf,
    cluster: Value,
    token: String,
}

impl Workstation {
    fn new(name: &str) -> Self {
        let fleet = shared();
        let dir = fleet.dir().join(format!("kubeconfigs-{name}"));
        fs::create_dir(&dir).unwrap();
        let admin = kubeconfig_of(&fleet.hub_api);
        Self {
            fleet,
            kubeconfig: dir.join("config"),
            dir,
            cluster: admin["clusters"][0]["cluster"].clone(),
            token: admin["users"][0]["user"]["token"].as_str().unwrap().into(),
        }
    }

    fn set(&self, cluster: &Value, user: &Value) {
        write_kubeconfig(&self.kubeconfig, cluster, user);
    }

    fn set_user(&self, user: Value) {
        self.set(&self.cluster, &user);
    }

    /// Merges `changes` into the cluster's fields.
    fn set_cluster(&self, changes: Value) {
        self.set(
            &with(self.cluster.clone(), changes),
            &json!({"token": self.token}),
        );
    }

    fn kubectl(&self) -> Command {
        let mut command = self.fleet.hub_api.kubectl_command();
        command.env("KUBECONFIG", &self.kubeconfig);
        command.args(["get", "--raw", "/apis/pennant.dev/v1/managedclusters"]);
        command
    }

    fn pennant(&self, args: &[&str]) -> Command {
        let mut command = self.fleet.pennant_command();
        command.env("KUBECONFIG", &self.kubeconfig).args(args);
        command
    }

    #[track_caller]
    fn kubectl_works(&self) {
        Ran::of(&mut self.kubectl()).expect(0, &["edge-1"]);
    }

    #[track_caller]
    fn pennant_works(&self) -> Ran {
        Ran::of(&mut self.pennant(&["cluster", "list"])).expect(0, &["edge-1"])
    }

    #[track_caller]
    fn both_work(&self) {
        self.both_work_with(&[("NO_PROXY", "")]);
    }

    #[track_caller]
    fn both_work_with(&self, variables: &[(&str, impl AsRef<OsStr>)]) {
        for mut command in [self.kubectl(), self.pennant(&["cluster", "list"])] {
            command.envs(variables.iter().map(|(name, value)| (name, value)));
            Ran::of(&mut command).expect(0, &["edge-1"]);
        }
    }

    /// Also checks that no secret is shown. Every secret here is the token or contains `hush`.
    #[track_caller]
    fn pennant_fails(&self, parts: &[&str]) {
        let said = Ran::of(&mut self.pennant(&["cluster", "list"]))
            .expect(1, parts)
            .all;
        assert!(
            !said.contains("hush") && !said.contains(&self.token),
            "{said}"
        );
    }

    #[track_caller]
    fn both_fail(&self, parts: &[&str]) {
        Ran::of(&mut self.kubectl()).expect(1, &[]);
        self.pennant_fails(parts);
    }
}

fn write_kubeconfig(path: &Path, cluster: &Value, user: &Value) {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "here", "user": "me"}}],
        "clusters": [{"name": "here", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    });
    fs::write(path, config.to_string()).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}
