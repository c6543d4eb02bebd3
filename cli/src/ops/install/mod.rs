//! Puts the hub or an agent on a cluster, inspects it, and takes it away.

pub mod address;
pub mod flags;
pub mod identity;
pub mod installation;
pub mod leases;
pub mod objects;
pub mod pods;
pub mod purge;
pub mod settings;
