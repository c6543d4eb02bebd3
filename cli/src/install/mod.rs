//! `pennant install hub`, and the other commands that put a server on a cluster or take it away.

pub mod address;
pub mod identity;
mod join;
mod leave;
pub mod objects;
pub mod pods;
pub mod pulse;
mod purge;
mod settings;
pub mod site;
mod uninstall;

use anyhow::Context;
use pennant_api::{Side, VERSION, names};

use self::{
    address::{Reach, Service},
    site::Site,
};
pub use self::{join::join, leave::leave, uninstall::uninstall};
use crate::{
    args::{Connection, InstallHub},
    hub,
    hub::Progress,
    output,
};

const NO_IMAGE: &str = "no image of Pennant is published yet, so pass --image REPOSITORY:TAG; build one \
    from the source with `docker build` or `make image`, and push it where the cluster can pull it";

pub async fn install(connection: &Connection, args: &InstallHub) -> anyhow::Result<()> {
    let site = Site::connect(connection, Side::Hub).await?;
    site.check_version().await?;
    let chosen = site
        .settings::<settings::Hub>(&args.pod)
        .await?
        .with(args)?;
    let image = chosen.pod.image.as_deref().context(NO_IMAGE)?;
    let objects = objects::hub(&site.namespace, image, &chosen)?;
    output::note(&format!("Installing the hub on {}.", site.client.url()));
    site.install(&objects, args.timeout).await?;

    let url = hub::wait(args.timeout, async || {
        if let Some(trouble) = rolling_out(&site).await? {
            return Ok(Progress::Waiting(trouble));
        }
        let service = Service::read(&site)
            .await?
            .context("the hub's Service was deleted")?;
        Ok(match service.reach(&site).await? {
            Reach::Outside(url) => Progress::Done(Some(url)),
            Reach::Inside => Progress::Done(None),
            Reach::Pending(what) => Progress::Waiting(what.to_owned()),
        })
    })
    .await
    .context("the hub is installed, and does not work yet")?;

    let reach = match url {
        Some(url) => format!("Agents connect to {url}."),
        None => "Only this cluster can reach it; for others, run this again with \
                 --service-type LoadBalancer or NodePort."
            .to_owned(),
    };
    let mut next = "pennant cluster join NAME --context CONTEXT".to_owned();
    if let Some(context) = &connection.context {
        next += &format!(" --hub-context {context}");
    }
    if site.namespace != names::DEFAULT_NAMESPACE {
        next += &format!(" --hub-namespace {}", site.namespace);
    }
    output::print(&format!(
        "The hub runs {image}, with the CRDs of {VERSION}. {reach}\nAdd a cluster: {next}"
    ))
}

async fn rolling_out(site: &Site) -> anyhow::Result<Option<String>> {
    let deployment = site.deployment().await?;
    let deployment = deployment.with_context(|| format!("{} was deleted", site.name()))?;
    pods::trouble(site, &deployment).await
}
