//! The gRPC server that agents enrol with and stream from.

mod connection;
mod enrol;
pub mod listener;
mod service;
pub mod session;
