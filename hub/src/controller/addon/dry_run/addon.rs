//! Plans one Addon: which clusters gain, change or lose it, in which stage, and what holds them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use pennant_api::{Problem, digest::Digest};
use pennant_render::layers;
use pennant_runtime::request::plan::{Action, AddonPlan, Effects, Group};

use super::{
    alike::{Shared, live_work},
    compare::Outcome,
    context::{PlanContext, applied, proposed},
    findings::Findings,
    source, trust,
    warnings::{unmatched, warn_of_dependencies},
};
use crate::{
    controller::addon::{
        generate,
        history_store::HistoryStore,
        rollout::{
            Evidence, Observations, PlanInput, Policy, RenderTarget, RolloutTarget, Summary,
            ValidatedSpec, forecast,
        },
        select::{Selection, select_among},
    },
    model::{Addon, Cluster, Namespace},
};

fn select(
    ctx: &PlanContext<'_>,
    addon: &Addon,
    spec: Option<&ValidatedSpec<'_>>,
    now: Timestamp,
) -> Selection {
    let read = |name: &str, cluster: &Cluster| {
        let mut render_target = RenderTarget::read(addon, cluster, now);
        if let Some(facts) = ctx.clusters.get(name) {
            render_target.facts = facts.clone().map(|it| (it, Digest::default()));
        }
        (
            name.to_owned(),
            (
                RolloutTarget::read(&addon.name, name, cluster, now),
                render_target,
                None,
            ),
        )
    };
    let new = Cluster {
        namespace: Some(Namespace { terminating: false }),
        ..Cluster::default()
    };
    let mut all: BTreeMap<_, _> = ctx.clusters.keys().map(|name| read(name, &new)).collect();
    all.extend(
        ctx.hub
            .cache
            .entries()
            .iter()
            .map(|it| read(&it.name, &it.state.lock())),
    );
    select_among(
        all.into_values(),
        addon,
        spec,
        &mut Observations::default(),
        now,
    )
}

