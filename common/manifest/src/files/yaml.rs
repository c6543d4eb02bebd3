//! Builds JSON values from a YAML parser's events.
//!
//! Serde's view of YAML would lose what is needed here: kubectl's scalar types, the line of each
//! object, and errors that are sure to quote nothing.

use std::{borrow::Cow, collections::HashMap};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Marker, Options, Parser, ScalarStyle, ScanError, StrInput,
};

use super::{
    Limits, LineError, Lines, MAP_SIZE, MAX_DEPTH, NODE_SIZE, ParseCause, Visit, children, depth,
    lenient, scalar,
};

/// Each rewrite makes the parser read its document again. This limits the bytes that are read again
/// in all.
const REREAD_BYTES: usize = 256 << 20;

/// This records where the first unvisited document starts, and what is left of the limits there.
#[derive(Clone, Copy)]
struct Progress {
    offset: usize,
    lines_before: usize,
    left: Limits,
}

pub(super) fn read(
    mut text: Cow<'_, str>,
    limits: Limits,
    visit: Visit<'_>,
) -> Result<(), LineError> {
    let mut progress = Progress {
        offset: 0,
        lines_before: 0,
        left: limits,
    };
    let mut reread = 0;
    loop {
        let start = progress.offset;
        let mut reader = Reader::new(text.get(start..).unwrap_or_default(), limits, progress);
        let Err(error) = reader.documents(&mut progress, visit) else {
            return Ok(());
        };
        let rewrite = reader.rewrite.take();
        drop(reader);
        let Some((range, replacement)) = rewrite.filter(|_| reread <= REREAD_BYTES) else {
            return Err(error);
        };
        // Moving the rest of the text is about a hundred times as fast as parsing.
        reread += range.end + text.len() / 100;
        let document = progress.offset;
        text.to_mut()
            .replace_range(document + range.start..document + range.end, &replacement);
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    limits: Limits,
    left: Limits,
    /// The reader's text starts at this place in the whole input.
    start: Progress,
    /// These are the line and the offset of the latest event.
    line: usize,
    offset: usize,
    /// The latest document starts at this offset in the reader's text.
    document: usize,
    /// This rewrite would avoid the latest error. Its range counts from `document`.
    rewrite: Option<lenient::Rewrite>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, limits: Limits, start: Progress) -> Self {
        let mut options = Options::default();
        options.set_emit_comments(false);
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            anchors: HashMap::new(),
            limits,
            left: start.left,
            start,
            line: start.lines_before + 1,
            offset: 0,
            document: 0,
            rewrite: None,
            text,
        }
    }

    fn documents(&mut self, progress: &mut Progress, visit: Visit<'_>) -> Result<(), LineError> {
        let mut tree = None;
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(()),
                Event::DocumentEnd { .. } => {
                    self.anchors.clear();
                    self.left.document = self.limits.document;
                    self.document = self.offset;
                    *progress = Progress {
                        offset: self.start.offset + self.offset,
                        lines_before: self.line.saturating_sub(1),
                        left: self.left,
                    };
                    tree.take()
                        .map_or(Ok(()), |(value, lines)| visit(value, lines))?;
                }
                event if event.is_node() => tree = Some(self.node(event, 0)?),
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>, LineError> {
        let next = self.parser.next().ok_or_else(|| self.unexpected())?;
        let (start, text) = (
            self.document,
            self.text.get(self.document..).unwrap_or_default(),
        );
        let within = |marker: &Marker| marker.byte_offset()?.checked_sub(start);
        let (event, span) = next.map_err(|error| {
            self.rewrite =
                within(error.marker()).and_then(|at| lenient::after_error(error.kind(), text, at));
            cause(&error).at(self.start.lines_before + error.marker().line())
        })?;
        self.line = self.start.lines_before + span.start.line();
        self.offset = span.start.byte_offset().unwrap_or_default();
        if let Some((value, ScalarStyle::Plain { .. })) = event.scalar()
            && let Some((from, to)) = within(&span.start).zip(within(&span.end))
            && let Some(rewrite) = lenient::after_scalar(value, text, from..to)
        {
            self.rewrite = Some(rewrite);
            return Err(
                ParseCause::Yaml("put a value that ends in a colon in quotes".to_owned())
                    .at(self.line),
            );
        }
        Ok(event)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), LineError> {
        let (
            Limits {
                document, total, ..
            },
            limits,
        ) = (&mut self.left, self.limits);
        for (left, limit) in [(document, limits.document), (total, limits.total)] {
            *left =
                (left.checked_sub(bytes)).ok_or(ParseCause::TooManyNodes(limit).at(self.line))?;
        }
        Ok(())
    }

    /// Charges for a copy to or from `anchors`.
    fn charge_copy(&mut self, bytes: usize) -> Result<(), LineError> {
        self.left.copied = (self.left.copied.checked_sub(bytes))
            .ok_or(ParseCause::TooManyCopies(self.limits.copied).at(self.line))?;
        self.charge(bytes)
    }

    fn unexpected(&self) -> LineError {
        ParseCause::Yaml("expected a value".to_owned()).at(self.line)
    }

    /// Reads the node that `event` starts, inside `level` maps and lists.
    fn node(&mut self, event: Event, level: usize) -> Result<(Value, Lines), LineError> {
        let start = self.line;
        let anchor = event.anchor_id();
        self.charge(match &event {
            Event::MappingStart { .. } => MAP_SIZE,
            Event::Scalar { value, .. } => NODE_SIZE + value.len(),
            _ => NODE_SIZE,
        })?;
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
            _ if level >= MAX_DEPTH => return Err(ParseCause::TooDeep.at(start)),
            Event::SequenceStart { .. } => self.sequence(level + 1)?,
            Event::MappingStart { .. } => self.mapping(level + 1)?,
            _ => return Err(self.unexpected()),
        };
        if let Some(anchor) = anchor {
            self.charge_copy(size(&value))?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok((value, Lines { start, items }))
    }

    fn alias(&mut self, anchor: usize, level: usize) -> Result<Value, LineError> {
        let bytes = match self.anchors.get(&anchor) {
            None => Err(ParseCause::Shape("an alias is inside its own anchor")),
            Some(value) if level + depth(value) > MAX_DEPTH => Err(ParseCause::TooDeep),
            Some(value) => Ok(size(value)),
        };
        self.charge_copy(bytes.map_err(|cause| cause.at(self.line))?)?;
        Ok(self.anchors.get(&anchor).cloned().unwrap_or_default())
    }

    fn sequence(&mut self, level: usize) -> Result<(Value, Vec<Lines>), LineError> {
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
    fn mapping(&mut self, level: usize) -> Result<(Value, Vec<Lines>), LineError> {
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
                    return Err(ParseCause::Shape("a second `kind`; is a `---` missing?").at(line));
                }
                "kind" => has_kind = true,
                _ => {}
            }
            fields.insert(key, value);
        }
    }
}

/// Applies a `<<`. Of several maps, the first takes precedence.
fn merge(fields: &mut Map<String, Value>, source: Value) -> Result<(), ParseCause> {
    let sources = match source {
        Value::Array(sources) => sources,
        single => vec![single],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(ParseCause::Shape("`<<` needs a map or a list of maps"));
        };
        fields.extend(source);
    }
    Ok(())
}

fn size(value: &Value) -> usize {
    let own = match value {
        Value::String(text) => NODE_SIZE + text.len(),
        Value::Object(fields) => MAP_SIZE + fields.keys().map(String::len).sum::<usize>(),
        _ => NODE_SIZE,
    };
    own + children(value).map(size).sum::<usize>()
}

fn cause(error: &ScanError) -> ParseCause {
    match error.kind() {
        // The parser's own text would show the character.
        ErrorKind::UnexpectedCharacter { .. } => {
            ParseCause::Yaml("unexpected character".to_owned())
        }
        ErrorKind::RecursionLimitExceeded => ParseCause::TooDeep,
        kind => ParseCause::Yaml(kind.to_string()),
    }
}
