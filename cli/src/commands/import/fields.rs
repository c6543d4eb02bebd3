//! Reads input objects field by field. Dropping a [`Field`] reports whatever was not read.

use std::rc::Rc;

use serde_json::Value;

use super::report::{ImportReport, Level, Remark};

/// Where a field is, for remarks about it.
#[derive(Clone)]
pub struct Location<'r> {
    pub report: &'r ImportReport,
    object: Rc<str>,
    path: String,
}

impl<'r> Location<'r> {
    pub fn new(report: &'r ImportReport, object: &str) -> Self {
        Self {
            report,
            object: object.into(),
            path: String::new(),
        }
    }

    pub fn remark(&self, level: Level, text: impl Into<String>) {
        self.report.add(Remark {
            level,
            object: self.object.to_string(),
            field: self.path.trim_start_matches('.').to_owned(),
            text: text.into(),
        });
    }

    pub fn note(&self, text: impl Into<String>) {
        self.remark(Level::Note, text);
    }

    pub fn lost(&self, text: impl Into<String>) {
        self.remark(Level::Lost, text);
    }

    pub fn fault(&self, text: impl Into<String>) {
        self.remark(Level::Fault, text);
    }

    pub fn field_of(self, value: Value) -> Field<'r> {
        Field {
            location: self,
            value,
        }
    }

    pub fn at(&self, key: &str) -> Self {
        self.then(&format!(".{key}"))
    }

    pub fn item(&self, index: usize) -> Self {
        self.then(&format!("[{index}]"))
    }

    fn then(&self, step: &str) -> Self {
        Self {
            report: self.report,
            object: self.object.clone(),
            path: format!("{}{step}", self.path),
        }
    }
}

/// A part of an input object. An absent one holds null.
pub struct Field<'r> {
    pub location: Location<'r>,
    value: Value,
}

impl<'r> Field<'r> {
    pub fn peek(&self) -> &Value {
        &self.value
    }

    pub fn take(&mut self, key: &str) -> Field<'r> {
        self.check(Value::is_object, "a map");
        let value = self.value.as_object_mut().and_then(|map| map.remove(key));
        self.location.at(key).field_of(value.unwrap_or_default())
    }

    /// Takes the whole value, so that no part of it is reported as unknown.
    pub fn into_value(mut self) -> Value {
        self.value.take()
    }

    /// Returns the value if it is present and `fits`. A value that does not fit is a fault.
    pub fn typed(mut self, fits: impl Fn(&Value) -> bool, what: &str) -> Option<Value> {
        self.check(fits, what);
        Some(self.into_value()).filter(|value| !value.is_null())
    }

    pub fn text(self) -> Option<String> {
        let value = self.typed(Value::is_string, "a string")?;
        value.as_str().map(str::to_owned)
    }

    /// Like [`Self::text`], but an absent or empty value is a fault.
    pub fn name(self) -> String {
        if self.value.is_null() || self.value == "" {
            self.location.fault("is missing");
        }
        self.text().unwrap_or_default()
    }

    pub fn number(self) -> Option<u64> {
        self.typed(Value::is_u64, "a whole number")?.as_u64()
    }

    pub fn items(self) -> Vec<Field<'r>> {
        let location = self.location.clone();
        let Some(Value::Array(items)) = self.typed(Value::is_array, "a list") else {
            return Vec::new();
        };
        let item = |(n, value)| location.item(n).field_of(value);
        items.into_iter().enumerate().map(item).collect()
    }

    pub fn entries(self) -> Vec<(String, Field<'r>)> {
        let location = self.location.clone();
        let Some(Value::Object(map)) = self.typed(Value::is_object, "a map") else {
            return Vec::new();
        };
        let entry = |(key, value): (String, Value)| {
            let field = location.then(&format!("[{key}]")).field_of(value);
            (key, field)
        };
        map.into_iter().map(entry).collect()
    }

    /// Drops the field with a remark, unless it is blank, like the `{}` of an empty Go struct.
    pub fn discard(mut self, level: Level, why: impl Into<String>) {
        if !is_blank(&self.value.take()) {
            self.location.remark(level, why);
        }
    }

    fn check(&mut self, fits: impl Fn(&Value) -> bool, what: &str) {
        if !self.value.is_null() && !fits(&self.value) {
            self.location.fault(format!("must be {what}"));
            self.value = Value::Null;
        }
    }
}

impl Drop for Field<'_> {
    fn drop(&mut self) {
        const UNKNOWN: &str = "is not a field that Pennant knows";
        match &self.value {
            Value::Null => {}
            Value::Object(map) => (map.iter().filter(|(_, value)| !value.is_null()))
                .for_each(|(key, _)| self.location.at(key).lost(UNKNOWN)),
            _ => self.location.lost(UNKNOWN),
        }
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_blank),
        _ => false,
    }
}
