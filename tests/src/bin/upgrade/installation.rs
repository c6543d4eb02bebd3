//! A hub, its agents and a CLI, each of which runs either the last release or this checkout.

use std::{fmt, fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pennant_lab::{
    ControlPlane, Controllers, Fleet, Options, Process, Relay, User, binary, helm, http_get, run,
    wait,
};
use serde_json::json;

#[derive(Clone, Copy)]
enum Version {
    Release,
    Checkout,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Agent {
    pub cluster: &'static str,
    pub instance: &'static str,
}

impl Agent {
    pub const CANARY: Self = Self::new("edge-1", "default");
    pub const NAMED: Self = Self::new("edge-1", "b");
    pub const LAST_STAGE: Self = Self::new("edge-2", "default");
    /// These two enrol only after the hub's upgrade.
    pub const NEWCOMER: Self = Self::new("edge-3", "default");
    pub const NAMED_NEWCOMER: Self = Self::new("edge-3", "c");

    const fn new(cluster: &'static str, instance: &'static str) -> Self {
        Self { cluster, instance }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.cluster, self.instance)
    }
}

pub struct Installation {
    agents: Vec<(Agent, Process)>,
    clusters: Vec<ControlPlane>,
    /// The agents reach the hub through this relay, so its address survives the hub's replacement.
    relay: Relay,
    /// A fleet with only the hub. The agents are kept apart, since they join at different times.
    pub fleet: Fleet,
    release: PathBuf,
    cli: Version,
}

impl Installation {
    pub fn start(release: PathBuf) -> Result<Self> {
        let options = Options {
            binaries: Some(release.clone()),
            hub_args: vec![helm_flag()?],
            ..Options::default()
        };
        let fleet = Fleet::start_with(&[], options)?;
        let planes = ["edge-1", "edge-2", "edge-3"].map(|name| (name, Controllers::Off));
        let mut it = Self {
            agents: Vec::new(),
            clusters: ControlPlane::start_all(fleet.lab(), &planes)?,
            relay: Relay::start(fleet.lab(), fleet.hub_addr)?,
            fleet,
            release,
            cli: Version::Release,
        };
        for cluster in &it.clusters {
            it.apply_crds(cluster, "agent")?;
            cluster.kubectl(&["create", "namespace", "pennant-system"])?;
        }
        for agent in [Agent::CANARY, Agent::NAMED, Agent::LAST_STAGE] {
            it.enrol(agent)?;
        }
        Ok(it)
    }

    pub fn hub(&self) -> &ControlPlane {
        &self.fleet.hub_api
    }

    pub fn cluster(&self, name: &str) -> Result<&ControlPlane> {
        let found = self.clusters.iter().find(|it| it.name() == name);
        found.with_context(|| format!("there is no cluster {name}"))
    }

    pub fn agents(&self) -> Vec<Agent> {
        self.agents.iter().map(|(agent, _)| *agent).collect()
    }

    /// Runs `pennant` against the hub, in the lab's folder. The line is split at spaces.
    pub fn pennant(&self, line: &str) -> Result<String> {
        self.pennant_with(line, &[])
    }

    /// Like [`Self::pennant`], with more arguments that are not split.
    pub fn pennant_with(&self, line: &str, more: &[&str]) -> Result<String> {
        let mut command = self.pennant_command(line)?;
        command.args(more);
        run(command, None)
    }

    /// Returns the output of `pennant diff`, and fails if it finds no differences.
    pub fn diff(&self, work: &str, cluster: &str) -> Result<String> {
        let line = format!("diff {work} --cluster {cluster}");
        let output = self.pennant_command(&line)?.output()?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(
            output.status.code() == Some(1) && !stdout.is_empty(),
            "`pennant {line}` showed no edits ({}):\n{stdout}{stderr}",
            output.status
        );
        Ok(stdout.into_owned())
    }

    /// Starts one of the release's agents, with a token from the current CLI.
    pub fn enrol(&mut self, agent: Agent) -> Result<()> {
        let token_file = self.fleet.dir().join(format!("{agent}.token"));
        let token = self.pennant(&format!("token create {}", agent.cluster))?;
        fs::write(&token_file, token)?;
        let kubeconfig = self.cluster(agent.cluster)?.kubeconfig_of(User::Agent);
        let mut args = vec![
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--hub=https://{}", self.relay.addr()),
            format!("--token-file={}", token_file.display()),
            "--admin-listen=127.0.0.1:0".into(),
        ];
        if agent.instance != "default" {
            args.push(format!("--instance={}", agent.instance));
        }
        let program = self.program(Version::Release, "pennant-agent")?;
        let process = Process::new(self.fleet.lab(), &agent.to_string(), program, args)?;
        process.start()?;
        process.wait_log(CONNECTED)?;
        self.agents.push((agent, process));
        Ok(())
    }

    /// Follows "Upgrading" in docs/install.md, for servers that run without pods.
    pub fn upgrade_hub(&mut self) -> Result<()> {
        self.cli = Version::Checkout;
        self.apply_crds(self.hub(), "hub")?;
        let program = self.program(Version::Checkout, "pennant-hub")?;
        restart_as(&mut self.fleet.hub, program)?;
        self.fleet.wait_hub_ready()
    }

    pub fn upgrade_agent(&mut self, agent: Agent) -> Result<()> {
        self.apply_crds(self.cluster(agent.cluster)?, "agent")?;
        let program = self.program(Version::Checkout, "pennant-agent")?;
        let Some((_, process)) = self.agents.iter_mut().find(|(it, _)| *it == agent) else {
            bail!("{agent} has not enrolled");
        };
        restart_as(process, program)?;
        process.wait_log(CONNECTED)
    }

    /// Kills the hub, and replaces its cluster with one that has only the CRDs and the namespace.
    pub fn lose_hub(&mut self) -> Result<()> {
        self.fleet.hub.kill()?;
        let plane = [("replacement", Controllers::Off)];
        let api = ControlPlane::start_all(self.fleet.lab(), &plane)?.remove(0);
        self.apply_crds(&api, "hub")?;
        let namespace = json!({"metadata": {"name": "pennant-system"}});
        api.create("/api/v1/namespaces", &namespace)?;
        self.fleet.hub_api = api;
        Ok(())
    }

    /// Starts this checkout's hub after [`Self::lose_hub`], and points the relay at it.
    pub fn start_replacement_hub(&mut self) -> Result<()> {
        let lab = self.fleet.lab().clone();
        let (listen, admin) = (lab.free_addr()?, lab.free_addr()?);
        let kubeconfig = self.hub().kubeconfig_of(User::Hub);
        let args = [
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--listen={listen}"),
            format!("--admin-listen={admin}"),
            helm_flag()?,
        ];
        self.fleet.hub = Process::new(&lab, "replacement-hub", binary("pennant-hub")?, args)?;
        self.fleet.hub.start()?;
        let is_ready = || Ok(http_get(admin, "/readyz")?.0 == 200);
        self.fleet.hub.wait_for("the replacement hub", is_ready)?;
        self.relay.retarget(listen);
        Ok(())
    }

    pub fn log_tails(&self) -> String {
        let agents = self.agents.iter().map(|(_, process)| process.log_tail());
        self.fleet.log_tails() + &String::from_iter(agents)
    }

    fn apply_crds(&self, api: &ControlPlane, side: &str) -> Result<()> {
        let crds = self.pennant(&format!("crds {side}"))?;
        let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
        api.kubectl_stdin(&apply, &crds)?;
        // `kubectl wait` fails at once on a CRD that has no conditions yet.
        let established = ["wait", "--for=condition=Established", "crd", "--all"];
        wait::holds("the CRDs", || api.kubectl(&established).map(|_| true))
    }

    fn pennant_command(&self, line: &str) -> Result<std::process::Command> {
        let mut command = self.fleet.lab().command(self.program(self.cli, "pennant")?);
        command
            .env("KUBECONFIG", self.hub().kubeconfig())
            .current_dir(self.fleet.dir())
            .args(line.split(' '));
        Ok(command)
    }

    fn program(&self, version: Version, name: &str) -> Result<PathBuf> {
        match version {
            Version::Release => Ok(self.release.join(name)),
            Version::Checkout => binary(name),
        }
    }
}

const CONNECTED: &str = "connected to the hub";

fn helm_flag() -> Result<String> {
    Ok(format!("--helm={}", helm()?.display()))
}

fn restart_as(process: &mut Process, program: PathBuf) -> Result<()> {
    let status = process.stop()?;
    ensure!(status.success(), "the release ended with {status}");
    process.set_program(program);
    process.start()
}
