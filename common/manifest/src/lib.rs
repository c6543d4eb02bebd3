//! This crate parses, merges, patches and compares Kubernetes manifests. Nothing here does I/O.
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

pub mod diff;
pub mod files;
pub mod kinds;
pub mod manifest;
pub mod merge;
pub mod object_ref;
pub mod patch;
pub mod path;
pub mod secret_fields;
pub mod wildcard;
