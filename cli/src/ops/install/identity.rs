//! Reads the identity that an agent enrolled with, and checks it against a hub.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use pennant_api::{cluster::ManagedCluster, digest::Digest, instance::Instance};
use pennant_proto::tls::{self, CertificateSubject};
use pennant_runtime::paths;

use super::installation::Installation;
use crate::ops::ca::HubCa;

pub struct Identity {
    pub cluster: String,
    key: Digest,
    pub ca: Digest,
}

impl Identity {
    /// Returns `None` until the agent has enrolled.
    pub async fn read(agent: &Installation) -> Result<Option<Self>> {
        Self::of(agent, &agent.instance).await
    }

    pub async fn of(agent: &Installation, instance: &Instance) -> Result<Option<Self>> {
        let secret: Option<Secret> = agent
            .read(paths::secret_path(
                &agent.namespace,
                &instance.identity_secret(),
            ))
            .await?;
        Ok(secret.and_then(|secret| {
            let data = secret.data?;
            let certificate = tls::certificate(&data.get("tls.crt")?.0)?;
            let CertificateSubject { cluster, key } = CertificateSubject::of(&certificate)?;
            let ca = Digest::from_hex(str::from_utf8(&data.get("ca.sha256")?.0).ok()?)?;
            Some(Self { cluster, key, ca })
        }))
    }

    pub fn is_listed_in(&self, record: &ManagedCluster) -> bool {
        record.spec.accepts(&self.key)
    }

    fn is_contested_in(&self, record: &ManagedCluster) -> bool {
        let found = record
            .status
            .as_ref()
            .zip(record.spec.instance_with(&self.key));
        found.is_some_and(|(status, instance)| record.spec.conflict(status, instance).is_some())
    }

    /// Says why a hub would reject the identity. Expiry is no reason, as an enrolled key can renew.
    pub fn rejection(&self, ca: &HubCa, record: Option<&ManagedCluster>) -> Option<&'static str> {
        match record {
            _ if !ca.known_as.contains(&self.ca) => {
                Some("the agent trusts another CA than this hub's")
            }
            None => Some("the hub has no ManagedCluster of the agent's name"),
            Some(record) if self.is_contested_in(record) => {
                Some("its key is in use on more than one cluster")
            }
            Some(record) if self.is_listed_in(record) => None,
            Some(_) => Some("the agent's key was revoked or replaced"),
        }
    }
}

pub async fn read_cluster(hub: &Installation, cluster: &str) -> Result<Option<ManagedCluster>> {
    hub.read(paths::cluster_path(cluster)).await
}
