//! DiffRequest, LogRequest, ResumeRequest and LookupRequest: one shape under four names, so that
//! RBAC can tell them apart. `pennant_runtime::request` says how they are answered.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt, api::ApiResource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Diff,
    Log,
    Resume,
    /// Its answers hold Secrets.
    Lookup,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Diff => "DiffRequest",
            Self::Log => "LogRequest",
            Self::Resume => "ResumeRequest",
            Self::Lookup => "LookupRequest",
        }
    }

    pub fn plural(self) -> String {
        format!("{}s", self.name().to_lowercase())
    }

    pub fn resource(self) -> ApiResource {
        ApiResource {
            kind: self.name().to_owned(),
            plural: self.plural(),
            ..ApiResource::erase::<Request>(&())
        }
    }

    pub(super) fn crd(self) -> CustomResourceDefinition {
        let mut crd = Request::crd();
        crd.metadata.name = Some(format!("{}.pennant.dev", self.plural()));
        let names = &mut crd.spec.names;
        (names.kind, names.plural) = (self.name().to_owned(), self.plural());
        names.singular = Some(self.name().to_lowercase());
        let short = match self {
            Self::Diff => "pdr",
            Self::Log => "plr",
            Self::Resume => "prr",
            Self::Lookup => "pkr",
        };
        names.short_names = Some(vec![short.to_owned()]);
        crd
    }
}

/// What is asked.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "Request",
    namespaced,
    status = "RequestStatus",
    doc = "A question for an agent. It lasts until its answer has been read.",
    printcolumn = r#"{"name":"Work","type":"string","jsonPath":".spec.work"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct RequestSpec {
    /// The name of the work that it is about.
    #[serde(default)]
    #[schemars(length(max = 63))]
    pub work: String,
    /// The question, as JSON.
    #[serde(default)]
    #[schemars(length(max = 65536))]
    pub question: String,
    /// The asker's X25519 public key, in base64. The answer is encrypted for it.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub key: String,
    /// The number of the last part that the asker has read.
    #[serde(default)]
    pub received: i64,
}

/// The latest part of the answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestStatus {
    /// The public key of the process that answers. Absent until one does.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// The part's number, from 1.
    #[serde(default)]
    pub part: i64,
    /// The part: compressed, encrypted and in base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub data: String,
    /// No part follows.
    #[serde(default)]
    pub last: bool,
    /// Why the answer ends early.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub error: String,
}
