//! Finds the fields of a manifest that the work no longer owns.

use serde_json::{Map, Value};

use super::{
    Drift, Fields, ManualManagers, Subject, below, fields,
    path::{Path, Step, covers},
};
use crate::live_object::manager;

/// Each manager's field set at one path in the object.
struct Owners<'a> {
    ours: Option<&'a Fields>,
    others: Vec<(&'a str, &'a Fields)>,
    manual: &'a ManualManagers,
}

impl<'a> Owners<'a> {
    fn below(&self, key: &str) -> Self {
        let others = self
            .others
            .iter()
            .filter_map(|(name, set)| Some((*name, below(Some(set), key)?)));
        Self {
            ours: below(self.ours, key),
            others: others.collect(),
            manual: self.manual,
        }
    }

    /// The keys of the list items that anyone owns here, each parsed and as written.
    fn items(&self) -> Vec<(Map<String, Value>, &'a str)> {
        let sets = self
            .ours
            .into_iter()
            .chain(self.others.iter().map(|(_, set)| *set));
        let parse = |key: &'a String| {
            Some((
                serde_json::from_str(key.strip_prefix("k:")?).ok()?,
                key.as_str(),
            ))
        };
        sets.flat_map(Map::keys).filter_map(parse).collect()
    }
}

pub fn find(subject: &Subject<'_>, manifest: &Value, drift: &mut Drift) {
    let entries = || subject.live.writers();
    let others = entries().filter(|entry| !subject.is_ours(entry));
    let owners = Owners {
        ours: entries()
            .find(|entry| subject.is_ours(entry))
            .and_then(fields),
        others: others
            .filter_map(|entry| Some((manager(entry), fields(entry)?)))
            .collect(),
        manual: subject.manual,
    };
    let mut wanted = manifest.clone();
    for field in ["labels", "annotations"] {
        let path = Path::fields(&["metadata", field]);
        if path
            .get(&wanted)
            .and_then(Value::as_object)
            .is_some_and(Map::is_empty)
        {
            path.remove(&mut wanted);
        }
    }
    // Nobody owns the identity, and the server may ignore an applied status.
    for unowned in [
        &["apiVersion"][..],
        &["kind"],
        &["status"],
        &["metadata", "name"],
    ] {
        Path::fields(unowned).remove(&mut wanted);
    }
    if let Value::Object(map) = &wanted {
        walk_map(
            map,
            Some(&subject.live.value),
            &owners,
            &Path::default(),
            drift,
        );
    }
}

fn walk(wanted: &Value, live: Option<&Value>, owners: &Owners<'_>, path: &Path, drift: &mut Drift) {
    let owned_whole = owners.ours.is_some_and(Map::is_empty);
    match wanted {
        Value::Null => {}
        Value::Array(items) if items.is_empty() => {}
        // An empty set also remains when every field below was taken, so compare the values too.
        Value::Object(_) if owned_whole && covers(live, wanted) => {}
        // The server omits empty maps and zero values, but the work still owns them.
        Value::Object(map) if live.is_some() || owners.ours.is_some() => {
            walk_map(map, live, owners, path, drift)
        }
        Value::Object(_) => compare(wanted, live, owners, path, drift),
        _ if owned_whole => {}
        Value::Array(items) => walk_list(wanted, items, live, owners, path, drift),
        _ => compare(wanted, live, owners, path, drift),
    }
}

fn walk_map(
    map: &Map<String, Value>,
    live: Option<&Value>,
    owners: &Owners<'_>,
    path: &Path,
    drift: &mut Drift,
) {
    for (name, value) in map {
        let (live, owners) = (
            live.and_then(|live| live.get(name)),
            owners.below(&format!("f:{name}")),
        );
        walk(
            value,
            live,
            &owners,
            &path.join(Step::Field(name.clone())),
            drift,
        );
    }
}

fn walk_list(
    wanted: &Value,
    items: &[Value],
    live: Option<&Value>,
    owners: &Owners<'_>,
    path: &Path,
    drift: &mut Drift,
) {
    let known = owners.items();
    let Some((sample, _)) = known.first() else {
        let owned = |item: &Value| below(owners.ours, &format!("v:{item}")).is_some();
        if !items.iter().all(owned) {
            compare(wanted, live, owners, path, drift);
        }
        return;
    };
    let live_items = live
        .and_then(Value::as_array)
        .map_or(&[][..], Vec::as_slice);
    let mut positions = Vec::new();
    for item in items {
        // A key that the manifest leaves out has a default, such as a port's protocol.
        let fits = |keys: &Map<String, Value>| {
            keys.iter().all(|(k, v)| item[k].is_null() || item[k] == *v)
        };
        let (keys, written) = known
            .iter()
            .find(|(keys, _)| fits(keys))
            .cloned()
            .unwrap_or_else(|| {
                let given = sample
                    .keys()
                    .filter_map(|name| Some((name.clone(), item.get(name)?.clone())));
                (given.collect(), "")
            });
        let step = Step::Item(keys);
        let position = step.position(live_items);
        positions.extend(position);
        let live = position.and_then(|position| live_items.get(position));
        walk(item, live, &owners.below(written), &path.join(step), drift);
    }
    if !positions.is_sorted() {
        drift.reordered.push(path.clone());
        drift.lost.push(path.clone());
    }
}

fn compare(
    wanted: &Value,
    live: Option<&Value>,
    owners: &Owners<'_>,
    path: &Path,
    drift: &mut Drift,
) {
    if covers(live, wanted) {
        drift.unowned |= owners.ours.is_none() && live.is_some();
        return;
    }
    drift.lost.push(path.clone());
    if owners
        .others
        .iter()
        .any(|(name, _)| owners.manual.is_controller(name))
    {
        drift.contested.push(path.clone());
    }
    for (name, _) in &owners.others {
        if !drift.holders.iter().any(|known| known == name) {
            drift.holders.push((*name).to_owned());
        }
    }
}
