//! A hub and its managed clusters, installed the way a user would install them.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    ControlPlane, Controllers, Lab, Process, Relay, User, binary, command, condition, http_get,
    runtime::in_parallel, wait,
};

/// The settings for [`Fleet::start_with`].
#[derive(Clone, Debug)]
pub struct Options {
    /// Extra arguments for the hub. A `--lease-duration` here replaces the lab's short one.
    pub hub_args: Vec<String>,
    /// Extra arguments for every agent. A `--lease-duration` here replaces the lab's short one.
    pub agent_args: Vec<String>,
    /// The controllers of the hub's control plane. Default: off.
    pub hub_controllers: Controllers,
    /// The controllers of each managed cluster. Default: housekeeping.
    pub cluster_controllers: Controllers,
    /// Whether to start the agents. If false, each gets a token, and the test starts it.
    pub agents: bool,
    /// Rules that go before the lab's own in every control plane's audit policy.
    pub audit_rules: Vec<Value>,
    /// The folder of the hub, agent and CLI binaries. Default: where [`binary`] looks.
    pub binaries: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            hub_args: Vec::new(),
            agent_args: Vec::new(),
            hub_controllers: Controllers::Off,
            cluster_controllers: Controllers::Housekeeping,
            agents: true,
            audit_rules: Vec::new(),
            binaries: None,
        }
    }
}

/// A running hub and its managed clusters. Threads can share one.
pub struct Fleet {
    // The hub is dropped first, so that its log does not end with errors from the teardown.
    pub hub: Process,
    pub clusters: Vec<Member>,
    /// The management cluster.
    pub hub_api: ControlPlane,
    /// Where the hub serves agents.
    pub hub_addr: SocketAddr,
    /// Where the hub serves `/healthz`, `/readyz` and `/metrics`.
    pub hub_admin: SocketAddr,
    cli: PathBuf,
    lab: Arc<Lab>,
}

/// A managed cluster and its agent.
pub struct Member {
    pub name: String,
    pub agent: Process,
    pub api: ControlPlane,
    /// Where the agent serves `/healthz`, `/readyz` and `/metrics`.
    pub admin: SocketAddr,
    pub token_file: PathBuf,
    /// The agent connects to the hub through this relay, so a test can cut the connection.
    pub relay: Relay,
}

impl Fleet {
    /// Starts a hub and the named clusters, and waits until every agent is connected.
    pub fn start(names: &[&str]) -> Result<Self> {
        Self::start_with(names, Options::default())
    }

    /// Like [`Self::start`], with options.
    pub fn start_with(names: &[&str], options: Options) -> Result<Self> {
        let binary = |name| match &options.binaries {
            Some(folder) => Ok(folder.join(name)),
            None => binary(name),
        };
        // The binaries are found first, so that a missing one fails before the slow startup.
        let cli = binary("pennant")?;
        let hub_binary = binary("pennant-hub")?;
        let agent_binary = binary("pennant-agent")?;

        let lab = Lab::new()?;
        let mut planes: Vec<_> = names
            .iter()
            .map(|name| (*name, options.cluster_controllers))
            .collect();
        planes.push(("management", options.hub_controllers));
        let mut apis =
            ControlPlane::start_on(&lab, Ipv4Addr::LOCALHOST, &planes, &options.audit_rules)?;
        let hub_api = apis.pop().context("the hub has no control plane")?;

        let (hub_addr, hub_admin) = (lab.free_addr()?, lab.free_addr()?);
        let mut args = flags([
            ("--kubeconfig", text(&hub_api.kubeconfig_of(User::Hub))),
            ("--listen", hub_addr.to_string()),
            ("--admin-listen", hub_admin.to_string()),
        ]);
        args.extend_from_slice(&options.hub_args);
        shorten_lease(&mut args);
        let mut fleet = Self {
            hub: Process::new(&lab, "hub", hub_binary, args)?,
            clusters: Vec::new(),
            hub_api,
            hub_addr,
            hub_admin,
            cli,
            lab,
        };

        let sides = apis.iter().map(|api| (api, "agent"));
        in_parallel(sides.chain([(&fleet.hub_api, "hub")]), |(api, side)| {
            fleet.install(api, side)
        })?;
        fleet.hub.start()?;
        fleet.wait_hub_ready()?;
        fleet.clusters = in_parallel(apis, |api| fleet.join(api, &agent_binary, &options))?;
        Ok(fleet)
    }

    /// Returns the managed cluster with this name.
    pub fn cluster(&self, name: &str) -> Result<&Member> {
        let found = self.clusters.iter().find(|member| member.name == name);
        found.with_context(|| format!("the fleet has no cluster named {name:?}"))
    }

