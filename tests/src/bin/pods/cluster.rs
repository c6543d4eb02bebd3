//! A control plane with a scheduler and a node, and helpers to inspect it.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use pennant_lab::{ControlPlane, Lab, Process, Tools, condition, helm, run, wait};
use serde_json::{Value, json};

use crate::{network::Site, node::Node};

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub struct Cluster {
    pub node: Node,
    _scheduler: Process,
    pub api: ControlPlane,
    lab: Arc<Lab>,
}

impl Cluster {
    pub fn start(lab: &Arc<Lab>, api: ControlPlane, site: Site, images: &[&Path]) -> Result<Self> {
        let scheduler = Process::new(
            lab,
            &format!("{}-scheduler", api.name()),
            Tools::get()?.beside("kube-scheduler")?,
            [
                &format!("--kubeconfig={}", api.kubeconfig().display()),
                "--leader-elect=false",
                "--secure-port=0",
            ],
        )?;
        scheduler.start()?;
        Ok(Self {
            node: Node::start(lab, &api, site, images)?,
            _scheduler: scheduler,
            api,
            lab: lab.clone(),
        })
    }

    pub fn helm(&self, args: &[&str]) -> Result<String> {
        let mut command = self.lab.command(helm()?);
        for kind in ["CACHE", "CONFIG", "DATA"] {
            command.env(format!("HELM_{kind}_HOME"), self.lab.dir().join("helm"));
        }
        command.env("KUBECONFIG", self.api.kubeconfig()).args(args);
        run(command, None)
    }

    /// Makes a namespace that enforces this level of Pod Security.
    pub fn namespace(&self, name: &str, level: &str) -> Result<()> {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        let namespace = json!({"metadata": {"name": name, "labels": labels}});
        self.api.create("/api/v1/namespaces", &namespace).map(drop)
    }

    pub fn items(&self, path: &str) -> Result<Vec<Value>> {
        let items = self.api.require(path)?["items"].take();
        serde_json::from_value(items).with_context(|| format!("{path} is not a list"))
    }

    pub fn pods(&self, namespace: &str) -> Result<Vec<Value>> {
        self.items(&format!("/api/v1/namespaces/{namespace}/pods"))
    }

    /// Waits until the namespace has exactly `count` pods, all Ready and accepted by `wanted`.
    pub fn settled(
        &self,
        namespace: &str,
        count: usize,
        wanted: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let what = format!("{count} ready pods in {namespace} on {}", self.api.name());
        let pods = wait::until(&what, || {
            let pods = self.pods(namespace)?;
            let good = |pod| {
                is(pod, "Ready") && pod["metadata"]["deletionTimestamp"].is_null() && wanted(pod)
            };
            let done = pods.len() == count && pods.iter().all(good);
            Ok(done.then_some(pods))
        })?;
        for pod in &pods {
            let restarts = &pod["status"]["containerStatuses"][0]["restartCount"];
            ensure!(restarts == 0, "{} restarted {restarts} times", name(pod));
        }
        Ok(pods)
    }

    pub fn log(&self, pod: &Value) -> Result<String> {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
        let path = format!("/api/v1/namespaces/{namespace}/pods/{}/log", name(pod));
        Ok(match self.api.require(&path)? {
            Value::String(text) => text,
            one_line => one_line.to_string(),
        })
    }

    /// Fails if a service account was refused anything, or if its pods' logs say so.
    pub fn check_never_forbidden(
        &self,
        namespace: &str,
        account: &str,
        since: Timestamp,
    ) -> Result<()> {
        let user = format!("system:serviceaccount:{namespace}:{account}");
        let mut requests = self.api.audit()?;
        requests.retain(|request| request.user == user && request.received >= since);
        ensure!(!requests.is_empty(), "the audit log has nothing of {user}");
        let refused: BTreeSet<_> = (requests.iter())
            .filter(|request| request.code == Some(403))
            .map(|request| format!("{} {}", request.verb, request.uri))
            .collect();
        ensure!(refused.is_empty(), "{user} was forbidden to {refused:#?}");
        for pod in self.pods(namespace)? {
            let log = self.log(&pod)?;
            let line = (log.lines()).find(|line| line.to_lowercase().contains("forbidden"));
            ensure!(line.is_none(), "{} logged {line:?}", name(&pod));
        }
        Ok(())
    }

    /// Prints whatever may explain a failure.
    pub fn describe(&self) {
        let show = |title: &str, text: Result<String>| {
            let text = text.unwrap_or_else(|error| format!("{error:#}"));
            eprintln!("=== {}: {title} ===\n{text}", self.api.name());
        };
        show("node", Ok(self.node.log_tails()));
        for (kinds, flag) in [
            ("nodes,pods", "--output=wide"),
            ("events", "--sort-by=.metadata.creationTimestamp"),
        ] {
            show(kinds, self.api.kubectl(&["get", kinds, "-A", flag]));
        }
        for pod in self.items("/api/v1/pods").unwrap_or_default() {
            show(&format!("log of {}", name(&pod)), self.log(&pod));
        }
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Whether the object's condition is True.
pub fn is(object: &Value, kind: &str) -> bool {
    condition(object, kind).is_some_and(|condition| condition["status"] == "True")
}
