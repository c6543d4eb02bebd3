//! Stands in for a cluster's controllers and its kubelet: runs a server's Deployment as one real
//! process, with the pod's variables, its Secret and its ServiceAccount's token.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use pennant_lab::{ControlPlane, Lab, Process, binary, http_get};
use serde_json::{Value, json};

use super::{NAMESPACE, World, deployment_path, kubeconfig_of_account};

pub struct Node {
    runner: Arc<Mutex<Runner>>,
    ending: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct Runner {
    lab: Arc<Lab>,
    api: Arc<ControlPlane>,
    /// The name of the Deployment to run, without the prefix `pennant-`.
    side: &'static str,
    hub_addr: SocketAddr,
    admin: SocketAddr,
    on: bool,
    /// The running process, with the pod template that it was started from.
    pod: Option<(Value, Process)>,
    earlier_logs: String,
}

impl Node {
    pub fn start(world: &World, api: &Arc<ControlPlane>, side: &'static str) -> Self {
        let runner = Arc::new(Mutex::new(Runner {
            lab: world.lab.clone(),
            api: api.clone(),
            side,
            hub_addr: world.hub_addr,
            admin: world.lab.free_addr().unwrap(),
            on: true,
            pod: None,
            earlier_logs: String::new(),
        }));
        let ending = Arc::new(AtomicBool::new(false));
        let (shared, ended) = (runner.clone(), ending.clone());
        let thread = thread::spawn(move || {
            while !ended.load(Ordering::SeqCst) {
                // A step can fail in a race with a command, and the next step makes up for it.
                drop(shared.lock().step());
                thread::sleep(Duration::from_millis(100));
            }
        });
        Self {
            runner,
            ending,
            thread: Some(thread),
        }
    }

    /// Takes the node down, or brings it back.
    pub fn power(&self, on: bool) {
        let mut runner = self.runner.lock();
        runner.on = on;
        runner.step().unwrap();
    }

    /// Returns the logs of every process that the node has run.
    pub fn log(&self) -> String {
        let runner = self.runner.lock();
        let latest = runner.pod.as_ref().map(|(_, process)| process.log());
        runner.earlier_logs.clone() + &latest.unwrap_or_default()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.ending.store(true, Ordering::SeqCst);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Runner {
    fn step(&mut self) -> Result<()> {
        let path = deployment_path(self.side);
        let deployment = self.api.get(&path)?;
        let wanted = (deployment.as_ref().filter(|_| self.on)).map(|it| &it["spec"]["template"]);
        if let Some((_, process)) = self.pod.take_if(|(template, _)| Some(&*template) != wanted) {
            process.stop()?;
            self.earlier_logs += &process.log();
        }
        if let Some(template) = wanted.filter(|_| self.pod.is_none()) {
            self.pod = Some((template.clone(), self.spawn(&template["spec"])?));
        }
        let Some(deployment) = deployment else {
            return Ok(());
        };
        let ready = http_get(self.admin, "/readyz").is_ok_and(|(code, _)| code == 200);
        let all = &deployment["spec"]["replicas"];
        let available = if ready { all } else { &Value::Null };
        let seen = &deployment["metadata"]["generation"];
        let status = &deployment["status"];
        if (&status["observedGeneration"], &status["availableReplicas"]) != (seen, available) {
            let status = json!({"status": {
                "observedGeneration": seen, "replicas": all, "updatedReplicas": all,
                "readyReplicas": available, "availableReplicas": available,
            }});
            self.api
                .merge_patch_as("controller", &format!("{path}/status"), &status)?;
        }
        Ok(())
    }

    fn spawn(&self, pod: &Value) -> Result<Process> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let container = &pod["containers"][0];
        let program = text(&container["command"][0]);
        let kubeconfig = kubeconfig_of_account(&self.api, &text(&pod["serviceAccountName"]))?;
        let (kubeconfig, admin) = (kubeconfig.to_str().unwrap(), self.admin.to_string());
        let args = [
            "--kubeconfig",
            kubeconfig,
            "--admin-listen",
            &admin,
            "--lease-duration",
            "4s",
        ];
        let process = Process::new(&self.lab, &program, binary(&program)?, args)?;
        process.set_env("PENNANT_LISTEN", &self.hub_addr.to_string());
        for variable in container["env"].as_array().unwrap() {
            let (name, mut value) = (text(&variable["name"]), text(&variable["value"]));
            let mount = text(&container["volumeMounts"][0]["mountPath"]);
            if let Some(key) = value.strip_prefix(&format!("{mount}/")) {
                value = self.mount(&pod["volumes"][0], key)?.display().to_string();
            }
            process.set_env(&name, &value);
        }
        process.start()?;
        Ok(process)
    }

    fn mount(&self, volume: &Value, key: &str) -> Result<PathBuf> {
        let name = volume["secret"]["secretName"].as_str().unwrap();
        let secret = self
            .api
            .get(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/{name}"))?;
        let file = tempfile::tempdir_in(self.lab.dir())?.keep().join(key);
        if let Some(data) = secret.unwrap_or_default()["data"][key].as_str() {
            fs::write(&file, STANDARD.decode(data)?)?;
        }
        Ok(file)
    }
}
