//! Copies between two connections, without parsing.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::BUFFER_BYTES;

/// Whoever sends this much to a connection that has closed is cut off.
const DISCARDED_BYTES: u64 = BUFFER_BYTES as u64;

/// Returns once both directions have ended.
///
/// An API server closes a stream once it has written a command's output, and kubectl goes on
/// sending pings while it reads that. So a failed write must not end the other direction.
pub async fn splice(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let (one, other) = (tokio::io::split(one), tokio::io::split(other));
    drop(tokio::try_join!(copy(one.0, other.1), copy(other.0, one.1)));
}

async fn copy(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = reader.read(&mut buffer).await {
        if writer.write_all(&buffer[..length]).await.is_err() || writer.flush().await.is_err() {
            return discard(reader).await;
        }
    }
    drop(writer.shutdown().await);
    Ok(())
}

/// Closing a socket with unread data resets it, which loses what it has yet to send.
async fn discard(reader: impl AsyncRead + Unpin) -> io::Result<()> {
    match tokio::io::copy(&mut reader.take(DISCARDED_BYTES), &mut tokio::io::sink()).await? {
        DISCARDED_BYTES => Err(io::ErrorKind::BrokenPipe.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{DuplexStream, duplex};

    use super::*;

    const OUTPUT: [u8; 4096] = [7; 4096];

    /// Returns a client that has yet to read the output of a server that has closed.
    async fn slow_client() -> DuplexStream {
        let ((client, near), (mut server, far)) = (duplex(16), duplex(OUTPUT.len()));
        server.write_all(&OUTPUT).await.unwrap();
        tokio::spawn(splice(near, far));
        client
    }

    #[tokio::test]
    async fn a_ping_to_a_server_that_has_closed_loses_none_of_its_output() {
        let (mut client, mut read) = (slow_client().await, Vec::new());
        client.write_all(b"ping").await.unwrap();
        client.read_to_end(&mut read).await.unwrap();
        assert_eq!(read, OUTPUT);
    }

    #[tokio::test]
    async fn a_client_that_floods_a_server_that_has_closed_is_cut_off() {
        let flood = vec![0; 2 * BUFFER_BYTES];
        assert!(slow_client().await.write_all(&flood).await.is_err());
    }
}
