//! These functions serve the serde and schemars attributes of the CRD types.

use schemars::{Schema, SchemaGenerator, json_schema};

pub fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn nullable_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "nullable": true, "items": any_object(generator)})
}

pub fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn unobserved() -> i64 {
    -1
}
