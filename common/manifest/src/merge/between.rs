//! Computes the strategic merge patch that turns one object into another.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{
    DELETE_FROM, Location, PATCH, SET_ORDER,
    schema::{self, Strategy},
};

type Fields = Map<String, Value>;

/// The patch names only what differs, so that it still fits when the rest of the object changes.
/// Some changes have no such patch, so check the result.
pub fn between(group: &str, kind: &str, before: &Fields, after: &Fields) -> Fields {
    map(
        before,
        after,
        &Location::Root(kind),
        schema::is_built_in(group),
    )
}

fn map(before: &Fields, after: &Fields, path: &Location, built_in: bool) -> Fields {
    let gone = before.keys().filter(|name| !after.contains_key(*name));
    let mut patch: Fields = gone.map(|name| (name.clone(), Value::Null)).collect();
    for (name, new) in after
        .iter()
        .filter(|(name, new)| before.get(*name) != Some(new))
    {
        let field = Location::Field(path, name);
        let strategy = if built_in {
            schema::strategy(&field)
        } else {
            Strategy::Plain
        };
        let change = match (before.get(name), new, strategy) {
            (Some(Value::Object(old)), Value::Object(new), Strategy::Plain) => {
                map(old, new, &field, built_in).into()
            }
            (Some(Value::Array(old)), Value::Array(new), Strategy::Set) => {
                let gone: Vec<&Value> = old.iter().filter(|item| !new.contains(item)).collect();
                patch.extend(
                    (!gone.is_empty()).then(|| (format!("{DELETE_FROM}{name}"), json!(gone))),
                );
                new.iter()
                    .filter(|item| !old.contains(item))
                    .cloned()
                    .collect()
            }
            (Some(Value::Array(old)), Value::Array(new), Strategy::Keyed(key)) => {
                let (items, order) = keyed(old, new, key, &field);
                patch.extend(order.map(|order| (format!("{SET_ORDER}{name}"), order)));
                items.into()
            }
            _ => new.clone(),
        };
        patch.insert(name.clone(), change);
    }
    patch
}

/// Returns the items for the patch, and its `$setElementOrder` if it needs one.
fn keyed(old: &[Value], new: &[Value], key: &str, path: &Location) -> (Vec<Value>, Option<Value>) {
    fn by_key<'a>(list: &'a [Value], key: &str) -> HashMap<&'a Value, &'a Value> {
        list.iter().map(|item| (&item[key], item)).collect()
    }
    let (before, after) = (by_key(old, key), by_key(new, key));
    if before.len() < old.len() || after.len() < new.len() {
        // Some items share a key, as port 53 does for TCP and UDP, so the list is replaced.
        return (
            new.iter()
                .cloned()
                .chain([json!({PATCH: "replace"})])
                .collect(),
            None,
        );
    }
    let changed =
        new.iter()
            .enumerate()
            .filter_map(|(n, item)| match (before.get(&item[key]), item) {
                (Some(was), _) if *was == item => None,
                (Some(Value::Object(was)), Value::Object(now)) => {
                    let mut change = map(was, now, &Location::Item(path, n), true);
                    change.insert(key.to_owned(), item[key].clone());
                    Some(change.into())
                }
                _ => Some(item.clone()),
            });
    let (stays, gone): (Vec<&Value>, Vec<&Value>) = old
        .iter()
        .map(|item| &item[key])
        .partition(|id| after.contains_key(id));
    let deletions = gone.into_iter().map(|id| json!({key: id, PATCH: "delete"}));
    let moved = !stays.into_iter().eq(new.iter().map(|item| &item[key]));
    let order = moved.then(|| new.iter().map(|item| json!({key: item[key]})).collect());
    (changed.chain(deletions).collect(), order)
}
