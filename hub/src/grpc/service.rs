//! The gRPC handlers, which apply rate limits and then call `enrol`, `session` or `tunnel`.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use pennant_proto::{
    tls::{CertificateSubject, Validity},
    v1::{self, hub_server},
};
use rustls::pki_types::CertificateDer;
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::Instrument;

use super::{caller::Caller, context::GrpcContext, enrol, refusal, session};
use crate::{ca::AgentKey, tunnel::relay};

pub struct Service(pub Arc<GrpcContext>);

impl Service {
    /// Counts the refusal without logging it, so that a flood does not fill the log.
    fn too_many(&self) -> Status {
        self.0.counters.over_limit.inc();
        Status::resource_exhausted("too many attempts; the hub takes one a second")
    }

    fn admit<T>(
        &self,
        request: &Request<T>,
    ) -> Result<(CertificateSubject, CertificateDer<'static>), Status> {
        let (_, subject, certificate) = authenticated(request)?;
        match self.0.limits.calls.take(subject.key, 1, Instant::now()) {
            true => Ok((subject, certificate)),
            false => Err(self.too_many()),
        }
    }
}

fn authenticated<T>(
    request: &Request<T>,
) -> Result<(&Caller, CertificateSubject, CertificateDer<'static>), Status> {
    let caller = request.extensions().get::<Caller>();
    let (caller, (subject, certificate)) = caller
        .and_then(|caller| Some((caller, caller.certificate.clone()?)))
        .ok_or_else(|| Status::unauthenticated("a client certificate is needed; enrol first"))?;
    Ok((caller, subject, certificate))
}

fn check_expiry(certificate: &CertificateDer<'_>) -> Result<(), Status> {
    match Validity::of(certificate).is_some_and(|validity| validity.ends >= Timestamp::now()) {
        true => Ok(()),
        false => Err(Status::unauthenticated(
            "the certificate has expired; renew it",
        )),
    }
}

#[tonic::async_trait]
impl hub_server::Hub for Service {
    type LinkStream = BoxStream<'static, Result<v1::HubMessage, Status>>;
    type TunnelStream = BoxStream<'static, Result<v1::TunnelFrame, Status>>;

    async fn enrol(
        &self,
        request: Request<v1::EnrolRequest>,
    ) -> Result<Response<v1::EnrolResponse>, Status> {
        let ctx = &self.0;
        let token = ctx.tokens.recognise(&request.get_ref().token);
        let limiter = match token {
            Some((_, true)) => &ctx.limits.group_enrolments,
            _ => &ctx.limits.enrolments,
        };
        if !limiter.take(token.map(|(id, _)| id), 1, Instant::now()) {
            return Err(self.too_many());
        }
        let caller = request.extensions().get::<Caller>();
        let peer = caller.map(|caller| tracing::field::display(caller.address));
        match enrol::enrol(ctx, request.get_ref()).await {
            Ok(response) => {
                ctx.counters.enrolments.inc();
                tracing::info!(peer, cluster = response.cluster, "agent enrolled");
                Ok(Response::new(response))
            }
            Err(error) => {
                if matches!(error, refusal::Error::Refused(_)) {
                    ctx.counters.bad_tokens.inc();
                }
                tracing::warn!(peer, %error, "enrolment failed");
                Err(error.into())
            }
        }
    }

    async fn renew(
        &self,
        request: Request<v1::RenewRequest>,
    ) -> Result<Response<v1::RenewResponse>, Status> {
        let (subject, certificate) = self.admit(&request)?;
        session::enrolled(&self.0, &subject).await?;
        let certificate_pem = AgentKey::from_certificate(&certificate)
            .and_then(|agent_key| self.0.ca.get().sign(&agent_key, &subject.cluster).ok())
            .ok_or_else(|| Status::internal("the hub cannot sign this key"))?;
        self.0.counters.renewals.inc();
        tracing::info!(cluster = subject.cluster, "certificate renewed");
        Ok(Response::new(v1::RenewResponse { certificate_pem }))
    }

    async fn link(
        &self,
        request: Request<Streaming<v1::AgentMessage>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let (subject, certificate) = self.admit(&request)?;
        check_expiry(&certificate)?;
        let span = tracing::info_span!("link", cluster = subject.cluster);
        let mut inbound = request.into_inner();
        let opening = session::open(self.0.clone(), subject, &mut inbound);
        let session = Box::pin(opening.instrument(span.clone())).await?;
        let (outbound, stream) = mpsc::channel(2);
        tokio::spawn(session.run(inbound, outbound).instrument(span));
        Ok(Response::new(
            ReceiverStream::new(stream).map(|item| *item).boxed(),
        ))
    }

    /// This takes nothing from the key's rate, or people's sessions could keep a stream from opening.
    async fn tunnel(
        &self,
        request: Request<Streaming<v1::TunnelFrame>>,
    ) -> Result<Response<Self::TunnelStream>, Status> {
        let (caller, subject, certificate) = authenticated(&request)?;
        check_expiry(&certificate)?;
        let (ctx, own_ip) = (self.0.tunnel.clone(), caller.local_ip);
        let frames = relay::open(ctx, subject, own_ip, request.into_inner()).await?;
        Ok(Response::new(frames))
    }
}
