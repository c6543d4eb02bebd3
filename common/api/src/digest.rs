//! Computes SHA-256 digests, plain and keyed.

use std::fmt;

use aws_lc_rs::{constant_time, digest, hmac};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::copy(digest::digest(&digest::SHA256, bytes).as_ref())
    }

    /// Digests several values so that moving a byte from one to the next changes the result.
    pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut context = digest::Context::new(&digest::SHA256);
        for part in parts {
            context.update(&(part.as_ref().len() as u64).to_be_bytes());
            context.update(part.as_ref());
        }
        Self::copy(context.finish().as_ref())
    }

    /// Computes an HMAC-SHA256. A plain digest of a Secret would let its readers test guesses at
    /// the values.
    pub fn keyed(key: &[u8], bytes: &[u8]) -> Self {
        Self::copy(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), bytes).as_ref())
    }

    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        Self::from_slice(&hex::decode(text).ok()?)
    }

    /// Returns the first 64 bits in hex, which is enough to tell one version of a thing from the
    /// next.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..8])
    }

    /// Returns the first 64 bits as a number.
    pub fn number(&self) -> u64 {
        let [a, b, c, d, e, f, g, h, ..] = self.0;
        u64::from_be_bytes([a, b, c, d, e, f, g, h])
    }

    pub fn equals_in_constant_time(&self, other: &Self) -> bool {
        constant_time::verify_slices_are_equal(&self.0, &other.0).is_ok()
    }

    fn copy(output: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(output);
        Self(bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_vectors() {
        assert_eq!(Digest::of(b"abc").short(), "ba7816bf8f01cfea");
        let keyed = Digest::keyed(b"Jefe", b"what do ya want for nothing?");
        assert_eq!(keyed.short(), "5bdcc146bf60754e");
    }

    #[test]
    fn parts_keep_their_boundaries() {
        assert_ne!(Digest::of_parts(["ab", "c"]), Digest::of_parts(["a", "bc"]));
    }
}
