//! Reads JSON values that follow one another, as `jq` and `cat` leave them.

use serde::Deserialize;
use serde_json::{Deserializer, Value, value::RawValue};

use super::{
    LineError, Lines, MAP_SIZE, MAX_DEPTH, NODE_SIZE, ParseCause, depth, scalar,
    text::{BYTE_ORDER_MARK, count_breaks},
};

pub(super) fn read(text: &str) -> Result<Vec<(Value, Lines)>, LineError> {
    let mut counter = LineCounter {
        rest: text,
        line: 1,
    };
    let mut trees = Vec::new();
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n', BYTE_ORDER_MARK]);
        if let Some(after) = rest.strip_prefix("---") {
            rest = after;
            continue;
        }
        let line = counter.advance_to(rest);
        let mut stream = Deserializer::from_str(rest).into_iter::<Value>();
        let Some(value) = stream.next() else {
            return Ok(trees);
        };
        let mut value = value.map_err(|error| line_error(&error, line))?;
        if depth(&value) > MAX_DEPTH {
            return Err(ParseCause::TooDeep.at(line));
        }
        simplify_numbers(&mut value);
        let (source, after) = rest
            .split_at_checked(stream.byte_offset())
            .unwrap_or((rest, ""));
        trees.push((value, counter.locate(source)));
        rest = after;
    }
}

/// Estimates how much memory the text takes once it is parsed.
pub(super) fn size(text: &str) -> usize {
    let (mut quoted, mut escaped) = (false, false);
    let charges = text.bytes().map(|byte| match byte {
        _ if std::mem::take(&mut escaped) => 1,
        b'"' | b'\\' => {
            (quoted, escaped) = (quoted != (byte == b'"'), quoted && byte == b'\\');
            1
        }
        b'{' if !quoted => MAP_SIZE,
        b'[' | b',' | b':' if !quoted => NODE_SIZE,
        _ => 1,
    });
    charges.sum()
}

fn simplify_numbers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(simplify_numbers),
        Value::Array(items) => items.iter_mut().for_each(simplify_numbers),
        _ => {
            if let Some(number) = value.as_f64().filter(|_| value.is_f64()) {
                *value = scalar::simplest(number);
            }
        }
    }
}

/// Any JSON fits a `Value`, so the error is one of syntax and quotes nothing.
fn line_error(error: &serde_json::Error, first_line: usize) -> LineError {
    let text = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let cause = text.strip_suffix(&position).unwrap_or(&text);
    ParseCause::Json(cause.to_owned()).at(first_line + error.line().saturating_sub(1))
}

/// Finds the lines of slices of one text, which must be asked for in order.
struct LineCounter<'a> {
    rest: &'a str,
    line: usize,
}

impl LineCounter<'_> {
    fn advance_to(&mut self, slice: &str) -> usize {
        let distance = slice
            .as_ptr()
            .addr()
            .saturating_sub(self.rest.as_ptr().addr());
        if let Some((passed, rest)) = self.rest.split_at_checked(distance) {
            self.line += count_breaks(passed.as_bytes());
            self.rest = rest;
        }
        self.line
    }

    fn locate(&mut self, source: &str) -> Lines {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }

        let start = self.advance_to(source);
        let items = serde_json::from_str(source).map_or(Vec::new(), |list: List| list.items);
        let items = items.iter().map(|item| self.locate(item.get())).collect();
        Lines { start, items }
    }
}
