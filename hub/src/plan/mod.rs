//! Decides what to send to a cluster's agents and what to write about them. Nothing here does I/O.

pub mod delivery;
pub mod dependency;
pub mod identity;
pub mod status;
pub mod writes;
