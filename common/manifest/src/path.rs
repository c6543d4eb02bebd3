//! Defines paths into an object that stay valid when a list is reordered.

use std::fmt;

use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    /// This step selects the item of a list that has these fields.
    Item(Map<String, Value>),
    Index(usize),
}

impl Step {
    /// Returns the step to `list[index]`. It uses the item's name if that is unique.
    pub fn to(list: &[Value], index: usize) -> Self {
        let name = list
            .get(index)
            .map(|item| &item["name"])
            .filter(|name| name.is_string());
        match name {
            Some(name) if list.iter().filter(|item| item["name"] == *name).count() == 1 => {
                Self::Item(Map::from_iter([("name".to_owned(), name.clone())]))
            }
            _ => Self::Index(index),
        }
    }

    pub fn position(&self, list: &[Value]) -> Option<usize> {
        match self {
            Self::Field(_) => None,
            Self::Index(index) => (*index < list.len()).then_some(*index),
            Self::Item(keys) => list
                .iter()
                .position(|item| keys.iter().all(|(k, v)| item[k] == *v)),
        }
    }

    pub fn get<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => value.get(name),
            _ => value.get(self.position(value.as_array()?)?),
        }
    }

    pub fn get_mut<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        match self {
            Self::Field(name) => value.get_mut(name),
            _ => {
                let index = self.position(value.as_array()?)?;
                value.get_mut(index)
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Path(pub Vec<Step>);

impl Path {
    pub fn fields(names: &[&str]) -> Self {
        Self(
            names
                .iter()
                .map(|name| Step::Field((*name).to_owned()))
                .collect(),
        )
    }

    /// Returns `None` if `object` has nothing there.
    pub fn from_pointer(pointer: &str, object: &Value) -> Option<Self> {
        let mut steps = Vec::new();
        let mut here = object;
        for token in pointer.split('/').skip(1) {
            let step = match here {
                Value::Array(list) => Step::to(list, token.parse().ok()?),
                _ => Step::Field(token.replace("~1", "/").replace("~0", "~")),
            };
            here = step.get(here)?;
            steps.push(step);
        }
        Some(Self(steps))
    }

    pub fn join(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    pub fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |here, step| step.get(here))
    }

    /// Replaces what `object` has here, if anything.
    pub fn replace(&self, object: &mut Value, value: Value) {
        if let Some(slot) = self
            .0
            .iter()
            .try_fold(object, |here, step| step.get_mut(here))
        {
            *slot = value;
        }
    }

    pub fn remove(&self, object: &mut Value) {
        let Some((last, parents)) = self.0.split_last() else {
            return;
        };
        match (
            parents
                .iter()
                .try_fold(object, |here, step| step.get_mut(here)),
            last,
        ) {
            (Some(Value::Object(map)), Step::Field(name)) => drop(map.remove(name)),
            (Some(Value::Array(list)), _) => {
                drop(last.position(list).map(|index| list.remove(index)))
            }
            _ => {}
        }
    }

    pub fn starts_with(&self, fields: &[&str]) -> bool {
        self.0.starts_with(&Self::fields(fields).0)
    }

    pub fn ends_with(&self, field: &str) -> bool {
        matches!(self.0.last(), Some(Step::Field(name)) if name == field)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (n, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) if n == 0 => write!(f, "{name}")?,
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Item(keys) => {
                    let text = |value: &Value| {
                        value
                            .as_str()
                            .map_or_else(|| value.to_string(), str::to_owned)
                    };
                    write!(
                        f,
                        "[{}]",
                        keys.values().map(text).collect::<Vec<_>>().join(",")
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// Escapes a field's name as one step of a JSON Pointer.
pub fn token(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}

/// Returns the JSON Pointer to one of an object's `labels` or `annotations`.
pub fn in_metadata(map: &str, name: &str) -> String {
    format!("/metadata/{map}/{}", token(name))
}
