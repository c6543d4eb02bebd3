//! A cluster can run several agents, called instances. This module names them.

use std::{fmt, str::FromStr};

use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names;

/// On a ManifestWork, this label names the instance that should run it. On an AppliedWork, it names
/// the instance that does.
pub const LABEL: &str = "pennant.dev/instance";
/// [`LABEL`] has this value on an AppliedWork that its instance has released. No instance can have
/// this name, because it has a capital.
const RELEASED: &str = "Released";
const DEFAULT: &str = "default";
/// An instance's name has to fit in the names of a Deployment's pods.
const MAX_NAME_BYTES: usize = 32;

/// The default instance sorts first. A name that comes from a label is not checked, so it may be
/// one that no instance could have.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Instance(Option<String>);

impl Instance {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let label = metadata.labels.as_ref().and_then(|all| all.get(LABEL));
        label.cloned().unwrap_or_default().into()
    }

    /// Returns the holder of an AppliedWork that any instance may take.
    pub fn released() -> Self {
        Self(Some(RELEASED.to_owned()))
    }

    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the value for [`LABEL`]. The default instance needs none.
    pub fn label(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// Returns the name as the protocol sends it, which is empty for the default instance.
    pub fn wire(&self) -> String {
        self.0.clone().unwrap_or_default()
    }

    /// Returns the name of the instance's Lease, Deployment and ServiceAccount.
    pub fn agent_name(&self) -> String {
        match &self.0 {
            Some(name) => format!("{}-{name}", names::AGENT),
            None => names::AGENT.to_owned(),
        }
    }

    pub fn identity_secret(&self) -> String {
        format!("{}-identity", self.agent_name())
    }
}

impl From<String> for Instance {
    fn from(name: String) -> Self {
        Self(Some(name).filter(|name| !name.is_empty() && name != DEFAULT))
    }
}

impl From<Instance> for String {
    fn from(instance: Instance) -> Self {
        instance.to_string()
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label().unwrap_or(DEFAULT))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "an instance's name is up to {MAX_NAME_BYTES} lower-case letters, digits and inner hyphens"
)]
pub struct BadName;

impl FromStr for Instance {
    type Err = BadName;

    fn from_str(name: &str) -> Result<Self, BadName> {
        let fits = name.is_empty() || (name.len() <= MAX_NAME_BYTES && names::is_label(name));
        fits.then(|| name.to_owned().into()).ok_or(BadName)
    }
}

impl JsonSchema for Instance {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Instance".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_has_two_spellings_and_keeps_the_plain_names() {
        for name in ["", "default"] {
            assert_eq!(name.parse(), Ok(Instance::default()));
        }
        let names = |instance: Instance| (instance.agent_name(), instance.identity_secret());
        assert_eq!(
            names(Instance::default()),
            ("pennant-agent".into(), "pennant-agent-identity".into())
        );
        assert_eq!(names("b".parse().unwrap()).0, "pennant-agent-b");
        for bad in [RELEASED, "a.b", "-a", &"a".repeat(33)] {
            assert_eq!(bad.parse::<Instance>(), Err(BadName));
        }
    }
}
