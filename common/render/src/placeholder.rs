//! Makes placeholders for secret values. The fields that differ in a render with placeholders are
//! those that the secrets reach.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

/// No real chart has this many words. A word that is left out only makes a key count as secret.
const MAX_WORDS: usize = 100_000;
const WORD_BYTES: usize = 64;

/// A vocabulary holds the names that a source spells out. A key of a secret that is not among them
/// is data, such as a user's name, and is as secret as its value.
#[derive(Clone, Debug, Default)]
pub struct Vocabulary(HashSet<Box<str>>);

fn is_separator(c: char) -> bool {
    !(c.is_alphanumeric() || c == '_' || c == '-')
}

impl Vocabulary {
    /// Adds the words that a template or a values file uses as names: `.this`, `this:` and
    /// `"this"`.
    pub fn add_source(&mut self, text: &str) {
        for line in text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#') || line.contains("{{"))
        {
            let mut before = ' ';
            for piece in line.split_inclusive(is_separator) {
                let word = piece.trim_end_matches(is_separator);
                let after = piece.chars().next_back().unwrap_or(' ');
                if ".\"'".contains(before) || ":\"'".contains(after) {
                    self.add(word);
                }
                before = after;
            }
        }
    }

    /// Adds every word of values that are not secret.
    pub fn add_values(&mut self, values: &Value) {
        values
            .to_string()
            .split(is_separator)
            .for_each(|word| self.add(word));
    }

    fn add(&mut self, word: &str) {
        if self.0.len() < MAX_WORDS && (1..=WORD_BYTES).contains(&word.len()) {
            self.0.insert(word.into());
        }
    }

    pub fn knows(&self, key: &str) -> bool {
        let mut words = key
            .split(is_separator)
            .filter(|word| !word.is_empty())
            .peekable();
        words.peek().is_some() && words.all(|word| self.0.contains(word))
    }

    /// Returns values of the same shape, in which every value and every unknown key is different.
    pub fn placeholder(&self, value: &Value) -> Value {
        self.substitute(value, text)
    }

    /// Returns a placeholder for an object from a cluster. It keeps the type and valid base64, so
    /// that a chart can still read it.
    pub fn placeholder_object(&self, object: &Value) -> Value {
        let mut placeholder = self.placeholder(object);
        let encoded = match object["kind"].as_str() {
            Some("Secret") => "data",
            _ => "binaryData",
        };
        if let Some(fields) = placeholder.as_object_mut() {
            fields
                .extend(["apiVersion", "kind"].map(|name| (name.to_owned(), object[name].clone())));
            fields.extend(
                object
                    .get(encoded)
                    .map(|it| (encoded.to_owned(), self.substitute(it, base64))),
            );
        }
        placeholder
    }

    fn substitute(&self, value: &Value, other: fn(&str) -> String) -> Value {
        match value {
            Value::Null => Value::Null,
            Value::Bool(flag) => (!flag).into(),
            Value::Number(number) => (if number.as_i64() == Some(7) { 8 } else { 7 }).into(),
            Value::String(text) => other(text).into(),
            Value::Array(items) => items.iter().map(|it| self.substitute(it, other)).collect(),
            Value::Object(map) => {
                let rename = |(n, (name, field)): (usize, (&String, &Value))| match self.knows(name)
                {
                    true => (name.clone(), self.substitute(field, other)),
                    false => (format!("{}{n}", text(name)), self.substitute(field, other)),
                };
                map.iter().enumerate().map(rename).collect()
            }
        }
    }
}

fn text(text: &str) -> String {
    text.chars()
        .map(|c| if c == 'x' { 'y' } else { 'x' })
        .collect()
}

fn base64(encoded: &str) -> String {
    let plain = STANDARD.decode(encoded).unwrap_or_default();
    STANDARD.encode(text(&String::from_utf8_lossy(&plain)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn vocabulary() -> Vocabulary {
        let mut words = Vocabulary::default();
        words.add_source("# alice: too\nfor bob {{ .Values.users }} {{ index .data \"tls.key\" }}");
        words
    }

    #[test]
    fn a_placeholder_differs_in_every_value_and_in_the_keys_that_the_source_does_not_name() {
        assert_eq!(
            vocabulary().placeholder(&json!({"users": {"alice": ["x!é", 7], "bob": true}})),
            json!({"users": {"xxxxx0": ["yxx", 8], "xxx1": false}})
        );
    }

    #[test]
    fn a_placeholder_for_a_secret_still_decodes() {
        let placeholder = vocabulary().placeholder_object(
            &json!({"apiVersion": "v1", "kind": "Secret", "data": {"tls.key": "cHc="}}),
        );
        assert_eq!(
            (&placeholder["kind"], &placeholder["data"]),
            (&json!("Secret"), &json!({"tls.key": "eHg="}))
        );
    }
}
