//! Defines DiffRequest, LogRequest, ResumeRequest, LookupRequest and PlanRequest. They have one
//! shape and five names, so that RBAC can tell them apart.
//! `pennant_runtime::request` says how they are answered.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt, api::ApiResource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::is_default;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Diff,
    Log,
    Resume,
    /// The answers to these requests can hold Secrets.
    Lookup,
    /// The hub answers these itself.
    Plan,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Diff => "DiffRequest",
            Self::Log => "LogRequest",
            Self::Resume => "ResumeRequest",
            Self::Lookup => "LookupRequest",
            Self::Plan => "PlanRequest",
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
            Self::Plan => "ppr",
        };
        names.short_names = Some(vec![short.to_owned()]);
        // Only a plan has an upload, and the other kinds' CRDs are shared with older agents.
        let schemas = crd.spec.versions.iter_mut().filter(|_| self != Self::Plan);
        let roots = schemas.filter_map(|it| {
            it.schema
                .as_mut()?
                .open_api_v3_schema
                .as_mut()?
                .properties
                .as_mut()
        });
        for fields in roots
            .flat_map(|it| it.values_mut())
            .filter_map(|it| it.properties.as_mut())
        {
            fields.retain(|name, _| !name.starts_with("upload"));
        }
        crd
    }
}

/// The spec holds the query.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "Request",
    namespaced,
    status = "RequestStatus",
    doc = "A request carries one query to an agent. It is deleted once its answer has been read.",
    printcolumn = r#"{"name":"Work","type":"string","jsonPath":".spec.work"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RequestSpec {
    /// The name of the work that the query is about.
    #[serde(default)]
    #[schemars(length(max = 63))]
    pub work: String,
    /// The query, as JSON.
    #[serde(default)]
    #[schemars(length(max = 65536))]
    pub question: String,
    /// The client's X25519 public key, in base64. The answer is encrypted for this key.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub key: String,
    /// The number of the last part of the answer that the client has read.
    #[serde(default)]
    pub received: i64,
    /// The number of the latest part of the upload, counted from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upload_part: i64,
    /// The data of that part, which is compressed, encrypted and in base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 600_000))]
    pub upload: String,
}

/// The status holds the latest part of the answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestStatus {
    /// The public key of the process that answers. It is absent until a process has claimed the
    /// request.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// The number of this part, counted from 1.
    #[serde(default)]
    pub part: i64,
    /// The data of this part, which is compressed, encrypted and in base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub data: String,
    /// True if this is the last part.
    #[serde(default)]
    pub last: bool,
    /// The error that ended the answer early.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub error: String,
    /// The number of the last part of the upload that has been read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uploaded: i64,
}
