//! Reading stored content from the hub's namespace.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use pennant_api::{Problem, Reason};
use pennant_proto::blob::Packed;
use pennant_runtime::{
    client::Client,
    content,
    content::{Content, ContentDigest, Owner},
};
use tokio::sync::Semaphore;

use crate::bundle::{Objects, too_large};

/// Each read can hold a whole bundle uncompressed.
const READS_AT_ONCE: usize = 2;

pub enum Error {
    /// The API server is having a bad moment.
    Passing,
    /// The content may yet turn up.
    Unavailable(Problem),
    /// Only a new spec can end it.
    Lasting(Problem),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Lasting(problem)
    }
}

impl From<content::Error> for Error {
    fn from(error: content::Error) -> Self {
        match error {
            content::Error::Api(error) if error.is_transient() => Self::Passing,
            content::Error::TooLarge(_) => too_large().into(),
            _ => Self::Unavailable(Problem {
                reason: Reason::ContentUnavailable,
                message: error.to_string(),
            }),
        }
    }
}

/// One piece of content. It stays in memory for as long as a work holds it.
#[derive(Debug)]
pub struct Piece {
    objects: Objects,
    owner: Option<Owner>,
}

pub struct Library {
    client: Client,
    namespace: String,
    held: Mutex<HashMap<ContentDigest, Weak<Piece>>>,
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
        refs: &[ContentDigest],
    ) -> Result<(Arc<Packed>, Vec<Arc<Piece>>), Error> {
        let mut objects = inline.clone();
        let mut pieces = Vec::new();
        for address in refs {
            let piece = self.piece(*address).await?;
            Content::check_owner(
                *address,
                piece.owner.as_ref(),
                &Owner::Cluster(cluster.to_owned()),
            )?;
            objects.extend(&piece.objects)?;
            pieces.push(piece);
        }
        Ok((objects.pack()?, pieces))
    }

    async fn piece(&self, address: ContentDigest) -> Result<Arc<Piece>, Error> {
        let _turn = self.reads.acquire().await;
        if let Some(piece) = self.held.lock().get(&address).and_then(Weak::upgrade) {
            return Ok(piece);
        }
        let content = Content::read(&self.client, &self.namespace, address).await?;
        let mut objects = Objects::default();
        tokio::task::block_in_place(|| {
            content.objects().enumerate().try_for_each(|(n, object)| {
                objects
                    .push(object?, || {
                        format!("object {} of the content {address}", n + 1)
                    })
                    .map_err(Error::from)
            })
        })?;
        let piece = Arc::new(Piece {
            objects,
            owner: content.owner,
        });
        let mut held = self.held.lock();
        held.retain(|_, piece| piece.strong_count() > 0);
        held.insert(address, Arc::downgrade(&piece));
        Ok(piece)
    }
}
