//! Reading stored content from the hub's namespace.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use pennant_common::{
    blob::{self, Packed},
    client::{self, Call, Client},
    content::{Address, Part},
    digest::Digest,
    limits,
    manifest::Head,
};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::bundle::{Objects, Problem};

/// Each read can hold a whole bundle uncompressed.
const READS_AT_ONCE: usize = 2;
const UNAVAILABLE: &str = "ContentUnavailable";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Unusable(Problem),
    #[error(transparent)]
    Api(#[from] client::Error),
}

impl Error {
    /// The problem to stall with, and whether only a new spec can end it.
    pub fn into_problem(self) -> (Problem, bool) {
        let problem = match self {
            Self::Unusable(problem) => problem,
            Self::Api(error) => Problem {
                reason: UNAVAILABLE,
                message: format!("the hub cannot read stored content: {error}"),
            },
        };
        let lasting = problem.reason != UNAVAILABLE;
        (problem, lasting)
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Unusable(problem)
    }
}

/// One piece of content. It stays in memory for as long as a work holds it.
#[derive(Debug)]
pub struct Piece {
    objects: Objects,
    /// The only cluster that may have it.
    cluster: Option<String>,
}

pub struct Library {
    client: Client,
    namespace: String,
    held: Mutex<HashMap<Address, Weak<Piece>>>,
    reads: Semaphore,
}

impl Library {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            held: Mutex::default(),
            reads: Semaphore::new(READS_AT_ONCE),
        }
    }

    /// Builds the bundle of a work on `cluster`.
    pub async fn bundle(
        &self,
        cluster: &str,
        inline: &Objects,
        refs: &[Address],
    ) -> Result<(Arc<Packed>, Vec<Arc<Piece>>), Error> {
        let mut objects = inline.clone();
        let mut pieces = Vec::new();
        for address in refs {
            let piece = self.piece(address).await?;
            if matches!(address, Address::Keyed(_)) && piece.cluster.as_deref() != Some(cluster) {
                return Err(unusable(address, "was stored for another cluster").into());
            }
            objects.extend(&piece.objects)?;
            pieces.push(piece);
        }
        Ok((objects.pack()?, pieces))
    }

    async fn piece(&self, address: &Address) -> Result<Arc<Piece>, Error> {
        let _turn = self.reads.acquire().await;
        if let Some(piece) = self.held.lock().get(address).and_then(Weak::upgrade) {
            return Ok(piece);
        }
        let mut whole = self.part(address, 0).await?;
        for n in 1..whole.total {
            whole.bytes.extend(self.part(address, n).await?.bytes);
        }
        let piece = Arc::new(Piece {
            objects: tokio::task::block_in_place(|| unpack(address, &whole.bytes))?,
            cluster: whole.cluster,
        });
        let mut held = self.held.lock();
        held.retain(|_, piece| piece.strong_count() > 0);
        held.insert(*address, Arc::downgrade(&piece));
        Ok(piece)
    }

    async fn part(&self, address: &Address, n: usize) -> Result<Part, Error> {
        let path = client::secret_path(&self.namespace, &address.secret_name(n));
        let secret: Option<Secret> = self.client.find(Call::get(path)).await?;
        let cause = format!(
            "is not in the namespace {}; run `pennant deploy` again",
            self.namespace
        );
        Ok(secret
            .and_then(Part::read)
            .ok_or_else(|| unusable(address, &cause))?)
    }
}

fn unusable(address: &Address, cause: &str) -> Problem {
    Problem {
        reason: UNAVAILABLE,
        message: format!("the content {address} {cause}"),
    }
}

fn unpack(address: &Address, compressed: &[u8]) -> Result<Objects, Problem> {
    let damaged = || unusable(address, "is damaged");
    let limit = limits::BUNDLE_BYTES + limits::BUNDLE_OBJECTS;
    let text = blob::decompress(compressed, limit).map_err(|error| match error {
        blob::Error::TooLarge(_) => Problem::too_large(),
        _ => damaged(),
    })?;
    let plain = match address {
        Address::Plain(digest) if *digest != Digest::of(&text) => return Err(damaged()),
        Address::Plain(_) => true,
        Address::Keyed(_) => false,
    };
    let mut objects = Objects::default();
    for (n, line) in text.split(|byte| *byte == b'\n').enumerate() {
        if line.len() > limits::OBJECT_BYTES {
            return Err(damaged());
        }
        let object: Value = serde_json::from_slice(line).map_err(|_| damaged())?;
        if plain && Head::of(&object).is_ok_and(|head| head.is_secret()) {
            return Err(unusable(
                address,
                "holds a Secret, so it has to be stored for one cluster",
            ));
        }
        objects.push(object, || {
            format!("object {} of the content {address}", n + 1)
        })?;
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &[u8] = br#"{"apiVersion":"v1","kind":"Secret","metadata":{"name":"s"}}"#;

    fn unpacked(address: Address, text: &[u8]) -> Result<Objects, Problem> {
        unpack(&address, &blob::compress(text).unwrap())
    }

    #[test]
    fn a_secret_needs_a_keyed_address() {
        let digest = Digest::of(SECRET);
        assert!(unpacked(Address::Keyed(digest), SECRET).is_ok());
        let refused = unpacked(Address::Plain(digest), SECRET).unwrap_err();
        assert!(refused.message.contains("holds a Secret"));
    }

    #[test]
    fn content_that_is_not_what_it_says_is_damaged() {
        let (digest, of_nothing) = (Digest::of(b"other"), Digest::of(b""));
        for refused in [
            unpacked(Address::Plain(digest), SECRET),
            unpacked(Address::Plain(of_nothing), b""),
            unpack(&Address::Keyed(digest), b"not zstd"),
        ] {
            assert!(refused.unwrap_err().message.ends_with("is damaged"));
        }
    }
}
