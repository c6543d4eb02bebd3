//! Loads the works stored on this cluster, and keeps the registry in step with the AppliedWorks.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use pennant_api::{
    Side,
    applied::AppliedWork,
    instance::{self, Instance},
};
use pennant_runtime::{
    client::{Client, Request},
    content,
    log_once::LogOnce,
    paths::APPLIED_WORKS,
    watch::{self, Change, Relist},
};

use crate::{
    cluster::{
        ApiResult,
        applied_work::AppliedWorkStore,
        bundle_store::{self, BundleStore},
        writer::Writer,
    },
    registry::{AppliedWorkMeta, WorkRegistry},
};

pub type StoredWorks = BTreeMap<String, (BundleStore, AppliedWorkStore)>;

/// Returns the HMAC key and this instance's works, all of which are then in the registry.
pub async fn load(
    writer: &Arc<Writer>,
    registry: &Arc<WorkRegistry>,
) -> ApiResult<(Vec<u8>, StoredWorks)> {
    let (client, instance) = (&writer.client, &writer.instance);
    let key = content::key(client, &writer.namespace).await?;
    let mut stores = bundle_store::load(client, &writer.namespace, &key, None).await?;
    let new_store = |name: &str| AppliedWorkStore::new(writer.clone(), registry.clone(), name);
    let mut found = Vec::new();
    let objects: Vec<AppliedWork> = client.list(Request::get(APPLIED_WORKS)).await?;
    for object in objects {
        let name = object.name_any();
        let bundles = stores.remove(&name).unwrap_or_default();
        if Instance::of(&object.metadata) != *instance {
            registry.on_foreign(object);
            continue;
        }
        let meta = AppliedWorkMeta::of(&object.metadata, false);
        let mut applied_work = new_store(&name);
        applied_work.load(object);
        found.push((bundles, applied_work, meta));
    }
    // Without an AppliedWork, only the stored order says which instance a work belongs to.
    for (name, bundles) in stores {
        let latest = bundles.stored.latest.as_ref();
        if latest.map_or("", |it| &it.wire.instance) == instance.wire() {
            found.push((bundles, new_store(&name), AppliedWorkMeta::default()));
        }
    }
    let mut works = StoredWorks::new();
    for (bundles, applied_work, meta) in found {
        applied_work.register(bundles.stored.latest.clone(), meta);
        works.insert(applied_work.work.clone(), (bundles, applied_work));
    }
    Ok((key, works))
}

pub async fn watch_applied_works(client: Client, instance: Instance, registry: Arc<WorkRegistry>) {
    tokio::join!(
        watch_metadata(&client, &registry),
        watch_foreign(&client, &instance, &registry)
    );
}

async fn watch_metadata(client: &Client, registry: &WorkRegistry) {
    let api: Api<PartialObjectMeta<AppliedWork>> = Api::all(client.kube());

    let (mut relist, mut missing) = (Relist::default(), LogOnce::default());
    let update = |object: PartialObjectMeta<AppliedWork>, deleted| {
        let meta = AppliedWorkMeta::of(&object.metadata, deleted);
        registry.on_applied_work(&object.name_any(), meta);
    };
    let handle = |change: Change<PartialObjectMeta<AppliedWork>>| match change {
        Change::Init => relist.start(registry.own_versions()),
        Change::Present(object) => {
            relist.confirm(&object.name_any());
            update(object, false);
        }
        Change::Deleted(object) => update(object, true),
        Change::InitDone => {
            for (name, last) in relist.finish().into_iter().filter(|(_, last)| *last > 0) {
                let deleted = AppliedWorkMeta {
                    version: last + 1,
                    ..AppliedWorkMeta::default()
                };
                registry.on_applied_work(&name, deleted);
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

/// Watches other instances' AppliedWorks in full. There are none if the agent is alone.
async fn watch_foreign(client: &Client, instance: &Instance, registry: &WorkRegistry) {
    let selector = match instance.label() {
        Some(name) => format!("{}!={name}", instance::LABEL),
        None => format!("{0},{0}!=default", instance::LABEL),
    };
    let mut relist = Relist::default();
    let handle = |change: Change<AppliedWork>| match change {
        Change::Init => relist.start(registry.foreign_versions()),
        Change::Present(object) => {
            relist.confirm(&object.name_any());
            registry.on_foreign(object);
        }
        Change::Deleted(object) => {
            registry.drop_foreign(&object.name_any(), watch::version_of(&object.metadata))
        }
        Change::InitDone => {
            for (name, version) in relist.finish() {
                registry.drop_foreign(&name, version);
            }
        }
        Change::Broken { .. } => {}
    };
    let (api, config) = (Api::all(client.kube()), Config::default().labels(&selector));
    watch::run("other instances' AppliedWorks", api, config, handle).await;
}
