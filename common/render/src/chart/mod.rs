//! Checks a chart's archive against the limits, and makes it safe to hand to Helm.
//!
//! The archive is written anew from what was checked, so Helm cannot read it in another way. Packed
//! subcharts become folders, so that none has to be held in memory.

mod folder;
mod ignore;
mod randomness;
mod schema;

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use pennant_api::version::ChartVersion;
use pennant_manifest::files;
use serde_json::Value;

pub use self::folder::{pack, pack_files};
use crate::{capabilities, placeholder::Vocabulary};

pub const ARCHIVE_BYTES: usize = 16 << 20;
/// These two limits are Helm's own. Here the first counts for all the subcharts together.
pub const UNPACKED_BYTES: u64 = 100 << 20;
const FILE_BYTES: u64 = 5 << 20;
pub const MAX_FILES: usize = 20_000;
/// This limits the nesting of folders, including those of subcharts.
pub(crate) const MAX_DEPTH: usize = 32;
const PATH_BYTES: usize = 1_024;

pub(crate) struct Chart {
    archive: Vec<u8>,
    pub version: ChartVersion,
    /// These are the APIs that `crds/` defines, in the chart and in every subchart.
    pub own_apis: BTreeSet<String>,
    pub words: Vocabulary,
    /// A second run with the same inputs may give other output.
    pub may_be_random: bool,
    pub warnings: Vec<String>,
}

impl Chart {
    pub fn open(archive: &[u8]) -> io::Result<Self> {
        let mut checked = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let mut chart = Self {
            archive: Vec::new(),
            version: ChartVersion::default(),
            own_apis: BTreeSet::new(),
            words: Vocabulary::default(),
            may_be_random: false,
            warnings: Vec::new(),
        };
        for_each_file(archive, &mut |path, bytes| {
            append(&mut checked, path, &chart.add(path, bytes)?)
        })?;
        chart.archive = checked.into_inner()?.finish()?;
        Ok(chart)
    }

    /// Takes note of a file, and returns what Helm is to get in its place.
    fn add(&mut self, path: &str, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let own = in_own_chart(path);
        self.may_be_random =
            self.may_be_random || (own.starts_with("templates/") && randomness::is_in(&bytes));
        if path == "Chart.yaml" {
            let about = files::values(path, &bytes).unwrap_or_default();
            // An appVersion such as 1.5 is often written without quotes.
            let [name, version, app] =
                ["name", "version", "appVersion"].map(|it| match &about[it] {
                    Value::Number(number) => number.to_string(),
                    other => other.as_str().unwrap_or_default().to_owned(),
                });
            self.version = ChartVersion::new(&name, &version, &app);
        }
        if own.starts_with("crds/") {
            // Helm says what is wrong with such a file, if it is used at all.
            drop(files::for_each(path, &bytes, |it| {
                self.own_apis.extend(capabilities::defined_by(&it.object))
            }));
        } else if own.starts_with("templates/")
            || ["Chart.yaml", "values.yaml", "values.schema.json"].contains(&own)
        {
            self.words.add_source(&String::from_utf8_lossy(&bytes));
        }
        if own == "values.schema.json" {
            let local = schema::localize(&bytes)
                .map_err(|why| io::Error::other(format!("{path} {why}")))?;
            self.warnings.extend(local.warning(path));
            bytes = local.json.into_bytes();
        }
        Ok(bytes)
    }

    /// Returns the chart's name and version.
    pub fn title(&self) -> String {
        format!("{} {}", self.version.name, self.version.version)
    }

    pub fn size(&self) -> usize {
        self.archive.len()
    }

    /// Returns the archive with one more file. Two gzip streams in a row read as one.
    pub fn with_file(&self, path: &str, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut entry = tar::Builder::new(Vec::new());
        append(&mut entry, path, bytes)?;
        let mut first = GzEncoder::new(Vec::new(), Compression::fast());
        first.write_all(entry.get_ref())?;
        Ok([&first.finish()?[..], &self.archive].concat())
    }
}

fn append(archive: &mut tar::Builder<impl Write>, path: &str, bytes: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(bytes.len() as u64);
    archive.append_data(&mut header, format!("chart/{path}"), bytes)
}

/// Returns the path relative to the innermost chart or subchart that contains it.
pub(crate) fn in_own_chart(path: &str) -> &str {
    let below = path
        .strip_prefix("charts/")
        .and_then(|it| it.split_once('/'));
    below.map_or(path, |(_, rest)| in_own_chart(rest))
}

fn too_large() -> io::Error {
    io::Error::other(format!(
        "it unpacks to more than {} MiB",
        UNPACKED_BYTES >> 20
    ))
}

/// Reads one file of a chart, up to Helm's limit.
fn read_file(path: &str, file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES {
        let limit = FILE_BYTES >> 20;
        return Err(io::Error::other(format!(
            "{path} is larger than {limit} MiB, the most that Helm takes"
        )));
    }
    Ok(bytes)
}

/// A visitor is called with each file's path in the chart, and its content.
type Visit<'a> = &'a mut dyn FnMut(&str, Vec<u8>) -> io::Result<()>;

