//! `pennant debug` and `pennant kubectl`. The test in pods covers what needs a real node.

mod crashes;
mod edits;
mod identity;
mod scope;
mod shell;

use std::{env, process::Command, sync::LazyLock};

use pennant_lab::{Controllers, Fleet, Options, Process, Tools, binary, wait};
use serde_json::{Value, json};

use crate::support::{Ran, Work, items};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const HUB_RULES: &[u8] =
    include_bytes!("../../../../../deploy/charts/pennant-hub/files/rules.yaml");

fn fleet_with(access: &str, clusters: &[&str]) -> Fleet {
    let options = Options {
        agent_args: vec![format!("--access={access}")],
        cluster_controllers: Controllers::All,
        audit_rules: vec![json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"]})],
        ..Options::default()
    };
    let fleet = Fleet::start_with(clusters, options).unwrap();
    let rules = pennant_manifest::files::values("rules.yaml", HUB_RULES).unwrap();
    for (name, rules) in rules["people"].as_object().unwrap() {
        let role = json!({"metadata": {"name": name}, "rules": rules});
        fleet
            .hub_api
            .create(&format!("{RBAC}/clusterroles"), &role)
            .unwrap();
    }
    wait_for_policy(&fleet, true);
    fleet
}

/// An API server takes about a second to act on a change to its admission policies.
fn wait_for_policy(fleet: &Fleet, is_in_force: bool) {
    let forged = json!({"apiVersion": "pennant.dev/v1", "kind": "DebugSession", "metadata": {"name": "forged"}, "spec": {"user": "bob"}});
    let path = "/apis/pennant.dev/v1/namespaces/default/debugsessions?dryRun=All";
    wait::holds("the admission policy", || {
        Ok(fleet.hub_api.create(path, &forged).is_err() == is_in_force)
    })
    .unwrap();
}

fn shared() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| fleet_with("debug", &["edge-1", "edge-2"]));
    &FLEET
}

fn search_path() -> String {
    let programs = [
        binary("pennant").unwrap(),
        Tools::get().unwrap().kubectl.clone(),
    ];
    let folders = programs.map(|program| program.parent().unwrap().display().to_string());
    format!("{}:{}", folders.join(":"), env::var("PATH").unwrap())
}

/// Returns the accounts, roles and bindings of sessions that are on the work's cluster.
fn grants(work: &Work) -> Vec<Value> {
    let kinds = [
        "clusterroles",
        "clusterrolebindings",
        "roles",
        "rolebindings",
    ];
    let paths = kinds.map(|kind| format!("{RBAC}/{kind}")).into_iter();
    let all = paths
        .chain(["/api/v1/serviceaccounts".into()])
        .flat_map(|path| items(work.api, &path));
    all.filter(|it| {
        it["metadata"]["name"]
            .as_str()
            .unwrap()
            .starts_with("pennant-session")
    })
    .collect()
}

/// Someone who has only a kubeconfig for the hub, and one of the chart's roles in one cluster.
struct Person<'a> {
    name: String,
    kubeconfig: String,
    work: Work<'a>,
}

impl<'a> Person<'a> {
    fn new(work: &Work<'a>, role: &str) -> Self {
        let (hub, name) = (
            &work.fleet.hub_api,
            format!("{}-{role}@example.com", work.name),
        );
        let bind = |collection: &str, role: &str| {
            let binding = json!({
                "metadata": {"name": name},
                "roleRef": {"kind": "ClusterRole", "name": format!("pennant-{role}")},
                "subjects": [{"kind": "User", "name": name}],
            });
            hub.create(&format!("{RBAC}/{collection}"), &binding)
                .unwrap();
        };
        bind("clusterrolebindings", "viewer");
        bind(
            &format!("namespaces/{}/rolebindings", work.member.name),
            role,
        );
        let verb = if role == "viewer" { "list" } else { "create" };
        let check = [
            "auth",
            "can-i",
            verb,
            "debugsessions",
            "-n",
            &work.member.name,
            "--as",
            &name,
        ];
        wait::holds("the role to count", || Ok(hub.kubectl(&check).is_ok())).unwrap();
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(hub.kubeconfig()).unwrap()).unwrap();
        config["users"][0]["user"]["as"] = json!(name);
        Self {
            kubeconfig: work.save(role, config.to_string()),
            work: work.clone(),
            name,
        }
    }

    fn revoke(&self) {
        let binding = format!(
            "{RBAC}/namespaces/{}/rolebindings/{}",
            self.work.member.name, self.name
        );
        self.work.fleet.hub_api.delete(&binding).unwrap();
    }

    fn command(&self, command: &str, args: &[&str]) -> Command {
        let mut command = self.work.command(command, args);
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("PATH", search_path());
        command.env("TMPDIR", self.work.fleet.dir());
        command
    }

    fn kubectl(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command("kubectl", &[&["--"], args].concat()))
    }

    /// Starts a session that lasts until it is dropped or stopped.
    fn open(&self, flags: &[&str]) -> Open<'a> {
        let work = &self.work;
        let script = "echo \"kubeconfig=$KUBECONFIG\"; exec sleep 600";
        let head = [
            "debug",
            &work.name,
            "--cluster",
            &work.member.name,
            "--kubeconfig",
            &self.kubeconfig,
        ];
        let args = [&head, flags, &["--", "sh", "-c", script]].concat();
        let process =
            Process::new(work.fleet.lab(), "debug", binary("pennant").unwrap(), args).unwrap();
        process.set_env("TMPDIR", work.fleet.dir().to_str().unwrap());
        process.start().unwrap();
        process.wait_log("kubeconfig=").unwrap();
        let log = process.log();
        Open {
            kubeconfig: log
                .split("kubeconfig=")
                .nth(1)
                .unwrap()
                .lines()
                .next()
                .unwrap()
                .to_owned(),
            process,
            work: work.clone(),
        }
    }
}

struct Open<'a> {
    process: Process,
    kubeconfig: String,
    work: Work<'a>,
}

impl Open<'_> {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = self
            .work
            .fleet
            .lab()
            .command(&Tools::get().unwrap().kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).args(args);
        command
    }

    /// Runs a kubectl command whose arguments have no spaces in them.
    fn kubectl(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(&Vec::from_iter(line.split(' '))))
    }

    fn start_kubectl(&self, line: &str) -> Process {
        let args = line.split(' ').chain(["--kubeconfig", &self.kubeconfig]);
        let process = Process::new(
            self.work.fleet.lab(),
            "kubectl",
            &Tools::get().unwrap().kubectl,
            args,
        )
        .unwrap();
        process.start().unwrap();
        process
    }
}

impl Work<'_> {
    /// Waits until a Deployment has a pod, and returns the pod's name.
    fn pod_of(&self, deployment: &str) -> String {
        wait::until("a pod", || {
            let pods = self.api.items(&self.at("v1/pods", ""))?;
            let mut names = pods
                .iter()
                .filter_map(|pod| pod["metadata"]["name"].as_str());
            Ok(names
                .find(|name| name.starts_with(&format!("{deployment}-")))
                .map(str::to_owned))
        })
        .unwrap()
    }

    /// Waits for an Event on the work, with this text in its message.
    fn wait_event(&self, reason: &str, text: &str) {
        let events = format!("/api/v1/namespaces/{}/events", self.member.name);
        wait::holds(&format!("the Event {reason}: {text}"), || {
            Ok(self.fleet.hub_api.items(&events)?.iter().any(|it| {
                it["involvedObject"]["name"] == *self.name
                    && it["reason"] == reason
                    && it["message"].as_str().unwrap().contains(text)
            }))
        })
        .unwrap();
    }
}
