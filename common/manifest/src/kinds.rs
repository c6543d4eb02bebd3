//! Finds objects of a kind that a cluster does not serve.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::manifest::Head;

#[derive(Debug, PartialEq)]
pub enum Unserved {
    /// No CRD could make the cluster serve it.
    Wrong(String),
    /// Something else may still bring its CRD.
    Missing(String),
}

/// `apis` has `GROUP/VERSION/KIND` for each served kind, or is empty if they are not known.
pub fn unserved(objects: &[Value], apis: &BTreeSet<String>) -> Vec<Unserved> {
    let crds = objects
        .iter()
        .filter(|it| it["kind"] == "CustomResourceDefinition");
    let defined: Vec<_> = crds
        .map(|it| (&it["spec"]["group"], &it["spec"]["names"]["kind"]))
        .collect();
    let mut seen = BTreeSet::new();
    let check = |object: &Value| {
        let head = Head::of(object).ok()?;
        let (version, kind) = (object["apiVersion"].as_str()?, head.kind);
        let api = format!("{version}/{kind}");
        let is_defined = defined
            .iter()
            .any(|it| *it.0 == head.group && *it.1 == kind);
        if apis.contains(&api) || is_defined || !seen.insert(api.clone()) {
            return None;
        }
        let what = format!(
            "{}: the kind {kind} of {version} is not served",
            head.label()
        );
        // A CRD's group has a dot, and its kind is a DNS label but for its case.
        let is_built_in = !head.group.contains('.');
        let is_name = kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let bare = api.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        if let Some(meant) = apis.iter().find(|it| it.eq_ignore_ascii_case(bare)) {
            return Some(Unserved::Wrong(format!("{what}; did you mean {meant}?")));
        }
        let is_lower = !kind.starts_with(|c: char| c.is_ascii_uppercase());
        match !is_name || (is_built_in && (is_lower || !apis.is_empty())) {
            true => Some(Unserved::Wrong(what)),
            false => (!apis.is_empty()).then_some(Unserved::Missing(what)),
        }
    };
    objects.iter().filter_map(check).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_is_wrong_only_if_no_crd_could_bring_it() {
        let served = BTreeSet::from(["v1/ConfigMap", "a.io/v1/Widget"].map(str::to_owned));
        for (version, kind, if_known, if_not) in [
            ("v1", "ConfigMap", "", ""),
            ("v1", "configmap", "wrong", "wrong"),
            ("v1", "ConfigMap.", "wrong", "wrong"),
            ("v1", "ConfigMaps", "wrong", ""),
            ("apps/v1beta1", "Deployment", "wrong", ""),
            ("a.io/v1", "widget", "wrong", ""),
            ("b.io/v1", "Gadget", "missing", ""),
        ] {
            let object = [json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}})];
            let verdict = |apis| match unserved(&object, apis).pop() {
                Some(Unserved::Wrong(_)) => "wrong",
                Some(Unserved::Missing(_)) => "missing",
                None => "",
            };
            let none = BTreeSet::new();
            assert_eq!(
                (verdict(&served), verdict(&none)),
                (if_known, if_not),
                "{kind}"
            );
        }
    }
}
