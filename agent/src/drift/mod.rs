//! How a live object differs from its manifest. Pure.
//!
//! The server defaults and normalises values, so comparing them would see drift everywhere. This
//! module reads `managedFields` instead. A manifest's field that the work no longer owns has been
//! changed or removed. A field that only a person's tool owns has been added by hand.

mod added;
pub mod derived;
pub mod edits;
pub mod foreign_owner;
mod lost;
pub mod ownership;
pub mod path;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use pennant_api::{session, text};
use pennant_manifest::{diff, object_ref::ObjectRef, wildcard};
use serde_json::{Map, Value};

pub use self::path::covers;
use self::{ownership::Ownership, path::Path};
use crate::{
    labels,
    live_object::{LiveObject, manager},
};

/// A set of fields in the FieldsV1 format: a tree whose keys are `f:<field>`, `k:<keys of a list
/// item>`, `v:<value in a set>`, and `.` for the node itself.
type Fields = Map<String, Value>;

/// Above this size, an adopted object's fields are not recorded, and none is ever removed.
const ADOPTED_BYTES: usize = 16 << 10;
const EVERYTHING: &str = "*";

/// Patterns for the field managers that stand for a person, such as kubectl. A debugging session
/// always does.
#[derive(Clone, Debug)]
pub struct ManualManagers(pub Vec<String>);

impl ManualManagers {
    pub fn include(&self, manager: &str) -> bool {
        let is_listed = self.0.iter().any(|it| wildcard::matches(it, manager));
        labels::work_of_manager(manager).is_none()
            && (is_listed || manager.starts_with(session::USER_PREFIX))
    }

    pub fn is_controller(&self, manager: &str) -> bool {
        labels::work_of_manager(manager).is_none() && !self.include(manager)
    }
}

/// One object to compare.
pub struct Subject<'a> {
    pub key: &'a ObjectRef,
    pub work: &'a str,
    pub live: &'a LiveObject,
    pub manual: &'a ManualManagers,
    /// Fields that are left to other managers.
    pub ignored: &'a [Path],
    /// Works that gave up the object while they could not write to it.
    pub departed: Vec<&'a str>,
}

#[derive(Debug, Default)]
pub struct Drift {
    /// Fields of the manifest that were changed, removed or reordered.
    pub lost: Vec<Path>,
    /// The lost fields that are lists in another order.
    pub reordered: Vec<Path>,
    /// The managers that hold the lost fields now.
    pub holders: Vec<String>,
    /// The lost fields that a controller owns.
    pub contested: Vec<Path>,
    /// Fields added by hand.
    pub added: Vec<Path>,
    /// The managers of the added fields.
    pub adders: Vec<String>,
    /// Some field has the right value under another owner, where a change would go unseen.
    pub unowned: bool,
    /// `managedFields` with the added fields given to the work, so that the next apply drops them.
    pub takeover: Option<Vec<ManagedFieldsEntry>>,
}

impl Drift {
    pub fn paths(&self) -> Vec<&Path> {
        let added = self.added.iter().filter(|path| !self.lost.contains(path));
        self.lost.iter().chain(added).collect()
    }

    /// Takes out the lost fields that `picks` accepts.
    pub fn ignore(&mut self, picks: impl Fn(&Path) -> bool) {
        for paths in [&mut self.lost, &mut self.reordered, &mut self.contested] {
            paths.retain(|path| !picks(path));
        }
    }

    /// Names fields and managers, never values. `None` if the object matches its manifest.
    pub fn describe(&self) -> Option<String> {
        let paths: Vec<String> = self.paths().iter().map(ToString::to_string).collect();
        let managers = self.holders.iter().chain(&self.adders);
        let mut managers: Vec<&str> = managers.map(String::as_str).collect();
        managers.sort_unstable();
        managers.dedup();
        let by = match managers.is_empty() {
            true => String::new(),
            false => format!(" by {}", managers.join(", ")),
        };
        (!paths.is_empty())
            .then(|| text::clip(&format!("{} changed{by}", text::first_of(&paths)), 400))
    }
}

