//! The agent's use of its own API server, apart from applying objects.

pub mod applied_work;
pub mod bundle_store;
pub mod facts;
pub mod informer;
pub mod writer;
