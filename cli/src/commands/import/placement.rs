//! Converts a Placement to a selector. An inexact result never selects more than OCM did.

use std::collections::BTreeSet;

use pennant_api::names::NAME_LABEL;
use serde_json::Value;

use super::{
    catalog::{BINDING, CLUSTER, Catalog, DECISION, Entry, PLACEMENT, SET},
    fields::{Field, Location},
    groups::Groups,
    metadata::{self, Role},
    report::Level,
    terms::{self, Term},
};
use crate::ops::json::items;

const SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";
const PLACEMENT_LABEL: &str = "cluster.open-cluster-management.io/placement";
const FEATURE_LABELS: &str = "feature.open-cluster-management.io/";
/// The limit on sets times predicates. The time to merge terms grows with its square.
const MAX_TERMS: usize = 500;

#[derive(Default)]
pub struct Placement {
    /// A cluster is selected if it matches any term. `None` if no terms can express the Placement.
    pub terms: Option<Vec<Term>>,
    /// The clusters that OCM has chosen, if the input has the PlacementDecisions.
    decided: Option<BTreeSet<String>>,
    pub groups: Groups,
}

pub fn read(catalog: &Catalog, namespace: &str, name: &str, user: &Location) -> Placement {
    let namespace = if namespace.is_empty() {
        "default"
    } else {
        namespace
    };
    let Some(entry) = catalog.require(PLACEMENT, namespace, name, user, Level::Lost) else {
        return Placement::default();
    };
    let decided = decided(catalog, namespace, name);
    let (metadata, mut spec) = catalog.open(entry);
    let groups = Groups::read(spec.take("decisionStrategy"));
    // Any lost field makes the terms inexact, since an unknown field may narrow the selection.
    let (exact, worst) = catalog.report.with_worst_level(|| {
        metadata::read(metadata, Role::Part);
        exact_terms(catalog, namespace, spec)
    });
    let location = catalog.location(entry);
    let terms = match &decided {
        _ if worst == Level::Note => Some(exclude_tainted(catalog, entry, exact, &decided)),
        Some(clusters) => {
            location.lost("the clusters of its PlacementDecisions are selected by name instead");
            Some(Term::named(clusters.clone()).into_iter().collect())
        }
        None => None,
    };
    let keys: BTreeSet<&str> = terms.iter().flatten().flat_map(Term::keys).collect();
    for key in keys {
        if key.starts_with(FEATURE_LABELS) {
            location.lost(format!(
                "selects by {key}, which OCM keeps up to date and Pennant does not"
            ));
        } else if key != NAME_LABEL && catalog.all(CLUSTER).next().is_none() {
            location.note(format!(
                "selects by {key}; give Pennant's ManagedClusters that label first"
            ));
        }
    }
    Placement {
        terms,
        decided,
        groups,
    }
}

/// Returns one selector for all the placements. With `None`, the Addon selects no cluster.
pub fn selector(placements: &[&Placement], user: &Location) -> Option<Value> {
    let terms: Option<Vec<_>> = placements.iter().map(|p| p.terms.clone()).collect();
    let term = match terms.map(|all| terms::merge(all.concat())).as_deref() {
        None | Some([]) => None,
        Some([only]) => Some(only.clone()),
        Some(_) => {
            let decided: Option<Vec<_>> = placements.iter().map(|p| p.decided.clone()).collect();
            let named = Term::named(decided.into_iter().flatten().flatten().collect());
            let instead = named.as_ref().map_or(
                "",
                |_| ", so the clusters of the PlacementDecisions are selected by name",
            );
            user.lost(format!(
                "one selector cannot OR these predicates, sets or placements{instead}"
            ));
            named
        }
    };
    if term.is_none() {
        user.lost(NO_SELECTOR);
    }
    term.as_ref().map(Term::selector)
}

pub const NO_SELECTOR: &str =
    "the Addon has no clusterSelector, and reaches no cluster until you write one";

fn exact_terms(catalog: &Catalog, namespace: &str, mut spec: Field) -> Vec<Term> {
    spec.take("numberOfClusters")
        .discard(Level::Lost, "a selector cannot count clusters");
    for key in ["prioritizerPolicy", "spreadPolicy", "sortBy"] {
        let policy = spec.take(key);
        // The API server writes this into every Placement.
        match *policy.peek() == serde_json::json!({"mode": "Additive"}) {
            true => drop(policy.into_value()),
            false => policy.discard(
                Level::Note,
                "dropped; it only ranks the clusters that match",
            ),
        }
    }
    spec.take("tolerations").discard(
        Level::Note,
        "Pennant has no taints, and keeps offline clusters selected",
    );
    let sets = terms::merge(sets(catalog, namespace, spec.take("clusterSets")));
    let predicates = spec.take("predicates").items().into_iter();
    let mut predicates: Vec<Term> = predicates
        .map(|mut p| terms::cluster_selector(p.take("requiredClusterSelector")))
        .collect();
    if predicates.is_empty() {
        predicates.push(Term::default());
    }
    if sets.len().saturating_mul(predicates.len()) > MAX_TERMS {
        spec.location.lost(format!(
            "has more than {MAX_TERMS} pairs of a set and a predicate"
        ));
        return Vec::new();
    }
    terms::merge(
        sets.iter()
            .flat_map(|set| predicates.iter().map(|p| p.and(set))),
    )
}

