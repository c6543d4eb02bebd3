//! Turns a file's bytes into text.

use std::borrow::Cow;

use super::{Cause, Fault};

pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    // A manifest starts with ASCII, so a zero byte gives UTF-16 away even without a mark.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?.into(),
        _ => Cow::Borrowed(str::from_utf8(bytes).map_err(|error| {
            Cause::Encoding("invalid UTF-8").at(line_at(bytes, error.valid_up_to()))
        })?),
    };
    // Neither format allows these, and a YAML scanner may take a zero for the end of the input.
    let is_control = |byte: u8| byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r');
    if let Some(offset) = text.bytes().position(is_control) {
        return Err(Cause::Encoding("a control character").at(line_at(text.as_bytes(), offset)));
    }
    if !text.contains(BYTE_ORDER_MARK) && !text.contains("---#") {
        return Ok(text);
    }
    Ok(text.split_inclusive('\n').map(tidy).collect())
}

fn tidy(line: &str) -> &str {
    // `cat` leaves each file's mark at the start of a line.
    let line = line.trim_start_matches(BYTE_ORDER_MARK);
    // YAML wants a space before the comment, but kubectl splits documents here without one.
    if line.starts_with("---#") {
        "---\n"
    } else {
        line
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let invalid =
        |read: &str| Cause::Encoding("invalid UTF-16").at(line_at(read.as_bytes(), read.len()));
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| invalid(&text))?);
    }
    if !odd.is_empty() {
        return Err(invalid(&text));
    }
    Ok(text)
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + count_breaks(bytes.get(..offset).unwrap_or(bytes))
}

pub(super) fn count_breaks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}
