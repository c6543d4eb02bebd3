//! The files of one commit or artifact, in a temporary folder that no path or link can leave.
//!
//! What a checkout cannot hold, such as a link to the outside or a submodule, becomes a dangling
//! link. It harms nothing until it is read, and then [`left_out`] says what it was.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use pennant_api::{Problem, Reason, text};
use tempfile::TempDir;
use tokio::runtime::Handle;

/// This counts files, folders and links.
pub(crate) const MAX_ENTRIES: usize = 300_000;
pub(crate) const MAX_BYTES: u64 = 2 << 30;
const MAX_LINKS: usize = 50_000;
/// This limits all paths and link targets together, since they are kept in memory.
const MAX_NAME_BYTES: usize = 64 << 20;
const MAX_PATH_BYTES: usize = 1_024;
const MAX_DEPTH: usize = 100;
/// This limits the path components that are followed for one link, and so ends a loop.
const MAX_LINK_STEPS: usize = 256;
/// No checkout has this folder, so a link into it always dangles.
const GIT_FOLDER: &str = ".git";
const OUTSIDE: &str = "a link that leads outside the source";
const LOOP: &str = "a link that leads in a circle";

/// Dropping it deletes the files. No link in it leads outside it.
#[derive(Debug)]
pub struct Checkout {
    root: PathBuf,
    folder: Option<TempDir>,
}

impl Checkout {
    pub fn root(&self) -> &Path {
        &self.root
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        // Deleting a large repository takes seconds, which would block the runtime.
        if let (Some(folder), Ok(runtime)) = (self.folder.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(folder));
        }
    }
}

/// If `path` or a folder above it stands for something that the checkout left out, says what that
/// was, such as "a link that leads outside the source".
pub fn left_out(path: &Path) -> Option<String> {
    path.ancestors().find_map(|path| {
        let target = fs::read_link(path).ok()?;
        let what = target.strip_prefix(GIT_FOLDER).ok()?;
        Some(what.to_string_lossy().into_owned())
    })
}

enum Link {
    To(PathBuf),
    LeftOut(&'static str),
}

/// Fills a [`Checkout`]. Its methods block. Folders are made as needed, and whatever is in a folder
/// named `.git` is skipped.
pub(crate) struct Writer {
    folder: TempDir,
    folders: HashSet<PathBuf>,
    /// Links are made last, so that nothing is ever written through one.
    links: HashMap<PathBuf, Link>,
    entries_left: usize,
    links_left: usize,
    name_bytes_left: usize,
    bytes_left: u64,
}

impl Writer {
    pub(crate) fn create() -> Result<Self, Problem> {
        Ok(Self {
            folder: temporary_folder()?,
            folders: HashSet::new(),
            links: HashMap::new(),
            entries_left: MAX_ENTRIES,
            links_left: MAX_LINKS,
            name_bytes_left: MAX_NAME_BYTES,
            bytes_left: MAX_BYTES,
        })
    }

    pub(crate) fn add_folder(&mut self, path: impl AsRef<Path>) -> Result<(), Problem> {
        self.count_entry(path.as_ref())?;
        match clean(path.as_ref())? {
            Some(path) => self.make_folders(&path, 1),
            None => Ok(()),
        }
    }

    pub(crate) fn add_file(
        &mut self,
        path: impl AsRef<Path>,
        content: impl Read,
    ) -> Result<(), Problem> {
        let Some(path) = self.admit(path.as_ref())? else {
            return Ok(());
        };
        let written = File::create_new(self.folder.path().join(&path))
            .and_then(|mut file| io::copy(&mut content.take(self.bytes_left + 1), &mut file))
            .map_err(|error| not_written(&path, &error))?;
        self.count_bytes(written)
    }

    /// Adds a symbolic link, whose `target` is relative to the link's folder.
    pub(crate) fn add_link(
        &mut self,
        path: impl AsRef<Path>,
        target: impl AsRef<Path>,
    ) -> Result<(), Problem> {
        self.links_left = (self.links_left.checked_sub(1))
            .ok_or_else(|| too_large(&format!("{MAX_LINKS} links")))?;
        let target = target.as_ref();
        let link = if target.as_os_str().len() > MAX_PATH_BYTES {
            Link::LeftOut("a link whose target is too long")
        } else {
            self.count_name(target)?;
            Link::To(target.to_owned())
        };
        self.defer(path.as_ref(), link)
    }

    /// Marks the place of something that is not fetched. [`left_out`] returns `what`.
    pub(crate) fn add_left_out(
        &mut self,
        path: impl AsRef<Path>,
        what: &'static str,
    ) -> Result<(), Problem> {
        self.defer(path.as_ref(), Link::LeftOut(what))
    }

