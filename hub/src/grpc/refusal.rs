//! Why an enrolment fails.

use jiff::Timestamp;
use pennant_runtime::client;
use tonic::Status;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the hub does not know this token")]
    Unknown,
    #[error("the token expired at {0:.0}")]
    Expired(Timestamp),
    #[error("the token has already been used")]
    Used,
    #[error("the token is for the cluster {0}, which no longer exists")]
    NoCluster(String),
    #[error(
        "the token is for {0}, and this cluster has had another name; to rename it, make the token with --replace"
    )]
    OtherName(String),
    #[error(
        "the token is for {0}, and another cluster is enrolled under that name; to cut that one off, make the token with --replace"
    )]
    NameTaken(String),
    #[error("the token is for {0}, and the agent's --cluster-name is another")]
    WrongName(String),
    #[error("a group's token needs a --cluster-name of lower-case letters, digits and hyphens")]
    NoName,
    #[error("the name {0} is or was in use, and a group's token enrols only new names")]
    NameExists(String),
    #[error("the token has enrolled its {0} clusters")]
    Full(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the signing request, the instance's name or the cluster's ID is not valid")]
    BadRequest,
    #[error("cannot sign the certificate: {0}")]
    Sign(#[from] rcgen::Error),
    #[error(transparent)]
    Api(#[from] client::Error),
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => Self::permission_denied(refusal.to_string()),
            Error::BadRequest => Self::invalid_argument(error.to_string()),
            // The caller is not authenticated yet, so the details stay in the hub's log.
            Error::Sign(_) | Error::Api(_) => {
                Self::unavailable("the hub cannot enrol now; see its log")
            }
        }
    }
}
