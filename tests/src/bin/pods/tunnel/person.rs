//! Someone who has only a kubeconfig for the hub, and only the chart's roles there.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use pennant_lab::{Process, Tools, run, wait};
use serde_json::{Value, json};

use crate::{
    workload::NAME,
    world::{EDGE, TIMEOUT, World},
};

/// Each person is a service account here, since that gives them a token of their own.
const HOME: &str = "default";

pub struct Person<'a> {
    world: &'a World,
    account: &'static str,
    kubeconfig: PathBuf,
}

impl<'a> Person<'a> {
    /// Binds pennant-viewer across the hub, and pennant-debugger in the cluster's namespace.
    pub fn new(world: &'a World, account: &'static str) -> Result<Self> {
        let hub = &world.hub.api;
        let kubectl = |line: String| hub.kubectl(&Vec::from_iter(line.split(' ')));
        let binding = format!("{account} --serviceaccount={HOME}:{account} --clusterrole");
        kubectl(format!("create serviceaccount {account}"))?;
        kubectl(format!(
            "create clusterrolebinding {binding}=pennant-viewer"
        ))?;
        kubectl(format!(
            "create rolebinding -n {EDGE} {binding}=pennant-debugger"
        ))?;
        let token = kubectl(format!("create token {account}"))?;
        let mut config: Value = serde_json::from_slice(&fs::read(hub.kubeconfig())?)?;
        config["users"][0]["user"] = json!({"token": token.trim()});
        let kubeconfig = world.lab.dir().join(format!("{account}.kubeconfig"));
        fs::write(&kubeconfig, config.to_string())?;
        wait::holds(&format!("the roles of {account} to count"), || {
            let mut ask = hub.kubectl_command();
            ask.env("KUBECONFIG", &kubeconfig);
            ask.args(["auth", "can-i", "create", "debugsessions", "-n", EDGE]);
            run(ask, None).map(|_| true)
        })?;
        Ok(Self {
            world,
            account,
            kubeconfig,
        })
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Returns the name under which the managed cluster must see this person.
    pub fn name_on_the_cluster(&self) -> String {
        format!("pennant:system:serviceaccount:{HOME}:{}", self.account)
    }

    pub fn check_never_forbidden(&self) -> Result<()> {
        (self.world.hub).check_never_forbidden(HOME, self.account, Timestamp::MIN)
    }

    /// Runs `pennant COMMAND WORK --cluster edge ARGS`.
    pub fn pennant(&self, command: &str, work: &str, args: &[&str]) -> Result<String> {
        let tools = Tools::get()?.kubectl.parent();
        let mut pennant = (self.world.lab).command(self.world.release.program("pennant"));
        pennant.args([command, work, "--cluster", EDGE]).args(args);
        pennant.env("KUBECONFIG", &self.kubeconfig);
        pennant.env("PATH", tools.context("kubectl has no folder")?);
        run(pennant, None)
    }

    /// Starts `pennant debug` on the workload, which pauses it.
    pub fn debug(&self) -> Result<Session<'a>> {
        let World { lab, release, .. } = self.world;
        let script = r#"echo "<$KUBECONFIG> is open"; exec sleep 86400"#;
        let args = ["debug", NAME, "--cluster", EDGE, TIMEOUT, "--"];
        let args = args.into_iter().chain(["sh", "-c", script]);
        let process = Process::new(lab, "debug", release.program("pennant"), args)?;
        process.set_env("KUBECONFIG", &self.kubeconfig.to_string_lossy());
        process.start()?;
        process.wait_log("> is open")?;
        let log = process.log();
        let kubeconfig = log.split(['<', '>']).nth(1).context("no kubeconfig")?;
        Ok(Session {
            world: self.world,
            kubeconfig: kubeconfig.to_owned(),
            process,
        })
    }
}

pub struct Session<'a> {
    world: &'a World,
    kubeconfig: String,
    process: Process,
}

impl Session<'_> {
    /// Returns a kubectl command that has only the session's kubeconfig.
    pub fn kubectl(&self, args: &[&str]) -> Command {
        let mut kubectl = self.world.edge.api.kubectl_command();
        kubectl.env("KUBECONFIG", &self.kubeconfig).args(args);
        kubectl
    }

    /// Starts a command in the background, so that a test can wait for what it prints.
    pub fn start(&self, command: &Command) -> Result<Process> {
        let (program, args) = (command.get_program(), command.get_args());
        let process = Process::new(&self.world.lab, "kubectl", program, args)?;
        for (name, value) in command.get_envs() {
            if let Some(value) = value {
                process.set_env(&name.to_string_lossy(), &value.to_string_lossy());
            }
        }
        process.start()?;
        Ok(process)
    }

    /// Ends the session, and returns what `pennant debug` has printed. The workload stays paused.
    pub fn end(self) -> Result<String> {
        self.process.stop()?;
        Ok(self.process.log())
    }
}
