//! This crate has the gRPC protocol between Pennant's hub and its agents, which is generated from
//! `pennant/v1/hub.proto`. It also encodes bundles and opens the TLS connection.

pub mod blob;
mod codec;
pub mod dial;
mod pause;
pub mod tls;
pub mod verifier;

/// This is the protobuf package `pennant.v1`.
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

    impl fmt::Debug for TunnelFrame {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct("TunnelFrame").finish_non_exhaustive()
        }
    }

    impl fmt::Debug for Chunk {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct("Chunk").finish_non_exhaustive()
        }
    }
}

/// Neither side accepts a larger message.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// The hub's certificate has this name. Agents check it in place of the address they dialled.
pub const HUB_NAME: &str = "hub.pennant.invalid";
