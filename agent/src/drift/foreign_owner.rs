//! Detaches an object from the tool that installed it: its fields and its owner references. Pure.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use pennant_api::{
    names::{HELM_NAMESPACE, HELM_RELEASE},
    options::Tool,
};
use pennant_manifest::diff;
use serde_json::{Value, json};

use super::{Drift, Fields, Subject, added, below, edits, fields, fields_of_all};
use crate::{
    labels,
    live_object::{LiveObject, is_status, manager},
};

const OCM_OWNER: &str = "work.open-cluster-management.io/";

/// The namespace and the name of the Helm release that an object belongs to.
pub fn helm_release(live: &LiveObject) -> Option<(String, String)> {
    let [namespace, name] = [HELM_NAMESPACE, HELM_RELEASE].map(|it| live.annotation(it));
    Some((namespace?.to_owned(), name?.to_owned()))
}

fn ocm_owners(live: &LiveObject) -> impl Iterator<Item = &str> {
    let all = live.metadata.owner_references.iter().flatten();
    all.filter(|owner| owner.api_version.starts_with(OCM_OWNER))
        .map(|owner| owner.uid.as_str())
}

/// Whether the entry is the tool's. Manager names vary, so owning the tool's marker counts too.
fn is_tools(tool: Tool, live: &LiveObject, entry: &ManagedFieldsEntry) -> bool {
    let (name, metadata) = (manager(entry), below(fields(entry), "f:metadata"));
    let holds =
        |map: &str, key: String| below(metadata, map).is_some_and(|set| set.contains_key(&key));
    let is_its = match tool {
        Tool::Helm => name == "helm" || holds("f:annotations", format!("f:{HELM_RELEASE}")),
        Tool::Ocm => {
            name.starts_with("work-agent")
                || ocm_owners(live)
                    .any(|uid| holds("f:ownerReferences", format!("k:{}", json!({"uid": uid}))))
        }
    };
    is_its && !is_status(entry) && labels::work_of_manager(name).is_none()
}

/// Whether the manager installs manifests, unlike an operator that fills in fields.
pub fn is_installer(live: &LiveObject, entry: &ManagedFieldsEntry) -> bool {
    [
        "argocd-controller",
        "before-first-apply",
        "helm-controller",
        "kustomize-controller",
    ]
    .contains(&manager(entry))
        || [Tool::Helm, Tool::Ocm]
            .into_iter()
            .any(|tool| is_tools(tool, live, entry))
}

impl Subject<'_> {
    /// Returns a merge patch that detaches the object from `tool`, if one is needed. `with_fields`
    /// also takes over the tool's fields, so that the next apply drops those the manifest lacks.
    pub fn detach_patch(&self, tool: Tool, with_fields: bool) -> Option<Value> {
        let live = self.live;
        let mut metadata = serde_json::Map::new();
        if tool == Tool::Ocm && ocm_owners(live).next().is_some() {
            let all = live.metadata.owner_references.iter().flatten();
            let rest: Vec<_> = all
                .filter(|owner| !owner.api_version.starts_with(OCM_OWNER))
                .collect();
            metadata.insert("ownerReferences".into(), json!(rest));
        }
        let (theirs, rest): (Vec<_>, Vec<_>) =
            (live.managers().iter().cloned()).partition(|entry| is_tools(tool, live, entry));
        if with_fields && !theirs.is_empty() {
            let taken = fields_of_all(&theirs);
            metadata.insert(
                "managedFields".into(),
                json!(self.with_taken_fields(rest, taken)),
            );
            // Removing the digest forces the apply, even if the agent dies before it.
            let mut annotations = json!({labels::applied(self.work): null});
            if live.works().next().is_none() && !self.key.is_namespace() {
                annotations[labels::ADOPTED] = super::adopted_fields(live).into();
            }
            metadata.insert("annotations".into(), annotations);
        }
        (!metadata.is_empty()).then(|| json!({"metadata": metadata}))
    }

    /// Returns the live values of all fields that the first write of `manifest` can change. The
    /// tool's own labels and annotations are left out.
    pub fn before_adoption(&self, tool: Option<Tool>, manifest: &Value) -> Value {
        let live = self.live;
        let is_theirs =
            |entry: &&ManagedFieldsEntry| tool.is_some_and(|tool| is_tools(tool, live, entry));
        let (theirs, rest): (Vec<_>, Vec<_>) = live.managers().iter().partition(is_theirs);
        let rest: Vec<&Fields> = rest.into_iter().filter_map(fields).collect();
        let taken = fields_of_all(theirs);
        let drift = Drift {
            added: added::held_alone(&taken, &live.value, &rest),
            ..Drift::default()
        };
        let mut before = edits::edited(&edits::project(&live.value, manifest), &live.value, &drift);
        drop_defaults(&mut before, manifest);
        before
    }
}

