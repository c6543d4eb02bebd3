//! Finds the `manifestConfigs` and the `deleteOption` that apply to one object.

use pennant_api::{
    Problem, Reason,
    digest::Digest,
    options::{
        IgnoreCondition, ManifestConfig, Options, Propagation, ResourceIdentifier, StrategyKind,
        UpdateStrategy,
    },
};
use pennant_manifest::{object_ref::ObjectRef, wildcard};
use serde_json::{Value, json};

use super::rules::{Conditions, Feedback};
use crate::{drift::path::Path, jsonpath::JsonPath};

#[derive(Debug)]
enum Locator {
    JsonPath(JsonPath),
    Pointer(String),
}

#[derive(Debug)]
pub struct Strategy {
    pub kind: StrategyKind,
    /// Whether to take fields from a controller.
    pub force: bool,
    /// A hash of the settings, so that objects are checked again when the settings change.
    pub fingerprint: u64,
    ignored: Vec<(IgnoreCondition, Locator)>,
}

static UPDATE: Strategy = Strategy {
    kind: StrategyKind::Update,
    force: true,
    fingerprint: 0,
    ignored: Vec::new(),
};

impl Strategy {
    fn read(strategy: &UpdateStrategy) -> Result<Self, String> {
        let settings = strategy.server_side_apply.clone().unwrap_or_default();
        let mut ignored = Vec::new();
        for fields in settings.ignore_fields {
            for path in &fields.json_paths {
                let parsed = JsonPath::parse(path)
                    .map_err(|error| format!("ignoreFields {path:?}: {error}"))?;
                ignored.push((fields.condition, Locator::JsonPath(parsed)));
            }
            for pointer in fields.json_pointers {
                if !pointer.starts_with('/') {
                    return Err(format!(
                        "ignoreFields {pointer:?}: a JSON Pointer starts with /"
                    ));
                }
                ignored.push((fields.condition, Locator::Pointer(pointer)));
            }
        }
        Ok(Self {
            kind: strategy.kind,
            force: settings.force || strategy.kind != StrategyKind::ServerSideApply,
            fingerprint: Digest::of(json!(strategy).to_string().as_bytes()).number(),
            ignored,
        })
    }

    pub fn keeps_up_to_date(&self) -> bool {
        matches!(
            self.kind,
            StrategyKind::Update | StrategyKind::ServerSideApply
        )
    }

    pub fn ignores_fields(&self) -> bool {
        !self.ignored.is_empty()
    }

    /// Returns the fields to leave to other managers. `changed` means that the manifest changed.
    pub fn ignored(&self, object: &Value, changed: bool) -> Vec<Path> {
        let in_force = (self.ignored.iter())
            .filter(|(when, _)| !changed || *when == IgnoreCondition::OnSpokePresent);
        let pointers = in_force.flat_map(|(_, locator)| match locator {
            Locator::JsonPath(path) => path.locate(object),
            Locator::Pointer(pointer) => vec![pointer.clone()],
        });
        pointers
            .filter_map(|pointer| Path::from_pointer(&pointer, object))
            .collect()
    }
}

#[derive(Debug)]
struct Config {
    identifier: ResourceIdentifier,
    strategy: Option<Strategy>,
    feedback: Option<Feedback>,
    conditions: Option<Conditions>,
}

#[derive(Debug)]
pub struct Configs {
    all: Vec<Config>,
    default_namespace: String,
}

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub strategy: &'a Strategy,
    pub feedback: Option<&'a Feedback>,
    pub conditions: Option<&'a Conditions>,
}

impl Configs {
    pub fn read(configs: &[ManifestConfig], default_namespace: &str) -> Result<Self, Problem> {
        let read = |config: &ManifestConfig| -> Result<Config, String> {
            let strategy = config.update_strategy.as_ref();
            Ok(Config {
                identifier: config.resource_identifier.clone(),
                strategy: strategy.map(Strategy::read).transpose()?,
                feedback: Feedback::read(&config.feedback_rules)?,
                conditions: Conditions::read(&config.condition_rules)?,
            })
        };
        let all = configs.iter().enumerate().map(|(n, config)| {
            read(config).map_err(|cause| {
                Problem::new(
                    Reason::InvalidConfig,
                    format!("spec.manifestConfigs[{n}]: {cause}"),
                )
            })
        });
        Ok(Self {
            all: all.collect::<Result<_, _>>()?,
            default_namespace: default_namespace.to_owned(),
        })
    }

    pub fn settings(&self, key: &ObjectRef, resource: &str) -> Settings<'_> {
        let matching = || {
            (self.all.iter())
                .filter(|config| picks(&config.identifier, key, resource, &self.default_namespace))
        };
        Settings {
            strategy: matching()
                .find_map(|config| config.strategy.as_ref())
                .unwrap_or(&UPDATE),
            feedback: matching().find_map(|config| config.feedback.as_ref()),
            conditions: matching().find_map(|config| config.conditions.as_ref()),
        }
    }
}

/// Whether `deleteOption` says to leave this object behind.
pub fn orphans(options: &Options, key: &ObjectRef, resource: &str) -> bool {
    let default_namespace = options.namespace.as_deref().unwrap_or("default");
    options
        .delete_option
        .as_ref()
        .is_some_and(|option| match option.propagation_policy {
            Propagation::Foreground => false,
            Propagation::Orphan => true,
            Propagation::SelectivelyOrphan => (option.selectively_orphans.iter())
                .flat_map(|orphans| &orphans.orphaning_rules)
                .any(|rule| picks(rule, key, resource, default_namespace)),
        })
}

fn picks(
    identifier: &ResourceIdentifier,
    key: &ObjectRef,
    resource: &str,
    default_namespace: &str,
) -> bool {
    wildcard::matches(&identifier.group, &key.group)
        && wildcard::matches(&identifier.resource, resource)
        && wildcard::matches(&identifier.name, &key.name)
        && (key.namespace.is_empty()
            || wildcard::matches(&identifier.namespace, &key.namespace)
            || (identifier.namespace.is_empty() && key.namespace == default_namespace))
}
