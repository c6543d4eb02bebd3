//! Finds the Secrets and ConfigMaps that Addons name, which a restore needs. It does no I/O.

use std::collections::BTreeSet;

use pennant_api::addon::{Git, Helm, Oci, Source, ValuesFrom, ValuesKind};
use serde::Deserialize;

/// The parts of an Addon's spec that name other objects. Its manifests may be too deep to parse.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReferringSpec {
    values_from: Vec<ValuesFrom>,
    source: ReferringSource,
    overrides: Vec<ReferringSpec>,
}

#[derive(Default, Deserialize)]
struct ReferringSource {
    helm: Option<Helm>,
    git: Option<Git>,
    oci: Option<Oci>,
}

#[derive(Default)]
pub struct References {
    /// These are in each cluster's namespace.
    pub in_clusters: BTreeSet<(ValuesKind, String)>,
    /// These are in the hub's namespace.
    pub in_hub: BTreeSet<(ValuesKind, String)>,
}

impl References {
    pub fn add(&mut self, spec: ReferringSpec) {
        for (kind, from) in spec.values_from.iter().filter_map(ValuesFrom::reference) {
            let names = if from.shared {
                &mut self.in_hub
            } else {
                &mut self.in_clusters
            };
            names.insert((kind, from.name.clone()));
        }
        let ReferringSource { helm, git, oci } = spec.source;
        self.add_source(&Source {
            helm,
            git,
            oci,
            ..Source::default()
        });
        spec.overrides.into_iter().for_each(|other| self.add(other));
    }

    pub fn add_source(&mut self, source: &Source) {
        let names = source
            .secrets()
            .map(|secret| (ValuesKind::Secret, secret.name.clone()));
        self.in_hub.extend(names);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_object_that_a_spec_names_is_found_in_its_namespace() {
        let named = |name| json!({"name": name});
        let verify = |name| json!({"secretRef": named(name)});
        let spec = json!({
            "source": {"git": {"url": "u", "secretRef": named("a"), "caSecretRef": named("b")}},
            "valuesFrom": [
                {"secretRef": named("c")},
                {"configMapRef": named("d")},
                {"secretRef": {"name": "e", "shared": true}},
                {"configMapRef": {"name": "f", "shared": true}},
            ],
            "overrides": [
                {"source": {"oci": {"url": "u", "secretRef": named("g"), "verify": verify("h")}}},
                {"source": {"helm": {"chart": "c", "caSecretRef": named("i"), "verify": verify("j")}}},
            ],
        });
        let mut found = References::default();
        found.add(serde_json::from_value(spec).unwrap());
        let listed = |all: BTreeSet<(ValuesKind, String)>| {
            all.iter()
                .map(|(kind, name)| format!("{}/{name} ", &kind.name()[..1]))
                .collect::<String>()
        };
        assert_eq!(listed(found.in_clusters), "S/c C/d ");
        assert_eq!(listed(found.in_hub), "S/a S/b S/e S/g S/h S/i S/j C/f ");
    }
}
