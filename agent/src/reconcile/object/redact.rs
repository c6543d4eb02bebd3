//! Finds what is secret in an object, by the latest bundle and by the one that was applied.

use pennant_manifest::secret_fields::{SecretFields, SecretValues};
use serde_json::Value;

use super::ObjectReconciler;
use crate::bundle::Item;

impl ObjectReconciler<'_, '_> {
    fn items(&self) -> impl Iterator<Item = &Item> {
        let orders = [Some(self.run.desired), self.run.enforced];
        let bundles = orders.into_iter().filter_map(|desired| desired?.bundle());
        bundles.flat_map(|bundle| bundle.find_all(self.key))
    }

    pub fn secret_fields(&self) -> SecretFields {
        (self.items()).fold(SecretFields::default(), |all, item| all.and(&item.secrets))
    }

    /// Whether all of the object's values are secret.
    pub fn is_secret(&self) -> bool {
        self.key.is_secret() || self.items().any(|item| item.secrets.is_whole())
    }

    /// Returns the values of the secret fields, from the object's manifests and from `live`.
    pub fn secret_values(&self, live: Option<&Value>) -> SecretValues {
        let fields = self.secret_fields();
        if fields.is_empty() {
            return SecretValues::default();
        }
        let manifests: Vec<Value> = self.items().filter_map(|item| item.source().ok()).collect();
        fields.values(manifests.iter().chain(live))
    }

    /// Returns the live object with its secrets masked, since rules copy values into the status.
    /// Returns `None` if it has nothing to hide.
    pub fn for_rules(&self, live: &Value) -> Option<Value> {
        let fields = Some(self.secret_fields()).filter(|fields| !fields.is_empty())?;
        let mut open = fields.masked(live);
        let metadata = serde_json::json!({"managedFields": null, "annotations": {"kubectl.kubernetes.io/last-applied-configuration": null}});
        if let Some(own) = open.get_mut("metadata") {
            json_patch::merge(own, &metadata);
        }
        self.secret_values(Some(live)).hide_copies(&mut open);
        Some(open)
    }
}
