//! Puts the hub or an agent on a cluster, inspects it, and takes it away.

pub mod address;
mod apply;
mod flags;
pub mod identity;
mod installation;
pub mod leases;
pub mod objects;
mod owner;
pub mod pods;
pub mod purge;
pub mod settings;
mod teardown;

pub use self::{
    flags::{ManagedArgs, PodArgs, RemovalArgs},
    installation::Installation,
};
