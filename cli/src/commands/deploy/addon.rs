//! `pennant deploy --selector` and `--all-clusters`, which write an Addon.

use anyhow::{Result, bail, ensure};
use pennant_api::{
    addon::{Addon, AddonSpec, Source},
    text,
};
use pennant_runtime::{
    client::Request,
    content::{Content, Owner},
    paths,
};
use serde_json::json;

use super::{ATTEMPTS, Input, args::DeployArgs, chart::Chart, dry_run, preview, storage};
use crate::{
    client::{ClusterClient, Work, works_named},
    ops::{addon::change_spec, rollout},
    output,
};

pub async fn deploy(hub: &ClusterClient, args: &DeployArgs, input: Input) -> Result<()> {
    let owner = Owner::Addon(args.name.clone());
    let (mut source, mut contents, mut chart) = (Source::default(), Vec::new(), None);
    let what = match input {
        Input::Manifests(sorted) => {
            let objects = text::count(sorted.count(), "object");
            (source.workload, contents) = storage::pack(hub, args, sorted, owner).await?;
            objects
        }
        Input::Chart(mut given) => {
            let what = format!("the chart {}", args.chart.as_deref().unwrap_or_default());
            // A chart's files can hold secrets, so it gets a keyed digest, as Secrets do.
            if let Some(archive) = given.archive.take() {
                let content = Content::keyed(archive, owner, &storage::key(hub, args).await?);
                given.helm.chart = content.address.to_string();
                contents.push(content);
            }
            chart = Some(given);
            what
        }
    };
    let change = |spec: &mut AddonSpec| set_spec(spec, args, chart.as_deref(), &source);

    if args.paused {
        check_no_work_runs(hub, &args.name).await?;
    }
    // The dry run finds what the server would refuse before any content is stored.
    let (mut before, mut addon) = write(hub, &args.name, &change, true).await?;
    if !args.dry_run {
        storage::upload(hub, &contents).await?;
        if let Some(team) = &addon.spec.addon_template.team {
            storage::give(hub, &contents, team).await?;
        }
        (before, addon) = write(hub, &args.name, &change, false).await?;
    }
    let verb = match &before {
        None => "created",
        Some(before) if before.spec == addon.spec => "unchanged",
        Some(_) => "updated",
    };
    let shown = json!({"apiVersion": "pennant.dev/v1", "kind": "Addon", "metadata": {"name": args.name}, "spec": addon.spec});
    super::show(
        args,
        &format!("Addon {} {verb}, with {what}", args.name),
        shown.clone(),
    )?;
    if args.dry_run {
        if dry_run::show_plan(hub, args, shown, contents).await? {
            return Ok(());
        }
        return output::print_or_note(
            args.output.is_some(),
            &preview::changes(
                hub,
                &args.name,
                before.as_ref().map(|before| &before.spec),
                &addon.spec,
            )
            .await?,
        );
    }
    if args.wait {
        return rollout::follow(hub, &args.name, args.timeout, args.output.is_some()).await;
    }
    if addon.spec.create_paused {
        output::note(&format!(
            "Its works start paused. Read `pennant diff {0} --cluster CLUSTER`, then run `pennant resume {0}` \
             with --cluster CLUSTER or --all-clusters.",
            args.name
        ));
    }
    output::note(&format!(
        "Follow it with `pennant rollout status {}`.",
        args.name
    ));
    Ok(())
}

/// Sets the fields that the flags name. `source` is used only if there is no chart.
fn set_spec(spec: &mut AddonSpec, args: &DeployArgs, chart: Option<&Chart>, source: &Source) {
    spec.cluster_selector = Some(args.selector.clone().unwrap_or_default());
    spec.addon_template.namespace = args
        .namespace
        .clone()
        .or(spec.addon_template.namespace.take());
    spec.create_paused |= args.paused;
    let work = &mut spec.addon_template.work;
    work.adopt = args.adopt.or(work.adopt);
    work.instance = args
        .instance
        .clone()
        .or(work.instance.take())
        .filter(|it| !it.is_default());
    match chart {
        Some(chart) => chart.apply(&mut spec.addon_template),
        None => spec.addon_template.source = Some(source.clone()),
    }
}

/// Fails if the Addon has running works, since `createPaused` pauses only new ones.
async fn check_no_work_runs(hub: &ClusterClient, name: &str) -> Result<()> {
    let is_unresumed = |work: &Work| {
        let own = work.own_pause();
        own.is_some_and(|pause| pause.is_for_review())
    };
    let works: Vec<Work> = hub.list(works_named(name)).await?;
    let running = (works.iter()).filter(|work| work.is_generated() && !is_unresumed(work));
    let clusters: Vec<String> = running.map(|work| work.cluster().to_owned()).collect();
    ensure!(
        clusters.is_empty(),
        "{name} runs on {} already, and --paused is for works that are yet to start; use --dry-run, or a rollout with stages",
        text::first_of(&clusters)
    );
    Ok(())
}

/// Returns the Addon before and after. The rest of its spec, such as `rollout`, stays as it is.
async fn write(
    hub: &ClusterClient,
    name: &str,
    change: &impl Fn(&mut AddonSpec),
    dry_run: bool,
) -> Result<(Option<Addon>, Addon)> {
    for _ in 0..ATTEMPTS {
        let before: Option<Addon> = hub.find(paths::addon_path(name)).await?;
        let mut spec = before
            .as_ref()
            .map(|before| before.spec.clone())
            .unwrap_or_default();
        change(&mut spec);
        let after = match &before {
            Some(before) if before.metadata.deletion_timestamp.is_some() => {
                bail!("the Addon {name} is being removed; deploy it again once it is gone")
            }
            Some(before) => {
                change_spec(hub, before, &spec, |request| request.dry_run(dry_run)).await?
            }
            None => {
                let request = Request::create(paths::ADDONS, &Addon::new(name, spec));
                hub.try_send(request.dry_run(dry_run)).await?
            }
        };
        if let Some(after) = after {
            return Ok((before, after));
        }
    }
    bail!("something else keeps changing the Addon {name}; try again")
}
