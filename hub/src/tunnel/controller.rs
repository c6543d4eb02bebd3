//! Watches DebugSessions: asks agents to open the new ones, and deletes those that have lapsed.

use std::{collections::BTreeMap, sync::Arc};

use futures::TryStreamExt;
use jiff::Timestamp;
use kube::{Api, runtime::watcher::Config};
use pennant_api::{
    names,
    session::{DebugSession, POLICY, Phase, SessionSpec},
};
use pennant_runtime::{
    client::Request,
    paths,
    request::{Query, TunnelQuery},
    watch::{self, Change, Relist},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{
    cache::{Lapse, SessionKey},
    context::TunnelContext,
    records,
};
use crate::query;

/// Every replica runs this. It never returns.
pub async fn run(ctx: Arc<TunnelContext>) {
    let (mut tasks, mut relist) = (BTreeMap::new(), Relist::default());
    let handle = |change: Change<DebugSession>| match change {
        Change::Init => relist.start(std::mem::take(&mut tasks)),
        Change::InitDone => {
            (relist.finish().into_iter()).for_each(|(key, _)| ctx.sessions.remove(&key))
        }
        Change::Present(session) if session.metadata.deletion_timestamp.is_none() => {
            let (key, session) = (SessionKey::of(&session), Arc::new(session));
            ctx.sessions.insert(session.clone());
            let known = tasks.remove(&key).or_else(|| relist.confirm(&key));
            let known = known.filter(|(uid, _)| *uid == session.metadata.uid);
            let task = known.unwrap_or_else(|| {
                let uid = session.metadata.uid.clone();
                let task = tokio::spawn(reconcile(ctx.clone(), session));
                (uid, AbortOnDropHandle::new(task))
            });
            tasks.insert(key, task);
        }
        // A finalizer must not keep a deleted session open.
        Change::Present(session) | Change::Deleted(session) => {
            tasks.remove(&SessionKey::of(&session));
            ctx.sessions.remove(&SessionKey::of(&session));
        }
        Change::Broken { .. } => {}
    };
    let api = Api::all(ctx.client.kube());
    watch::run("DebugSessions", api, Config::default(), handle).await;
}

async fn reconcile(ctx: Arc<TunnelContext>, session: Arc<DebugSession>) {
    let key = SessionKey::of(&session);
    let opening = async {
        let is_taken = |it: Option<&DebugSession>| it.is_none_or(|it| it.phase() != Phase::Pending);
        tokio::select! {
            biased;
            _ = ctx.sessions.wait_for(&key, is_taken) => {}
            Err(why) = ask_agent(&ctx, &key, &session) => {
                ctx.counters.sessions_refused.inc();
                records::end(&ctx, &session, Phase::Pending, &why).await;
            }
        }
    };
    let collecting = async {
        while let Lapse::Unrenewed(last) = ctx.sessions.lapsed(&session).await {
            collect(&ctx, &last).await;
        }
    };
    tokio::join!(opening, collecting);
}

/// Waits until this replica holds the agent's stream, which only one replica does.
async fn ask_agent(
    ctx: &TunnelContext,
    key: &SessionKey,
    session: &DebugSession,
) -> Result<(), String> {
    let SessionSpec { work, user, .. } = &session.spec;
    if !names::is_work_name(work) {
        return Err("spec.work is not the name of a work".to_owned());
    }
    let question = Query::Tunnel(TunnelQuery {
        session: key.name.clone(),
        user: user.clone(),
        access: session.spec.access,
        seconds: session.expiry().duration_since(Timestamp::now()).as_secs(),
    });
    let answer = query::ask(&ctx.cache, &key.cluster, work, &question).await;
    check_policy(ctx, &key.cluster).await?;
    answer.try_for_each(async |_| Ok(())).await
}

/// Without its admission policy a session could have any name in it, so this tries a forged one.
async fn check_policy(ctx: &TunnelContext, cluster: &str) -> Result<(), String> {
    let forged = DebugSession::new("forged", SessionSpec::default());
    let trial = Request::create(paths::sessions_path(cluster), &forged).dry_run(true);
    match ctx.client.run(trial).await {
        Err(error) if error.code() == Some(422) && error.to_string().contains(POLICY) => Ok(()),
        Err(error) => Err(format!("the hub cannot check who is asking: {error}")),
        Ok(()) => Err(format!(
            "the admission policy {POLICY} is not in force, so the hub cannot tell who is asking; \
             run `pennant crds hub | kubectl apply --server-side -f -`"
        )),
    }
}

/// A failure here is retried when the session next lapses.
async fn collect(ctx: &TunnelContext, session: &DebugSession) {
    // The replica that held an open session may have died without recording its end.
    if session.phase() == Phase::Open {
        let recorded = records::ended_event(ctx, session, "it was no longer renewed").await;
        if recorded.is_err_and(|error| error.is_transient()) {
            return;
        }
    }
    let unchanged =
        json!({"preconditions": {"resourceVersion": session.metadata.resource_version}});
    let delete = Request::delete(records::path(session), &unchanged);
    drop(ctx.client.run(delete).await);
}
