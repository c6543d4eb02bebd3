//! Loopback ports and plain HTTP.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

// These are below the ephemeral range, so no outgoing connection takes a restarting server's port.
const PORTS: Range<u16> = 20_000..30_000;

const HTTP_TIMEOUT: Duration = Duration::from_secs(60);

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
        // The probe never listens, so it blocks no server if a forked child inherits it.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(addr)?;
        Ok(Self { number, _claim })
    }
}

/// Fetches `path` over plain HTTP, and returns the status code and the body.
pub fn http_get(addr: SocketAddr, path: &str) -> Result<(u16, String)> {
    http(addr, &addr.to_string(), &format!("GET {path}"), "")
}

/// Like [`http_get`], for a `request` such as `POST /session`, with this Host header and body.
pub fn http(addr: SocketAddr, host: &str, request: &str, body: &str) -> Result<(u16, String)> {
    let exchange = || -> Result<(u16, String)> {
        let mut stream = TcpStream::connect_timeout(&addr, HTTP_TIMEOUT)?;
        stream.set_read_timeout(Some(HTTP_TIMEOUT))?;
        let length = body.len();
        write!(
            stream,
            "{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        )?;
        let mut reader = BufReader::new(stream);
        let head: Vec<String> = (&mut reader)
            .lines()
            .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
            .collect::<Result<_, _>>()?;
        let code = head
            .first()
            .and_then(|line| line.split(' ').nth(1)?.parse().ok());
        // ChromeDriver ignores `Connection: close`, so the read must stop at the content length.
        let length = head.iter().find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length:")?
                .trim()
                .parse()
                .ok()
        });
        let mut body = String::new();
        reader
            .take(length.unwrap_or(u64::MAX))
            .read_to_string(&mut body)?;
        Ok((code.context("the answer is not HTTP")?, body))
    };
    exchange().with_context(|| format!("{request} on http://{addr}"))
}
