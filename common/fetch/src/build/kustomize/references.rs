//! Lists the paths that a kustomization, or the configuration of a built-in plugin, has kustomize
//! read. kustomize takes a URL wherever it takes a path, and has no flag against that.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It is a file that names no further paths.
    File,
    /// It is a file of objects, or a folder with a kustomization.
    Resource,
    /// It is a file of plugins' configurations, a folder that builds some, or such a file's text.
    Plugin,
}

/// A `*` stands for each item of a list.
const IN_KUSTOMIZATION: [(&str, Role); 19] = [
    ("resources.*", Role::Resource),
    ("bases.*", Role::Resource),
    ("components.*", Role::Resource),
    ("generators.*", Role::Plugin),
    ("transformers.*", Role::Plugin),
    ("validators.*", Role::Plugin),
    ("crds.*", Role::File),
    ("configurations.*", Role::File),
    ("openapi.path", Role::File),
    ("patches.*.path", Role::File),
    ("patchesJson6902.*.path", Role::File),
    ("patchesStrategicMerge.*", Role::File),
    ("replacements.*.path", Role::File),
    ("configMapGenerator.*.files.*", Role::File),
    ("configMapGenerator.*.envs.*", Role::File),
    ("configMapGenerator.*.env", Role::File),
    ("secretGenerator.*.files.*", Role::File),
    ("secretGenerator.*.envs.*", Role::File),
    ("secretGenerator.*.env", Role::File),
];

const IN_PLUGIN: [&str; 7] = [
    "path",
    "paths.*",
    "files.*",
    "envs.*",
    "env",
    "replacements.*.path",
    "targetFilePath",
];

pub fn of_kustomization(kustomization: &Value) -> Vec<(&str, Role)> {
    let of_field = |(field, role): &(&str, Role)| {
        let paths = paths(kustomization, field).into_iter();
        paths.map(|path| (path, *role)).collect::<Vec<_>>()
    };
    IN_KUSTOMIZATION.iter().flat_map(of_field).collect()
}

pub fn of_plugin(configuration: &Value) -> Vec<&str> {
    (IN_PLUGIN.iter())
        .flat_map(|field| paths(configuration, field))
        .collect()
}

pub fn uses_helm(kustomization: &Value) -> bool {
    let fields = ["helmCharts.*", "helmChartInflationGenerator.*"];
    fields
        .iter()
        .any(|it| !select(kustomization, it).is_empty())
}

/// Returns whether a kustomization passes its resources on unchanged.
pub fn only_lists(kustomization: &Value) -> bool {
    let mut keys = kustomization
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys());
    keys.all(|key| ["apiVersion", "kind", "metadata", "resources"].contains(&key.as_str()))
}

/// Returns whether an entry may be a patch or a configuration itself, and not the path of one.
pub fn is_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.trim_start().starts_with('{')
}

/// Returns whether kustomize would download the entry, or clone it with Git.
pub fn is_remote(entry: &str) -> bool {
    let entry = entry.to_lowercase();
    let first = entry.split('/').next().unwrap_or_default();
    let prefixes = [
        "http:",
        "https:",
        "ssh:",
        "file:",
        "git::",
        "github.com/",
        "github.com:",
    ];
    let has_user = first.split_once('@').is_some_and(|(user, _)| {
        user == "git" || (first.contains(':') && !user.contains(['\n', ' ', '{']))
    });
    has_user || prefixes.iter().any(|prefix| entry.starts_with(prefix))
}

fn paths<'a>(document: &'a Value, field: &str) -> Vec<&'a str> {
    let texts = select(document, field)
        .into_iter()
        .filter_map(Value::as_str);
    // A generator's file can be given as KEY=PATH.
    let without_key = |text: &'a str| match text.split_once('=') {
        Some((_, path)) if field.ends_with("files.*") => path,
        _ => text,
    };
    texts.map(without_key).filter(|it| !it.is_empty()).collect()
}

fn select<'a>(document: &'a Value, field: &str) -> Vec<&'a Value> {
    let step = |values: Vec<&'a Value>, name: &str| {
        let children = values.into_iter().flat_map(|value| match value {
            Value::Array(items) if name == "*" => items.iter().collect(),
            // Go matches a key to a field whatever its case, by Unicode's rules.
            Value::Object(map) => (map.iter())
                .filter(|(key, _)| key.to_lowercase().to_uppercase() == name.to_uppercase())
                .map(|(_, child)| child)
                .collect(),
            _ => Vec::new(),
        });
        children.collect()
    };
    field.split('.').fold(vec![document], step)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_are_found_as_go_reads_the_fields() {
        let kustomization = json!({
            "Resources": ["a"],
            "baſes": ["b"],
            "patches": [{"path": "c"}, {"patch": "- path: /spec"}],
            "configMapGenerator": [{"files": ["key=d"], "literals": ["url=https://h"]}],
            "commonAnnotations": {"path": "https://h"},
        });
        let found = of_kustomization(&kustomization).into_iter().map(|it| it.0);
        assert_eq!(Vec::from_iter(found), ["a", "b", "c", "d"]);
    }

    #[test]
    fn urls_and_repositories_are_remote() {
        for entry in [
            "HTTPS://h/a",
            "ssh://h/a",
            "file:///a",
            "github.com/a/b",
            "git@h/a",
            "me@h:a/b",
        ] {
            assert!(is_remote(entry), "{entry}");
        }
        for entry in ["../base", "http/a.yaml", "app@2/a.yaml", "{a: me@h, b: c}"] {
            assert!(!is_remote(entry), "{entry}");
        }
    }
}
