//! Hides an object's secret fields from a session, and their copies in its pods and Events. Pure.
//!
//! kubectl decodes many objects into typed structures, so a hidden value must keep its type. One
//! that cannot is left out.

use pennant_api::names;
use pennant_manifest::{
    object_ref::ObjectRef,
    secret_fields::{HIDDEN, SecretFields, SecretValues},
};
use serde_json::{Value, json};

/// Where the built-in workloads have their pod templates.
const TEMPLATES: [&str; 2] = ["/spec/template", "/spec/jobTemplate/spec/template"];
/// The texts below these keys are quantities or base64.
const TYPED: [&str; 7] = [
    "resources",
    "hard",
    "overhead",
    "capacity",
    "sizeLimit",
    "binaryData",
    "caBundle",
];
/// Clients find objects by these. They are hidden if they are marked, and not for a likeness.
const IDENTIFYING: [&str; 8] = [
    "apiVersion",
    "kind",
    "name",
    "namespace",
    "uid",
    "labels",
    "selector",
    names::SECRET,
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// How an object relates to the applied object whose secrets it may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Same,
    /// It was made from that object's pod template.
    Templated,
    /// An operator made it, and may have put the secrets anywhere.
    Derived,
    Event,
}

impl Relation {
    pub fn of_descendant(root: &ObjectRef, kind: &str) -> Self {
        match root.group.as_str() {
            _ if kind == "Event" => Self::Event,
            "" | "apps" | "batch" => Self::Templated,
            _ => Self::Derived,
        }
    }
}

pub struct Mask {
    relation: Relation,
    fields: SecretFields,
    values: SecretValues,
    /// If this is set, a pod shows no other variables, arguments and annotations than these.
    open_inputs: Option<Vec<Value>>,
}

