//! An accepted connection, which holds its caller's permit and limits a caller with no certificate.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pennant_api::digest::Digest;
use pennant_proto::tls::CertificateSubject;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    time::Sleep,
};
use tokio_rustls::server::TlsStream;
use tonic::transport::server::Connected;

use super::caller::Caller;
use crate::rate_limit::{ConnectionPermit, Limits};

/// A caller with no certificate can only enrol, which takes one small message.
const UNAUTHENTICATED_BYTES: usize = 64 << 10;
const UNAUTHENTICATED_TIME: Duration = Duration::from_secs(45);

/// An unauthenticated connection's permits, from the global and the per-address limit.
pub struct UnauthenticatedPermit {
    pub _all: OwnedSemaphorePermit,
    pub _address: ConnectionPermit<IpAddr>,
}

enum Access {
    Unauthenticated {
        _permit: UnauthenticatedPermit,
        bytes_left: usize,
        end: Pin<Box<Sleep>>,
    },
    Authenticated {
        _permit: ConnectionPermit<Digest>,
    },
}

pub struct TlsConnection {
    stream: TlsStream<TcpStream>,
    caller: Caller,
    access: Access,
}

impl TlsConnection {
    /// Returns `None` if the caller's key has too many connections already.
    pub fn admit(
        stream: TlsStream<TcpStream>,
        address: SocketAddr,
        permit: UnauthenticatedPermit,
        limits: &Limits,
    ) -> Option<Self> {
        let (tcp, tls) = stream.get_ref();
        let local_ip = tcp.local_addr().ok()?.ip();
        let shown = tls.peer_certificates().and_then(<[_]>::first);
        let certificate = shown.and_then(|der| Some((CertificateSubject::of(der)?, der.clone())));
        let access = match &certificate {
            Some((subject, _)) => Access::Authenticated {
                _permit: limits.connections.take(subject.key)?,
            },
            None => Access::Unauthenticated {
                _permit: permit,
                bytes_left: UNAUTHENTICATED_BYTES,
                end: Box::pin(tokio::time::sleep(UNAUTHENTICATED_TIME)),
            },
        };
        Some(Self {
            stream,
            caller: Caller {
                address,
                local_ip,
                certificate,
            },
            access,
        })
    }

    /// Enforces the unauthenticated time limit on reads and writes, as a caller may stall either.
    fn check_time(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        match &mut self.access {
            Access::Unauthenticated { end, .. } => match end.as_mut().poll(cx) {
                Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
                Poll::Pending => Ok(()),
            },
            Access::Authenticated { .. } => Ok(()),
        }
    }
}

impl Connected for TlsConnection {
    type ConnectInfo = Caller;

    fn connect_info(&self) -> Caller {
        self.caller.clone()
    }
}

impl AsyncRead for TlsConnection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_time(cx)?;
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if let Access::Unauthenticated { bytes_left, .. } = &mut self.access {
            let left = bytes_left.checked_sub(buffer.filled().len() - before);
            *bytes_left = left.ok_or(io::ErrorKind::QuotaExceeded)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TlsConnection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.check_time(cx)?;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_time(cx)?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_time(cx)?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
