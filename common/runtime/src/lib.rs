//! This crate has the I/O that Pennant's binaries share: the API client, watches, Leases and
//! process setup.
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

pub mod admin;
pub mod backoff;
pub mod client;
pub mod cluster_namespace;
pub mod connect;
pub mod content;
pub mod discarded;
pub mod kubernetes;
pub mod lease;
pub mod log_once;
pub mod metrics;
pub mod panic;
pub mod paths;
pub mod process;
pub mod request;
pub mod tunnel;
pub mod watch;
