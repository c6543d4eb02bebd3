//! Merges the effect of a change into a stored render, and keeps that render's generated values.
//!
//! The chart is rendered with the change, without it, and with it again, in that order. A field
//! that the change affects is the same in the first and the last render, and differs in the one
//! between. Neither a random value nor the clock behaves that way.

use std::collections::{BTreeSet, HashMap, HashSet};

use pennant_api::names;
use pennant_manifest::{diff, secret_fields::SecretFields};
use serde_json::{Map, Value};

use crate::{
    object::{self, Object},
    placeholder::Vocabulary,
    redact,
};

/// The change cannot be made without a new generated value, or without losing one.
#[derive(Debug, PartialEq)]
pub struct Conflict;

#[derive(Clone, Copy)]
pub struct Renders<T> {
    pub stored: T,
    pub first: T,
    pub unchanged: T,
    pub last: T,
}

impl<T> Renders<T> {
    fn all(self) -> [T; 4] {
        [self.stored, self.first, self.unchanged, self.last]
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Renders<U> {
        let [stored, first, unchanged, last] = self.all().map(change);
        Renders {
            stored,
            first,
            unchanged,
            last,
        }
    }
}

/// `marked` is `renders.last` with its secret fields marked. If the chart cannot be rendered without
/// the change, `renders.unchanged` is `None`, and all that is not generated is taken from the last.
pub fn merge_renders(
    renders: Renders<Option<&[Object]>>,
    marked: &[Object],
    words: &Vocabulary,
) -> Result<Vec<Object>, Conflict> {
    let slots = object::slots(&renders.all().map(Option::unwrap_or_default));
    let mut lists = slots
        .iter()
        .map(|list| HashMap::<_, _>::from_iter(list.iter().cloned()));
    let [stored, first, unchanged, last] = [(); 4].map(|()| lists.next().unwrap_or_default());
    let by_slot = Renders {
        stored: &stored,
        first: &first,
        unchanged: renders.unchanged.map_or(&stored, |_| &unchanged),
        last: &last,
    };
    let last_slots = slots.last().into_iter().flatten().map(|(slot, _)| slot);
    let marked: HashMap<_, _> = last_slots.zip(marked).collect();
    let (mut seen, mut result) = (HashSet::new(), Vec::new());
    for (slot, object) in slots.iter().flatten().filter(|(slot, _)| seen.insert(slot)) {
        let (versions, fresh) = (
            by_slot.map(|all| all.get(slot).copied()),
            marked.get(slot).copied(),
        );
        let comes_or_goes = versions.stored.is_none() || fresh.is_none();
        result.extend(match merge_object(versions, fresh, words) {
            // A Job or a hook runs once, so its generated values need not last.
            Err(Conflict) if comes_or_goes && object.runs_once() => fresh.cloned(),
            other => other?,
        });
    }
    Ok(result)
}

fn merge_object(
    versions: Renders<Option<&Object>>,
    marked: Option<&Object>,
    words: &Vocabulary,
) -> Result<Option<Object>, Conflict> {
    if versions.unchanged == versions.first {
        return Ok(versions.stored.cloned());
    }
    let [stored, first, unchanged, last] = versions
        .all()
        .map(|it| it.map(Object::value).unwrap_or_default());
    let mut merged = merge(Renders {
        stored: &stored,
        first: &first,
        unchanged: &unchanged,
        last: &last,
    })?;
    if merged == stored {
        return Ok(versions.stored.cloned());
    }
    if merged.is_null() || stored.is_null() {
        return Ok(marked.cloned());
    }
    let fresh = marked.map(Object::value).unwrap_or_default();
    let control = SecretFields::of(&fresh).masked(&merged);
    if let Some(mark) = fresh["metadata"]["annotations"][names::GENERATED].as_str() {
        redact::annotate(&mut merged, names::GENERATED, mark);
    }
    redact::mark(&mut merged, vec![control], words);
    Object::new(merged).map(Some).map_err(|_| Conflict)
}

/// A null stands for what is absent.
fn merge(versions: Renders<&Value>) -> Result<Value, Conflict> {
    let Renders {
        stored,
        first,
        unchanged,
        last,
    } = versions;
    if unchanged == first || unchanged == last || stored == first {
        return Ok(stored.clone());
    }
    // The stored render lacked this field although the chart produced it before the change, so it
    // stays out.
    if stored.is_null() && !unchanged.is_null() {
        return Ok(Value::Null);
    }
    if first == last && (stored == unchanged || stored == last) {
        return Ok(last.clone());
    }
    let all = versions.all();
    if all.iter().all(|it| it.is_object()) {
        return merge_fields(versions);
    }
    if let [Some(stored), Some(first), Some(unchanged), Some(last)] = all.map(Value::as_array) {
        return merge_items(Renders {
            stored,
            first,
            unchanged,
            last,
        });
    }
    let is_generated = first != last && all.iter().all(|it| !it.is_null());
    is_generated.then(|| stored.clone()).ok_or(Conflict)
}

fn merge_fields(versions: Renders<&Value>) -> Result<Value, Conflict> {
    let maps = versions.all().into_iter().filter_map(Value::as_object);
    let mut merged = Map::new();
    for name in maps.flat_map(Map::keys).collect::<BTreeSet<_>>() {
        let fields = versions.map(|it| &it[name]);
        // The stored object may have annotations only because its secret fields were marked.
        let field = match name == "annotations" && fields.stored.is_object() {
            true => merge_fields(fields)?,
            false => merge(fields)?,
        };
        if !field.is_null() || versions.stored.get(name).is_some_and(Value::is_null) {
            merged.insert(name.clone(), field);
        }
    }
    Ok(merged.into())
}

fn merge_items(lists: Renders<&Vec<Value>>) -> Result<Value, Conflict> {
    let ids = |list: &[Value], field: &str| Vec::from_iter(list.iter().map(|it| it[field].clone()));
    let field = diff::identity(lists.stored, lists.last).filter(|field| {
        ids(lists.stored, field) == ids(lists.unchanged, field)
            && ids(lists.first, field) == ids(lists.last, field)
    });
    if let Some(field) = field {
        let versions_of = |item: &Value| {
            lists.map(|list| {
                list.iter()
                    .find(|it| it[field] == item[field])
                    .unwrap_or(&Value::Null)
            })
        };
        // Removing an item must not lose a generated value.
        for gone in lists
            .stored
            .iter()
            .map(versions_of)
            .filter(|it| it.last.is_null())
        {
            merge(gone)?;
        }
        let items = lists.last.iter().map(|item| merge(versions_of(item)));
        return items.collect();
    }
    if lists
        .all()
        .iter()
        .any(|list| list.len() != lists.stored.len())
    {
        return Err(Conflict);
    }
    (0..lists.stored.len())
        .map(|n| merge(lists.map(|list| &list[n])))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{object::fixtures::map, redact::ControlRenders};

    /// `chart` is given a value that no other run has, and whether the new API is there.
    fn merged_renders(chart: impl Fn(&str, bool) -> Vec<Object>) -> Result<Vec<Value>, Conflict> {
        let words = Vocabulary::default();
        let marked = |random: &str, has| {
            let controls = ControlRenders {
                repeated: Some(&chart("twin", has)),
                ..ControlRenders::default()
            };
            redact::mark_all(&chart(random, has), &controls, &words).unwrap()
        };
        let stored = marked("stored", false);
        let (first, unchanged, last) = (chart("1", true), chart("2", false), chart("3", true));
        let renders = Renders {
            stored: &stored[..],
            first: &first,
            unchanged: &unchanged,
            last: &last,
        };
        let result = merge_renders(renders.map(Some), &marked("3", true), &words)?;
        for object in &result {
            assert!(!redact::shown(object).to_string().contains("stored"));
        }
        Ok(result
            .iter()
            .map(|it| json!([it.key().name, it.value()["data"]]))
            .collect())
    }

    #[test]
    fn the_change_arrives_and_generated_values_stay() {
        let result = merged_renders(|random, has| {
            let extra = has.then(|| json!({"name": "monitor"}));
            let list = Vec::from_iter(
                extra
                    .into_iter()
                    .chain([json!({"name": "pw", "value": random})]),
            );
            vec![
                map("both", json!({"sum": random, "has": has, "list": list})),
                map(&format!("job-{random}"), json!({"has": has})),
                map(if has { "new" } else { "old" }, json!({})),
            ]
        });
        let list = json!([{"name": "monitor"}, {"name": "pw", "value": "stored"}]);
        let both = json!(["both", {"sum": "stored", "has": true, "list": list}]);
        assert_eq!(
            result.unwrap(),
            [
                both,
                json!(["job-stored", {"has": true}]),
                json!(["new", {}])
            ]
        );
    }

    #[test]
    fn a_change_that_needs_a_new_generated_value_or_drops_one_is_refused() {
        for when in [true, false] {
            let object = |random: &str, has| {
                Vec::from_iter((has == when).then(|| map("a", json!({"pw": random}))))
            };
            assert_eq!(merged_renders(object), Err(Conflict));
            let field =
                |random: &str, has| vec![map("a", json!({"pw": (has == when).then_some(random)}))];
            assert_eq!(merged_renders(field), Err(Conflict));
        }
    }

    #[test]
    fn without_the_old_render_only_generated_values_come_from_the_stored_one() {
        let render = |random: &str, patched: &str| {
            let job =
                json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": random}});
            let job = (patched == "new").then(|| Object::new(job).unwrap());
            Vec::from_iter(
                [map(random, json!({"pw": random, "k": patched}))]
                    .into_iter()
                    .chain(job),
            )
        };
        let (stored, first, last) = (
            render("stored", "old"),
            render("1", "new"),
            render("2", "new"),
        );
        let renders = Renders {
            stored: Some(&stored[..]),
            first: Some(&first),
            unchanged: None,
            last: Some(&last),
        };
        let expected = vec![
            map("stored", json!({"pw": "stored", "k": "new"})),
            last[1].clone(),
        ];
        assert_eq!(
            merge_renders(renders, &last, &Vocabulary::default()),
            Ok(expected)
        );
    }

    proptest! {
        #[test]
        fn a_clock_changes_nothing_whenever_it_ticks(mut times in prop::array::uniform4(0..3)) {
            times.sort_unstable();
            let [stored, first, unchanged, last] = times.map(|time| {
                [map("a", json!({"at": time, "args": [time]})), map(&format!("job-{time}"), json!({}))]
            });
            let renders = Renders { stored: &stored[..], first: &first, unchanged: &unchanged, last: &last };
            prop_assert_eq!(merge_renders(renders.map(Some), &last, &Vocabulary::default()), Ok(stored.to_vec()));
        }
    }
}
