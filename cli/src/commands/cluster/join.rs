//! `pennant cluster join`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Side,
    cluster::{ManagedCluster, Stream},
    text::duration,
    token::Token,
};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::Value;

use super::agent_flags::{self, AgentArgs};
use crate::{
    client::instance_is_connected,
    flags::{Connection, label},
    ops::{
        ca::wait_for_ca,
        install::{
            Installation, ManagedArgs,
            address::Service,
            identity::{self, Identity},
            objects, pods,
            settings::AgentSettings,
        },
        restore_pause, token,
        wait::{Progress, wait_for},
    },
    output,
};

/// A token lasts long enough for a cluster that has no nodes yet.
const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

#[derive(Args)]
pub struct JoinArgs {
    /// The name that the cluster gets on the hub
    #[arg(value_parser = label)]
    pub cluster: String,

    #[command(flatten)]
    pub managed: ManagedArgs,

    #[command(flatten)]
    pub agent: AgentArgs,

    /// Don't ask before taking the name from another agent, or the cluster from another hub
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for the agent to connect
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

pub async fn run(connection: &Connection, args: &JoinArgs) -> Result<()> {
    let name = &args.cluster;
    let agent = Installation::connect_managed(connection, &args.managed).await?;
    agent.check_version().await?;
    let hub = Installation::connect_hub_context(connection, &args.managed).await?;
    ensure!(
        hub.serves(Side::Hub).await?,
        "there is no hub at {}; name its context with --hub-context, or run `pennant install hub`",
        hub.api.url()
    );
    let mut settings = agent
        .settings::<AgentSettings>(&args.agent.pod)
        .await?
        .with(&args.agent)?;
    let image = match &settings.pod.image {
        Some(image) => image.clone(),
        None => agent_flags::image_of(&hub).await?,
    };
    let url = match &settings.hub_url {
        Some(url) => url.clone(),
        None => find_hub(&hub, &agent, settings.host_network).await?,
    };

    let record = identity::read_cluster(&hub, name).await?;
    let mut objects = Vec::new();
    if let Some(token) = token_if_needed(&hub, &agent, record.as_ref(), args).await? {
        settings.token_id = Some(token.id.clone());
        objects.push(objects::token(&agent.namespace, &agent.instance, &token));
    }
    objects.extend(objects::agent(
        &agent.namespace,
        &agent.instance,
        &image,
        &url,
        &settings,
    )?);
    output::note(&format!("Installing the agent on {}.", agent.api.url()));
    let before = pod_template(&agent).await?;
    agent.install(&objects, args.timeout).await?;
    // A new pod is Ready even as a standby, so only a new stream to the hub shows that it works.
    let replaced = pod_template(&agent).await? != before;
    let old_stream = record
        .as_ref()
        .and_then(|record| stream(record, &agent))
        .filter(|_| replaced);

    let flag = agent.instance.label().map(|it| format!(" --instance {it}"));
    let flag = flag.unwrap_or_default();
    wait_for(args.timeout, async || {
        connection_progress(&hub, &agent, name, &url, old_stream).await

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

/// Reports done once the agent is connected on a stream other than `old_stream`.
async fn connection_progress(
    hub: &Installation,
    agent: &Installation,
    name: &str,
    url: &str,
    old_stream: Option<&Stream>,
) -> Result<Progress<()>> {
    if let Some(problem) = pods::rollout_problem(agent).await? {
        return Ok(Progress::Waiting(problem));
    }
    let identity = Identity::read(agent).await?;
    let record = identity::read_cluster(hub, name).await?;
    let connected = identity.zip(record).is_some_and(|(identity, record)| {
        identity.is_listed_in(&record)
            && instance_is_connected(&record, &agent.instance)
            && old_stream.is_none_or(|old| stream(&record, agent) != Some(old))
    });
    let what = format!("the agent has not connected to {url}");
    Ok(Progress::done_if(connected, what))
}

async fn token_if_needed(
    hub: &Installation,
    agent: &Installation,
    record: Option<&ManagedCluster>,
    args: &JoinArgs,
) -> Result<Option<Token>> {
    let name = &args.cluster;
    let replaces = match enrolment(hub, agent, record, args).await? {
        Enrolment::Valid => return Ok(None),
        Enrolment::Needed => false,
        Enrolment::Replacing => true,
        Enrolment::Forgotten => {
            let paused = restore_pause::paused_late_joiner(name, Timestamp::now());
            (hub.send::<Meta>(Request::create(paths::CLUSTERS, &paused))).await?;
            output::note(&format!(
                "{name} is paused, as after a restore. Read `pennant diff`, or run \
                 `pennant restore --resume-unchanged`."
            ));
            false
        }
    };
    let expires = Timestamp::now() + TOKEN_LIFETIME;
    Ok(Some(token::issue(hub, name, expires, replaces).await?))
}

enum Enrolment {
    Valid,
    Needed,
    /// The agent replaces another, which the user has agreed to cut off.
    Replacing,
    /// The agent enrolled with this hub, which has no trace of it. So the hub was restored from an
    /// older backup, and its Addons may be older than what the cluster runs.
    Forgotten,
}

/// Decides whether the agent needs a token. Fails if it may not have this name on this hub.
async fn enrolment(
    hub: &Installation,
    agent: &Installation,
    record: Option<&ManagedCluster>,
    args: &JoinArgs,
) -> Result<Enrolment> {
    let (name, identity) = (&args.cluster, Identity::read(agent).await?);
    let (hub_url, url) = (hub.api.url(), agent.api.url());
    if let Some(identity) = &identity {
        ensure!(
            identity.cluster == *name,
            "this cluster has joined as {0}; use that name, or run `pennant cluster leave {0}` first",
            identity.cluster
        );
        let ca = wait_for_ca(hub).await?;
        let Some(rejection) = identity.rejection(&ca, record) else {
            return Ok(Enrolment::Valid);
        };
        output::note(&format!("It has to enrol again, since {rejection}."));
        if !ca.known_as.contains(&identity.ca) {
            let question = format!(
                "{name} has joined another hub. Move it to the one at {hub_url}, whose works and \
                 Addons then take over?"
            );
            output::require_consent(args.yes, &question)?;
        } else if record.is_none()
            && (hub.read::<Meta>(paths::namespace_path(name)).await?).is_none()
        {
            return Ok(Enrolment::Forgotten);
        }
    }
    let Some(record) = record else {
        return Ok(Enrolment::Needed);
    };
    check_siblings(agent, record).await?;
    if !record.spec.instances().contains(&agent.instance) {
        return Ok(Enrolment::Needed);
    }
    let state = match instance_is_connected(record, &agent.instance) {
        true => "connected",
        false => "enrolled",
    };
    let question =
        format!("Another agent is {state} as {name}. Cut it off, and apply its works to {url}?");
    output::require_consent(args.yes, &question)?;
    Ok(Enrolment::Replacing)
}

/// Works move between a ManagedCluster's instances, so they must all run on one cluster.
async fn check_siblings(agent: &Installation, record: &ManagedCluster) -> Result<()> {
    for sibling in record
        .spec
        .instances()
        .into_iter()
        .filter(|it| **it != agent.instance)
    {
        let identity = Identity::of(agent, sibling).await?;
        ensure!(
            identity.is_some_and(|it| it.is_listed_in(record)),
            "the instance {sibling} has joined under this name, and is not in {} at {}; check --context, \
             or take its key out of spec.enrolledKeys",
            agent.namespace,
            agent.api.url()
        );
    }
    Ok(())
}

async fn find_hub(hub: &Installation, agent: &Installation, host_network: bool) -> Result<String> {
    let inside = match Service::read(hub).await? {
        Some(service) => service.url_within(agent, !host_network).await?,
        None => None,
    };
    match inside {
        Some(url) => Ok(url),
        None => agent_flags::outside_url(hub).await,
    }
}

async fn pod_template(agent: &Installation) -> Result<Value> {
    Ok(agent.deployment().await?.unwrap_or_default()["spec"]["template"].clone())
}

fn stream<'a>(record: &'a ManagedCluster, agent: &Installation) -> Option<&'a Stream> {
    record.status.as_ref()?.stream(&agent.instance)
}