/// Removes the defaults and empty values by which `before` only seems to differ from `manifest`.
fn drop_defaults(before: &mut Value, manifest: &Value) {
    match before {
        Value::Object(map) => {
            for (name, value) in map.iter_mut() {
                drop_defaults(value, &manifest[name]);
            }
            map.retain(|name, value| {
                !manifest[name].is_null()
                    || !(is_empty_value(value) || is_server_default(name, value))
            });
            for (name, value) in manifest.as_object().into_iter().flatten() {
                if is_empty_value(value)
                    || ["", "0", "false"].contains(&value.to_string().trim_matches('"'))
                {
                    map.entry(name).or_insert_with(|| value.clone());
                }
            }
        }
        Value::Array(list) => {
            let wanted = manifest.as_array().map_or(&[][..], Vec::as_slice);
            let key = diff::identity(list, wanted);
            for (n, item) in list.iter_mut().enumerate() {
                let twin = match key {
                    Some(key) => wanted.iter().find(|other| other[key] == item[key]),
                    None => wanted.get(n),
                };
                drop_defaults(item, twin.unwrap_or(&Value::Null));
            }
        }
        _ => {}
    }
}

fn is_empty_value(value: &Value) -> bool {
    value.is_null() || *value == json!({}) || *value == json!([])
}

/// A client-side tool also owns defaulted fields, which the server sets again if they are dropped.
fn is_server_default(name: &str, value: &Value) -> bool {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let usual: &[&str] = match name {
        HELM_RELEASE | HELM_NAMESPACE | "ownerReferences" | "kubernetes.io/metadata.name" => {
            return true;
        }
        "serviceAccount" | "imagePullPolicy" => return true,
        "app.kubernetes.io/managed-by" => &["Helm"],
        "type" => &["RollingUpdate", "ClusterIP", "Opaque"],
        "maxSurge" => &["25%", "0"],
        "maxUnavailable" => &["25%", "1"],
        "replicas" | "successThreshold" | "timeoutSeconds" => &["1"],
        "periodSeconds" | "revisionHistoryLimit" => &["10"],
        "failureThreshold" => &["3"],
        "progressDeadlineSeconds" => &["600"],
        "terminationGracePeriodSeconds" => &["30"],
        "defaultMode" => &["420"],
        "apiVersion" => &["v1"],
        "apiGroup" => &["rbac.authorization.k8s.io"],
        "dnsPolicy" => &["ClusterFirst"],
        "restartPolicy" => &["Always"],
        "schedulerName" => &["default-scheduler"],
        "terminationMessagePath" => &["/dev/termination-log"],
        "terminationMessagePolicy" => &["File"],
        "protocol" => &["TCP"],
        "scheme" => &["HTTP"],
        "sessionAffinity" => &["None"],
        "internalTrafficPolicy" => &["Cluster"],
        "volumeMode" => &["Filesystem"],
        _ => &[],
    };
    usual.contains(&text.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{drift::ManualManagers, test_fixtures::key};

    /// A ConfigMap that OCM's agent made under another manager name, with a field added by hand.
    fn live() -> LiveObject {
        let owner =
            |api: &str, uid: &str| json!({"apiVersion": api, "kind": "K", "name": "n", "uid": uid});
        let entry = |manager: &str, set: Value| json!({"manager": manager, "operation": "Update", "fieldsV1": set});
        LiveObject::try_from(json!({
            "apiVersion": "v1",
            "metadata": {
                "ownerReferences": [owner("work.open-cluster-management.io/v1", "1"), owner("example.com/v1", "2")],
                "managedFields": [
                    entry("singleton", json!({
                        "f:data": {"f:kept": {}, "f:old": {}, "f:protocol": {}},
                        "f:metadata": {"f:ownerReferences": {r#"k:{"uid":"1"}"#: {}}},
                    })),
                    entry("kubectl", json!({"f:data": {"f:note": {}}})),
                ],
            },
            "data": {"kept": "1", "old": "1", "protocol": "TCP", "note": "1"},
        }))
        .unwrap()
    }

    fn with_subject<R>(test: impl FnOnce(Subject<'_>) -> R) -> R {
        let (key, live, manual) = (
            key("", "ConfigMap", "ns", "a"),
            live(),
            ManualManagers(Vec::new()),
        );
        test(Subject {
            key: &key,
            work: "w",
            live: &live,
            manual: &manual,
            ignored: &[],
            departed: Vec::new(),
        })
    }

    #[test]
    fn only_the_named_tools_owner_and_fields_are_taken() {
        assert_eq!(with_subject(|it| it.detach_patch(Tool::Helm, true)), None);
        let patch = with_subject(|it| it.detach_patch(Tool::Ocm, true)).unwrap();
        let all = |list: &str, field: &str| -> Vec<Value> {
            patch["metadata"][list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it[field].clone())
                .collect()
        };
        assert_eq!(all("ownerReferences", "uid"), ["2"]);
        assert_eq!(all("managedFields", "manager"), ["kubectl", "pennant/w"]);
        assert!(
            with_subject(|it| it.detach_patch(Tool::Ocm, false)).unwrap()["metadata"]["managedFields"]
                .is_null()
        );
    }

    #[test]
    fn the_preview_has_what_would_go_and_no_default_or_mark() {
        let manifest = json!({"metadata": {"labels": {}}, "data": {"kept": "2"}});
        let before = |tool| with_subject(|it| it.before_adoption(tool, &manifest));
        assert_eq!(
            before(None),
            json!({"metadata": {"labels": {}}, "data": {"kept": "1"}})
        );
        assert_eq!(
            before(Some(Tool::Ocm)),
            json!({"metadata": {"labels": {}}, "data": {"kept": "1", "old": "1"}})
        );
    }
}
