//! Holds a chart's files in memory, so that dependencies can be added without a write to the disk.

use std::{collections::BTreeMap, io, path::Path};

use pennant_api::Problem;
use pennant_manifest::files;
use pennant_render::chart::{self, ARCHIVE_BYTES, MAX_FILES, UNPACKED_BYTES};
use serde_json::Value;

use crate::step::invalid;

/// The files are keyed by their paths in the chart. Packed subcharts have become folders.
pub(crate) struct ChartFiles(BTreeMap<String, Vec<u8>>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct About {
    pub name: String,
    pub version: String,
}

impl ChartFiles {
    pub fn read(folder: &Path) -> Result<Self, Problem> {
        Self::unpack(&chart::pack(folder).map_err(unusable)?)
    }

    pub fn unpack(archive: &[u8]) -> Result<Self, Problem> {
        let mut files = BTreeMap::new();
        let mut keep = |path: &str, bytes| {
            files.insert(path.to_owned(), bytes);
            Ok(())
        };
        chart::for_each_file(archive, &mut keep).map_err(unusable)?;
        Ok(Self(files))
    }

    /// The same files always give the same bytes.
    pub fn pack(self) -> Result<Vec<u8>, Problem> {
        let archive = chart::pack_files(self.0.into_iter().map(Ok)).map_err(unusable)?;
        if archive.len() > ARCHIVE_BYTES {
            let size = ARCHIVE_BYTES >> 20;
            return Err(invalid(format!(
                "the chart packs to more than {size} MiB; list what it does not need in .helmignore"
            )));
        }
        Ok(archive)
    }

    pub fn about(&self) -> Result<About, Problem> {
        self.about_in("")
    }

    /// Returns null if the chart has no such file.
    pub fn yaml(&self, path: &str) -> Result<Value, Problem> {
        let parse = |bytes: &Vec<u8>| files::values(path, bytes).map_err(invalid);
        self.0.get(path).map_or(Ok(Value::Null), parse)
    }

    /// Returns each direct subchart with its folder, which ends with a slash.
    pub fn subcharts(&self) -> Result<Vec<(String, About)>, Problem> {
        let folders = self
            .0
            .keys()
            .filter_map(|path| path.strip_suffix("Chart.yaml"));
        let is_direct = |it: &&str| {
            it.starts_with("charts/") && it.ends_with('/') && it.matches('/').count() == 2
        };
        let described = |folder: &str| Ok((folder.to_owned(), self.about_in(folder)?));
        folders.filter(is_direct).map(described).collect()
    }

    pub fn remove_folder(&mut self, folder: &str) {
        self.0.retain(|path, _| !path.starts_with(folder));
    }

    pub fn add_subchart(&mut self, subchart: Self) -> Result<(), Problem> {
        let About { name, version } = subchart.about()?;
        let folder = format!("charts/{name}-{version}/");
        self.remove_folder(&folder);
        let moved = subchart
            .0
            .into_iter()
            .map(|(path, bytes)| (format!("{folder}{path}"), bytes));
        self.0.extend(moved);
        if self.0.len() > MAX_FILES || self.bytes() > UNPACKED_BYTES {
            let size = UNPACKED_BYTES >> 20;
            return Err(invalid(format!(
                "the chart and its dependencies have more than {MAX_FILES} files or {size} MiB"
            )));
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|bytes| bytes.len() as u64).sum()
    }

    fn about_in(&self, folder: &str) -> Result<About, Problem> {
        let path = format!("{folder}Chart.yaml");
        let yaml = self.yaml(&path)?;
        let [name, version] = ["name", "version"].map(|field| scalar(&yaml[field]));
        match is_name(&name) && is_name(&version) {
            true => Ok(About { name, version }),
            false => Err(invalid(format!(
                "the chart needs a {path} with a valid name and version"
            ))),
        }
    }
}

/// Helm reads a number as text, as in `version: 1.2`. Anything else gives an empty text.
pub(crate) fn scalar(value: &Value) -> String {
    match value {
        Value::Number(number) => number.to_string(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

/// Returns whether a chart's name or version can be part of a folder's name.
pub(crate) fn is_name(text: &str) -> bool {
    text.len() <= 250
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
}

fn unusable(error: io::Error) -> Problem {
    let advice = match error.kind() {
        io::ErrorKind::NotFound => {
            ", or to something outside the source, a submodule or a file in Git LFS; put the files themselves there, or list it in .helmignore"
        }
        _ => "",
    };
    invalid(format!("cannot use the chart: {error}{advice}"))
}
