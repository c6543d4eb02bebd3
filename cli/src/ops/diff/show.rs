//! Turns a diff into lines, for the terminal and the dashboard alike. It does no I/O.

use jiff::Timestamp;
use pennant_api::text::printable;
use pennant_manifest::diff::{Change, Diff, FieldDiff, Hidden, ObjectDiff};
use serde::Serialize;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::output;

const CONTEXT_LINES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LineKind {
    Heading,
    Object,
    Field,
    Removed,
    Added,
    Plain,
}

/// The text has no control characters, and is understandable without the styling of `mark`.
#[derive(Debug, Serialize)]
pub struct DiffLine {
    pub mark: LineKind,
    pub text: String,
}

fn line(mark: LineKind, text: impl AsRef<str>) -> DiffLine {
    DiffLine {
        mark,
        text: printable(&text.as_ref().replace('\t', "    ")),
    }
}

pub fn all(diff: &Diff, now: Timestamp) -> Vec<DiffLine> {
    let sections = [
        ("Edits to live objects", &diff.edits),
        ("Hand edits to the ManifestWork", &diff.work_edits),
        ("Waiting: changes to the work", &diff.waiting),
        ("Waiting: changes to the Addon", &diff.waiting_in_addon),
    ];
    let no_bundle = diff.no_bundle.iter().map(|why| format!("Note: {why}."));
    let notes = no_bundle
        .chain(diff.notes.clone())
        .flat_map(|note| [line(LineKind::Plain, ""), line(LineKind::Plain, note)]);
    sections
        .into_iter()
        .flat_map(|(title, objects)| section(title, objects, now))
        .chain(notes)
        .collect()
}

/// Returns a blank line, a heading and the objects, or nothing if `objects` is empty.
pub fn section(title: &str, objects: &[ObjectDiff], now: Timestamp) -> Vec<DiffLine> {
    let mut lines = Vec::new();
    if !objects.is_empty() {
        lines.extend([
            line(LineKind::Plain, ""),
            line(LineKind::Heading, format!("{title}:")),
        ]);
    }
    for found in objects {
        let object = &found.object;
        lines.push(match found.change {
            Change::Added => line(LineKind::Added, format!("+ {object}")),
            Change::Removed => line(LineKind::Removed, format!("- {object}")),
            Change::Changed if found.too_large => {
                line(LineKind::Object, format!("~ {object} (too much to show)"))
            }
            Change::Changed if found.paused => {
                line(LineKind::Object, format!("~ {object} (paused on its own)"))
            }
            Change::Changed => line(LineKind::Object, format!("~ {object}")),
        });
        found
            .fields
            .iter()
            .for_each(|changed| field(changed, now, &mut lines));
    }
    lines
}

fn field(field: &FieldDiff, now: Timestamp, lines: &mut Vec<DiffLine>) {
    let author = match (
        &field.author.by,
        output::since(field.author.at.as_deref(), now),
    ) {
        (Some(by), Some(age)) => format!("   (by {by}, {age} ago)"),
        (Some(by), None) => format!("   (by {by})"),
        (None, _) => String::new(),
    };
    lines.push(line(LineKind::Field, format!("    {}{author}", field.path)));
    if let Some(hidden) = field.hidden {
        let why = if hidden == Hidden::Secret {
            "secret, not shown"
        } else {
            "too large to show"
        };
        return lines.push(match field.change {
            Change::Added => line(LineKind::Added, format!("    + ({why})")),
            Change::Removed => line(LineKind::Removed, format!("    - ({why})")),
            Change::Changed => line(LineKind::Plain, format!("    ~ ({why})")),
        });
    }
    let [mut before, mut after] =
        [&field.before, &field.after].map(|value| value.as_ref().map(text).unwrap_or_default());
    if before == after {
        // The values differ only in something invisible, such as a final line break.
        [before, after] = [&field.before, &field.after]
            .map(|value| format!("{}\n", value.as_ref().unwrap_or_default()));
    }
    let compared = TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(&before, &after);
    for (n, group) in compared.grouped_ops(CONTEXT_LINES).iter().enumerate() {
        lines.extend((n > 0).then(|| line(LineKind::Plain, "      ...")));
        for change in group
            .iter()
            .flat_map(|operation| compared.iter_changes(operation))
        {
            let (mark, sign) = match change.tag() {
                ChangeTag::Delete => (LineKind::Removed, '-'),
                ChangeTag::Insert => (LineKind::Added, '+'),
                ChangeTag::Equal => (LineKind::Plain, ' '),
            };
            lines.push(line(
                mark,
                format!("    {sign} {}", change.value().trim_end_matches('\n')),
            ));
        }
    }
}

/// Formats a value as lines that each end with a line break.
fn text(value: &Value) -> String {
    let text = match value {
        Value::String(file) if file.contains('\n') => file.clone(),
        other => output::to_yaml(other).unwrap_or_else(|_| other.to_string()),
    };
    format!("{}\n", text.strip_suffix('\n').unwrap_or(&text))
}

#[cfg(test)]
mod tests {
    use pennant_manifest::diff;
    use serde_json::json;

    use super::*;

    fn shown(before: Value, after: Value) -> Vec<String> {
        let map = |data| {
            [
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": data}}),
            ]
        };
        let objects = diff::lists(&map(before), &map(after), None);
        section("", &objects, Timestamp::UNIX_EPOCH)
            .into_iter()
            .skip(4)
            .map(|line| line.text)
            .collect()
    }

    #[test]
    fn a_long_text_shows_its_changed_lines_and_their_neighbours() {
        let file = |changed: &str| {
            json!(
                (0..20)
                    .map(|n| if n == 10 {
                        format!("{changed}\n")
                    } else {
                        format!("{n}\n")
                    })
                    .collect::<String>()
            )
        };
        let expected = [
            "      7",
            "      8",
            "      9",
            "    - old",
            "    + new\\u{1b}[2J",
            "      11",
            "      12",
            "      13",
        ];
        assert_eq!(shown(file("old"), file("new\u{1b}[2J")), expected);
    }

    #[test]
    fn values_that_differ_never_look_the_same() {
        assert_eq!(shown(json!(1), json!("1")), ["    - 1", "    + \"1\""]);
        assert_eq!(
            shown(json!("a\nb"), json!("a\nb\n")),
            [r#"    - "a\nb""#, r#"    + "a\nb\n""#]
        );
    }
}
