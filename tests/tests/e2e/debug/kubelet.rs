//! Plays a node: gives Deployments pods, and serves their logs to the real API server.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use pennant_lab::wait;
use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::support::{Work, loopback_tls};

/// The log lines, by the key `POD` or `POD previous`.
type Logs = Arc<Mutex<HashMap<String, Vec<String>>>>;

pub struct Kubelet<'a> {
    work: Work<'a>,
    logs: Logs,
}

impl<'a> Kubelet<'a> {
    /// Registers a node that is named after the work's namespace, and starts serving logs.
    pub fn start(work: &Work<'a>) -> Self {
        let (tls, _) = loopback_tls();
        let (listener, logs) = (TcpListener::bind("127.0.0.1:0").unwrap(), Logs::default());
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}},
        });
        work.api
            .create(
                "/api/v1/nodes",
                &json!({"metadata": {"name": work.namespace}, "status": status}),
            )
            .unwrap();
        let served = logs.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (stream, logs) = (
                    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket),
                    served.clone(),
                );
                thread::spawn(move || serve(stream, &logs));
            }
        });
        Self {
            work: work.clone(),
            logs,
        }
    }

    /// Creates a ReplicaSet and a pod, both called `name`, with a Deployment's labels. The
    /// Deployment owns them only if `owned` is true.
    pub fn pod(&self, name: &str, deployment: &str, owned: bool, container: Value) {
        let work = &self.work;
        let parent = work.live(&work.at("apps/v1/deployments", deployment));
        let owner = |object: &Value| json!([{"apiVersion": "apps/v1", "kind": object["kind"], "name": object["metadata"]["name"], "uid": object["metadata"]["uid"], "controller": true}]);
        let (mut template, selector) = (
            parent["spec"]["template"].clone(),
            &parent["spec"]["selector"],
        );
        let set = json!({"metadata": {"name": name, "ownerReferences": owned.then(|| owner(&parent))}, "spec": {"selector": selector, "template": template}});
        let set = work
            .api
            .create(&work.at("apps/v1/replicasets", ""), &set)
            .unwrap();
        (
            template["metadata"]["name"],
            template["metadata"]["ownerReferences"],
        ) = (json!(name), owner(&set));
        template["spec"]["nodeName"] = json!(work.namespace);
        // The API server refuses the pod until the namespace has its service account.
        wait::until("the pod", || {
            work.api
                .create(&work.at("v1/pods", ""), &template)
                .map(Some)
        })
        .unwrap();
        let base = json!({"name": template["spec"]["containers"][0]["name"], "image": "any", "imageID": "", "ready": false, "restartCount": 0});
        work.set_status(&work.at("v1/pods", name), json!({"phase": "Running", "containerStatuses": [crate::support::with(base, container)]}));
    }

    pub fn write(&self, log: &str, lines: impl IntoIterator<Item = impl ToString>) {
        self.logs
            .lock()
            .entry(log.to_owned())
            .or_default()
            .extend(lines.into_iter().map(|line| line.to_string()));
    }
}

pub fn running() -> Value {
    json!({"ready": true, "state": {"running": {}}})
}

pub fn crashing() -> Value {
    json!({"restartCount": 1, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}})
}

/// Answers `GET /containerLogs/NAMESPACE/POD/CONTAINER?OPTIONS`.
fn serve(mut stream: StreamOwned<ServerConnection, TcpStream>, logs: &Logs) -> std::io::Result<()> {
    let head: Vec<String> = BufReader::new(&mut stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let Some(url) = head.first().and_then(|line| line.split(' ').nth(1)) else {
        return Ok(());
    };
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let options: HashMap<&str, &str> = query
        .split('&')
        .filter_map(|pair| pair.split_once('='))
        .collect();
    let name = format!(
        "{}{}",
        path.split('/').nth(3).unwrap(),
        if options.contains_key("previous") {
            " previous"
        } else {
            ""
        }
    );
    let lines = || logs.lock().get(&name).cloned().unwrap_or_default();
    let mut sent = options.get("tailLines").map_or(0, |tail| {
        lines().len().saturating_sub(tail.parse().unwrap())
    });
    stream
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n")?;
    // With `follow`, keep sending until dropping the `Kubelet` clears the logs.
    loop {
        let all = lines();
        stream.write_all(
            all.iter()
                .skip(sent)
                .map(|line| format!("{line}\n"))
                .collect::<String>()
                .as_bytes(),
        )?;
        stream.flush()?;
        sent = all.len();
        if !options.contains_key("follow") || logs.lock().is_empty() {
            stream.conn.send_close_notify();
            return stream.flush();
        }
        thread::sleep(Duration::from_millis(20));
    }
}

impl Drop for Kubelet<'_> {
    fn drop(&mut self) {
        self.logs.lock().clear();
    }
}
