//! A ManifestWork's spec, which replica sets and addon templates hold too.

use pennant_api::names;
use pennant_manifest::{manifest, manifest::Head};
use serde_json::{Map, Value};

use super::{
    fields::{Field, Spot},
    report::Level,
    schema, template,
};

pub struct Work {
    /// Empty only with a remark. It must become nil, since `[]` would order a removal.
    pub manifests: Vec<Value>,
    /// `deleteOption`, `manifestConfigs` and `executor`.
    pub options: Map<String, Value>,
    /// It lost a rule, and so may write what OCM left alone.
    pub unguarded: bool,
}

/// `templated` says that names may hold variables.
pub fn read(mut spec: Field, templated: bool) -> Work {
    let manifests = manifests(spec.take("workload").take("manifests"), templated);
    let (mut options, mut unguarded) = (Map::new(), false);
    for key in ["deleteOption", "manifestConfigs", "executor"] {
        let field = spec.take(key);
        let spot = field.spot.clone();
        let schema = &schema::spec_of("ManifestWork")["properties"][key];
        let (Some(mut value), worst) = spot.report.watch(|| schema::carry(field, schema)) else {
            continue;
        };
        // Starting paused would not help here: a deletion goes ahead despite a pause.
        if key == "deleteOption" && worst == Level::Lost {
            spot.say(
                Level::Fault,
                "without all of it, Pennant could delete what OCM would keep",
            );
        }
        unguarded |= worst > Level::Note;
        match key {
            "deleteOption" => delete_option(&mut value, &spot),
            "manifestConfigs" => unguarded |= manifest_configs(&mut value, &spot),
            _ => executor(&value, &spot),
        }
        options.insert(key.to_owned(), value);
    }
    Work {
        manifests,
        options,
        unguarded,
    }
}

fn manifests(list: Field, templated: bool) -> Vec<Value> {
    let (whole, mut all) = (list.spot.clone(), Vec::new());
    for item in list.items() {
        let (spot, start) = (item.spot.clone(), all.len());
        manifest::flatten(item.whole(), &mut all);
        for object in all.iter().skip(start) {
            check(object, templated, &spot);
        }
    }
    if all.is_empty() {
        whole.say(
            Level::Lost,
            "has no objects, so the result leaves clusters alone; in Pennant, `manifests: []` removes what the work applied",
        );
    }
    all
}

fn check(object: &Value, templated: bool, spot: &Spot) {
    let mut copy = object.clone();
    if let Some(namespace) = copy.pointer_mut("/metadata/namespace")
        && templated
        && namespace.as_str().is_some_and(template::has_variable)
    {
        namespace.take();
    }
    if let Err(error) = manifest::canonical(&mut copy) {
        spot.say(Level::Fault, format!("the object {error}"));
    }
    let Ok(head) = Head::of(&copy) else { return };
    let label = head.label();
    if head.is_secret() {
        spot.say(
            Level::Note,
            format!("the values of {label} are in the output, as they were in the input"),
        );
    }
    if !object["metadata"]["annotations"]["helm.sh/hook"].is_null() {
        spot.say(
            Level::Lost,
            format!(
                "OCM applied {label} like any object, but Pennant obeys its helm.sh/hook annotation"
            ),
        );
    }
}

fn remove(parent: &mut Value, key: &str) -> Option<Value> {
    parent.as_object_mut()?.remove(key)
}

fn delete_option(option: &mut Value, spot: &Spot) {
    if remove(option, "ttlSecondsAfterFinished").is_some() {
        spot.at("ttlSecondsAfterFinished")
            .say(Level::Lost, "is not supported: a finished work stays");
    }
    let policy = option["propagationPolicy"].as_str().unwrap_or("Foreground");
    if policy == "Foreground" && remove(option, "selectivelyOrphans").is_some() {
        spot.at("selectivelyOrphans").say(
            Level::Lost,
            "has no effect without propagationPolicy SelectivelyOrphan, in OCM too",
        );
    }
}

/// Returns whether Pennant would write fields that OCM ignored.
fn manifest_configs(configs: &mut Value, spot: &Spot) -> bool {
    let mut unguarded = false;
    for (n, config) in configs.as_array_mut().into_iter().flatten().enumerate() {
        let Some(apply) = config.pointer_mut("/updateStrategy/serverSideApply") else {
            continue;
        };
        let spot = spot.item(n).at("updateStrategy.serverSideApply");
        if remove(apply, "fieldManager").is_some_and(|name| name != "work-agent" && name != "") {
            spot.at("fieldManager").say(
                Level::Lost,
                "is not supported: the manager is pennant/<work>",
            );
        }
        let ignored = apply.get_mut("ignoreFields").and_then(Value::as_array_mut);
        for (n, rule) in ignored.into_iter().flatten().enumerate() {
            if remove(rule, "jqPathExpressions").is_some() {
                let spot = spot.at("ignoreFields").item(n).at("jqPathExpressions");
                spot.say(
                    Level::Lost,
                    "is not supported; write it as jsonPaths or jsonPointers",
                );
                unguarded = true;
            }
        }
    }
    unguarded
}

fn executor(executor: &Value, spot: &Spot) {
    let account = &executor["subject"]["serviceAccount"];
    let text = |key: &str| account[key].as_str().unwrap_or_default();
    if !names::is_label(text("namespace")) || !text("name").split('.').all(names::is_label) {
        spot.say(
            Level::Fault,
            "must name a service account and its namespace",
        );
    }
}
