//! A cost limit for an interpreter that has none.
//!
//! Each leaf of the syntax tree is wrapped in a call that charges for the size of its value and
//! passes it on. Operators do work in proportion to their operands, so that bounds time and
//! memory alike, whether loops are nested or a string is doubled again and again.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use cel::{
    Context, ExecutionError, FunctionContext, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr},
        types::{CelBytes, CelList, CelMap, CelOptional, CelString},
        value::{CowVal, Val},
    },
};

use super::{Error, MAX_DEPTH, MAX_LOOPS};

/// What one evaluation may spend, in bytes read.
const BUDGET: usize = 32 << 20;
/// The charge for any leaf, which allows some 130,000 of them.
const LEAF_COST: usize = 256;
/// The size of a value apart from its text.
const NODE_SIZE: usize = 32;
/// A backstop for what size does not predict, such as compiling a regular expression.
const DEADLINE: Duration = Duration::from_secs(2);

/// The names of the charging functions. No expression can spell them.
const LINEAR: &str = "@linear";
const QUADRATIC: &str = "@quadratic";

/// These functions cost the product of their operands' sizes, so each size is charged squared.
const MULTIPLYING: [&str; 5] = ["indexOf", "join", "lastIndexOf", "matches", "replace"];

/// Adds the charges to a parsed expression, and refuses one that nests too deeply.
pub(super) fn instrument(tree: &mut IdedExpr) -> Result<(), Error> {
    visit(tree, 0, &[])
}

/// `bound` holds the variables of the enclosing comprehensions.
fn visit(node: &mut IdedExpr, depth: u16, bound: &[&str]) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep);
    }
    if is_leaf(&node.expr, bound) {
        wrap(node, LINEAR);
        return Ok(());
    }
    let descend = |child: &mut IdedExpr| visit(child, depth + 1, bound);
    match &mut node.expr {
        Expr::Select(select) => descend(&mut select.operand),
        Expr::List(list) => list.elements.iter_mut().try_for_each(descend),
        Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| {
            let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                return Err(Error::Library);
            };
            descend(&mut entry.key).and_then(|()| descend(&mut entry.value))
        }),
        Expr::Call(call) => {
            let multiplies = MULTIPLYING.contains(&call.func_name.as_str());
            let target = call.target.as_deref_mut();
            for operand in target.into_iter().chain(&mut call.args) {
                // The wrapping call adds a level of nesting.
                visit(operand, depth + 1 + u16::from(multiplies), bound)?;
                if multiplies {
                    wrap(operand, QUADRATIC);
                }
            }
            Ok(())
        }
        Expr::Comprehension(each) => {
            if bound.len() >= MAX_LOOPS {
                return Err(Error::TooDeep);
            }
            descend(&mut each.iter_range)?;
            // `all` and `exists` carry on after an error in their body, but not after one here.
            if !matches!(each.loop_cond.expr, Expr::Literal(_)) {
                wrap(&mut each.loop_cond, LINEAR);
            }
            let bound = [bound, &[each.iter_var.as_str()]].concat();
            visit(&mut each.loop_step, depth + 1, &bound)?;
            visit(&mut each.result, depth + 1, &bound)
        }
        Expr::Struct(_) => Err(Error::Syntax("message literals are not supported".into())),
        Expr::Unspecified => Err(Error::Library),
        // Types, namespaces and accumulators stay unwrapped: the crate recognises their shape.
        Expr::Ident(_) | Expr::Literal(_) => Ok(()),
    }
}

/// `object.a.b` is one leaf, so that reading a field does not cost the whole object.
fn is_leaf(mut expr: &Expr, bound: &[&str]) -> bool {
    match expr {
        Expr::Literal(_) => return true,
        Expr::List(list) => return list.elements.is_empty(),
        Expr::Map(map) => return map.entries.is_empty(),
        _ => {}
    }
    while let Expr::Select(select) = expr {
        expr = &select.operand.expr;
    }
    let Expr::Ident(name) = expr else {
        return false;
    };
    let name = name.trim_start_matches('.');
    matches!(name, "object" | "result") || bound.contains(&name)
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let inner = mem::take(node);
    node.expr = Expr::Call(CallExpr {
        func_name: function.to_owned(),
        target: None,
        args: vec![inner],
    });
}

/// The crate's form for functions that take their arguments without copying them.
type Function = Box<
    dyn for<'a, 'b> Fn(&mut FunctionContext<'a, 'b>) -> Result<CowVal<'a, 'b>, ExecutionError>
        + Send
        + Sync,
>;

/// The remaining budget of one evaluation.
pub(super) struct Meter {
    left: AtomicUsize,
    started: Instant,
}

impl Meter {
    /// Defines the functions that an instrumented expression calls.
    pub(super) fn install(context: &mut Context) -> Result<Arc<Meter>, Error> {
        let meter = Arc::new(Meter {
            left: AtomicUsize::new(BUDGET),
            started: Instant::now(),
        });
        for (name, power) in [(LINEAR, 1), (QUADRATIC, 2)] {
            let meter = Arc::clone(&meter);
            let function: Function = Box::new(move |call| {
                call.args
                    .pop()
                    .filter(|value| meter.charge(value.as_ref(), power))
                    .ok_or_else(|| ExecutionError::function_error(name, "over budget"))
            });
            context
                .add_function(name, function)
                .map_err(|_| Error::Library)?;
        }
        Ok(meter)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.left.load(Ordering::Relaxed) == 0
    }

    fn charge(&self, value: &dyn Val, power: u32) -> bool {
        let left = match self.left.load(Ordering::Relaxed) {
            left if left == 0 || self.started.elapsed() > DEADLINE => 0,
            left => left.saturating_sub(size(value).saturating_pow(power).max(LEAF_COST)),
        };
        self.left.store(left, Ordering::Relaxed);
        left > 0
    }
}

fn size(value: &dyn Val) -> usize {
    let content = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| size(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries = map.inner().iter();
        entries
            .map(|(key, field)| size(key.inner()) + size(field.as_ref()))
            .sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, size)
    } else {
        0
    };
    NODE_SIZE + content
}
