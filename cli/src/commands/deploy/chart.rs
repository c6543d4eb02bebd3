//! Reads `--chart`, `--version` and the flags for values.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pennant_api::addon::{AddonTemplate, Helm, Source};
use pennant_manifest::files;
use pennant_render::{chart, layers::overlay};
use serde_json::{Map, Value};

use super::{
    args::DeployArgs,
    set::{self, Assignment, ValueMode},
};
use crate::input;

pub struct Chart {
    pub helm: Helm,
    /// A local chart, which has yet to be stored.
    pub archive: Option<Vec<u8>>,
    /// The merged `--values` files. `None` keeps the Addon's values.
    files: Option<Map<String, Value>>,
    assignments: Vec<Assignment>,
}

impl Chart {
    pub fn read(reference: &str, args: &DeployArgs) -> Result<Self> {
        let mut helm = Helm {
            version: args.version.clone(),
            ..Helm::default()
        };
        let mut archive = None;
        match reference
            .split_once("://")
            .map(|(_, rest)| rest.trim_end_matches('/').rsplit_once('/'))
        {
            Some(Some((_, name))) if !name.ends_with(".tgz") => {
                let (name, digest) = name
                    .split_once('@')
                    .map_or((name, None), |(name, it)| (name, Some(it)));
                ensure!(
                    args.version.is_some() || digest.is_some(),
                    "a chart from a repository needs --version, so that every cluster gets the same one"
                );
                helm.digest = digest.map(str::to_owned);
                helm.repo = reference
                    .trim_end_matches('/')
                    .rsplit_once('/')
                    .map(|(repo, _)| repo.to_owned());
                name.clone_into(&mut helm.chart);
            }
            Some(_) => bail!(
                "--chart is the repository's address and then the chart's name, as in https://charts.example.com/NAME"
            ),
            None => {
                ensure!(
                    args.version.is_none(),
                    "--version is for a chart from a repository; a local one has its own"
                );
                archive = Some(local(Path::new(reference))?);
            }
        }
        let mut merged = Map::new();
        for file in &args.values {
            let values = files::values(&file.display().to_string(), &input::read_bytes(file)?)?;
            values
                .as_object()
                .iter()
                .for_each(|layer| overlay(&mut merged, layer));
        }
        // Helm applies these flags in this order, whatever their order on the command line.
        let mut assignments = Vec::new();
        for (flag, texts, mode) in [
            ("--set", &args.set, ValueMode::Typed),
            ("--set-string", &args.set_string, ValueMode::Text),
            ("--set-file", &args.set_file, ValueMode::File(read_text)),
        ] {
            for (n, text) in texts.iter().enumerate() {
                assignments.extend(
                    set::parse(text, mode).with_context(|| format!("{flag} number {}", n + 1))?,
                );
            }
        }
        Ok(Self {
            helm,
            archive,
            files: (!args.values.is_empty()).then_some(merged),
            assignments,
        })
    }

    /// Keeps the release name, the CRD policy and, for the same repository, the credentials.
    pub fn apply(&self, template: &mut AddonTemplate) {
        let source = template.source.take().unwrap_or_default();
        let fetched = source
            .git
            .map(|it| it.options)
            .or(source.oci.map(|it| it.options));
        let before = source.helm.unwrap_or_default();
        let (release_name, crds) = fetched.map_or((before.release_name, before.crds), |it| {
            (it.release_name, it.crds)
        });
        let mut helm = Helm {
            release_name,
            crds,
            ..self.helm.clone()
        };
        if helm.repo == before.repo {
            (helm.secret_ref, helm.plain_http) = (before.secret_ref, before.plain_http);
            helm.ca_secret_ref = before.ca_secret_ref;
            (helm.verify, helm.interval) = (before.verify, before.interval);
        }
        template.source = Some(Source {
            helm: Some(helm),
            ..Source::default()
        });
        if let Some(files) = &self.files {
            template.values.clone_from(files);
        }
        self.assignments
            .iter()
            .for_each(|it| it.apply(&mut template.values));
    }
}

fn local(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    ensure!(
        path.exists(),
        "there is no chart at {shown}; for one from a repository, give its whole address, as in https://charts.example.com/NAME"
    );
    let archive = if path.is_dir() {
        ensure!(
            path.join("Chart.yaml").is_file(),
            "{shown} has no Chart.yaml"
        );
        chart::pack(path).with_context(|| format!("cannot pack {shown}"))?
    } else {
        input::read_bytes(path)?
    };
    ensure!(
        archive.starts_with(&[0x1f, 0x8b]),
        "{shown} is neither a chart's folder nor its archive"
    );
    ensure!(
        archive.len() <= chart::ARCHIVE_BYTES,
        "{shown} packs to more than {} MiB",
        chart::ARCHIVE_BYTES >> 20
    );
    Ok(archive)
}

fn read_text(path: &str) -> Result<String> {
    let bytes = input::read_bytes(Path::new(path))?;
    String::from_utf8(bytes)
        .ok()
        .with_context(|| format!("{path} is not UTF-8 text"))
}
