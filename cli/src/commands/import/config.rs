//! Converts AddOnDeploymentConfigs to the values that the template reads as `config`.

use std::collections::BTreeSet;

use pennant_api::names;
use pennant_manifest::wildcard;
use pennant_render::layers::overlay;
use serde_json::{Map, Value, json};

use super::{
    catalog::{Catalog, Entry},
    fields::Field,
    metadata::{self, Role},
    report::Level,
    template,
};

/// What the API server puts in `agentInstallNamespace` if a file has none.
pub const DEFAULT_NAMESPACE: &str = "open-cluster-management-agent-addon";

pub type Config = Map<String, Value>;

/// What a config's patterns can match in the addon's templates.
#[derive(Default)]
pub struct WorkloadIds {
    /// Each has the form `deployments:NAME`.
    pub workloads: BTreeSet<String>,
    /// Each has the form `deployments:NAME:CONTAINER`.
    pub containers: BTreeSet<String>,
}

/// Merges configs. Later ones win, for each variable and for each other setting.
pub fn read(catalog: &Catalog, entries: &[&Entry], targets: &WorkloadIds) -> Config {
    let (mut config, mut variables) = (Config::new(), Map::new());
    for entry in entries {
        let (metadata, mut spec) = catalog.open(entry);
        metadata::read(metadata, Role::Part);
        variables.extend(
            spec.take("customizedVariables")
                .items()
                .into_iter()
                .map(variable),
        );
        let settings = [
            (
                "installNamespace",
                namespace(spec.take("agentInstallNamespace"), entry),
            ),
            ("registries", registries(spec.take("registries"))),
            ("proxy", proxy(spec.take("proxyConfig"))),
            (
                "resources",
                matched(
                    spec.take("resourceRequirements"),
                    "containerID",
                    &targets.containers,
                    |rule| rule.take("resources").typed(Value::is_object, "a map"),
                ),
            ),
            (
                "replicas",
                matched(
                    spec.take("replicaConfigs"),
                    "workloadID",
                    &targets.workloads,
                    |rule| rule.take("replicas").number().map(Value::from),
                ),
            ),
        ];
        config.extend(
            settings
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?))),
        );
        node_placement(spec.take("nodePlacement"), &mut config);
    }
    if let Some(namespace) = config.get("installNamespace") {
        variables.insert("INSTALL_NAMESPACE".to_owned(), namespace.clone());
    }
    config.insert("variables".to_owned(), variables.into());
    config
}

fn variable(mut variable: Field) -> (String, Value) {
    let name = variable.take("name").name();
    let value = variable.take("value").text().unwrap_or_default();
    if !template::is_variable(&name) {
        variable
            .location
            .at("name")
            .fault("must be letters, digits and underscores");
    }
    // OCM pastes the value into a JSON string, so JSON escapes in it take effect.
    let pasted = serde_json::from_str::<String>(&format!("\"{value}\""));
    if pasted.is_err() {
        variable.location.at("value").lost("OCM would paste its quotes or line breaks into the manifest's JSON; here it stays text");
    }
    (name, pasted.unwrap_or(value).into())
}

fn namespace(field: Field, entry: &Entry) -> Option<Value> {
    let api = entry.object["apiVersion"].as_str().unwrap_or_default();
    let stored = !entry.object["metadata"]["uid"].is_null();
    if field.peek().is_null() && api.ends_with("/v1alpha1") && !stored {
        field.location.note(format!("is absent, so as in OCM every object moves to {DEFAULT_NAMESPACE}; \"\" keeps the template's namespaces"));
        return Some(DEFAULT_NAMESPACE.into());
    }
    let fits = |value: &Value| {
        value
            .as_str()
            .is_some_and(|name| name.is_empty() || names::is_label(name))
    };
    field
        .typed(fits, "a namespace's name")
        .filter(|name| name != "")
}

fn node_placement(mut placement: Field, config: &mut Config) {
    let selector = placement.take("nodeSelector").typed(
        |value| {
            value
                .as_object()
                .is_some_and(|map| map.values().all(Value::is_string))
        },
        "a map of strings",
    );
    let tolerations = placement
        .take("tolerations")
        .typed(Value::is_array, "a list");
    match selector {
        Some(selector) => drop(config.insert("nodeSelector".to_owned(), selector)),
        None if tolerations.is_some() => {
            placement
                .location
                .at("tolerations")
                .note("are applied, though OCM may have ignored them for lack of a nodeSelector");
        }
        None => return,
    }
    config.insert("tolerations".to_owned(), tolerations.unwrap_or(json!([])));
}

fn registries(list: Field) -> Option<Value> {
    let registry = |mut registry: Field| {
        let [source, mirror] =
            ["source", "mirror"].map(|key| registry.take(key).text().unwrap_or_default());
        if mirror.is_empty() {
            registry.location.lost("has no mirror");
            return None;
        }
        Some(
            json!({"source": source.trim_end_matches('/'), "mirror": mirror.trim_end_matches('/')}),
        )
    };
    let all: Vec<Value> = list.items().into_iter().filter_map(registry).collect();
    (!all.is_empty()).then(|| all.into())
}

fn proxy(mut proxy: Field) -> Option<Value> {
    let mut settings = Map::new();
    for key in ["httpProxy", "httpsProxy", "noProxy"] {
        let value = proxy.take(key).text().filter(|text| !text.is_empty());
        settings.extend(value.map(|text| (key.to_owned(), text.into())));
    }
    let bundle = proxy.take("caBundle");
    if settings.is_empty() {
        bundle.discard(Level::Note, "dropped; with no proxy, OCM mounts it nowhere");
        return None;
    }
    let decode = |value: &Value| {
        let bytes: k8s_openapi::ByteString = serde_json::from_value(value.clone()).ok()?;
        String::from_utf8(bytes.0).ok()
    };
    let bundle = bundle.typed(|value| decode(value).is_some(), "base64 of PEM text");
    let bundle = bundle
        .as_ref()
        .and_then(decode)
        .filter(|text| !text.is_empty());
    settings.extend(bundle.map(|text| ("caBundle".to_owned(), text.into())));
    Some(settings.into())
}

/// Returns, for each target, the setting of the last rule that matches it.
fn matched(
    rules: Field,
    id: &str,
    targets: &BTreeSet<String>,
    setting: impl Fn(&mut Field) -> Option<Value>,
) -> Option<Value> {
    let mut settings = Map::new();
    for mut rule in rules.items() {
        let (pattern, setting) = (rule.take(id).name(), setting(&mut rule));
        let hits = targets
            .iter()
            .filter(|target| wildcard::matches(&pattern, target));
        let hits: Vec<_> = hits
            .filter_map(|target| Some((target.clone(), setting.clone()?)))
            .collect();
        if hits.is_empty() {
            rule.location.lost("sets nothing in the addon's workloads");
        }
        settings.extend(hits);
    }
    (!settings.is_empty()).then(|| settings.into())
}

/// Returns every setting that any config has, so that the template tests only for those.
pub fn union<'a>(configs: impl Iterator<Item = &'a Config>) -> Value {
    let mut all = Map::new();
    configs.for_each(|config| overlay(&mut all, config));
    all.into()
}
