//! Encrypts the parts of an answer with ChaCha20-Poly1305. The key comes from HKDF over an X25519
//! exchange, with keys that are made for one request.

use aws_lc_rs::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey},
    agreement::{self, PrivateKey, UnparsedPublicKey, X25519},
    hkdf::{HKDF_SHA256, Salt},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_proto::blob;

/// One part holds at most this much before it is compressed.
const PART_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("a key or a part of the answer is damaged")]
pub struct Error;

fn damaged<E>(_: E) -> Error {
    Error
}

pub struct EphemeralKey {
    private: PrivateKey,
    /// The public key is in base64.
    pub public: String,
}

impl EphemeralKey {
    pub fn new() -> Result<Self, Error> {
        let private = PrivateKey::generate(&X25519).map_err(damaged)?;
        let public = STANDARD.encode(private.compute_public_key().map_err(damaged)?);
        Ok(Self { private, public })
    }

    pub fn agree(&self, peer: &str) -> Result<Seal, Error> {
        let peer = UnparsedPublicKey::new(&X25519, STANDARD.decode(peer).map_err(damaged)?);
        agreement::agree(&self.private, peer, Error, |shared| {
            let extracted = Salt::new(HKDF_SHA256, b"pennant.dev/request").extract(shared);
            let key = extracted.expand(&[], &CHACHA20_POLY1305).map_err(damaged)?;
            Ok(Seal(LessSafeKey::new(UnboundKey::from(key))))
        })
    }
}

pub struct Seal(LessSafeKey);

impl Seal {
    /// No two parts may have the same number.
    pub fn close(&self, part: i64, data: &[u8]) -> Result<String, Error> {
        let mut bytes = blob::compress(data).map_err(damaged)?;
        (self
            .0
            .seal_in_place_append_tag(nonce(part), Aad::empty(), &mut bytes))
        .map_err(damaged)?;
        Ok(STANDARD.encode(bytes))
    }

    pub fn open(&self, part: i64, text: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = STANDARD.decode(text).map_err(damaged)?;
        let plain =
            (self.0.open_in_place(nonce(part), Aad::empty(), &mut bytes)).map_err(damaged)?;
        blob::decompress(plain, PART_BYTES).map_err(damaged)
    }
}

fn nonce(part: i64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&part.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_asker_opens_a_part_and_only_in_its_place() {
        let [asker, answerer, stranger] = [(); 3].map(|()| EphemeralKey::new().unwrap());
        let sealed = answerer
            .agree(&asker.public)
            .unwrap()
            .close(2, b"log")
            .unwrap();
        let open =
            |key: &EphemeralKey, part| key.agree(&answerer.public).unwrap().open(part, &sealed);
        assert_eq!(open(&asker, 2).unwrap(), b"log");
        assert!(open(&asker, 3).is_err() && open(&stranger, 2).is_err());
        assert!(asker.agree("c2hvcnQ=").is_err());
    }
}
