//! What the hub knows, as plain data. Watches and sessions change it, and `plan` decides from it.

mod addon;
mod annotations;
mod cluster;
mod connection;
#[cfg(test)]
pub mod fixtures;
mod meta;
mod release;
mod work;

pub use self::{
    addon::{Addon, AddonPauses},
    annotations::{RenderAnnotations, RenderedSource},
    cluster::{CachedCluster, Cluster, Namespace},
    connection::{
        AgentReport, ApiList, Connection, QueryRequest, QuerySender, SentOrder, Unplanned,
    },
    meta::Meta,
    release::ReleaseState,
    work::{MissingDependency, StoredBundle, Work},
};
