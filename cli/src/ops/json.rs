//! Reads JSON that has no type.

use serde_json::Value;

/// Yields nothing for a value that is not a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