impl Mask {
    /// `fields` and `manifests` are those of the applied object.
    pub fn new(
        relation: Relation,
        fields: SecretFields,
        manifests: &[Value],
        live: &Value,
    ) -> Self {
        let fields = fields.and(&SecretFields::of(live));
        let values = match relation {
            _ if fields.is_empty() => SecretValues::default(),
            _ if fields.is_whole() => {
                let parts = manifests.iter().filter_map(Value::as_object).flatten();
                let content = parts
                    .filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str()));
                content.map(|(_, value)| value.clone()).collect()
            }
            Relation::Same => fields.values(manifests.iter().chain([live])),
            _ => {
                let workloads = template_of(live).map(|it| TEMPLATES.map(|at| nested(at, &it)));
                fields.values(manifests.iter().chain(workloads.iter().flatten()))
            }
        };
        Self {
            relation,
            fields,
            values,
            open_inputs: None,
        }
    }

    /// For pods that may be older than these manifests, and so hold secrets that no mark names.
    pub fn with_inputs_of(mut self, manifests: impl Iterator<Item = Value>) -> Self {
        let mut open = Vec::new();
        for mut manifest in manifests {
            for at in TEMPLATES {
                if let Some(template) = manifest.pointer_mut(at) {
                    for_each_input(template, |input| open.push(input.take()));
                }
            }
        }
        self.open_inputs = Some(open);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.open_inputs.is_none()
    }

    pub fn hides_all(&self) -> bool {
        self.relation == Relation::Same && self.fields.is_whole()
    }

    /// Whether a write would leave every hidden field, and the mark that hides it, as it was.
    pub fn is_kept(&self, before: &Value, after: &Value) -> bool {
        let mark = |it: &Value| it["metadata"]["annotations"][names::SECRET].clone();
        mark(before) == mark(after) && self.fields.secrets(before) == self.fields.secrets(after)
    }

    pub fn hide_object(&self, object: &mut Value) {
        if self.is_empty() {
            return;
        }
        if let Some(metadata) = object.get_mut("metadata") {
            let copies = json!({"managedFields": null, "annotations": {LAST_APPLIED: null}});
            json_patch::merge(metadata, &copies);
        }
        match self.relation {
            Relation::Same => *object = self.masked(object),
            Relation::Templated | Relation::Derived => {
                self.hide_template(object);
                self.hide_metadata(object);
            }
            Relation::Event => {
                for field in ["message", "note"] {
                    object
                        .get_mut(field)
                        .into_iter()
                        .for_each(|it| self.hide_words(it));
                }
            }
        }
        self.hide_copies(object);
    }

    /// Hides the secrets in one cell of a table.
    pub fn hide_cell(&self, cell: &mut Value) {
        let is_sentence = cell.as_str().is_some_and(|text| text.contains(' '));
        match cell.as_str() {
            _ if self.relation == Relation::Event && is_sentence => self.hide_words(cell),
            // A column can join the values of several containers.
            Some(text) if text.split(',').any(|part| self.values.contains(part)) => {
                *cell = HIDDEN.into()
            }
            None if self.values.contains(&cell.to_string()) => *cell = HIDDEN.into(),
            _ => self.values.hide_copies(cell),
        }
    }

    /// Hides the secrets that an error quotes.
    pub fn hide_status(&self, status: &mut Value) {
        if self.is_empty() {
            return;
        }
        let hide = |value: &mut Value| {
            if let Value::String(text) = value {
                *text = self.values.cut_from(&without_objects(text));
            }
        };
        let causes = status
            .pointer_mut("/details/causes")
            .and_then(Value::as_array_mut);
        for cause in causes
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            cause
                .iter_mut()
                .filter(|(key, _)| *key != "reason")
                .for_each(|(_, text)| hide(text));
        }
        status.get_mut("message").into_iter().for_each(hide);
    }

    fn hide_words(&self, value: &mut Value) {
        if let Value::String(text) = value {
            *text = self.values.cut_from(text);
        }
    }

    fn masked(&self, object: &Value) -> Value {
        let mut masked = self.fields.masked(object);
        keep_types(object, &mut masked, false);
        masked
    }

    /// A controller copies its object's labels and annotations, and the template's, to what it makes.
    fn hide_metadata(&self, object: &mut Value) {
        for (at, field) in [
            ("/metadata/labels", "labels"),
            ("/metadata/annotations", "annotations"),
            ("/spec/selector/matchLabels", "labels"),
        ] {
            let Some(map) = object.pointer_mut(at) else {
                continue;
            };
            for place in ["", TEMPLATES[0], TEMPLATES[1]] {
                let at = format!("{place}/metadata/{field}");
                let mut masked = self.masked(&nested(&at, map));
                *map = masked.pointer_mut(&at).map(Value::take).unwrap_or_default();
            }
            if self.fields.is_whole() && field == "annotations" {
                *map = Value::Null;
            }
        }
    }

    /// The masks are for the applied object, so the template is put where that would have it.
    fn hide_template(&self, object: &mut Value) {
        let Some(original) = template_of(object) else {
            return;
        };
        let masked = TEMPLATES
            .into_iter()
            .try_fold(original.clone(), |template, at| {
                let masked = self.masked(&nested(at, &template)).pointer_mut(at)?.take();
                masked["spec"]["containers"][0]
                    .is_object()
                    .then_some(masked)
            });
        let is_exact =
            masked.is_some() && self.relation == Relation::Templated && !self.fields.is_whole();
        let mut template = masked.unwrap_or(original);
        let open = if is_exact {
            self.open_inputs.as_deref()
        } else {
            Some(&[][..])
        };
        for_each_input(&mut template, |input| {
            if open.is_some_and(|open| !open.contains(input)) {
                *input = if input.is_array() {
                    json!([HIDDEN])
                } else {
                    HIDDEN.into()
                };
            }
        });
        if let Some(slot) = template_place(object).and_then(|at| object.pointer_mut(at)) {
            slot["spec"] = template["spec"].take();
            for field in ["labels", "annotations"] {
                if let Some(map) = slot.pointer_mut(&format!("/metadata/{field}")) {
                    *map = template["metadata"][field].take();
                }
            }
        }
    }

    fn hide_copies(&self, value: &mut Value) {
        match value {
            Value::Object(map) => (map.iter_mut())
                .filter(|(key, _)| !IDENTIFYING.contains(&key.as_str()))
                .for_each(|(_, field)| self.hide_copies(field)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_copies(item)),
            Value::String(_) => self.values.hide_copies(value),
            _ => {}
        }
    }
}

/// A pod is its own template, and a ControllerRevision has one in its data.
fn template_place(object: &Value) -> Option<&'static str> {
    let has_containers = |at: &&str| {
        object
            .pointer(at)
            .is_some_and(|it| it["spec"]["containers"].is_array())
    };
    ["", "/spec/template", "/data/spec/template"]
        .into_iter()
        .find(has_containers)
}

fn template_of(object: &Value) -> Option<Value> {
    let found = object.pointer(template_place(object)?)?;
    let (labels, annotations) = (
        &found["metadata"]["labels"],
        &found["metadata"]["annotations"],
    );
    Some(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": found["spec"]}))
}

/// Returns an object that has nothing but `value`, at `pointer`.
fn nested(pointer: &str, value: &Value) -> Value {
    let keys = pointer.rsplit('/').filter(|key| !key.is_empty());
    keys.fold(value.clone(), |inner, key| json!({key: inner}))
}

/// Visits every place through which a pod usually gets a setting.
fn for_each_input(template: &mut Value, mut visit: impl FnMut(&mut Value)) {
    let annotations = template
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut);
    (annotations.into_iter().flatten()).for_each(|(_, value)| visit(value));
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            for field in ["command", "args"] {
                container.get_mut(field).into_iter().for_each(&mut visit);
            }
            let variables = container.get_mut("env").and_then(Value::as_array_mut);
            let values = variables
                .into_iter()
                .flatten()
                .filter_map(|it| it.get_mut("value"));
            values.for_each(&mut visit);
        }
    }
}

