//! Finds the highest version in a range that is written in Helm's syntax.

use nodejs_semver::{Range, Version};
use pennant_api::{Problem, Reason};

const OPERATOR_SIGNS: [char; 6] = ['<', '>', '=', '!', '~', '^'];

/// Tags that are not whole versions are passed over. Of two tags with the same version, the one
/// that sorts last is taken, so the order of `tags` does not matter.
pub(crate) fn highest<'a>(
    range: &str,
    tags: impl IntoIterator<Item = &'a str>,
) -> Result<Option<&'a str>, Problem> {
    let alternatives: Option<Vec<_>> = range.split("||").map(Alternative::parse).collect();
    let alternatives = alternatives.ok_or_else(|| {
        Problem::clipped(
            Reason::InvalidSource,
            format!("{range:?} is not a range of versions; write one such as \">=4.2 <5\" or 4.x"),
        )
    })?;
    let versions = (tags.into_iter()).filter_map(|tag| Some((version(tag)?, tag)));
    let within = versions.filter(|(it, _)| alternatives.iter().any(|range| range.allows(it)));
    Ok(within.max().map(|(_, tag)| tag))
}

/// Returns whether `text` is one version and not a range.
pub(crate) fn is_exact(text: &str) -> bool {
    version(text).is_some()
}

fn version(tag: &str) -> Option<Version> {
    let text = tag.strip_prefix('v').unwrap_or(tag);
    // The library also takes `1.2.3beta`, which Helm does not.
    let numbers = text.split(['-', '+']).next()?;
    let is_plain = numbers.chars().all(|c| c.is_ascii_digit() || c == '.');
    Version::parse(text).ok().filter(|_| is_plain)
}

/// These are the comparisons between two `||`, all of which must hold.
///
/// The library has npm's syntax, which lacks commas and `!=`, and skips words that it cannot read.
/// So it is given one comparison at a time.
#[derive(Default)]
struct Alternative {
    required: Vec<Range>,
    excluded: Vec<Range>,
    names_pre_release: bool,
}

impl Alternative {
    fn parse(text: &str) -> Option<Self> {
        let mut parsed = Self::default();
        let words = text.split([' ', '\t', ',']).filter(|it| !it.is_empty());
        let mut words = words.peekable();
        words.peek()?;
        while let Some(word) = words.next() {
            let rest = word.trim_start_matches(OPERATOR_SIGNS);
            let operator = word.strip_suffix(rest)?;
            let operand = if rest.is_empty() { words.next()? } else { rest };
            if operator.is_empty() && words.next_if_eq(&"-").is_some() {
                parsed.add(">=", operand)?;
                parsed.add("<=", words.next()?)?;
            } else {
                parsed.add(operator, operand)?;
            }
        }
        Some(parsed)
    }

    fn add(&mut self, operator: &str, operand: &str) -> Option<()> {
        let (list, operator) = match operator {
            "!=" => (&mut self.excluded, ""),
            "=>" => (&mut self.required, ">="),
            "=<" => (&mut self.required, "<="),
            "~>" => (&mut self.required, "~"),
            "" | "=" | "<" | "<=" | ">" | ">=" | "~" | "^" => (&mut self.required, operator),
            _ => return None,
        };
        let operand = operand.split('+').next()?;
        let (numbers, pre_release) = match operand.split_once('-') {
            Some((numbers, rest)) => (numbers, Some(rest)),
            None => (operand, None),
        };
        let operand = match pre_release {
            // Helm reads `1.2-0` as `1.2.0-0`.
            Some(rest) => {
                let zeros = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
                format!("{numbers}{zeros}-{rest}")
            }
            None => numbers.to_owned(),
        };
        list.push(Range::parse(format!("{operator}{operand}")).ok()?);
        self.names_pre_release |= pre_release.is_some();
        Some(())
    }

    fn allows(&self, version: &Version) -> bool {
        let holds = |range: &Range| range.satisfies_with_prerelease(version, true);
        (self.names_pre_release || !version.is_prerelease())
            && self.required.iter().all(holds)
            && !self.excluded.iter().any(holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAGS: &str = "latest 9 9.9 9.9.9beta 1.2.0 v1.2.7 1.10.0 4.1.0 4.2.0 4.3.1+b 4.4.0-rc.1 5.0.0 6.0.0-rc.2";

    #[test]
    fn ranges_read_as_in_helm() {
        for (range, expected) in [
            (">=4.2 <5", Some("4.3.1+b")),
            (">= 4.2, < 5", Some("4.3.1+b")),
            (">=4.2,<5,!=4.3.1", Some("4.2.0")),
            ("^1.2", Some("1.10.0")),
            ("~1.2", Some("v1.2.7")),
            ("1.2", Some("v1.2.7")),
            ("v1.x", Some("1.10.0")),
            ("1.x || ~4.1", Some("4.1.0")),
            ("1.2 - 4.2", Some("4.2.0")),
            ("*", Some("5.0.0")),
            (">=4.2.0-0 <5", Some("4.4.0-rc.1")),
            (">=4-0", Some("6.0.0-rc.2")),
            ("4.4.0-rc.1", Some("4.4.0-rc.1")),
            (">5", None),
        ] {
            let found = highest(range, TAGS.split(' ')).unwrap();
            assert_eq!(found, expected, "{range}");
        }
    }

    #[test]
    fn a_mistake_is_refused_and_not_skipped() {
        for range in ["", "main", ">=4 <five", ">=4 <", "1.x ||", "<>4", "1 -"] {
            assert!(highest(range, TAGS.split(' ')).is_err(), "{range}");
        }
    }
}
