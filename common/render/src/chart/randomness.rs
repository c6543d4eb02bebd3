//! Tells from its text whether a chart may give other output on a second run.
//!
//! It errs towards yes. Any file and any value counts, since `tpl` can run them as templates.

use serde_json::Value;

/// Helm's functions that use chance, the clock, the network or the order of a Go map. A date
/// function uses the clock if it is given anything but a time.
const FUNCTIONS: [&str; 12] = [
    "ago",
    "bcrypt",
    "durationRound",
    "encryptAES",
    "getHostByName",
    "htpasswd",
    "keys",
    "now",
    "shuffle",
    "unixEpoch",
    "uuidv4",
    "values",
];
const PREFIXES: [&str; 4] = ["rand", "gen", "date", "htmlDate"];

pub fn is_in_values(values: &Value) -> bool {
    match values {
        Value::String(text) => is_in(text.as_bytes()),
        Value::Array(items) => items.iter().any(is_in_values),
        Value::Object(fields) => fields
            .iter()
            .any(|(name, it)| is_in(name.as_bytes()) || is_in_values(it)),
        _ => false,
    }
}

pub fn is_in(mut text: &[u8]) -> bool {
    while let Some(rest) = after(text, b"{{") {
        let trimmed = rest.strip_prefix(b"-").unwrap_or(rest).trim_ascii_start();
        let comment = trimmed.strip_prefix(b"/*").and_then(|it| after(it, b"*/"));
        let action;
        (action, text) = comment.map_or_else(
            || rest.split_at(action_length(rest)),
            |rest| (&[][..], rest),
        );
        // A field or a variable keeps its first character, and so matches no function.
        let mut words = action.split(|it| !it.is_ascii_alphanumeric() && !b"_.$".contains(it));
        if words.any(is_function) {
            return true;
        }
    }
    false
}

fn is_function(word: &[u8]) -> bool {
    FUNCTIONS.iter().any(|it| word == it.as_bytes())
        || PREFIXES
            .iter()
            .any(|it| word.starts_with(it.as_bytes()) && !word.contains(&b'.'))
}

fn after<'a>(text: &'a [u8], mark: &[u8]) -> Option<&'a [u8]> {
    let at = text.windows(mark.len()).position(|it| it == mark)?;
    text.get(at + mark.len()..)
}

/// An action ends at the first `}}` outside quotes, or else with the text.
fn action_length(text: &[u8]) -> usize {
    let (mut quote, mut bytes) = (None, text.iter().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (None, b'}') if text.get(at + 1) == Some(&b'}') => return at,
            (None, b'"' | b'`' | b'\'') => quote = Some(*byte),
            (Some(b'"' | b'\''), b'\\') => drop(bytes.next()),
            (Some(open), _) if open == *byte => quote = None,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_call_inside_an_action_counts() {
        for (text, wanted) in [
            ("password: {{ randAlphaNum 8 | b64enc }}", true),
            ("{{- $ca := genCA .name 365 -}}", true),
            ("{{ range (keys .Values.map) }}", true),
            ("{{now|date `2006`}}", true),
            (r#"{{ printf "}}\"}}%s" (uuidv4) }}"#, true),
            ("{{ printf `\\` }} {{ printf `}}` now }}", true),
            (r#"{{ tpl "{{ randInt 1 9 }}" . }}"#, true),
            (r#"extra: "{{ print \"a\" }} {{ uuidv4 }}""#, true),
            ("{{/* it's fine */}} {{ shuffle .a }}", true),
            (
                "# Keep these values now: {{ .Values.keys }} {{ $date }}",
                false,
            ),
            ("{{- /* Not randAlpha, now. */ -}} generic", false),
            (r#"{{ include "generic.name" . }} {{"#, false),
        ] {
            assert_eq!(is_in(text.as_bytes()), wanted, "{text}");
        }
        assert!(
            is_in_values(&json!({"a": [{"b": "{{ now }}"}]}))
                && !is_in_values(&json!({"now": "now"}))
        );
    }
}
