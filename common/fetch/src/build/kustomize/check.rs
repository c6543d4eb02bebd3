//! Follows every path that a kustomization names, before kustomize runs, and refuses those that
//! leave the checkout.

use std::collections::HashSet;

use pennant_api::Problem;
use pennant_manifest::files;

use super::references::{self, Role};
use crate::{build::location::Location, step::invalid};

pub const MARKERS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const FILE_BYTES: usize = 4 << 20;
/// These limit what all the kustomizations and plugins' configurations hold together.
const TEXT_BYTES: usize = 32 << 20;
const MAX_PATHS: usize = 20_000;

#[derive(Default)]
struct Walk {
    /// Each folder has the role that its kustomization's output plays.
    pending: Vec<(Location, Role)>,
    paths: usize,
    bytes: usize,
}

/// This blocks.
pub fn check(top: &Location) -> Result<(), Problem> {
    let (mut walk, mut seen) = (Walk::default(), HashSet::new());
    walk.pending.push((top.clone(), Role::Resource));
    while let Some((folder, role)) = walk.pending.pop() {
        if seen.insert((folder.clone(), role)) {
            walk.kustomization(&folder, role)
                .map_err(|it| folder.blame(it))?;
        }
    }
    Ok(())
}

impl Walk {
    fn kustomization(&mut self, folder: &Location, output: Role) -> Result<(), Problem> {
        for name in MARKERS.into_iter().filter(|name| folder.has(name)) {
            let text = self.read(&folder.join(name)?)?;
            let kustomization = files::values(name, &text).map_err(invalid)?;
            if references::uses_helm(&kustomization) {
                return Err(invalid(
                    "a kustomization cannot use helmCharts here; give the chart an Addon of its own",
                ));
            }
            // A patch could put a URL into a configuration after it has been checked.
            if output == Role::Plugin && !references::only_lists(&kustomization) {
                return Err(invalid(
                    "a kustomization of transformers or generators may only list resources; remove its other fields",
                ));
            }
            for (entry, role) in references::of_kustomization(&kustomization) {
                let role = if role == Role::Resource { output } else { role };
                self.entry(folder, entry, role)?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, folder: &Location, entry: &str, role: Role) -> Result<(), Problem> {
        self.admit(entry)?;
        let found = folder.join(entry);
        if role != Role::Resource && references::is_inline(entry) {
            if role == Role::Plugin {
                self.plugins("an inline configuration", entry.as_bytes())?;
            }
            // kustomize takes what it cannot parse as a path, and lets a folder be anywhere.
            if found.is_err() && (role == Role::File || folder.keeps_inside(entry)) {
                return Ok(());
            }
        }
        let at = found?;
        match role {
            Role::Resource | Role::Plugin if at.is_folder() => self.pending.push((at, role)),
            Role::Plugin => {
                let text = self.read(&at)?;
                self.plugins(&at.to_string(), &text)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// kustomize itself keeps these files below the folder of the kustomization that uses them.
    fn plugins(&mut self, file: &str, text: &[u8]) -> Result<(), Problem> {
        let mut outcome = Ok(());
        let check = |document: files::Document| {
            if outcome.is_ok() {
                let mut entries = references::of_plugin(&document.object).into_iter();
                outcome = entries.try_for_each(|entry| self.admit(entry));
            }
        };
        files::for_each(file, text, check).map_err(invalid)?;
        outcome
    }

    fn admit(&mut self, entry: &str) -> Result<(), Problem> {
        self.paths += 1;
        if self.paths > MAX_PATHS {
            return Err(invalid(format!(
                "the kustomizations name more than {MAX_PATHS} paths"
            )));
        }
        if references::is_remote(entry) {
            // A URL can have a token in its login or its query.
            let shown = entry.rsplit('@').next().and_then(|it| it.split('?').next());
            return Err(invalid(format!(
                "{:?} is remote, and a kustomization is built without the network; copy those files into the source",
                shown.unwrap_or_default()
            )));
        }
        Ok(())
    }

    fn read(&mut self, file: &Location) -> Result<Vec<u8>, Problem> {
        let text = file.read(FILE_BYTES)?;
        self.bytes += text.len();
        if self.bytes > TEXT_BYTES {
            return Err(invalid(format!(
                "the kustomizations have more than {} MiB",
                TEXT_BYTES >> 20
            )));
        }
        Ok(text)
    }
}
