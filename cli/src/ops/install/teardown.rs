//! Uninstalls a server, and deletes its state.

use anyhow::Result;
use jiff::SignedDuration;
use pennant_api::{Side, names};
use pennant_runtime::{
    client::{Meta, Request},
    content, lease,
    paths::{self, escape},
};
use serde_json::{Value, json};

use super::{
    installation::Installation,
    leases,
    objects::{self, describe},
    owner::ForeignOwner,
};
use crate::ops::wait::{Progress, wait_for};

impl Installation {
    /// Deletes the Deployment before the roles, so that the server can still release its Lease.
    pub async fn uninstall(&self, timeout: SignedDuration) -> Result<()> {
        let mut objects = match self.side {
            Side::Hub => objects::hub(&self.namespace, "", &Default::default())?,
            Side::Agent => {
                objects::agent(&self.namespace, &self.instance, "", "", &Default::default())?
            }
        };
        if let Some(deployment) = objects.pop() {
            self.delete(&objects::path(&deployment), &json!({})).await?;
        }
        leases::wait_until_stopped(self, timeout).await?;
        for object in objects.iter().rev() {
            // An object of the same name may belong to someone else.
            let live: Option<Value> = self.read(objects::path(object)).await?;
            if live.is_some_and(|live| ForeignOwner::of(&live).is_none()) {
                self.delete(&objects::path(object), &json!({})).await?;
            }
        }
        Ok(())
    }

    /// Deletes an uninstalled server's state and CRDs, except those that the other side uses.
    pub async fn purge_state(&self, timeout: SignedDuration) -> Result<()> {
        let shared = self.serves(self.other_side()).await?;
        let secrets = paths::secrets_path(&self.namespace);
        for (collection, is_leases) in
            [(secrets, false), (lease::collection(&self.namespace), true)]
        {
            let all: Vec<Meta> = self.list(Request::get(&collection).metadata_list()).await?;
            for name in all.into_iter().filter_map(|it| it.metadata.name) {
                if is_state(self.side, is_leases, &name) || (name == content::KEY_SECRET && !shared)
                {
                    self.delete(&format!("{collection}/{}", escape(&name)), &json!({}))
                        .await?;
                }
            }
        }
        if matches!(self.side, Side::Hub) {
            self.delete(
                &paths::config_map_path(&self.namespace, names::CA),
                &json!({}),
            )
            .await?;
        }
        let mut crds = self.side.crds();
        crds.retain(|crd| !(shared && self.is_shared(crd)));
        for object in crds.iter().chain(&objects::policies(self.side)?) {
            self.delete(&objects::path(object), &json!({})).await?;
        }
        for crd in &crds {
            wait_for(timeout, async || {
                Ok(match self.read::<Meta>(objects::path(crd)).await? {
                    None => Progress::Done(()),
                    Some(_) => Progress::Waiting(format!(
                        "{} is still there; does another program's finalizer hold one of its objects?",
                        describe(crd)
                    )),
                })
            })
            .await?;
        }
        Ok(())
    }
}

/// Returns whether a Secret or a Lease of this name belongs to the server.
fn is_state(side: Side, is_lease: bool, name: &str) -> bool {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match (side, is_lease) {
        (Side::Hub, true) => name == names::HUB_LEASE || starts(&[names::REPLICA_LEASE_PREFIX]),
        (Side::Hub, false) => name == names::CA || starts(names::prefix::OF_THE_HUB),
        (Side::Agent, true) => name == names::AGENT || starts(&[&format!("{}-", names::AGENT)]),
        (Side::Agent, false) => starts(names::prefix::OF_AN_AGENT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_purge_takes_its_own_sides_state_and_nothing_else() {
        let owners = [
            ("pennant-ca", false, Some(Side::Hub)),
            ("pennant-token-a", false, Some(Side::Hub)),
            ("pennant-content-a", false, Some(Side::Hub)),
            ("pennant-rollout-a", false, Some(Side::Hub)),
            ("pennant-render-a", false, Some(Side::Hub)),
            ("pennant-hub", true, Some(Side::Hub)),
            ("pennant-replica-a", true, Some(Side::Hub)),
            ("pennant-work-a", false, Some(Side::Agent)),
            ("pennant-part-a", false, Some(Side::Agent)),
            ("pennant-edits-a", false, Some(Side::Agent)),
            ("pennant-kept-a", false, Some(Side::Agent)),
            ("pennant-agent", true, Some(Side::Agent)),
            ("pennant-agent-blue", true, Some(Side::Agent)),
            ("pennant-hub", false, None),
            ("pennant-ca", true, None),
            ("pennant-cache", false, None),
            ("pennant-agents", true, None),
        ];
        for (name, is_lease, owner) in owners {
            for side in [Side::Hub, Side::Agent] {
                assert_eq!(
                    is_state(side, is_lease, name),
                    owner == Some(side),
                    "{name}"
                );
            }
        }
    }
}
