//! The status that a work or a cluster should have.

mod cluster;
mod obstacle;
mod paused;
mod version;
mod work;

pub use self::{
    cluster::of_cluster, paused::paused_condition, version::applied as applied_version,
    work::of_work,
};
