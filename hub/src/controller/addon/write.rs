//! An Addon's writes to its works. Each is guarded by the work's resourceVersion.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pennant_api::{
    instance::{self, Instance},
    names,
    options::{DeleteOption, FEATURES},
    pause,
    work::{ManifestWork, WorkSpec},
};
use pennant_manifest::path::in_metadata;
use pennant_runtime::{
    client::{self, Client, Meta, Request},
    paths,
    watch::{RawObject, version_of},
};
use serde_json::{Value, json};

use super::{
    context::AddonContext,
    discarded,
    generate::PreparedSpec,
    rollout::{GeneratedWork, RenderTarget},
};
use crate::{
    model::{Addon, RenderAnnotations, RenderedSource},
    work_spec::{self, Spec},
};

pub enum WorkWrite {
    Spec(Box<PreparedSpec>),
    /// Both removals carry the Addon's current `deleteOption`, which the work may not have yet.
    Empty(Option<DeleteOption>),
    Delete(Option<DeleteOption>),
    /// Records which ManagedCluster the Addon has selected, and the source of a work that names none.
    Annotations(Option<RenderedSource>),
}

impl WorkWrite {
    /// Whether a removal has been written already.
    pub fn is_done(&self, work: &GeneratedWork) -> bool {
        let has =
            |option: &Option<DeleteOption>| option.is_none() || work.spec.delete_option == *option;
        match self {
            Self::Spec(_) | Self::Annotations(_) => false,
            Self::Empty(option) => work.provenance.is_emptied() && work.is_intact() && has(option),
            Self::Delete(option) => work.deleting && has(option),
        }
    }
}

/// Returns the resourceVersion that the cache has to reach before the next plan, or `None` if the
/// plan came from a cache that lacks the cluster's latest labels, values or pause.
pub async fn perform(
    ctx: &AddonContext,
    addon: &Addon,
    cluster: &str,
    target: &RenderTarget,
    write: WorkWrite,
) -> Result<Option<u64>, client::Error> {
    let client = &ctx.client;
    let read = Request::get(paths::cluster_path(cluster)).metadata();
    let live =
        (client.find::<Meta>(read).await?).filter(|it| it.metadata.deletion_timestamp.is_none());
    if live.map_or(0, |managed| version_of(&managed.metadata)) != target.cluster_version {
        return Ok(None);
    }
    let overwrites = matches!(write, WorkWrite::Spec(_) | WorkWrite::Empty(_));
    if let Some(edited) = target
        .work
        .as_ref()
        .filter(|work| overwrites && !work.is_intact())
    {
        discarded::keep(ctx, cluster, addon, edited.version).await?;
    }
    write_work(client, addon, cluster, target, write)
        .await
        .map(Some)
}

async fn write_work(
    client: &Client,
    addon: &Addon,
    cluster: &str,
    target: &RenderTarget,
    write: WorkWrite,
) -> Result<u64, client::Error> {
    let path = paths::work_path(cluster, &addon.name);
    match (write, &target.work) {
        (WorkWrite::Spec(prepared), _) => {
            write_spec(client, addon, cluster, target, *prepared).await
        }
        (WorkWrite::Empty(option), Some(work)) => {
            let provenance = RenderAnnotations {
                inputs: RenderAnnotations::EMPTIED.to_owned(),
                emptied_from: work.provenance.last_inputs().to_owned(),
                updated: Timestamp::now(),
                ..work.provenance.clone()
            };
            let fields = option
                .map(|option| ("deleteOption", json!(option)))
                .into_iter()
                .chain([("workload", json!({"manifests": []}))]);
            let call = update(&path, work, &work.instance, &provenance, fields);
            send(client, &path, call, provenance).await
        }
        (WorkWrite::Delete(Some(option)), Some(work))
            if work.spec.delete_option.as_ref() != Some(&option) =>
        {
            let fields = [("deleteOption", json!(option))];
            let call = update(&path, work, &work.instance, &work.provenance, fields);
            send(client, &path, call, work.provenance.clone()).await
        }
        (WorkWrite::Delete(_), Some(work)) => {
            let guard = json!({"preconditions": {"resourceVersion": work.version.to_string()}});
            let answer: Meta = client
                .send(Request::delete(&path, &guard).metadata())
                .await?;
            Ok(version_of(&answer.metadata).max(work.version + 1))
        }
        (WorkWrite::Annotations(source), Some(work)) => {
            let provenance = RenderAnnotations {
                cluster_uid: target.cluster_uid.clone(),
                source: work.provenance.source.clone().or(source),
                ..work.provenance.clone()
            };
            let metadata = json!({"resourceVersion": work.version.to_string(), "annotations": provenance.to_map()});
            let call = Request::merge_patch(&path, &json!({"metadata": metadata})).metadata();
            Ok(version_of(&client.send::<Meta>(call).await?.metadata))
        }
        (WorkWrite::Empty(_) | WorkWrite::Delete(_) | WorkWrite::Annotations(_), None) => Ok(0),
    }
}

