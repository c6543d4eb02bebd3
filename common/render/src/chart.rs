//! Chart archives.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::Value;

use pennant_common::wildcard;

pub const ARCHIVE_BYTES: usize = 16 << 20;
/// Helm's own limit on an unpacked chart.
const UNPACKED_BYTES: u64 = 100 << 20;
const DEPTH: usize = 32;

/// Packs a chart's folder. Unlike `helm package` it records no times, so the same files give the
/// same digest, and deploying them again makes no new revision.
pub fn pack(dir: &Path) -> io::Result<Vec<u8>> {
    let ignore = std::fs::read_to_string(dir.join(".helmignore")).unwrap_or_default();
    let patterns = ignore
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', '!']));
    let patterns: Vec<&str> = patterns.chain([".git"]).collect();
    let mut files = Vec::new();
    gather(dir, Path::new(""), &patterns, &mut files)?;
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let mut room = UNPACKED_BYTES;
    for file in files {
        let source = std::fs::File::open(dir.join(&file))?;
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(source.metadata()?.len());
        room = room
            .checked_sub(header.size()?)
            .ok_or_else(|| io::Error::other("it is larger than 100 MiB"))?;
        archive.append_data(&mut header, Path::new("chart").join(file), source)?;
    }
    archive.into_inner()?.finish()
}

fn gather(root: &Path, dir: &Path, ignored: &[&str], files: &mut Vec<PathBuf>) -> io::Result<()> {
    if dir.components().count() > DEPTH {
        return Err(io::Error::other(format!(
            "{} nests more than {DEPTH} folders deep",
            dir.display()
        )));
    }
    let mut names = std::fs::read_dir(root.join(dir))?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    names.sort();
    for name in names {
        let path = dir.join(&name);
        let is_dir = root.join(&path).is_dir();
        let matches = |pattern: &&str| {
            let bare = pattern.trim_end_matches('/');
            let subject = if bare.contains('/') {
                path.to_string_lossy()
            } else {
                name.to_string_lossy()
            };
            (is_dir || bare == *pattern)
                && wildcard::matches(bare.trim_start_matches('/'), &subject)
        };
        match (ignored.iter().any(matches), is_dir) {
            (true, _) => {}
            (false, true) => gather(root, &path, ignored, files)?,
            (false, false) => files.push(path),
        }
    }
    Ok(())
}

/// Whether no values schema in the chart refers outside itself. Helm would follow such a reference,
/// to a file on the hub or to any address.
pub fn schemas_are_closed(archive: &[u8]) -> bool {
    fn check(archive: &[u8], depth: usize, room: &mut u64) -> io::Result<bool> {
        for entry in tar::Archive::new(GzDecoder::new(archive).take(UNPACKED_BYTES)).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.to_string_lossy().into_owned();
            let (schema, nested) = (path.ends_with("values.schema.json"), path.ends_with(".tgz"));
            if schema || nested {
                let mut bytes = Vec::new();
                *room -= (&mut entry).take(*room).read_to_end(&mut bytes)? as u64;
                let closed = match nested {
                    true => depth < 4 && check(&bytes, depth + 1, room)?,
                    false => is_closed(&serde_json::from_slice(&bytes)?),
                };
                if !closed {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
    check(archive, 0, &mut { UNPACKED_BYTES }).unwrap_or(false)
}

fn is_closed(schema: &Value) -> bool {
    const DIALECTS: [&str; 6] = [
        "schema",
        "draft-04/schema",
        "draft-06/schema",
        "draft-07/schema",
        "draft/2019-09/schema",
        "draft/2020-12/schema",
    ];
    match schema {
        Value::Array(items) => items.iter().all(is_closed),
        Value::Object(map) => {
            map.iter()
                .all(|(name, value)| match (name.as_str(), value.as_str()) {
                    ("$ref" | "$dynamicRef" | "$recursiveRef", Some(target)) => {
                        target.starts_with('#')
                    }
                    ("$schema", Some(url)) => {
                        ["http://json-schema.org/", "https://json-schema.org/"]
                            .iter()
                            .any(|site| {
                                url.strip_prefix(site).is_some_and(|path| {
                                    DIALECTS.contains(&path.trim_end_matches('#'))
                                })
                            })
                    }
                    _ => is_closed(value),
                })
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(files: &[(&str, &[u8])]) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            let path = dir.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        }
        pack(dir.path()).unwrap()
    }

    #[test]
    fn the_same_files_give_the_same_archive_and_ignored_ones_are_left_out() {
        let base: [(&str, &[u8]); 2] = [
            ("Chart.yaml", b"name: a"),
            (".helmignore", b"*.bak\nnotes/\n"),
        ];
        let more: [(&str, &[u8]); 3] = [
            ("templates/a.bak", b"1"),
            ("notes/a", b"1"),
            (".git/HEAD", b"1"),
        ];
        assert_eq!(chart(&base), chart(&[&base[..], &more[..]].concat()));
    }

    #[test]
    fn a_schema_that_refers_outside_is_found_in_subcharts_too() {
        let with = |schema: &str| chart(&[("values.schema.json", schema.as_bytes())]);
        assert!(schemas_are_closed(&with(
            r##"{"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/a"}"##
        )));
        let open = with(r#"{"properties": {"a": {"$ref": "file:///a.json"}}}"#);
        assert!(
            !schemas_are_closed(&open) && !schemas_are_closed(&chart(&[("charts/sub.tgz", &open)]))
        );
    }
}
