//! Answers what the hub needs of this cluster to render a chart.

use pennant_api::{limits, options::Executor};
use pennant_manifest::{manifest, object_ref::ObjectRef};
use pennant_runtime::{
    client::{self, Meta, Request},
    paths,
    request::{Lookup, LookupResult, RenderQuery},
};
use serde_json::{Value, json, value::to_raw_value};
use tokio::time::Instant;

use super::{to_json, to_message};
use crate::{discovery::RestMapper, reconcile::context::Context};

const PAGE: usize = 100;

enum Error {
    /// Fails the whole answer, so that the hub asks again.
    Transient(String),
    Refused(String),
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        match error.is_transient() {
            true => Self::Transient(error.to_string()),
            false => Self::Refused(error.to_string()),
        }
    }
}

pub async fn answer(ctx: &Context, work: &str, need: RenderQuery) -> Result<Vec<u8>, String> {
    match need {
        RenderQuery::Objects { executor, lookups } => {
            let (mut answer, started) = (Vec::new(), Instant::now());
            for lookup in &lookups {
                let room = limits::LOOKUP_BYTES.saturating_sub(answer.len());
                answer.extend(encode(
                    look_up(ctx, executor.as_ref(), lookup, started, room).await,
                )?);
            }
            Ok(answer)
        }
        RenderQuery::Release {
            executor,
            namespace,
            name,
        } => encode(release(ctx, executor.as_ref(), &namespace, &name).await),
        RenderQuery::Bundle => bundle(ctx, work),
        RenderQuery::Apis => {
            let mapper = ctx.discovery.read(None).await.map_err(to_message)?;
            to_json(&Vec::from_iter(mapper.versions.iter().map(String::as_str)).join("\n"))
        }
    }
}

fn encode(outcome: Result<LookupResult, Error>) -> Result<Vec<u8>, String> {
    match outcome {
        Ok(found) => to_json(&found),
        Err(Error::Refused(why)) => to_json(&LookupResult::Refused(why)),
        Err(Error::Transient(why)) => Err(why),
    }
}

fn user(ctx: &Context, executor: Option<&Executor>) -> Result<Option<String>, Error> {
    match executor {
        None if ctx.require_executor => Err(Error::Refused(
            "this agent runs with --require-executor; set spec.work.executor".to_owned(),
        )),
        _ => Ok(executor.map(Executor::user)),
    }
}

/// `room` is the most bytes that the objects may take.
async fn look_up(
    ctx: &Context,
    executor: Option<&Executor>,
    lookup: &Lookup,
    started: Instant,
    mut room: usize,
) -> Result<LookupResult, Error> {
    let user = user(ctx, executor)?;
    let (group, version) = manifest::group_and_version(&lookup.api_version);
    let mut key = ObjectRef {
        group: group.to_owned(),
        kind: lookup.kind.clone(),
        namespace: lookup.namespace.clone(),
        name: lookup.name.clone(),
    };
    let find = |mapper: &RestMapper| mapper.find(&key, Some(version)).cloned();
    let mut mapper = ctx.discovery.read(None).await?;
    if find(&mapper).is_none() {
        mapper = ctx.discovery.read(Some(started)).await?;
    }
    let served = match find(&mapper) {
        Some(served) => served,
        None if mapper.down.contains(group) => {
            return Err(Error::Transient(format!(
                "the API {group} is not answering"
            )));
        }
        // The kind may be from one of the chart's own CRDs, which do not exist yet.
        None => return Ok(LookupResult::Objects(Vec::new())),
    };
    if !served.namespaced {
        key.namespace.clear();
    }

    let mut objects = Vec::new();
    // Returns `Some` once the objects no longer fit, which ends the scan.
    let mut keep = |mut object: Value| {
        // The items of a list come without their type.
        let head = json!({"apiVersion": lookup.api_version, "kind": lookup.kind, "metadata": {"managedFields": null}});
        json_patch::merge(&mut object, &head);
        let raw = to_raw_value(&object)
            .ok()
            .filter(|raw| raw.get().len() <= room);
        let Some(raw) = raw else { return Some(()) };
        room -= raw.get().len();
        objects.push(raw);
        None
    };
    let overflow = match key.name.is_empty() {
        true => {
            let list = Request::get(served.collection(&key.namespace)).impersonate(user.as_deref());
            ctx.client.scan(list, PAGE, keep).await?
        }
        false => {
            let read = Request::get(served.path(&key)).impersonate(user.as_deref());
            ctx.client.find(read).await?.and_then(&mut keep)
        }
    };
    match overflow {
        None => Ok(LookupResult::Objects(objects)),
        Some(()) => Err(Error::Refused(format!(
            "the chart looks up more than {} MiB",
            limits::LOOKUP_BYTES >> 20
        ))),
    }
}

async fn release(
    ctx: &Context,
    executor: Option<&Executor>,
    namespace: &str,
    name: &str,
) -> Result<LookupResult, Error> {
    let list = Request::get(paths::secrets_path(namespace))
        .query("labelSelector", &format!("owner=helm,name={name}"))
        .impersonate(user(ctx, executor)?.as_deref());
    let records: Vec<Meta> = ctx.client.metadata(list).await?;
    let labels = records
        .iter()
        .filter_map(|it| to_raw_value(&it.metadata.labels).ok());
    Ok(LookupResult::Objects(labels.collect()))
}

/// Returns the work's manifests. If the hub has lost the latest, the enforced ones are used.
fn bundle(ctx: &Context, work: &str) -> Result<Vec<u8>, String> {
    let Some(view) = ctx.registry.view(work) else {
        return match ctx.registry.snapshot(work, jiff::Timestamp::now()) {
            Some(snapshot) if snapshot.desired.is_some() => {
                Err("it has yet to take the work up".to_owned())
            }
            _ => Ok(Vec::new()),
        };
    };
    let packed = (view.latest.packed.as_ref()).or_else(|| view.enforced.as_ref()?.packed.as_ref());
    let mut lines = Vec::new();
    for blob in packed.iter().flat_map(|packed| packed.objects()) {
        lines.extend(blob.open().map_err(to_message)?);
        lines.push(b'\n');
    }
    Ok(lines)
}
