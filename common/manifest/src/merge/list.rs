//! Merges one list, and puts the result in kubectl's order.
//!
//! Order matters: a variable in `env` can refer only to those before it.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use serde_json::Value;

use super::{
    Action, Error, Location, MergeCause, action,
    schema::{self, Strategy},
};

/// This maps each identity to the index where it first appears in a list.
type Ranks = HashMap<Value, usize>;

/// `order` is the list's `$setElementOrder`.
pub(super) fn merge(
    original: Value,
    patch: &[Value],
    order: Option<&[Value]>,
    path: &Location,
) -> Result<Value, Error> {
    let strategy = schema::strategy(path);
    let patch = ListPatch::read(patch, strategy, path)?;
    let merges = !patch.replaces && matches!(strategy, Strategy::Set | Strategy::Keyed(_));
    let (mut items, before) = match original {
        Value::Array(mut items) if merges => {
            let length = items.len();
            items.retain(|item| !patch.deleted.contains(identity(item, strategy)));
            // With an order, kubectl treats the new items that take the places of deleted ones as
            // old.
            let old = if order.is_some() { length } else { items.len() };
            let items = patch.merge_into(items, strategy, path)?;
            let before = ranks(items.iter().take(old), strategy);
            (items, before)
        }
        // Items that share a key stay apart here, as port 53 must for TCP and UDP.
        _ => (patch.build(path)?, Ranks::new()),
    };
    let named = patch.items.iter().map(|(_, item)| *item);
    if let Some(order) = order {
        let mut rest = order.iter().map(|entry| identity(entry, strategy));
        for item in named {
            if !rest.any(|entry| entry == identity(item, strategy)) {
                return Err(path.error(MergeCause::OrderMismatch));
            }
        }
        items = arrange(items, &order_ranks(order, path)?, &before, strategy);
    } else if !before.is_empty() {
        items = arrange(items, &ranks(named, strategy), &before, strategy);
    }
    Ok(items.into())
}

/// Applies a `$setElementOrder` that comes without items.
pub(super) fn reorder(
    items: &mut Vec<Value>,
    order: &[Value],
    path: &Location,
) -> Result<(), Error> {
    let strategy = schema::strategy(path);
    let (wanted, before) = (order_ranks(order, path)?, ranks(&*items, strategy));
    *items = arrange(mem::take(items), &wanted, &before, strategy);
    Ok(())
}

/// This is one list of a patch, with its directives separated from its items.
#[derive(Default)]
struct ListPatch<'a> {
    /// Each item to merge comes with its index in the patch.
    items: Vec<(usize, &'a Value)>,
    deleted: HashSet<&'a Value>,
    replaces: bool,
}

impl<'a> ListPatch<'a> {
    fn read(items: &'a [Value], strategy: Strategy, path: &Location) -> Result<Self, Error> {
        let mut patch = ListPatch::default();
        for (index, item) in items.iter().enumerate() {
            let path = Location::Item(path, index);
            let action = match item {
                Value::Object(fields) => action(fields, &path)?,
                _ => Action::Merge,
            };
            match (action, strategy) {
                (Action::Replace, _) => patch.replaces = true,
                (_, Strategy::Keyed(key)) if item[key].is_null() => {
                    return Err(path.error(MergeCause::NoMergeKey(key)));
                }
                (Action::Delete, Strategy::Keyed(key)) => {
                    patch.deleted.insert(&item[key]);
                }
                (Action::Delete, _) => return Err(path.error(MergeCause::NotDeletable)),
                (Action::Merge, Strategy::Set) if !item.is_string() => {
                    return Err(path.error(MergeCause::Expected("a string")));
                }
                (Action::Merge, _) => patch.items.push((index, item)),
            }
        }
        Ok(patch)
    }

    fn build(&self, path: &Location) -> Result<Vec<Value>, Error> {
        self.items
            .iter()
            .map(|(index, item)| super::merge(Value::Null, item, &Location::Item(path, *index)))
            .collect()
    }

    /// Where several items share a key, the first takes the change.
    fn merge_into(
        &self,
        mut items: Vec<Value>,
        strategy: Strategy,
        path: &Location,
    ) -> Result<Vec<Value>, Error> {
        if strategy == Strategy::Set {
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(item.clone()));
        }
        let mut positions = ranks(&items, strategy);
        for (index, change) in &self.items {
            let key = identity(change, strategy).clone();
            let position = *positions.entry(key).or_insert(items.len());
            let path = Location::Item(path, *index);
            match items.get_mut(position) {
                Some(item) => *item = super::merge(item.take(), change, &path)?,
                None => items.push(super::merge(Value::Null, change, &path)?),
            }
        }
        Ok(items)
    }
}

fn identity(item: &Value, strategy: Strategy) -> &Value {
    match strategy {
        Strategy::Keyed(key) => &item[key],
        _ => item,
    }
}

fn ranks<'a>(items: impl IntoIterator<Item = &'a Value>, strategy: Strategy) -> Ranks {
    let mut ranks = Ranks::new();
    for (rank, item) in items.into_iter().enumerate() {
        ranks
            .entry(identity(item, strategy).clone())
            .or_insert(rank);
    }
    ranks
}

fn order_ranks(order: &[Value], path: &Location) -> Result<Ranks, Error> {
    let strategy = schema::strategy(path);
    let ranks = ranks(order, strategy);
    match strategy {
        Strategy::Keyed(key) if ranks.contains_key(&Value::Null) => {
            Err(Location::Field(path, "$setElementOrder").error(MergeCause::NoMergeKey(key)))
        }
        _ => Ok(ranks),
    }
}

/// Items that the patch names take its order and the others keep theirs. An unnamed item goes
/// ahead of a named one only if it was ahead of it `before`, so new items tend to come first.
fn arrange(items: Vec<Value>, wanted: &Ranks, before: &Ranks, strategy: Strategy) -> Vec<Value> {
    let rank = |ranks: &Ranks, item: &Value| ranks.get(identity(item, strategy)).copied();
    let (mut named, mut others): (Vec<_>, Vec<_>) = items
        .into_iter()
        .partition(|item| rank(wanted, item).is_some());
    named.sort_by_cached_key(|item| rank(wanted, item));
    others.sort_by_cached_key(|item| rank(before, item));

    let mut others = others.into_iter().peekable();
    let mut arranged = Vec::new();
    for item in named {
        let was = rank(before, &item);
        while let Some(other) = others.next_if(|other| rank(before, other) < was) {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.extend(others);
    arranged
}
