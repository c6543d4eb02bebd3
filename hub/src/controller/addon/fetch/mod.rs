//! The requests to Git servers and registries, which all Addons share.
//!
//! | Module | Job |
//! |---|---|
//! | `fetcher` | reads credentials, and polls, fetches and builds |
//! | `cache` | makes one request for all who need its answer |
//! | `remote` | pure: one source to fetch, and its pinned form |

mod cache;
mod fetcher;
pub mod remote;

pub use self::fetcher::Fetcher;
