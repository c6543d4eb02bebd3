//! `pennant deploy --selector` and `--all-clusters`: an Addon.

use anyhow::bail;
use pennant_common::{
    api::{
        self,
        addon::{Addon, AddonSpec, Source},
    },
    client::Call,
    content::{Content, Owner},
    text,
};
use serde_json::json;

use super::{ATTEMPTS, Input, chart::Chart, preview};
use crate::{args::Deploy, hub::Hub, output, rollout};

pub async fn deploy(hub: &Hub, args: &Deploy, input: Input) -> anyhow::Result<()> {
    let owner = Owner::Addon(args.name.clone());
    let (mut source, mut contents, mut chart) = (Source::default(), Vec::new(), None);
    let what = match input {
        Input::Manifests(sorted) => {
            let objects = text::count(sorted.count(), "object");
            (source.workload, contents) = super::pack(hub, args, sorted, owner).await?;
            objects
        }
        Input::Chart(mut given) => {
            let what = format!("the chart {}", args.chart.as_deref().unwrap_or_default());
            // A chart's files can hold secrets, so it is stored as they are.
            if let Some(archive) = given.archive.take() {
                let content = Content::keyed(archive, owner, &super::key(hub, args).await?);
                given.helm.chart = content.address.to_string();
                contents.push(content);
            }
            chart = Some(given);
            what
        }
    };
    let change = |spec: &mut AddonSpec| {
        spec.cluster_selector = Some(args.selector.clone().unwrap_or_default());
        spec.recipe.namespace = args.namespace.clone().or(spec.recipe.namespace.take());
        match &chart {
            Some(chart) => Chart::apply(chart, &mut spec.recipe),
            None => spec.recipe.source = Some(source.clone()),
        }
    };

    // The dry run finds what the server would refuse before any content is stored.
    let (mut before, mut addon) = write(hub, &args.name, &change, true).await?;
    if !args.dry_run {
        super::upload(hub, &contents).await?;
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
        shown,
    )?;
    if args.dry_run {
        return output::say(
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
    output::note(&format!(
        "Follow it with `pennant rollout status {}`.",
        args.name
    ));
    Ok(())
}

/// Returns the Addon before and after. The rest of its spec, such as `rollout`, stays as it is.
async fn write(
    hub: &Hub,
    name: &str,
    change: &impl Fn(&mut AddonSpec),
    dry_run: bool,
) -> anyhow::Result<(Option<Addon>, Addon)> {
    for _ in 0..ATTEMPTS {
        let before: Option<Addon> = hub.find(api::addon_path(name)).await?;
        let mut spec = before
            .as_ref()
            .map(|before| before.spec.clone())
            .unwrap_or_default();
        change(&mut spec);
        let call = match &before {
            Some(before) if before.metadata.deletion_timestamp.is_some() => {
                bail!("the Addon {name} is being removed; deploy it again once it is gone")
            }
            Some(before) => rollout::change_spec(before, &spec),
            None => Call::create(api::ADDONS, &Addon::new(name, spec)),
        };
        match hub.client.send(call.dry_run(dry_run)).await {
            Err(error) if error.is_conflict() => {}
            other => return Ok((before, other.map_err(|error| hub.explain(error))?)),
        }
    }
    bail!("something else keeps changing the Addon {name}; try again")
}
