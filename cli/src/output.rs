//! Writing to the terminal, and asking at it.

use std::{
    io::{ErrorKind, IsTerminal, Write},
    sync::LazyLock,
};

use jiff::{SignedDuration, Timestamp};
use pennant_api::{text, text::printable};
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::Format;

/// The last column of a table that is not wide.
const NOTE_BYTES: usize = 160;

/// Writes to standard output, and returns whether its reader is still there.
pub fn is_read(text: &str) -> anyhow::Result<bool> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// Writes to standard output. A reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    is_read(text).map(drop)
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

/// Asks for a yes. Without a terminal, nobody can object.
pub fn confirm(question: &str) -> anyhow::Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Ok(true);
    }
    write!(std::io::stderr(), "{} [y/N] ", printable(question))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Fails without a yes, from `--yes` or from a person at a terminal.
pub fn agree(yes: bool, question: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        yes || std::io::stdin().is_terminal(),
        "there is no terminal to ask at; --yes answers this: {question}"
    );
    anyhow::ensure!(yes || confirm(question)?, "nothing was changed");
    Ok(())
}

/// Waits for Ctrl-C or SIGTERM.
pub async fn interrupted() {
    let Ok(mut terminate) = signal(SignalKind::terminate()) else {
        return std::future::pending().await;
    };
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        _ = terminate.recv() => {}
    }
}

/// Styles `text` if standard output is a terminal, as NO_COLOR and CLICOLOR_FORCE allow.
pub fn paint(style: anstyle::Style, text: &str) -> String {
    static COLOUR: LazyLock<bool> = LazyLock::new(|| {
        anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
    });
    if *COLOUR {
        format!("{style}{text}{style:#}")
    } else {
        text.to_owned()
    }
}

pub fn to_yaml(value: &Value) -> anyhow::Result<String> {
    let yaml = serde_saphyr::to_string(value)?;
    // JSON is YAML too, and can spell any character.
    match yaml.contains(|c| text::is_control(c) && !matches!(c, '\n' | '\t')) {
        true => Ok(to_json(value) + "\n"),
        false => Ok(yaml),
    }
}

/// serde_json leaves some control characters as they are.
fn to_json(value: &Value) -> String {
    let mut out = String::new();
    for c in format!("{value:#}").chars() {
        match c != '\n' && text::is_control(c) {
            true => out += &format!("\\u{:04x}", u32::from(c)),
            false => out.push(c),
        }
    }
    out
}

pub fn encode(format: Format, data: &impl Serialize) -> anyhow::Result<String> {
    let value = serde_json::to_value(data)?;
    match format {
        Format::Json => Ok(to_json(&value)),
        Format::Yaml => to_yaml(&value),
    }
}

pub fn data(format: Format, data: &impl Serialize) -> anyhow::Result<()> {
    print(&encode(format, data)?)
}

pub fn yaml(documents: &[Value]) -> anyhow::Result<()> {
    let each: anyhow::Result<Vec<String>> = documents.iter().map(to_yaml).collect();
    print(&each?.join("---\n"))
}

/// A time in short, such as `90s`, `2h05m` or `3d`.
pub fn age(time: SignedDuration) -> String {
    match time.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3_600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// How long ago an RFC 3339 time was.
pub fn since(time: Option<&str>, now: Timestamp) -> Option<String> {
    Some(age(now.duration_since(time?.parse().ok()?)))
}

/// Lines up rows of other people's text in columns.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    Table { wide: true }.of(heading, rows)
}

/// Unless it is wide, it leaves out the columns whose heading starts with `+`, and cuts the last short.
pub struct Table {
    pub wide: bool,
}

impl Table {
    /// A column without a heading is left out.
    pub fn of<const N: usize>(
        &self,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> String {
        let shown = heading.map(|name| !name.is_empty() && (self.wide || !name.starts_with('+')));
        let cell = |(n, cell): (usize, String)| {
            let limit = if n == N - 1 && !self.wide {
                NOTE_BYTES
            } else {
                usize::MAX
            };
            shown[n].then(|| printable(&text::clip(&cell, limit)))
        };
        let heading = heading.map(|name| name.trim_start_matches('+').to_owned());
        let line = |row: [String; N]| {
            let cells: Vec<String> = row.into_iter().enumerate().filter_map(cell).collect();
            cells.join("\t") + "\n"
        };
        let text: String = [heading].into_iter().chain(rows).map(line).collect();
        align(&text).unwrap_or(text)
    }
}

/// Turns the tabs between cells into padding. `printable` has escaped any tab inside a cell.
fn align(text: &str) -> Option<String> {
    let mut writer = TabWriter::new(Vec::new()).minwidth(0).padding(3);
    writer.write_all(text.as_bytes()).ok()?;
    let aligned = String::from_utf8(writer.into_inner().ok()?).ok()?;
    Some(Vec::from_iter(aligned.lines().map(str::trim_end)).join("\n"))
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
    fn a_narrow_table_hides_wide_columns_and_a_tab_stays_in_its_cell() {
        let rows = [["a\tb", "x", "", "é"], ["", "y", "1", ""]].map(|row| row.map(String::from));
        assert_eq!(
            Table { wide: false }.of(["A", "+WIDE", "B", "NOTE"], rows),
            "A      B   NOTE\na\\tb       é\n       1"
        );
    }

    #[test]
    fn data_spells_control_characters_out_and_reads_back_the_same() {
        for c in ['\u{1b}', '\r', '\u{7f}', '\u{85}', '\u{9b}', '\u{202e}'] {
            for text in [format!("a{c}b"), format!("a\n{c}\nb\n")] {
                let value = json!({"reason": text});
                for format in [Format::Json, Format::Yaml] {
                    let out = encode(format, &value).unwrap();
                    assert!(!out.contains(c), "{out:?}");
                    assert_eq!(
                        pennant_manifest::files::values("out", out.as_bytes()).unwrap(),
                        value
                    );
                }
            }
        }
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
            pennant_manifest::files::parse("out", text.as_bytes()).unwrap()[0].object,
            object
        );
    }
}
