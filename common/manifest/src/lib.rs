//! Pure functions on Kubernetes manifests: parsing, merging, patching and diffing.
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

pub mod diff;
pub mod files;
pub mod manifest;
pub mod merge;
pub mod object_ref;
pub mod patch;
pub mod path;
pub mod secret_fields;
pub mod wildcard;
