//! The loops that write to the hub's API server.

pub mod addon;
pub mod cluster;
pub mod replicas;
