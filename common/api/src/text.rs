//! Formats text for people, and parses the durations that they write.

use std::error::Error;

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Shortens `text` to at most `limit` bytes, and marks the cut.
pub fn clip(text: &str, limit: usize) -> String {
    const MARK: &str = "...";
    if text.len() <= limit {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(limit.saturating_sub(MARK.len()));
    format!("{}{MARK}", &text[..end])
}

/// Shortens an error to at most `limit` bytes by cutting its middle. An error says first what
/// failed, and last why.
pub fn clip_error(text: &str, limit: usize) -> String {
    const MARK: &str = " ... ";
    if text.len() <= limit {
        return text.to_owned();
    }
    let room = limit.saturating_sub(MARK.len());
    let head = text.floor_char_boundary(room / 3);
    let tail = text.ceil_char_boundary(text.len() - (room - head));
    format!("{}{MARK}{}", &text[..head], &text[tail..])
}

/// Returns whether `c` can control a terminal or change the direction of text.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that someone else's text cannot control a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Returns the first of `items`, and says how many more there are.
pub fn first_of(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    }
}

/// Formats a count, such as "1 object" or "3 objects".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Reads a time such as `90s`, `1h30m` or `7d`.
pub fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    const TEN_YEARS: SignedDuration = SignedDuration::from_hours(24 * 3650);
    let span = text.parse::<Span>().ok();
    (span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()))
        .filter(|time| !time.is_negative() && *time <= TEN_YEARS)
        .ok_or("use a time such as 90s, 30m, 2h or 7d, of at most ten years")
}

/// Returns the innermost cause of an error. Transport errors wrap it in layers that say nothing.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_error_keeps_its_start_and_its_cause() {
        let error = format!("helm fails: {} nil pointer", "é".repeat(900));
        let twice = clip_error(&clip_error(&error, 700), 100);
        assert!(twice.starts_with("helm fails") && twice.ends_with("nil pointer"));
        assert!(twice.len() <= 100);
    }

    #[test]
    fn clipping_keeps_characters_whole() {
        assert_eq!(clip("short", 5), "short");
        assert_eq!(clip("ééééé", 8), "éé...");
    }

    #[test]
    fn times_take_days_and_cannot_be_negative() {
        assert_eq!(duration("1d2h"), Ok(SignedDuration::from_hours(26)));
        for bad in ["-1h", "2", "soon", "1y", "9999999h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn control_characters_become_text() {
        assert_eq!(printable("\u{9b}\u{202e}"), "\\u{9b}\\u{202e}");
        assert_eq!(printable("a\u{1b}[2J\nb é"), "a\\u{1b}[2J\\nb é");
    }
}
