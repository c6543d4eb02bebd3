//! Gives YAML scalars the types that kubectl gives them. They are mostly those of YAML 1.1, with
//! Go's integers.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::ParseCause;

/// Reads a scalar that has neither quotes nor a tag. Dates and `1:30` stay strings.
pub(super) fn plain(text: &str) -> Result<Value, ParseCause> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => {
            return Err(ParseCause::Shape("JSON has no infinity or NaN; use quotes"));
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

/// Reads a scalar by its standard tag, given without the `!!`. Other tags yield strings.
pub(super) fn tagged(tag: &str, text: &str) -> Result<Value, ParseCause> {
    let mismatch = ParseCause::Shape("a value does not fit its tag");
    let fits = match tag {
        "null" => Value::is_null,
        "bool" => Value::is_boolean,
        "int" => Value::is_i64,
        "float" => Value::is_number,
        "binary" => {
            let packed: String = text.split_whitespace().collect();
            let bytes = STANDARD.decode(packed).ok();
            let decoded = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            return decoded.map(Value::String).ok_or(ParseCause::Shape(
                "a !!binary value must be base64 of UTF-8 text",
            ));
        }
        _ => return Ok(text.into()),
    };
    Some(plain(text)?).filter(fits).ok_or(mismatch)
}

/// JSON's keys are strings, so `9000` and `on` become `"9000"` and `"true"`.
pub(super) fn key(value: Value) -> Result<String, ParseCause> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::Null => Err(ParseCause::Shape("a key is empty or null")),
        Value::Array(_) | Value::Object(_) => Err(ParseCause::Shape(
            "a key is a map or a list; is this a template that was not rendered?",
        )),
    }
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        || text.starts_with("._")
    {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = [(16, "0x"), (2, "0b"), (8, "0o"), (8, "0")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .unwrap_or((10, unsigned));
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        0_i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

fn float(text: &str) -> Option<Value> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())?;
    Some(simplest(number))
}

/// kubectl sends `2.0` without its point, so that it suits an integer field.
pub(super) fn simplest(number: f64) -> Value {
    let whole = number.to_string().parse::<i64>();
    whole.map_or(number.into(), Value::from)
}
