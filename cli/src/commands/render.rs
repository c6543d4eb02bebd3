//! `pennant render`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kube::{ResourceExt, core::SelectorExt};
use pennant_api::{
    Problem, Reason,
    addon::{Addon, AddonTemplate, Helm, RolloutOutcome},
    names,
    options::Patch,
    text::printable,
};
use pennant_render::{
    Context as ChartContext, Facts, Inputs, Rendered, Renderer, SourceOutput,
    agent::{Agent, Lookups},
    layers,
    masking::Canary,
    problem,
};
use pennant_runtime::paths;
use serde_json::Value;

use crate::{
    client::{ClusterClient, Work},
    flags::{label, work_name},
    input,
    ops::addon::{current_status, find_revision},
    output,
};

#[derive(Args)]
pub struct RenderArgs {
    /// The Addon's name; with -f, it picks one of several
    #[arg(value_parser = work_name, required_unless_present = "filename")]
    pub name: Option<String>,

    /// Take the Addon from this file or directory, or - for standard input, and not from the hub
    #[arg(short, long, value_name = "PATH", conflicts_with = "revision")]
    pub filename: Vec<PathBuf>,

    /// The cluster to render it for
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: String,

    /// Render this revision, in place of the spec
    #[arg(long, value_name = "NUMBER")]
    pub revision: Option<i64>,
}

pub async fn run(hub: &ClusterClient, args: &RenderArgs) -> Result<()> {
    let addon = match &args.name {
        Some(name) if args.filename.is_empty() => hub.addon(name).await?,
        _ => from_files(hub, args).await?,
    };
    let (name, cluster) = (&addon.name_any(), &args.cluster);
    let record = hub.cluster(cluster).await?;
    let status = record.status.unwrap_or_default();
    let facts = Facts::of(&record.metadata, &record.spec, &status);
    let selector = addon
        .spec
        .cluster_selector
        .as_ref()
        .map(|given| layers::selector(given, "spec.clusterSelector"))
        .transpose()?;
    if !selector.is_some_and(|selector| selector.matches(&facts.labels)) {
        output::note(&format!(
            "The Addon does not select {cluster}; this is what it would get."
        ));
    }
    let renderer = hub.renderer();
    let is_fetched = needs_the_hub(&addon);
    let resolved = current_status(&addon).filter(|it| !it.unresolved);
    ensure!(
        !is_fetched || resolved.is_some() || args.revision.is_some(),
        "the hub has not fetched the source of {name}; see `pennant rollout status {name}`, or give --revision"
    );
    let latest = resolved.filter(|_| is_fetched).map(|it| it.revision);
    let (digest, template) = match args.revision.or(latest) {
        Some(number) => {
            let digest = &find_revision(&addon, number)?.digest;
            (Some(digest), renderer.revision(name, digest).await?)
        }
        None => {
            let latest = current_status(&addon).and_then(|status| status.revisions.last());
            (
                latest.map(|it| &it.digest),
                addon.spec.addon_template.clone(),
            )
        }
    };
    let inputs = renderer.inputs(name, &template, &facts).await?;
    let inputs = inputs.with_context(|| {
        format!("the Addon has no source for {cluster}, so that cluster is left as it is")
    })?;
    let instance = status.instance(&layers::instance(&template, &facts.labels));
    let is_online = instance.is_some_and(|it| it.connected);
    let agent = Agent::new(hub.api.clone(), &inputs, is_online);
    let rendered = match renderer.render(&inputs, &agent).await? {
        SourceOutput::Rendered(rendered) => rendered,
        SourceOutput::Chart(spec) => {
            let work: Option<Work> = hub.find(paths::work_path(cluster, name)).await?;
            let context = ChartContext {
                release: inputs.release(spec, work.as_ref().map_or(1, |it| revision(it, digest))),
                capabilities: renderer
                    .capabilities(&inputs, &agent)
                    .await?
                    .ok_or_else(problem::no_apis)?,
                crds: work.iter().flat_map(crds).collect(),
            };
            chart(&renderer, &inputs, spec, &context, &agent).await?
        }
    };
    for warning in &rendered.warnings {
        output::note(&format!("warning: {}", printable(warning)));
    }
    warn_of_patches(hub, &addon, &template, digest, &facts, is_online).await;
    let shown = rendered.shown();
    if shown.is_empty() {
        output::note("It renders no objects, which removes all that it applied.");
        return Ok(());
    }
    output::yaml(&shown)
}

