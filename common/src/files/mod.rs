//! Reads manifests as kubectl reads them, from files as people save them.
//!
//! Bytes become text, text becomes one tree per JSON or YAML document, and lists are flattened
//! into the objects they hold.

mod json;
mod scalar;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use serde_json::Value;

use crate::{limits::INPUT_DEPTH as MAX_DEPTH, manifest};

/// The largest input, in bytes.
const MAX_BYTES: usize = 128 << 20;
/// The most bytes that anchors and aliases may copy in one input.
const MAX_COPIED: usize = 128 << 20;
/// The same in a patch, which an agent reads.
const MAX_COPIED_IN_PATCH: usize = 8 << 20;

/// One object of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// Where it starts, counted from 1.
    pub line: usize,
    /// Has `apiVersion`, `kind` and `metadata.name`.
    pub object: Value,
}

/// Where a file is wrong, and how. It shows nothing of the file, which may hold a Secret.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct Error {
    file: String,
    line: usize,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("the input is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("maps and lists nest more than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("anchors and aliases expand to more than {} MiB", MAX_COPIED >> 20)]
    TooManyCopies,
    #[error("{0}; save the file as UTF-8 text")]
    Encoding(&'static str),
    #[error("invalid JSON: {0}")]
    Json(String),
    #[error("invalid YAML: {0}")]
    Yaml(String),
    #[error("{0}")]
    Shape(&'static str),
    #[error("the object has no {0}")]
    Missing(&'static str),
    #[error("{0} must be a string; put it in quotes")]
    NotText(&'static str),
}

impl Cause {
    fn at(self, line: usize) -> Fault {
        Fault { line, cause: self }
    }
}

/// An [`Error`] that has yet to be given its file's name.
struct Fault {
    line: usize,
    cause: Cause,
}

/// Where a value starts, and where its `items` do in case it proves to be a list of objects.
#[derive(Default)]
struct Lines {
    start: usize,
    items: Vec<Lines>,
}

impl Lines {
    fn at(start: usize) -> Lines {
        let items = Vec::new();
        Lines { start, items }
    }
}

/// Returns the objects in `bytes`, in order. `file` is used only in errors.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    read(bytes).map_err(|Fault { line, cause }| {
        let file = file.to_owned();
        Error { file, line, cause }
    })
}

/// Reads a file of values: one map, or nothing at all.
pub fn values(file: &str, bytes: &[u8]) -> Result<Value, Error> {
    let read = || {
        let text = if bytes.len() > MAX_BYTES {
            Err(Cause::TooLarge.at(1))
        } else {
            text::decode(bytes)
        };
        let mut all = trees(&text?, MAX_COPIED)?
            .into_iter()
            .filter(|(value, _)| !value.is_null());
        match (all.next(), all.next()) {
            (None, _) => Ok(Value::Object(Default::default())),
            (Some((map @ Value::Object(_), _)), None) => Ok(map),
            (Some((_, lines)), None) | (_, Some((_, lines))) => {
                Err(Cause::Shape("expected one map of values").at(lines.start))
            }
        }
    };
    read().map_err(|Fault { line, cause }| Error {
        file: file.to_owned(),
        line,
        cause,
    })
}

/// Reads a patch that is given as text: one value.
pub(crate) fn patch(text: &str) -> Option<Value> {
    let all = trees(text, MAX_COPIED_IN_PATCH).ok()?.into_iter();
    let mut all = all.map(|(value, _)| value).filter(|it| !it.is_null());
    all.next().filter(|_| all.next().is_none())
}

fn read(bytes: &[u8]) -> Result<Vec<Document>, Fault> {
    if bytes.len() > MAX_BYTES {
        return Err(Cause::TooLarge.at(1));
    }
    let mut documents = Vec::new();
    for (value, lines) in trees(&text::decode(bytes)?, MAX_COPIED)? {
        if !value.is_null() {
            flatten(value, lines, &mut documents)?;
        }
    }
    Ok(documents)
}

fn trees(text: &str, may_copy: usize) -> Result<Vec<(Value, Lines)>, Fault> {
    if !text.trim_start().starts_with('{') {
        return yaml::read(text, may_copy);
    }
    // YAML in flow style starts the same way. The reader that gets further knows the real fault.
    json::read(text).or_else(|json| {
        yaml::read(text, may_copy).map_err(|yaml| if yaml.line > json.line { yaml } else { json })
    })
}

fn flatten(mut object: Value, lines: Lines, documents: &mut Vec<Document>) -> Result<(), Fault> {
    let line = lines.start;
    let Some(items) = take_items(&mut object).map_err(|cause| cause.at(line))? else {
        check_identity(&object).map_err(|cause| cause.at(line))?;
        documents.push(Document { line, object });
        return Ok(());
    };
    let item_kind = object["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"));
    let mut item_lines = lines.items.into_iter();
    for mut item in items {
        // The API server leaves the type out of the items of, say, a PodList.
        if let Some(kind) = item_kind.filter(|kind| !kind.is_empty())
            && let Some(fields) = item.as_object_mut()
            && !fields.contains_key("kind")
            && !fields.contains_key("apiVersion")
        {
            fields.insert("kind".to_owned(), kind.into());
            fields.insert("apiVersion".to_owned(), object["apiVersion"].clone());
        }
        let lines = item_lines.next().unwrap_or(Lines::at(line));
        flatten(item, lines, documents)?;
    }
    Ok(())
}

/// The items of a list, or `None` for any other object.
fn take_items(object: &mut Value) -> Result<Option<Vec<Value>>, Cause> {
    let is_list = manifest::is_list(object);
    let Value::Object(fields) = object else {
        return Err(Cause::Shape(
            "expected an object with apiVersion, kind and metadata",
        ));
    };
    if !is_list {
        return Ok(None);
    }
    match fields.remove("items") {
        Some(Value::Array(items)) => Ok(Some(items)),
        Some(Value::Null) => Ok(Some(Vec::new())),
        _ => Err(Cause::Shape("a List must have a list of items")),
    }
}

fn check_identity(object: &Value) -> Result<(), Cause> {
    let metadata = &object["metadata"];
    let name = match metadata.get("generateName") {
        Some(_) => "metadata.name; generateName can't be applied",
        None => "metadata.name",
    };
    for (field, value) in [
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        (name, &metadata["name"]),
    ] {
        if value.is_null() || value == "" {
            return Err(Cause::Missing(field));
        }
    }
    // `namespace: no` is a boolean, and must not pass for an object that names no namespace.
    for (field, value) in [
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        ("metadata.name", &metadata["name"]),
        ("metadata.namespace", &metadata["namespace"]),
    ] {
        if !value.is_string() && !value.is_null() {
            return Err(Cause::NotText(field));
        }
    }
    Ok(())
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(|map| map.values());
    fields.chain(value.as_array().into_iter().flatten())
}

/// The levels of maps and lists in `value`.
fn depth(value: &Value) -> usize {
    let own = usize::from(value.is_object() || value.is_array());
    own + children(value).map(depth).max().unwrap_or(0)
}
