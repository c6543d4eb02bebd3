//! The programs that fetching runs, and the limits on how many run at once.

use std::path::PathBuf;

use pennant_render::helm::limiter::DownloadLimiter;
use tokio::sync::Semaphore;

const BUILDS_AT_ONCE: usize = 8;

pub struct Tools {
    pub(crate) helm: PathBuf,
    pub(crate) kustomize: PathBuf,
    /// No permit is held while waiting for a server.
    pub(crate) builds: Semaphore,
    pub(crate) downloads: DownloadLimiter,
}

impl Tools {
    /// A bare name is looked up on PATH.
    pub fn new(helm: PathBuf, kustomize: PathBuf) -> Self {
        Self {
            helm,
            kustomize,
            builds: Semaphore::new(BUILDS_AT_ONCE),
            downloads: DownloadLimiter::default(),
        }
    }
}
