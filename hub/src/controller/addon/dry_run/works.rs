//! Plans one hand-written work.

use jiff::Timestamp;
use pennant_api::{
    Problem, Reason,
    instance::Instance,
    pause::{Pause, Scope},
    work::{ManifestWork, Workload, is_generated},
};
use pennant_manifest::manifest;
use pennant_render::pack::{self, Manifest, Sorted};
use pennant_runtime::{
    content::{self, Content, ContentDigest, Owner},
    request::plan::{Action, AddonPlan, Effects, Group},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    compare::Outcome, context::PlanContext, effects, findings::Findings, render,
    resources::Resource, trust,
};
use crate::work_spec;

pub async fn plan(
    ctx: &PlanContext<'_>,
    resource: &Resource,
    findings: &mut Findings,
) -> Result<Option<AddonPlan>, Problem> {
    if resource.change().is_none() {
        return Ok(None);
    }
    let (name, cluster) = (&resource.key.name, &resource.key.namespace);
    let read = |it: &Option<Value>| {
        let work = it.as_ref().map(ManifestWork::deserialize).transpose();
        work.map_err(|_| Problem::clipped(Reason::InvalidSpec, "the hub cannot read the work"))
    };
    let (before, after) = (read(&resource.before)?, read(&resource.after)?);
    let Some(work) = after.as_ref().or(before.as_ref()) else {
        return Ok(None);
    };
    let facts = ctx.facts(cluster);
    if facts.is_none() {
        findings.warn(name, cluster, "there is no such cluster");
    }
    if is_generated(&work.metadata) {
        findings.warn(
            name,
            cluster,
            "an Addon generates this work, and undoes the change unless it is paused",
        );
    }
    // Without manifests, a work leaves its cluster alone.
    if after
        .as_ref()
        .is_some_and(|it| it.spec.workload == Workload::default())
    {
        return Ok(None);
    }
    // A work that is broken now must not keep its repair from being planned.
    let old = objects(ctx, cluster, before.as_ref())
        .await
        .unwrap_or_default();
    let new = objects(ctx, cluster, after.as_ref()).await?;
    let mut outcome = Outcome {
        effects: effects::between(&old, &new, &work.spec.options),
        ..Outcome::default()
    };
    outcome.check_kinds(&new, &render::apis(ctx, facts.as_deref()).await);
    outcome
        .errors
        .iter()
        .for_each(|it| findings.error(name, cluster, it));
    outcome
        .warnings
        .iter()
        .for_each(|it| findings.warn(name, cluster, it));
    let action =
        match (&before, &after) {
            (Some(before), Some(after)) => {
                let [was, now] = [before, after].map(|it| Instance::of(&it.metadata));
                outcome.effects.objects.extend(effects::of_options(
                    name,
                    (&before.spec.options, &was),
                    (&after.spec.options, &now),
                ));
                let [was, now] = [before, after].map(|it| {
                    trust::keyed_content(pennant_render::layers::Origin::Literal(&it.spec.workload))
                });
                outcome.effects.unknown.extend((was != now).then(|| {
                    "the values of Secrets from stored content are not compared".to_owned()
                }));
                Action::Change
            }
            (None, _) => Action::Gain,
            (_, None) => Action::Lose,
        };
    let pause = Pause::read(Scope::ManifestWork, work.metadata.annotations.as_ref());
    let group = Group {
        clusters: vec![cluster.clone()],
        action,
        stage: None,
        held: pause
            .filter(|it| it.stops_writes(Timestamp::now()))
            .map(|_| "it is paused".to_owned()),
        effects: outcome.effects,
    };
    let is_change = action != Action::Change || group.effects != Effects::default();
    Ok(is_change.then(|| AddonPlan {
        name: name.clone(),
        groups: vec![group],
        ..AddonPlan::default()
    }))
}

/// Returns a work's objects. Those from stored content are blanked.
async fn objects(
    ctx: &PlanContext<'_>,
    cluster: &str,
    work: Option<&ManifestWork>,
) -> Result<Vec<Value>, Problem> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    let Some(workload) = work.map(|it| &it.spec.workload) else {
        return Ok(all);
    };
    workload
        .manifests
        .iter()
        .flatten()
        .for_each(|it| manifest::flatten(it.clone(), &mut all));
    for reference in workload.content_refs.iter().flatten() {
        let address: ContentDigest = reference
            .digest
            .parse()
            .map_err(|error| Problem::clipped(Reason::ContentUnavailable, error))?;
        let content = match ctx.renderer.brought(&address) {
            Some(bytes) => Content {
                address,
                owner: None,
                bytes: bytes.to_vec(),
            },
            None => {
                let stored = ctx
                    .hub
                    .content_store
                    .read(address)
                    .await?
                    .ok_or(content::Error::Missing(address))?;
                Content::check_owner(
                    address,
                    stored.owner.as_ref(),
                    &Owner::Cluster(cluster.to_owned()),
                )?;
                stored
            }
        };
        bytes += content.bytes.len();
        if bytes > pennant_api::limits::BUNDLE_BYTES {
            return Err(work_spec::too_large());
        }
        content
            .objects()
            .try_for_each(|it| it.map(|it| all.push(trust::blank(it))))?;
    }
    let manifests = all.iter().enumerate().map(|(n, it)| Manifest {
        place: format!("object {}", n + 1),
        object: it.clone(),
    });
    Sorted::new(manifests, pack::INLINE_BYTES)
        .map_err(|error| Problem::clipped(Reason::InvalidManifest, error))?;
    Ok(all)
}
