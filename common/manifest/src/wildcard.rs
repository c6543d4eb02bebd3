//! Matches patterns in which `*` matches any run of characters.

use wildmatch::WildMatchPattern;

pub fn matches(pattern: &str, text: &str) -> bool {
    // NUL takes the place of `?`, which is an ordinary character in these patterns.
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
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
