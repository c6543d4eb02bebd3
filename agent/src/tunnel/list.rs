//! Answers a list or a watch with the work's objects alone.
//!
//! A session may read only the work's namespaces, so a call for all namespaces is made once in each.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyDataStream, BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use pennant_api::limits;
use pennant_runtime::tunnel::BUFFER_BYTES;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::Semaphore;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use tower::BoxError;

use super::{
    call::{ResourceCall, Verb},
    policy,
    refusal::Refusal,
    session::{self, Body, Reply, Session, Target},
    upstream,
};

/// A page of the largest objects that etcd stores still fits in one response.
const PAGE_SIZE: &str = "40";
/// This limits a list as the session gets it.
const LIST_BYTES: usize = 32 << 20;
/// All sessions together read at most this many pages at once.
static PAGE_SLOTS: Semaphore = Semaphore::const_new(2);
const SELECTORS: [&str; 2] = ["labelSelector", "fieldSelector"];
/// An empty list would otherwise say that the cluster has no such objects.
const ONLY_THE_ADDON: &str =
    "299 - \"a session shows only the addon's own objects, and their pods and Events\"";

pub fn is_table(answer: &Value) -> bool {
    answer["kind"] == "Table" && answer["apiVersion"] == "meta.k8s.io/v1"
}

pub async fn answer(session: &Arc<Session>, target: Target) -> Reply {
    let mut calls = Vec::new();
    for namespace in policy::list_namespaces(&target.call, &target.scope, target.served.namespaced)?
    {
        let call = ResourceCall {
            namespace,
            ..target.call.clone()
        };
        session.check_executor(&target.scope, &call).await?;
        calls.push(call);
    }
    let mut response = match target.call.verb {
        Verb::Watch => watch(session, target, &calls).await?,
        _ => list(session, &target, &calls).await?,
    };
    if calls.is_empty() {
        let warning = HeaderValue::from_static(ONLY_THE_ADDON);
        response.headers_mut().insert(header::WARNING, warning);
    }
    Ok(response)
}

/// The items stay unparsed, so that only one at a time takes the memory of a tree.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    metadata: kube::core::ListMeta,
    column_definitions: Option<Value>,
    #[serde(borrow, alias = "rows")]
    items: Option<Vec<&'a RawValue>>,
}

/// Returns whether the session may see an item or a row, and hides what is secret in it.
async fn show(
    session: &Session,
    target: &Target,
    item: &mut Value,
    is_row: bool,
) -> Result<bool, Refusal> {
    let live = if is_row { &item["object"] } else { &*item };
    let mask = session.mask_for(target, &session.scope()?, live).await?;
    let Some(mask) = mask.filter(|mask| !mask.hides_all()) else {
        return Ok(false);
    };
    match is_row {
        true => target.show_row(item, &mask),
        false => mask.hide_object(item),
    }
    Ok(true)
}

