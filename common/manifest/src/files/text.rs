//! Turns a file's bytes into text.

use std::borrow::Cow;

use super::{LineError, ParseCause};

pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, LineError> {
    // A byte order mark selects UTF-16.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(ParseCause::Encoding("bytes that are not UTF-8 or UTF-16")
            .at(line_at(text.as_bytes(), offset)));
    }
    // Neither format allows control characters, and a YAML scanner may take a zero for the end of
    // the input.
    let is_control = |byte: u8| byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r');
    if let Some(offset) = text.bytes().position(is_control) {
        return Err(
            ParseCause::Encoding("a control character").at(line_at(text.as_bytes(), offset))
        );
    }
    if !text.contains(BYTE_ORDER_MARK) && !text.contains("---#") {
        return Ok(text);
    }
    Ok(text.split_inclusive('\n').map(tidy).collect())
}

fn tidy(line: &str) -> &str {
    // `cat` leaves each file's byte order mark at the start of a line.
    let line = line.trim_start_matches(BYTE_ORDER_MARK);
    // YAML wants a space before the comment, but kubectl splits documents here without one.
    if line.starts_with("---#") {
        "---\n"
    } else {
        line
    }
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + count_breaks(bytes.get(..offset).unwrap_or(bytes))
}

pub(super) fn count_breaks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}
