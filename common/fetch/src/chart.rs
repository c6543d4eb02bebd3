//! Finds the newest chart in the range of a `helm` source, and fetches it.

use pennant_api::{Problem, Reason, addon::Helm, digest::Digest};
use pennant_render::chart::ARCHIVE_BYTES;
use serde::Deserialize;

use crate::{
    Access, Resolved, Tools,
    chart_files::ChartFiles,
    download,
    oci::{self, HELM_CHART, LOOKUP_TIME, PULL_TIME, Repository},
    range,
    step::{blocking, invalid, unavailable, within},
};

const CONFIG_BYTES: usize = 1 << 20;

/// Helm stores a chart's Chart.yaml as the artifact's config.
#[derive(Deserialize)]
struct Config {
    version: String,
}

/// The name is the chart's version. The id is the digest of its OCI manifest, or of its archive.
pub async fn resolve(tools: &Tools, spec: &Helm, access: &Access) -> Result<Resolved, Problem> {
    range::highest(wanted(spec), [])?;
    if let Some((url, access)) = in_registry(spec, access) {
        let resolving = resolve_in_registry(&url, &access, spec);
        return within(LOOKUP_TIME, format!("asking {url}"), resolving).await;
    }
    let archive = download::chart(tools, spec, access).await?;
    blocking(move || {
        Ok(Resolved {
            name: Some(ChartFiles::unpack(&archive)?.about()?.version),
            id: format!("sha256:{}", Digest::of(&archive)),
        })
    })
    .await
}

/// Returns the archive that [`resolve`] found. With `keys`, its signature is checked first.
pub async fn pull(
    tools: &Tools,
    spec: &Helm,
    access: &Access,
    found: &Resolved,
    keys: Option<&[String]>,
) -> Result<Vec<u8>, Problem> {
    if let Some((url, access)) = in_registry(spec, access) {
        if let Some(keys) = keys {
            oci::verify(&url, &access, &found.id, keys).await?;
        }
        let pulling = pull_from_registry(&url, &access, &found.id);
        return within(PULL_TIME, format!("pulling from {url}"), pulling).await;
    }
    if keys.is_some() {
        return Err(Problem::new(
            Reason::SignatureInvalid,
            "only a chart in an oci:// repository can have a cosign signature; use one, or remove verify",
        ));
    }
    let exact = Helm {
        version: found.name.clone(),
        ..spec.clone()
    };
    let archive = download::chart(tools, &exact, access).await?;
    let changed = unavailable(format!(
        "the chart {} changed in its repository while it was being fetched; the next poll tries again",
        spec.chart
    ));
    let id = found.id.clone();
    blocking(move || {
        let is_the_same = id == format!("sha256:{}", Digest::of(&archive));
        is_the_same.then_some(archive).ok_or(changed)
    })
    .await
}

fn wanted(spec: &Helm) -> &str {
    spec.version.as_deref().unwrap_or("*")
}

/// Returns the chart's own repository, if it is in an OCI registry.
fn in_registry(spec: &Helm, access: &Access) -> Option<(String, Access)> {
    let repo = spec.repo.as_ref().filter(|it| it.starts_with("oci://"))?;
    let access = Access {
        plain_http: spec.plain_http || access.plain_http,
        ..access.clone()
    };
    Some((
        format!("{}/{}", repo.trim_end_matches('/'), spec.chart),
        access,
    ))
}

async fn resolve_in_registry(url: &str, access: &Access, spec: &Helm) -> Result<Resolved, Problem> {
    let (mut repository, wanted) = (Repository::open(url, access).await?, wanted(spec));
    let Some(digest) = &spec.digest else {
        let version = match range::is_exact(wanted) {
            true => wanted.to_owned(),
            false => repository.highest_tag(wanted).await?,
        };
        return Ok(Resolved {
            id: repository.digest_of(&version).await?,
            name: Some(version),
        });
    };
    let config = repository.manifest(digest).await?.config;
    let config = config.ok_or_else(|| not_a_chart(url, digest))?;
    let config = serde_json::from_slice(&repository.blob(&config, CONFIG_BYTES).await?);
    let Config { version } = config.map_err(|_| not_a_chart(url, digest))?;
    if !range::is_exact(&version) {
        return Err(not_a_chart(url, digest));
    }
    if spec.version.is_some() && range::highest(wanted, [version.as_str()])?.is_none() {
        return Err(invalid(format!(
            "{url}@{digest} has the version {version}, not {wanted}; correct the version or the digest"
        )));
    }
    Ok(Resolved {
        id: digest.clone(),
        name: Some(version),
    })
}

async fn pull_from_registry(url: &str, access: &Access, digest: &str) -> Result<Vec<u8>, Problem> {
    let mut repository = Repository::open(url, access).await?;
    let manifest = repository.manifest(digest).await?;
    let layer = manifest
        .layers()
        .iter()
        .find(|it| it.media_type == HELM_CHART);
    let layer = layer.ok_or_else(|| not_a_chart(url, digest))?;
    repository.blob(layer, ARCHIVE_BYTES).await
}

fn not_a_chart(url: &str, digest: &str) -> Problem {
    invalid(format!(
        "{url}@{digest} is not a Helm chart; push one with helm push, or use an oci source"
    ))
}
