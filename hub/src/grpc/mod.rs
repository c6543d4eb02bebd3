//! The gRPC server that agents enrol with and stream from.

mod addon_versions;
mod caller;
mod connection;
mod context;
mod enrol;
mod enrol_group;
mod listener;
mod refusal;
mod service;
mod session;

pub use self::{addon_versions::AddonVersions, context::GrpcContext, listener::serve};
