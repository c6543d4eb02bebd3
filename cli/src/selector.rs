//! Parses label selectors in the syntax of kubectl's `--selector`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

const USAGE: &str = "expected terms such as env=prod, env!=dev, 'zone in (a,b)', 'zone notin (c)', gpu or !gpu, joined by commas";

pub fn parse(text: &str) -> Result<LabelSelector, &'static str> {
    // An unset shell variable must not select the whole fleet.
    if text.trim().is_empty() {
        return Err("it is empty; for every cluster, pass --all-clusters");
    }
    let mut selector = LabelSelector::default();
    let mut open = false;
    let terms = text.split(|c: char| {
        open = if "()".contains(c) { c == '(' } else { open };
        c == ',' && !open
    });
    for term in terms.map(str::trim) {
        let (key, operator, values) = read(term).ok_or(USAGE)?;
        let is_word = |text: &str, more: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c) || more.contains(c))
        };
        if key.is_empty() || !is_word(key, "/") || !values.iter().all(|value| is_word(value, "")) {
            return Err(USAGE);
        }
        let taken = selector
            .match_labels
            .as_ref()
            .is_some_and(|all| all.contains_key(key));
        match (operator, values.as_slice()) {
            ("In", [value]) if !taken => drop(
                selector
                    .match_labels
                    .get_or_insert_default()
                    .insert(key.to_owned(), (*value).to_owned()),
            ),
            _ => {
                selector
                    .match_expressions
                    .get_or_insert_default()
                    .push(LabelSelectorRequirement {
                        key: key.to_owned(),
                        operator: operator.to_owned(),
                        values: (!values.is_empty())
                            .then(|| values.into_iter().map(str::to_owned).collect()),
                    })
            }
        }
    }
    Ok(selector)
}

fn read(term: &str) -> Option<(&str, &'static str, Vec<&str>)> {
    if let Some((head, list)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let (key, word) = head.trim_end().rsplit_once(' ')?;
        let operator = [("in", "In"), ("notin", "NotIn")]
            .into_iter()
            .find(|(name, _)| *name == word)?
            .1;
        return (!list.trim().is_empty()).then(|| {
            (
                key.trim(),
                operator,
                list.split(',').map(str::trim).collect(),
            )
        });
    }
    for (sign, operator) in [("!=", "NotIn"), ("==", "In"), ("=", "In")] {
        if let Some((key, value)) = term.split_once(sign) {
            return Some((key.trim(), operator, vec![value.trim()]));
        }
    }
    Some(
        term.strip_prefix('!')
            .map_or((term, "Exists", Vec::new()), |key| {
                (key.trim(), "DoesNotExist", Vec::new())
            }),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_is_read_and_nothing_else() {
        let read = parse("env = prod, a.io/zone in (a, b),tier!=web,!old,gpu,env==dev").unwrap();
        let terms = json!([
            {"key": "a.io/zone", "operator": "In", "values": ["a", "b"]},
            {"key": "tier", "operator": "NotIn", "values": ["web"]},
            {"key": "old", "operator": "DoesNotExist"},
            {"key": "gpu", "operator": "Exists"},
            {"key": "env", "operator": "In", "values": ["dev"]},
        ]);
        assert_eq!(
            json!(read),
            json!({"matchLabels": {"env": "prod"}, "matchExpressions": terms})
        );
        for bad in [
            "",
            " ",
            "a=b,",
            "=b",
            "a notin ()",
            "a in (b",
            "a is (b)",
            "a b",
            "env:prod",
            "a>1",
        ] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
