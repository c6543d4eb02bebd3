//! `pennant deploy`.

mod addon;
pub mod args;
mod chart;
mod preview;
mod set;
mod work;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt};
use pennant_api::work::Workload;
use pennant_render::{pack, pack::Sorted};
use pennant_runtime::{
    content,
    content::{Content, Owner},
};
use serde_json::Value;

use self::{args::DeployArgs, chart::Chart};
use crate::{client::ClusterClient, flags::Connection, input, output};

const UPLOADS_AT_ONCE: usize = 4;
/// The hub writes status to the same object, so a guarded write can lose a few times.
const ATTEMPTS: usize = 10;

enum Input {
    Manifests(Sorted),
    Chart(Chart),
}

pub async fn run(connection: &Connection, args: &DeployArgs) -> anyhow::Result<()> {
    let input = match &args.chart {
        Some(reference) => Input::Chart(Chart::read(reference, args)?),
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

fn manifests(args: &DeployArgs) -> anyhow::Result<Sorted> {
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
    Ok(Sorted::new(manifests, pack::INLINE_BYTES)?)
}

fn is_for_the_hub(object: &Value) -> bool {
    object["apiVersion"]
        .as_str()
        .is_some_and(|it| it.starts_with("pennant.dev/"))
}

/// The key for keyed digests. A dry run does not make one.
async fn key(hub: &ClusterClient, args: &DeployArgs) -> anyhow::Result<Vec<u8>> {
    let key = match args.dry_run {
        false => content::key(&hub.api, &hub.namespace).await.map(Some),
        true => content::find_key(&hub.api, &hub.namespace).await,
    };
    let key = key
        .map_err(|error| hub.explain(error))
        .context("cannot get the key for the digests of Secrets")?;
    Ok(key.unwrap_or_else(|| rand::random::<[u8; 32]>().to_vec()))
}

async fn pack(
    hub: &ClusterClient,
    args: &DeployArgs,
    sorted: Sorted,
    owner: Owner,
) -> anyhow::Result<(Workload, Vec<Content>)> {
    let mut contents = pack::plain(&sorted.large);
    if !sorted.secrets.is_empty() {
        contents.extend(pack::keyed(&sorted.secrets, &owner, &key(hub, args).await?));
    }
    Ok((
        pack::workload(
            sorted.inline,
            contents.iter().map(|content| content.address),
        ),
        contents,
    ))
}

async fn upload(hub: &ClusterClient, contents: &[Content]) -> anyhow::Result<()> {
    let uploads =
        futures::stream::iter(contents).map(|content| content.pin(&hub.api, &hub.namespace));
    let uploaded = uploads
        .buffer_unordered(UPLOADS_AT_ONCE)
        .try_collect::<()>()
        .await;
    uploaded.with_context(|| format!("cannot store content in the namespace {}", hub.namespace))
}

/// With `-o`, standard output is the object's alone.
fn show(args: &DeployArgs, summary: &str, object: Value) -> anyhow::Result<()> {
    if let Some(format) = args.output {
        output::data(format, &object)?;
    }
    output::print_or_note(
        args.output.is_some(),
        &format!("{summary}{}", if args.dry_run { " (dry run)" } else { "" }),
    )
}
