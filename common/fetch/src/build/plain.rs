//! Reads plain manifests from a file, or from a folder and those below it.

use std::{collections::HashSet, path::Path};

use pennant_api::{Problem, limits};
use pennant_render::pack::Manifest;

use super::{chart, kustomize, location::Location, objects::Objects};
use crate::{checkout, step::invalid};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// This limits the text of all the files together.
const TEXT_BYTES: usize = 128 << 20;

pub fn read(top: &Location) -> Result<Vec<Manifest>, Problem> {
    let (mut objects, mut bytes) = (Objects::default(), 0);
    // Links can lead to a file or a folder several times, or in a circle.
    let (mut pending, mut seen) = (vec![top.clone()], HashSet::new());
    while let Some(at) = pending.pop() {
        if !seen.insert(at.clone()) {
            continue;
        }
        if at.is_folder() {
            pending.extend(entries(&at)?.into_iter().rev());
            continue;
        }
        let text = at.read(limits::BUNDLE_BYTES)?;
        bytes += text.len();
        if bytes > TEXT_BYTES {
            let size = TEXT_BYTES >> 20;
            return Err(invalid(format!(
                "{top} has more than {size} MiB of manifests; split it"
            )));
        }
        objects.read(&at.to_string(), &text)?;
    }
    objects.finish(top)
}

/// Returns the folders and manifest files in a folder, in name order.
fn entries(folder: &Location) -> Result<Vec<Location>, Problem> {
    let mut entries = Vec::new();
    // Hidden files, such as those in .github, are YAML for other programs.
    for name in folder.names()?.iter().filter(|it| !it.starts_with('.')) {
        // Their files are templates and patches, which must not be applied as they are.
        if name == chart::MARKER || kustomize::MARKERS.contains(&name.as_str()) {
            return Err(invalid(format!(
                "{folder} has a {name}, so it cannot be read as plain manifests; set the path to that folder, or move it"
            )));
        }
        if is_wanted(&folder.on_disk().join(name)) {
            entries.push(folder.join(name)?);
        }
    }
    Ok(entries)
}

fn is_wanted(path: &Path) -> bool {
    let is_submodule = || checkout::left_out(path).is_some_and(|it| it.contains("submodule"));
    match path.extension() {
        _ if path.is_dir() => true,
        Some(extension) if EXTENSIONS.iter().any(|it| extension == *it) => true,
        _ if path.exists() => false,
        // A dangling link without an extension may stand for a folder of manifests.
        extension => extension.is_none() || is_submodule(),
    }
}
