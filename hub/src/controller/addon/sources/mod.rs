//! Resolves what an Addon's spec leaves open, before that becomes a revision.
//!
//! A Git or OCI source, or a chart with a range, becomes stored content, and shared values are
//! copied in. So a revision is the same for every cluster and at every time, and needs no network.
//! The commit is kept beside the revision and not in it, so that equal content is one revision.
//!
//! | Module | Job |
//! |---|---|
//! | `poller` | resolves one Addon's spec again and again, beside its reconciler |
//! | `resolve` | resolves a spec once |

mod poller;
mod resolve;
pub mod team;

pub use self::{
    poller::{SourcePoller, SourceState},
    resolve::{Resolution, Resolver},
};