/// A Placement sees only the sets that are bound to its namespace.
fn sets(catalog: &Catalog, namespace: &str, wanted: Field) -> Vec<Term> {
    let location = wanted.location.clone();
    let mut names: Vec<String> = wanted.items().into_iter().map(Field::name).collect();
    if names.is_empty() {
        let bound = catalog
            .all(BINDING)
            .filter(|binding| binding.is_in(namespace));
        names = bound.map(|binding| binding.name.clone()).collect();
    }
    if names.is_empty() {
        location.lost(format!(
            "needs a ManagedClusterSetBinding in {namespace}, and none is in the input"
        ));
    }
    let set = |name: &String| {
        let mut binding = open_spec(
            catalog,
            catalog.require(BINDING, namespace, name, &location, Level::Lost)?,
        );
        let name = binding.take("clusterSet").name();
        let by_label = Term::of(SET_LABEL, "In", [name.clone()].into());
        // Every OCM hub creates these two sets.
        match (name.as_str(), catalog.find(SET, "", &name)) {
            ("global", None) => return Some(Term::default()),
            ("default", None) => return Some(by_label),
            _ => {}
        }
        let mut set = open_spec(
            catalog,
            catalog.require(SET, "", &name, &location, Level::Lost)?,
        );
        set.take("managedNamespaces")
            .discard(Level::Note, "Pennant does not make these namespaces");
        let mut selector = set.take("clusterSelector");
        match selector.take("selectorType").text().as_deref() {
            None | Some("ExclusiveClusterSetLabel" | "LegacyClusterSetLabel") => Some(by_label),
            Some("LabelSelector") if !selector.peek()["labelSelector"].is_null() => {
                Some(Term::read(selector.take("labelSelector")))
            }
            Some(_) => {
                selector
                    .location
                    .lost("is neither the set's label nor a label selector");
                None
            }
        }
    };
    names.iter().filter_map(set).collect()
}

/// Ignores the metadata, since sets and bindings are only consulted and never converted.
fn open_spec<'r>(catalog: &Catalog<'r>, entry: &Entry) -> Field<'r> {
    let (metadata, spec) = catalog.open(entry);
    metadata.into_value();
    spec
}

fn decided(catalog: &Catalog, namespace: &str, name: &str) -> Option<BTreeSet<String>> {
    let mut decisions = (catalog.all(DECISION))
        .filter(|d| d.is_in(namespace) && d.object["metadata"]["labels"][PLACEMENT_LABEL] == name)
        .peekable();
    decisions.peek()?;
    let clusters = decisions.flat_map(|decision| items(&decision.object["status"]["decisions"]));
    Some(
        clusters
            .filter_map(|c| Some(c["clusterName"].as_str()?.to_owned()))
            .collect(),
    )
}

/// Returns the taints that keep a cluster from being selected, except those for being offline.
pub fn blocking_taints(taints: &Value) -> impl Iterator<Item = &Value> {
    items(taints).filter(|taint| {
        let key = taint["key"].as_str().unwrap_or_default();
        let builtin_key = key.strip_prefix("cluster.open-cluster-management.io/");
        taint["effect"] != "PreferNoSelect"
            && !matches!(builtin_key, Some("unreachable" | "unavailable"))
    })
}

/// Excludes by name the clusters that a taint keeps out.
fn exclude_tainted(
    catalog: &Catalog,
    placement: &Entry,
    terms: Vec<Term>,
    decided: &Option<BTreeSet<String>>,
) -> Vec<Term> {
    let tolerated = |taint: &Value| {
        items(&placement.object["spec"]["tolerations"]).any(|toleration| {
            let [own, other] =
                [toleration, taint].map(|of| move |key: &str| of[key].as_str().unwrap_or_default());
            let covers = |key| own(key).is_empty() || own(key) == other(key);
            covers("key")
                && covers("effect")
                && (own("operator") == "Exists" || own("value") == other("value"))
                && toleration["tolerationSeconds"].is_null()
        })
    };
    let excluded: BTreeSet<String> = (catalog.all(CLUSTER))
        .filter(|cluster| !blocking_taints(&cluster.object["spec"]["taints"]).all(tolerated))
        .map(|cluster| cluster.name.clone())
        .filter(|name| !decided.as_ref().is_some_and(|all| all.contains(name)))
        .collect();
    if excluded.is_empty() {
        return terms;
    }
    let others = Term::of(NAME_LABEL, "NotIn", excluded);
    terms.iter().map(|term| term.and(&others)).collect()
}
