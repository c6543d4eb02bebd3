//! The operations that several commands share.

pub mod addon;
pub mod ca;
pub mod child;
pub mod cluster;
pub mod diff;
pub mod fleet;
pub mod install;
pub mod json;
pub mod offered;
pub mod patches;
pub mod pause;
pub mod plan;
pub mod query;
pub mod remove;
pub mod restore_pause;
pub mod rollout;
pub mod target;
pub mod token;
pub mod tunnel;
pub mod wait;
