//! `pennant doctor`, which checks the hub or the agent on a cluster, and writes nothing.

mod agent;
mod hub;
mod report;
mod server;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use pennant_api::Side;
use pennant_proto::dial::HubUrl;
use pennant_runtime::kubernetes;

use self::report::DoctorReport;
use crate::{
    flags::Connection,
    ops::install::{Installation, ManagedArgs},
};

#[derive(Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub managed: ManagedArgs,

    /// The hub's address to try [default: the agent's, or else the Service's]
    #[arg(long, value_name = "URL")]
    pub hub_url: Option<HubUrl>,
}

pub async fn run(connection: &Connection, args: &DoctorArgs) -> Result<ExitCode> {
    let here = Installation::connect(connection, Side::Hub).await?;
    let agent = Installation::connect_agent(connection, &args.managed).await?;
    let (has_hub, has_agent) = (is_installed(&here).await?, is_installed(&agent).await?);
    if !has_hub && !has_agent {
        // On a cluster that is too old, the advice below would not work.
        if let Ok(Some(refusal)) = kubernetes::version_error(&here.api, Side::Agent).await {
            bail!("{refusal}");
        }
        bail!(
            "there is neither a hub nor an agent at {}; check --context, or run `pennant install hub` \
             or `pennant cluster join`",
            here.api.url()
        );
    }
    let mut report = DoctorReport::default();
    if has_hub {
        report.begin(&here)?;
        if server::check(&here, &mut report).await? {
            hub::check(&here, args.hub_url.as_ref(), &mut report).await?;
        }
    }
    if has_agent {
        let hub = match has_hub && args.managed.hub_context.is_none() {
            true => Ok(here),
            false => find_hub(connection, args).await,
        };
        report.begin(&agent)?;
        if server::check(&agent, &mut report).await? {
            agent::check(&agent, hub, args.hub_url.as_ref(), &mut report).await?;
        }
    }
    report.end()
}

async fn is_installed(server: &Installation) -> Result<bool> {
    Ok(server.serves(server.side).await? || matches!(server.deployment().await, Ok(Some(_))))
}

async fn find_hub(connection: &Connection, args: &DoctorArgs) -> Result<Installation> {
    let hub = Installation::connect_hub_context(connection, &args.managed).await?;
    match hub.serves(Side::Hub).await? {
        true => Ok(hub),
        false => bail!("there is no hub at {}", hub.api.url()),
    }
}
