//! The rule for crates: each depends only on crates in the layers below its own.

use std::path::Path;

pub const CLI: &str = "pennant";

/// The layers, from the bottom up.
const LAYERS: &[&[&str]] = &[
    &["pennant-api"],
    &["pennant-manifest", "pennant-proto"],
    &["pennant-runtime"],
    &["pennant-render"],
    &["pennant-fetch"],
    &["pennant-hub", "pennant-agent", CLI],
    &["pennant-lab", "pennant-fuzz", "pennant-layers"],
];

/// The agent never renders or fetches, so it should not have to build or ship the code that does.
const FORBIDDEN: &[(&str, &str)] = &[
    ("pennant-agent", "pennant-render"),
    ("pennant-agent", "pennant-fetch"),
];

/// Checks a package's dependencies on other packages of the workspace, of every kind.
pub fn check(manifest: &Path, package: &str, dependencies: &[&str]) -> Vec<String> {
    let manifest = manifest.display();
    let Some(own) = layer(package) else {
        return vec![format!(
            "{manifest}: {package} has no layer; add it to LAYERS in {}",
            file!()
        )];
    };
    let finding = |&dependency: &&str| {
        let why = if FORBIDDEN.contains(&(package, dependency)) {
            "which it must never use"
        } else if layer(dependency).is_none_or(|other| other >= own) {
            "which is not in a layer below it"
        } else {
            return None;
        };
        Some(format!(
            "{manifest}: {package} depends on {dependency}, {why}"
        ))
    };
    dependencies.iter().filter_map(finding).collect()
}

fn layer(package: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&package))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(package: &str, dependencies: &[&str]) -> Vec<String> {
        check(Path::new("x/Cargo.toml"), package, dependencies)
    }

    #[test]
    fn lower_layers_are_allowed() {
        assert!(findings("pennant-hub", &["pennant-api", "pennant-render"]).is_empty());
        assert!(findings("pennant-agent", &["pennant-proto", "pennant-runtime"]).is_empty());
    }

    #[test]
    fn higher_layers_the_same_layer_and_rendering_in_the_agent_are_refused() {
        for (package, dependency) in [
            ("pennant-api", "pennant-manifest"),
            ("pennant-runtime", "pennant-render"),
            ("pennant-proto", "pennant-manifest"),
            ("pennant-hub", "pennant-agent"),
            ("pennant", "pennant-hub"),
            ("pennant-agent", "pennant-render"),
            ("pennant-hub", "pennant-unlisted"),
        ] {
            let found = findings(package, &[dependency]).concat();
            let expected = format!("x/Cargo.toml: {package} depends on {dependency},");
            assert!(found.starts_with(&expected), "{expected} {found}");
        }
    }

    #[test]
    fn a_new_crate_must_be_given_a_layer() {
        assert!(findings("pennant-new", &[])[0].contains("has no layer"));
    }
}
