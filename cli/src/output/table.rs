//! Lays out tables.

use std::io::Write;

use pennant_api::text::{self, printable};
use tabwriter::TabWriter;

/// The last column is cut to this size, unless the table is wide.
const NOTE_BYTES: usize = 160;

/// Lines up rows in columns, and escapes control characters in the cells.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    Table { wide: true }.of(heading, rows)
}

/// A narrow table omits the columns whose heading starts with `+`, and shortens the last one.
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
}
