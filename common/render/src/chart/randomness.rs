//! Tells from its text whether a chart may give other output on a second run.
//!
//! It errs towards yes, since a wrong no would give every cluster the same password.

/// Helm's functions that use chance, the clock, the network or the order of a Go map. A date
/// function uses the clock if it is given anything but a time, and `tpl` can call any function.
const FUNCTIONS: [&str; 13] = [
    "ago",
    "bcrypt",
    "durationRound",
    "encryptAES",
    "getHostByName",
    "htpasswd",
    "keys",
    "now",
    "shuffle",
    "tpl",
    "unixEpoch",
    "uuidv4",
    "values",
];
const PREFIXES: [&str; 4] = ["rand", "gen", "date", "htmlDate"];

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

/// What follows a dot is a field, as in `now.Unix` and `.Values.keys`.
fn is_function(word: &[u8]) -> bool {
    let name = word.split(|it| *it == b'.').next().unwrap_or_default();
    FUNCTIONS.iter().any(|it| name == it.as_bytes())
        || PREFIXES.iter().any(|it| name.starts_with(it.as_bytes()))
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
            ("{{ tpl .Values.text . }}", true),
            ("{{ now.UTC.Unix }}", true),
            ("{{/* it's fine */}} {{ shuffle .a }}", true),
            (
                "# Keep these values now: {{ .Values.keys }} {{ $date }}",
                false,
            ),
            ("{{- /* Not randAlpha, now. */ -}} generic", false),
            (r#"{{ include "chart.generic" . }} {{"#, false),
        ] {
            assert_eq!(is_in(text.as_bytes()), wanted, "{text}");
        }
    }
}
