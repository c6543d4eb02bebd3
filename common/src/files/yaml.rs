//! Builds JSON values from a YAML parser's events.
//!
//! Serde's view of YAML would lose what is needed here: kubectl's scalar types, the line of each
//! object, and errors that are sure to quote nothing.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, StrInput,
};

use super::{Cause, Fault, Lines, MAX_DEPTH, children, depth, scalar};

/// What a copied scalar and a copied map are charged, apart from their text.
const NODE_SIZE: usize = 32;
const MAP_SIZE: usize = 512;

pub(super) fn read(text: &str, may_copy: usize) -> Result<Vec<(Value, Lines)>, Fault> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, options),
        anchors: HashMap::new(),
        may_copy,
        line: 1,
    };
    let mut trees = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd { .. } => return Ok(trees),
            Event::DocumentEnd { .. } => reader.anchors.clear(),
            event if event.is_node() => trees.push(reader.node(event, 0)?),
            _ => {}
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    /// How many more bytes may be copied to and from `anchors`.
    may_copy: usize,
    /// The line of the latest event.
    line: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, Fault> {
        let next = self.parser.next().ok_or_else(|| self.unexpected())?;
        let (event, span) = next.map_err(|error| fault(&error))?;
        self.line = span.start.line();
        Ok(event)
    }

    fn unexpected(&self) -> Fault {
        Cause::Yaml("expected a value".to_owned()).at(self.line)
    }

    /// Reads the node that `event` starts, inside `level` maps and lists.
    fn node(&mut self, event: Event, level: usize) -> Result<(Value, Lines), Fault> {
        let start = self.line;
        let anchor = event.anchor_id();
        let (value, items) = match event {
            Event::Scalar {
                value, style, tag, ..
            } => {
                let value = match tag {
                    Some(tag) => scalar::tagged(tag.core_suffix().unwrap_or(tag.suffix()), &value),
                    None if matches!(style, ScalarStyle::Plain { .. }) => scalar::plain(&value),
                    None => Ok(value.into()),
                };
                (value.map_err(|cause| cause.at(start))?, Vec::new())
            }
            Event::Alias { anchor_id, .. } => (self.alias(anchor_id, level)?, Vec::new()),
            _ if level >= MAX_DEPTH => return Err(Cause::TooDeep.at(start)),
            Event::SequenceStart { .. } => self.sequence(level + 1)?,
            Event::MappingStart { .. } => self.mapping(level + 1)?,
            _ => return Err(self.unexpected()),
        };
        if let Some(anchor) = anchor {
            let copy = copy(&value, &mut self.may_copy).map_err(|cause| cause.at(start))?;
            self.anchors.insert(anchor, copy);
        }
        Ok((value, Lines { start, items }))
    }

    fn alias(&mut self, anchor: usize, level: usize) -> Result<Value, Fault> {
        match self.anchors.get(&anchor) {
            None => Err(Cause::Shape("an alias is inside its own anchor")),
            Some(value) if level + depth(value) > MAX_DEPTH => Err(Cause::TooDeep),
            Some(value) => copy(value, &mut self.may_copy),
        }
        .map_err(|cause| cause.at(self.line))
    }

    fn sequence(&mut self, level: usize) -> Result<(Value, Vec<Lines>), Fault> {
        let (mut items, mut lines) = (Vec::new(), Vec::new());
        loop {
            let (item, line) = match self.next()? {
                Event::SequenceEnd { .. } => return Ok((items.into(), lines)),
                event => self.node(event, level)?,
            };
            items.push(item);
            lines.push(line);
        }
    }

    /// As in kubectl, the last of two equal keys wins, even if it comes from a `<<`.
    fn mapping(&mut self, level: usize) -> Result<(Value, Vec<Lines>), Fault> {
        let (mut fields, mut item_lines) = (Map::new(), Vec::new());
        let mut has_kind = false;
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok((fields.into(), item_lines));
            }
            let line = self.line;
            let merges = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = scalar::key(self.node(event, level)?.0).map_err(|cause| cause.at(line))?;
            let event = self.next()?;
            let (value, lines) = self.node(event, level)?;
            if merges {
                merge(&mut fields, value).map_err(|cause| cause.at(line))?;
                continue;
            }
            match key.as_str() {
                "items" => item_lines = lines.items,
                // Letting the last win would drop a whole object, which would then be pruned.
                "kind" if level == 1 && has_kind => {
                    return Err(Cause::Shape("a second `kind`; is a `---` missing?").at(line));
                }
                "kind" => has_kind = true,
                _ => {}
            }
            fields.insert(key, value);
        }
    }
}

/// Applies a `<<`. Of several maps, the first has the last word.
fn merge(fields: &mut Map<String, Value>, source: Value) -> Result<(), Cause> {
    let sources = match source {
        Value::Array(sources) => sources,
        single => vec![single],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(Cause::Shape("`<<` needs a map or a list of maps"));
        };
        fields.extend(source);
    }
    Ok(())
}

fn copy(value: &Value, left: &mut usize) -> Result<Value, Cause> {
    *left = left.checked_sub(size(value)).ok_or(Cause::TooManyCopies)?;
    Ok(value.clone())
}

fn size(value: &Value) -> usize {
    let own = match value {
        Value::String(text) => NODE_SIZE + text.len(),
        Value::Object(fields) => MAP_SIZE + fields.keys().map(String::len).sum::<usize>(),
        _ => NODE_SIZE,
    };
    own + children(value).map(size).sum::<usize>()
}

fn fault(error: &ScanError) -> Fault {
    let cause = match error.kind() {
        // The parser's own text would show the character.
        ErrorKind::UnexpectedCharacter { .. } => Cause::Yaml("unexpected character".to_owned()),
        ErrorKind::RecursionLimitExceeded => Cause::TooDeep,
        kind => Cause::Yaml(kind.to_string()),
    };
    cause.at(error.marker().line())
}
