//! Reads the CA that a hub has published.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use pennant_api::{digest::Digest, names};
use pennant_proto::tls;
use pennant_runtime::paths;

use crate::{
    client::ClusterClient,
    ops::wait::{Progress, wait_for},
};

/// How long to wait for a hub that was started a moment ago.
const HUB_START: SignedDuration = SignedDuration::from_secs(10);

pub struct HubCa {
    pub fingerprint: Digest,
    pub ends: Timestamp,
    /// The fingerprints of all published certificates. An agent may have pinned an earlier one.
    pub known_as: Vec<Digest>,
}

pub async fn published_ca(hub: &ClusterClient) -> Result<Option<HubCa>> {
    let path = paths::config_map_path(&hub.namespace, names::CA);
    let found: Option<ConfigMap> = hub.find(path).await?;
    Ok(found.and_then(|map| {
        let all = tls::certificates(map.data?.get(names::CA_CERTIFICATE_KEY)?.as_bytes());
        Some(HubCa {
            fingerprint: Digest::of(all.first()?),
            ends: tls::Validity::of(all.first()?)?.ends,
            known_as: all.iter().map(|it| Digest::of(it)).collect(),
        })
    }))
}

pub async fn wait_for_ca(hub: &ClusterClient) -> Result<HubCa> {
    wait_for(HUB_START, async || {
        Ok(match published_ca(hub).await? {
            Some(ca) => Progress::Done(ca),
            None => Progress::Waiting(format!(
                "no hub has published its CA in {}; start pennant-hub, or check --hub-namespace",
                hub.namespace
            )),
        })
    })
    .await
}
