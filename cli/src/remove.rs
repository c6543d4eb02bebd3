//! `pennant remove`.

use anyhow::bail;
use pennant_common::{
    api::{
        self,
        condition::{self, STALLED},
        work::ManifestWork,
    },
    client::{Call, Meta},
};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    args::Remove,
    hub::{self, Hub, Progress},
    output,
};

pub async fn remove(hub: &Hub, args: &Remove) -> anyhow::Result<()> {
    let (name, cluster) = (&args.name, &args.cluster);
    let path = api::work_path(cluster, name);
    let uid = hub.work(cluster, name).await?.metadata.uid;
    if args.keep {
        let orphan = json!({"metadata": {"uid": uid}, "spec": {"deleteOption": {"propagationPolicy": "Orphan"}}});
        hub.send::<Meta>(Call::merge_patch(&path, &orphan).metadata())
            .await?;
    }
    hub.send::<IgnoredAny>(Call::delete(&path, &json!({"preconditions": {"uid": uid}})))
        .await?;

    hub::wait(args.timeout, async || {
        let work: Option<ManifestWork> = hub.find(path.clone()).await?;
        let Some(work) = work.filter(|work| work.metadata.uid == uid) else {
            return Ok(Progress::Done(()));
        };
        let Some(conditions) = hub::current(&work) else {
            return Ok(Progress::Waiting(hub::holding_back(&work)));
        };
        if let Some(stalled) = condition::holds(conditions, STALLED) {
            bail!("the removal has stalled, and the agent keeps trying: {}; to leave the objects, pass --keep", stalled.message);
        }
        if hub.is_offline(cluster).await {
            bail!("the agent of {cluster} is offline; it will finish the removal when it is back");
        }
        Ok(Progress::Waiting(hub::holding_back(&work)))
    })
    .await?;
    output::print(&format!(
        "{name} removed from {cluster}{}",
        if args.keep { "; its objects stay" } else { "" }
    ))
}
