//! Reading the works' records at start-up, and following the AppliedWorks afterwards.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use pennant_api::{Side, applied::AppliedWork, instance, instance::Instance};
use pennant_runtime::{
    client,
    client::{Client, Request},
    content,
    log_once::LogOnce,
    paths::APPLIED_WORKS,
    watch,
    watch::Change,
};

use crate::{
    cluster::{ledger::Ledger, store, store::Store},
    roster::{Local, Roster},
    run::Agent,
};

pub type Records = BTreeMap<String, (Store, Ledger)>;

/// Returns the key for digests, and this instance's records. All are in the roster before any work starts.
pub async fn load(
    client: &Client,
    namespace: &str,
    instance: &Instance,
    roster: &Roster,
) -> Result<(Vec<u8>, Records), client::Error> {
    let key = content::key(client, namespace).await?;
    let mut stores = store::load(client, namespace, &key, None).await?;
    let mut found = Vec::new();
    for object in client
        .list::<AppliedWork>(Request::get(APPLIED_WORKS))
        .await?
    {
        let name = object.name_any();
        let store = stores.remove(&name).unwrap_or_default();
        match Instance::of(&object.metadata) == *instance {
            true => found.push((
                name,
                store,
                Local::of(&object.metadata, false),
                Ledger::from_object(object),
            )),
            false => roster.on_foreign(object),
        }
    }
    // With no AppliedWork, only the stored order says whose it is.
    for (name, store) in stores {
        let latest = store.orders.latest.as_ref();
        if latest
            .map(|order| order.wire.instance.clone())
            .unwrap_or_default()
            == instance.wire()
        {
            found.push((name, store, Local::default(), Ledger::default()));
        }
    }
    let enter = |(name, store, local, ledger): (String, Store, Local, Ledger)| {
        roster.restore(&name, store.orders.latest.clone(), &ledger, local);
        (name, (store, ledger))
    };
    Ok((key, found.into_iter().map(enter).collect()))
}

pub async fn follow(agent: Arc<Agent>) {
    tokio::join!(follow_metadata(&agent), follow_foreign(&agent));
}

async fn follow_metadata(agent: &Agent) {
    let api: Api<PartialObjectMeta<AppliedWork>> = Api::all(agent.client.kube());
    let roster = &agent.roster;
    let (mut unlisted, mut missing) = (BTreeMap::new(), LogOnce::default());
    let handle = |change: Change<PartialObjectMeta<AppliedWork>>| match change {
        Change::Init => unlisted = roster.locals(),
        Change::Present(object) => {
            unlisted.remove(&object.name_any());
            roster.on_local(&object.name_any(), Local::of(&object.metadata, false));
        }
        Change::Deleted(object) => {
            roster.on_local(&object.name_any(), Local::of(&object.metadata, true))
        }
        Change::InitDone => {
            for (name, was) in std::mem::take(&mut unlisted)
                .into_iter()
                .filter(|(_, was)| was.version > 0)
            {
                roster.on_local(
                    &name,
                    Local {
                        version: was.version + 1,
                        ..Local::default()
                    },
                );
            }
        }
        Change::Broken { gone, .. } => {
            if gone && missing.should_log("") {
                tracing::error!("{}", Side::Agent.missing_crds());
            }
        }
    };
    watch::run("AppliedWorks", api, Config::default(), handle).await;
}

/// Those of the other instances are needed whole. For an agent that is alone there are none.
async fn follow_foreign(agent: &Agent) {
    let selector = match agent.instance.label() {
        Some(name) => format!("{}!={name}", instance::LABEL),
        None => format!("{0},{0}!=default", instance::LABEL),
    };
    let (roster, mut unlisted) = (&agent.roster, BTreeMap::new());
    let handle = |change: Change<AppliedWork>| match change {
        Change::Init => unlisted = roster.foreign_versions(),
        Change::Present(object) => {
            unlisted.remove(&object.name_any());
            roster.on_foreign(object);
        }
        Change::Deleted(object) => {
            roster.drop_foreign(&object.name_any(), watch::version_of(&object.metadata))
        }
        Change::InitDone => {
            for (name, version) in std::mem::take(&mut unlisted) {
                roster.drop_foreign(&name, version);
            }
        }
        Change::Broken { .. } => {}
    };
    let (api, config) = (
        Api::all(agent.client.kube()),
        Config::default().labels(&selector),
    );
    watch::run("other instances' AppliedWorks", api, config, handle).await;
}
