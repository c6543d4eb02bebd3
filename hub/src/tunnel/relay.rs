//! Holds the agent's end of one session: waits for the ticket, copies bytes, and ends it in time.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use pennant_api::{
    digest::Digest,
    names,
    session::{Access, DebugSession, Phase, SessionStatus},
};
use pennant_proto::{
    tls::CertificateSubject,
    v1::{TunnelFrame, TunnelOpening},
};
use pennant_runtime::{
    lease::PROCESS,
    tunnel::{self, Ticket},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{OwnedSemaphorePermit, mpsc},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use tracing::Instrument;

use super::{
    cache::{Lapse, SessionKey},
    context::{MAX_SESSIONS, TunnelContext},
    records,
};

/// A ticket is good for this long after the agent has opened its end.
const TICKET_TIME: Duration = Duration::from_secs(30);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// One session checks this many tickets at once, so that a silent caller cannot keep others out.
const HANDSHAKES: usize = 4;

type Caller = TlsStream<TokioIo<Upgraded>>;

struct Relay {
    ctx: Arc<TunnelContext>,
    key: SessionKey,
    session: Arc<DebugSession>,
    agent_key: Digest,
    /// The status as this replica has last written it.
    status: SessionStatus,
    _slot: OwnedSemaphorePermit,
}

/// Answers an agent's call. `own_ip` is the address at which that call reached this replica.
pub async fn open(
    ctx: Arc<TunnelContext>,
    agent: CertificateSubject,
    own_ip: IpAddr,
    mut inbound: Streaming<TunnelFrame>,
) -> Result<BoxStream<'static, Result<TunnelFrame, Status>>, Status> {
    let first = timeout(HANDSHAKE_TIME, inbound.message()).await;
    let opening = first.ok().transpose()?.flatten().and_then(|it| it.opening);
    let opening = opening.ok_or(Status::invalid_argument("a tunnel starts with its opening"))?;
    // The certificate names the cluster, so an agent cannot take another cluster's session.
    let key = SessionKey {
        cluster: agent.cluster,
        name: opening.session.clone(),
    };
    let session = ctx.sessions.find(&key, |_| true).await;
    let session = session.filter(|_| is_enrolled(&ctx, &key.cluster, &agent.key));
    let session = session.ok_or(Status::not_found("the hub has no such session"))?;
    let slot = ctx.session_slots.clone().try_acquire_owned().map_err(|_| {
        Status::resource_exhausted(format!(
            "this hub replica has {MAX_SESSIONS} sessions already"
        ))
    })?;
    let relay = Relay {
        status: ready_status(&ctx, &session, opening, own_ip),
        ctx,
        key,
        session,
        agent_key: agent.key,
        _slot: slot,
    };
    let (outbound, frames) = mpsc::channel(2);
    let (cluster, spec) = (&relay.key.cluster, &relay.session.spec);
    let span = tracing::info_span!("session", cluster, work = spec.work, user = spec.user);
    tokio::spawn(relay.run(inbound, outbound).instrument(span));
    Ok(ReceiverStream::new(frames).map(Ok).boxed())
}

fn is_enrolled(ctx: &TunnelContext, cluster: &str, key: &Digest) -> bool {
    ctx.cache.entry(cluster).is_some_and(|entry| {
        let cluster = entry.state.lock();
        cluster
            .live_managed()
            .is_some_and(|it| it.spec.accepts(key))
    })
}

fn ready_status(
    ctx: &TunnelContext,
    session: &DebugSession,
    opening: TunnelOpening,
    own_ip: IpAddr,
) -> SessionStatus {
    let listening = Some(ctx.admin_address.ip()).filter(|ip| !ip.is_unspecified());
    let ip = listening.unwrap_or(own_ip.to_canonical());
    let namespace = Some(opening.default_namespace).filter(|name| names::is_label(name));
    SessionStatus {
        phase: Phase::Ready,
        access: (opening.access.parse().unwrap_or(Access::None)).min(session.spec.access),
        default_namespace: namespace.unwrap_or_default(),
        replica: PROCESS.clone(),
        address: SocketAddr::new(ip, ctx.admin_address.port()).to_string(),
        service: ctx.service.clone(),
        ca_sha256: ctx.ca.get().fingerprint.to_string(),
        message: String::new(),
    }
}