/// Reads an archive within the limits. The files of packed subcharts are visited too.
pub fn for_each_file(mut archive: &[u8], visit: Visit<'_>) -> io::Result<()> {
    let mut reader = Reader {
        visit,
        room: UNPACKED_BYTES,
        files: 0,
    };
    reader.unpack(&mut archive, "")
}

struct Reader<'a> {
    visit: Visit<'a>,
    room: u64,
    files: usize,
}

impl Reader<'_> {
    /// The files go into `folder`, which is empty or is a subchart's folder with a slash at the
    /// end.
    fn unpack(&mut self, packed: &mut dyn Read, folder: &str) -> io::Result<()> {
        let granted = self.room;
        let mut archive = tar::Archive::new(MultiGzDecoder::new(packed).take(granted));
        let outcome = self.entries(&mut archive, folder);
        match archive.into_inner().limit() {
            0 => Err(too_large()),
            _ => outcome,
        }
    }

    fn entries(&mut self, archive: &mut tar::Archive<impl Read>, folder: &str) -> io::Result<()> {
        let mut charged = 0;
        for entry in archive.entries()? {
            let mut entry = entry?;
            let end = entry.raw_file_position().saturating_add(entry.size());
            self.room = self
                .room
                .checked_sub(end.saturating_sub(charged))
                .ok_or_else(too_large)?;
            (charged, self.files) = (end, self.files + 1);
            if self.files > MAX_FILES {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_FILES} files"
                )));
            }
            let kind = entry.header().entry_type();
            if kind.is_dir() || kind.is_pax_global_extensions() {
                continue;
            }
            let path = relocate(&entry.path_bytes(), folder)?;
            match path
                .strip_suffix(".tgz")
                .filter(|_| in_own_chart(&path).starts_with("charts/"))
            {
                Some(subchart) => self.unpack(&mut entry, &format!("{subchart}.unpacked/"))?,
                None => (self.visit)(&path, read_file(&path, entry)?)?,
            }
        }
        Ok(())
    }
}

/// Returns the path of an archive's entry, with `folder` in the place of its first segment.
fn relocate(name: &[u8], folder: &str) -> io::Result<String> {
    if name.len() > PATH_BYTES {
        return Err(io::Error::other(format!(
            "it has a path of more than {PATH_BYTES} bytes"
        )));
    }
    let name = String::from_utf8_lossy(name);
    let segments: Vec<&str> = name
        .split(['/', '\\'])
        .skip(1)
        .filter(|it| !["", "."].contains(it))
        .collect();
    if segments.is_empty() || segments.contains(&"..") || name.contains(char::is_control) {
        return Err(io::Error::other(format!(
            "it has a file with the unusable path {name:?}"
        )));
    }
    let path = format!("{folder}{}", segments.join("/"));
    match path.matches('/').count() > MAX_DEPTH {
        true => Err(io::Error::other(format!(
            "its folders and subcharts nest more than {MAX_DEPTH} deep"
        ))),
        false => Ok(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, bytes) in files {
            append(&mut archive, path, bytes).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    fn refusal(archive: &[u8]) -> String {
        Chart::open(archive).err().unwrap().to_string()
    }

    #[test]
    fn a_packed_subchart_is_read_too() {
        let crd = b"{apiVersion: a/v1, kind: C, metadata: {name: c}, spec: {group: g, names: {kind: K}, versions: [{name: v1, served: true}]}}";
        let sub = archive(&[
            ("crds/a.yaml", crd),
            ("values.schema.json", br#"{"$ref": "file:///a.json"}"#),
        ]);
        let chart = Chart::open(&archive(&[
            ("Chart.yaml", b"{name: a, version: 1.0.0}"),
            ("charts/sub.tgz", &sub),
        ]))
        .unwrap();
        assert_eq!(
            (chart.title().as_str(), Vec::from_iter(chart.own_apis)),
            ("a 1.0.0", vec!["g/v1".into(), "g/v1/K".into()])
        );
        assert!(chart.warnings[0].contains("file:///a.json"));
        let mut unpacked = Vec::new();
        MultiGzDecoder::new(&chart.archive[..])
            .read_to_end(&mut unpacked)
            .unwrap();
        let unpacked = String::from_utf8_lossy(&unpacked);
        assert!(
            unpacked.contains("chart/charts/sub.unpacked/values.schema.json")
                && !unpacked.contains("file:")
        );
    }

    #[test]
    fn limits_count_for_all_the_subcharts_together() {
        let zeros = vec![0; FILE_BYTES as usize + 1];
        assert!(refusal(&archive(&[("a", &zeros)])).contains("a is larger than 5 MiB"));
        let sub = archive(&[("a", &zeros[1..])]);
        assert!(refusal(&archive(&[("charts/a.tgz", &sub[..]); 21])).contains("more than 100 MiB"));
        let deep = (0..20).fold(archive(&[("a", b"")]), |inner, _| {
            archive(&[("charts/a.tgz", &inner)])
        });
        assert!(refusal(&deep).contains("nest more than 32 deep"));
        let many = archive(&[("a", &b""[..]); 200]);
        assert!(refusal(&archive(&[("charts/a.tgz", &many[..]); 101])).contains("20000 files"));
        assert!(refusal(&archive(&[(r"a\..\values.schema.json", b"")])).contains("unusable path"));
    }
}
