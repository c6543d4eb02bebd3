//! Patterns in which `*` matches any run of characters.

pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, more)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = more.rsplit_once('*').unwrap_or(("", more));
    let Some(rest) = text
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last))
    else {
        return false;
    };
    (middle.split('*'))
        .try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn stars_match_any_run() {
        for (pattern, text) in [
            ("*", ""),
            ("a*", "a"),
            ("*-db", "app-db"),
            ("a*b*c", "abbc"),
            ("a**", "ab"),
        ] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("", "a"), ("a", "ab"), ("ab*ba", "aba"), ("a*b*c", "ac")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
