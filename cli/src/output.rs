//! Writing to the terminal.

use std::io::{ErrorKind, Write};

use pennant_common::text::printable;
use serde_json::Value;

/// Writes to standard output. A reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes to standard error, which is where progress goes.
pub fn note(text: &str) {
    drop(writeln!(std::io::stderr(), "{text}"));
}

/// Writes to standard error if standard output is taken.
pub fn say(aside: bool, text: &str) -> anyhow::Result<()> {
    if !aside {
        return print(text);
    }
    note(text);
    Ok(())
}

pub fn yaml(documents: &[Value]) -> anyhow::Result<()> {
    let each: Result<Vec<String>, _> = documents.iter().map(serde_saphyr::to_string).collect();
    print(&each?.join("---\n"))
}

/// Lines up rows of other people's text in columns.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<[String; N]> = ([heading.map(str::to_owned)].into_iter())
        .chain(rows.into_iter().map(|row| row.map(|cell| printable(&cell))))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|n| {
        rows.iter()
            .map(|row| row[n].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_line_up_and_control_characters_stay_text() {
        let rows = [["long name", "\u{1b}[2J"], ["a", ""]].map(|row| row.map(String::from));
        assert_eq!(
            table(["NAME", "NOTE"], rows),
            "NAME        NOTE\nlong name   \\u{1b}[2J\na"
        );
    }

    #[test]
    fn printed_yaml_reads_back_the_same() {
        let tricky = [
            "0644",
            "yes",
            "n",
            "on",
            "1e3",
            "0x1F",
            "1_000",
            "~",
            "",
            " a",
            "a: b",
            "a\n b\n\n",
            "12:30",
            "=",
            "<<",
        ];
        let data: serde_json::Map<_, _> = tricky
            .iter()
            .map(|text| (text.to_string(), json!(text)))
            .collect();
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
        let text = serde_saphyr::to_string(&object).unwrap();
        assert_eq!(
            pennant_common::files::parse("out", text.as_bytes()).unwrap()[0].object,
            object
        );
    }
}
