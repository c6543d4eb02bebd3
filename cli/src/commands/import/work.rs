//! Converts the spec of OCM's ManifestWork, which replica sets and addon templates also hold.

use pennant_api::names;
use pennant_manifest::manifest::{self, Head};
use serde_json::{Map, Value};

use super::{
    fields::{Field, Location},
    report::Level,
    schema, template,
};

pub struct ImportedWork {
    /// An empty list gets a remark, and must be left out of the result, since `[]` removes objects.
    pub manifests: Vec<Value>,
    /// `deleteOption`, `manifestConfigs` and `executor`.
    pub options: Map<String, Value>,
    /// The conversion lost a rule, so the work may write what OCM left alone.
    pub must_start_paused: bool,
}

/// `templated` says that names may hold variables.
pub fn read(mut spec: Field, templated: bool) -> ImportedWork {
    let manifests = manifests(spec.take("workload").take("manifests"), templated);
    let (mut options, mut must_start_paused) = (Map::new(), false);
    for key in ["deleteOption", "manifestConfigs", "executor"] {
        let field = spec.take(key);
        let location = field.location.clone();
        let schema = &schema::spec_of("ManifestWork")["properties"][key];
        let (Some(mut value), worst) = location
            .report
            .with_worst_level(|| schema::filter_by_schema(field, schema))
        else {
            continue;
        };
        // Starting paused would not help here: a deletion goes ahead despite a pause.
        if key == "deleteOption" && worst == Level::Lost {
            location.fault("without all of it, Pennant could delete what OCM would keep");
        }
        must_start_paused |= worst > Level::Note;
        match key {
            "deleteOption" => delete_option(&mut value, &location),
            "manifestConfigs" => must_start_paused |= manifest_configs(&mut value, &location),
            _ => executor(&value, &location),
        }
        options.insert(key.to_owned(), value);
    }
    ImportedWork {
        manifests,
        options,
        must_start_paused,
    }
}

fn manifests(list: Field, templated: bool) -> Vec<Value> {
    let (list_location, mut all) = (list.location.clone(), Vec::new());
    for item in list.items() {
        let (location, start) = (item.location.clone(), all.len());
        manifest::flatten(item.into_value(), &mut all);
        for object in all.iter().skip(start) {
            check(object, templated, &location);
        }
    }
    if all.is_empty() {
        list_location.lost("has no objects, so the result leaves clusters alone; in Pennant, `manifests: []` removes what the work applied",
        );
    }
    all
}

fn check(object: &Value, templated: bool, location: &Location) {
    let mut copy = object.clone();
    if let Some(namespace) = copy.pointer_mut("/metadata/namespace")
        && templated
        && namespace.as_str().is_some_and(template::has_variable)
    {
        namespace.take();
    }
    if let Err(error) = manifest::canonical(&mut copy) {
        location.fault(format!("the object {error}"));
    }
    let Ok(head) = Head::of(&copy) else { return };
    let label = head.label();
    if head.is_secret() {
        location.note(format!(
            "the values of {label} are in the output, as they were in the input"
        ));
    }
    if !object["metadata"]["annotations"]["helm.sh/hook"].is_null() {
        location.lost(format!(
            "OCM applied {label} like any object, but Pennant obeys its helm.sh/hook annotation"
        ));
    }
}

fn remove(parent: &mut Value, key: &str) -> Option<Value> {
    parent.as_object_mut()?.remove(key)
}

fn delete_option(option: &mut Value, location: &Location) {
    if remove(option, "ttlSecondsAfterFinished").is_some() {
        location
            .at("ttlSecondsAfterFinished")
            .lost("is not supported: a finished work stays");
    }
    let policy = option["propagationPolicy"].as_str().unwrap_or("Foreground");
    if policy == "Foreground" && remove(option, "selectivelyOrphans").is_some() {
        location
            .at("selectivelyOrphans")
            .lost("has no effect without propagationPolicy SelectivelyOrphan, in OCM too");
    }
}

/// Returns whether Pennant would write fields that OCM ignored.
fn manifest_configs(configs: &mut Value, location: &Location) -> bool {
    let mut must_start_paused = false;
    for (n, config) in configs.as_array_mut().into_iter().flatten().enumerate() {
        let Some(apply) = config.pointer_mut("/updateStrategy/serverSideApply") else {
            continue;
        };
        let location = location.item(n).at("updateStrategy.serverSideApply");
        if remove(apply, "fieldManager").is_some_and(|name| name != "work-agent" && name != "") {
            location
                .at("fieldManager")
                .lost("is not supported: the manager is pennant/<work>");
        }
        let ignored = apply.get_mut("ignoreFields").and_then(Value::as_array_mut);
        for (n, rule) in ignored.into_iter().flatten().enumerate() {
            if remove(rule, "jqPathExpressions").is_some() {
                let location = location.at("ignoreFields").item(n).at("jqPathExpressions");
                location.lost("is not supported; write it as jsonPaths or jsonPointers");
                must_start_paused = true;
            }
        }
    }
    must_start_paused
}

fn executor(executor: &Value, location: &Location) {
    let account = &executor["subject"]["serviceAccount"];
    let text = |key: &str| account[key].as_str().unwrap_or_default();
    if !names::is_label(text("namespace")) || !text("name").split('.').all(names::is_label) {
        location.fault("must name a service account and its namespace");
    }
}
