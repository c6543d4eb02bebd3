//! Accepts YAML that the standard forbids but the parser of kubectl and Helm takes.
//!
//! The text is rewritten only where the strict parser fails, so text that merely looks the same is
//! untouched.

use std::ops::Range;

use serde_json::json;
use serde_saphyr::granit_parser::{ErrorKind, Parser};

/// A rewrite is a range of bytes and the text that replaces it.
pub(super) type Rewrite = (Range<usize>, String);

/// Returns a rewrite that avoids the error at the offset `at`. `text` starts with the document that
/// has the error.
pub(super) fn after_error(error: &ErrorKind, text: &str, at: usize) -> Option<Rewrite> {
    let (before, rest) = text.split_at_checked(at)?;
    let (length, replacement) = match error {
        ErrorKind::CommentNotSeparated if rest.starts_with('#') => (0, " ".to_owned()),
        ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => {
            (1, "'-'".to_owned())
        }
        ErrorKind::UnknownQuotedScalarEscape => without_escaped_apostrophes(rest)?,
        // This is a block scalar that starts in the column of its key.
        ErrorKind::SimpleKeyExpected if rest.starts_with(['|', '>']) => (0, " ".to_owned()),
        // In brackets, indentation means nothing.
        ErrorKind::TabInBlockIndentation if ends_in_brackets(before) => {
            return without_tabs(text, before.rfind('\n')?);
        }
        ErrorKind::TabInPlainScalar if ends_in_brackets(before) => return without_tabs(text, at),
        _ => return None,
    };
    Some((at..at + length, replacement))
}

/// Returns a rewrite for the unquoted scalar at `span`, if it needs one. In brackets, kubectl reads
/// a colon with no space after it as part of the scalar.
pub(super) fn after_scalar(value: &str, text: &str, span: Range<usize>) -> Option<Rewrite> {
    let touches_delimiter = text
        .get(span.end..)?
        .strip_prefix(':')?
        .starts_with([',', ']', '}']);
    (touches_delimiter && !span.is_empty()).then(|| {
        (
            span.start..span.end + 1,
            json!(format!("{value}:")).to_string(),
        )
    })
}

/// Replaces the tabs with spaces in the next indentation after `from` that has any.
fn without_tabs(text: &str, from: usize) -> Option<Rewrite> {
    text.get(from..)?.match_indices('\n').find_map(|(n, _)| {
        let start = from + n + 1;
        let line = text.get(start..)?;
        let indent = line.split(|c| c != ' ' && c != '\t').next()?;
        (indent.contains('\t')).then(|| (start..start + indent.len(), " ".repeat(indent.len())))
    })
}

fn ends_in_brackets(text: &str) -> bool {
    let error = Parser::new_from_str(text).find_map(Result::err);
    error.is_some_and(|it| matches!(it.kind(), ErrorKind::UnclosedFlowCollection { .. }))
}

/// Returns the length of the double-quoted scalar that starts `text`, and that scalar with `'` for
/// `\'`.
fn without_escaped_apostrophes(text: &str) -> Option<(usize, String)> {
    let mut replacement = String::from('"');
    let mut chars = text.strip_prefix('"')?.chars();
    loop {
        match chars.next()? {
            '"' => break,
            '\\' => match chars.next()? {
                '\'' => replacement.push('\''),
                other => replacement.extend(['\\', other]),
            },
            other => replacement.push(other),
        }
    }
    let length = text.len() - chars.as_str().len() - 1;
    (replacement.len() < length).then_some((length, replacement))
}
