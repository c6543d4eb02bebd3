//! `pennant cluster leave`.
//!
//! The hub is cleaned up first and the agent's identity last, so a failed run can be repeated.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use pennant_api::{Side, cluster::ManagedCluster, pause, text};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::json;

use crate::{
    client::is_connected,
    flags::{Connection, label},
    ops::{
        cluster,
        install::{
            Installation, ManagedArgs, RemovalArgs,
            identity::{self, Identity},
            leases, objects, purge,
        },
        wait::{Progress, wait_for},
    },
    output,
};

#[derive(Args)]
pub struct LeaveArgs {
    /// The cluster's name on the hub
    #[arg(value_parser = label)]
    pub cluster: String,

    #[command(flatten)]
    pub managed: ManagedArgs,

    #[command(flatten)]
    pub removal: RemovalArgs,
}

pub async fn run(connection: &Connection, args: &LeaveArgs) -> Result<()> {
    let (name, removal) = (&args.cluster, &args.removal);
    let agent = Installation::connect_managed(connection, &args.managed).await?;
    let hub = Installation::connect_hub_context(connection, &args.managed).await?;
    let (url, owner) = (agent.api.url(), agent.owner().await?);
    if let Some(owner) = owner.as_ref().filter(|_| !removal.purge) {
        bail!(
            "{}, so nothing was changed; {}, and then this again",
            owner.claim,
            owner.how_to("uninstall")
        );
    }
    ensure!(
        agent.has_remains().await?,
        "there is no agent at {url}; check --context, or run `pennant cluster remove {name}` for the hub's part alone"
    );
    let record = own_record(&hub, &agent, name).await?;
    let listed = identity::read_cluster(&hub, name).await?;
    if let Some(listed) =
        listed.filter(|it| it.spec.instances().iter().any(|it| **it != agent.instance))
    {
        return remove_instance(&hub, &agent, &listed, args).await;
    }
    let applied = applied_works(&agent).await?;
    if removal.purge && !applied.is_empty() {
        let online = record.as_ref().is_some_and(is_connected)
            && !leases::live_holders(&hub).await?.is_empty();
        ensure!(
            online,
            "only an agent that is connected can remove {}, so nothing was changed; bring it back \
             with `pennant cluster join {name}`, or leave --purge out",
            text::first_of(&applied)
        );
    }

    let question = question(&hub, url, record.is_some(), applied.len(), args);
    output::require_consent(removal.yes, &question)?;

    if let Some(record) = &record {
        if removal.purge && !applied.is_empty() {
            let purged = remove_workloads(&hub, &agent, record, args).await;
            purged.with_context(|| format!("{name} has not left, and stays paused"))?;
        }
        cluster::forget(&hub, name, removal.timeout).await?;
    }
    if let Some(owner) = owner {
        return output::print(&format!(
            "The workloads of {name} are removed. The agent is not, since {}; {}, and then this again.",
            owner.claim,
            owner.how_to("uninstall")
        ));
    }
    agent.uninstall(removal.timeout).await?;
    if removal.purge {
        agent.purge_state(removal.timeout).await?;
    }
    delete_credentials(&agent).await?;
    let here = match removal.purge {
        true => "Its workloads, the agent and its CRDs are removed.",
        false => "Its workloads stay, as do the agent's records of them, for a later join.",
    };
    output::print(&match record {
        Some(_) => format!("{name} has left. {here}"),
        None => format!(
            "The agent of {name} is gone. {here}\nNothing was changed at {}, which does not know that \
             agent. If its hub still lists it, run `pennant cluster remove {name}` there.",
            hub.api.url()
        ),
    })
}

/// `is_known` says that the hub has a record of the agent.
fn question(
    hub: &Installation,
    url: &str,
    is_known: bool,
    works: usize,
    args: &LeaveArgs,
) -> String {
    let name = &args.cluster;
    let on_hub = match is_known {
        true => format!("Delete {name} and its works from the hub, patches included,"),
        false => format!(
            "The hub at {} does not know this agent. Leave it as it is,",
            hub.api.url()
        ),
    };
    let here = match (args.removal.purge, text::count(works, "work")) {
        (true, works) => {
            format!("delete the workloads of {works} and all of Pennant's from {url}?")
        }
        (false, _) => format!("remove the agent from {url}? The workloads stay."),
    };
    format!("{on_hub} and {here}")
}

async fn delete_credentials(agent: &Installation) -> Result<()> {
    for secret in [
        objects::token_secret(&agent.instance),
        agent.instance.identity_secret(),
    ] {
        agent
            .delete(&paths::secret_path(&agent.namespace, &secret), &json!({}))
            .await?;
    }
    Ok(())
}

