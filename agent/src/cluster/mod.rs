//! The agent's use of its own API server, apart from applying objects.

use pennant_runtime::client;

pub mod applied_work;
pub mod bundle_store;
pub mod facts;
pub mod informer;
pub mod owners;
pub mod writer;

/// The result of requests to the API server.
pub type ApiResult<T> = Result<T, client::Error>;
