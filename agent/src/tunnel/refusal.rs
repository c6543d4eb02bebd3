//! Why the agent answers a session's request itself, with an error. Each message names its rule.

use http::StatusCode;
use pennant_runtime::client;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("Secrets are never served through Pennant")]
    Secret,
    #[error("{0} is secret as a whole, so it is never served through Pennant")]
    SecretObject(String),
    #[error("{0} is not this addon's; a session reaches only the addon's objects and their pods")]
    Foreign(String),
    #[error("{0} is not in the addon's manifests; change the object that it is made from")]
    Descendant(String),
    #[error("the agent does not keep {0} up to date, so an edit would be neither shown nor undone")]
    Unmaintained(String),
    #[error("the addon is not paused, so the agent would undo this; `pennant debug` pauses it")]
    NotPaused,
    #[error("this cluster's agent runs with --access read, and this needs --access debug")]
    AgentOnlyReads,
    #[error("you have read access to this cluster, and this needs the role pennant-debugger")]
    PersonOnlyReads,
    #[error("a session runs under your own name, so it takes no --as and no other credentials")]
    Impersonation,
    #[error("the work's executor {0} may not do this, so a session may not either")]
    Executor(String),
    #[error("a session cannot {0}")]
    Unsupported(&'static str),
    #[error("this would change or copy a hidden field; change that in the addon's source")]
    HiddenField,
    #[error("this would lift the object's own pause; `pennant resume --also-local` does that")]
    LiftsPause,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("{what} is larger than {mib} MiB, the most that a session carries")]
    TooLarge { what: &'static str, mib: usize },
    #[error("the agent cannot use its cluster: {0}")]
    Unavailable(String),
}

impl Refusal {
    pub fn code(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        }
    }
}

impl From<client::Error> for Refusal {
    fn from(error: client::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
