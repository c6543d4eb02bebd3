//! Installing, checking and removing both sides. The lab has no nodes, so [`Node`] runs the pods.

mod charts;
mod commands;
mod doctor;
mod helm;
mod node;
mod versions;

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Result, ensure};
use pennant_lab::{ControlPlane, Controllers, Lab, binary, wait};
use serde_json::{Value, json};

use self::node::Node;
use crate::support::{ADDONS, WORKS, assert_has, items, manifest};

const NAMESPACE: &str = "pennant-system";
const IMAGE: &str = "example.com/pennant:1";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// Empty clusters, and a kubeconfig with a context for each. The first is the current one.
struct World {
    lab: Arc<Lab>,
    apis: Vec<Arc<ControlPlane>>,
    kubeconfig: PathBuf,
    /// The address on which a [`Node`] makes the hub listen.
    hub_addr: SocketAddr,
}

impl World {
    fn start(names: &[&str]) -> Self {
        let lab = Lab::new().unwrap();
        let planes: Vec<_> = names.iter().map(|name| (*name, Controllers::Off)).collect();
        let apis = ControlPlane::start_all(&lab, &planes).unwrap();
        let mut all = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": names[0],
            "clusters": [], "users": [], "contexts": [],
        });
        for api in &apis {
            let mut own = read_json(api.kubeconfig());
            for list in ["clusters", "users", "contexts"] {
                all[list].as_array_mut().unwrap().push(own[list][0].take());
            }
        }
        let kubeconfig = lab.dir().join("kubeconfig");
        fs::write(&kubeconfig, all.to_string()).unwrap();
        Self {
            hub_addr: lab.free_addr().unwrap(),
            apis: apis.into_iter().map(Arc::new).collect(),
            kubeconfig,
            lab,
        }
    }

    fn hub_url(&self) -> String {
        format!("https://{}", self.hub_addr)
    }

    /// Runs a command line of `pennant` or `helm`. The line is split at whitespace.
    fn try_run(&self, line: &str) -> Result<String> {
        let mut command = command(&self.lab, line);
        command.env("KUBECONFIG", &self.kubeconfig);
        run(command)
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.try_run(line).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, parts: &[&str]) {
        assert_has(self.try_run(line).unwrap_err(), parts);
    }

    /// Installs the hub on the first cluster, and plays its load balancer.
    fn install_hub(&self, flags: &str) -> String {
        let port = self.hub_addr.port();
        let line = format!("pennant install hub --service-type LoadBalancer --port {port} {flags}");
        std::thread::scope(|scope| {
            let installing = scope.spawn(|| self.ok(&line));
            let path = format!("/api/v1/namespaces/{NAMESPACE}/services/pennant-hub/status");
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}});
            let given =
                || Ok(self.apis[0].merge_patch(&path, &status).is_ok() || installing.is_finished());
            wait::holds("the Service", given).unwrap();
            installing.join().unwrap()
        })
    }

    /// Delivers a ConfigMap of this name. `target` is a flag such as `--cluster edge`.
    #[track_caller]
    fn deploy(&self, name: &str, target: &str) {
        self.ok(&format!(
            "pennant deploy {name} -f {} {target} --wait",
            self.map_file(name)
        ));
    }

    fn map_file(&self, name: &str) -> String {
        let file = self.lab.dir().join(format!("{name}.json"));
        let map = manifest("v1", "ConfigMap", name, json!({"data": {"k": "v"}}));
        fs::write(&file, map.to_string()).unwrap();
        file.display().to_string()
    }
}

/// Returns the command for a line, set to run in the folder of the charts.
fn command(lab: &Lab, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = match words.next().unwrap() {
        "helm" => lab.command(pennant_lab::helm().unwrap()),
        other => lab.command(binary(other).unwrap()),
    };
    command
        .args(words)
        .current_dir(charts_dir())
        .env("HOME", lab.dir());
    command.env("PENNANT_TIMEOUT", "90s");
    command
}

fn charts_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/charts")
}

/// Returns standard output. An error holds both streams.
fn run(mut command: Command) -> Result<String> {
    let output = command.output()?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "{}:\n{out}{errors}", output.status);
    Ok(out.into_owned())
}

fn objects(yaml: &str) -> Vec<Value> {
    let documents = pennant_manifest::files::parse("output", yaml.as_bytes()).unwrap();
    documents.into_iter().map(|it| it.object).collect()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn kubeconfig_of_account(api: &ControlPlane, account: &str) -> Result<PathBuf> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
    let granted = api.create(&path, &json!({"spec": {}}))?;
    let mut config = read_json(api.kubeconfig());
    config["users"][0]["user"]["token"] = granted["status"]["token"].clone();
    let file = api
        .kubeconfig()
        .with_file_name(format!("account-{account}"));
    fs::write(&file, config.to_string())?;
    Ok(file)
}

fn deployment_path(side: &str) -> String {
    format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/pennant-{side}")
}

fn secret_path(name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/secrets/{name}")
}

fn names(api: &ControlPlane, collection: &str) -> Vec<String> {
    let name = |it: &Value| it["metadata"]["name"].as_str().unwrap().to_owned();
    items(api, collection).iter().map(name).collect()
}

/// Returns the ConfigMaps that [`World::deploy`] made and that still exist.
fn workloads(api: &ControlPlane) -> Vec<String> {
    names(api, "/api/v1/namespaces/default/configmaps")
}

/// Counts the works and Addons that have a finalizer.
fn held(api: &ControlPlane) -> usize {
    let all = [WORKS, ADDONS].into_iter().flat_map(|it| items(api, it));
    all.filter(|it| it["metadata"]["finalizers"].is_array())
        .count()
}
