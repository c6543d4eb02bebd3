//! Fetches an Addon's source, and turns it into manifests or a chart. Only the hub uses it.
//!
//! Nothing here reads a cluster or keeps a cache. Every step has limits on time and size, and no
//! error has a credential in it.
//!
//! | Modules, from the top | Job |
//! |---|---|
//! | `chart` | finds the newest chart of a range, and checks its signature |
//! | `build` | turns a path of a checkout into manifests or a chart |
//! | `chart_files`, `download` | hold a chart's files, and download a chart with Helm |
//! | `git`, `oci` | resolve a reference, and fetch a checkout |
//! | `access`, `checkout`, `range`, `step` | credentials, fetched files, version ranges, and time limits |
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

mod access;
pub mod build;
pub mod chart;
mod chart_files;
mod checkout;
mod download;
pub mod git;
pub mod oci;
mod range;
mod step;
mod tools;

pub use self::{
    access::{Access, Server},
    checkout::{Checkout, left_out},
    tools::Tools,
};

/// What a moving reference points to at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    /// A commit, or the digest of an OCI manifest.
    pub id: String,
    /// The branch or the tag, if the reference has one.
    pub name: Option<String>,
}
