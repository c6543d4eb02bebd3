//! Carries out a session's writes: to the work's objects while it is paused, and to their pods.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use pennant_api::{limits, pause, text};
use pennant_manifest::secret_fields::{SecretFields, has_hidden};
use pennant_runtime::client::as_yaml;
use serde_json::Value;

use super::{
    call::{Query, ResourceCall, Verb},
    mask::{Mask, Relation},
    policy::Action,
    refusal::Refusal,
    session::{self, Found, JSON, Reply, Session, Target},
    upstream::UpstreamRequest,
};

const BODY_TIME: Duration = Duration::from_secs(60);
const OPTIONS: [&str; 5] = [
    "dryRun",
    "force",
    "fieldValidation",
    "gracePeriodSeconds",
    "propagationPolicy",
];
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const TYPES: [&str; 5] = [
    JSON,
    JSON_PATCH,
    APPLY,
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
];
/// The API server takes no longer name for a field manager.
const MANAGER_BYTES: usize = 128;

pub async fn read_body(body: Incoming) -> Result<Bytes, Refusal> {
    let reading = tokio::time::timeout(
        BODY_TIME,
        Limited::new(body, limits::OBJECT_BYTES).collect(),
    );
    match reading.await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Refusal::TooLarge {
            what: "the request",
            mib: limits::OBJECT_BYTES >> 20,
        }),
        _ => Err(Refusal::Malformed("the request did not arrive whole")),
    }
}

/// The body of a write. It is sent on as it was parsed, so that nothing in it goes unchecked.
enum Payload {
    /// DeleteOptions, which cannot change or reveal a field.
    Options(Bytes),
    Json {
        content_type: &'static str,
        value: Value,
    },
}

impl Payload {
    fn read(verb: Verb, headers: &HeaderMap, body: Bytes) -> Result<Self, Refusal> {
        if verb == Verb::Delete {
            return Ok(Self::Options(body));
        }
        let given = headers
            .get(header::CONTENT_TYPE)
            .and_then(|it| it.to_str().ok());
        let given = given
            .and_then(|it| it.split(';').next())
            .unwrap_or(JSON)
            .trim();
        let content_type = TYPES.into_iter().find(|known| *known == given);
        let (content_type, value) =
            (content_type.zip(serde_json::from_slice(&body).ok())).ok_or(Refusal::Unsupported(
                "send anything but JSON; add `--dry-run=client -o yaml | kubectl apply -f -`",
            ))?;
        Ok(Self::Json {
            content_type,
            value,
        })
    }

    fn value(&self) -> &Value {
        match self {
            Self::Options(_) => &Value::Null,
            Self::Json { value, .. } => value,
        }
    }

    /// Whether it has a placeholder in it, or an operation that reads a field.
    fn touches_hidden_fields(&self) -> bool {
        let reads = |it: &Value| {
            !["add", "remove", "replace"].contains(&it["op"].as_str().unwrap_or_default())
        };
        has_hidden(self.value())
            || self
                .value()
                .as_array()
                .is_some_and(|all| all.iter().any(reads))
    }
}

pub async fn answer(
    session: &Arc<Session>,
    mut target: Target,
    action: Action,
    request: Request<Incoming>,
) -> Reply {
    let slot = session.buffer_slots.clone().acquire_owned().await;
    let method = request.method().clone();
    let payload = Payload::read(
        target.call.verb,
        &target.headers,
        read_body(request.into_body()).await?,
    )?;
    let call = target.call.clone();
    if call.verb == Verb::Create {
        let name = payload.value()["metadata"]["name"].as_str();
        name.unwrap_or_default().clone_into(&mut target.call.name);
    }
    if action == Action::Edit && !target.scope.has(&target.key()) {
        return Err(target.foreign());
    }
    let write = Write {
        session: session.clone(),
        target,
        call,
        method,
        payload,
    };
    // In a task of its own, the write keeps its permit to the end even if the caller hangs up.
    let writing = tokio::spawn(async move {
        let (_slot, session) = (slot, &write.session);
        let permit = session.ctx.registry.edit_permit(&session.work);
        match (action, &permit) {
            (Action::Edit, None) => Err(Refusal::NotPaused),
            _ => Box::pin(write.run()).await,
        }
    });
    (writing.await).unwrap_or_else(|error| Err(Refusal::Unavailable(error.to_string())))
}

struct Write {
    session: Arc<Session>,
    /// This names the object even for a create, and `call` is what was asked.
    target: Target,
    call: ResourceCall,
    method: Method,
    payload: Payload,
}

