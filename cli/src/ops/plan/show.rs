//! Turns a plan into sections of plain lines. It does no I/O.

use jiff::Timestamp;
use pennant_api::text::{count, printable};
use pennant_manifest::diff::Change;
use pennant_runtime::request::plan::{Action, AddonPlan, Group, Plan};

use crate::ops::diff::show as diff;

/// A group names this many of its clusters. JSON has them all.
const NAMED: usize = 20;

/// Neither the title nor a line has control characters.
pub struct Section {
    pub title: String,
    pub lines: Vec<String>,
}

impl Section {
    fn new(title: &str, lines: impl IntoIterator<Item = String>) -> Self {
        Self {
            title: printable(title),
            lines: lines.into_iter().map(|it| printable(&it)).collect(),
        }
    }
}

/// The summary has only numbers and fixed words.
pub fn summary(plan: &Plan) -> String {
    if !plan.has_changes() && plan.errors.is_empty() {
        return "No changes.".to_owned();
    }
    let clusters = |is: &dyn Fn(&Group) -> bool| -> usize {
        let groups = plan.addons.iter().flat_map(|it| &it.groups);
        groups.filter(|it| is(it)).map(|it| it.clusters.len()).sum()
    };
    let [gain, change, lose] = [Action::Gain, Action::Change, Action::Lose]
        .map(|action| clusters(&|it| it.action == action));
    format!(
        "Plan: {gain} to install, {change} to change, {lose} to remove, {} of them held; {}, {}.",
        clusters(&|it| it.held.is_some()),
        count(plan.errors.len(), "error"),
        count(plan.warnings.len(), "warning"),
    )
}

/// The most important sections come first.
pub fn sections(plan: &Plan) -> Vec<Section> {
    let resources = plan.resources.iter().map(|it| match it.change {
        Change::Added => format!("+ {}", it.object),
        Change::Removed => format!("- {}", it.object),
        Change::Changed => format!("~ {}: {}", it.object, it.fields.join(", ")),
    });
    let mut all = vec![
        Section::new("Errors", plan.errors.clone()),
        Section::new("Warnings", plan.warnings.clone()),
        Section::new("On the hub", resources),
    ];
    all.retain(|it| !it.lines.is_empty());
    let mut groups: Vec<_> = plan
        .addons
        .iter()
        .flat_map(|addon| addon.groups.iter().map(move |it| (addon, it)))
        .collect();
    groups.sort_by_key(|(_, it)| it.action != Action::Lose);
    all.extend(groups.into_iter().map(|(addon, it)| group(addon, it)));
    all
}

pub fn verb(action: Action) -> &'static str {
    match action {
        Action::Gain => "gain it",
        Action::Change => "change",
        Action::Lose => "lose it",
    }
}

fn group(addon: &AddonPlan, group: &Group) -> Section {
    let Group {
        clusters, effects, ..
    } = group;
    let stage = group
        .stage
        .as_ref()
        .map(|it| format!(", in the stage {it}"))
        .unwrap_or_default();
    let title = format!(
        "{}: {} would {}{stage}",
        addon.name,
        count(clusters.len(), "cluster"),
        verb(group.action)
    );
    let mut names = Vec::from_iter(clusters.iter().take(NAMED).cloned()).join(", ");
    if clusters.len() > NAMED {
        names += &format!(" and {} more", clusters.len() - NAMED);
    }
    let mut lines = vec![format!("Clusters: {names}")];
    lines.extend(group.held.iter().map(|why| format!("Held: {why}")));
    lines.extend(effects.unknown.iter().map(|what| format!("Note: {what}")));
    for (label, objects) in [
        ("Deletes", &effects.deleted),
        ("Generates new values in", &effects.regenerated),
        ("Restarts", &effects.restarted),
    ] {
        lines.extend(objects.iter().map(|it| format!("{label}: {it}")));
    }
    let diff = diff::section("", &effects.objects, Timestamp::UNIX_EPOCH);
    lines.extend(diff.into_iter().skip(2).map(|it| it.text));
    Section::new(&title, lines)
}

pub fn text(plan: &Plan) -> String {
    let section = |it: Section| format!("{}\n  {}\n\n", it.title, it.lines.join("\n  "));
    sections(plan)
        .into_iter()
        .map(section)
        .chain([summary(plan)])
        .collect()
}
