//! Writes what is known of a session: its status, and the Events on its work.

use jiff::Timestamp;
use kube::ResourceExt;
use pennant_api::{
    limits,
    session::{Access, DebugSession, Phase, SessionStatus},
    text::clip,
};
use pennant_runtime::{
    client::{self, Request},
    paths,
};
use serde_json::json;

use super::{cache::SessionKey, context::TunnelContext};
use crate::events::{Event, Subject, SubjectKind};

pub fn path(session: &DebugSession) -> String {
    let SessionKey { cluster, name } = SessionKey::of(session);
    paths::session_path(&cluster, &name)
}

/// Fails unless the session is still in the phase `from`, so that only one replica advances it.
pub async fn advance(
    ctx: &TunnelContext,
    session: &DebugSession,
    from: Phase,
    status: &SessionStatus,
) -> Result<(), client::Error> {
    let operations = [
        json!({"op": "test", "path": "/metadata/uid", "value": session.metadata.uid}),
        json!({"op": "test", "path": "/status/phase", "value": from}),
        json!({"op": "add", "path": "/status", "value": status}),
    ];
    let patch = Request::json_patch(format!("{}/status", path(session)), operations);
    ctx.client.run(patch.metadata()).await
}

/// If this write is lost, the session still goes once it is no longer renewed.
pub async fn end(ctx: &TunnelContext, session: &DebugSession, from: Phase, why: &str) {
    let status = SessionStatus {
        phase: Phase::Ended,
        message: clip(why, limits::MESSAGE_BYTES),
        ..SessionStatus::default()
    };
    drop(advance(ctx, session, from, &status).await);
}

pub async fn started_event(
    ctx: &TunnelContext,
    session: &DebugSession,
    access: Access,
) -> Result<(), client::Error> {
    let (user, until) = (&session.spec.user, session.expiry());
    let reason = session.spec.reason.as_ref().map(|it| format!(": {it}"));
    let reason = reason.unwrap_or_default();
    let message = format!("{user} has {access} access, until {until} at the latest{reason}");
    event(ctx, session, "SessionStarted", &message).await
}

pub async fn ended_event(
    ctx: &TunnelContext,
    session: &DebugSession,
    why: &str,
) -> Result<(), client::Error> {
    let message = format!("The session of {} has ended: {why}", session.spec.user);
    event(ctx, session, "SessionEnded", &message).await
}

/// An Event's name comes from its session and its reason, so that no replica repeats another's.
async fn event(
    ctx: &TunnelContext,
    session: &DebugSession,
    reason: &str,
    message: &str,
) -> Result<(), client::Error> {
    let (cluster, work) = (session.namespace().unwrap_or_default(), &session.spec.work);
    let uid = (ctx.cache.entry(&cluster))
        .and_then(|entry| Some(entry.state.lock().works.get(work)?.meta.uid.clone()));
    let id = session.uid().unwrap_or_default();
    let subject = Subject {
        kind: SubjectKind::Work { cluster },
        name: work.clone(),
        uid: uid.unwrap_or_default(),
    };
    let id = format!("{id}.{}", reason.to_lowercase());
    let create = Event::normal(reason, message).create(&subject, &id, Timestamp::now());
    match ctx.client.run(create).await {
        Err(error) if error.is_conflict() => Ok(()),
        other => other,
    }
}
