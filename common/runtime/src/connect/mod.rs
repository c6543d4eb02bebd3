//! Connects to the cluster that a kubeconfig names, by kubectl's rules.
//!
//! A [`Profile`] is one context: an endpoint, and a user. The user's fields make a source of
//! credentials, and a [`Session`] sends requests with the newest one.
//!
//! kube's own transport is not used. It runs an exec plugin three times, never renews a plugin's
//! certificate, loses a rotated refresh token, and panics on some kubeconfigs.

mod credential;
mod credential_source;
mod endpoint;
mod exec;
mod file;
mod kubeconfig;
mod oidc;
mod pem;
mod proxy;
mod session;
mod stream;
pub(crate) mod throttle;
mod trust;

pub(crate) use self::session::Session;
pub use self::{
    kubeconfig::{OUTER_KUBECONFIG, Profile},
    session::Anonymous,
};

/// The caller is the kind of program that connects.
#[derive(Clone, Copy)]
pub enum Caller {
    /// A server has no user at a terminal, and has its own backoff.
    Server,
    /// A command has a user who waits for it, and who sees the text that is passed to `note`.
    Command { note: fn(&str) },
}

impl Caller {
    fn warn(self, text: &str) {
        match self {
            Self::Server => tracing::warn!("{text}"),
            Self::Command { note } => note(&format!("warning: {text}")),
        }
    }
}
