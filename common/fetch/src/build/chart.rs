//! Gathers a chart's files with those of its dependencies, as `helm dependency build` would.

use std::pin::Pin;

use pennant_api::{Problem, addon};
use pennant_manifest::files;
use pennant_render::chart::{ARCHIVE_BYTES, UNPACKED_BYTES};
use tokio::sync::SemaphorePermit;

use super::{
    dependencies::{self, Dependency},
    location::Location,
};
use crate::{
    Server, Tools,
    chart_files::ChartFiles,
    download,
    step::{blocking, invalid},
};

pub const MARKER: &str = "Chart.yaml";
/// This limits the dependencies that are fetched or read from other folders, at all levels together.
const MAX_DEPENDENCIES: usize = 100;
/// This limits the entries of one Chart.yaml or lock file.
const MAX_LISTED: usize = 500;
const MAX_DEPTH: usize = 8;
const LOCK_BYTES: usize = 1 << 20;

type Assembling<'a> = Pin<Box<dyn Future<Output = Result<ChartFiles, Problem>> + Send + 'a>>;

pub fn is_archive(name: &str) -> bool {
    name.ends_with(".tgz") || name.ends_with(".tar.gz")
}

/// `at` is a chart's folder or archive.
pub async fn assemble(
    tools: &Tools,
    server: Server<'_>,
    at: Location,
) -> Result<ChartFiles, Problem> {
    let mut assembly = Assembly {
        tools,
        permit: tools.builds.acquire().await.ok(),
        server,
        dependencies: 0,
        bytes: 0,
    };
    assembly.local(at, 0).await
}

/// It counts what has been read so far.
struct Assembly<'a> {
    tools: &'a Tools,
    permit: Option<SemaphorePermit<'a>>,
    server: Server<'a>,
    dependencies: usize,
    bytes: u64,
}

impl Assembly<'_> {
    fn local(&mut self, at: Location, depth: usize) -> Assembling<'_> {
        Box::pin(async move {
            let here = at.clone();
            let (mut chart, missing) =
                blocking(move || open(&here).map_err(|it| here.blame(it))).await?;
            self.count(&chart)?;
            for dependency in missing {
                self.dependencies += 1;
                if self.dependencies > MAX_DEPENDENCIES || depth >= MAX_DEPTH {
                    return Err(at.blame(invalid(format!(
                        "there are more than {MAX_DEPENDENCIES} dependencies, or they nest more than {MAX_DEPTH} deep; look for a chart that depends on itself"
                    ))));
                }
                let subchart = match dependency.path() {
                    Some(path) => {
                        let (from, path) = (at.clone(), path.to_owned());
                        let find = move || from.join(&path).map_err(|it| from.blame(it));
                        self.local(blocking(find).await?, depth + 1).await?
                    }
                    None => self.remote(&dependency).await?,
                };
                let here = at.clone();
                chart = blocking(move || {
                    add(chart, subchart, &dependency).map_err(|it| here.blame(it))
                })
                .await?;
            }
            Ok(chart)
        })
    }

    async fn remote(&mut self, dependency: &Dependency) -> Result<ChartFiles, Problem> {
        let access = self.server.access_to(&dependency.repository);
        let spec = addon::Helm {
            plain_http: access.plain_http,
            repo: Some(dependency.repository.clone()),
            chart: dependency.name.clone(),
            version: Some(dependency.version.clone()).filter(|it| !it.is_empty()),
            ..Default::default()
        };
        self.permit.take();
        let archive = download::chart(self.tools, &spec, &access).await?;
        self.permit = self.tools.builds.acquire().await.ok();
        let chart = blocking(move || ChartFiles::unpack(&archive)).await?;
        self.count(&chart)?;
        Ok(chart)
    }

    fn count(&mut self, chart: &ChartFiles) -> Result<(), Problem> {
        self.bytes += chart.bytes();
        if self.bytes > UNPACKED_BYTES {
            let size = UNPACKED_BYTES >> 20;
            return Err(invalid(format!(
                "the chart and its dependencies have more than {size} MiB"
            )));
        }
        Ok(())
    }
}

/// Returns the chart's own files, and the dependencies that they lack.
fn open(at: &Location) -> Result<(ChartFiles, Vec<Dependency>), Problem> {
    if !at.is_folder() {
        // An archive has been packaged with its dependencies.
        return Ok((ChartFiles::unpack(&at.read(ARCHIVE_BYTES)?)?, Vec::new()));
    }
    at.join(MARKER)?;
    let mut chart = ChartFiles::read(&at.on_disk())?;
    // Charts of API version 1 have files of their own for this.
    let (list, lock) = match at.has("requirements.yaml") {
        true => ("requirements.yaml", "requirements.lock"),
        false => (MARKER, "Chart.lock"),
    };
    let declared = dependencies::listed(&chart.yaml(list)?);
    // The lock file is read from the disk, since .helmignore may list it.
    let lock = at
        .has(lock)
        .then(|| read_lock(&at.join(lock)?))
        .transpose()?;
    if declared.len().max(lock.as_ref().map_or(0, Vec::len)) > MAX_LISTED {
        return Err(invalid(format!(
            "the chart lists more than {MAX_LISTED} dependencies"
        )));
    }
    let plan = dependencies::plan(declared, lock.as_deref(), &chart.subcharts()?)?;
    for folder in plan.stale {
        chart.remove_folder(&folder);
    }
    Ok((chart, plan.missing))
}

fn read_lock(file: &Location) -> Result<Vec<Dependency>, Problem> {
    let lock = files::values(&file.name(), &file.read(LOCK_BYTES)?).map_err(invalid)?;
    Ok(dependencies::listed(&lock))
}

fn add(
    mut chart: ChartFiles,
    subchart: ChartFiles,
    wanted: &Dependency,
) -> Result<ChartFiles, Problem> {
    let found = subchart.about()?;
    if !wanted.is_met_by(&found) {
        return Err(invalid(format!(
            "the chart asks for {} {}, but that dependency is {} {}; correct Chart.yaml",
            wanted.name, wanted.version, found.name, found.version
        )));
    }
    chart.add_subchart(subchart)?;
    Ok(chart)
}
