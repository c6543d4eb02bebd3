//! Tests of fetching sources, against real servers on loopback. They need no Kubernetes.
#![allow(clippy::unwrap_used, clippy::panic)]

mod build;
mod git;
mod oci;
