//! The errors of reconciling one object, with messages that are safe to show in a status.

use std::fmt;

use pennant_api::{Problem, Reason, text::clip};
use pennant_manifest::secret_fields::SecretValues;
use pennant_runtime::client;

use super::status::ObjectState;
use crate::registry::Denial;

const MESSAGE_BYTES: usize = 700;
/// The server answers 500 to some invalid manifests. Only the start of the message distinguishes
/// those from an outage.
const PERMANENT_500_PREFIXES: [&str; 5] = [
    "failed to create typed patch object",
    "failed to convert new object",
    "strconv.Parse",
    "etcdserver: request is too large",
    "rpc error: code = ResourceExhausted desc = trying to send message larger than max",
];

pub type Result<T, E = ObjectError> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum ObjectError {
    /// The object has changed since it was read. Read it and try again.
    Stale,
    Denied(Denial),
    Failed(Failure),
}

#[derive(Clone, PartialEq)]
pub struct Failure {
    pub problem: Problem,
    /// Whether the failure may clear without a person's help.
    pub transient: bool,
}

impl Failure {
    pub fn permanent(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            problem: Problem::new(reason, message),
            transient: false,
        }
    }

    pub fn transient(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            problem: Problem::new(reason, message),
            transient: true,
        }
    }

    /// Classifies `error`. With `secret` its text is withheld, and otherwise only `values` are.
    pub fn of(secret: bool, values: &SecretValues, error: &client::Error) -> Self {
        let client::Error::Api(status) = error else {
            return Self::transient(Reason::Retrying, error.to_string());
        };
        let causes = || status.details.iter().flat_map(|details| &details.causes);
        let is_invalid = PERMANENT_500_PREFIXES
            .iter()
            .any(|words| status.message.starts_with(words));
        let transient = (error.is_transient() && !is_invalid)
            || error.is_unserved()
            || causes().any(|cause| cause.reason == "NamespaceTerminating");
        let message = if secret {
            // Validation and webhooks quote values, and a map key can be secret too.
            let fields: Vec<&str> = causes()
                .map(|cause| cause.field.split('[').next().unwrap_or_default())
                .filter(|f| !f.is_empty())
                .collect();
            let detail = match status.code {
                _ if !fields.is_empty() => format!("at {}", fields.join(", ")),
                403 => "by RBAC, a quota or an admission rule".to_owned(),
                404 => "as its namespace does not exist".to_owned(),
                _ => "for a cause that is withheld, since it may quote a secret".to_owned(),
            };
            format!("refused with {} {} {detail}", status.code, status.reason)
        } else {
            error.to_string()
        };
        let message = clip(&values.cut_from(&message), MESSAGE_BYTES);
        match transient {
            true => Self::transient(Reason::Retrying, message),
            false => Self::permanent(Reason::Refused, message),
        }
    }

    pub fn map_message(mut self, change: impl FnOnce(String) -> String) -> Self {
        self.problem.message = change(self.problem.message);
        self
    }

    pub fn state(&self) -> ObjectState {
        match self.transient {
            true => ObjectState::Waiting(self.problem.clone()),
            false => ObjectState::Refused(self.problem.clone()),
        }
    }
}

impl From<Failure> for ObjectError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Denial> for ObjectError {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<Problem> for ObjectError {
    fn from(problem: Problem) -> Self {
        Failure::permanent(Reason::InvalidManifest, problem.message).into()
    }
}

// This output appears in a log line, so it lists the fields of `problem` without nesting.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("reason", &self.problem.reason.as_str())
            .field("message", &self.problem.message)
            .field("transient", &self.transient)
            .finish()
    }
}

impl From<Denial> for ObjectState {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Halted => Self::waiting(Reason::Retrying, ""),
            Denial::PausedBy(work) => Self::held(
                Reason::Paused,
                format!("it is shared with the paused work {work}"),
            ),
            Denial::KeptBy(work) => Self::held(
                Reason::Conflict,
                format!("it has a hand edit that the work {work} keeps, and has yet to apply"),
            ),
            Denial::ClaimedBy(work) => {
                Self::held(Reason::Pruning, format!("it is moving to the work {work}"))
            }
            Denial::AwaitingCheckpoint => {
                Self::waiting(Reason::Pruning, "waiting to hear from the hub")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn failure(kind: &str, status: serde_json::Value) -> Failure {
        Failure::of(
            kind == "Secret",
            &SecretValues::default(),
            &client::Error::Api(serde_json::from_value(status).unwrap()),
        )
    }

    #[test]
    fn the_servers_message_about_a_secret_is_withheld() {
        let cause = json!({"field": "data[k]", "message": "Invalid value: hunter2"});
        for status in [
            json!({"code": 422, "reason": "Invalid", "message": "hunter2", "details": {"causes": [cause]}}),
            json!({"code": 403, "reason": "Forbidden", "message": "webhook: hunter2 is weak"}),
            json!({"code": 500, "message": "failed to create typed patch object: hunter2"}),
        ] {
            assert!(
                !failure("Secret", status.clone())
                    .problem
                    .message
                    .contains("hunter2")
            );
            let plain = failure("ConfigMap", status);
            assert!(plain.problem.message.contains("hunter2") && !plain.transient);
        }
    }

    #[test]
    fn a_manifest_that_the_server_can_never_take_stalls_though_it_gets_500() {
        let is_transient =
            |message| failure("Deployment", json!({"code": 500, "message": message})).transient;
        for message in [
            "failed to convert new object (default/x; apps/v1, Kind=Deployment) to proper version: quantities must match",
            "etcdserver: request is too large",
            "rpc error: code = ResourceExhausted desc = trying to send message larger than max (2500360 vs. 2097152)",
        ] {
            assert!(!is_transient(message), "{message}");
        }
        for message in [
            "etcdserver: request timed out",
            "Internal error occurred: failed calling webhook",
        ] {
            assert!(is_transient(message), "{message}");
        }
    }

    #[test]
    fn an_outage_does_not_stall() {
        for code in [429, 500, 503, 404] {
            assert!(
                failure("ConfigMap", json!({"code": code, "message": "x"})).transient,
                "{code}"
            );
        }
        let no_namespace = json!({"code": 404, "details": {"name": "gone", "kind": "namespaces"}});
        assert!(!failure("ConfigMap", no_namespace).transient);
    }
}
