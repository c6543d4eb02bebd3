//! What the requests of one session share, and how they find out whose an object is.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, header, response::Parts};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use pennant_manifest::{object_ref::ObjectRef, secret_fields::SecretFields};
use pennant_runtime::client::Request;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::{
    call::{Query, ResourceCall},
    mask::{Mask, Relation},
    policy::{self, Levels},
    refusal::Refusal,
    scope::Scope,
    upstream::{ACCESS_REVIEWS, Upstream, UpstreamRequest},
};
use crate::{
    cluster::owners::{OwnerCache, Root},
    discovery::ServedResource,
    reconcile::context::Context,
};

/// One session has at most this many lists and writes in memory. More wait their turn.
const BUFFERED_REQUESTS: usize = 2;
pub const JSON: &str = "application/json";
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";

pub type Body = UnsyncBoxBody<Bytes, BoxError>;
pub type Reply = Result<Response<Body>, Refusal>;

pub struct Session {
    pub ctx: Arc<Context>,
    pub work: String,
    pub levels: Levels,
    pub upstream: Upstream,
    pub buffer_slots: Arc<Semaphore>,
    pub ended: CancellationToken,
    owners: OwnerCache,
}

/// One call, with what it is judged by.
pub struct Target {
    pub call: ResourceCall,
    pub served: ServedResource,
    pub scope: Scope,
    pub headers: HeaderMap,
}

/// An object of the work, as it was read for a check.
pub enum Lookup {
    Found {
        live: Value,
        mask: Mask,
    },
    /// The API server did not give the object, and this is its answer.
    Failed(Response<Body>),
}

impl Target {
    pub fn key(&self) -> ObjectRef {
        ObjectRef {
            group: self.served.group.clone(),
            kind: self.served.kind.clone(),
            namespace: self.call.namespace.clone(),
            name: self.call.name.clone(),
        }
    }

    pub fn foreign(&self) -> Refusal {
        Refusal::Foreign(self.call.describe())
    }

    /// Builds a request whose answer the agent can read: JSON, with whole objects in a table.
    pub fn request(&self, method: Method, call: &ResourceCall, query: Query) -> UpstreamRequest {
        let accepted = self
            .headers
            .get(header::ACCEPT)
            .and_then(|it| it.to_str().ok());
        let (accept, query) =
            match method == Method::GET && accepted.is_some_and(|it| it.contains("as=Table")) {
                true => (TABLE, query.with("includeObject", "Object")),
                false => (JSON, query),
            };
        let request = UpstreamRequest::new(method, call.uri(&query)).header(header::ACCEPT, accept);
        request.headers_from(&self.headers, &["user-agent"])
    }

    /// Hides what is secret in a row of a table, and cuts its object down to what was asked for.
    pub fn show_row(&self, row: &mut Value, mask: &Mask) {
        let Some(mut object) = row.get_mut("object").map(Value::take) else {
            return;
        };
        let cells = row.get_mut("cells").and_then(Value::as_array_mut);
        let cells = cells
            .into_iter()
            .flatten()
            .filter(|it| **it != object["metadata"]["name"]);
        cells.for_each(|cell| mask.hide_cell(cell));
        mask.hide_object(&mut object);
        row["object"] = match self.call.query.get("includeObject") {
            Some("Object") => object,
            _ => {
                json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
            }
        };
    }
}

impl Session {
    pub fn new(ctx: Arc<Context>, work: String, levels: Levels, upstream: Upstream) -> Self {
        Self {
            ctx,
            work,
            levels,
            upstream,
            buffer_slots: Arc::new(Semaphore::new(BUFFERED_REQUESTS)),
            ended: CancellationToken::new(),
            owners: OwnerCache::default(),
        }
    }

