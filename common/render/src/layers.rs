//! Works out the source, the values and the patches that an Addon's spec gives one cluster.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use pennant_api::{
    Problem, Reason,
    addon::{AddonTemplate, Helm, Override, Source},
    agent_upgrade::AgentUpgradeSpec,
    instance::Instance,
    options::{HelmRelease, Patch},
    work::Workload,
};
use serde::Serialize;
use serde_json::{Map, Value};

/// An origin is a source that is not nil. The variants' names are part of the digest of a render's
/// inputs, so a rename would change the digest of every render.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Origin<'a> {
    Literal(&'a Workload),
    Template(&'a str),
    Chart(&'a Helm),
    Agent(&'a AgentUpgradeSpec),
    /// Only a spec has this. In a revision, the hub has put the fetched content in its place.
    Unresolved,
}

impl<'a> Origin<'a> {
    pub fn of(source: &'a Source) -> Option<Self> {
        if source.needs_resolving() {
            return Some(Self::Unresolved);
        }
        let literal =
            (source.workload != Workload::default()).then_some(Self::Literal(&source.workload));
        literal
            .or(source.template.as_deref().map(Self::Template))
            .or(source.helm.as_ref().map(Self::Chart))
            .or(source.agent.as_ref().map(Self::Agent))
    }
}

#[derive(Debug)]
pub struct Choice<'a> {
    pub origin: Origin<'a>,
    /// The index of the override that has the origin, unless that is the Addon's own source.
    pub in_override: Option<usize>,
    values: Vec<&'a Map<String, Value>>,
    /// Each list comes with the index of its override.
    pub patches: Vec<(usize, &'a [Patch])>,
}

/// `place` names the field, for the error.
pub fn selector(selector: &LabelSelector, place: &str) -> Result<Selector, Problem> {
    // With no values, NotIn would match every cluster.
    let lacks_values = (selector.match_expressions.iter().flatten()).any(|term| {
        term.operator.ends_with("In") && term.values.as_ref().is_none_or(Vec::is_empty)
    });
    let refuse = || {
        Problem::clipped(
            Reason::InvalidSelector,
            format!("{place} needs In or NotIn with values, Exists or DoesNotExist"),
        )
    };
    Selector::try_from(selector.clone())
        .ok()
        .filter(|_| !lacks_values)
        .ok_or_else(refuse)
}

/// Returns `None` if the source is nil for a cluster with these labels.
pub fn choose<'a>(
    addon_template: &'a AddonTemplate,
    labels: &BTreeMap<String, String>,
) -> Result<Option<Choice<'a>>, Problem> {
    let mut origin = addon_template.source.as_ref().and_then(Origin::of);
    let (mut values, mut patches, mut in_override) = (Vec::new(), Vec::new(), None);
    for (n, change) in addon_template.overrides.iter().enumerate() {
        if selector(
            &change.cluster_selector,
            &format!("spec.overrides[{n}].clusterSelector"),
        )?
        .matches(labels)
        {
            if let Some(other) = change.source.as_ref().and_then(Origin::of) {
                (origin, in_override) = (Some(other), Some(n));
            }
            values.push(&change.values);
            patches.extend((!change.patches.is_empty()).then_some((n, change.patches.as_slice())));
        }
    }
    Ok(origin.map(|origin| Choice {
        origin,
        in_override,
        values,
        patches,
    }))
}

/// Returns the agent instance for a cluster with these labels. The last override that names one
/// wins.
pub fn instance(addon_template: &AddonTemplate, labels: &BTreeMap<String, String>) -> Instance {
    let picks = |change: &&Override| {
        selector(&change.cluster_selector, "").is_ok_and(|selector| selector.matches(labels))
    };
    let mut overrides = addon_template.overrides.iter().rev().filter(picks);
    let named = overrides.find_map(|change| change.instance.as_ref());
    named
        .or(addon_template.work.instance.as_ref())
        .cloned()
        .unwrap_or_default()
}

/// Returns the release of an Addon's chart at this revision.
pub fn release(
    addon: &str,
    addon_template: &AddonTemplate,
    chart: &Helm,
    revision: i64,
) -> HelmRelease {
    HelmRelease {
        name: chart.release_name.as_deref().unwrap_or(addon).to_owned(),
        namespace: namespace(addon_template).to_owned(),
        revision,
    }
}

pub fn namespace(addon_template: &AddonTemplate) -> &str {
    addon_template.namespace.as_deref().unwrap_or("default")
}

/// Returns whether the Addon has no source for any cluster.
pub fn is_nil(addon_template: &AddonTemplate) -> bool {
    (addon_template.sources()).all(|(_, source)| Origin::of(source).is_none())
}

/// Combines all the layers into one JSON Merge Patch. Nulls stay, since they remove a chart's
/// defaults. `between` has the layers of `valuesTemplate` and `valuesFrom`.
pub fn values<'a>(
    addon_template: &AddonTemplate,
    between: impl IntoIterator<Item = &'a Value>,
    choice: &Choice<'_>,
    own: Option<&Value>,
) -> Value {
    let mut all = addon_template.values.clone();
    (between.into_iter().filter_map(Value::as_object)).for_each(|layer| overlay(&mut all, layer));
    (choice.values.iter().copied())
        .chain(own.and_then(Value::as_object))
        .for_each(|layer| overlay(&mut all, layer));
    all.into()
}

