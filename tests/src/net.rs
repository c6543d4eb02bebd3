//! Loopback ports and plain HTTP.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

// Below the ephemeral range, so no outgoing connection takes a port while its server restarts.
const PORTS: Range<u16> = 20_000..30_000;

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

/// A claim on a TCP port, which holds whether or not anything listens on it.
///
/// The claim is the UDP port of the same number: a lock that the labs of every process see, and
/// that the kernel releases however its holder ends.
pub(crate) struct Port {
    pub(crate) number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        (0..1000)
            .find_map(|_| Self::claim(rand::random_range(PORTS)).ok())
            .with_context(|| format!("found no free loopback port in {PORTS:?}"))
    }

    fn claim(number: u16) -> io::Result<Self> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let _claim = UdpSocket::bind(addr)?;
        // The probe never listens, so a copy in a child that is being forked blocks nobody.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(addr)?;
        Ok(Self { number, _claim })
    }
}

/// Fetches `path` over plain HTTP, and returns the status code and the body.
pub fn http_get(addr: SocketAddr, path: &str) -> Result<(u16, String)> {
    let exchange = || -> io::Result<String> {
        let mut stream = TcpStream::connect_timeout(&addr, HTTP_TIMEOUT)?;
        stream.set_read_timeout(Some(HTTP_TIMEOUT))?;
        // HTTP/1.0 rules out chunks: the body is all that comes before the close.
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {addr}\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    };
    let response = exchange().with_context(|| format!("GET http://{addr}{path}"))?;
    let parsed = response.split_once("\r\n\r\n").and_then(|(head, body)| {
        let code = head.split_whitespace().nth(1)?.parse().ok()?;
        Some((code, body.to_owned()))
    });
    parsed.with_context(|| format!("GET http://{addr}{path}: not HTTP: {response:?}"))
}
