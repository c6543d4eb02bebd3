//! Tests of fetching sources, against real servers on loopback. They need no Kubernetes.

mod build;
mod git;
mod oci;
