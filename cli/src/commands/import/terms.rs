//! Label selectors as sets of rules. OCM can OR selectors and Pennant cannot, so they are merged.

use std::collections::{BTreeMap, BTreeSet};

use pennant_api::names::NAME_LABEL;
use serde_json::{Value, json};

use super::{fields::Field, report::Level};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    key: String,
    operator: String,
    values: BTreeSet<String>,
}

/// Rules that must all hold. With none, it selects every cluster.
#[derive(Clone, Default, PartialEq)]
pub struct Term(BTreeSet<Rule>);

impl Term {
    /// `operator` is `In` or `NotIn`, and `values` is not empty.
    pub fn of(key: &str, operator: &str, values: BTreeSet<String>) -> Self {
        let (key, operator) = (key.to_owned(), operator.to_owned());
        Self(
            [Rule {
                key,
                operator,
                values,
            }]
            .into(),
        )
    }

    /// Selects clusters by name. Returns `None` for an empty set, since `In` needs a value.
    pub fn named(clusters: BTreeSet<String>) -> Option<Self> {
        (!clusters.is_empty()).then(|| Self::of(NAME_LABEL, "In", clusters))
    }

    pub fn read(mut selector: Field) -> Self {
        let mut term = Self::default();
        for (key, value) in selector.take("matchLabels").entries() {
            term = term.and(&Self::of(
                &key,
                "In",
                [value.text().unwrap_or_default()].into(),
            ));
        }
        for mut rule in selector.take("matchExpressions").items() {
            let (key, operator) = (rule.take("key").name(), rule.take("operator").name());
            let values = rule.take("values").items().into_iter();
            let values: BTreeSet<String> = values.filter_map(Field::text).collect();
            match (operator.as_str(), values.is_empty()) {
                ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
                _ => rule
                    .location
                    .fault("needs In or NotIn with values, or Exists or DoesNotExist with none"),
            }
            term.0.insert(Rule {
                key,
                operator,
                values,
            });
        }
        term
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|rule| rule.key.as_str())
    }

    /// Returns the single term that selects exactly the union of both, if there is one.
    fn or(&self, other: &Self) -> Option<Self> {
        let (mine, theirs) = (&self.0 - &other.0, &other.0 - &self.0);
        let shared = Self(&self.0 & &other.0);
        match (
            Vec::from_iter(mine).as_slice(),
            Vec::from_iter(theirs).as_slice(),
        ) {
            ([], _) | (_, []) => Some(shared),
            ([a], [b]) if a.key == b.key && a.operator == "In" && b.operator == "In" => {
                Some(shared.and(&Self::of(&a.key, "In", &a.values | &b.values)))
            }
            _ => None,
        }
    }

    pub fn selector(&self) -> Value {
        let (mut labels, mut expressions) = (BTreeMap::new(), Vec::new());
        for Rule {
            key,
            operator,
            values,
        } in &self.0
        {
            if operator == "In" && values.len() == 1 && !labels.contains_key(key) {
                labels.insert(key, values.first());
            } else if values.is_empty() {
                expressions.push(json!({"key": key, "operator": operator}));
            } else {
                expressions.push(json!({"key": key, "operator": operator, "values": values}));
            }
        }
        let mut selector = json!({});
        if !labels.is_empty() {
            selector["matchLabels"] = json!(labels);
        }
        if !expressions.is_empty() {
            selector["matchExpressions"] = expressions.into();
        }
        selector
    }
}

/// Merges terms where it can. The result selects the same clusters.
pub fn merge(terms: impl IntoIterator<Item = Term>) -> Vec<Term> {
    let mut merged: Vec<Term> = Vec::new();
    for mut term in terms {
        while let Some((n, both)) =
            (merged.iter().enumerate()).find_map(|(n, other)| Some((n, term.or(other)?)))
        {
            merged.remove(n);
            term = both;
        }
        merged.push(term);
    }
    merged
}

/// Reads what a predicate and a decision group have in common.
pub fn cluster_selector(mut selector: Field) -> Term {
    selector
        .take("claimSelector")
        .discard(Level::Lost, "Pennant has no cluster claims; use labels");
    selector
        .take("celSelector")
        .discard(Level::Lost, "Pennant selects by labels alone");
    Term::read(selector.take("labelSelector"))
}
