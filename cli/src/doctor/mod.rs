//! `pennant doctor`: looks at whichever servers a cluster has, and writes nothing.

mod agent;
mod hub;
mod report;
mod server;

use std::process::ExitCode;

use anyhow::bail;
use pennant_api::Side;
use pennant_runtime::kubernetes;

use self::report::Report;
use crate::{
    args::{Connection, Doctor},
    install::site::Site,
};

pub async fn doctor(connection: &Connection, args: &Doctor) -> anyhow::Result<ExitCode> {
    let here = Site::connect(connection, Side::Hub).await?;
    let agent = Site::connect(connection, Side::Agent)
        .await?
        .with_instance(&args.hub);
    let (has_hub, has_agent) = (is_there(&here).await?, is_there(&agent).await?);
    if !has_hub && !has_agent {
        // The advice below would lead nowhere.
        if let Ok(Some(refusal)) = kubernetes::refusal(&here.client, Side::Agent).await {
            bail!("{refusal}");
        }
        bail!(
            "there is neither a hub nor an agent at {}; check --context, or run `pennant install hub` \
             or `pennant cluster join`",
            here.client.url()
        );
    }
    let mut report = Report::default();
    if has_hub {
        report.begin(&here)?;
        if server::examine(&here, &mut report).await? {
            hub::examine(&here, args.hub_url.as_ref(), &mut report).await?;
        }
    }
    if has_agent {
        let hub = match has_hub && args.hub.hub_context.is_none() {
            true => Ok(here),
            false => find_hub(connection, args).await,
        };
        report.begin(&agent)?;
        if server::examine(&agent, &mut report).await? {
            agent::examine(&agent, hub, args.hub_url.as_ref(), &mut report).await?;
        }
    }
    report.end()
}

async fn is_there(site: &Site) -> anyhow::Result<bool> {
    Ok(site.serves(site.side).await? || matches!(site.deployment().await, Ok(Some(_))))
}

async fn find_hub(connection: &Connection, args: &Doctor) -> anyhow::Result<Site> {
    let hub = Site::hub_beside(connection, &args.hub).await?;
    match hub.serves(Side::Hub).await? {
        true => Ok(hub),
        false => bail!("there is no hub at {}", hub.client.url()),
    }
}
