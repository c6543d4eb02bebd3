//! `.helmignore`, in Helm's own dialect. Pure.

/// Helm adds it to every chart's rules.
const HIDDEN_TEMPLATES: &str = "templates/.?*";

pub struct Rules(Vec<Rule>);

struct Rule {
    negated: bool,
    only_folders: bool,
    /// It has a slash, so it is matched against the whole path and not the last name.
    whole_path: bool,
    pattern: Vec<Token>,
}

enum Token {
    /// Any run of characters but a slash.
    Star,
    /// Any one but a slash.
    One,
    /// One that is in these ranges or, if negated, one that is not.
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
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

    /// Unlike Git's, a `!` rule takes nothing back: it leaves out all that it does not match.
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
            pattern: tokens(pattern.strip_prefix('/').unwrap_or(pattern))
                .ok_or("the pattern is malformed")?,
        })
    }

    fn matches(&self, path: &str, is_folder: bool) -> bool {
        let name = path.rsplit('/').next().filter(|_| !self.whole_path);
        let text: Vec<char> = name.unwrap_or(path).chars().collect();
        // For each length, whether the tokens so far match that much of the text.
        let mut reached: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
        for token in &self.pattern {
            let before = reached.clone();
            reached[0] &= matches!(token, Token::Star);
            for (n, c) in text.iter().enumerate() {
                reached[n + 1] = match token {
                    Token::Star => before[n + 1] || (reached[n] && *c != '/'),
                    Token::One => before[n] && *c != '/',
                    Token::Class { negated, ranges } => {
                        before[n]
                            && ranges.iter().any(|(low, high)| (low..=high).contains(&c))
                                != *negated
                    }
                };
            }
        }
        reached[text.len()] && (is_folder || !self.only_folders)
    }
}

/// The syntax of Go's `filepath.Match`.
fn tokens(pattern: &str) -> Option<Vec<Token>> {
    let (mut chars, mut tokens) = (pattern.chars().peekable(), Vec::new());
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '*' => Token::Star,
            '?' => Token::One,
            '[' => {
                let (negated, mut ranges) = (chars.next_if_eq(&'^').is_some(), Vec::new());
                while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
                    let low = in_class(&mut chars)?;
                    let high = chars
                        .next_if_eq(&'-')
                        .map_or(Some(low), |_| in_class(&mut chars))?;
                    ranges.push((low, high));
                }
                Token::Class { negated, ranges }
            }
            _ => {
                let literal = if c == '\\' { chars.next()? } else { c };
                Token::Class {
                    negated: false,
                    ranges: vec![(literal, literal)],
                }
            }
        });
    }
    Some(tokens)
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
