//! One exchange with a Git server, in packets, within a limit on the bytes received.

use gix::{
    ObjectId,
    protocol::transport::packetline::decode::{Stream, streaming},
};
use pennant_api::Problem;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{
    address::{self, Address},
    http::Http,
    problem::quote,
    protocol::{self, Greeting, Want},
    refs::Refs,
    ssh::Ssh,
};
use crate::{
    Access,
    step::{invalid, unavailable},
};

const MAX_LISTING_BYTES: usize = 64 << 20;
const MAX_PACK_BYTES: usize = 512 << 20;
const PACK_BAND: u8 = 1;
const ERROR_BAND: u8 = 3;

enum Transport {
    Http(Box<Http>),
    Ssh(Box<Ssh>),
}

/// Dropping it closes the connection.
pub(super) struct Session {
    transport: Transport,
    greeting: Greeting,
    received: Vec<u8>,
    /// This many bytes of `received` are already decoded.
    decoded: usize,
    bytes: usize,
    max_bytes: usize,
    /// It is hidden if the server repeats it.
    password: Option<String>,
}

impl Session {
    pub(super) async fn open(url: &str, access: &Access) -> Result<Self, Problem> {
        let transport = match address::parse(url, access.plain_http)? {
            Address::Http(url) => Transport::Http(Box::pin(Http::open(url, access)).await?.into()),
            Address::Ssh(to) => Transport::Ssh(Box::pin(Ssh::open(&to, access)).await?.into()),
        };
        let password = access.login.as_ref().map(|(_, password)| password.trim());
        let mut session = Self {
            transport,
            greeting: Greeting::default(),
            received: Vec::new(),
            decoded: 0,
            bytes: 0,
            max_bytes: MAX_LISTING_BYTES,
            password: password.filter(|text| !text.is_empty()).map(str::to_owned),
        };
        while let Some(line) = session.line().await? {
            if line.starts_with("# service=") {
                // Over HTTP this line may come first, in a section of its own.
                session.line().await?;
            } else {
                session.greeting.add(&line)?;
            }
        }
        Ok(session)
    }

    pub(super) async fn list_refs(mut self) -> Result<Refs, Problem> {
        let mut refs = std::mem::take(&mut self.greeting.refs);
        if self.greeting.is_version_2 {
            self.send(protocol::list_request()).await?;
            while let Some(line) = self.line().await? {
                refs.add(&line)?;
            }
        }
        self.close().await;
        Ok(refs)
    }

    /// Copies the pack of `commit` to `pack`. It stops early if the reader of `pack` does.
    pub(super) async fn fetch(
        mut self,
        commit: ObjectId,
        want: Want,
        mut pack: impl AsyncWrite + Unpin,
    ) -> Result<(), Problem> {
        (self.bytes, self.max_bytes) = (0, MAX_PACK_BYTES);
        self.send(self.greeting.fetch_request(commit, want)?)
            .await?;
        while !matches!(self.line().await?.as_deref(), Some("packfile" | "NAK")) {}
        while let Some(packet) = self.packet().await? {
            match packet.split_first() {
                Some((&PACK_BAND, data)) => {
                    let Ok(()) = pack.write_all(data).await else {
                        return Ok(());
                    };
                }
                Some((&ERROR_BAND, said)) => return Err(self.refusal(said)),
                _ => {}
            }
        }
        drop(pack);
        self.close().await;
        Ok(())
    }

    async fn send(&mut self, request: String) -> Result<(), Problem> {
        (self.received, self.decoded) = (Vec::new(), 0);
        match &mut self.transport {
            Transport::Http(http) => http.send(request).await,
            Transport::Ssh(ssh) => {
                ssh.send(request).await;
                Ok(())
            }
        }
    }

    async fn close(self) {
        if let Transport::Ssh(mut ssh) = self.transport {
            ssh.send(protocol::FLUSH.to_owned()).await;
            ssh.close().await;
        }
    }

    async fn line(&mut self) -> Result<Option<String>, Problem> {
        let packet = self.packet().await?;
        Ok(packet.map(|packet| String::from_utf8_lossy(packet.trim_ascii_end()).into_owned()))
    }

    /// Returns the next packet, or `None` at the end of a section.
    async fn packet(&mut self) -> Result<Option<Vec<u8>>, Problem> {
        loop {
            let rest = self.received.get(self.decoded..).unwrap_or_default();
            let Stream::Complete {
                line,
                bytes_consumed,
            } = streaming(rest).map_err(|_| not_git())?
            else {
                self.receive().await?;
                continue;
            };
            self.decoded += bytes_consumed;
            let packet = line.as_slice();
            return match packet.and_then(|packet| packet.strip_prefix(b"ERR ")) {
                Some(said) => Err(self.refusal(said)),
                None => Ok(packet.map(<[u8]>::to_vec)),
            };
        }
    }

    async fn receive(&mut self) -> Result<(), Problem> {
        self.received.drain(..self.decoded);
        self.decoded = 0;
        let before = self.received.len();
        match &mut self.transport {
            Transport::Http(http) => http.receive(&mut self.received).await?,
            Transport::Ssh(ssh) => ssh.receive(&mut self.received).await?,
        }
        self.bytes += self.received.len() - before;
        if self.bytes > self.max_bytes {
            return Err(invalid(format!(
                "the Git server sent more than {} MiB; move the manifests to a smaller repository",
                self.max_bytes >> 20
            )));
        }
        Ok(())
    }

    fn refusal(&self, said: &[u8]) -> Problem {
        refusal(&String::from_utf8_lossy(said), self.password.as_deref())
    }
}

fn refusal(said: &str, password: Option<&str>) -> Problem {
    let said = quote(&password.map_or(said.to_owned(), |text| said.replace(text, "***")));
    if said.contains("not our ref") {
        return unavailable(format!(
            "the Git server does not have the commit, or gives out only those that a branch or a \
             tag points to ({said}); check ref.commit, or tag the commit"
        ));
    }
    unavailable(format!("the Git server refused: {said}"))
}

fn not_git() -> Problem {
    unavailable("the server's answer is not in Git's protocol; check that url is the one to clone")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_hides_the_password() {
        let problem = refusal("hunter2 has expired\n", Some("hunter2"));
        assert_eq!(problem.message, "the Git server refused: *** has expired");
    }
}