    /// Runs a task that ends with the session.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(Box::pin(task)));
    }

    pub fn scope(&self) -> Result<Scope, Refusal> {
        let view = self.ctx.registry.view(&self.work).map(Scope::new);
        view.ok_or_else(|| Refusal::Unavailable("it no longer runs the work".to_owned()))
    }

    /// Returns what to hide in an object of the target's kind, or `None` if it is not the work's.
    pub async fn mask_for(
        &self,
        target: &Target,
        scope: &Scope,
        live: &Value,
    ) -> Result<Option<Mask>, Refusal> {
        let text = |field: &str| {
            live["metadata"][field]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        let key = ObjectRef {
            namespace: text("namespace"),
            name: text("name"),
            ..target.key()
        };
        let (relation, root) = if scope.has(&key) {
            let secrets = SecretFields::default();
            (Relation::Same, Root { key, secrets })
        } else if policy::may_descend(&target.call) {
            let api = (&self.ctx.client, &self.ctx.discovery);
            let applied = |owner: &OwnerReference| scope.owner(owner, &key.namespace);
            match self
                .owners
                .root(api, &key.namespace, references(&key, live), applied)
                .await?
            {
                Some(root) => (Relation::of_descendant(&root.key, &key.kind), root),
                None => return Ok(None),
            }
        } else {
            return Ok(None);
        };
        Ok(Some(scope.mask(&root, relation, live)))
    }

    /// Reads the object that the call names, and fails unless the session may see it.
    pub async fn find(&self, target: &Target) -> Result<Lookup, Refusal> {
        let request =
            UpstreamRequest::new(Method::GET, target.call.get_object().uri(&Query::default()));
        let (parts, body) = self
            .upstream
            .read(request.header(header::ACCEPT, JSON))
            .await?;
        if !parts.status.is_success() {
            return Ok(Lookup::Failed(whole(parts, body)));
        }
        let live = decode(&body)?;
        let mask = self.check_visible(target, &live).await?;
        Ok(Lookup::Found { live, mask })
    }

    pub async fn check_visible(&self, target: &Target, live: &Value) -> Result<Mask, Refusal> {
        match self.mask_for(target, &target.scope, live).await? {
            Some(mask) if mask.hides_all() => Err(Refusal::SecretObject(target.call.describe())),
            Some(mask) => Ok(mask),
            None => Err(target.foreign()),
        }
    }

    /// A work that is confined to an executor must not give a session more than that may do.
    pub async fn check_executor(&self, scope: &Scope, call: &ResourceCall) -> Result<(), Refusal> {
        let Some(executor) = scope.executor() else {
            return Ok(());
        };
        // A WebSocket opens with a GET, but running a command is a create.
        let is_stream = ["exec", "attach", "portforward"].contains(&call.subresource.as_str());
        let review = json!({"spec": {"resourceAttributes": {
            "verb": if is_stream { "create" } else { call.verb.name() },
            "group": call.group, "resource": call.resource, "subresource": call.subresource,
            "namespace": call.namespace, "name": call.name,
        }}});
        let review = Request::create(ACCESS_REVIEWS, &review).impersonate(Some(&executor));
        match self.ctx.client.send::<Value>(review).await?["status"]["allowed"] == true {
            true => Ok(()),
            false => Err(Refusal::Executor(executor)),
        }
    }
}

/// Returns an object's owners. An Event belongs to the object that it is about.
fn references(key: &ObjectRef, live: &Value) -> Vec<OwnerReference> {
    if key.kind != "Event" {
        return Vec::deserialize(&live["metadata"]["ownerReferences"]).unwrap_or_default();
    }
    let about =
        ["involvedObject", "regarding"].map(|field| OwnerReference::deserialize(&live[field]));
    about.into_iter().flatten().collect()
}

pub fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_slice(json)
        .map_err(|_| Refusal::Unavailable("its answer is not JSON".to_owned()))
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(BoxError::from)
        .boxed_unsync()
}

/// Passes on a response that holds no object.
pub fn whole(parts: Parts, body: Bytes) -> Response<Body> {
    Response::from_parts(parts, full(body))
}

pub fn json_response(code: StatusCode, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    let json = header::HeaderValue::from_static(JSON);
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}

/// Passes on an object or an error, without its secrets.
pub fn masked_response(parts: &Parts, mut answer: Value, mask: &Mask) -> Response<Body> {
    match answer["kind"] == "Status" && answer["apiVersion"] == "v1" {
        true => mask.hide_status(&mut answer),
        false => mask.hide_object(&mut answer),
    }
    let mut response = json_response(parts.status, full(answer.to_string()));
    // A warning can quote any field.
    for warning in parts
        .headers
        .get_all(header::WARNING)
        .iter()
        .filter(|_| mask.is_empty())
    {
        response
            .headers_mut()
            .append(header::WARNING, warning.clone());
    }
    response
}
