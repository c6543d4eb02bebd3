//! This crate has the types, names and limits of the `pennant.dev/v1` API. Nothing here does I/O.
//! Doc comments on the CRD types become the CRDs' descriptions and `docs/api.md`.
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

pub mod addon;
pub mod agent_upgrade;
pub mod applied;
pub mod cluster;
pub mod condition;
pub mod digest;
pub mod finalizer;
pub mod instance;
pub mod limits;
pub mod names;
pub mod options;
pub mod pause;
mod problem;
pub mod reason;
pub mod request;
mod schema;
pub mod session;
mod side;
pub mod status;
pub mod team;
pub mod text;
pub mod token;
pub mod version;
pub mod window;
pub mod work;

pub use self::{problem::Problem, reason::Reason, side::Side};

/// Every binary of one build has this version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
