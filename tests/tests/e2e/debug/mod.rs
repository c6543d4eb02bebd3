//! The commands for debugging, and the dashboard.

mod command;
mod diff;
mod guide;
mod keep;
mod kubelet;
mod logs;
mod losses;
mod race;
mod tunnel;
mod ui;
mod why;

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
};

use pennant_lab::{Fleet, Options, Process, Terminal, wait};
use serde_json::{Value, json};

use crate::support::{Ran, Work, manifest, run, with};

const APP: &str = "/spec/template/spec/containers/0";

fn fleet_with(agents: bool) -> Fleet {
    let options = Options {
        agent_args: vec!["--allow-logs".into()],
        agents,
        ..Options::default()
    };
    Fleet::start_with(&["edge-1"], options).unwrap()
}

fn shared() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| fleet_with(true));
    &FLEET
}

fn work(name: &str) -> Work<'static> {
    Work::on(shared(), "edge-1", name)
}

/// Starts a `pennant` that keeps running. Its log has what it prints.
fn start(fleet: &Fleet, args: &[&str]) -> Process {
    let kubeconfig = ["--kubeconfig", fleet.hub_api.kubeconfig().to_str().unwrap()];
    fleet
        .spawn(args[0], "pennant", &[args, &kubeconfig].concat())
        .unwrap()
}

/// Runs a command with a pseudo-terminal as its input, and types `typed` into it.
fn at_a_terminal(command: &mut Command, typed: &str) -> Ran {
    let (mut keyboard, terminal) = Terminal::open_ends().unwrap();
    keyboard.write_all(typed.as_bytes()).unwrap();
    Ran::of(command.stdin(Stdio::from(terminal)))
}

impl Work<'_> {
    /// Returns `pennant COMMAND <work> --cluster <cluster> ARGS`, with only the hub's kubeconfig.
    fn command(&self, command: &str, args: &[&str]) -> Command {
        let mut all = self.fleet.pennant_command();
        all.args([command, &self.name, "--cluster", &self.member.name])
            .args(args);
        all
    }

    fn run(&self, command: &str, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(command, args))
    }

    /// Runs `pennant COMMAND <work> --local ARGS`, with only the managed cluster's kubeconfig.
    fn run_locally(&self, command: &str, args: &[&str]) -> Ran {
        let mut all = self.fleet.pennant_command();
        Ran::of(
            all.env("KUBECONFIG", self.api.kubeconfig())
                .args([command, &self.name, "--local"])
                .args(args),
        )
    }

    /// Runs `pennant edit`, with a sed script as the editor.
    fn edit_with(&self, object: &str, script: &str) -> Ran {
        let mut command = self.command("edit", &[object]);
        Ran::of(
            command
                .env("KUBE_EDITOR", format!("sed -i.bak '{script}'"))
                .env("TMPDIR", self.fleet.dir()),
        )
    }

    fn kubectl(&self, args: &[&str]) {
        self.api
            .kubectl(&[&["-n", &self.namespace], args].concat())
            .unwrap();
    }

    fn app_path(&self) -> String {
        self.at("apps/v1/deployments", "app")
    }

    /// Returns the live container of the Deployment `app`.
    fn app(&self) -> Value {
        self.live(&self.app_path()).pointer(APP).unwrap().clone()
    }

    /// Returns a manifest of the Deployment `app`, whose image and flag both name the version.
    fn version(&self, version: u32) -> Value {
        self.deployment(
            "app",
            0,
            json!({"image": format!("app:{version}"), "args": [format!("--v{version}")]}),
        )
    }

    fn addon_path(&self) -> String {
        format!("/apis/pennant.dev/v1/addons/{}", self.name)
    }

    /// Applies an Addon of the work's name for every cluster. `spec` is a merge patch.
    fn addon(&self, manifests: &[Value], spec: Value) {
        let spec = with(
            json!({"clusterSelector": {}, "source": {"manifests": manifests}}),
            spec,
        );
        let addon = manifest("pennant.dev/v1", "Addon", &self.name, json!({"spec": spec}));
        self.fleet
            .hub_api
            .apply_as("test", &self.addon_path(), &addon)
            .unwrap();
        wait::holds("the hub to see the Addon", || {
            let addon = self.fleet.hub_api.require(&self.addon_path())?;
            Ok(addon["status"]["observedGeneration"] == addon["metadata"]["generation"])
        })
        .unwrap();
    }

    /// Rolls out the Addon with this version, and waits until it is applied.
    fn upgrade(&self, version: u32) {
        self.addon(&[self.version(version)], json!({}));
        self.wait_live(
            &self.app_path(),
            &format!("{APP}/image"),
            json!(format!("app:{version}")),
        );
        self.wait("Applied", "True");
    }

    /// Returns a kubeconfig for the hub that has only these rights, in the cluster's namespace.
    fn kubeconfig_with(&self, user: &str, rights: &[(&str, &str)]) -> String {
        let (hub, user) = (&self.fleet.hub_api, format!("{}-{user}", self.name));
        for (n, (verbs, resources)) in rights.iter().enumerate() {
            let (role, namespace) = (format!("{user}-{n}"), ["-n", &self.member.name]);
            hub.kubectl(
                &[
                    &[
                        "create",
                        "role",
                        &role,
                        "--verb",
                        verbs,
                        "--resource",
                        resources,
                    ][..],
                    &namespace,
                ]
                .concat(),
            )
            .unwrap();
            hub.kubectl(
                &[
                    &[
                        "create",
                        "rolebinding",
                        &role,
                        "--role",
                        &role,
                        "--user",
                        &user,
                    ][..],
                    &namespace,
                ]
                .concat(),
            )
            .unwrap();
            let check = [
                "auth",
                "can-i",
                "get",
                resources.split(',').next().unwrap(),
                "--as",
                &user,
            ];
            wait::holds("the role to count", || {
                Ok(hub.kubectl(&[&check[..], &namespace].concat()).is_ok())
            })
            .unwrap();
        }
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(hub.kubeconfig()).unwrap()).unwrap();
        config["users"][0]["user"]["as"] = json!(user);
        self.save(&user, config.to_string())
    }
}
