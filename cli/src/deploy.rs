//! `pennant deploy`.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt};
use pennant_common::{
    api::{
        self,
        condition::{self, APPLIED, Condition, PAUSED, READY, STALLED},
        work::{ManifestWork, WorkSpec, Workload},
    },
    client::{self, Call},
    content::{self, Content},
    text,
};
use serde_json::json;

use crate::{
    args::{Connection, Deploy, Format},
    hub::{self, Hub, Progress, Work},
    input, output,
    pack::Sorted,
};

const UPLOADS_AT_ONCE: usize = 4;
/// The hub writes status to the same object, so a guarded write can lose a few times.
const ATTEMPTS: usize = 10;
/// Longer than the hub waits before it looks for missing content again.
const CONTENT_RETRY: Duration = Duration::from_secs(40);

pub async fn deploy(connection: &Connection, args: &Deploy) -> anyhow::Result<()> {
    let sorted = Sorted::new(match &args.kustomize {
        Some(dir) => input::read_kustomization(dir)?,
        None => input::read_files(&args.filename, args.recursive)?,
    })?;
    let objects = text::count(sorted.count(), "object");
    if sorted.count() == 0 && !args.empty {
        bail!(
            "the input has no objects; to remove everything that {} applied, pass --empty",
            args.name
        );
    }

    let hub = Hub::connect(connection).await?;
    // Someone who may deploy to a cluster need not be able to read its ManagedCluster.
    if let Err(error) = hub.cluster(&args.cluster).await
        && error
            .downcast_ref::<client::Error>()
            .is_none_or(|error| error.code() != Some(403))
    {
        return Err(error);
    }
    let key = match (sorted.has_secrets(), args.dry_run) {
        (false, _) => Ok(None),
        (true, false) => content::key(&hub.client, &hub.namespace).await.map(Some),
        (true, true) => content::find_key(&hub.client, &hub.namespace).await,
    };
    let key = key
        .map_err(|error| hub.explain(error))
        .context("cannot get the key for the digests of Secrets")?;
    let (workload, contents) = sorted.pack(
        &args.cluster,
        &key.unwrap_or_else(|| rand::random::<[u8; 32]>().to_vec()),
    )?;

    // The dry run finds what the server would refuse before any content is stored.
    let (mut work, mut verb) = write(&hub, args, &workload, true).await?;
    if !args.dry_run {
        let uploads = futures::stream::iter(&contents).map(|content| upload(&hub, content));
        uploads
            .buffer_unordered(UPLOADS_AT_ONCE)
            .try_collect::<()>()
            .await?;
        (work, verb) = write(&hub, args, &workload, false).await?;
    }

    let summary = format!(
        "{} on {} {verb}, with {objects}{}",
        args.name,
        args.cluster,
        if args.dry_run { " (dry run)" } else { "" }
    );
    let shown = json!({
        "apiVersion": "pennant.dev/v1",
        "kind": "ManifestWork",
        "metadata": {"name": args.name, "namespace": args.cluster},
        "spec": work.spec,
    });
    match args.output {
        Some(Format::Yaml) => output::yaml(&[shown])?,
        Some(Format::Json) => output::print(&format!("{shown:#}"))?,
        None => output::print(&summary)?,
    }
    if args.output.is_some() {
        output::note(&summary);
    }
    if let Some(paused) = work
        .status
        .as_ref()
        .and_then(|status| condition::holds(&status.conditions, PAUSED))
    {
        output::note(&format!(
            "Changes wait for the resume: {}",
            text::printable(&paused.message)
        ));
    }
    if hub.is_offline(&args.cluster).await {
        output::note(&format!(
            "The agent of {} is offline; it will catch up when it is back.",
            args.cluster
        ));
    }
    if args.wait {
        wait(&hub, args, &work).await?;
    }
    Ok(())
}

/// Sets the workload, and the namespace if one is given. The rest of the spec is the user's.
async fn write(
    hub: &Hub,
    args: &Deploy,
    workload: &Workload,
    dry_run: bool,
) -> anyhow::Result<(ManifestWork, &'static str)> {
    let path = api::work_path(&args.cluster, &args.name);
    for _ in 0..ATTEMPTS {
        let before: Option<Work> = hub.find(path.clone()).await?;
        let call = match &before {
            Some(before) if before.metadata.deletion_timestamp.is_some() => {
                bail!(
                    "{} is being removed from {}; deploy it again once it is gone",
                    args.name,
                    args.cluster
                );
            }
            Some(before) => {
                let set = |field: &str, value| json!({"op": "add", "path": format!("/spec/{field}"), "value": value});
                let namespace = args
                    .namespace
                    .iter()
                    .map(|namespace| set("namespace", json!(namespace)));
                let version = before
                    .metadata
                    .resource_version
                    .as_deref()
                    .unwrap_or_default();
                Call::guarded_patch(
                    &path,
                    version,
                    namespace.chain([set("workload", json!(workload))]),
                )
            }
            None => {
                let mut spec = WorkSpec {
                    workload: workload.clone(),
                    ..WorkSpec::default()
                };
                spec.options.namespace.clone_from(&args.namespace);
                Call::create(
                    api::works_path(&args.cluster),
                    &ManifestWork::new(&args.name, spec),
                )
            }
        };
        let work: ManifestWork = match hub
            .client
            .send(if dry_run {
                call.query("dryRun", "All")
            } else {
                call
            })
            .await
        {
            Err(error) if error.is_conflict() => continue,
            other => other.map_err(|error| hub.explain(error))?,
        };
        let verb = match before {
            None => "created",
            Some(before) if before.metadata.generation == work.metadata.generation => "unchanged",
            Some(_) => "updated",
        };
        return Ok((work, verb));
    }
    bail!(
        "something else keeps changing the work {}; try again",
        args.name
    )
}

async fn upload(hub: &Hub, content: &Content) -> anyhow::Result<()> {
    for secret in &content.secrets {
        match hub
            .client
            .run(Call::create(client::secrets_path(&hub.namespace), secret).metadata())
            .await
        {
            Err(error) if !error.is_conflict() => {
                return Err(hub.explain(error)).with_context(|| {
                    format!("cannot store content in the namespace {}", hub.namespace)
                });
            }
            _ => {}
        }
    }
    Ok(())
}

async fn wait(hub: &Hub, args: &Deploy, written: &ManifestWork) -> anyhow::Result<()> {
    let started = Instant::now();
    let applied = hub::wait(args.timeout, async || {
        let work = hub.work(&args.cluster, &args.name).await?;
        if (&work.metadata.uid, work.metadata.generation)
            != (&written.metadata.uid, written.metadata.generation)
        {
            bail!("someone else has changed {} meanwhile", args.name);
        }
        let conditions = hub::current(&work).unwrap_or_default();
        // The hub may not have looked again since the content was stored a moment ago.
        let lasts = |stalled: &&Condition| {
            stalled.reason != "ContentUnavailable" || started.elapsed() > CONTENT_RETRY
        };
        if let Some(stalled) = condition::holds(conditions, STALLED).filter(lasts) {
            bail!(
                "{} has stalled on {}: {}",
                args.name,
                args.cluster,
                stalled.message
            );
        }
        Ok(
            match condition::holds(conditions, READY).and(condition::holds(conditions, APPLIED)) {
                Some(applied) => Progress::Done(applied.message.clone()),
                None => Progress::Waiting(hub::holding_back(&work)),
            },
        )
    })
    .await?;
    output::note(&format!("Ready: {}", text::printable(&applied)));
    Ok(())
}
