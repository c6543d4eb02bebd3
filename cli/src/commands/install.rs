//! `pennant install hub`.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use jiff::SignedDuration;
use pennant_api::{Side, VERSION, names, text::duration};

use crate::{
    flags::Connection,
    ops::{
        install::{
            Installation, PodArgs,
            address::{Reachability, Service},
            objects, pods,
            settings::{HubSettings, NO_IMAGE, ServiceType},
        },
        wait::{Progress, wait_for},
    },
    output,
};

#[derive(Subcommand)]
pub enum InstallCommand {
    /// Install or upgrade the hub, and wait until it runs
    #[command(after_help = "A flag that is left out keeps the value of the last run.

Example:
  pennant install hub --image registry.example.com/pennant:0.2.0 --service-type LoadBalancer")]
    Hub(InstallHubArgs),
}

#[derive(Args)]
pub struct InstallHubArgs {
    #[command(flatten)]
    pub pod: PodArgs,

    /// How agents reach the hub [default: ClusterIP]
    #[arg(long, ignore_case = true, value_name = "TYPE")]
    pub service_type: Option<ServiceType>,

    /// The Service's port [default: 8443]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,

    /// The port on each node, for a Service that has one [default: any]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..), value_name = "PORT")]
    pub node_port: Option<u16>,

    /// Names of the Secrets that the hub may read for valuesFrom; '*' is all [default: none]
    #[arg(long, num_args = 0.., value_delimiter = ',', value_parser = secret_name, value_name = "NAMES")]
    pub values_secrets: Option<Vec<String>>,

    /// How long to wait for the hub
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

fn secret_name(text: &str) -> Result<String, &'static str> {
    (text == "*" || text.split('.').all(names::is_label))
        .then(|| text.to_owned())
        .ok_or("expected a Secret's name, or *")
}

pub async fn run(connection: &Connection, args: &InstallHubArgs) -> Result<()> {
    let hub = Installation::connect(connection, Side::Hub).await?;
    hub.check_version().await?;
    let settings = hub.settings::<HubSettings>(&args.pod).await?.with(args)?;
    let image = settings.pod.image.as_deref().context(NO_IMAGE)?;
    let objects = objects::hub(&hub.namespace, image, &settings)?;
    output::note(&format!("Installing the hub on {}.", hub.api.url()));
    hub.install(&objects, args.timeout).await?;

    let url = wait_for(args.timeout, async || {
        if let Some(problem) = pods::rollout_problem(&hub).await? {
            return Ok(Progress::Waiting(problem));
        }
        let service = Service::read(&hub)
            .await?
            .context("the hub's Service was deleted")?;
        Ok(match service.reachability(&hub).await? {
            Reachability::Outside(url) => Progress::Done(Some(url)),
            Reachability::Inside => Progress::Done(None),
            Reachability::Pending(what) => Progress::Waiting(what.to_owned()),
        })
    })
    .await
    .context("the hub is installed, and does not work yet")?;

    let reachability = match url {
        Some(url) => format!("Agents connect to {url}."),
        None => "Only this cluster can reach it; for others, run this again with \
                 --service-type LoadBalancer or NodePort."
            .to_owned(),
    };
    let mut next = "pennant cluster join NAME --context CONTEXT".to_owned();
    if let Some(context) = &connection.context {
        next += &format!(" --hub-context {context}");
    }
    if hub.namespace != names::DEFAULT_NAMESPACE {
        next += &format!(" --hub-namespace {}", hub.namespace);
    }
    output::print(&format!(
        "The hub runs {image}, with the CRDs of {VERSION}. {reachability}\nAdd a cluster: {next}"
    ))
}

impl HubSettings {
    pub fn with(self, flags: &InstallHubArgs) -> Result<Self> {
        let service_type = flags.service_type.unwrap_or(self.service_type);
        let on_nodes = service_type != ServiceType::ClusterIP;
        ensure!(
            on_nodes || flags.node_port.is_none(),
            "--node-port needs a --service-type of NodePort or LoadBalancer"
        );
        Ok(Self {
            pod: self.pod.with(&flags.pod)?,
            service_type,
            node_port: flags.node_port.or(self.node_port).filter(|_| on_nodes),
            port: flags.port.or(self.port),
            values_secrets: flags.values_secrets.clone().unwrap_or(self.values_secrets),
        })
    }
}