/// Answers in one page, since the caller's `limit` would count objects that it cannot see.
async fn list(session: &Session, target: &Target, calls: &[ResourceCall]) -> Reply {
    let slot = session.buffer_slots.clone().acquire_owned().await;
    let (mut items, mut columns, mut version) = (String::new(), None, None);
    for call in calls {
        let mut next = Some(String::new());
        while let Some(token) = next {
            let _page_slot = PAGE_SLOTS.acquire().await;
            let query =
                (call.query.only(&SELECTORS).with("limit", PAGE_SIZE)).with("continue", &token);
            let (parts, body) = session
                .upstream
                .read(target.request(Method::GET, call, query))
                .await?;
            if !parts.status.is_success() {
                return Ok(session::whole(parts, body));
            }
            let page: Page<'_> = session::decode(&body)?;
            columns = columns.or(page.column_definitions);
            // A watch from the earliest version misses nothing in any namespace.
            version = version.or(page.metadata.resource_version);
            next = page.metadata.continue_.filter(|token| !token.is_empty());
            for raw in page.items.into_iter().flatten() {
                let mut item: Value = session::decode(raw.get().as_bytes())?;
                if show(session, target, &mut item, columns.is_some()).await? {
                    items += if items.is_empty() { "" } else { "," };
                    items += &item.to_string();
                }
            }
            if items.len() > LIST_BYTES {
                return Err(Refusal::TooLarge {
                    what: "the list",
                    mib: LIST_BYTES >> 20,
                });
            }
        }
    }
    let metadata = json!({"resourceVersion": version.as_deref().unwrap_or("0")});
    let head = match columns {
        Some(columns) => format!(
            r#"{{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{metadata},"columnDefinitions":{columns},"rows":["#
        ),
        None => {
            let (kind, api_version) = (
                json!(format!("{}List", target.served.kind)),
                json!(target.call.api_version()),
            );
            format!(r#"{{"kind":{kind},"apiVersion":{api_version},"metadata":{metadata},"items":["#)
        }
    };
    items.insert_str(0, &head);
    let all = Bytes::from(items + "]}\n");
    // The slot is held until the caller has read the list.
    let chunks = (0..all.len()).step_by(BUFFER_BYTES).map(move |start| {
        let _slot = &slot;
        Ok(all.slice(start..all.len().min(start + BUFFER_BYTES)))
    });
    Ok(session::json_response(
        StatusCode::OK,
        body_of(stream::iter(chunks)),
    ))
}

fn body_of(chunks: impl Stream<Item = Result<Bytes, BoxError>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

async fn watch(session: &Arc<Session>, target: Target, calls: &[ResourceCall]) -> Reply {
    // Its bookmark would come once from each namespace. A client falls back to a list.
    if target.call.query.is_set("sendInitialEvents") {
        return Err(Refusal::Malformed(
            "a session does not serve sendInitialEvents",
        ));
    }
    let mut watches = vec![stream::pending().boxed()];
    for call in calls {
        let query = call.query.only(&[
            SELECTORS[0],
            SELECTORS[1],
            "resourceVersion",
            "timeoutSeconds",
        ]);
        let request = target.request(Method::GET, call, query.with("watch", "true"));
        let response = session.upstream.send(request).await?;
        if !response.status().is_success() {
            let (parts, body) = upstream::read_whole(response).await?;
            return Ok(session::whole(parts, body));
        }
        watches.push(lines(response.into_body()).boxed());
    }
    let watch = Watch {
        session: session.clone(),
        target,
        columns: None,
    };
    let events = stream::try_unfold(
        (watch, stream::select_all(watches)),
        async |(mut watch, mut lines)| {
            // The end of one namespace's watch ends them all, so that the client starts again.
            while let Some(Some(line)) = lines.next().await {
                if let Some(event) = watch.show(session::decode(line.as_bytes())?).await? {
                    return Ok(Some((Bytes::from(format!("{event}\n")), (watch, lines))));
                }
            }
            Ok(None)
        },
    );
    Ok(session::json_response(StatusCode::OK, body_of(events)))
}

/// Returns a watch's events, and then `None`.
fn lines(body: Incoming) -> impl Stream<Item = Option<String>> + Send {
    let reader = StreamReader::new(BodyDataStream::new(body).map_err(io::Error::other));
    let lines = FramedRead::new(
        reader,
        LinesCodec::new_with_max_length(2 * limits::OBJECT_BYTES),
    );
    lines.map(Result::ok).chain(stream::iter([None]))
}

struct Watch {
    session: Arc<Session>,
    target: Target,
    /// Only a table's first event has the columns, and the session may not see that event.
    columns: Option<Value>,
}

impl Watch {
    async fn show(&mut self, mut event: Value) -> Result<Option<Value>, Refusal> {
        if event["type"] == "ERROR" {
            return Ok(Some(event));
        }
        let (session, target) = (&*self.session, &self.target);
        let Some(object) = event.get_mut("object") else {
            return Ok(None);
        };
        if !is_table(object) {
            return Ok(show(session, target, object, false).await?.then_some(event));
        }
        let columns = Some(object["columnDefinitions"].take()).filter(Value::is_array);
        self.columns = self.columns.take().or(columns);
        let mut row = object
            .pointer_mut("/rows/0")
            .map(Value::take)
            .unwrap_or_default();
        if !show(session, target, &mut row, true).await? {
            return Ok(None);
        }
        (object["rows"], object["columnDefinitions"]) = (json!([row]), self.columns.take().into());
        Ok(Some(event))
    }
}
