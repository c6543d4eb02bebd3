//! Joins a person's half of a tunnel to the agent's. `pennant_runtime::tunnel` has the protocol.
//!
//! Three replicas can take part in one session, and they meet in its DebugSession.
//!
//! | The replica that | Runs | And |
//! |---|---|---|
//! | holds the agent's stream | `controller` | asks the agent to open a tunnel |
//! | gets the agent's call | `relay` | puts its address in the status, checks the ticket, and copies bytes |
//! | gets the person's request | `listener` | passes the request on to that address |

mod cache;
mod context;
pub mod controller;
pub mod listener;
mod records;
pub mod relay;

pub use self::context::TunnelContext;
