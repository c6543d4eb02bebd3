//! `pennant render`.

use anyhow::Context;
use kube::core::SelectorExt;
use pennant_render::{Facts, recipe};

use crate::{args::Render, hub::Hub, output, rollout};

pub async fn render(hub: &Hub, args: &Render) -> anyhow::Result<()> {
    let (addon, cluster) = (
        hub.addon(&args.name).await?,
        hub.cluster(&args.cluster).await?,
    );
    let facts = Facts::of(
        &cluster.metadata,
        &cluster.spec,
        &cluster.status.unwrap_or_default(),
    );
    let selector = addon
        .spec
        .cluster_selector
        .as_ref()
        .map(|given| recipe::selector(given, "spec.clusterSelector"))
        .transpose()?;
    if !selector.is_some_and(|selector| selector.matches(&facts.labels)) {
        output::note(&format!(
            "The Addon does not select {}; this is what it would get.",
            args.cluster
        ));
    }
    let renderer = hub.renderer();
    let recipe = match args.revision {
        Some(number) => {
            renderer
                .revision(&args.name, &rollout::revision(&addon, number)?.digest)
                .await?
        }
        None => addon.spec.recipe,
    };
    let inputs = renderer.inputs(&args.name, &recipe, &facts).await?;
    let inputs = inputs.with_context(|| {
        format!(
            "the Addon has no source for {}, so that cluster is left as it is",
            args.cluster
        )
    })?;
    let shown = renderer.render(&inputs).await?.shown();
    if shown.is_empty() {
        output::note("It renders no objects, which removes all that it applied.");
        return Ok(());
    }
    output::yaml(&shown)
}
