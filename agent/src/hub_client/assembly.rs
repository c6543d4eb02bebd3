//! Puts orders together from the blobs that the agent has and those that the hub sends. Pure.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use pennant_api::{digest::Digest, limits};
use pennant_proto::{
    blob::{self, Blob, BlobSearch, Packed},
    v1::{self, order::Intent},
};

use crate::desired::pages_of;

/// The largest compressed blob. Compression makes incompressible data slightly larger.
const BLOB_BYTES: usize = limits::OBJECT_BYTES + (64 << 10);
const BUNDLE_BYTES: usize = limits::BUNDLE_BYTES + (2 << 20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a blob {0}")]
    Blob(#[from] blob::Error),
    #[error("a chunk is out of order")]
    OutOfOrder,
    #[error("a bundle is larger than its limit")]
    TooLarge,
}

pub enum Progress {
    Whole(Option<Packed>),
    Want(v1::Want),
    Waiting,
}

pub struct Assembly {
    pub order: v1::Order,
    received: HashMap<Digest, Blob>,
    /// The chunks that came with the order, and have not been needed so far.
    ahead: Vec<v1::Chunk>,
    awaited: HashSet<Digest>,
    partial: Vec<u8>,
    bytes: usize,
}

impl Assembly {
    /// Keeps what a superseded assembly received, so that a stream of changes still makes progress.
    pub fn new(mut order: v1::Order, superseded: Option<Self>) -> Self {
        let (received, bytes) = (superseded.filter(|old| old.bytes <= BUNDLE_BYTES))
            .map(|old| (old.received, old.bytes))
            .unwrap_or_default();
        // Copy these fields: as slices, they would keep the stream's whole buffer in memory.
        let pages = match &mut order.intent {
            Some(Intent::Bundle(bundle)) => bundle.pages.as_mut_slice(),
            _ => &mut [],
        };
        for field in pages
            .iter_mut()
            .chain([&mut order.digest, &mut order.options])
        {
            *field = Bytes::copy_from_slice(field);
        }
        Self {
            ahead: std::mem::take(&mut order.ahead),
            order,
            received,
            awaited: HashSet::new(),
            partial: Vec::new(),
            bytes,
        }
    }

    pub fn add(&mut self, chunk: v1::Chunk) -> Result<(), Error> {
        let Some(digest) = self.awaits(&chunk) else {
            return Ok(());
        };
        if chunk.offset != self.partial.len() as u64 {
            return Err(Error::OutOfOrder);
        }
        self.bytes += chunk.data.len();
        self.partial.extend_from_slice(&chunk.data);
        if self.partial.len() > BLOB_BYTES || self.bytes > 2 * BUNDLE_BYTES {
            return Err(Error::TooLarge);
        }
        if chunk.last {
            let blob = Blob {
                digest,
                compressed: std::mem::take(&mut self.partial).into_boxed_slice().into(),
            };
            blob.open()?;
            self.awaited.remove(&digest);
            self.received.insert(digest, blob);
        }
        Ok(())
    }

    /// `held` finds the blobs that the agent already has.
    pub fn advance(&mut self, held: impl Fn(&Digest) -> Option<Blob>) -> Result<Progress, Error> {
        let Some(pages) = pages_of(&self.order) else {
            return Ok(Progress::Whole(None));
        };
        while self.awaited.is_empty() {
            let find = |digest: &_| self.received.get(digest).cloned().or_else(|| held(digest));
            let lacks = match Packed::gather(&pages, find)? {
                BlobSearch::Complete(packed) => return Ok(Progress::Whole(Some(packed))),
                BlobSearch::Missing(lacks) => lacks,
            };
            self.awaited.extend(&lacks);
            for chunk in std::mem::take(&mut self.ahead) {
                match self.awaits(&chunk) {
                    Some(_) => self.add(chunk)?,
                    None => self.ahead.push(chunk),
                }
            }
            if !self.awaited.is_empty() {
                let wanted = lacks.iter().filter(|it| self.awaited.contains(it));
                return Ok(Progress::Want(v1::Want {
                    work: self.order.work.clone(),
                    serial: self.order.serial,
                    digests: wanted.map(|it| Bytes::copy_from_slice(&it.0)).collect(),
                }));
            }
        }
        Ok(Progress::Waiting)
    }

    fn awaits(&self, chunk: &v1::Chunk) -> Option<Digest> {
        Digest::from_slice(&chunk.digest).filter(|digest| self.awaited.contains(digest))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::test_fixtures::{config_map, packed, wire};

    fn chunks(blob: &Blob, size: usize) -> Vec<v1::Chunk> {
        let length = blob.compressed.len();
        let chunk = |start| blob.chunk(start..length.min(start + size));
        (0..length).step_by(size).map(chunk).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn only_what_the_agent_lacks_is_asked_for(
            old in prop::collection::vec(0..300u32, 1..200),
            new in prop::collection::vec(0..300u32, 1..200),
            size in 1..100usize,
            share in any::<u8>(),
        ) {
            let pack = |names: &[u32]| packed(&names.iter().map(|n| config_map(&n.to_string())).collect::<Vec<_>>());
            let (old, new) = (pack(&old), pack(&new));
            let is_ahead = |digest: &Digest| digest.0[0] < share;
            let mut order = wire("w", &new, json!({}));
            let sent = new.blobs().filter(|blob| is_ahead(&blob.digest));
            order.ahead = sent.flat_map(|blob| chunks(blob, 1 << 20)).collect();
            let mut assembly = Assembly::new(order, None);
            prop_assert!(assembly.order.ahead.is_empty());
            let whole = loop {
                match assembly.advance(|digest| old.get(digest).cloned()).unwrap() {
                    Progress::Whole(whole) => break whole.unwrap(),
                    Progress::Waiting => panic!("every wanted blob was sent"),
                    Progress::Want(want) => for digest in want.digests {
                        let digest = Digest::from_slice(&digest).unwrap();
                        prop_assert!(old.get(&digest).is_none() && !is_ahead(&digest));
                        for chunk in chunks(new.get(&digest).unwrap(), size) {
                            assembly.add(chunk).unwrap();
                        }
                    },
                }
            };
            prop_assert!(whole.objects().eq(new.objects()));
        }
    }

    #[test]
    fn a_blob_that_is_not_what_was_asked_for_is_refused() {
        let bundle = packed(&[config_map("a")]);
        let mut assembly = Assembly::new(wire("w", &bundle, json!({})), None);
        assembly.advance(|_| None).unwrap();
        let forged = Blob {
            digest: bundle.pages()[0],
            ..Blob::new(b"other").unwrap()
        };
        assert!(assembly.add(chunks(&forged, 100).remove(0)).is_err());

        let mut order = wire("w", &bundle, json!({}));
        order.ahead = chunks(&forged, 100);
        assert!(Assembly::new(order, None).advance(|_| None).is_err());
    }
}
