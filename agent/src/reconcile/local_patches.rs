//! Holds the patches that `pennant resume --keep --local` left here, until the hub has them.
//!
//! The patches are in Secrets in the agent's namespace, and the AppliedWork only names them,
//! because the right to pause a work must not include the right to change it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use k8s_openapi::api::core::v1::Secret;
use pennant_api::{Problem, Reason, names, options::Patch};
use pennant_runtime::{client::Request, paths};
use serde_json::json;

use crate::{
    cluster::{
        ApiResult,
        writer::{OwnObject, Writer},
    },
    desired::DesiredWork,
};

/// How often a lost Secret is looked for, in case it is restored.
pub const RECHECK: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct LocalPatches {
    /// The names of the Secrets, as the AppliedWork last listed them.
    listed: Vec<String>,
    /// The listed Secrets that hold patches for this work.
    secrets: Vec<String>,
    /// The listed Secrets that do not exist.
    lost: Vec<String>,
    patches: Vec<Patch>,
    /// The hub's latest order, and a copy of it with the patches added.
    overlaid: Option<(Arc<DesiredWork>, Arc<DesiredWork>)>,
}

impl LocalPatches {
    /// Reads the Secrets if the list has changed, and returns whether it has.
    pub async fn refresh(
        &mut self,
        writer: &Writer,
        work: &str,
        listed: &[String],
    ) -> ApiResult<bool> {
        if self.listed == listed && self.lost.is_empty() {
            return Ok(false);
        }
        let mut kept = Self {
            listed: listed.to_vec(),
            ..Self::default()
        };
        for name in listed {
            let get = Request::get(paths::secret_path(&writer.namespace, name));
            let Some(secret) = writer.client.find::<Secret>(get).await? else {
                kept.lost.push(name.clone());
                continue;
            };
            match read(secret, work) {
                Some(patches) => {
                    kept.secrets.push(name.clone());
                    kept.patches.extend(patches);
                }
                None => tracing::warn!(
                    secret = name,
                    "the AppliedWork names kept patches that are not there"
                ),
            }
        }
        let has_changed = (&self.listed, &self.lost) != (&kept.listed, &kept.lost);
        if has_changed {
            *self = kept;
        }
        Ok(has_changed)
    }

    /// Returns the patches that `desired` lacks. They are matched by time and author, since a
    /// person may edit the hub's copy.
    fn pending(&self, desired: &DesiredWork) -> Vec<Patch> {
        let on_hub = &desired.options.patches;
        let has = |kept: &Patch| (on_hub.iter()).any(|it| (&it.at, &it.by) == (&kept.at, &kept.by));
        self.patches.iter().filter(|it| !has(it)).cloned().collect()
    }

    /// Returns the pending patches as JSON for a report. `desired` may be plain or overlaid.
    pub fn pending_json(&self, desired: &DesiredWork) -> Bytes {
        let overlaid = self.overlaid.as_ref();
        let overlaid = overlaid.filter(|(_, it)| std::ptr::eq(&**it, desired));
        let desired = overlaid.map_or(desired, |(plain, _)| plain);
        let pending = self.pending(desired);
        // An agent too old to parse the order cannot tell which patches the order has.
        match pending.is_empty() || desired.bundle().is_none() {
            true => Bytes::new(),
            false => json!(pending).to_string().into(),
        }
    }

    /// Whether the hub has every patch, so that the list and its Secrets can be deleted.
    pub fn is_on_hub(&self, desired: &DesiredWork) -> bool {
        !self.listed.is_empty() && self.lost.is_empty() && self.pending(desired).is_empty()
    }

    /// Returns a stall if a Secret is lost, since going on would undo the edits that it held.
    pub fn lost_problem(&self, work: &str) -> Option<Problem> {
        let secret = self.lost.first()?;
        let message = format!(
            "the Secret {secret}, which held edits kept on this cluster, is gone. Restore it, or put those edits in the work, \
             then run `kubectl annotate appliedwork {work} {}-` on the cluster",
            names::KEPT
        );
        Some(Problem::new(Reason::KeptEditsLost, message))
    }

    /// Returns `desired` with the pending patches added after its own.
    pub fn overlay(&mut self, key: &[u8], desired: &Arc<DesiredWork>) -> Arc<DesiredWork> {
        if let Some((plain, overlaid)) = &self.overlaid
            && Arc::ptr_eq(plain, desired)
        {
            return overlaid.clone();
        }
        let pending = self.pending(desired);
        self.overlaid = None;
        if pending.is_empty() || desired.bundle().is_none() {
            return desired.clone();
        }
        let (mut wire, mut options) = (desired.wire.clone(), desired.options.clone());
        options.patches.extend(pending);
        wire.options = json!(options).to_string().into();
        let overlaid =
            tokio::task::block_in_place(|| DesiredWork::read(wire, desired.packed.clone(), key));
        self.overlaid = Some((desired.clone(), overlaid.clone()));
        overlaid
    }

    pub async fn delete(&self, writer: &Writer) -> ApiResult<()> {
        for name in &self.secrets {
            writer.delete_own(OwnObject::Secret(name)).await?;
        }
        Ok(())
    }
}

fn read(secret: Secret, work: &str) -> Option<Vec<Patch>> {
    let data = secret
        .data
        .filter(|_| secret.type_.as_deref() == Some(names::KEPT_SECRET_TYPE))?;
    let patches: Vec<Patch> = serde_json::from_slice(&data.get("patches")?.0).ok()?;
    (data.get("work")?.0 == work.as_bytes() && patches.iter().all(|patch| patch.at.is_some()))
        .then_some(patches)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::{config_map, order};

    #[test]
    fn the_hub_is_never_sent_a_patch_that_its_order_has() {
        let patches = json!([{"target": {}, "type": "StrategicMerge", "patch": {}, "at": "then"}]);
        let with = |options| order("w", &[config_map("a")], options);
        let (plain, overlaid) = (with(json!({})), with(json!({"patches": patches})));
        let kept = LocalPatches {
            patches: serde_json::from_value(patches.clone()).unwrap(),
            overlaid: Some((plain.clone(), overlaid.clone())),
            ..LocalPatches::default()
        };
        for lacking in [plain, overlaid] {
            assert_eq!(kept.pending_json(&lacking), patches.to_string());
        }
        // This order is newer than any that a run has seen.
        assert_eq!(kept.pending_json(&with(json!({"patches": patches}))), "");
    }

    #[test]
    fn the_list_goes_only_once_the_hub_has_every_patch_and_none_is_lost() {
        let patch = json!({"target": {"kind": "ConfigMap", "name": "a"}, "patch": {"data": {"a": "b"}}, "at": "2000-01-01T00:00:00Z"});
        for (listed, lost, on_hub, wanted) in [
            (true, false, true, true),
            (true, false, false, false),
            (true, true, true, false),
            (false, false, true, false),
        ] {
            let secrets = |has: bool| Vec::from_iter(has.then(|| "secret".to_owned()));
            let local = LocalPatches {
                listed: secrets(listed),
                lost: secrets(lost),
                patches: vec![serde_json::from_value(patch.clone()).unwrap()],
                ..LocalPatches::default()
            };
            let options = json!({"patches": Vec::from_iter(on_hub.then_some(&patch))});
            assert_eq!(
                local.is_on_hub(&order("w", &[config_map("a")], options)),
                wanted,
                "{listed} {lost} {on_hub}"
            );
            assert_eq!(local.lost_problem("w").is_some(), lost);
        }
    }
}
