//! Pennant's binaries against real API servers.
//!
//! Most tests share one fleet, and keep to works and a namespace of their own. A test that stops a
//! process, or counts requests, starts its own fleet.
//!
//! To show that something does not happen, a test waits until the status says that the agent has
//! seen the cause, and then looks.
#![allow(clippy::unwrap_used, clippy::panic)]

mod addon;
mod admission;
mod adopting;
mod api_proxy;
mod applying;
mod backup;
mod configs;
mod content;
mod controllers;
mod debug;
mod deploy;
mod detach;
mod drift;
mod health;
mod hooks;
mod import;
mod install;
mod instances;
mod kubeconfigs;
mod link;
mod monitoring;
mod nil_empty;
mod outages;
mod pause;
mod peer;
mod pruning;
mod rate_limits;
mod replicas;
mod server_quirks;
mod sharing;
mod startup;
mod support;
mod trust;
