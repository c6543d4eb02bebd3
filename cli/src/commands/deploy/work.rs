//! `pennant deploy --cluster`, which writes one ManifestWork.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    Reason,
    condition::{self, APPLIED, Condition, PAUSED, READY, STALLED},
    instance::{self, Instance},
    pause, text,
    work::{ManifestWork, WorkSpec, Workload},
};
use pennant_render::pack::Sorted;
use pennant_runtime::{
    client::{self, Request},
    content::Owner,
    paths,
};
use serde_json::json;

use super::{ATTEMPTS, args::DeployArgs, dry_run, storage};
use crate::{
    client::{ClusterClient, Work},
    ops::wait::{Progress, wait_for},
    output,
};

/// This is longer than the hub waits before it looks for missing content again.
const CONTENT_RETRY: Duration = Duration::from_secs(40);

pub async fn deploy(
    hub: &ClusterClient,
    args: &DeployArgs,
    cluster: &str,
    sorted: Sorted,
) -> Result<()> {
    // Someone who may deploy to a cluster need not be able to read its ManagedCluster.
    if let Err(error) = hub.cluster(cluster).await
        && error
            .downcast_ref::<client::Error>()
            .is_none_or(|error| error.code() != Some(403))
    {
        return Err(error);
    }
    let objects = text::count(sorted.count(), "object");
    let (workload, contents) =
        storage::pack(hub, args, sorted, Owner::Cluster(cluster.to_owned())).await?;

    // The dry run finds what the server would refuse before any content is stored.
    let (mut work, mut verb) = write(hub, args, cluster, &workload, true).await?;
    if !args.dry_run {
        storage::upload(hub, &contents).await?;
        (work, verb) = write(hub, args, cluster, &workload, false).await?;
    }
    let shown = json!({
        "apiVersion": "pennant.dev/v1",
        "kind": "ManifestWork",
        "metadata": {"name": args.name, "namespace": cluster},
        "spec": work.spec,
    });
    super::show(
        args,
        &format!("{} on {cluster} {verb}, with {objects}", args.name),
        shown.clone(),
    )?;
    if args.dry_run {
        dry_run::show_plan(hub, args, shown, contents).await?;
    }
    if args.paused {
        output::note(&format!(
            "It is paused. Read `pennant diff {0} --cluster {cluster}`, then run `pennant resume {0} --cluster {cluster}`.",
            args.name
        ));
    } else if let Some(paused) = work
        .status
        .as_ref()
        .and_then(|status| condition::find_true(&status.conditions, PAUSED))
    {
        output::note(&format!(
            "Changes wait for the resume: {}",
            text::printable(&paused.message)
        ));
    }
    if hub
        .is_offline(cluster, Some(&Instance::of(&work.metadata)))
        .await
    {
        output::note(&format!(
            "The agent of {cluster} is offline; it will catch up when it is back."
        ));
    }
    if args.wait {
        wait(hub, args, cluster, &work).await?;
    }
    Ok(())
}

/// Sets the workload and the fields that the flags name, and keeps the rest of the spec.
async fn write(
    hub: &ClusterClient,
    args: &DeployArgs,
    cluster: &str,
    workload: &Workload,
    dry_run: bool,
) -> Result<(ManifestWork, &'static str)> {
    let path = paths::work_path(cluster, &args.name);
    let paused_by = match args.paused {
        true => Some(
            hub.user()
                .await
                .unwrap_or_else(|| "pennant deploy".to_owned()),
        ),
        false => None,
    };
    for _ in 0..ATTEMPTS {
        let before: Option<Work> = hub.find(path.clone()).await?;
        let request = match &before {
            Some(before) if before.metadata.deletion_timestamp.is_some() => {
                bail!(
                    "{} is being removed from {cluster}; deploy it again once it is gone",
                    args.name
                );
            }
            Some(before) if before.is_generated() && before.own_pause().is_none() => {
                bail!(
                    "the Addon {0} generates this work, and would undo the change; first run `pennant pause {0} --cluster {cluster} --render-only`",
                    args.name
                );
            }
            Some(before) => update_request(&path, before, args, workload, paused_by.as_deref()),
            None => {
                let mut work = ManifestWork::new(&args.name, WorkSpec::default());
                work.spec.workload = workload.clone();
                work.spec.options.namespace.clone_from(&args.namespace);
                work.spec.options.adopt = args.adopt;
                set_metadata(&mut work.metadata, args, paused_by.as_deref());
                Request::create(paths::works_path(cluster), &work)
            }
        };
        let Some(work) = hub
            .try_send::<ManifestWork>(request.dry_run(dry_run))
            .await?
        else {
            continue;
        };
        let verb = match before {
            None => "created",
            Some(before)
                if (before.metadata.generation, &before.metadata.labels)
                    == (work.metadata.generation, &work.metadata.labels) =>
            {
                "unchanged"
            }
            Some(_) => "updated",
        };
        return Ok((work, verb));
    }
    bail!(
        "something else keeps changing the work {}; try again",
        args.name
    )
}

