//! Tests of Pennant's binaries against real API servers. `support` has the shared helpers.
//!
//! Most tests share one fleet, and use only their own works and namespace. A test that stops a
//! process, or counts requests, starts its own fleet.
//!
//! To show that something does not happen, a test waits until the status says that the agent has
//! seen the cause, and then checks.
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
mod groups;
mod health;
mod hooks;
mod import;
mod install;
mod instances;
mod kubeconfigs;
mod link;
mod management;
mod monitoring;
mod nil_empty;
mod outages;
mod pause;
mod peer;
mod plan;
mod pruning;
mod rate_limits;
mod replicas;
mod server_quirks;
mod sharing;
mod startup;
mod support;
mod trust;
