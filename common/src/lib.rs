//! API types, rules and plumbing shared by Pennant's binaries.
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

pub mod admin;
pub mod api;
pub mod blob;
pub mod client;
pub mod connect;
pub mod content;
pub mod dial;
pub mod diff;
pub mod digest;
pub mod discarded;
pub mod files;
pub mod finalizer;
pub mod instance;
pub mod key;
pub mod kubernetes;
pub mod lease;
pub mod limits;
pub mod manifest;
pub mod merge;
pub mod metrics;
pub mod names;
pub mod panic;
pub mod patch;
pub mod path;
pub mod pause;
pub mod request;
pub mod retry;
pub mod secret_fields;
pub mod server;
pub mod text;
pub mod tls;
pub mod token;
mod verifier;
pub mod watch;
pub mod wildcard;

/// The version of every binary in this build.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