    /// Runs `pennant` and returns its standard output. An error holds its standard error.
    pub fn pennant(&self, args: &[&str]) -> Result<String> {
        let mut command = self.pennant_command();
        command.args(args);
        command::run(command, None)
    }

    /// Returns a `pennant` command that is pointed at the management cluster as `admin`.
    pub fn pennant_command(&self) -> Command {
        let mut command = self.lab.command(&self.cli);
        command.env("KUBECONFIG", self.hub_api.kubeconfig());
        command
    }

    /// Starts another of Pennant's binaries with exactly these arguments. `label` names its log.
    pub fn spawn(&self, label: &str, binary_name: &str, args: &[&str]) -> Result<Process> {
        let process = Process::new(&self.lab, label, binary(binary_name)?, args)?;
        process.start()?;
        Ok(process)
    }

    /// Returns the fleet's lab, in which a test can start more processes.
    pub fn lab(&self) -> &Arc<Lab> {
        &self.lab
    }

    /// Waits until the hub's `/readyz` answers 200.
    pub fn wait_hub_ready(&self) -> Result<()> {
        self.hub.wait_for("the hub to be ready", || {
            Ok(http_get(self.hub_admin, "/readyz")?.0 == 200)
        })
    }

    /// Returns a temporary folder that is removed with the fleet's lab.
    pub fn dir(&self) -> &Path {
        self.lab.dir()
    }

    /// Returns the last log lines of the hub and the agents. A panic that drops the fleet prints
    /// them anyway, so call this for a returned error, or for a fleet in a `static`.
    pub fn log_tails(&self) -> String {
        let agents = self.clusters.iter().map(|member| &member.agent);
        let processes = std::iter::once(&self.hub).chain(agents);
        processes.map(Process::log_tail).collect()
    }

    /// Installs Pennant's namespace and the CRDs of `side`, which is `hub` or `agent`.
    fn install(&self, api: &ControlPlane, side: &str) -> Result<()> {
        let crds = self.pennant(&["crds", side])?;
        api.kubectl_stdin(&["apply", "--server-side", "-f", "-"], &crds)?;
        wait::holds(&format!("the CRDs of {}", api.name()), || {
            let list = api.require("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")?;
            let crds = list["items"].as_array().context("the list has no items")?;
            Ok(!crds.is_empty() && crds.iter().all(|crd| is_true(crd, "Established")))
        })?;
        let namespace = json!({"metadata": {"name": "pennant-system"}});
        api.create("/api/v1/namespaces", &namespace).map(drop)
    }

    fn join(&self, api: ControlPlane, program: &Path, options: &Options) -> Result<Member> {
        let name = api.name().to_owned();
        let token = self.pennant(&["token", "create", &name])?;
        let token_file = self.dir().join(format!("{name}.token"));
        fs::write(&token_file, token)?;

        let relay = Relay::start(&self.lab, self.hub_addr)?;
        let admin = self.lab.free_addr()?;
        let mut args = flags([
            ("--kubeconfig", text(&api.kubeconfig_of(User::Agent))),
            ("--hub", format!("https://{}", relay.addr())),
            ("--token-file", text(&token_file)),
            ("--admin-listen", admin.to_string()),
        ]);
        args.extend_from_slice(&options.agent_args);
        shorten_lease(&mut args);
        let agent = Process::new(&self.lab, &format!("{name}-agent"), program, args)?;

        if options.agents {
            agent.start()?;
            let path = format!("/apis/pennant.dev/v1/managedclusters/{name}");
            agent
                .wait_for(&format!("{name} to connect"), || {
                    Ok(is_true(&self.hub_api.require(&path)?, "Connected"))
                })
                .map_err(|error| anyhow::anyhow!("{error:#}{}", self.hub.log_tail()))?;
        }
        Ok(Member {
            name,
            agent,
            api,
            admin,
            token_file,
            relay,
        })
    }
}

/// Sets a short Lease, since after a SIGKILL the next process must wait for the Lease to expire.
fn shorten_lease(args: &mut Vec<String>) {
    if !args.iter().any(|arg| arg.starts_with("--lease-duration")) {
        args.push("--lease-duration=6s".to_owned());
    }
}

fn is_true(object: &Value, kind: &str) -> bool {
    condition(object, kind).is_some_and(|entry| entry["status"] == "True")
}

fn flags<const N: usize>(pairs: [(&str, String); N]) -> Vec<String> {
    pairs
        .into_iter()
        .flat_map(|(flag, value)| [flag.to_owned(), value])
        .collect()
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
