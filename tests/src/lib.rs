//! Real Kubernetes control planes on loopback, for Pennant's end-to-end tests and demo.
//!
//! Start with [`Fleet::start`]. A [`Fleet`] is a hub and its managed clusters, each with its own
//! [`ControlPlane`]. They run in one [`Lab`], which leaves nothing behind however the test ends.
//! Every call blocks, so tests are plain `#[test]` functions, and they poll with [`wait`].
//!
//! docs/testing.md has an example, and lists the environment variables that the lab reads.

mod audit;
mod browser;
mod command;
mod control_plane;
mod credentials;
mod dashboard;
mod fleet;
mod git_server;
mod lab;
mod net;
mod process;
mod registry;
mod relay;
mod runtime;
mod terminal;
mod tools;
pub mod wait;
mod watchdog;
mod webhook;

pub use audit::AuditEvent;
pub use browser::Browser;
pub use command::{run, run_within};
pub use control_plane::{ApiError, ControlPlane, Controllers, condition};
pub use credentials::User;
pub use dashboard::Dashboard;
pub use fleet::{Fleet, Member, Options};
pub use git_server::{GitServer, GitSsh};
pub use lab::Lab;
pub use net::{http, http_get};
pub use process::Process;
pub use registry::{KeyPair, Registry, SignatureFormat};
pub use relay::Relay;
pub use runtime::{block_on, in_parallel};
pub use terminal::Terminal;
pub use tools::{
    Sources, Tools, binary,
    debian::{lua, promtool},
    helm, kustomize,
};
pub use webhook::SilentWebhook;