/// Removes one instance from a cluster that has several.
async fn remove_instance(
    hub: &Installation,
    agent: &Installation,
    record: &ManagedCluster,
    args: &LeaveArgs,
) -> Result<()> {
    let (name, instance) = (&args.cluster, &agent.instance);
    let others: Vec<String> = (record.spec.instances().into_iter())
        .filter(|it| *it != instance)
        .map(ToString::to_string)
        .collect();
    let others = others.join(", ");
    ensure!(
        !args.removal.purge,
        "{name} has more instances ({others}), and only the last to leave can purge"
    );
    let is_its_own = Identity::read(agent)
        .await?
        .is_some_and(|it| it.is_listed_in(record));
    ensure!(
        is_its_own
            || (agent.deployment().await?.is_some() && !record.spec.instances().contains(instance)),
        "the instance {instance} of {name} is not at {}; check --context, or name one of {others} with --instance",
        agent.api.url()
    );
    let works = hub.works(name).await?;
    let held: Vec<String> = (works.iter().filter(|work| work.instance() == *instance))
        .map(|work| work.name().to_owned())
        .collect();
    ensure!(
        held.is_empty(),
        "the instance {instance} still has {}, so nothing was changed; move each to one of {others} first",
        text::first_of(&held)
    );
    let entry = record
        .status
        .as_ref()
        .and_then(|status| status.instance(instance));
    let orphans = entry
        .map(|it| it.orphaned_works.clone())
        .unwrap_or_default();
    ensure!(
        orphans.is_empty(),
        "the instance {instance} still has the orphan {}, so nothing was changed; deploy it again, or run `pennant remove`",
        text::first_of(&orphans)
    );
    output::require_consent(
        args.removal.yes,
        &format!("Remove the instance {instance} from {name}, and keep {others}?"),
    )?;
    agent.uninstall(args.removal.timeout).await?;
    let keys = &record.spec.enrolled_keys;
    let rest: Vec<_> = keys
        .iter()
        .filter(|key| key.instance != *instance)
        .collect();
    let operations = ["test", "replace"]
        .into_iter()
        .zip([json!(keys), json!(rest)]);
    let operations = operations
        .map(|(op, value)| json!({"op": op, "path": "/spec/enrolledKeys", "value": value}));
    hub.send::<Meta>(Request::json_patch(paths::cluster_path(name), operations))
        .await?;
    delete_credentials(agent).await?;
    output::print(&format!("The instance {instance} has left {name}."))
}

/// Returns the ManagedCluster of this name, unless another agent has enrolled as it.
async fn own_record(
    hub: &Installation,
    agent: &Installation,
    name: &str,
) -> Result<Option<ManagedCluster>> {
    let identity = Identity::read(agent).await?;
    if let Some(Identity { cluster, .. }) = &identity {
        ensure!(
            cluster == name,
            "the cluster at {} has joined as {cluster}, not as {name}; check --context",
            agent.api.url()
        );
    }
    Ok(identity::read_cluster(hub, name).await?.filter(|record| {
        record.spec.enrolled_keys.is_empty() || identity.is_some_and(|it| it.is_listed_in(record))
    }))
}

async fn applied_works(agent: &Installation) -> Result<Vec<String>> {
    if !agent.serves(Side::Agent).await? {
        return Ok(Vec::new());
    }
    let all: Vec<Meta> = agent
        .list(Request::get(paths::APPLIED_WORKS).metadata_list())
        .await?;
    Ok(all.into_iter().filter_map(|it| it.metadata.name).collect())
}

async fn remove_workloads(
    hub: &Installation,
    agent: &Installation,
    record: &ManagedCluster,
    args: &LeaveArgs,
) -> Result<()> {
    // The pause lets deletions go ahead, and stops Addons from recreating their works.
    let mut annotations = pause::removal_patch();
    let by = hub.user().await;
    for (name, value) in
        pause::annotations_without_expiry(by.as_deref(), "leaving the fleet", Timestamp::now())
    {
        annotations.insert(name, value.into());
    }
    let patch = json!({"metadata": {"uid": record.metadata.uid, "annotations": annotations}});
    let paused: ManagedCluster = (hub.send(Request::merge_patch(
        paths::cluster_path(&args.cluster),
        &patch,
    )))
    .await?;
    purge::works(hub, &[&paused], args.removal.timeout).await?;
    wait_for(args.removal.timeout, async || {
        let left = applied_works(agent).await?;
        let what = format!(
            "the agent still has {}; run this again",
            text::first_of(&left)
        );
        Ok(Progress::done_if(left.is_empty(), what))
    })
    .await
}
