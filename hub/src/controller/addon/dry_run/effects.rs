//! Says what going from one list of objects to another does to a cluster. Pure.

use std::collections::BTreeMap;

use pennant_api::{
    instance::Instance,
    names,
    options::{Options, Propagation},
};
use pennant_manifest::{
    diff::{self, Author, ObjectDiff, Versions},
    manifest,
    object_ref::ObjectRef,
    secret_fields::SecretFields,
};
use pennant_runtime::request::plan::Effects;
use serde_json::{Value, json};

/// `options` are those that the work would have.
pub fn between(before: &[Value], after: &[Value], options: &Options) -> Effects {
    let (old, new) = (by_key(before), by_key(after));
    let policy = options
        .delete_option
        .as_ref()
        .map(|it| it.propagation_policy);
    let mut effects = Effects {
        objects: diff::lists(before, after, None),
        ..Effects::default()
    };
    for (key, was) in old {
        let annotations = &was["metadata"]["annotations"];
        let is_kept = policy == Some(Propagation::Orphan)
            || annotations[names::PRUNE] == "never"
            || annotations["helm.sh/resource-policy"] == "keep";
        match new.get(&key) {
            None if !is_kept => effects.deleted.push(key),
            Some(now) if restarts(&key, was, now) => effects.restarted.push(key),
            _ => {}
        }
    }
    if policy == Some(Propagation::SelectivelyOrphan) && !effects.deleted.is_empty() {
        effects
            .unknown
            .push("objects that an orphaning rule matches are left, and not deleted".to_owned());
    }
    effects
}

/// Hooks are left out, since they are neither pruned nor restarted.
fn by_key(objects: &[Value]) -> BTreeMap<ObjectRef, &Value> {
    let plain = objects
        .iter()
        .filter(|it| manifest::hook_events(it).is_empty());
    plain
        .filter_map(|it| Some((ObjectRef::of(it)?, it)))
        .collect()
}

fn restarts(key: &ObjectRef, before: &Value, after: &Value) -> bool {
    ["Deployment", "StatefulSet", "DaemonSet"]
        .iter()
        .any(|kind| key.is("apps", kind))
        && before["spec"]["template"] != after["spec"]["template"]
        && after["spec"]["updateStrategy"]["type"] != "OnDelete"
}

/// Compares the rest of a work's spec.
pub fn of_options(
    name: &str,
    before: (&Options, &Instance),
    after: (&Options, &Instance),
) -> Option<ObjectDiff> {
    let work = ObjectRef {
        group: "pennant.dev".to_owned(),
        kind: "ManifestWork".to_owned(),
        namespace: String::new(),
        name: name.to_owned(),
    };
    let [before, after] =
        [before, after].map(|(spec, instance)| json!({"spec": spec, "instance": instance}));
    Versions::new(work, &before, &after, &SecretFields::default()).diff(|_| Author::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pod_template_restarts_and_only_an_unprotected_object_is_deleted() {
        let app = |name, replicas, image| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "template": {"image": image}}});
        let mut kept = app("kept", 1, "a");
        kept["metadata"]["annotations"] = json!({names::PRUNE: "never"});
        let before = [
            app("scaled", 1, "a"),
            app("updated", 1, "a"),
            app("gone", 1, "a"),
            kept,
        ];
        let effects = between(
            &before,
            &[app("scaled", 2, "a"), app("updated", 1, "b")],
            &Options::default(),
        );
        let names = |all: Vec<ObjectRef>| Vec::from_iter(all.into_iter().map(|it| it.name));
        assert_eq!(effects.objects.len(), 4);
        assert_eq!(names(effects.restarted), ["updated"]);
        assert_eq!(names(effects.deleted), ["gone"]);
    }
}
