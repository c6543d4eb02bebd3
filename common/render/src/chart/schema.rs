//! Takes the outside references out of a values schema. Helm would follow them, to a file on the
//! hub or to any address. The rest of the schema is still checked.

use std::collections::BTreeSet;

use pennant_api::text;
use pennant_manifest::files;
use serde_json::{Map, Value, json};

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
const DIALECTS: [&str; 6] = [
    "schema",
    "draft-04/schema",
    "draft-06/schema",
    "draft-07/schema",
    "draft/2019-09/schema",
    "draft/2020-12/schema",
];
/// The keys under these keywords are the user's names, and not keywords themselves.
const NAMED: [&str; 6] = [
    "properties",
    "patternProperties",
    "definitions",
    "$defs",
    "dependentSchemas",
    "dependencies",
];
/// At most this many local references in a row are followed to see whether they lead outside.
const MAX_HOPS: usize = 16;

pub struct LocalSchema {
    pub json: String,
    /// These references were taken out.
    outside: BTreeSet<String>,
}

impl LocalSchema {
    pub fn warning(&self, path: &str) -> Option<String> {
        let outside: Vec<String> = self.outside.iter().map(|it| text::clip(it, 200)).collect();
        (!outside.is_empty()).then(|| {
            format!(
                "{path} refers outside itself, so the values were not checked against {}",
                text::first_of(&outside)
            )
        })
    }
}

pub fn localize(bytes: &[u8]) -> Result<LocalSchema, &'static str> {
    let text = str::from_utf8(bytes)
        .map_err(|_| "is not UTF-8")?
        .trim_start_matches('\u{feff}');
    if !files::json_fits(text) {
        return Err("has too many maps and lists");
    }
    let mut schema: Value =
        serde_json::from_str(text).map_err(|_| "is not JSON, or nests more than 128 deep")?;
    let mut localizer = Localizer {
        id: schema["$id"]
            .as_str()
            .unwrap_or_default()
            .trim_end_matches('#')
            .to_owned(),
        outside: BTreeSet::new(),
        relaxed: BTreeSet::new(),
        local: BTreeSet::new(),
    };
    localizer.walk(&mut schema, "#", false);
    for _ in 0..MAX_HOPS {
        let known = localizer.relaxed.len();
        localizer.follow_local();
        if localizer.relaxed.len() == known {
            break;
        }
    }
    localizer.relax(&mut schema, "#", false);
    Ok(LocalSchema {
        json: schema.to_string(),
        outside: localizer.outside,
    })
}

struct Localizer {
    id: String,
    outside: BTreeSet<String>,
    /// These JSON Pointers lead to the schemas that now accept more than they did.
    relaxed: BTreeSet<String>,
    /// Each pair says where a local reference is and where it leads.
    local: BTreeSet<(String, String)>,
}

/// Returns the parts of a schema, each with its pointer and whether its keys are the user's names.
fn children<'a>(
    value: &'a mut Value,
    at: &str,
    is_named: bool,
) -> Vec<(&'a mut Value, String, bool)> {
    // No real reference is this long. The limit keeps a long key from being copied for each part
    // below it.
    let below = |name: &str| {
        text::clip(
            &format!("{at}/{}", pennant_manifest::path::token(name)),
            300,
        )
    };
    match value {
        Value::Object(map) => (map.iter_mut())
            .filter(|(_, it)| it.is_object() || it.is_array())
            .map(|(name, it)| (it, below(name), !is_named && NAMED.contains(&name.as_str())))
            .collect(),
        Value::Array(items) => (items.iter_mut().enumerate())
            .filter(|(_, it)| it.is_object() || it.is_array())
            .map(|(n, it)| (it, below(&n.to_string()), false))
            .collect(),
        _ => Vec::new(),
    }
}

impl Localizer {
    /// It treats every map as a schema, since a reference can lead into an example or a default.
    fn walk(&mut self, value: &mut Value, at: &str, is_named: bool) {
        if let Value::Object(map) = value {
            self.cut_references(map, at);
        }
        for (child, at, is_named) in children(value, at, is_named) {
            self.walk(child, &at, is_named);
        }
    }

