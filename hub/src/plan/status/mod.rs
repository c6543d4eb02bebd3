//! The status that a work or a cluster should have.

mod cluster;
mod obstacle;
mod paused;
mod work;

pub use self::{cluster::of_cluster, paused::paused_condition, work::of_work};