    pub(crate) fn finish(self) -> Result<Checkout, Problem> {
        let root = self.folder.path().to_owned();
        for path in self.links.keys() {
            let target = match follow(path, &self.links) {
                Ok(end) => relative(path, &end),
                Err(what) => Path::new(GIT_FOLDER).join(what),
            };
            symlink(target, root.join(path)).map_err(|error| not_written(path, &error))?;
        }
        Ok(Checkout {
            root,
            folder: Some(self.folder),
        })
    }

    fn defer(&mut self, path: &Path, link: Link) -> Result<(), Problem> {
        let Some(path) = self.admit(path)? else {
            return Ok(());
        };
        match self.links.insert(path.clone(), link) {
            Some(_) => Err(duplicate(&path)),
            None => Ok(()),
        }
    }

    /// Counts a file or a link, and makes its folder. Returns `None` if it is skipped.
    fn admit(&mut self, path: &Path) -> Result<Option<PathBuf>, Problem> {
        self.count_entry(path)?;
        let path = clean(path)?;
        if let Some(parent) = path.as_deref().and_then(Path::parent) {
            self.make_folders(parent, 0)?;
        }
        Ok(path)
    }

    /// Makes `path` and the folders above it. The caller has already counted `counted` of them.
    fn make_folders(&mut self, path: &Path, counted: usize) -> Result<(), Problem> {
        let missing: Vec<&Path> = (path.ancestors())
            .take_while(|folder| !folder.as_os_str().is_empty() && !self.folders.contains(*folder))
            .collect();
        for folder in missing.iter().skip(counted) {
            self.count_entry(folder)?;
        }
        for folder in missing.into_iter().rev() {
            fs::create_dir(self.folder.path().join(folder))
                .map_err(|error| not_written(folder, &error))?;
            self.folders.insert(folder.to_owned());
        }
        Ok(())
    }

    fn count_entry(&mut self, path: &Path) -> Result<(), Problem> {
        self.entries_left = (self.entries_left.checked_sub(1)).ok_or_else(too_many_entries)?;
        self.count_name(path)
    }

    fn count_name(&mut self, name: &Path) -> Result<(), Problem> {
        self.name_bytes_left = (self.name_bytes_left.checked_sub(name.as_os_str().len()))
            .ok_or_else(|| too_large(&format!("{} MiB of paths", MAX_NAME_BYTES >> 20)))?;
        Ok(())
    }

    fn count_bytes(&mut self, bytes: u64) -> Result<(), Problem> {
        self.bytes_left = (self.bytes_left.checked_sub(bytes))
            .ok_or_else(|| too_large(&format!("{} GiB of files", MAX_BYTES >> 30)))?;
        Ok(())
    }
}

pub(crate) fn temporary_folder() -> Result<TempDir, Problem> {
    TempDir::with_prefix("pennant-source-").map_err(|error| no_room(&error))
}

/// Returns the path without `.` components, or `None` if it is in a `.git` folder.
fn clean(path: &Path) -> Result<Option<PathBuf>, Problem> {
    if path.as_os_str().len() > MAX_PATH_BYTES || path.components().count() > MAX_DEPTH {
        let what = format!("is longer than {MAX_PATH_BYTES} bytes or {MAX_DEPTH} folders");
        return Err(invalid(path, &what));
    }
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) if name.eq_ignore_ascii_case(GIT_FOLDER) => return Ok(None),
            Component::Normal(name) => cleaned.push(name),
            _ => return Err(invalid(path, "leads outside the source")),
        }
    }
    Ok(Some(cleaned))
}

/// Follows `path` as the kernel would, and returns where it ends or why it can't be followed.
fn follow(path: &Path, links: &HashMap<PathBuf, Link>) -> Result<PathBuf, &'static str> {
    let mut end = PathBuf::new();
    let mut pending: Vec<Component> = path.components().rev().collect();
    for _ in 0..MAX_LINK_STEPS {
        match pending.pop() {
            None => return Ok(end),
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) if end.pop() => {}
            Some(Component::Normal(name)) if !name.eq_ignore_ascii_case(GIT_FOLDER) => {
                end.push(name);
                match links.get(&end) {
                    Some(Link::To(target)) => {
                        end.pop();
                        pending.extend(target.components().rev());
                    }
                    Some(Link::LeftOut(what)) => return Err(what),
                    None => {}
                }
            }
            Some(_) => return Err(OUTSIDE),
        }
    }
    Err(LOOP)
}

/// Returns the shortest target by which the link at `path` reaches `end`.
fn relative(path: &Path, end: &Path) -> PathBuf {
    let folder = path.parent().unwrap_or(path);
    let shared = folder.iter().zip(end).take_while(|(a, b)| a == b).count();
    let up = folder.iter().skip(shared).map(|_| Component::ParentDir);
    let target: PathBuf = up.chain(end.components().skip(shared)).collect();
    if target.as_os_str().is_empty() {
        return ".".into();
    }
    target
}

