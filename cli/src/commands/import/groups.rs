//! A Placement's decision groups.

use serde_json::{Value, json};

use super::{
    fields::Field,
    report::Level,
    terms::{self, Term},
};

#[derive(Default)]
pub struct Groups {
    /// Each group's name and term. There is no term if no selector can express the group.
    pub named: Vec<(String, Option<Term>)>,
    /// The most clusters in one group, if that is less than all.
    pub size: Option<Value>,
}

impl Groups {
    pub fn read(mut strategy: Field) -> Self {
        let mut strategy = strategy.take("groupStrategy");
        let group = |mut group: Field| {
            let name = group.take("groupName").text().unwrap_or_default();
            let selector = group.take("groupClusterSelector");
            let (term, worst) = group
                .location
                .report
                .with_worst_level(|| terms::cluster_selector(selector));
            (name, (worst == Level::Note).then_some(term))
        };
        Self {
            named: strategy
                .take("decisionGroups")
                .items()
                .into_iter()
                .map(group)
                .collect(),
            size: amount(strategy.take("clustersPerDecisionGroup")).filter(|size| size != "100%"),
        }
    }
}

/// Reads a count or a percentage. In OCM, zero means unset.
pub fn amount(field: Field) -> Option<Value> {
    let parse = |value: &Value| {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        match text.strip_suffix('%') {
            Some(share) => share
                .parse::<u8>()
                .ok()
                .filter(|n| *n <= 100)
                .map(|n| json!(format!("{n}%"))),
            None => text.parse::<u32>().ok().map(|n| json!(n.min(1_000_000))),
        }
    };
    let value = field.typed(|value| parse(value).is_some(), "a count or a percentage")?;
    parse(&value).filter(|amount| *amount != 0 && *amount != "0%")
}
