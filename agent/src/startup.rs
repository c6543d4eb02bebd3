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
    app::Agent,
    cluster::{applied_work::AppliedWorkStore, bundle_store, bundle_store::BundleStore},
    registry::{AppliedWorkMeta, WorkRegistry},
};

pub type Records = BTreeMap<String, (BundleStore, AppliedWorkStore)>;

/// Returns the key for digests, and this instance's records. All are in the roster before any work starts.
pub async fn load(
    client: &Client,
    namespace: &str,
    instance: &Instance,
    registry: &WorkRegistry,
) -> Result<(Vec<u8>, Records), client::Error> {
    let key = content::key(client, namespace).await?;
    let mut stores = bundle_store::load(client, namespace, &key, None).await?;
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
                AppliedWorkMeta::of(&object.metadata, false),
                AppliedWorkStore::from_object(object),
            )),
            false => registry.on_foreign(object),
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
            found.push((
                name,
                store,
                AppliedWorkMeta::default(),
                AppliedWorkStore::default(),
            ));
        }
    }
    let enter = |(name, store, meta, applied_work): (
        String,
        BundleStore,
        AppliedWorkMeta,
        AppliedWorkStore,
    )| {
        registry.restore(&name, store.orders.latest.clone(), &applied_work, meta);
        (name, (store, applied_work))
    };
    Ok((key, found.into_iter().map(enter).collect()))
}

pub async fn follow(agent: Arc<Agent>) {
    tokio::join!(follow_metadata(&agent), follow_foreign(&agent));
}

async fn follow_metadata(agent: &Agent) {
    let api: Api<PartialObjectMeta<AppliedWork>> = Api::all(agent.client.kube());
    let registry = &agent.registry;
    let (mut unlisted, mut missing) = (BTreeMap::new(), LogOnce::default());
    let handle = |change: Change<PartialObjectMeta<AppliedWork>>| match change {
        Change::Init => unlisted = registry.applied_works(),
        Change::Present(object) => {
            unlisted.remove(&object.name_any());
            registry.on_applied_work(
                &object.name_any(),
                AppliedWorkMeta::of(&object.metadata, false),
            );
        }
        Change::Deleted(object) => registry.on_applied_work(
            &object.name_any(),
            AppliedWorkMeta::of(&object.metadata, true),
        ),
        Change::InitDone => {
            for (name, was) in std::mem::take(&mut unlisted)
                .into_iter()
                .filter(|(_, was)| was.version > 0)
            {
                registry.on_applied_work(
                    &name,
                    AppliedWorkMeta {
                        version: was.version + 1,
                        ..AppliedWorkMeta::default()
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
    let (registry, mut unlisted) = (&agent.registry, BTreeMap::new());
    let handle = |change: Change<AppliedWork>| match change {
        Change::Init => unlisted = registry.foreign_versions(),
        Change::Present(object) => {
            unlisted.remove(&object.name_any());
            registry.on_foreign(object);
        }
        Change::Deleted(object) => {
            registry.drop_foreign(&object.name_any(), watch::version_of(&object.metadata))
        }
        Change::InitDone => {
            for (name, version) in std::mem::take(&mut unlisted) {
                registry.drop_foreign(&name, version);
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
