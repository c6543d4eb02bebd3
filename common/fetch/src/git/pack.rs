//! Indexes a pack and reads its objects, on a thread that stops when nobody waits for it.

use std::{
    io::{BufReader, Read},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use gix::{
    objs::Kind,
    odb::pack::{Bundle, bundle::write::Options, cache},
    oid,
    zlib::Inflate,
};
use pennant_api::Problem;
use tokio::{
    io::{DuplexStream, duplex},
    task::{JoinHandle, spawn_blocking},
};
use tokio_util::io::SyncIoBridge;

use super::problem::cause;
use crate::{
    checkout::{self, MAX_ENTRIES},
    step::{invalid, unavailable},
};

pub(super) const HASH: gix::hash::Kind = gix::hash::Kind::Sha1;
/// Each file passes through memory. GitHub takes none above 100 MiB.
const MAX_FILE_BYTES: usize = 128 << 20;
const PIPE_BYTES: usize = 256 << 10;

pub(super) struct PackReader<T> {
    thread: JoinHandle<Result<T, Problem>>,
    stop: Arc<AtomicBool>,
}

impl<T: Send + 'static> PackReader<T> {
    /// Also returns the pipe to write the pack to.
    pub(super) fn start(
        read: impl FnOnce(Objects, &AtomicBool) -> Result<T, Problem> + Send + 'static,
    ) -> (Self, DuplexStream) {
        let (writer, reader) = duplex(PIPE_BYTES);
        let (pack, stop) = (SyncIoBridge::new(reader), Arc::<AtomicBool>::default());
        let stopped = stop.clone();
        let thread = spawn_blocking(move || {
            let folder = checkout::temporary_folder()?;
            let objects = Objects::index(pack, folder.path(), &stopped)?;
            read(objects, &stopped)
        });
        (Self { thread, stop }, writer)
    }

    pub(super) async fn finish(mut self) -> Result<T, Problem> {
        (&mut self.thread).await.map_err(|error| damaged(&error))?
    }
}

impl<T> Drop for PackReader<T> {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

pub(super) struct Objects {
    bundle: Bundle,
    inflate: Inflate,
}

impl Objects {
    /// This hashes every object, so a server cannot pass off other content under a commit's name.
    fn index(mut pack: impl Read, folder: &Path, stop: &AtomicBool) -> Result<Self, Problem> {
        let mut header = [0; 12];
        (pack.read_exact(&mut header)).map_err(|error| damaged(&error))?;
        let [.., a, b, c, d] = header;
        // The index is built in memory, so its size is checked first.
        if u32::from_be_bytes([a, b, c, d]) as usize > MAX_ENTRIES {
            return Err(checkout::too_many_entries());
        }
        let options = Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(MAX_FILE_BYTES),
            ..Options::default()
        };
        let written = Bundle::write_to_directory(
            &mut BufReader::new(header.as_slice().chain(pack)),
            Some(folder),
            &mut gix::progress::Discard,
            stop,
            None::<gix::objs::find::Never>,
            HASH,
            options,
        );
        let bundle = (written.map_err(unreadable)?.to_bundle())
            .ok_or_else(|| unavailable("the Git server sent no objects; check the server"))?;
        let mut bundle = bundle.map_err(unreadable)?;
        // Reading a file that is stored as differences takes room for two versions, and for those.
        bundle.pack.alloc_limit_bytes = Some(3 * MAX_FILE_BYTES);
        Ok(Self {
            bundle,
            inflate: Inflate::default(),
        })
    }

    pub(super) fn has(&self, id: &oid) -> bool {
        self.bundle.index.lookup(id).is_some()
    }

    pub(super) fn read(&mut self, id: &oid, kind: Kind) -> Result<Vec<u8>, Problem> {
        let mut buffer = Vec::new();
        let found = (self.bundle).find(id, &mut buffer, &mut self.inflate, &mut cache::Never);
        match found.map_err(unreadable)?.map(|(object, _)| object.kind) {
            Some(found) if found == kind => Ok(buffer),
            Some(found) => Err(invalid(format!("{id} is a {found}, and not a {kind}"))),
            None => Err(unavailable(format!(
                "the Git server did not send the {kind} {id}; check the repository on the server"
            ))),
        }
    }
}

pub(super) fn unreadable(error: gix::Error) -> Problem {
    if error.is_resource_exhausted() {
        return invalid(format!(
            "the commit has a file larger than {} MiB; remove it, or move it to Git LFS",
            MAX_FILE_BYTES >> 20
        ));
    }
    damaged(error.probable_cause())
}

fn damaged(error: &(dyn std::error::Error + 'static)) -> Problem {
    unavailable(format!(
        "could not unpack what the Git server sent ({}); check the repository, and the space in \
         the hub's temporary folder",
        cause(error)
    ))
}