async fn write_spec(
    client: &Client,
    addon: &Addon,
    cluster: &str,
    target: &RenderTarget,
    prepared: PreparedSpec,
) -> Result<u64, client::Error> {
    let PreparedSpec {
        spec,
        instance,
        mut provenance,
        ..
    } = prepared;
    let (path, work) = (paths::work_path(cluster, &addon.name), &target.work);
    provenance.spec =
        work_spec::digest_with_instance(&work_spec::generated_digest(&spec), &instance);
    let same = work.as_ref().filter(|work| {
        (&work.provenance.revision, &work.provenance.spec)
            == (&provenance.revision, &provenance.spec)
    });
    provenance.cluster_uid.clone_from(&target.cluster_uid);
    provenance.updated = same.map_or_else(Timestamp::now, |work| work.provenance.updated);
    let call = match work {
        Some(work) => {
            let spec = json!(spec);
            // The work's patches belong to the user, so they are never overwritten.
            let options = FEATURES.into_iter().filter(|field| *field != "patches");
            let fields = options
                .chain(["release", "team", "workload"])
                .map(|field| (field, spec[field].clone()));
            update(&path, work, &instance, &provenance, fields)
        }
        None => create(addon, cluster, target, &spec, &instance, &provenance),
    };
    send(client, &path, call, provenance).await
}

fn create(
    addon: &Addon,
    cluster: &str,
    target: &RenderTarget,
    spec: &WorkSpec,
    instance: &Instance,
    provenance: &RenderAnnotations,
) -> Request {
    let mut labels = BTreeMap::from([(names::ADDON_LABEL, addon.name.as_str())]);
    labels.extend(instance.label().map(|name| (instance::LABEL, name)));
    let mut annotations = match addon.spec.as_ref().is_some_and(|spec| spec.create_paused) {
        true => pause::at_creation(pause::CREATOR, Timestamp::now()),
        false => BTreeMap::new(),
    };
    annotations.extend((provenance.to_map().into_iter()).map(|(name, it)| (name.to_owned(), it)));
    // Adding the finalizer now saves the cluster controller a write.
    let finalizers =
        Vec::from_iter((target.enrolled && instance.is_default()).then_some(names::FINALIZER));
    let metadata = json!({"name": addon.name, "labels": labels, "annotations": annotations, "finalizers": finalizers});
    let work = json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": metadata, "spec": spec});
    Request::create(paths::works_path(cluster), &work)
}

fn update(
    path: &str,
    work: &GeneratedWork,
    instance: &Instance,
    provenance: &RenderAnnotations,
    fields: impl IntoIterator<Item = (&'static str, Value)>,
) -> Request {
    let add = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
    let map = (!work.has_annotations).then(|| add("/metadata/annotations".to_owned(), json!({})));
    let annotations = (provenance.to_map().into_iter())
        .map(|(name, value)| add(in_metadata("annotations", name), value.into()));
    let label = in_metadata("labels", instance::LABEL);
    let label = client::assign(&label, json!(instance.label()));
    let fields = fields
        .into_iter()
        .flat_map(|(field, value)| client::assign(&format!("/spec/{field}"), value));
    let metadata = map.into_iter().chain(annotations).chain(label);
    Request::guarded_patch(path, &work.version.to_string(), metadata.chain(fields))
}

/// Sends a write, and corrects the annotated digest if the API server stored a different spec.
/// Otherwise the difference would look like a hand edit, and be reverted for ever.
async fn send(
    client: &Client,
    path: &str,
    call: Request,
    mut provenance: RenderAnnotations,
) -> Result<u64, client::Error> {
    let stored: RawObject<ManifestWork> = client.send(call).await?;
    let digest = Spec::read_generated(stored.spec_text());
    let digest = work_spec::digest_with_instance(&digest, &Instance::of(&stored.metadata));
    if digest == provenance.spec {
        return Ok(version_of(&stored.metadata));
    }
    provenance.spec = digest;
    let patch =
        json!({"metadata": {"uid": stored.metadata.uid, "annotations": provenance.to_map()}});
    let call = Request::merge_patch(path, &patch).metadata();
    Ok(version_of(&client.send::<Meta>(call).await?.metadata))
}
