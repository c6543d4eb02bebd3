//! The gRPC server that agents enrol with and stream from.

mod addon_versions;
mod caller;
mod connection;
mod context;
mod enrol;
mod listener;
mod service;
mod session;

pub use self::{addon_versions::AddonVersions, context::GrpcContext, listener::serve};