impl Write {
    async fn run(&self) -> Reply {
        let (session, target) = (&self.session, &self.target);
        let Found { live, mask } = match session.find(target).await? {
            Ok(found) => found,
            Err(missing)
                if missing.status() == StatusCode::NOT_FOUND && target.scope.has(&target.key()) =>
            {
                self.absent()?
            }
            Err(response) => return Ok(response),
        };
        if !mask.is_empty() && self.payload.touches_hidden_fields() {
            return Err(Refusal::HiddenField);
        }
        let is_paused = live["metadata"]["annotations"][pause::PAUSED].is_string();
        if is_paused && self.call.verb == Verb::Delete {
            return Err(Refusal::LiftsPause);
        }
        // Only the server knows what a patch comes to, so it is tried first.
        let is_change = matches!(self.call.verb, Verb::Update | Verb::Patch)
            && self.call.subresource.is_empty();
        if is_change && (is_paused || !mask.is_empty()) {
            let (parts, body) = session
                .upstream
                .read(self.request(Query::default().with("dryRun", "All")))
                .await?;
            let after: Value = session::decode(&body)?;
            if !parts.status.is_success() {
                return Ok(session::masked_response(&parts, after, &mask));
            }
            check_result(&live, &after, &mask, is_paused)?;
        }
        let (parts, body) = session
            .upstream
            .read(self.request(Query::default()))
            .await?;
        Ok(session::masked_response(
            &parts,
            session::decode(&body)?,
            &mask,
        ))
    }

    /// An object with hidden fields cannot be made again by someone who cannot see them.
    fn absent(&self) -> Result<Found, Refusal> {
        let (scope, key) = (&self.target.scope, self.target.key());
        if self.call.verb != Verb::Delete && scope.items(&key).any(|item| !item.secrets.is_empty())
        {
            return Err(Refusal::HiddenField);
        }
        Ok(Found {
            mask: Mask::new(Relation::Same, SecretFields::default(), &[], &Value::Null),
            live: Value::Null,
        })
    }

    fn request(&self, extra: Query) -> UpstreamRequest {
        let manager = text::clip(
            &text::printable(self.session.upstream.user()),
            MANAGER_BYTES,
        );
        // The server gives up before the agent does, so no write lands after its permit has gone.
        let query = (self.call.query.only(&OPTIONS).and(extra))
            .with("fieldManager", &manager)
            .with("timeout", "30s");
        let request = self.target.request(self.method.clone(), &self.call, query);
        match &self.payload {
            Payload::Options(body) => {
                (request.headers_from(&self.target.headers, &["content-type"])).body(body.to_vec())
            }
            Payload::Json {
                content_type,
                value,
            } => (request.header(header::CONTENT_TYPE, content_type))
                .body(as_yaml(value).into_bytes()),
        }
    }
}

fn check_result(
    before: &Value,
    after: &Value,
    mask: &Mask,
    is_paused: bool,
) -> Result<(), Refusal> {
    let pause =
        |it: &Value| pause::ANNOTATIONS.map(|name| it["metadata"]["annotations"][name].clone());
    if is_paused && pause(before) != pause(after) {
        return Err(Refusal::LiftsPause);
    }
    match mask.is_empty() || mask.is_kept(before, after) {
        true => Ok(()),
        false => Err(Refusal::HiddenField),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_checked_as_json_or_not_sent_at_all() {
        for (content_type, body, wanted) in [
            (
                JSON_PATCH,
                r#"[{"op": "replace", "path": "/a", "value": 1}]"#,
                Some(false),
            ),
            (
                JSON_PATCH,
                r#"[{"op": "copy", "from": "/a", "path": "/b"}]"#,
                Some(true),
            ),
            (
                JSON_PATCH,
                r#"[{"op": "add", "op": "test", "path": "/a"}]"#,
                Some(true),
            ),
            (
                JSON_PATCH,
                r#"[{"OP": "copy", "from": "/a", "path": "/b"}]"#,
                Some(true),
            ),
            (
                "application/json; charset=utf-8",
                r#"{"a": "\u0028hidden)"}"#,
                Some(true),
            ),
            (APPLY, r#"{"a": "b"}"#, Some(false)),
            (APPLY, "a: (hidden)", None),
            ("application/vnd.kubernetes.protobuf", "{}", None),
        ] {
            let headers =
                HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]);
            let payload = Payload::read(Verb::Patch, &headers, body.into()).ok();
            assert_eq!(
                payload.map(|it| it.touches_hidden_fields()),
                wanted,
                "{body}"
            );
        }
    }
}
