//! Writes manifests as MiniJinja over YAML.
//!
//! Every expression yields a whole scalar or collection through `tojson`, so no value can change
//! the structure around it. The user's text is never written where MiniJinja looks for tags.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

#[derive(Clone, Default)]
pub enum Yaml {
    /// Writes nothing, not even its key.
    #[default]
    Absent,
    Fixed(Value),
    Expression(String),
    List(Vec<Yaml>),
    Map(BTreeMap<String, Yaml>),
    /// A test, what to write if it holds, and what otherwise.
    If(String, Box<Yaml>, Box<Yaml>),
}

impl From<&Value> for Yaml {
    fn from(value: &Value) -> Self {
        match value {
            Value::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Object(map) => Self::Map(
                map.iter()
                    .map(|(key, value)| (key.clone(), value.into()))
                    .collect(),
            ),
            Value::String(text) => {
                interpolation(text).map_or_else(|| Self::Fixed(value.clone()), Self::Expression)
            }
            other => Self::Fixed(other.clone()),
        }
    }
}

impl Yaml {
    pub fn when(self, test: &str, otherwise: Self) -> Self {
        Self::If(test.to_owned(), self.into(), otherwise.into())
    }

    /// Returns the field at a dotted path, possibly [`Self::Absent`], or `None` outside a map.
    pub fn at(&mut self, path: &str) -> Option<&mut Self> {
        path.split('.').try_fold(self, |node, key| match node {
            Self::Map(map) => Some(map.entry(key.to_owned()).or_default()),
            _ => None,
        })
    }

    pub fn items(&mut self, path: &str) -> &mut [Self] {
        match self.at(path) {
            Some(Self::List(items)) => items,
            _ => &mut [],
        }
    }

    pub fn change(&mut self, path: &str, change: impl FnOnce(Self) -> Self) {
        if let Some(field) = self.at(path) {
            *field = change(std::mem::take(field));
        }
    }

    /// Appends one YAML document, or nothing for [`Self::Absent`].
    pub fn write(&self, out: &mut String) {
        self.write_after("---", 0, out);
    }

    /// Writes the line that starts with `head`, and then its children at `depth`.
    fn write_after(&self, head: &str, depth: usize, out: &mut String) {
        let indent = "  ".repeat(depth);
        match self {
            Self::Absent => {}
            Self::Fixed(Value::String(text)) => *out += &format!("{head} {}\n", scalar(text)),
            Self::Fixed(other) => *out += &format!("{head} {other}\n"),
            Self::Expression(code) => *out += &format!("{head} {}\n", print(code)),
            Self::If(test, then, otherwise) => {
                *out += &format!("{{%- if {test} %}}\n");
                then.write_after(head, depth, out);
                if !matches!(**otherwise, Self::Absent) {
                    *out += "{%- else %}\n";
                    otherwise.write_after(head, depth, out);
                }
                *out += "{%- endif %}\n";
            }
            Self::List(items) if items.is_empty() => *out += &format!("{head} []\n"),
            Self::List(items) => {
                *out += &format!("{head}\n");
                for item in items {
                    item.write_after(&format!("{indent}-"), depth + 1, out);
                }
            }
            Self::Map(map) => {
                let mut body = String::new();
                for (key, value) in map {
                    let key = interpolation(key).map_or_else(|| scalar(key), |code| print(&code));
                    value.write_after(&format!("{indent}{key}:"), depth + 1, &mut body);
                }
                // A list item's first key goes on the line of its dash, unless a tag comes first.
                match body.strip_prefix(&indent).filter(|_| head.ends_with(" -")) {
                    _ if body.is_empty() => *out += &format!("{head} {{}}\n"),
                    Some(rest) => *out += &format!("{head} {rest}"),
                    None => *out += &format!("{head}\n{body}"),
                }
            }
        }
    }
}

fn print(code: &str) -> String {
    match code.contains(' ') {
        true => format!("{{{{ ({code}) | tojson }}}}"),
        false => format!("{{{{ {code} | tojson }}}}"),
    }
}

/// Returns a literal that YAML and MiniJinja both read as `text`, and that opens no tag.
pub fn quote(text: &str) -> String {
    let (mut out, mut chars) = (String::from('"'), text.chars().peekable());
    while let Some(c) = chars.next() {
        let opens_tag = c == '{' && matches!(chars.peek(), Some('{' | '%' | '#'));
        let unseen = c.is_control()
            || matches!(
                c,
                '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
            );
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out += "\\n",
            _ if opens_tag || unseen => out += &format!("\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out + "\""
}

fn scalar(text: &str) -> String {
    const TYPED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !TYPED.iter().any(|word| text.eq_ignore_ascii_case(word));
    if plain { text.to_owned() } else { quote(text) }
}

pub fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_in_name)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Returns each `{{NAME}}` with the text before it, and the text after the last.
fn split(text: &str) -> (Vec<(&str, &str)>, &str) {
    let (mut found, mut done) = (Vec::new(), 0);
    for (start, _) in text.match_indices('{') {
        let Some(inside) = text[start..].strip_prefix("{{") else {
            continue;
        };
        let (name, rest) = inside.split_at(inside.find(|c| !is_in_name(c)).unwrap_or(0));
        if is_variable(name) && rest.starts_with("}}") {
            found.push((&text[done..start], name));
            done = text.len() - rest.len() + 2;
        }
    }
    (found, &text[done..])
}

pub fn has_variable(text: &str) -> bool {
    !split(text).0.is_empty()
}

/// Returns the expression for a string, or `None` if the string has no variables.
fn interpolation(text: &str) -> Option<String> {
    let (found, end) = Some(split(text)).filter(|(found, _)| !found.is_empty())?;
    let literal = |text: &str| (!text.is_empty()).then(|| quote(text));
    let parts = found.into_iter().flat_map(|(before, name)| {
        let variable = match name {
            "CLUSTER_NAME" => "cluster.name".to_owned(),
            _ => format!("config.variables.{name}"),
        };
        literal(before).into_iter().chain([variable])
    });
    Some(parts.chain(literal(end)).collect::<Vec<_>>().join(" ~ "))
}

/// Adds the variables that `value` uses to `names`, and returns whether it has any other `{{`.
pub fn collect_variables(value: &Value, names: &mut BTreeSet<String>) -> bool {
    let mut scan = |text: &str| {
        let (found, end) = split(text);
        names.extend(found.iter().map(|(_, name)| (*name).to_owned()));
        end.contains("{{") || found.iter().any(|(before, _)| before.contains("{{"))
    };
    let (own, children): (usize, Vec<&Value>) = match value {
        Value::String(text) => return scan(text),
        Value::Array(items) => (0, items.iter().collect()),
        Value::Object(map) => (
            map.keys().filter(|key| scan(key)).count(),
            map.values().collect(),
        ),
        _ => return false,
    };
    own + children
        .into_iter()
        .filter(|child| collect_variables(child, names))
        .count()
        > 0
}