    fn cut_references(&mut self, map: &mut Map<String, Value>, at: &str) {
        for name in REFERENCES {
            let Some(target) = map.get(name).and_then(Value::as_str).map(str::to_owned) else {
                continue;
            };
            let (document, fragment) = target.split_once('#').unwrap_or((&target, ""));
            if document.is_empty() || document == self.id {
                map.insert(name.to_owned(), format!("#{fragment}").into());
                self.local.insert((at.to_owned(), format!("#{fragment}")));
            } else {
                map.remove(name);
                self.relaxed.insert(at.to_owned());
                self.outside.insert(target);
            }
        }
        let is_known = |url: &str| {
            let path = ["http://json-schema.org/", "https://json-schema.org/"]
                .iter()
                .find_map(|site| url.strip_prefix(site));
            path.is_some_and(|path| DIALECTS.contains(&path.trim_end_matches('#')))
        };
        if let Some(dialect) = map
            .get("$schema")
            .and_then(Value::as_str)
            .filter(|url| !is_known(url))
        {
            self.outside.insert(dialect.to_owned());
            map.remove("$schema");
        }
    }

    fn is_relaxed(&self, at: &str) -> bool {
        let below = format!("{at}/");
        let next = self.relaxed.range(below.clone()..).next();
        self.relaxed.contains(at) || next.is_some_and(|it| it.starts_with(&below))
    }

    fn follow_local(&mut self) {
        let leading_out = self
            .local
            .iter()
            .filter(|(_, target)| self.is_relaxed(target));
        let found: Vec<String> = leading_out.map(|(at, _)| at.clone()).collect();
        self.relaxed.extend(found);
    }

    /// Under some keywords, a schema that accepts more makes the whole accept less.
    fn relax(&self, value: &mut Value, at: &str, is_named: bool) {
        if !self.is_relaxed(at) {
            return;
        }
        for (child, at, is_named) in children(value, at, is_named) {
            self.relax(child, &at, is_named);
        }
        let Some(map) = value.as_object_mut().filter(|_| !is_named) else {
            return;
        };
        let is_relaxed = |keyword: &str| self.is_relaxed(&format!("{at}/{keyword}"));
        let applies_relaxed = self.relaxed.contains(at)
            || ["allOf", "anyOf", "oneOf", "then", "else"]
                .into_iter()
                .any(is_relaxed);
        map.retain(|keyword, _| match keyword.as_str() {
            "not" => !is_relaxed("not"),
            "if" | "then" | "else" => !is_relaxed("if"),
            "maxContains" => !is_relaxed("contains"),
            "unevaluatedProperties" | "unevaluatedItems" => !applies_relaxed,
            _ => true,
        });
        if is_relaxed("oneOf")
            && let Some(choices) = map.remove("oneOf")
            && let Value::Array(all) = map.entry("allOf").or_insert(json!([]))
        {
            all.push(json!({"anyOf": choices}));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local(schema: &Value) -> (Value, Option<String>) {
        let result = localize(schema.to_string().as_bytes()).unwrap();
        (
            serde_json::from_str(&result.json).unwrap(),
            result.warning("s"),
        )
    }

    #[test]
    fn a_self_contained_schema_stays_as_it_is() {
        let schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "not": {"$ref": "#/a"}, "properties": {"$ref": {"type": "string"}}});
        assert_eq!(local(&schema), (schema, None));
        let own = |target| json!({"$id": "https://example.com/s", "$ref": target});
        assert_eq!(local(&own("https://example.com/s#/a")), (own("#/a"), None));
    }

    #[test]
    fn only_what_depends_on_an_outside_reference_goes() {
        let (outside, text) = (
            json!({"$ref": "https://example.com/k8s.json"}),
            json!({"type": "string"}),
        );
        let (schema, warning) = local(&json!({
            "$defs": {"far": outside},
            "required": ["a"],
            "properties": {
                "a": text,
                "not": outside,
                "b": {"oneOf": [outside, text]},
                "c": {"not": {"$ref": "#/$defs/far"}, "if": outside, "then": text, "minimum": 1},
            },
        }));
        let properties = json!({"a": text, "not": {}, "b": {"allOf": [{"anyOf": [{}, text]}]}, "c": {"minimum": 1}});
        assert_eq!(
            schema,
            json!({"$defs": {"far": {}}, "required": ["a"], "properties": properties})
        );
        assert!(
            warning
                .unwrap()
                .ends_with("not checked against https://example.com/k8s.json")
        );
    }

    #[test]
    fn a_schema_of_tiny_maps_is_refused_unparsed() {
        let text = format!("[{}0]", "{},".repeat(200_000));
        assert_eq!(
            localize(text.as_bytes()).err(),
            Some("has too many maps and lists")
        );
    }
}
