//! `pennant cluster join`.

use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Side,
    cluster::{ManagedCluster, Stream},
};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::Value;

use super::{
    NO_IMAGE,
    address::{Reach, Service},
    identity,
    identity::{Identity, instance_is_connected},
    objects, pods, rolling_out, settings,
    site::Site,
};
use crate::{
    args::{Connection, Join},
    backup, hub,
    hub::Progress,
    output, token,
};

/// Long enough for a cluster whose nodes are still to come.
const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

pub async fn join(connection: &Connection, args: &Join) -> anyhow::Result<()> {
    let (name, site) = (
        &args.cluster,
        Site::managed(connection).await?.with_instance(&args.hub),
    );
    site.check_version().await?;
    let hub = Site::hub_beside(connection, &args.hub).await?;
    ensure!(
        hub.serves(Side::Hub).await?,
        "there is no hub at {}; name its context with --hub-context, or run `pennant install hub`",
        hub.client.url()
    );
    let mut chosen = site
        .settings::<settings::Agent>(&args.pod)
        .await?
        .with(args)?;
    let image = match &chosen.pod.image {
        Some(image) => image.clone(),
        None => {
            let deployment = hub.deployment().await?.unwrap_or_default();
            pods::container(&deployment)["image"]
                .as_str()
                .context(NO_IMAGE)?
                .to_owned()
        }
    };
    let url = match &chosen.hub_url {
        Some(url) => url.clone(),
        None => find_hub(&hub, &site, chosen.host_network).await?,
    };

    let flag = site
        .instance
        .label()
        .map(|it| format!(" --instance {it}"))
        .unwrap_or_default();
    let record = identity::record(&hub, name).await?;
    let mut objects = Vec::new();
    let enrolment = enrolment(&hub, &site, record.as_ref(), args).await?;
    if matches!(enrolment, Enrolment::Forgotten) {
        let paused = backup::latecomer(name, Timestamp::now());
        (hub.send::<Meta>(Request::create(paths::CLUSTERS, &paused))).await?;
        output::note(&format!(
            "{name} is paused, as after a restore. Read `pennant diff`, or run \
             `pennant restore --resume-unchanged`."
        ));
    }
    if !matches!(enrolment, Enrolment::Valid) {
        let replaces = matches!(enrolment, Enrolment::Replacing);
        let token = token::issue(&hub, name, Timestamp::now() + TOKEN_LIFETIME, replaces).await?;
        chosen.token_id = Some(token.id.clone());
        objects.push(objects::token(&site.namespace, &site.instance, &token));
    }
    objects.extend(objects::agent(
        &site.namespace,
        &site.instance,
        &image,
        &url,
        &chosen,
    )?);
    output::note(&format!("Installing the agent on {}.", site.client.url()));
    let before = template(&site).await?;
    site.install(&objects, args.timeout).await?;
    // A new pod is ready while it stands by, so only a new stream shows that it works.
    let replaced = template(&site).await? != before;
    let old_stream = record
        .as_ref()
        .and_then(|record| stream(record, &site))
        .filter(|_| replaced);

    hub::wait(args.timeout, async || {
        if let Some(trouble) = rolling_out(&site).await? {
            return Ok(Progress::Waiting(trouble));
        }
        let (identity, record) = (Identity::read(&site).await?, identity::record(&hub, name).await?);
        let connected = identity.zip(record).is_some_and(|(identity, record)| {
            identity.is_listed_in(&record)
                && instance_is_connected(&record, &site.instance)
                && old_stream.is_none_or(|old| stream(&record, &site) != Some(old))
        });
        Ok(match connected {
            true => Progress::Done(()),
            false => Progress::Waiting(format!("the agent has not connected to {url}")),
        })
    })
    .await
    .with_context(|| {
        let context = connection.context.as_deref().unwrap_or_default();
        format!("the agent is installed, and does not work yet (try `pennant doctor --context {context}{flag}`)")
    })?;
    output::print(&format!(
        "{name} is connected to {url}. Its agent runs {image}.\n\
         Deploy to it: pennant deploy NAME -f FILE --cluster {name}{flag}"
    ))
}

