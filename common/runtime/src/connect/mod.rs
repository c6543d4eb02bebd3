//! From a kubeconfig to a connection, by kubectl's rules.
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

pub use self::kubeconfig::Profile;
pub(crate) use self::session::Session;

/// What kind of program connects.
#[derive(Clone, Copy)]
pub enum Caller {
    /// Nobody watches it, and it has backoff of its own.
    Server,
    /// A person waits for it, and reads what `note` is given.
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
