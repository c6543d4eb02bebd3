//! Encodes bundles for the stream to an agent, as compressed blobs that are named by digest.
//!
//! A bundle is a list of pages, and a page is a blob that lists objects. Pages end where the
//! objects' digests say so, not at a fixed count, so one changed object changes one page.

use std::{collections::HashMap, fmt, io::Read, ops::Range};

use bytes::Bytes;
use pennant_api::{digest::Digest, limits};

use crate::v1;

const MEAN_PAGE_OBJECTS: u8 = 32;
const MAX_PAGE_OBJECTS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot compress or decompress: {0}")]
    Codec(#[from] std::io::Error),
    #[error("decompresses to more than {0} bytes")]
    TooLarge(usize),
    #[error("does not match its digest")]
    Mismatch,
    #[error("a page is not a list of digests")]
    BadPage,
    #[error("lists more than {} objects", limits::BUNDLE_OBJECTS)]
    TooMany,
}

pub fn compress(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let mut compressed = zstd::bulk::compress(bytes, 3)?;
    compressed.shrink_to_fit();
    Ok(compressed)
}

pub fn decompress(bytes: &[u8], limit: usize) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    zstd::Decoder::with_buffer(bytes)?
        .take(limit as u64 + 1)
        .read_to_end(&mut out)?;
    if out.len() > limit {
        return Err(Error::TooLarge(limit));
    }
    Ok(out)
}

#[derive(Clone, PartialEq)]
pub struct Blob {
    pub digest: Digest,
    pub compressed: Bytes,
}

impl Blob {
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            digest: Digest::of(bytes),
            compressed: compress(bytes)?.into(),
        })
    }

    /// Decompresses the blob, and checks it against its digest.
    pub fn open(&self) -> Result<Vec<u8>, Error> {
        let bytes = decompress(&self.compressed, limits::OBJECT_BYTES)?;
        if Digest::of(&bytes) != self.digest {
            return Err(Error::Mismatch);
        }
        Ok(bytes)
    }

    /// `range` is within the compressed bytes.
    pub fn chunk(&self, range: Range<usize>) -> v1::Chunk {
        v1::Chunk {
            digest: Bytes::copy_from_slice(&self.digest.0),
            offset: range.start as u64,
            last: range.end == self.compressed.len(),
            data: self.compressed.slice(range),
        }
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.digest.fmt(f)
    }
}

/// A packed bundle has its pages and every blob that they list.
#[derive(Clone, Debug)]
pub struct Packed {
    pages: Vec<Digest>,
    objects: Vec<Digest>,
    blobs: HashMap<Digest, Blob>,
}

pub enum BlobSearch {
    Complete(Packed),
    Missing(Vec<Digest>),
}

impl Packed {
    pub fn new(objects: Vec<Blob>) -> Result<Self, Error> {
        let digests: Vec<Digest> = objects.iter().map(|blob| blob.digest).collect();
        let pages = (digests
            .split_inclusive(|digest| digest.0[31].is_multiple_of(MEAN_PAGE_OBJECTS)))
        .flat_map(|run| run.chunks(MAX_PAGE_OBJECTS))
        .map(|run| Blob::new(&run.iter().flat_map(|digest| digest.0).collect::<Vec<u8>>()))
        .collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            pages: pages.iter().map(|page| page.digest).collect(),
            objects: digests,
            blobs: (pages.into_iter().chain(objects))
                .map(|blob| (blob.digest, blob))
                .collect(),
        })
    }

    /// Assembles the bundle with these pages from the blobs that `find` has, or lists those that
    /// are missing.
    pub fn gather(
        pages: &[Digest],
        mut find: impl FnMut(&Digest) -> Option<Blob>,
    ) -> Result<BlobSearch, Error> {
        let mut blobs = HashMap::new();
        let mut objects = Vec::new();
        let mut missing = Vec::new();
        for digest in pages {
            let Some(page) = find(digest) else {
                missing.push(*digest);
                continue;
            };
            for entry in page.open()?.chunks(32) {
                objects.push(Digest::from_slice(entry).ok_or(Error::BadPage)?);
            }
            if objects.len() > limits::BUNDLE_OBJECTS {
                return Err(Error::TooMany);
            }
            blobs.insert(*digest, page);
        }
        for digest in &objects {
            match find(digest) {
                Some(blob) => drop(blobs.insert(*digest, blob)),
                None => missing.push(*digest),
            }
        }
        missing.sort();
        missing.dedup();
        Ok(if !missing.is_empty() {
            BlobSearch::Missing(missing)
        } else if objects.is_empty() {
            return Err(Error::BadPage);
        } else {
            BlobSearch::Complete(Self {
                pages: pages.to_vec(),
                objects,
                blobs,
            })
        })
    }

    pub fn pages(&self) -> &[Digest] {
        &self.pages
    }

    /// Returns the objects in the bundle's order.
    pub fn objects(&self) -> impl Iterator<Item = &Blob> {
        self.objects.iter().filter_map(|digest| self.get(digest))
    }

    /// Returns the pages and the objects in no particular order.
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.blobs.values()
    }

    pub fn get(&self, digest: &Digest) -> Option<&Blob> {
        self.blobs.get(digest)
    }
}

/// Cuts a list into runs of about `mean` bytes. Where a run ends depends only on its last item's
/// digest and size, so an edit disturbs only its own run.
pub fn runs<T>(
    items: &[T],
    mean: usize,
    measure: impl Fn(&T) -> (Digest, usize),
) -> impl Iterator<Item = &[T]> {
    items.split_inclusive(move |item| {
        let (Digest([.., a, b, c, d]), size) = measure(item);
        (u32::from_be_bytes([a, b, c, d]) as usize) % mean < size
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack(texts: impl IntoIterator<Item = String>) -> Packed {
        let blobs = texts.into_iter().map(|t| Blob::new(t.as_bytes()).unwrap());
        Packed::new(blobs.collect()).unwrap()
    }

    #[test]
    fn one_changed_object_costs_itself_and_its_page() {
        let old = pack((0..2000).map(|n| n.to_string()));
        let new = pack((0..2000).map(|n| if n == 700 { -1 } else { n }.to_string()));
        let mut fetched = HashMap::new();
        let whole = loop {
            let find = |d: &Digest| old.get(d).or(fetched.get(d)).cloned();
            match Packed::gather(new.pages(), find).unwrap() {
                BlobSearch::Complete(whole) => break whole,
                BlobSearch::Missing(missing) => {
                    fetched.extend(missing.iter().map(|d| (*d, new.get(d).unwrap().clone())));
                }
            }
        };
        assert!(whole.objects().eq(new.objects()));
        assert!((2..=3).contains(&fetched.len()), "{}", fetched.len());
    }

    #[test]
    fn no_pages_is_not_a_bundle() {
        assert!(matches!(Packed::gather(&[], |_| None), Err(Error::BadPage)));
    }

    #[test]
    fn a_blob_must_match_its_digest_and_its_limit() {
        let mut blob = Blob::new(b"one").unwrap();
        blob.digest = Digest::of(b"two");
        assert!(matches!(blob.open(), Err(Error::Mismatch)));
        let bomb = Blob::new(&vec![0; limits::OBJECT_BYTES + 1]).unwrap();
        assert!(matches!(bomb.open(), Err(Error::TooLarge(_))));
    }
}
