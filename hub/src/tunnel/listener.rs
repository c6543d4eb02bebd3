//! Takes people's requests on the admin port, and passes each to the replica that holds its session.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use pennant_api::session::Phase;
use pennant_runtime::{
    lease::PROCESS,
    tunnel::{self, FORWARDED, PROTOCOL},
};
use tokio::sync::SetOnce;

use super::{
    cache::SessionKey,
    context::{MAX_CALLERS, TunnelContext},
};

/// The admin port opens first, so the context comes later.
pub type LateContext = Arc<SetOnce<Arc<TunnelContext>>>;

type Refusal = (StatusCode, String);

pub fn routes(ctx: LateContext) -> Router {
    Router::new().route("/tunnel/{cluster}/{name}", get(handle).with_state(ctx))
}

async fn handle(
    State(ctx): State<LateContext>,
    Path((cluster, name)): Path<(String, String)>,
    mut request: Request,
) -> Response {
    let is_forwarded = request.headers().contains_key(FORWARDED);
    let (key, upgrade) = (
        SessionKey { cluster, name },
        hyper::upgrade::on(&mut request),
    );
    let outcome = match (ctx.get(), request.headers().get(header::UPGRADE)) {
        (None, _) => Err(unavailable("this replica is starting".to_owned())),
        (Some(ctx), Some(asked)) if asked == PROTOCOL => {
            route(ctx, key, upgrade, is_forwarded).await
        }
        _ => Err((
            StatusCode::BAD_REQUEST,
            format!("the upgrade to {PROTOCOL} did not arrive; a proxy may have removed it"),
        )),
    };
    let upgraded = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, PROTOCOL)];
    match outcome {
        Ok(()) => (StatusCode::SWITCHING_PROTOCOLS, upgraded).into_response(),
        Err((code, message)) => tunnel::failure(code, &message).into_response(),
    }
}

fn unavailable(message: String) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, message)
}

async fn route(
    ctx: &Arc<TunnelContext>,
    key: SessionKey,
    upgrade: OnUpgrade,
    is_forwarded: bool,
) -> Result<(), Refusal> {
    let slot = (ctx.caller_slots.clone().try_acquire_owned())
        .map_err(|_| unavailable(format!("this replica has {MAX_CALLERS} callers already")))?;
    let local = ctx.waiting.lock().get(&key).cloned();
    if let Some(relay) = local {
        tokio::spawn(async move {
            let _slot = slot;
            if let Ok(connection) = upgrade.await {
                drop(relay.send(connection).await);
            }
        });
        return Ok(());
    }
    let session = ctx.sessions.find(&key, |it| it.phase() != Phase::Pending);
    let status = session.await.and_then(|it| it.status.clone());
    let is_elsewhere = |replica: &str| !is_forwarded && replica != *PROCESS;
    let Some(status) = status.filter(|it| it.phase == Phase::Ready && is_elsewhere(&it.replica))
    else {
        let message = "no such session waits for its ticket; it may have expired or been used";
        return Err((StatusCode::NOT_FOUND, message.to_owned()));
    };
    let holder = tunnel::dial(
        &status.address,
        &tunnel::path(&key.cluster, &key.name),
        true,
    )
    .await;
    let holder = holder.map_err(|error| {
        unavailable(format!(
            "cannot reach the replica {}: {error}",
            status.replica
        ))
    })?;
    ctx.counters.sessions_forwarded.inc();
    let ctx = ctx.clone();
    tokio::spawn(async move {
        let _slot = slot;
        let Ok(connection) = upgrade.await else {
            return;
        };
        tokio::select! {
            () = tunnel::splice(TokioIo::new(connection), TokioIo::new(holder)) => {}
            _ = ctx.sessions.wait_for(&key, |session| session.is_none()) => {}
        }
    });
    Ok(())
}