enum Enrolment {
    Valid,
    Needed,
    /// In the place of another agent, which the user has agreed to cut off.
    Replacing,
    /// The agent enrolled with this hub, which has no trace of it. So the hub was restored from an
    /// older backup, and its Addons may be older than what the cluster runs.
    Forgotten,
}

/// Fails unless the cluster may have this name on this hub.
async fn enrolment(
    hub: &Site,
    site: &Site,
    record: Option<&ManagedCluster>,
    args: &Join,
) -> anyhow::Result<Enrolment> {
    let (name, identity) = (&args.cluster, Identity::read(site).await?);
    let (hub_url, url) = (hub.client.url(), site.client.url());
    if let Some(identity) = &identity {
        ensure!(
            identity.cluster == *name,
            "this cluster has joined as {0}; use that name, or run `pennant cluster leave {0}` first",
            identity.cluster
        );
        let ca = token::ca(hub).await?;
        let Some(flaw) = identity.flaw(&ca, record) else {
            return Ok(Enrolment::Valid);
        };
        output::note(&format!("It has to enrol again, since {flaw}."));
        if !ca.known_as.contains(&identity.ca) {
            let question = format!(
                "{name} has joined another hub. Move it to the one at {hub_url}, whose works and \
                 Addons then take over?"
            );
            output::agree(args.yes, &question)?;
        } else if record.is_none()
            && (hub.read::<Meta>(paths::namespace_path(name)).await?).is_none()
        {
            return Ok(Enrolment::Forgotten);
        }
    }
    let Some(record) = record else {
        return Ok(Enrolment::Needed);
    };
    check_siblings(site, record).await?;
    if !record.spec.instances().contains(&site.instance) {
        return Ok(Enrolment::Needed);
    }
    let state = match instance_is_connected(record, &site.instance) {
        true => "connected",
        false => "enrolled",
    };
    let question =
        format!("Another agent is {state} as {name}. Cut it off, and apply its works to {url}?");
    output::agree(args.yes, &question)?;
    Ok(Enrolment::Replacing)
}

/// Works move between the instances of a name, so all of them have to be on one cluster.
async fn check_siblings(site: &Site, record: &ManagedCluster) -> anyhow::Result<()> {
    for sibling in record
        .spec
        .instances()
        .into_iter()
        .filter(|it| **it != site.instance)
    {
        let identity = Identity::of(site, sibling).await?;
        ensure!(
            identity.is_some_and(|it| it.is_listed_in(record)),
            "the instance {sibling} has joined under this name, and is not in {} at {}; check --context, \
             or take its key out of spec.enrolledKeys",
            site.namespace,
            site.client.url()
        );
    }
    Ok(())
}

async fn find_hub(hub: &Site, site: &Site, host_network: bool) -> anyhow::Result<String> {
    const ADVICE: &str = "pass --hub-url https://HOST:PORT";
    let Some(service) = Service::read(hub).await? else {
        bail!(
            "the hub has no Service in {}; {ADVICE}, or check --hub-namespace",
            hub.namespace
        );
    };
    if let Some(url) = service.url_within(site, !host_network).await? {
        return Ok(url);
    }
    match service.reach(hub).await? {
        Reach::Outside(url) => Ok(url),
        Reach::Pending(what) => bail!("cannot find the hub's address: {what}; or {ADVICE}"),
        Reach::Inside => bail!(
            "only its own cluster can reach the hub's Service; give it the type LoadBalancer or \
             NodePort (--service-type, or the chart's service.type), or {ADVICE}"
        ),
    }
}

async fn template(site: &Site) -> anyhow::Result<Value> {
    Ok(site.deployment().await?.unwrap_or_default()["spec"]["template"].clone())
}

fn stream<'a>(record: &'a ManagedCluster, site: &Site) -> Option<&'a Stream> {
    record.status.as_ref()?.stream(&site.instance)
}