fn update_request(
    path: &str,
    before: &Work,
    args: &DeployArgs,
    workload: &Workload,
    paused_by: Option<&str>,
) -> Request {
    let version = before
        .metadata
        .resource_version
        .as_deref()
        .unwrap_or_default();
    let is_paused = before
        .own_pause()
        .is_some_and(|pause| pause.stops_writes(Timestamp::now()));
    let mut metadata = before.metadata.clone();
    set_metadata(&mut metadata, args, paused_by.filter(|_| !is_paused));
    let changes = [
        ("/spec/workload", json!(workload)),
        ("/spec/namespace", json!(args.namespace)),
        ("/spec/adopt", json!(args.adopt)),
        ("/metadata/labels", json!(metadata.labels)),
        ("/metadata/annotations", json!(metadata.annotations)),
    ];
    let given = changes.into_iter().filter(|(_, value)| !value.is_null());
    Request::guarded_patch(
        path,
        version,
        given.flat_map(|(path, value)| client::assign(path, value)),
    )
}

/// Sets the instance if one is given, and a pause in the name of `paused_by`.
fn set_metadata(metadata: &mut ObjectMeta, args: &DeployArgs, paused_by: Option<&str>) {
    if let Some(instance) = &args.instance {
        let labels = metadata.labels.get_or_insert_default();
        labels.remove(instance::LABEL);
        labels.extend(
            instance
                .label()
                .map(|name| (instance::LABEL.to_owned(), name.to_owned())),
        );
    }
    if let Some(by) = paused_by {
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.remove(pause::UNTIL);
        annotations.extend(pause::at_creation(by, Timestamp::now()));
    }
}

async fn wait(
    hub: &ClusterClient,
    args: &DeployArgs,
    cluster: &str,
    written: &ManifestWork,
) -> Result<()> {
    let started = Instant::now();
    let applied = wait_for(args.timeout, async || {
        let work = hub.work(cluster, &args.name).await?;
        if (&work.metadata.uid, work.metadata.generation)
            != (&written.metadata.uid, written.metadata.generation)
        {
            bail!("someone else has changed {} meanwhile", args.name);
        }
        let conditions = work.current_conditions().unwrap_or_default();
        // The hub may not have looked again since the content was stored a moment ago.
        let lasts = |stalled: &&Condition| {
            stalled.reason != Reason::ContentUnavailable || started.elapsed() > CONTENT_RETRY
        };
        if let Some(stalled) = condition::find_true(conditions, STALLED).filter(lasts) {
            bail!(
                "{} has stalled on {cluster}: {}",
                args.name,
                stalled.message
            );
        }
        Ok(
            match condition::find_true(conditions, READY)
                .and(condition::find_true(conditions, APPLIED))
            {
                Some(applied) => Progress::Done(applied.message.clone()),
                None => Progress::Waiting(work.progress_message()),
            },
        )
    })
    .await?;
    output::note(&format!("Ready: {}", text::printable(&applied)));
    Ok(())
}
