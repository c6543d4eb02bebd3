//! Matches the objects of one render with those of another, even when their names are random.

use std::collections::HashMap;

use pennant_manifest::object_ref::ObjectRef;

use super::Object;

/// Objects of different renders that have the same slot count as the same object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot<'a> {
    group: &'a str,
    kind: &'a str,
    hook_events: &'a str,
    /// This is `None` if no other render has the object's namespace and name, as happens when the
    /// name is random.
    name: Option<(&'a str, &'a str)>,
    /// This counts the earlier objects of the render that agree in all the other fields.
    occurrence: usize,
}

/// Returns the objects of each of several renders, with their slots.
pub fn slots<'a>(renders: &[&'a [Object]]) -> Vec<Vec<(Slot<'a>, &'a Object)>> {
    let mut found_in: HashMap<&ObjectRef, Vec<usize>> = HashMap::new();
    for (n, render) in renders.iter().enumerate() {
        for object in *render {
            found_in.entry(&object.key).or_default().push(n);
        }
    }
    let of_one = |render: &&'a [Object]| {
        let mut occurrences: HashMap<Slot<'_>, usize> = HashMap::new();
        let place = |object: &'a Object| {
            let key = &object.key;
            let is_shared = found_in
                .get(key)
                .is_some_and(|all| all.first() != all.last());
            let first = Slot {
                group: &key.group,
                kind: &key.kind,
                hook_events: &object.hook_events,
                name: is_shared.then_some((&key.namespace, &key.name)),
                occurrence: 0,
            };
            let occurrence = *occurrences
                .entry(first.clone())
                .and_modify(|n| *n += 1)
                .or_default();
            (
                Slot {
                    occurrence,
                    ..first
                },
                object,
            )
        };
        render.iter().map(place).collect()
    };
    renders.iter().map(of_one).collect()
}
