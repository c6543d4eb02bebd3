//! CEL expressions over a live object, as in Open Cluster Management's `conditionRules`.
//!
//! The `cel` crate limits neither cost nor stack. So length and nesting are bounded when an
//! expression is compiled, and [`meter`] bounds the work each time it runs.

mod meter;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    thread,
};

use cel::{Context, Env, ExecutionError, IdedExpr, Value as Cel, objects::Key};
use meter::Meter;
use pennant_runtime::panic;
use serde_json::Value;

/// The longest expression, in bytes.
const MAX_LENGTH: usize = 4096;
/// The most levels of operators, calls and brackets. It keeps evaluation within a 2 MiB stack.
const MAX_DEPTH: u16 = 32;
/// The most comprehensions inside one another.
const MAX_LOOPS: usize = 3;
/// The most characters kept of a message, and of an error's detail.
const MAX_MESSAGE: usize = 1024;
const MAX_DETAIL: usize = 120;
/// The generated parser takes far more stack for each level than the interpreter does.
const PARSER_STACK: usize = 32 << 20;

/// The standard library, with the string functions that Kubernetes adds to it.
static ENV: LazyLock<Option<Arc<Env>>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).ok()?;
    Some(Arc::new(env))
});

/// Why an expression was refused or gave no answer. Never holds anything read from the object.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the expression is longer than {MAX_LENGTH} bytes")]
    TooLong,
    #[error("the expression nests more than {MAX_DEPTH} levels or {MAX_LOOPS} comprehensions")]
    TooDeep,
    #[error("invalid expression: {0}")]
    Syntax(String),
    #[error("the expression is too costly for this object")]
    TooCostly,
    #[error("{0}")]
    Evaluation(String),
    #[error("the expression must yield a {0}")]
    WrongType(&'static str),
    #[error("the CEL library could not handle the expression")]
    Library,
}

/// A compiled expression, which sees the live object as `object`.
#[derive(Debug)]
pub struct Expression {
    source: String,
    tree: IdedExpr,
}

impl Expression {
    /// Checks syntax and limits. Unknown names and wrong types show only on evaluation.
    pub fn compile(source: &str) -> Result<Expression, Error> {
        if source.len() > MAX_LENGTH {
            return Err(Error::TooLong);
        }
        let tree = thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(PARSER_STACK);
            parser
                .spawn_scoped(scope, || panic::catch(|| parse(source)))
                .ok()?
                .join()
                .ok()?
                .ok()
        })
        .ok_or(Error::Library)??;
        let source = source.to_owned();
        Ok(Expression { source, tree })
    }

    /// Evaluates a condition. In CEL, reading a field that the object lacks is an error.
    pub fn test(&self, object: &Value) -> Result<bool, Error> {
        match self.evaluate(object, None)? {
            Cel::Bool(answer) => Ok(answer),
            _ => Err(Error::WrongType("boolean")),
        }
    }

    /// Evaluates a `messageExpression`, which also sees its condition's outcome as `result`.
    pub fn message(&self, object: &Value, result: bool) -> Result<String, Error> {
        match self.evaluate(object, Some(result))? {
            Cel::String(text) => Ok(text.chars().take(MAX_MESSAGE).collect()),
            _ => Err(Error::WrongType("string")),
        }
    }

    fn evaluate(&self, object: &Value, result: Option<bool>) -> Result<Cel, Error> {
        let mut context = Context::with_env(ENV.clone().ok_or(Error::Library)?);
        context.add_variable_from_value("object", to_cel(object));
        if let Some(result) = result {
            context.add_variable_from_value("result", result);
        }
        context
            .add_function("hasConditions", has_conditions)
            .map_err(|_| Error::Library)?;
        let meter = Meter::install(&mut context)?;
        let outcome = panic::catch(|| context.resolve(&self.tree));
        // `||` and `exists` swallow errors, the meter's among them.
        if meter.is_spent() {
            return Err(Error::TooCostly);
        }
        outcome
            .map_err(|_| Error::Library)?
            .map_err(|error| Error::Evaluation(one_line(&self.describe(&error))))
    }

    /// Replaces the crate's error messages, which print operands that may come from a Secret.
    fn describe(&self, error: &ExecutionError) -> String {
        match error {
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                format!("no such key: {key}")
            }
            ExecutionError::NoSuchKey(_) => "no such key".to_owned(),
            ExecutionError::UndeclaredReference(name) => format!("unknown name: {name}"),
            ExecutionError::NoSuchOverload(types) => types.to_string(),
            ExecutionError::FunctionError { function, .. } => format!("{function}() failed"),
            ExecutionError::InvalidArgumentCount { .. } => "wrong number of arguments".to_owned(),
            ExecutionError::IndexOutOfBounds(_) => "index out of bounds".to_owned(),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                "division by zero".to_owned()
            }
            ExecutionError::Overflow(..) => "arithmetic overflow".to_owned(),
            ExecutionError::DuplicateKey(_) => "a map repeats a key".to_owned(),
            _ => "an operand has the wrong type".to_owned(),
        }
    }
}

fn parse(source: &str) -> Result<IdedExpr, Error> {
    let parser = ENV.as_ref().ok_or(Error::Library)?.parser();
    let parser = parser
        .enable_optional_syntax(true)
        .max_recursion_depth(MAX_DEPTH)
        .error_recovery_limit(4);
    let mut tree = parser.parse(source).map_err(|failure| {
        // Errors without a position only say that the parser gave up.
        let placed = failure.errors.iter().find(|error| error.pos.0 > 0);
        match placed.or(failure.errors.first()) {
            // The crate gives this error no type, and its text is a debug dump.
            Some(error) if error.msg.contains("Recursion limit") => Error::TooDeep,
            Some(error) => {
                let (line, column) = error.pos;
                Error::Syntax(one_line(&format!("{line}:{column}: {}", error.msg)))
            }
            None => Error::Library,
        }
    })?;
    meter::instrument(&mut tree)?;
    Ok(tree)
}

fn one_line(text: &str) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    text.chars().map(printable).take(MAX_DETAIL).collect()
}

/// Serde would make every positive integer a `uint`, which does not add to an `int` literal.
fn to_cel(value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => Cel::Int(integer),
            None => number.as_f64().map_or(Cel::Null, Cel::Float),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Cel::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), to_cel(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

/// Open Cluster Management's test for a status with at least one condition.
fn has_conditions(status: Cel) -> bool {
    let Cel::Map(status) = status else {
        return false;
    };
    let conditions = status.map.get(&Key::from("conditions"));
    matches!(conditions, Some(Cel::List(list)) if !list.is_empty())
}
