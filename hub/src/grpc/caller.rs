//! Who is at the other end of a connection.

use std::net::{IpAddr, SocketAddr};

use pennant_proto::tls::CertificateSubject;
use rustls::pki_types::CertificateDer;

/// Attached to each gRPC request.
#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    /// The address at which the caller has reached this replica.
    pub local_ip: IpAddr,
    /// Signed by the hub's CA, but possibly expired.
    pub certificate: Option<(CertificateSubject, CertificateDer<'static>)>,
}