/// Only the hub fetches sources and applies Teams, so its latest revision then stands for the spec.
fn needs_the_hub(addon: &Addon) -> bool {
    let template = &addon.spec.addon_template;
    template.team.is_some() || template.sources().any(|(_, it)| it.needs_resolving())
}

/// Returns the Addon as it would be just after the file was applied.
async fn from_files(hub: &ClusterClient, args: &RenderArgs) -> Result<Addon> {
    let mut all = input::read_addons(&args.filename)?;
    all.retain(|it| args.name.is_none() || it.metadata.name == args.name);
    let names: Vec<String> = all.iter().map(ResourceExt::name_any).collect();
    ensure!(
        names.len() < 2,
        "the files have several Addons; name one of {}",
        names.join(", ")
    );
    let given = all.pop().context("the files have no Addon of that name")?;
    let stored: Option<Addon> = hub.find(paths::addon_path(&given.name_any())).await?;
    Ok(match stored {
        Some(stored) if stored.spec.addon_template == given.spec.addon_template => Addon {
            spec: given.spec,
            ..stored
        },
        _ if needs_the_hub(&given) => {
            bail!(
                "only the hub fetches this Addon's source, or applies its Team; use `pennant plan -f` to see the change"
            )
        }
        stored => Addon {
            status: stored.and_then(|it| it.status),
            ..given
        },
    })
}

/// The output omits the work's own patches, so this warns if one hides a change in the revision.
async fn warn_of_patches(
    hub: &ClusterClient,
    addon: &Addon,
    template: &AddonTemplate,
    digest: Option<&String>,
    facts: &Facts,
    is_online: bool,
) {
    let name = addon.name_any();
    let work: Option<Value> = hub
        .find(paths::work_path(&facts.name, &name))
        .await
        .unwrap_or_default();
    let patches: Vec<Patch> = work
        .and_then(|mut it| serde_json::from_value(it["spec"]["patches"].take()).ok())
        .unwrap_or_default();
    let mut revisions = addon.status.iter().flat_map(|it| &it.revisions);
    let good =
        revisions.rfind(|it| it.outcome == RolloutOutcome::Good && Some(&it.digest) != digest);
    let canary = Canary {
        addon: &name,
        facts,
        is_online,
        patches: &patches,
    };
    let why = match canary
        .masking_patch(&hub.renderer(), good.map(|it| it.digest.as_str()), template)
        .await
    {
        Ok(None) => return,
        Ok(Some(why)) => why,
        Err(error) => format!("its patches cannot be compared with this revision: {error}"),
    };
    output::note(&printable(&format!("warning: on {}, {why}", facts.name)));
}

/// Returns the Helm release revision that the work has, or would get, for this Addon revision.
fn revision(work: &Work, digest: Option<&String>) -> i64 {
    let has = work.annotation(names::REVISION);
    let own = work.spec.release.revision.unwrap_or(1);
    own.saturating_add((has != digest && (work.status.installed || own > 1)).into())
}

fn crds(work: &Work) -> impl Iterator<Item = String> {
    let all = work.status.resources.iter();
    all.filter(|it| it.kind == "CustomResourceDefinition")
        .map(|it| it.name.clone())
}

/// Falls back to empty lookups without the agent, which is safe since nothing is applied.
async fn chart(
    renderer: &Renderer,
    inputs: &Inputs<'_>,
    spec: &Helm,
    context: &ChartContext,
    agent: &Agent,
) -> Result<Rendered, Problem> {
    let render = async |lookups| {
        renderer
            .chart(inputs, spec, lookups)
            .await?
            .render(context)
            .await
    };
    match render(Lookups::Ask(agent)).await {
        Err(error) if [Reason::AwaitingAgent, Reason::LookupFailed].contains(&error.reason) => {
            output::note(&format!(
                "Its lookups find nothing here: {}",
                printable(&error.message)
            ));
            render(Lookups::FindNothing).await
        }
        other => other,
    }
}
