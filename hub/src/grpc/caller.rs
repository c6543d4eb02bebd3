//! Who is at the other end of a connection.

use std::net::SocketAddr;

use pennant_proto::tls::CertificateSubject;
use rustls::pki_types::CertificateDer;

/// Attached to each gRPC request.
#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    /// Signed by the hub's CA, but possibly expired.
    pub certificate: Option<(CertificateSubject, CertificateDer<'static>)>,
}