impl Relay {
    async fn run(mut self, inbound: Streaming<TunnelFrame>, outbound: mpsc::Sender<TunnelFrame>) {
        let (ctx, session) = (self.ctx.clone(), self.session.clone());
        let (sender, callers) = mpsc::channel(1);
        if ctx.waiting.lock().contains_key(&self.key) {
            return;
        }
        ctx.waiting.lock().insert(self.key.clone(), sender);
        let ready = records::advance(&ctx, &session, Phase::Pending, &self.status).await;
        let caller = match ready {
            Ok(()) => Some(self.await_ticket(callers, &outbound).await),
            Err(error) => {
                tracing::warn!(%error, "cannot take the session up");
                None
            }
        };
        ctx.waiting.lock().remove(&self.key);
        let why = match caller {
            Some(Ok(caller)) => self.serve(caller, inbound, outbound).await,
            Some(Err(why)) => why,
            None => return,
        };
        records::end(&ctx, &session, self.status.phase, &why).await;
    }

    async fn await_ticket(
        &self,
        callers: mpsc::Receiver<Upgraded>,
        outbound: &mpsc::Sender<TunnelFrame>,
    ) -> Result<Caller, String> {
        let checked = ReceiverStream::new(callers)
            .map(|connection| timeout(HANDSHAKE_TIME, self.check_ticket(connection)))
            .buffer_unordered(HANDSHAKES);
        let mut admitted = checked.filter_map(|it| std::future::ready(it.ok().flatten()));
        tokio::select! {
            biased;
            why = self.ended() => Err(why.to_owned()),
            () = outbound.closed() => Err("the agent has closed the tunnel".to_owned()),
            () = tokio::time::sleep(TICKET_TIME) => Err("its ticket was not used in time".to_owned()),
            Some(caller) = admitted.next() => Ok(caller),
        }
    }

    async fn check_ticket(&self, connection: Upgraded) -> Option<Caller> {
        let acceptor = TlsAcceptor::from(self.ctx.ca.get().serving(Timestamp::now()).ok()?.config);
        let mut caller = acceptor.accept(TokioIo::new(connection)).await.ok()?;
        let mut ticket = Ticket::default();
        caller.read_exact(&mut ticket).await.ok()?;
        let wanted = Digest::from_hex(&self.session.spec.ticket_sha256)?;
        if Digest::of(&ticket).equals_in_constant_time(&wanted) {
            return Some(caller);
        }
        self.ctx.counters.bad_tickets.inc();
        None
    }

    /// Returns why the session ended. No byte passes before its start is on record.
    async fn serve(
        &mut self,
        mut caller: Caller,
        inbound: Streaming<TunnelFrame>,
        outbound: mpsc::Sender<TunnelFrame>,
    ) -> String {
        let (ctx, session) = (self.ctx.clone(), self.session.clone());
        let open = SessionStatus {
            phase: Phase::Open,
            ..self.status.clone()
        };
        let (marked, announced) = tokio::join!(
            records::advance(&ctx, &session, Phase::Ready, &open),
            records::started_event(&ctx, &session, open.access)
        );
        if marked.is_ok() {
            self.status = open;
        }
        let copying = async {
            if let Err(error) = marked.and(announced) {
                return format!("the hub cannot record its start: {error}");
            }
            ctx.counters.sessions_opened.inc();
            tracing::info!(access = %self.status.access, "session started");
            if caller.write_u8(1).await.and(caller.flush().await).is_ok() {
                drop(tunnel::pump(caller, inbound, outbound).await);
            }
            "its command has ended, or its connection has broken".to_owned()
        };
        let why = tokio::select! {
            biased;
            why = self.ended() => why.to_owned(),
            why = copying => why,
        };
        tracing::info!(cause = why, "session ended");
        if let Err(error) = records::ended_event(&ctx, &session, &why).await {
            tracing::warn!(%error, "cannot record the end of the session");
        }
        why
    }

    /// Waits until the session must end, and returns why.
    async fn ended(&self) -> &'static str {
        let ctx = &self.ctx;
        let left = self.session.expiry().duration_since(Timestamp::now());
        let revoked = async {
            let entry = ctx.cache.entry(&self.key.cluster);
            let mut changes = entry.map(|entry| entry.changed.subscribe())?;
            while is_enrolled(ctx, &self.key.cluster, &self.agent_key) {
                changes.changed().await.ok()?;
            }
            Some(())
        };
        tokio::select! {
            () = tokio::time::sleep(left.try_into().unwrap_or_default()) => "its time is over",
            () = ctx.shutdown.cancelled() => "the hub replica is shutting down",
            _ = revoked => "the agent's key is no longer enrolled",
            lapse = ctx.sessions.lapsed(&self.session) => match lapse {
                Lapse::Deleted => "it was deleted",
                Lapse::Unrenewed(_) => "it was no longer renewed",
            },
        }
    }
}
