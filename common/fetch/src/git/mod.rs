//! Lists a Git repository's references and fetches one commit, over HTTPS or SSH.
//!
//! gix decodes packets, packs and objects. Its transports are not used: they block, cannot be
//! stopped, take no private CA, and spawn `ssh`.

mod address;
mod ancestry;
mod http;
mod known_hosts;
mod pack;
mod problem;
mod protocol;
mod refs;
mod session;
mod ssh;
mod unpack;

use std::{sync::atomic::AtomicBool, time::Duration};

use gix::ObjectId;
use pennant_api::Problem;
use tokio::time::timeout;

pub use self::refs::Refs;
use self::{
    ancestry::Search,
    pack::{Objects, PackReader},
    protocol::Want,
    session::Session,
};
use crate::{
    Access, Checkout, Resolved,
    step::{invalid, unavailable},
};

const POLL_TIME: Duration = Duration::from_secs(60);
const FETCH_TIME: Duration = Duration::from_secs(300);
/// A search of the history goes this many commits back at most.
pub const MAX_HISTORY: u32 = 1_000;

/// Asks the server for its branches and tags. It fetches no objects.
pub async fn list_refs(url: &str, access: &Access) -> Result<Refs, Problem> {
    let poll = Box::pin(async { Session::open(url, access).await?.list_refs().await });
    (timeout(POLL_TIME, poll).await).map_err(|_| too_slow("list its branches", POLL_TIME))?
}

/// Fetches the files of one commit, without its history.
pub async fn checkout(url: &str, access: &Access, commit: &Resolved) -> Result<Checkout, Problem> {
    let id = parse(&commit.id)?;
    fetch(url, access, id, Want::Files, move |objects, stop| {
        unpack::write_commit(objects, id, stop)
    })
    .await
}

/// Whether `ancestor` is among the last [`MAX_HISTORY`] commits up to `commit`. It is not after a
/// forced push.
pub async fn descends(
    url: &str,
    access: &Access,
    commit: &str,
    ancestor: &str,
) -> Result<bool, Problem> {
    let (tip, ancestor) = (parse(commit)?, parse(ancestor)?);
    for depth in [10, MAX_HISTORY] {
        let search = move |objects, _: &AtomicBool| ancestry::search(objects, tip, ancestor);
        match fetch(url, access, tip, Want::History(depth), search).await? {
            Search::Found => return Ok(true),
            Search::Absent => break,
            Search::Unfinished => {}
        }
    }
    Ok(false)
}

async fn fetch<T: Send + 'static>(
    url: &str,
    access: &Access,
    commit: ObjectId,
    want: Want,
    read: impl FnOnce(Objects, &AtomicBool) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let fetch = Box::pin(async {
        let session = Session::open(url, access).await?;
        let (reader, pack) = PackReader::start(read);
        session.fetch(commit, want, pack).await?;
        reader.finish().await
    });
    (timeout(FETCH_TIME, fetch).await).map_err(|_| too_slow("deliver the commit", FETCH_TIME))?
}

fn parse(commit: &str) -> Result<ObjectId, Problem> {
    ObjectId::from_hex(commit.as_bytes())
        .map_err(|_| invalid(format!("{commit:?} is not the whole hash of a commit")))
}

fn too_slow(task: &str, limit: Duration) -> Problem {
    unavailable(format!(
        "the Git server did not {task} within {}s; check the server and the network to it",
        limit.as_secs()
    ))
}
