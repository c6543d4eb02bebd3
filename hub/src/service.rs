//! The gRPC handlers. They convert and call.

use std::sync::Arc;

use pennant_common::tls::Subject;
use pennant_proto::v1::{self, hub_server};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::Instrument;

use crate::{enrol, run::Hub, session};

pub struct Service(pub Arc<Hub>);

#[tonic::async_trait]
impl hub_server::Hub for Service {
    type LinkStream = ReceiverStream<Result<v1::HubMessage, Status>>;

    async fn enrol(
        &self,
        request: Request<v1::EnrolRequest>,
    ) -> Result<Response<v1::EnrolResponse>, Status> {
        let peer = request.remote_addr().map(tracing::field::display);
        match enrol::enrol(&self.0, request.get_ref()).await {
            Ok(response) => {
                tracing::info!(peer, cluster = response.cluster, "agent enrolled");
                Ok(Response::new(response))
            }
            Err(error) => {
                tracing::warn!(peer, %error, "enrolment failed");
                Err(error.into())
            }
        }
    }

    async fn link(
        &self,
        request: Request<Streaming<v1::AgentMessage>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let subject = (request.peer_certs())
            .and_then(|chain| Subject::of(chain.first()?))
            .ok_or_else(|| {
                Status::unauthenticated("a client certificate is needed; enrol first")
            })?;
        let span = tracing::info_span!("link", cluster = subject.cluster);
        let mut inbound = request.into_inner();
        let opening = session::open(self.0.clone(), subject, &mut inbound);
        let session = opening.instrument(span.clone()).await?;
        let (outbound, stream) = mpsc::channel(2);
        tokio::spawn(session.run(inbound, outbound).instrument(span));
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
