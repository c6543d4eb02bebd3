//! Serves debugging sessions: an API server that has only one work's objects.
//!
//! Two checks stand between a person and the cluster. This module refuses whatever is not the
//! work's, and RBAC allows the session nothing else but lists and pods in the work's namespaces.
//!
//! | Modules, from the top | Job |
//! |---|---|
//! | this one, `server` | a session from start to end, and its connections |
//! | `handler` | one request |
//! | `list`, `write` | lists and watches, and changes |
//! | `session` | what a session's requests share, and whose an object is |
//! | `grant`, `upstream` | the session's roles, and requests in the person's name |
//! | `call`, `payload`, `policy`, `scope`, `mask`, `refusal` | pure: what is asked, what is allowed, and what is hidden |

mod call;
mod grant;
mod handler;
mod list;
mod mask;
mod payload;
mod policy;
mod refusal;
mod scope;
mod server;
mod session;
mod upstream;
mod write;

use std::{sync::Arc, time::Duration};

use pennant_api::session::{Access, LONGEST};
use pennant_proto::{
    dial::HubUrl,
    v1::{TunnelFrame, TunnelOpening},
};
use pennant_runtime::{request::TunnelQuery, tunnel};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use tracing::Instrument;

use self::{grant::Grant, policy::Levels, session::Session, upstream::Upstream};
pub use self::{
    grant::remove_leftovers,
    mask::{Mask, Relation},
    scope::Scope,
};
use crate::{hub_client, reconcile::context::Context};

const MAX_SESSIONS: usize = 8;
const GRANT_RETRY: Duration = Duration::from_secs(5);
const OPENING_TIME: Duration = Duration::from_secs(15);

pub struct Tunnels {
    ctx: Arc<Context>,
    access: Access,
    hub: HubUrl,
    slots: Arc<Semaphore>,
    /// The agent waits for these tasks at shutdown, so that they can remove their grants.
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

/// Tells `open` how the opening went. It is `None` once it has.
type Opened = Option<oneshot::Sender<Result<(), String>>>;

impl Tunnels {
    pub fn new(
        ctx: Arc<Context>,
        access: Access,
        hub: HubUrl,
        tasks: TaskTracker,
        shutdown: CancellationToken,
    ) -> Self {
        Self {
            ctx,
            access,
            hub,
            slots: Arc::new(Semaphore::new(MAX_SESSIONS)),
            tasks,
            shutdown,
        }
    }

    /// Returns once the hub has the agent's end. The session goes on in a task of its own.
    pub async fn open(self: Arc<Self>, work: String, query: TunnelQuery) -> Result<(), String> {
        if self.access.min(query.access) == Access::None {
            return Err(
                "access is off on this cluster; turn it on with `pennant cluster join --access debug`, \
                 the chart's value `access`, or the agent's flag --access"
                    .to_owned(),
            );
        }
        let slot = (self.slots.clone().try_acquire_owned())
            .map_err(|_| format!("the agent has {MAX_SESSIONS} sessions open already"))?;
        let (opened, outcome) = oneshot::channel();
        let span = tracing::info_span!("session", work, user = query.user);
        let tasks = self.tasks.clone();
        let running = async move {
            let (mut opened, counters) = (Some(opened), &self.ctx.writer.counters);
            let mut grant = Grant::new(self.ctx.writer.clone(), &query.user);
            counters.sessions_started.inc();
            let end = Box::pin(self.run(work, query, &mut grant, &mut opened)).await;
            match (end, opened) {
                (Err(why), Some(opened)) => drop(opened.send(Err(why))),
                (end, _) => tracing::info!(cause = end.err(), "session ended"),
            }
            // The next of a script's commands need not wait for this one's roles to go.
            drop(slot);
            grant.remove().await;
            counters.sessions_ended.inc();
        };
        tasks.spawn(running.instrument(span));
        (outcome.await).unwrap_or_else(|_| Err("the agent is shutting down".to_owned()))
    }

    /// A write of the grant is never cancelled, or it could land after the grant's removal.
    async fn run(
        &self,
        work: String,
        query: TunnelQuery,
        grant: &mut Grant,
        opened: &mut Opened,
    ) -> Result<(), String> {
        let left = Duration::from_secs(query.seconds.clamp(0, LONGEST.as_secs()).unsigned_abs());
        let mut deadline = std::pin::pin!(tokio::time::sleep(left));
        let (ctx, access) = (&self.ctx, self.access.min(query.access));
        let mut changes = ctx.registry.changes();
        let scope = || {
            let view = ctx.registry.view(&work).map(Scope::new);
            view.ok_or_else(|| format!("the agent does not run the work {work}"))
        };
        let rules = policy::rules(&scope()?, access);
        let (hub, granted) = tokio::join!(
            hub_client::dial(&self.hub, &*ctx.writer),
            grant.create(rules)
        );
        granted?;
        let upstream = Upstream::new(ctx.writer.clone(), grant.identity().clone())?;
        upstream.await_rights(grant.rules()).await?;

        let (outbound, frames) = mpsc::channel(2);
        let opening = TunnelOpening {
            session: query.session,
            access: access.to_string(),
            default_namespace: scope()?.default_namespace(),
        };
        drop(outbound.try_send(TunnelFrame {
            opening: Some(opening),
            ..TunnelFrame::default()
        }));
        let mut hub = hub?;
        let inbound = tokio::time::timeout(OPENING_TIME, hub.tunnel(ReceiverStream::new(frames)))
            .await
            .map_err(|_| "the hub did not take the tunnel in time".to_owned())?
            .map_err(|status| status.message().to_owned())?;
        opened.take().map(|it| it.send(Ok(())));
        tracing::info!(%access, "session started");

        let levels = Levels {
            agent: self.access,
            person: query.access,
        };
        let session = Arc::new(Session::new(ctx.clone(), work.clone(), levels, upstream));
        let _ending = session.ended.clone().drop_guard();
        let (near, far) = tokio::io::duplex(2 * tunnel::BUFFER_BYTES);
        session.spawn(server::serve(session.clone(), near));
        let pumping = tunnel::pump(far, inbound.into_inner(), outbound);
        let mut pumping = AbortOnDropHandle::new(tokio::spawn(pumping));
        let mut is_behind = false;
        loop {
            tokio::select! {
                _ = &mut pumping => return Ok(()),
                () = &mut deadline => return Err("its time is over".to_owned()),
                () = self.shutdown.cancelled() => return Err("the agent is shutting down".to_owned()),
                _ = changes.changed() => {}
                () = tokio::time::sleep(GRANT_RETRY), if is_behind => {}
            }
            // The checks of each request follow the work at once, so the roles may lag behind.
            is_behind = grant
                .update(policy::rules(&scope()?, access))
                .await
                .is_err();
        }
    }
}