fn not_written(path: &Path, error: &io::Error) -> Problem {
    match error.kind() {
        ErrorKind::AlreadyExists => duplicate(path),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => no_room(error),
        _ => invalid(path, &format!("could not be unpacked: {error}")),
    }
}

pub(crate) fn no_room(error: &io::Error) -> Problem {
    let message = format!("the hub could not write to its temporary folder: {error}");
    Problem::clipped(Reason::SourceUnavailable, message)
}

fn duplicate(path: &Path) -> Problem {
    invalid(path, "is in the source twice")
}

fn invalid(path: &Path, what: &str) -> Problem {
    let path = text::clip(&path.to_string_lossy(), 200);
    let message = text::printable(&format!("the path {path:?} {what}"));
    Problem::clipped(Reason::InvalidSource, message)
}

pub(crate) fn too_many_entries() -> Problem {
    too_large(&format!("{MAX_ENTRIES} files and folders"))
}

fn too_large(limit: &str) -> Problem {
    let message = format!("the source has more than {limit}; move the manifests to a smaller one");
    Problem::new(Reason::InvalidSource, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes entries, of which `a -> b` is a link. A file holds its own path.
    fn write(entries: &[&str]) -> Result<Checkout, Problem> {
        let mut writer = Writer::create()?;
        for entry in entries {
            match entry.split_once(" -> ") {
                Some((path, target)) => writer.add_link(path, target)?,
                None => writer.add_file(entry, entry.as_bytes())?,
            }
        }
        writer.finish()
    }

    #[test]
    fn links_that_stay_inside_work() {
        let links = ["b/f -> ../a/f", "c -> b", "d -> c/../a/./f", "a/top -> .."];
        let checkout = write(&[&links[..], &["a/f"]].concat()).unwrap();
        for path in ["b/f", "c/f", "d", "a/top/a/f"] {
            let path = checkout.root().join(path);
            assert_eq!(fs::read(&path).unwrap(), b"a/f");
            assert_eq!(left_out(&path), None);
        }
    }

    #[test]
    fn other_links_dangle_and_say_why() {
        for (entries, what) in [
            (&["x -> /"][..], OUTSIDE),
            (&["x -> .."], OUTSIDE),
            (&["x -> .git/config"], OUTSIDE),
            (&["x -> y", "y -> .."], OUTSIDE),
            (&["a/b/top -> ../..", "x -> a/b/top/.."], OUTSIDE),
            (&["x -> y", "y -> x"], LOOP),
        ] {
            let checkout = write(entries).unwrap();
            let path = checkout.root().join("x");
            assert!(!path.exists(), "{entries:?}");
            assert_eq!(left_out(&path.join("below")).as_deref(), Some(what));
        }
    }

    #[test]
    fn bad_paths_are_refused() {
        for (entries, message) in [
            (&["../x"][..], "leads outside"),
            (&["a/../../x"], "leads outside"),
            (&["a", "./a"], "twice"),
            (&["a", "a/b"], "twice"),
            (&["a -> b", "a"], "twice"),
            (&["a -> b", "a -> c"], "twice"),
            (&["a -> b", "a/c"], "twice"),
            (&[&"a/".repeat(101)], "is longer"),
        ] {
            let problem = write(entries).unwrap_err();
            assert_eq!(problem.reason, Reason::InvalidSource);
            assert!(problem.message.contains(message), "{entries:?}: {problem}");
        }
        assert!(clean(Path::new("/x")).is_err());
    }

    #[test]
    fn git_folders_are_skipped() {
        let checkout = write(&[".git/config", "a/.GIT/x", ".git -> a"]).unwrap();
        assert_eq!(fs::read_dir(checkout.root()).unwrap().count(), 0);
    }

    #[test]
    fn limits_count_bytes_and_implied_folders() {
        let mut writer = Writer::create().unwrap();
        (writer.entries_left, writer.bytes_left) = (5, 10);
        writer.add_file("a/b/c", [0; 10].as_slice()).unwrap();
        let endless = writer.add_file("d", io::repeat(0)).unwrap_err();
        assert!(endless.message.contains("GiB of files"));
        let many = writer.add_folder("e/f").unwrap_err();
        assert!(many.message.contains("files and folders"));
    }

    #[test]
    fn limits_count_links_and_their_targets() {
        let mut writer = Writer::create().unwrap();
        (writer.links_left, writer.name_bytes_left) = (2, 5);
        writer.add_link("a", "b").unwrap();
        let long = writer.add_link("c", "long").unwrap_err();
        assert!(long.message.contains("MiB of paths"));
        let many = writer.add_link("d", "b").unwrap_err();
        assert!(many.message.contains("links"));
    }
}
