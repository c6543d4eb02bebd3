//! Converts a rollout strategy and a Placement's decision groups to an Addon's `rollout`.

use std::collections::BTreeSet;

use pennant_api::{addon::LAST_STAGE, names, text};
use serde_json::{Value, json};

use super::{
    fields::Field,
    groups::{Groups, amount},
    placement::Placement,
    report::Level,
};

/// OCM waits for ever by default, and Pennant always has a deadline.
const NO_DEADLINE: &str = "365d";

/// An Addon has one rollout, so the first progressive strategy applies to every placement.
pub fn choose<'a, 'r>(
    strategies: impl IntoIterator<Item = (Field<'r>, &'a Placement)>,
) -> Option<Value> {
    let read = |(strategy, placement): (Field<'r>, &Placement)| {
        (strategy.location.clone(), read(strategy, &placement.groups))
    };
    let all: Vec<_> = strategies.into_iter().map(read).collect();
    let chosen = all.iter().find_map(|(_, rollout)| rollout.clone())?;
    for (location, rollout) in &all {
        if rollout.as_ref() != Some(&chosen) {
            location
                .lost("an Addon has one rollout, which is that of the first progressive placement");
        } else if all.len() > 1 {
            location.note("its limits count the clusters of all the placements together");
        }
    }
    Some(chosen)
}

fn read(mut strategy: Field, groups: &Groups) -> Option<Value> {
    let choices = ["All", "Progressive", "ProgressivePerGroup"];
    let kind = strategy.take("type").typed(
        |kind| choices.iter().any(|c| kind == c),
        &choices.join(" or "),
    );
    let per_group = match kind.as_ref().and_then(Value::as_str) {
        Some("Progressive") => false,
        Some("ProgressivePerGroup") => true,
        _ => {
            strategy.take("all").discard(
                Level::Note,
                "dropped; all clusters change at once, so nothing waits on it",
            );
            return None;
        }
    };
    let mut settings = strategy.take(if per_group {
        "progressivePerGroup"
    } else {
        "progressive"
    });
    let deadline =
        duration(settings.take("progressDeadline")).or(duration(settings.take("timeout")));
    let mut rollout = json!({"progressDeadline": deadline.as_deref().unwrap_or(NO_DEADLINE)});
    if let Some(failures) = amount(settings.take("maxFailures")) {
        if per_group {
            settings
                .location
                .at("maxFailures")
                .lost("counts over all clusters, where OCM counts in each group");
        }
        rollout["maxFailures"] = failures;
    }
    if let Some(most) = amount(settings.take("maxConcurrency")).or(groups.size.clone()) {
        rollout["maxConcurrency"] = most;
    }
    let soak = duration(settings.take("minSuccessTime"));
    if soak.is_some() && (!per_group || groups.size.is_some()) {
        settings
            .location
            .at("minSuccessTime")
            .lost("Pennant soaks after each stage, and not between its clusters");
    }
    let mandatory = settings.take("mandatoryDecisionGroups").items().into_iter();
    let mut order: Vec<usize> = mandatory
        .filter_map(|wanted| position(wanted, groups))
        .collect();
    if order
        .iter()
        .enumerate()
        .any(|(place, group)| place != *group)
    {
        let text = "a stage also takes the clusters of any earlier decision group that it overlaps";
        settings.location.at("mandatoryDecisionGroups").lost(text);
    }
    if per_group {
        order.extend(0..groups.named.len());
    }
    let stages = stages(&order, groups, soak.as_deref());
    if !stages.is_empty() {
        rollout["stages"] = stages.into();
    }
    Some(rollout)
}

fn position(mut wanted: Field, groups: &Groups) -> Option<usize> {
    let name = wanted
        .take("groupName")
        .text()
        .filter(|name| !name.is_empty());
    let index = wanted.take("groupIndex").number().unwrap_or_default();
    let found = match name {
        Some(name) => groups.named.iter().position(|(other, _)| *other == name),
        // Once groups are split by size, an index depends on how many clusters there are.
        None => usize::try_from(index)
            .ok()
            .filter(|n| groups.size.is_none() && *n < groups.named.len()),
    };
    if found.is_none() {
        wanted
            .location
            .lost("is none of the Placement's decisionGroups, so it makes no stage");
    }
    found
}

fn stages(order: &[usize], groups: &Groups, soak: Option<&str>) -> Vec<Value> {
    let (mut seen, mut taken) = (BTreeSet::new(), BTreeSet::from([LAST_STAGE.to_owned()]));
    let stage = |n: &usize| {
        let (name, term) = groups.named.get(*n).filter(|_| seen.insert(*n))?;
        let name = (std::iter::once(name.clone()).chain((*n..).map(|n| format!("group-{n}"))))
            .find(|name| names::is_label(name) && taken.insert(name.clone()));
        // A decision group may be empty.
        let mut stage =
            json!({"name": name, "clusterSelector": term.as_ref()?.selector(), "optional": true});
        if let Some(soak) = soak {
            stage["soak"] = soak.into();
        }
        Some(stage)
    };
    order.iter().filter_map(stage).collect()
}

/// Rounds up to whole seconds. In OCM, zero and `None` mean unset.
fn duration(field: Field) -> Option<String> {
    let seconds = |value: &Value| match value.as_str()? {
        "None" | "0" | "" => Some(0),
        other => text::duration(other)
            .ok()
            .map(|time| time.as_secs() + i64::from(time.subsec_nanos() > 0)),
    };
    let all = seconds(&field.typed(|value| seconds(value).is_some(), "a time such as 90s or 2h")?)?;
    let parts = [(all / 3600, 'h'), (all / 60 % 60, 'm'), (all % 60, 's')].into_iter();
    let parts = parts
        .filter(|(n, _)| *n > 0)
        .map(|(n, unit)| format!("{n}{unit}"));
    Some(parts.collect::<String>()).filter(|text| !text.is_empty())
}