impl Subject<'_> {
    /// Finds the drift. Without a manifest, it finds only the fields that were added by hand.
    pub fn inspect(&self, manifest: Option<&Value>) -> Drift {
        let mut drift = Drift::default();
        if let Some(manifest) = manifest {
            let mut kept = manifest.clone();
            // Later items go first, so that removing one does not move the next.
            self.ignored
                .iter()
                .rev()
                .for_each(|path| path.remove(&mut kept));
            lost::find(self, &kept, &mut drift);
            // The work can own the count that an autoscaler chose, even once that is gone.
            let replicas = path::replicas();
            let wanted = replicas.get(&kept).filter(|wanted| wanted.is_number());
            let differs = wanted
                .zip(replicas.get(&self.live.value))
                .is_some_and(|(wanted, live)| wanted != live);
            if differs && !drift.lost.contains(&replicas) {
                drift.lost.push(replicas);
            }
        }
        added::find(self, &mut drift);
        // A field set by hand to the manifest's own value is taken back, but is not drift.
        drift.added.retain(|path| {
            manifest.and_then(|wanted| path.get(wanted)) != path.get(&self.live.value)
        });
        drift
    }

    /// Returns the fields that the manifest leaves as empty strings and a controller has filled in.
    /// A field that the work owns too is excluded, since its value is from an earlier manifest.
    pub fn filled_in(&self, manifest: &Value) -> Vec<Path> {
        let mut blanks = path::blanks(manifest);
        blanks.retain(|path| path.get(&self.live.value).is_some_and(|value| value != ""));
        let is_operator = |entry: &ManagedFieldsEntry| {
            self.manual.is_controller(manager(entry))
                && !foreign_owner::is_installer(self.live, entry)
        };
        let owners = Ownership::now(self);
        blanks.retain(|path| !owners.is_ours(path) && owners.holders(path).any(is_operator));
        blanks
    }

    /// Whether applying `body` would undo a hand edit that is in `theirs`, another work's manifest.
    /// Once that work has applied the field, the server protects it as that work's.
    pub fn undoes_edit_in(&self, theirs: &Value, body: &Value, drift: &Drift) -> bool {
        let (live, owners) = (&self.live.value, Ownership::now(self));
        let differences = diff::differences(body, live).into_iter();
        let overwritten = differences.filter_map(|it| it.before.map(|_| it.path));
        let is_manual = |entry: &ManagedFieldsEntry| self.manual.include(manager(entry));
        overwritten.chain(drift.added.iter().cloned()).any(|path| {
            let wanted = path.get(theirs).filter(|wanted| !wanted.is_null());
            wanted.is_some_and(|wanted| covers(path.get(live), wanted))
                && owners.holders(&path).any(is_manual)
                && !owners.is_another_works(&path)
        })
    }

    /// Gives ignored fields their live values. Omitting one resets it if no other manager owns it.
    pub fn keep_ignored(&self, manifest: &mut Value) {
        for path in self.ignored.iter().rev() {
            match path.get(&self.live.value) {
                Some(value) => path.replace(manifest, value.clone()),
                None => path.remove(manifest),
            }
        }
    }

    fn is_ours(&self, entry: &ManagedFieldsEntry) -> bool {
        labels::work_of_manager(manager(entry)) == Some(self.work)
            && entry.operation.as_deref() == Some("Apply")
    }
}

fn fields(entry: &ManagedFieldsEntry) -> Option<&Fields> {
    entry.fields_v1.as_ref()?.0.as_object()
}

fn fields_of_all<'a>(entries: impl IntoIterator<Item = &'a ManagedFieldsEntry>) -> Fields {
    let mut all = Fields::new();
    for set in entries.into_iter().filter_map(fields) {
        union(&mut all, set);
    }
    all
}

fn below<'a>(set: Option<&'a Fields>, key: &str) -> Option<&'a Fields> {
    set?.get(key)?.as_object()
}

fn union(into: &mut Fields, other: &Fields) {
    for (key, child) in other {
        let Some(child) = child.as_object() else {
            continue;
        };
        match into.get_mut(key).and_then(Value::as_object_mut) {
            None => drop(into.insert(key.clone(), child.clone().into())),
            Some(present) => {
                // A leaf is a member of the set, but a parent is one only with a `.` key.
                if present.is_empty() != child.is_empty() {
                    present.insert(".".to_owned(), Map::new().into());
                }
                union(present, child);
            }
        }
    }
}

/// The value of the annotation that records what an object had before Pennant came.
pub fn adopted_fields(live: &LiveObject) -> String {
    let mut all = fields_of_all(live.writers());
    // Fields that nobody owns, such as defaults or those of a released object, were there too.
    union(&mut all, &unmanaged(&live.value));
    Some(Value::from(all).to_string())
        .filter(|text| text.len() <= ADOPTED_BYTES)
        .unwrap_or(EVERYTHING.to_owned())
}

/// The fields of `value`, as far as they can be told without a schema: a list counts as one.
fn unmanaged(value: &Value) -> Fields {
    let present = value.as_object().into_iter().flatten();
    present
        .filter(|(name, _)| *name != "status")
        .map(|(name, child)| (format!("f:{name}"), unmanaged(child).into()))
        .collect()
}

/// Whether a controller has written a `caBundle` into the object.
pub fn has_injector(live: &LiveObject, manual: &ManualManagers) -> bool {
    fn mentions(set: &Fields) -> bool {
        set.contains_key("f:caBundle") || set.values().filter_map(Value::as_object).any(mentions)
    }
    let controllers = (live.managers().iter()).filter(|it| manual.is_controller(manager(it)));
    controllers.filter_map(fields).any(mentions)
}

/// Whether two works can both apply their manifests. Without the schema, maps with different keys
/// count as a conflict, unless the server is known to merge them.
pub fn agree(a: &Value, b: &Value) -> bool {
    fn at(field: &str, a: &Value, b: &Value) -> bool {
        let (Value::Object(a), Value::Object(b)) = (a, b) else {
            return a == b || field == "apiVersion";
        };
        let merges = [
            "",
            "metadata",
            "labels",
            "annotations",
            "data",
            "binaryData",
        ]
        .contains(&field);
        (merges || a.keys().eq(b.keys()))
            && a.iter()
                .all(|(name, value)| b.get(name).is_none_or(|other| at(name, value, other)))
    }
    at("", a, b)
}

#[cfg(test)]
mod tests;
