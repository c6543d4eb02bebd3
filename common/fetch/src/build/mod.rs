//! Turns a path of a checkout into manifests or a chart. It never writes into the checkout, and the
//! same files give the same result.
//!
//! | Modules, from the top | Job |
//! |---|---|
//! | `plain`, `kustomize`, `chart` | build one kind of path each |
//! | `dependencies` | decides where a chart's dependencies come from |
//! | `location`, `objects` | keep paths inside the checkout, and collect objects |

mod chart;
mod dependencies;
mod kustomize;
mod location;
mod objects;
mod plain;

use std::time::Duration;

use pennant_api::Problem;
use pennant_render::pack::Manifest;

use self::location::Location;
use crate::{
    Checkout, Server, Tools,
    step::{blocking, within},
};

const TIME: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub enum Built {
    /// There is always at least one.
    Manifests(Vec<Manifest>),
    /// The chart's archive.
    Chart(Vec<u8>),
}

enum Kind {
    Chart,
    Kustomization,
    Plain,
}

/// `path` is a file or a folder. If it is empty, it is the top folder.
pub async fn build(
    tools: &Tools,
    server: Server<'_>,
    checkout: &Checkout,
    path: &str,
) -> Result<Built, Problem> {
    let (root, path) = (checkout.root().to_owned(), path.to_owned());
    within(
        TIME,
        "fetching the chart's dependencies".to_owned(),
        async {
            let (kind, at) = blocking(move || classify(Location::top(&root)?.join(&path)?)).await?;
            let permit = match kind {
                // A chart takes its own, and gives it up while it waits for a repository.
                Kind::Chart => None,
                _ => tools.builds.acquire().await.ok(),
            };
            let manifests = match kind {
                Kind::Chart => {
                    let files = chart::assemble(tools, server, at).await?;
                    return blocking(move || {
                        // A bad Chart.yaml must stop the fetch, before it becomes a revision.
                        files.about()?;
                        files.pack().map(Built::Chart)
                    })
                    .await;
                }
                Kind::Kustomization => kustomize::build(&tools.kustomize, at).await?,
                Kind::Plain => blocking(move || plain::read(&at)).await?,
            };
            drop(permit);
            Ok(Built::Manifests(manifests))
        },
    )
    .await
}

/// Returns what is at a location, and the file or folder to build.
fn classify(at: Location) -> Result<(Kind, Location), Problem> {
    if !at.is_folder() {
        return Ok(match at.name().as_str() {
            chart::MARKER => (Kind::Chart, at.join("..")?),
            name if kustomize::MARKERS.contains(&name) => (Kind::Kustomization, at.join("..")?),
            name if chart::is_archive(name) => (Kind::Chart, at),
            _ => (Kind::Plain, at),
        });
    }
    if at.has(chart::MARKER) {
        return Ok((Kind::Chart, at));
    }
    if kustomize::MARKERS.iter().any(|name| at.has(name)) {
        return Ok((Kind::Kustomization, at));
    }
    Ok(match at.names()?.as_slice() {
        [only] if chart::is_archive(only) => (Kind::Chart, at.join(only)?),
        _ => (Kind::Plain, at),
    })
}
