//! Who is at the other end of a connection.

use std::net::SocketAddr;

use pennant_proto::tls::CertificateSubject;
use rustls::pki_types::CertificateDer;

/// Who is calling. Each request carries it.
#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    /// From the hub's CA, and perhaps expired.
    pub certificate: Option<(CertificateSubject, CertificateDer<'static>)>,
}
