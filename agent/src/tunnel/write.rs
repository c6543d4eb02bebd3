//! Carries out a session's writes: to the work's objects while it is paused, and to their pods.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use pennant_api::{limits, pause, text};
use pennant_manifest::secret_fields::SecretFields;
use pennant_runtime::client::as_yaml;
use serde_json::{Value, json};

use super::{
    call::{Query, ResourceCall, Verb},
    mask::{Mask, Relation},
    payload::Payload,
    policy::{self, Action},
    refusal::Refusal,
    session::{self, Lookup, Reply, Session, Target},
    upstream::UpstreamRequest,
};

const ATTEMPTS: usize = 5;
const BODY_TIME: Duration = Duration::from_secs(60);
const OPTIONS: [&str; 5] = [
    "dryRun",
    "force",
    "fieldValidation",
    "gracePeriodSeconds",
    "propagationPolicy",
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

pub async fn answer(
    session: &Arc<Session>,
    mut target: Target,
    action: Action,
    request: Request<Incoming>,
) -> Reply {
    let slot = session.buffer_slots.clone().acquire_owned().await;
    let method = request.method().clone();
    let payload = Payload::read(
        &target.call,
        &target.headers,
        read_body(request.into_body()).await?,
    )?;
    let call = target.call.clone();
    if call.verb == Verb::Create {
        let name = payload.value()["metadata"]["name"].as_str();
        name.unwrap_or_default().clone_into(&mut target.call.name);
    }
    if action == Action::Edit {
        check_editable(session, &target).await?;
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

async fn check_editable(session: &Session, target: &Target) -> Result<(), Refusal> {
    let (scope, key, what) = (&target.scope, target.key(), target.call.describe());
    match scope.has(&key) {
        true if scope.is_maintained(&key) => Ok(()),
        true => Err(Refusal::Unmaintained(what)),
        false if key.name.is_empty() || !policy::may_descend(&target.call) => Err(target.foreign()),
        false => match session.find(target).await? {
            Lookup::Found { .. } => Err(Refusal::Descendant(what)),
            Lookup::Failed(_) => Err(target.foreign()),
        },
    }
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
    /// A checked write fails if the object changes meanwhile, and is then checked again.
    async fn run(&self) -> Reply {
        let mut response = self.attempt().await?;
        for _ in 1..ATTEMPTS {
            if response.status() == StatusCode::CONFLICT {
                response = self.attempt().await?;
            }
        }
        Ok(response)
    }

    async fn attempt(&self) -> Reply {
        let (session, target) = (&self.session, &self.target);
        let (live, mask) = match session.find(target).await? {
            Lookup::Found { live, mask } => (live, mask),
            Lookup::Failed(missing)
                if missing.status() == StatusCode::NOT_FOUND && target.scope.has(&target.key()) =>
            {
                (Value::Null, self.mask_if_absent()?)
            }
            Lookup::Failed(response) => return Ok(response),
        };
        let hides_replicas = || {
            let mut scaled = live.clone();
            json_patch::merge(&mut scaled, &json!({"spec": {"replicas": -1}}));
            !mask.is_kept(&live, &scaled)
        };
        let is_scale = self.call.subresource == "scale";
        if !mask.is_empty()
            && (self.payload.touches_hidden_fields() || (is_scale && hides_replicas()))
        {
            return Err(Refusal::HiddenField);
        }
        let is_paused = live["metadata"]["annotations"][pause::PAUSED].is_string();
        if is_paused && self.call.verb == Verb::Delete {
            return Err(Refusal::LiftsPause);
        }
        let is_change = matches!(self.call.verb, Verb::Update | Verb::Patch)
            && self.call.subresource.is_empty();
        let payload = match is_change && !live.is_null() {
            true => self.payload.pinned(&live["metadata"]["resourceVersion"]),
            false => self.payload.clone(),
        };
        // Only the server knows what a patch comes to, so it is tried first.
        if is_change && (is_paused || !mask.is_empty()) {
            let trial = self.request(&payload, Query::default().with("dryRun", "All"));
            let (parts, body) = session.upstream.read(trial).await?;
            let after: Value = session::decode(&body)?;
            if !parts.status.is_success() {
                return Ok(session::masked_response(&parts, after, &mask));
            }
            check_result(&live, &after, &mask, is_paused)?;
        }
        let (parts, body) = session
            .upstream
            .read(self.request(&payload, Query::default()))
            .await?;
        Ok(session::masked_response(
            &parts,
            session::decode(&body)?,
            &mask,
        ))
    }

    /// An object with hidden fields cannot be made again by someone who cannot see them.
    fn mask_if_absent(&self) -> Result<Mask, Refusal> {
        let (scope, key) = (&self.target.scope, self.target.key());
        match self.call.verb != Verb::Delete && scope.items(&key).any(|it| !it.secrets.is_empty()) {
            true => Err(Refusal::HiddenField),
            false => Ok(Mask::new(
                Relation::Same,
                SecretFields::default(),
                &[],
                &Value::Null,
            )),
        }
    }

    fn request(&self, payload: &Payload, extra: Query) -> UpstreamRequest {
        let manager = text::clip(
            &text::printable(self.session.upstream.user()),
            MANAGER_BYTES,
        );
        // The server gives up before the agent does, so no write lands after its permit has gone.
        let query = (self.call.query.only(&OPTIONS).and(extra))
            .with("fieldManager", &manager)
            .with("timeout", "30s");
        let request = self.target.request(self.method.clone(), &self.call, query);
        match payload {
            Payload::Opaque(body) => {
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
