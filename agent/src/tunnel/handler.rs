//! Answers one request of a session: checks it, sends it on, and hides what is secret.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use pennant_runtime::tunnel;
use serde_json::Value;
use tower::BoxError;

use super::{
    call::{self, Call, Query, ResourceCall},
    list,
    policy::{self, Action},
    refusal::Refusal,
    session::{self, Body, Lookup, Reply, Session, Target},
    upstream::UpstreamRequest,
    write,
};

const PUBLIC_HEADERS: [&str; 5] = [
    "accept",
    "accept-encoding",
    "content-type",
    "if-none-match",
    "user-agent",
];
/// WebSocket and SPDY negotiate with these.
const UPGRADE_HEADERS: [&str; 7] = [
    "upgrade",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-protocol",
    "sec-websocket-version",
    "x-stream-protocol-version",
    "user-agent",
];

pub async fn handle(session: Arc<Session>, request: Request<Incoming>) -> Response<Body> {
    let counters = &session.ctx.writer.counters;
    match answer(&session, request).await {
        Ok(response) => {
            counters.session_requests.inc();
            response
        }
        Err(refusal) => {
            counters.session_refusals.inc();
            let failure = tunnel::failure(refusal.code(), &refusal.to_string());
            failure.map(|body| body.map_err(BoxError::from).boxed_unsync())
        }
    }
}

async fn answer(session: &Arc<Session>, request: Request<Incoming>) -> Reply {
    let call = match call::parse(request.method(), request.uri(), request.headers())? {
        Call::Resource(call) => call,
        Call::Public(uri) => {
            let public = UpstreamRequest::new(request.method().clone(), uri);
            let public = public.headers_from(request.headers(), &PUBLIC_HEADERS);
            let body = write::read_body(request.into_body()).await?;
            return session
                .upstream
                .send(public.body(body.into()))
                .await
                .map(streamed);
        }
    };
    let target = resolve(session, call, &request).await?;
    let is_own = target.scope.has(&target.key());
    let action = policy::action(&target.call, is_own)?;
    policy::check_level(action, session.levels)?;
    if action == Action::List {
        return list::answer(session, target).await;
    }
    let may_descend = policy::may_descend(&target.call)
        && target.scope.namespaces().contains(&*target.call.namespace);
    // A create has its name in its body, so an edit is checked later.
    if !(is_own || may_descend || action == Action::Edit) {
        return Err(target.foreign());
    }
    session.check_executor(&target.scope, &target.call).await?;
    match action {
        Action::Get | Action::List => get(session, &target).await,
        Action::Logs | Action::Connect => stream(session, &target, action, request).await,
        Action::ChangePod | Action::Edit => write::answer(session, target, action, request).await,
    }
}

async fn resolve(
    session: &Session,
    call: ResourceCall,
    request: &Request<Incoming>,
) -> Result<Target, Refusal> {
    let mapper = session.ctx.discovery.read(None).await?;
    let served = mapper
        .preferred()
        .find(|it| call.is(&it.group, &it.resource));
    Ok(Target {
        served: served
            .cloned()
            .ok_or_else(|| Refusal::Foreign(call.describe()))?,
        scope: session.scope()?,
        headers: request.headers().clone(),
        call,
    })
}

fn streamed(response: Response<Incoming>) -> Response<Body> {
    response.map(|body| body.map_err(BoxError::from).boxed_unsync())
}

async fn get(session: &Session, target: &Target) -> Reply {
    // A Scale has nothing of its object's owners or marks.
    let whole_object = match target.call.subresource.as_str() {
        "scale" => match session.find(target).await? {
            Lookup::Found { live, .. } => Some(live),
            Lookup::Failed(response) => return Ok(response),
        },
        _ => None,
    };
    let request = target.request(Method::GET, &target.call, Query::default());
    let (parts, body) = session.upstream.read(request).await?;
    if !parts.status.is_success() {
        return Ok(session::whole(parts, body));
    }
    let mut answer: Value = session::decode(&body)?;
    if !list::is_table(&answer) {
        let mask = session
            .check_visible(target, whole_object.as_ref().unwrap_or(&answer))
            .await?;
        return Ok(session::masked_response(&parts, answer, &mask));
    }
    for row in answer
        .get_mut("rows")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let mask = session
            .check_visible(target, whole_object.as_ref().unwrap_or(&row["object"]))
            .await?;
        target.show_row(row, &mask);
    }
    Ok(session::json_response(
        parts.status,
        session::full(answer.to_string()),
    ))
}

/// Passes on a pod's log, or the bytes of an upgraded connection, without reading them.
async fn stream(
    session: &Session,
    target: &Target,
    action: Action,
    mut request: Request<Incoming>,
) -> Reply {
    if let Lookup::Failed(response) = session.find(target).await? {
        return Ok(response);
    }
    let uri = target.call.uri(&target.call.query);
    let upstream = UpstreamRequest::new(request.method().clone(), uri);
    let upstream = match action {
        Action::Connect => (upstream.headers_from(&target.headers, &UPGRADE_HEADERS))
            .header(header::CONNECTION, "Upgrade"),
        _ => upstream.headers_from(&target.headers, &["user-agent"]),
    };
    let mut response = session.upstream.send(upstream).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let ends = futures::future::try_join(
            hyper::upgrade::on(&mut request),
            hyper::upgrade::on(&mut response),
        );
        session.spawn(async {
            if let Ok((caller, server)) = ends.await {
                tunnel::splice(TokioIo::new(caller), TokioIo::new(server)).await;
            }
        });
    }
    Ok(streamed(response))
}
