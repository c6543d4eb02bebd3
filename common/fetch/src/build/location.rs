//! Names the files and folders of a checkout, and refuses every path that leaves it.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use pennant_api::Problem;

use crate::{checkout, step::invalid};

/// This is a file or a folder that exists, with its links resolved. Its methods block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    root: PathBuf,
    relative: PathBuf,
}

impl Location {
    pub fn top(root: &Path) -> Result<Self, Problem> {
        Ok(Self {
            root: root.canonicalize().map_err(|it| checkout::no_room(&it))?,
            relative: PathBuf::new(),
        })
    }

    /// As in kustomize and Helm, a `..` is applied before any link is followed.
    pub fn join(&self, path: &str) -> Result<Self, Problem> {
        let outside = || {
            invalid(format!(
                "the path {path:?} leads outside the source; give a relative path inside it"
            ))
        };
        let named = clean(&self.relative, Path::new(path)).ok_or_else(outside)?;
        let on_disk = self.root.join(&named);
        let resolved = on_disk.canonicalize().map_err(|_| {
            invalid(match checkout::left_out(&on_disk) {
                Some(what) => format!(
                    "cannot read {named:?}, because of {what}; put the files themselves there"
                ),
                None if on_disk.is_symlink() => {
                    format!("{named:?} is a link to nothing; mend it or remove it")
                }
                None => format!("the source has no {named:?}; correct the path, or add the files"),
            })
        })?;
        let relative = resolved.strip_prefix(&self.root).map_err(|_| outside())?;
        Ok(Self {
            root: self.root.clone(),
            relative: relative.to_owned(),
        })
    }

    /// Returns whether a path, which need not exist, stays inside the checkout.
    pub fn keeps_inside(&self, path: &str) -> bool {
        clean(&self.relative, Path::new(path)).is_some()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn on_disk(&self) -> PathBuf {
        self.root.join(&self.relative)
    }

    pub fn name(&self) -> String {
        let name = self.relative.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    pub fn is_folder(&self) -> bool {
        self.on_disk().is_dir()
    }

    /// A dangling link counts, so that it fails the build and does not change its kind.
    pub fn has(&self, name: &str) -> bool {
        self.on_disk().join(name).symlink_metadata().is_ok()
    }

    /// Returns the names in a folder, in order.
    pub fn names(&self) -> Result<Vec<String>, Problem> {
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = fs::read_dir(self.on_disk()).and_then(|entries| entries.map(name).collect());
        let mut names: Vec<String> = names.map_err(|error| self.unreadable(&error))?;
        names.sort();
        Ok(names)
    }

    pub fn read(&self, limit: usize) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        File::open(self.on_disk())
            .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| self.unreadable(&error))?;
        if bytes.len() > limit {
            return Err(invalid(format!(
                "{self} is larger than {} MiB",
                limit >> 20
            )));
        }
        Ok(bytes)
    }

    /// Says that a problem arose here.
    pub fn blame(&self, problem: Problem) -> Problem {
        crate::step::problem(problem.reason, format!("in {self}: {}", problem.message))
    }

    fn unreadable(&self, error: &io::Error) -> Problem {
        invalid(format!("cannot read {self}: {error}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.relative.as_os_str().is_empty() {
            true => f.write_str("the top folder"),
            false => self.relative.display().fmt(f),
        }
    }
}

/// Returns `None` if the path is absolute, or climbs above the top at any point.
fn clean(base: &Path, path: &Path) -> Option<PathBuf> {
    let mut cleaned = base.to_owned();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if cleaned.pop() => {}
            Component::Normal(name) => cleaned.push(name),
            _ => return None,
        }
    }
    Some(cleaned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_never_climbs_above_the_top() {
        for (path, expected) in [
            ("", Some("a")),
            ("./b/", Some("a/b")),
            ("../b", Some("b")),
            ("..", Some("")),
            ("../../a", None),
            ("/a", None),
        ] {
            let cleaned = clean(Path::new("a"), Path::new(path));
            assert_eq!(cleaned, expected.map(PathBuf::from), "{path}");
        }
    }
}
