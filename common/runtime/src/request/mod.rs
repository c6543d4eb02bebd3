//! Sends queries to an agent through an API server.
//!
//! The client creates a request object, which RBAC allows or refuses. The process that can answer
//! claims it, and writes the answer into its status part by part, each once the last was read.
//! Parts are encrypted for the client, so that etcd, backups and audit logs learn nothing.
//! A question that is too long for the spec is first uploaded in the same way.

pub mod ask;
pub mod plan;
mod query;
pub mod seal;
pub mod serve;

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};

pub use self::query::{
    LogEntry, LogOptions, Lookup, LookupResult, MinGeneration, PatchedManifest, PodProblem, Query,
    RenderQuery, TunnelQuery, WarningEvent,
};

/// One chunk of an answer holds at most this much.
pub const CHUNK_BYTES: usize = 128 << 10;
/// One part of an upload holds at most this much.
pub const UPLOAD_PART_BYTES: usize = 384 << 10;
/// A server with no data to send writes an empty part this often, so that each side knows that the
/// other is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(15);

/// An answer is a stream of chunks. An error is its last item.
pub type Answer = BoxStream<'static, Result<Bytes, String>>;

/// Builds an answer from data that is produced all at once.
pub fn answer_once(make: impl Future<Output = Result<Vec<u8>, String>> + Send + 'static) -> Answer {
    let cut = |outcome: Result<Vec<u8>, String>| {
        futures::stream::iter(match outcome.map(Bytes::from) {
            Ok(all) => all
                .chunks(CHUNK_BYTES)
                .map(|chunk| Ok(all.slice_ref(chunk)))
                .collect(),
            Err(error) => vec![Err(error)],
        })
    };
    futures::stream::once(make).flat_map(cut).boxed()
}

pub fn refusal(why: impl Into<String>) -> Answer {
    answer_once(std::future::ready(Err(why.into())))
}
