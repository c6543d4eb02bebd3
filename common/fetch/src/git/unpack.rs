//! Writes the files of one commit to a checkout.

use std::{
    collections::HashSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use gix::{
    ObjectId,
    objs::{CommitRefIter, Kind, TreeRefIter, tree::EntryKind},
};
use pennant_api::Problem;

use super::{
    pack::{HASH, Objects, unreadable},
    problem::quote,
};
use crate::{
    checkout::{Checkout, Writer},
    step::{invalid, unavailable},
};

const SUBMODULE: &str = "a Git submodule, which is not fetched";
const LFS_FILE: &str = "a file in Git LFS, which is not fetched";

pub(super) fn write_commit(
    mut objects: Objects,
    id: ObjectId,
    stop: &AtomicBool,
) -> Result<Checkout, Problem> {
    let commit = objects.read(&id, Kind::Commit)?;
    let top = CommitRefIter::from_bytes(&commit, HASH).tree_id();
    let mut folders = vec![(PathBuf::new(), top.map_err(unreadable)?)];
    let mut writer = Writer::create()?;
    while let Some((folder, id)) = folders.pop() {
        let tree = objects.read(&id, Kind::Tree)?;
        let mut names = HashSet::new();
        for entry in TreeRefIter::from_bytes(&tree, HASH) {
            if stop.load(Relaxed) {
                return Err(unavailable("the fetch was stopped"));
            }
            let entry = entry.map_err(unreadable)?;
            let path = folder.join(OsStr::from_bytes(entry.filename));
            if !is_name(entry.filename) || !names.insert(entry.filename) {
                return Err(invalid(format!(
                    "the commit has a malformed or repeated entry at {}; check it with git fsck",
                    quote(&path.to_string_lossy())
                )));
            }
            match entry.mode.kind() {
                EntryKind::Tree => {
                    writer.add_folder(&path)?;
                    folders.push((path, entry.oid.to_owned()));
                }
                EntryKind::Commit => writer.add_left_out(path, SUBMODULE)?,
                EntryKind::Link => {
                    let target = objects.read(entry.oid, Kind::Blob)?;
                    writer.add_link(path, OsStr::from_bytes(&target))?;
                }
                EntryKind::Blob | EntryKind::BlobExecutable => {
                    match objects.read(entry.oid, Kind::Blob)? {
                        content if is_lfs_pointer(&content) => {
                            writer.add_left_out(path, LFS_FILE)?
                        }
                        content => writer.add_file(path, content.as_slice())?,
                    }
                }
            }
        }
    }
    writer.finish()
}

fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}

fn is_lfs_pointer(content: &[u8]) -> bool {
    content.len() < 1_024 && content.starts_with(b"version https://git-lfs.github.com/spec/v1\n")
}
