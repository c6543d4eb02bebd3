//! Finds out whether Helm or another tool installed a server.

use anyhow::{Result, bail};
use pennant_api::names;
use serde_json::Value;

use super::{
    installation::Installation,
    objects::{self, describe},
};

/// The tool that installed a server, if this program did not.
pub struct ForeignOwner {
    /// A clause for messages that names the tool and the object that it owns.
    pub claim: String,
    /// The `helm` arguments that name the release.
    release: Option<String>,
}

impl ForeignOwner {
    pub fn of(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let manager = metadata["labels"][objects::MANAGED_BY].as_str();
        let note = |key: &str| metadata["annotations"][key].as_str();
        let what = describe(object);
        match note(names::HELM_RELEASE).zip(note(names::HELM_NAMESPACE)) {
            Some((name, namespace)) => Some(Self {
                claim: format!("{what} belongs to the Helm release {name}"),
                release: Some(format!("{name} --namespace {namespace}")),
            }),
            None if manager == Some(objects::MANAGER) => None,
            None => Some(Self {
                claim: format!("{what} was installed by another tool"),
                release: None,
            }),
        }
    }

    /// Says how to `upgrade` or `uninstall` the server with that tool.
    pub fn how_to(&self, verb: &str) -> String {
        match &self.release {
            Some(release) if verb == "upgrade" => format!("run `helm upgrade {release} CHART`"),
            Some(release) => format!("run `helm {verb} {release}`"),
            None => format!("{verb} it with that tool"),
        }
    }
}

impl Installation {
    /// Fails if the server is in another namespace, since its ClusterRoles allow only one copy.
    pub async fn owner(&self) -> Result<Option<ForeignOwner>> {
        let (binding, side) = (self.binding(self.side).await?, self.side.name());
        let home = (binding.as_ref()).and_then(|it| it["subjects"][0]["namespace"].as_str());
        if let Some(home) = home.filter(|home| *home != self.namespace) {
            bail!(
                "this cluster's {side} is in the namespace {home}; pass --{side}-namespace {home}"
            );
        }
        let installed = self.deployment().await?.into_iter().chain(binding);
        Ok(installed
            .into_iter()
            .find_map(|object| ForeignOwner::of(&object)))
    }
}
