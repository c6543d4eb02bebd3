//! `pennant why`.

mod causes;

use anyhow::Result;
use clap::Args;
use pennant_api::{addon::Addon, text::printable};
use pennant_runtime::{
    paths,
    request::{PodProblem, Query},
};
use serde_json::json;

use self::causes::Cause;
use crate::{
    client::{ClusterClient, Work, is_offline},
    flags::WorkArgs,
    ops::{query, target::Target},
    output::{self, Format},
};

const MAX_PODS: usize = 3;

#[derive(Args)]
pub struct WhyArgs {
    #[command(flatten)]
    pub work: WorkArgs,

    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

pub async fn run(hub: &ClusterClient, args: &WhyArgs) -> Result<()> {
    let (name, target) = (&args.work.name, Target::Cluster(args.work.cluster.clone()));
    let cluster = hub.cluster(target.name()).await?;
    let addon: Option<Addon> = hub.find(paths::addon_path(name)).await?;
    let work: Option<Work> = hub.find(target.path(name)).await?;
    let is_orphan = cluster
        .status
        .iter()
        .any(|status| status.orphaned_works.contains(name));
    if addon.is_none() && work.is_none() && !is_orphan {
        let hint = hub.suggest(paths::ADDONS, name).await;
        return match hint {
            Some(hint) => Err(anyhow::anyhow!(
                "there is no Addon {name}, and no such work on {}; {hint}",
                target.name()
            )),
            None => target.work(hub, name).await.map(drop),
        };
    }
    let can_ask = work.as_ref().is_some_and(|work| {
        !causes::unhealthy(work).is_empty() && !is_offline(&cluster, Some(&work.instance()))
    });
    let pods = match can_ask {
        true => query::send::<Vec<PodProblem>>(hub, &target, name, &Query::Pods)
            .await
            .unwrap_or_else(|error| {
                output::note(&printable(&format!("Cannot ask about the pods: {error:#}")));
                Vec::new()
            }),
        false => Vec::new(),
    };
    let causes = causes::find(
        name,
        &cluster,
        addon.as_ref(),
        work.as_ref(),
        &pods.concat(),
    );
    match args.output {
        Some(format) => output::data(format, &json!({"causes": causes})),
        None => output::print(&causes.iter().map(show).collect::<Vec<_>>().join("\n")),
    }
}

fn show(cause: &Cause) -> String {
    let reason = output::paint(anstyle::Style::new().bold(), &printable(&cause.reason));
    let pod = |pod: &PodProblem| {
        let container = pod
            .container
            .as_ref()
            .map(|name| format!(", container {name}"))
            .unwrap_or_default();
        printable(
            format!(
                "  pod {}{container}: {}: {}",
                pod.pod, pod.reason, pod.message
            )
            .trim_end_matches([':', ' ']),
        )
    };
    let more = (cause.pods.len() > MAX_PODS)
        .then(|| format!("  and {} more pods", cause.pods.len() - MAX_PODS));
    let lines = [format!("{reason}: {}", printable(&cause.message))]
        .into_iter()
        .chain(cause.pods.iter().take(MAX_PODS).map(pod));
    lines.chain(more).collect::<Vec<_>>().join("\n")
}
