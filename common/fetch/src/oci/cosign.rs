//! Checks cosign's two formats of signature against public keys.

use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_api::{Problem, Reason};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde_json::Value;

const MAX_KEYS: usize = 64;
const PAYLOAD_TYPE: &str = "cosign container image signature";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// A statement with another predicate is an attestation, such as a scan's report, and approves
/// nothing.
const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// cosign 2 hashes with SHA-256 whatever the curve, and cosign 3 matches the hash to it.
static ALGORITHMS: [&dyn VerificationAlgorithm; 7] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P521_SHA256_ASN1,
    &signature::ECDSA_P521_SHA512_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ED25519,
];

/// A key is here once for each algorithm that can use it.
pub struct Keys(Vec<ParsedPublicKey>);

impl Keys {
    /// Whatever is not a public key is passed over, since a Secret may hold other things too.
    pub fn parse(entries: &[String]) -> Result<Self, Problem> {
        let found = (entries.iter()).flat_map(|pem| {
            SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok)
        });
        let found: Vec<_> = found.take(MAX_KEYS + 1).collect();
        let usable = found.iter().flat_map(|key| {
            (ALGORITHMS.iter()).filter_map(move |it| ParsedPublicKey::new(*it, key).ok())
        });
        let keys: Vec<_> = usable.collect();
        if keys.is_empty() || found.len() > MAX_KEYS {
            let message = format!(
                "the Secret of verify.secretRef must have 1 to {MAX_KEYS} public keys in PEM, such as cosign.pub"
            );
            return Err(Problem::new(Reason::SignatureInvalid, message));
        }
        Ok(Self(keys))
    }

    /// Checks cosign 2's format, whose `signature` is in base64.
    pub fn signed_payload(&self, digest: &str, payload: &[u8], signature: &str) -> bool {
        self.signed(payload, signature) && {
            let claim = &json(payload)["critical"];
            claim["type"] == PAYLOAD_TYPE && claim["image"]["docker-manifest-digest"] == digest
        }
    }

    /// Checks cosign 3's format, a Sigstore bundle with an in-toto statement in a DSSE envelope.
    pub fn signed_bundle(&self, digest: &str, bundle: &[u8]) -> bool {
        let envelope = &json(bundle)["dsseEnvelope"];
        let payload = envelope["payload"].as_str().unwrap_or_default();
        let payload = STANDARD.decode(payload).unwrap_or_default();
        // Sigstore allows one signature in a bundle.
        let signature = envelope["signatures"][0]["sig"]
            .as_str()
            .unwrap_or_default();
        self.signed(&signed_form(&payload), signature) && approves(&json(&payload), digest)
    }

    fn signed(&self, message: &[u8], signature: &str) -> bool {
        let signature = STANDARD.decode(signature).unwrap_or_default();
        (self.0.iter()).any(|key| key.verify_sig(message, &signature).is_ok())
    }
}

/// Returns the bytes that DSSE signs for a statement.
fn signed_form(statement: &[u8]) -> Vec<u8> {
    let (type_length, length) = (STATEMENT_TYPE.len(), statement.len());
    let head = format!("DSSEv1 {type_length} {STATEMENT_TYPE} {length} ");
    [head.as_bytes(), statement].concat()
}

fn approves(statement: &Value, digest: &str) -> bool {
    let hex = digest.trim_start_matches("sha256:");
    let mut subjects = statement["subject"].as_array().into_iter().flatten();
    statement["predicateType"] == SIGN_PREDICATE && subjects.any(|it| it["digest"]["sha256"] == hex)
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::{
        encoding::AsDer,
        signature::{Ed25519KeyPair, KeyPair},
    };
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bundle_must_approve_this_digest() {
        let pair = Ed25519KeyPair::generate().unwrap();
        let public = STANDARD.encode(pair.public_key().as_der().unwrap().as_ref());
        let pem = format!("-----BEGIN PUBLIC KEY-----\n{public}\n-----END PUBLIC KEY-----\n");
        let keys = Keys::parse(&["a password".to_owned(), pem]).unwrap();
        for (predicate, hex, expected) in [
            (SIGN_PREDICATE, "aa", true),
            (SIGN_PREDICATE, "bb", false),
            ("https://spdx.dev/Document", "aa", false),
        ] {
            let subject = json!([{"digest": {"sha256": hex}}]);
            let statement = json!({"predicateType": predicate, "subject": subject}).to_string();
            let signature = STANDARD.encode(pair.sign(&signed_form(statement.as_bytes())));
            let envelope =
                json!({"payload": STANDARD.encode(statement), "signatures": [{"sig": signature}]});
            let bundle = json!({"dsseEnvelope": envelope}).to_string();
            assert_eq!(keys.signed_bundle("sha256:aa", bundle.as_bytes()), expected);
        }
        assert!(!keys.signed_bundle("sha256:aa", b"[]"));
        assert!(Keys::parse(&["a password".to_owned()]).is_err());
    }
}
