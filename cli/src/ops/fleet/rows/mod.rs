//! Summarizes a cluster, an Addon or a work as a row, each by itself. It does no I/O.
//!
//! The rows are also the output of `-o json`, so fields may be added but never removed.

mod addon;
mod cluster;
mod work;

use serde::de::DeserializeOwned;

pub use self::{
    addon::AddonRow,
    cluster::{ClusterRow, Connectivity},
    work::{WorkRow, WorkState},
};

pub trait Row: PartialEq {
    type Object: DeserializeOwned;

    fn of(object: &Self::Object) -> Self;
    fn key(&self) -> String;
}