pub fn overlay(base: &mut Map<String, Value>, layer: &Map<String, Value>) {
    for (name, value) in layer {
        match (base.get_mut(name), value) {
            (Some(Value::Object(below)), Value::Object(above)) => overlay(below, above),
            _ => drop(base.insert(name.clone(), value.clone())),
        }
    }
}

/// Describes the source in a few words, for the history.
pub fn describe(addon_template: &AddonTemplate) -> String {
    match addon_template.source.as_ref().and_then(Origin::of) {
        Some(Origin::Chart(Helm {
            chart,
            version: Some(version),
            ..
        })) => format!("chart {chart} {version}"),
        Some(Origin::Chart(Helm {
            chart,
            digest: Some(digest),
            ..
        })) => format!("chart {chart}@{digest}"),
        Some(Origin::Chart(_)) => "stored chart".to_owned(),
        Some(Origin::Agent(agent)) => format!("agent {}", agent.image),
        Some(Origin::Template(_)) => "template".to_owned(),
        Some(Origin::Literal(_)) => "manifests".to_owned(),
        Some(Origin::Unresolved) => "fetched source".to_owned(),
        None => "overrides".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn layers_come_in_order_and_a_later_source_wins() {
        let prod = json!({"matchLabels": {"env": "prod"}});
        let addon_template: AddonTemplate = serde_json::from_value(json!({
            "source": {"template": "base"},
            "values": {"a": 1, "b": 1, "c": 1, "d": 1, "map": {"x": 1, "y": 1}},
            "overrides": [
                {"clusterSelector": prod, "values": {"c": 3, "d": 3, "map": {"y": null}}, "source": {"template": "prod"}},
                {"clusterSelector": {"matchLabels": {"env": "dev"}}, "values": {"a": 9}},
                {"clusterSelector": {}, "source": {}},
            ],
        }))
        .unwrap();
        let choice = choose(&addon_template, &[("env".into(), "prod".into())].into())
            .unwrap()
            .unwrap();
        assert_eq!(choice.origin, Origin::Template("prod"));
        let all = values(
            &addon_template,
            &[json!({"b": 2, "c": 2})],
            &choice,
            Some(&json!({"d": 4})),
        );
        assert_eq!(
            all,
            json!({"a": 1, "b": 2, "c": 3, "d": 4, "map": {"x": 1, "y": null}})
        );
    }

    #[test]
    fn only_a_literal_list_is_not_nil() {
        let nil = |source| is_nil(&serde_json::from_value(json!({"source": source})).unwrap());
        assert!(nil(Value::Null) && nil(json!({})) && nil(json!({"manifests": null})));
        assert!(!nil(json!({"manifests": []})));
    }

    #[test]
    fn a_selector_that_cannot_be_read_selects_nothing_by_accident() {
        for term in [
            json!({"key": "a", "operator": "Is"}),
            json!({"key": "a", "operator": "NotIn", "values": []}),
        ] {
            assert!(
                selector(
                    &serde_json::from_value(json!({"matchExpressions": [term]})).unwrap(),
                    "x"
                )
                .is_err()
            );
        }
    }
}
