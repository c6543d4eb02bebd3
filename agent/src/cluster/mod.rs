//! The agent's dealings with its own API server, apart from applying.

pub mod apis;
pub mod catalog;
pub mod ledger;
pub mod live;
pub mod object;
pub mod store;
