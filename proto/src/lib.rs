//! The gRPC protocol between Pennant's hub and its agents, generated from `pennant/v1/hub.proto`,
//! with the encoding of bundles and the TLS connection that it runs on.

pub mod blob;
mod codec;
pub mod dial;
mod pause;
pub mod tls;
pub mod verifier;

/// Package `pennant.v1`.
pub mod v1 {
    // Orders are built one at a time, so their size does not matter.
    #![allow(clippy::large_enum_variant)]

    use std::fmt;

    tonic::include_proto!("pennant.v1");

    // These hold a token, manifests and pod logs, which must not reach a log.
    impl fmt::Debug for EnrolRequest {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct("EnrolRequest").finish_non_exhaustive()
        }
    }

    impl fmt::Debug for Answer {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct("Answer").finish_non_exhaustive()
        }
    }

    impl fmt::Debug for Chunk {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct("Chunk").finish_non_exhaustive()
        }
    }
}

/// The largest message that either side accepts, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// The name in the hub's certificate. Agents check it in place of the address they dialled.
pub const HUB_NAME: &str = "hub.pennant.invalid";