/// An error can quote a whole object, in an escaped form and with older values in its metadata.
fn without_objects(message: &str) -> String {
    let Some((before, rest)) = message.split_once('{') else {
        return message.to_owned();
    };
    let after = rest.rsplit_once('}').map_or("", |(_, after)| after);
    format!("{before}{HIDDEN}{after}")
}

/// Mends `masked` where a placeholder has the wrong type. Returns false if it must be left out.
fn keep_types(original: &Value, masked: &mut Value, is_typed: bool) -> bool {
    match (original, &mut *masked) {
        (Value::Object(before), Value::Object(after)) => {
            after.retain(|key, value| match before.get(key) {
                Some(was) => keep_types(was, value, is_typed || TYPED.contains(&key.as_str())),
                None => !is_typed,
            });
        }
        (Value::Array(before), Value::Array(after)) => {
            let mut before = before.iter();
            after.retain_mut(|item| {
                before
                    .next()
                    .is_some_and(|was| keep_types(was, item, is_typed))
            });
        }
        (before, after) if before == after => {}
        (Value::String(_), _) => return !is_typed,
        (Value::Array(items), _) if items.iter().all(Value::is_string) => *masked = json!([HIDDEN]),
        _ => return false,
    }
    true
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};

    use super::*;

    fn pod(password: &str) -> Value {
        let env =
            json!([{"name": "PASSWORD", "value": password}, {"name": "LEVEL", "value": "info"}]);
        json!({"metadata": {"name": "hunter2-long-0", "annotations": {"sum": "abc"}}, "spec": {"containers": [{
            "name": "app", "args": ["--pin", "1234"], "env": env,
            "ports": [{"containerPort": 4711}], "resources": {"limits": {"cpu": "77m"}},
        }]}})
    }

    fn deployment() -> Value {
        let container = json!({"args": true, "env": {"name=PASSWORD": {"value": true}}, "ports": true, "resources": {"limits": {"cpu": true}}});
        let mask = json!({"spec": {"replicas": true, "template": {"spec": {"containers": {"name=app": container}}}}});
        let mut object = json!({
            "metadata": {
                "annotations": {names::SECRET: mask.to_string(), LAST_APPLIED: "1234"},
                "managedFields": [{"fieldsV1": {"k:4711": {}}}],
            },
            "spec": {"replicas": 31, "selector": {}, "template": pod("hunter2-long")},
            "status": {"conditions": [{"type": "A", "status": "False", "message": "bad hunter2-long"}]},
        });
        object["spec"]["template"]["metadata"]["name"] = Value::Null;
        object
    }

    fn mask(relation: Relation, root: &Value, live: &Value) -> Mask {
        Mask::new(
            relation,
            SecretFields::of(root),
            std::slice::from_ref(root),
            live,
        )
    }

    fn shown(relation: Relation, root: &Value, mut live: Value) -> Value {
        mask(relation, root, &live).hide_object(&mut live);
        live
    }

    fn assert_lacks(shown: &Value, secrets: &[&str]) {
        let text = shown.to_string().replace("hunter2-long-0", "");
        for secret in secrets {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }

    #[test]
    fn a_masked_object_keeps_its_types_and_its_open_fields() {
        let shown = shown(Relation::Same, &deployment(), deployment());
        assert_lacks(&shown, &["hunter2", "1234", "4711", "77m", "31"]);
        let typed: Deployment = serde_json::from_value(shown.clone()).unwrap();
        assert_eq!(typed.spec.unwrap().replicas, None);
        let container = &shown["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["args"], json!([HIDDEN]));
        assert_eq!(container["env"][1]["value"], "info");
        assert_eq!(container["resources"], json!({"limits": {}}));
    }

    #[test]
    fn pods_and_replica_sets_hide_what_their_workload_does_even_with_an_older_value() {
        let set = json!({"spec": {"template": pod("old")}});
        for (live, at) in [(pod("old"), ""), (set, "/spec/template")] {
            let shown = shown(Relation::Templated, &deployment(), live);
            assert_lacks(&shown, &["old", "1234", "4711", "77m"]);
            let pod: Pod = serde_json::from_value(shown.pointer(at).unwrap().clone()).unwrap();
            assert_eq!(pod.metadata.name.unwrap(), "hunter2-long-0");
            assert!(shown.to_string().contains("info"));
        }
    }

    #[test]
    fn a_pod_hides_all_its_inputs_if_it_is_not_known_where_the_secrets_went() {
        let marked = |mark: &str| json!({"metadata": {"annotations": {names::SECRET: mark}}, "spec": {"key": "hunter2-long"}});
        for (relation, mark) in [
            (Relation::Derived, r#"{"spec": {"key": true}}"#),
            (Relation::Templated, r#"{"spec": true}"#),
            (Relation::Templated, "true"),
        ] {
            let mut live = pod("x7");
            live["spec"]["hostname"] = "at-hunter2-long".into();
            let shown = shown(relation, &marked(mark), live);
            assert_lacks(&shown, &["x7", "1234", "abc", "hunter2"]);
            assert_eq!(shown["spec"]["containers"][0]["name"], "app", "{mark}");
        }
    }

    #[test]
    fn events_errors_and_cells_do_not_quote_a_secret() {
        let event = shown(
            Relation::Event,
            &deployment(),
            json!({"message": "pin 1234 is wrong"}),
        );
        assert_eq!(event["message"], "(hidden) (hidden) is wrong");
        let mask = mask(Relation::Same, &deployment(), &deployment());
        let mut status =
            json!({"message": "not 1234", "details": {"causes": [{"message": "77m"}]}});
        mask.hide_status(&mut status);
        assert_lacks(&status, &["1234", "77m"]);
        let mut cells = [
            json!("a,1234"),
            json!(31),
            json!("x hunter2-long"),
            json!("Running"),
        ];
        cells.iter_mut().for_each(|cell| mask.hide_cell(cell));
        assert_eq!(cells, [HIDDEN, HIDDEN, HIDDEN, "Running"]);
    }

    #[test]
    fn an_error_quotes_no_object() {
        let mut status = json!({"message": r#"patch: Invalid value: "{\"a\":{\"b\":\"older\"}}": not a number"#});
        mask(Relation::Same, &deployment(), &deployment()).hide_status(&mut status);
        assert_eq!(
            status["message"],
            r#"patch: Invalid value: "(hidden)": not a number"#
        );
    }

    #[test]
    fn an_older_pod_shows_only_the_inputs_that_a_manifest_still_has() {
        let mut unmarked = json!({"spec": {"template": pod("")}});
        unmarked["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["--pin-file"]);
        let mut live = pod("hunter2");
        let mask = mask(Relation::Templated, &unmarked, &live);
        mask.with_inputs_of([unmarked].into_iter())
            .hide_object(&mut live);
        assert_lacks(&live, &["hunter2", "1234"]);
        assert_eq!(live["spec"]["containers"][0]["env"][1]["value"], "info");
    }

    #[test]
    fn a_hidden_label_or_annotation_is_hidden_wherever_a_controller_copies_it() {
        let mark = json!({
            "metadata": {"annotations": {"note": true}},
            "spec": {"template": {"metadata": {"labels": {"tenant": true}}}},
        });
        let root = json!({"metadata": {"annotations": {names::SECRET: mark.to_string()}}});
        let labels = json!({"tenant": "t7", "app": "web"});
        let set = json!({
            "metadata": {"labels": labels, "annotations": {"note": "n7"}},
            "spec": {"selector": {"matchLabels": labels}},
        });
        let shown = shown(Relation::Templated, &root, set);
        assert_lacks(&shown, &["t7", "n7"]);
        assert_eq!(shown["spec"]["selector"]["matchLabels"]["app"], "web");
    }

    #[test]
    fn a_write_may_change_the_open_fields_and_no_others() {
        const APP: &str = "/spec/template/spec/containers/0";
        let mask = mask(Relation::Same, &deployment(), &deployment());
        for (at, value, wanted) in [
            (format!("{APP}/env/1/value"), json!("debug"), true),
            (format!("{APP}/env/0/value"), json!("other"), false),
            (format!("{APP}/env/0/name"), json!("RENAMED"), false),
            (format!("{APP}/name"), json!("renamed"), false),
            (format!("{APP}/ports"), Value::Null, false),
            ("/metadata/annotations".to_owned(), Value::Null, false),
        ] {
            let mut after = deployment();
            *after.pointer_mut(&at).unwrap() = value;
            assert_eq!(mask.is_kept(&deployment(), &after), wanted, "{at}");
        }
    }

    #[test]
    fn an_object_with_no_secrets_is_served_as_it_is() {
        let live = json!({"metadata": {"managedFields": [{}]}, "spec": pod("x")["spec"]});
        assert_eq!(shown(Relation::Derived, &json!({}), live.clone()), live);
    }
}
