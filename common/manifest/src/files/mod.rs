//! Reads manifests as kubectl reads them, from files as people save them.
//!
//! Bytes become text, text becomes one tree per JSON or YAML document, and lists are flattened
//! into the objects they hold.

mod json;
mod lenient;
mod scalar;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use pennant_api::limits::INPUT_DEPTH as MAX_DEPTH;
use serde_json::Value;

use crate::manifest;

const MAX_BYTES: usize = 128 << 20;

/// These limit the memory that one input may take once it is parsed, in bytes. A map counts as 512,
/// since a tree of small maps is many times the size of its text.
#[derive(Clone, Copy)]
struct Limits {
    /// This limits what anchors and aliases copy.
    copied: usize,
    document: usize,
    total: usize,
}

impl Limits {
    /// These apply to files that a person reads on their own machine.
    const FILE: Self = Self {
        copied: 128 << 20,
        document: usize::MAX,
        total: usize::MAX,
    };
    /// These apply to what a server reads.
    const SERVER: Self = Self {
        copied: 128 << 20,
        document: 48 << 20,
        total: 512 << 20,
    };
    const PATCH: Self = Self {
        copied: 8 << 20,
        ..Self::SERVER
    };
}

/// A scalar and a map count for this many bytes, besides their text.
const NODE_SIZE: usize = 32;
const MAP_SIZE: usize = 512;

/// A document is one object of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// The object starts on this line, counted from 1.
    pub line: usize,
    /// The object always has `apiVersion`, `kind` and `metadata.name`.
    pub object: Value,
}

/// The error says where a file is wrong and how. It quotes nothing from the file, which may hold a
/// Secret.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct Error {
    file: String,
    line: usize,
    cause: ParseCause,
}

#[derive(Debug, thiserror::Error)]
enum ParseCause {
    #[error("the input is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("maps and lists nest more than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("anchors and aliases expand to more than {} MiB", .0 >> 20)]
    TooManyCopies(usize),
    #[error("it has too many maps and lists: reading them takes more than {} MiB", .0 >> 20)]
    TooManyNodes(usize),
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

impl ParseCause {
    fn at(self, line: usize) -> LineError {
        LineError { line, cause: self }
    }
}

/// This is an [`Error`] that does not have its file's name yet.
struct LineError {
    line: usize,
    cause: ParseCause,
}

/// This holds the line where a value starts, and the lines of its `items` in case it is a list of
/// objects.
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

/// A visitor is called with the tree of each document.
type Visit<'a> = &'a mut dyn FnMut(Value, Lines) -> Result<(), LineError>;

impl LineError {
    fn in_file(self, file: &str) -> Error {
        Error {
            file: file.to_owned(),
            line: self.line,
            cause: self.cause,
        }
    }
}

/// Returns the objects in `bytes`, in order. `file` is used only in errors.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    objects(bytes, Limits::FILE, &mut |it| documents.push(it)).map_err(|it| it.in_file(file))?;
    Ok(documents)
}

/// Parses as [`parse`] does, for a server. Only one document is in memory at a time, and its size
/// is limited.
pub fn for_each(file: &str, bytes: &[u8], mut visit: impl FnMut(Document)) -> Result<(), Error> {
    objects(bytes, Limits::SERVER, &mut visit).map_err(|error| error.in_file(file))
}

/// Decodes a file from UTF-8, or from UTF-16 with a byte order mark.
pub fn text(file: &str, bytes: &[u8]) -> Result<String, Error> {
    let text = text::decode(bytes).map_err(|error| error.in_file(file))?;
    Ok(text.into_owned())
}

/// Reads a file of values, which holds one map or nothing at all.
pub fn values(file: &str, bytes: &[u8]) -> Result<Value, Error> {
    let mut found = None;
    let mut visit = |value: Value, lines: Lines| {
        let is_the_map = value.is_object() && found.replace(value).is_none();
        (is_the_map.then_some(()))
            .ok_or(ParseCause::Shape("expected one map of values").at(lines.start))
    };
    trees(bytes, Limits::SERVER, &mut visit).map_err(|error| error.in_file(file))?;
    Ok(found.unwrap_or_else(|| Value::Object(Default::default())))
}

/// Reads a patch that is given as text. It must hold exactly one value.
pub(crate) fn patch(text: &str) -> Option<Value> {
    let mut found = None;
    let mut visit = |value, _| match found.replace(value) {
        None => Ok(()),
        Some(_) => Err(ParseCause::Shape("expected one value").at(1)),
    };
    trees(text.as_bytes(), Limits::PATCH, &mut visit).ok()?;
    found
}

/// Returns whether this JSON is small enough for a server to parse in one piece.
pub fn json_fits(text: &str) -> bool {
    json::size(text) <= Limits::SERVER.document
}

fn objects(bytes: &[u8], limits: Limits, visit: &mut dyn FnMut(Document)) -> Result<(), LineError> {
    trees(bytes, limits, &mut |value, lines| {
        flatten(value, lines, visit)
    })
}

/// Visits every document that is not empty.
fn trees(bytes: &[u8], limits: Limits, visit: Visit<'_>) -> Result<(), LineError> {
    if bytes.len() > MAX_BYTES {
        return Err(ParseCause::TooLarge.at(1));
    }
    let text = text::decode(bytes)?;
    let mut visit = |value: Value, lines| match value {
        Value::Null => Ok(()),
        value => visit(value, lines),
    };
    // JSON is YAML too, and only the YAML reader stops at a limit.
    if !text.trim_start().starts_with('{') || json::size(&text) > limits.document {
        return yaml::read(text, limits, &mut visit);
    }
    // YAML in flow style starts the same way. The reader that gets further has found the real
    // error.
    match json::read(&text) {
        Ok(all) => (all.into_iter()).try_for_each(|(value, lines)| visit(value, lines)),
        Err(json) => yaml::read(text, limits, &mut visit).map_err(|yaml| {
            let is_syntax = matches!(yaml.cause, ParseCause::Yaml(_));
            if is_syntax && yaml.line <= json.line {
                json
            } else {
                yaml
            }
        }),
    }
}

fn flatten(
    mut object: Value,
    lines: Lines,
    visit: &mut dyn FnMut(Document),
) -> Result<(), LineError> {
    let line = lines.start;
    let Some(items) = take_items(&mut object).map_err(|cause| cause.at(line))? else {
        check_identity(&object).map_err(|cause| cause.at(line))?;
        visit(Document { line, object });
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
        flatten(item, lines, visit)?;
    }
    Ok(())
}

/// Returns the items of a list, or `None` for any other object.
fn take_items(object: &mut Value) -> Result<Option<Vec<Value>>, ParseCause> {
    let is_list = manifest::is_list(object);
    let Value::Object(fields) = object else {
        return Err(ParseCause::Shape(
            "expected an object with apiVersion, kind and metadata",
        ));
    };
    if !is_list {
        return Ok(None);
    }
    match fields.remove("items") {
        Some(Value::Array(items)) => Ok(Some(items)),
        Some(Value::Null) => Ok(Some(Vec::new())),
        _ => Err(ParseCause::Shape("a List must have a list of items")),
    }
}

fn check_identity(object: &Value) -> Result<(), ParseCause> {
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
            return Err(ParseCause::Missing(field));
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
            return Err(ParseCause::NotText(field));
        }
    }
    Ok(())
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(|map| map.values());
    fields.chain(value.as_array().into_iter().flatten())
}

/// Counts the levels of maps and lists in `value`.
fn depth(value: &Value) -> usize {
    let own = usize::from(value.is_object() || value.is_array());
    own + children(value).map(depth).max().unwrap_or(0)
}
