//! Matches paths against `.helmignore`, in Helm's own dialect.

use regex::Regex;

/// Helm adds this rule to those of every chart.
const HIDDEN_TEMPLATES: &str = "templates/.?*";

pub struct Rules(Vec<Rule>);

struct Rule {
    negated: bool,
    only_folders: bool,
    /// The pattern has a slash, so it is matched against the whole path and not the last name.
    whole_path: bool,
    pattern: Regex,
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .chain([HIDDEN_TEMPLATES])
            .map(str::trim);
        let rules = lines
            .enumerate()
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let rules = rules.map(|(n, line)| {
            Rule::parse(line).map_err(|why| format!(".helmignore:{}: {why}", n + 1))
        });
        rules.collect::<Result<_, _>>().map(Self)
    }

    /// Unlike in Git, a `!` rule does not undo another rule. It ignores everything that it does not
    /// match.
    pub fn ignores(&self, path: &str, is_folder: bool) -> bool {
        self.0
            .iter()
            .any(|rule| rule.matches(path, is_folder) != rule.negated)
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self, &'static str> {
        if line.contains("**") {
            return Err("Helm does not support **");
        }
        let rule = line.strip_prefix('!').unwrap_or(line);
        let pattern = rule.strip_suffix('/').unwrap_or(rule);
        Ok(Self {
            negated: rule != line,
            only_folders: pattern != rule,
            whole_path: pattern.contains('/'),
            pattern: compile(pattern.strip_prefix('/').unwrap_or(pattern))
                .ok_or("the pattern is malformed")?,
        })
    }

    fn matches(&self, path: &str, is_folder: bool) -> bool {
        let name = path.rsplit('/').next().filter(|_| !self.whole_path);
        self.pattern.is_match(name.unwrap_or(path)) && (is_folder || !self.only_folders)
    }
}

/// Translates the syntax of Go's `filepath.Match`. Glob libraries read `{a,b}`, `[!x]` and a
/// backslash in brackets differently.
fn compile(pattern: &str) -> Option<Regex> {
    let escaped = |c: char| format!(r"\x{{{:x}}}", u32::from(c));
    let (mut chars, mut regex) = (pattern.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        regex += &match c {
            '*' => "[^/]*".to_owned(),
            '?' => "[^/]".to_owned(),
            '[' => {
                let negation = chars.next_if_eq(&'^').map_or("", |_| "^");
                let mut ranges = String::new();
                while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
                    let low = in_class(&mut chars)?;
                    let high = chars
                        .next_if_eq(&'-')
                        .map_or(Some(low), |_| in_class(&mut chars))?;
                    // In Go, a reversed range matches nothing and is not an error.
                    ranges += &match low <= high {
                        true => format!("{}-{}", escaped(low), escaped(high)),
                        false => "[a&&b]".to_owned(),
                    };
                }
                format!("[{negation}{ranges}]")
            }
            '\\' => escaped(chars.next()?),
            _ => escaped(c),
        };
    }
    Regex::new(&format!("^{regex}$")).ok()
}

fn in_class(chars: &mut impl Iterator<Item = char>) -> Option<char> {
    match chars.next()? {
        '-' | ']' => None,
        '\\' => chars.next(),
        c => Some(c),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_as_helms_do() {
        for (rule, path, is_folder, expected) in [
            ("/*.tgz", "a-1.0.0.tgz", false, true),
            ("/*.tgz", "charts/sub-1.0.0.tgz", false, false),
            ("*.tgz", "charts/sub-1.0.0.tgz", false, true),
            ("docs/*", "docs/a", false, true),
            ("docs/*.md", "docs/a/b.md", false, false),
            ("ci/", "templates/ci", true, true),
            ("ci/", "ci", false, false),
            ("a?[b-d][^x]", "a1cy", false, true),
            ("a?[b-d][^x]", "a1cx", false, false),
            (r"\*", "a", false, false),
            ("{a,b}", "a", false, false),
            ("{a,b}", "{a,b}", false, true),
            ("[!x]", "a", false, false),
            ("[!x]", "!", false, true),
            (r"[\]]", "]", false, true),
            ("[z-a]", "m", false, false),
            ("?", "é", false, true),
            ("!*.yaml", "a.txt", false, true),
            ("!*.yaml", "a.yaml", false, false),
            ("", "templates/.a.swp", false, true),
            ("\u{feff}a\r\nb", "a", false, true),
        ] {
            assert_eq!(
                Rules::parse(rule).unwrap().ignores(path, is_folder),
                expected,
                "{rule} {path}"
            );
        }
        for malformed in ["**/a", "[a", "[]", "[a-]", "a\\"] {
            assert!(Rules::parse(malformed).is_err(), "{malformed}");
        }
    }
}
