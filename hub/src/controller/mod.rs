//! The loops that write to the hub's API server.

pub mod addon;
pub mod cluster;
mod deletion_guard;
pub mod replicas;
pub mod write_limits;
