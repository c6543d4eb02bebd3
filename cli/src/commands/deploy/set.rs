//! Parses Helm's `--set` syntax, as in `a.b=1,c[0].d={x,y}`. A backslash escapes a character.
//!
//! Errors quote no input, since a value may be a password.

use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

/// These two limits are the same as Helm's.
const MAX_INDEX: usize = 65_536;
const MAX_DOTS: usize = 30;

/// How to interpret the text of a value.
#[derive(Clone, Copy)]
pub enum ValueMode {
    Typed,
    Text,
    File(fn(&str) -> Result<String>),
}

enum PathSegment {
    Field(String),
    Index(usize),
}

pub struct Assignment {
    path: Vec<PathSegment>,
    value: Value,
}

impl Assignment {
    /// A value on the path that is not the map or list that the path needs is replaced by one.
    pub fn apply(&self, values: &mut Map<String, Value>) {
        let mut root = Value::Object(std::mem::take(values));
        let slot = self.path.iter().fold(&mut root, |here, step| match step {
            PathSegment::Field(name) => {
                if !here.is_object() {
                    *here = Value::Null;
                }
                &mut here[name]
            }
            PathSegment::Index(index) => {
                let mut list = here.as_array_mut().map(std::mem::take).unwrap_or_default();
                list.resize(list.len().max(index + 1), Value::Null);
                *here = list.into();
                &mut here[index]
            }
        });
        slot.clone_from(&self.value);
        *values = root.as_object_mut().map(std::mem::take).unwrap_or_default();
    }
}

pub fn parse(text: &str, mode: ValueMode) -> Result<Vec<Assignment>> {
    let (mut chars, mut all) = (text.chars(), Vec::new());
    while !chars.as_str().is_empty() {
        all.push(Assignment {
            path: key(&mut chars)?,
            value: value(&mut chars, mode)?,
        });
    }
    Ok(all)
}

/// Returns the text before the first of `stops`, and that character if there is one.
fn until(chars: &mut Chars<'_>, stops: &str) -> (String, Option<char>) {
    let mut text = String::new();
    loop {
        match chars.next() {
            Some('\\') => text.extend(chars.next()),
            Some(c) if !stops.contains(c) => text.push(c),
            stop => return (text, stop),
        }
    }
}

fn key(chars: &mut Chars<'_>) -> Result<Vec<PathSegment>> {
    let mut path = Vec::new();
    for _ in 0..=MAX_DOTS {
        let (name, mut stop) = until(chars, "=[,.");
        ensure!(!name.is_empty(), "the key has an empty part");
        path.push(PathSegment::Field(name));
        while stop == Some('[') {
            let (index, end) = until(chars, "]");
            let index = end
                .and(index.parse().ok())
                .filter(|index| *index <= MAX_INDEX);
            path.push(PathSegment::Index(index.with_context(|| {
                format!("an index is a number up to {MAX_INDEX} in brackets")
            })?));
            ensure!(
                path.len() <= pennant_api::limits::INPUT_DEPTH,
                "the key has too many parts"
            );
            stop = chars.next();
        }
        match stop {
            Some('=') => return Ok(path),
            Some('.') => {}
            _ => bail!("expected KEY=VALUE; write \\, for a comma in a value"),
        }
    }
    bail!("the key has too many parts")
}

fn value(chars: &mut Chars<'_>, mode: ValueMode) -> Result<Value> {
    let Some(items) = chars.as_str().strip_prefix('{') else {
        return match chars.as_str() {
            "" => Ok("".into()),
            _ => scalar(until(chars, ",").0, mode),
        };
    };
    *chars = items.chars();
    let mut list = Vec::new();
    loop {
        let (text, stop) = until(chars, ",}");
        ensure!(stop.is_some(), "a list must end with }}");
        list.push(scalar(text, mode)?);
        if stop == Some('}') {
            *chars = chars
                .as_str()
                .strip_prefix(',')
                .unwrap_or(chars.as_str())
                .chars();
            return Ok(list.into());
        }
    }
}

/// Infers types as Helm does, so `1.10` and `007` stay strings.
fn scalar(text: String, mode: ValueMode) -> Result<Value> {
    Ok(
        match (mode, text.to_lowercase().as_str(), text.parse::<i64>()) {
            (ValueMode::File(read), ..) => read(&text)?.into(),
            (ValueMode::Typed, "true", _) => true.into(),
            (ValueMode::Typed, "false", _) => false.into(),
            (ValueMode::Typed, "null", _) => Value::Null,
            (ValueMode::Typed, _, Ok(number)) if text == "0" || !text.starts_with('0') => {
                number.into()
            }
            (ValueMode::Typed | ValueMode::Text, ..) => text.into(),
        },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(text: &str, mode: ValueMode, base: Value) -> Value {
        let mut values = base.as_object().unwrap().clone();
        parse(text, mode)
            .unwrap()
            .iter()
            .for_each(|it| it.apply(&mut values));
        values.into()
    }

    #[test]
    fn set_reads_as_helm_reads_it() {
        for (text, expected) in [
            (
                "a=20261231,b=+1,c=-07,d=007,e=1.10,f=0",
                json!({"a": 20261231, "b": 1, "c": -7, "d": "007", "e": "1.10", "f": 0}),
            ),
            (
                "a=FALSE,b=True,c=NULL,d=no",
                json!({"a": false, "b": true, "c": null, "d": "no"}),
            ),
            ("a=x{y,b=2", json!({"a": "x{y", "b": 2})),
            (r"e\.f=g\,h=i,blank=", json!({"e.f": "g,h=i", "blank": ""})),
            ("a={x,1},b={},", json!({"a": ["x", 1], "b": [""]})),
            (
                "a[1].b=1,c[0][1]=x",
                json!({"a": [null, {"b": 1}], "c": [[null, "x"]]}),
            ),
        ] {
            assert_eq!(set(text, ValueMode::Typed, json!({})), expected, "{text}");
        }
        for bad in [
            "a",
            "a=1,b",
            "a..b=1",
            "=1",
            "a[x]=1",
            "a[0]b=1",
            "a[99999]=1",
            "a={x",
        ] {
            assert!(parse(bad, ValueMode::Typed).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_index_changes_one_item_of_the_list_that_is_there() {
        let base = json!({"a": [{"x": 1, "y": 1}, 2]});
        assert_eq!(
            set("a[0].x=true", ValueMode::Text, base),
            json!({"a": [{"x": "true", "y": 1}, 2]})
        );
    }
}