pub async fn plan(
    ctx: &PlanContext<'_>,
    name: &str,
    findings: &mut Findings,
) -> Result<AddonPlan, Problem> {
    let mut plan = AddonPlan {
        name: name.to_owned(),
        ..AddonPlan::default()
    };
    let (Some(addon), is_listed) = (proposed(ctx, name)?, ctx.addons.contains_key(name)) else {
        return Ok(plan);
    };
    let (now, applied, deleting) = (Timestamp::now(), applied(ctx, name), addon.meta.deleting);
    let store = HistoryStore::open(ctx.hub, name).await?;
    let mut spec = addon.spec.as_deref().cloned();
    if let Some(spec) = spec.as_mut().filter(|_| !deleting) {
        let resolving = source::resolve(ctx, &addon, &spec.addon_template, &store);
        let Some(template) = Box::pin(resolving).await? else {
            findings.warn(
                name,
                "",
                &format!("it is not rendered: {}", trust::UNPAIRED),
            );
            return Ok(plan);
        };
        spec.addon_template = template;
    }
    let validated = match ValidatedSpec::read(spec.as_ref(), |name| ctx.team(name)) {
        Ok(validated) => Some(validated),
        Err(_) if deleting => None,
        Err(Summary::Stalled(reason, why)) if is_listed => return Err(Problem::new(reason, why)),
        Err(Summary::Idle(_, why)) if is_listed => {
            findings.warn(name, "", &why);
            return Ok(plan);
        }
        Err(_) => return Ok(plan),
    };
    let spec = spec.clone().unwrap_or_default();
    let at_once = Policy::all_at_once();
    let policy = validated.as_ref().map_or(&at_once, |it| &it.policy);

    let (mut history, template) = (store.history.clone(), Arc::new(spec.addon_template.clone()));
    let digest = store.content_of(&template).address.to_string();
    if !deleting && digest != history.latest() {
        history.begin(digest, layers::describe(&template), now);
        plan.revision = Some(history.number());
    }
    history.retry(&addon.retry, now);
    let mut selection = select(ctx, &addon, validated.as_ref(), now);
    if !deleting {
        let is_changed = |it: &RolloutTarget| is_listed || ctx.clusters.contains_key(&it.name);
        warn_of_dependencies(
            ctx,
            &addon,
            selection.targets.iter().filter(|it| is_changed(it)),
            findings,
        );
        if is_listed {
            unmatched(&spec, policy, &selection)
                .iter()
                .for_each(|it| findings.warn(name, "", it));
        }
    }

    // What is under way already is no part of the plan, unless the plan changes where it leads.
    let changes_all = deleting
        || plan.revision.is_some()
        || addon.team().is_some_and(|it| ctx.teams.contains_key(it))
        || applied
            .as_ref()
            .is_none_or(|it| it.settings() != spec.settings());
    let is_affected = |it: &RolloutTarget| changes_all || ctx.clusters.contains_key(&it.name);
    let is_compared = |it: &RolloutTarget| {
        is_affected(it)
            || (is_listed && it.stage.is_some() && it.work_at(history.latest()).is_none())
    };
    let mut revisions = HashMap::new();
    for (_, target) in selection.iter().filter(|it| is_compared(it.0)) {
        if let Some(digest) = live_work(target).map(|it| &it.provenance.revision)
            && !revisions.contains_key(digest)
        {
            // The hub's own renderer reads it, since a plan may bring content under any digest.
            revisions.insert(
                digest.clone(),
                ctx.hub
                    .renderer
                    .revision(name, digest)
                    .await
                    .ok()
                    .map(Arc::new),
            );
        }
    }
    let shared = Shared {
        ctx,
        name,
        applied: revisions
            .get(store.history.latest())
            .cloned()
            .flatten()
            .or(applied.map(|it| Arc::new(it.addon_template.clone()))),
        options: generate::options(&template),
        selectors: Default::default(),
        template,
        revisions,
    };
    let compared: Vec<usize> = (selection.targets.iter().enumerate())
        .filter(|it| is_compared(it.1))
        .map(|it| it.0)
        .collect();
    let results = shared.compare_all(&selection, &compared).await;
    for (n, result) in compared.iter().zip(&results) {
        if let (Some(target), Some(why)) = (selection.targets.get_mut(*n), &result.masked) {
            findings.warn(name, &target.name, why);
            target.evidence = Evidence::Masked(why.clone());
        }
    }
    let input = PlanInput {
        policy,
        now,
        leading_since: Timestamp::UNIX_EPOCH,
        promote: &addon.promote,
        approve: &addon.approve,
        approve_stage: &addon.approve_stage,
        ignore_windows: &addon.ignore_windows,
        deleting,
    };
    let holds = tokio::task::block_in_place(|| {
        forecast::holds(&input, selection.targets.clone(), history.clone())
    });

    let mut groups = BTreeMap::new();
    plan.unchanged = selection
        .iter()
        .filter(|(it, to)| it.stage.is_some() && live_work(to).is_some())
        .count();
    let each = selection
        .iter()
        .zip(holds)
        .filter(|((it, _), _)| is_compared(it));
    for (((target, render_target), held), result) in each.zip(&results) {
        let Outcome {
            effects,
            errors,
            warnings,
        } = &*result.outcome;
        errors
            .iter()
            .for_each(|it| findings.error(name, &target.name, it));
        warnings
            .iter()
            .for_each(|it| findings.warn(name, &target.name, it));
        let action = match (target.stage, live_work(render_target)) {
            _ if !is_affected(target) => continue,
            (Some(_), None) => Action::Gain,
            (Some(_), Some(_)) if *effects != Effects::default() => Action::Change,
            (None, Some(_)) => Action::Lose,
            _ => continue,
        };
        plan.unchanged -= usize::from(action == Action::Change);
        let held = held.or_else(|| {
            (spec.create_paused && action == Action::Gain)
                .then(|| "its work starts paused".to_owned())
        });
        let stage = target
            .stage
            .and_then(|n| policy.stages.get(n))
            .filter(|_| policy.is_gradual());
        let key = (target.stage, action as u8, held.clone(), result.digest.0);
        let group = groups.entry(key).or_insert_with(|| Group {
            clusters: Vec::new(),
            action,
            stage: stage.map(|it| it.name.clone()),
            held,
            effects: effects.clone(),
        });
        group.clusters.push(target.name.clone());
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by(|(a, one), (b, other)| (a.0, &one.clusters).cmp(&(b.0, &other.clusters)));
    plan.groups = groups.into_iter().map(|(_, group)| group).collect();
    Ok(plan)
}
