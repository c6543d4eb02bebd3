//! `pennant deploy`.

mod addon;
pub mod args;
mod chart;
mod dry_run;
mod preview;
mod set;
mod storage;
mod work;

use anyhow::{Result, bail};
use pennant_manifest::kinds::{self, Unserved};
use pennant_render::pack::{self, Sorted};
use serde_json::Value;

use self::{args::DeployArgs, chart::Chart};
use crate::{client::ClusterClient, flags::Connection, input, output};

/// The hub writes status to the same object, so a conditional write can conflict a few times.
const ATTEMPTS: usize = 10;

enum Input {
    Manifests(Sorted),
    Chart(Box<Chart>),
}

pub async fn run(connection: &Connection, args: &DeployArgs) -> Result<()> {
    let input = match &args.chart {
        Some(reference) => Input::Chart(Box::new(Chart::read(reference, args)?)),
        None => Input::Manifests(manifests(args)?),
    };
    let hub = ClusterClient::connect(connection).await?;
    match (&args.cluster, input) {
        (Some(cluster), Input::Manifests(sorted)) => {
            work::deploy(&hub, args, cluster, sorted).await
        }
        (_, input) => addon::deploy(&hub, args, input).await,
    }
}

fn manifests(args: &DeployArgs) -> Result<Sorted> {
    let manifests = match &args.kustomize {
        Some(dir) => input::read_kustomization(dir)?,
        None => input::read_files(&args.filename, args.recursive)?,
    };
    if manifests.is_empty() && !args.empty {
        bail!(
            "the input has no objects; to remove everything that {} applied, pass --empty",
            args.name
        );
    }
    if let Some(own) = manifests.iter().find(|it| is_for_the_hub(&it.object)) {
        bail!(
            "{} is one of the hub's own objects ({}), and `deploy` takes what is to run on a cluster; apply it with `kubectl apply --server-side -f FILE`",
            own.place,
            own.object["kind"].as_str().unwrap_or_default()
        );
    }
    // This needs no hub, so it holds even where there is no plan.
    if args.dry_run {
        let objects: Vec<Value> = manifests.iter().map(|it| it.object.clone()).collect();
        if let Some(Unserved::Wrong(why)) = kinds::unserved(&objects, &Default::default()).pop() {
            bail!("{why}");
        }
    }
    Ok(Sorted::new(manifests, pack::INLINE_BYTES)?)
}

fn is_for_the_hub(object: &Value) -> bool {
    object["apiVersion"]
        .as_str()
        .is_some_and(|it| it.starts_with("pennant.dev/"))
}

/// With `-o`, the summary goes to standard error, so that standard output has only the object.
fn show(args: &DeployArgs, summary: &str, object: Value) -> Result<()> {
    if let Some(format) = args.output {
        output::data(format, &object)?;
    }
    output::print_or_note(
        args.output.is_some(),
        &format!("{summary}{}", if args.dry_run { " (dry run)" } else { "" }),
    )
}
