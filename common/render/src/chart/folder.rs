//! Packs a chart's folder.

use std::{fs, io, path::Path};

use flate2::{Compression, write::GzEncoder};

use super::{
    MAX_DEPTH, MAX_FILES, UNPACKED_BYTES, append, ignore::Rules, in_own_chart, read_file, too_large,
};

/// Each line is matched against each path.
const MAX_IGNORE_LINES: usize = 2_000;

/// Packs the files that `helm package` would. Unlike Helm, it records no times, so the same files
/// give the same digest, and deploying them again makes no new revision.
pub fn pack(root: &Path) -> io::Result<Vec<u8>> {
    let rules = match fs::File::open(root.join(".helmignore")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => read_file(".helmignore", other?)?,
    };
    if rules.split(|byte| *byte == b'\n').count() > MAX_IGNORE_LINES {
        return Err(io::Error::other(format!(
            ".helmignore has more than {MAX_IGNORE_LINES} lines"
        )));
    }
    let rules = Rules::parse(&String::from_utf8_lossy(&rules)).map_err(io::Error::other)?;
    let mut paths = Vec::new();
    list_files(root, "", &rules, &mut paths, &mut 0)?;
    pack_files(paths.into_iter().map(|path| {
        let bytes = read_file(&path, fs::File::open(root.join(&path))?)?;
        Ok((path, bytes))
    }))
}

/// Packs files, each given as its path in the chart and its content.
pub fn pack_files(
    files: impl Iterator<Item = io::Result<(String, Vec<u8>)>>,
) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let mut room = UNPACKED_BYTES;
    for file in files {
        let (path, bytes) = file?;
        room = room.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
        append(&mut archive, &path, &bytes)?;
    }
    archive.into_inner()?.finish()
}

/// `folder` is empty, or ends with a slash.
fn list_files(
    root: &Path,
    folder: &str,
    rules: &Rules,
    paths: &mut Vec<String>,
    seen: &mut usize,
) -> io::Result<()> {
    if folder.matches('/').count() > MAX_DEPTH {
        return Err(io::Error::other(format!(
            "{folder} nests more than {MAX_DEPTH} folders deep"
        )));
    }
    let names = fs::read_dir(root.join(folder))?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    // Links to folders can make a small tree endlessly wide.
    *seen += names.len();
    if *seen > 2 * MAX_FILES {
        return Err(io::Error::other(format!(
            "it has more than {} files and folders",
            2 * MAX_FILES
        )));
    }
    for name in names {
        let path = format!("{folder}{}", name.to_string_lossy());
        let on_disk = root.join(&path);
        let is_set_aside = ["charts/_", "charts/."]
            .iter()
            .any(|it| in_own_chart(&path).starts_with(it));
        if is_set_aside || rules.ignores(&path, on_disk.is_dir()) {
            continue;
        }
        if on_disk.is_dir() {
            list_files(root, &format!("{path}/"), rules, paths, seen)?;
        } else if on_disk.is_file() {
            paths.push(path);
        } else if !on_disk.exists() {
            let message = format!("{path} is a link to nothing");
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        } else {
            return Err(io::Error::other(format!(
                "{path} is neither a file nor a folder"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(files: &[(&str, &str)]) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        pack(dir.path()).unwrap()
    }

    #[test]
    fn the_same_files_give_the_same_archive_and_ignored_ones_are_left_out() {
        let base = [
            ("Chart.yaml", "name: a"),
            (".helmignore", "*.bak\nnotes/\n/*.tgz"),
        ];
        let ignored = [
            ("templates/a.bak", ""),
            ("notes/a", ""),
            ("a.tgz", ""),
            ("charts/_off/a", ""),
        ];
        assert_eq!(packed(&base), packed(&[&base[..], &ignored].concat()));
        assert_ne!(
            packed(&base),
            packed(&[&base[..], &[("charts/sub.tgz", "")]].concat())
        );
    }
}
