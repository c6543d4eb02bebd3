//! Defines what the hub stores of a group token, which enrols many new clusters.

use std::collections::BTreeMap;

use super::TokenState;
use crate::{digest::Digest, names};

/// The list of the clusters that have joined has to fit in the token's Secret.
pub const MAX_CLUSTERS: usize = 5_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    pub max: usize,
    /// Each cluster that joins gets these.
    pub labels: BTreeMap<String, String>,
    /// By cluster. A cluster that is removed keeps its place, so that `max` is never passed.
    pub joined: BTreeMap<String, TokenState>,
}

impl Group {
    /// `labels` has a line `KEY=VALUE` for each, and `joined` a line `CLUSTER KEY claimed|spent`.
    pub(super) fn read<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let lines = |name| {
            field(name)
                .unwrap_or_default()
                .lines()
                .map(str::trim)
                .filter(|it| !it.is_empty())
        };
        let label = |line: &str| {
            line.split_once('=')
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
        };
        let member = |line: &str| {
            let (cluster, rest) = line.split_once(' ')?;
            let state = match rest.split_once(' ')? {
                (key, "claimed") => TokenState::Claimed(Digest::from_hex(key)?),
                (key, _) => TokenState::Spent(Digest::from_hex(key)?),
            };
            Some((cluster.to_owned(), state))
        };
        Some(Self {
            name: field("group").filter(|it| names::is_label(it))?.to_owned(),
            max: field("max")?
                .parse()
                .ok()
                .filter(|it| *it <= MAX_CLUSTERS)?,
            labels: lines("labels").map(label).collect::<Option<_>>()?,
            joined: lines("joined").map(member).collect::<Option<_>>()?,
        })
    }

    pub(super) fn fields(&self) -> Vec<(&'static str, String)> {
        let labels = self
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}\n"));
        let joined = self
            .joined
            .iter()
            .filter_map(|(cluster, state)| match state {
                TokenState::Fresh => None,
                TokenState::Claimed(key) => Some(format!("{cluster} {key} claimed\n")),
                TokenState::Spent(key) => Some(format!("{cluster} {key} spent\n")),
            });
        vec![
            ("group", self.name.clone()),
            ("max", self.max.to_string()),
            ("labels", labels.collect()),
            ("joined", joined.collect()),
        ]
    }
}
