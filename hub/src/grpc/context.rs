//! What the listener, the handlers and the sessions share.

use std::sync::Arc;

use pennant_runtime::client::Client;
use tokio_util::sync::CancellationToken;

use super::addon_versions::AddonVersions;
use crate::{
    ca, cache::Cache, content_cache::ContentCache, counters::Counters, election::Replica,
    rate_limit::Limits, tokens::Tokens, tunnel::TunnelContext,
};

pub struct GrpcContext {
    pub client: Client,
    pub namespace: String,
    pub cache: Arc<Cache>,
    pub content_cache: Arc<ContentCache>,
    pub ca: Arc<ca::Store>,
    pub tokens: Tokens,
    pub replica: Arc<Replica>,
    pub limits: Arc<Limits>,
    pub counters: Arc<Counters>,
    pub addon_versions: AddonVersions,
    pub tunnel: Arc<TunnelContext>,
    pub shutdown: CancellationToken,
}
