//! kubectl's dialect of JSONPath, as Open Cluster Management's `feedbackRules` and `ignoreFields`
//! use it.
//!
//! A path is a list of steps, each of which maps a set of nodes to the next. No set holds a node
//! twice and filters don't nest, so the work is at most the path's size times the object's.

mod parse;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    ptr,
};

use pennant_manifest::path::token;
use serde_json::Value;

/// The longest path, in bytes.
const MAX_LENGTH: usize = 1024;
/// The most steps in a path. Each member of a union counts as one.
const MAX_STEPS: usize = 64;

/// Why a path was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the path is longer than {MAX_LENGTH} bytes")]
    TooLong,
    #[error("the path has more than {MAX_STEPS} steps")]
    TooManySteps,
    #[error("expected {expected} at character {position}")]
    Syntax {
        expected: &'static str,
        position: usize,
    },
}

/// A parsed path, such as `.status.conditions[?(@.type=="Available")].status`.
#[derive(Clone, Debug)]
pub struct JsonPath {
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    /// The children that any of the selectors picks.
    Children(Vec<Selector>),
    /// The node itself and everything below it.
    Descend,
}

#[derive(Clone, Debug)]
enum Selector {
    Key(Key),
    All,
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    /// With no comparison, tests that the operand exists.
    Filter(Operand, Option<(Comparison, Operand)>),
}

#[derive(Clone, Debug)]
enum Key {
    Field(String),
    Index(i64),
}

#[derive(Clone, Debug)]
enum Operand {
    Literal(Value),
    /// A path from `@` to at most one node.
    Relative(Vec<Key>),
}

#[derive(Clone, Copy, Debug)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl JsonPath {
    /// Parses a path. The surrounding `{}` and the leading `$` are optional.
    pub fn parse(text: &str) -> Result<JsonPath, Error> {
        parse::steps(text).map(|steps| JsonPath { steps })
    }

    /// The matches, each once. A step that does not fit the object matches nothing.
    pub fn select<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        self.steps
            .iter()
            .fold(vec![root], |nodes, step| step.apply(nodes))
    }

    /// The JSON Pointers of the matches, in the order of [`JsonPath::select`].
    pub fn locate(&self, root: &Value) -> Vec<String> {
        let matches = self.select(root);
        let mut pointers: Pointers = matches
            .iter()
            .map(|node| (ptr::from_ref(*node), String::new()))
            .collect();
        if !matches.is_empty() {
            fill_pointers(root, &mut String::new(), &mut pointers);
        }
        matches
            .into_iter()
            .filter_map(|node| pointers.remove(&ptr::from_ref(node)))
            .collect()
    }
}

/// Nodes are told apart by address, since equal values may sit in several places.
type Pointers = HashMap<*const Value, String>;

fn fill_pointers(node: &Value, here: &mut String, pointers: &mut Pointers) {
    if let Some(pointer) = pointers.get_mut(&ptr::from_ref(node)) {
        pointer.clone_from(here);
    }
    let fields = node.as_object().into_iter().flatten();
    let fields = fields.map(|(name, child)| (token(name), child));
    let items = node.as_array().into_iter().flatten().enumerate();
    for (step, child) in fields.chain(items.map(|(index, child)| (index.to_string(), child))) {
        let parent = here.len();
        here.push('/');
        here.push_str(&step);
        fill_pointers(child, here, pointers);
        here.truncate(parent);
    }
}

fn children(node: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    let fields = node.as_object().into_iter().flat_map(|map| map.values());
    fields.chain(node.as_array().into_iter().flatten())
}

impl Step {
    fn apply<'a>(&self, mut nodes: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut seen = HashSet::new();
        let mut is_new = |node: &Value| seen.insert(ptr::from_ref(node));
        match self {
            Step::Children(selectors) => nodes
                .into_iter()
                .flat_map(|node| selectors.iter().flat_map(|selector| selector.pick(node)))
                .filter(|node| is_new(node))
                .collect(),
            Step::Descend => {
                let mut found = Vec::new();
                nodes.reverse();
                while let Some(node) = nodes.pop() {
                    if is_new(node) {
                        found.push(node);
                        nodes.extend(children(node).rev());
                    }
                }
                found
            }
        }
    }
}

impl Selector {
    fn pick<'a>(&self, node: &'a Value) -> Vec<&'a Value> {
        let items = node.as_array().map(Vec::as_slice).unwrap_or_default();
        match self {
            Selector::Key(key) => key.get(node).into_iter().collect(),
            Selector::All => children(node).collect(),
            Selector::Slice { start, end, stride } => {
                let clamp = |index| offset(index, items.len()).unwrap_or(0);
                let range = items.iter().take(end.map_or(items.len(), clamp));
                let range = range.skip(start.map_or(0, clamp));
                range.step_by(*stride).collect()
            }
            Selector::Filter(left, test) => items
                .iter()
                .filter(|item| match (left.resolve(item), test) {
                    (None, _) => false,
                    (Some(_), None) => true,
                    (Some(left), Some((comparison, right))) => right
                        .resolve(item)
                        .is_some_and(|right| comparison.holds(left, right)),
                })
                .collect(),
        }
    }
}

/// A negative index counts from the end; one that reaches past the start has no offset.
fn offset(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).unwrap_or(usize::MAX);
    if index < 0 {
        length.checked_sub(distance)
    } else {
        Some(distance)
    }
}

impl Key {
    fn get<'a>(&self, node: &'a Value) -> Option<&'a Value> {
        match self {
            Key::Field(name) => node.get(name),
            Key::Index(index) => node.get(offset(*index, node.as_array()?.len())?),
        }
    }
}

impl Operand {
    fn resolve<'a>(&'a self, item: &'a Value) -> Option<&'a Value> {
        match self {
            Operand::Literal(value) => Some(value),
            Operand::Relative(keys) => keys.iter().try_fold(item, |node, key| key.get(node)),
        }
    }
}

impl Comparison {
    fn holds(self, left: &Value, right: &Value) -> bool {
        let order = match (left, right) {
            (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
            (Value::Number(left), Value::Number(right)) => match (left.as_i64(), right.as_i64()) {
                (Some(left), Some(right)) => Some(left.cmp(&right)),
                _ => left.as_f64().partial_cmp(&right.as_f64()),
            },
            _ => None,
        };
        let equal = || order.map_or_else(|| left == right, Ordering::is_eq);
        match self {
            Comparison::Equal => equal(),
            Comparison::NotEqual => !equal(),
            Comparison::Less => order.is_some_and(Ordering::is_lt),
            Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
            Comparison::Greater => order.is_some_and(Ordering::is_gt),
            Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
        }
    }
}
