//! Fields that the server derives from others. Nobody owns them, so they go stale when an apply
//! changes their source. If the work takes them over first, the apply drops them and the server
//! derives them again. Pure.

use pennant_manifest::object_ref::ObjectRef;
use serde_json::{Map, Value, json};

use super::{
    Drift, Subject,
    ownership::Ownership,
    path::{Path, Step},
};
use crate::live_object::pod_spec;

/// Whether an update of this kind depends on the live object's derived fields.
pub fn applies_to(key: &ObjectRef) -> bool {
    pod_spec(key).is_some() || key.is("", "Service") || key.is("networking.k8s.io", "NetworkPolicy")
}

impl Subject<'_> {
    /// Adds to the takeover the derived fields that `manifest` would leave stale.
    pub fn take_stale(&self, manifest: &Value, drift: &mut Drift) {
        let mut owners = Ownership::after(self, drift);
        let stale = stale(self.key, manifest, &owners);
        if !stale.is_empty() {
            stale.iter().for_each(|path| owners.take(path));
            drift.takeover = Some(owners.into_entries());
        }
    }

    /// Whether the manifest asks a headless Service for an address. The server would take that
    /// apply and keep `None`.
    pub fn stays_headless(&self, manifest: &Value, drift: &Drift) -> bool {
        self.key.is("", "Service")
            && self.live.value["spec"]["clusterIP"] == "None"
            && text(&manifest["spec"]["clusterIP"]).is_none()
            && manifest["spec"]["type"] != "ExternalName"
            && Ownership::after(self, drift).is_ours(&Path::fields(&["spec", "clusterIP"]))
    }
}

fn stale(key: &ObjectRef, manifest: &Value, owners: &Ownership<'_>) -> Vec<Path> {
    let live = owners.live();
    let (wanted, spec) = (&manifest["spec"], &live["spec"]);
    let field: Option<&[&str]> = match (key.group.as_str(), key.kind.as_str()) {
        ("apps", "Deployment") if wanted["strategy"]["type"] == "Recreate" => {
            Some(&["spec", "strategy", "rollingUpdate"])
        }
        ("apps", "StatefulSet" | "DaemonSet") if wanted["updateStrategy"]["type"] == "OnDelete" => {
            Some(&["spec", "updateStrategy", "rollingUpdate"])
        }
        ("", "ReplicationController")
            if spec["selector"] == *pod_labels(spec) && pod_labels(wanted) != pod_labels(spec) =>
        {
            Some(&["spec", "selector"])
        }
        ("networking.k8s.io", "NetworkPolicy")
            if spec["policyTypes"] != policy_types(wanted)
                && (spec["policyTypes"] == policy_types(spec)
                    || owners.is_nobodys(&Path::fields(&["spec", "policyTypes"]))) =>
        {
            Some(&["spec", "policyTypes"])
        }
        // An injected caBundle would keep the webhook in place.
        _ if key.is_crd() && owners.is_ours(&Path::fields(&["spec", "conversion", "webhook"])) => {
            Some(&["spec", "conversion", "webhook"])
        }
        _ => None,
    };
    let mut found = Vec::from_iter(field.map(Path::fields));
    found.retain(|path| path.get(manifest).is_none_or(Value::is_null));
    if let Some(pod) = pod_spec(key) {
        found.extend(account(key, &pod, manifest, owners));
        // These fields are immutable in a bare Pod.
        if !key.is("", "Pod") {
            found.extend(item_defaults(&pod, manifest, live));
        }
    }
    found.retain(|path| path.get(live).is_some() && !owners.is_another_works(path));
    found
}

fn pod_labels(spec: &Value) -> &Value {
    &spec["template"]["metadata"]["labels"]
}

fn policy_types(spec: &Value) -> Value {
    match spec["egress"][0].is_null() {
        true => json!(["Ingress"]),
        false => json!(["Ingress", "Egress"]),
    }
}

/// `serviceAccountName` and its old name `serviceAccount` each fill in the other.
fn account(key: &ObjectRef, pod: &Path, manifest: &Value, owners: &Ownership<'_>) -> Vec<Path> {
    let both = ["serviceAccountName", "serviceAccount"].map(|name| pod.join(field(name)));
    let [name, alias] = both.each_ref().map(|path| path.get(manifest));
    let is_stale = match (name.and_then(text), alias.and_then(text)) {
        (Some(_), _) => false,
        (None, Some(wanted)) => both[0].get(owners.live()).and_then(text) != Some(wanted),
        (None, None) => {
            // Admission sets a Pod's account, and the account of a Pod or a Job is immutable.
            let is_fixed = key.is("", "Pod") || key.is_job();
            both.iter().any(|path| owners.is_ours(path))
                || (!is_fixed && both.iter().all(|path| owners.is_nobodys(path)))
        }
    };
    both.into_iter().filter(|_| is_stale).collect()
}

/// Finds stale defaults: a pull policy from an image's tag, or a sourceless volume's `emptyDir`.
fn item_defaults(pod: &Path, manifest: &Value, live: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    for list in ["containers", "initContainers", "volumes"].map(|name| pod.join(field(name))) {
        for wanted in list
            .get(manifest)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
        {
            let name = Map::from_iter([("name".to_owned(), wanted["name"].clone())]);
            let path = list.join(Step::Item(name));
            let Some(item) = path.get(live) else { continue };
            if has_stale_policy(wanted, item, "image", "imagePullPolicy") {
                found.push(path.join(field("imagePullPolicy")));
            }
            if has_stale_policy(&wanted["image"], &item["image"], "reference", "pullPolicy") {
                found.push(path.join(field("image")).join(field("pullPolicy")));
            }
            let has_source = wanted.as_object().is_some_and(|fields| fields.len() > 1);
            if item["emptyDir"] == json!({}) && wanted["emptyDir"].is_null() && has_source {
                found.push(path.join(field("emptyDir")));
            }
        }
    }
    found
}

fn has_stale_policy(wanted: &Value, live: &Value, image: &str, policy: &str) -> bool {
    let [next, last] = [wanted, live].map(|item| text(&item[image]).map(pull_policy));
    wanted[policy].is_null() && next.is_some() && next != last && last == live[policy].as_str()
}

fn pull_policy(image: &str) -> &'static str {
    let (named, digest) = image.split_once('@').unwrap_or((image, ""));
    let last = named.rsplit('/').next().unwrap_or_default();
    match last.split_once(':') {
        Some((_, "latest")) => "Always",
        None if digest.is_empty() => "Always",
        _ => "IfNotPresent",
    }
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn field(name: &str) -> Step {
    Step::Field(name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_image_that_may_move_is_always_pulled() {
        for (image, policy) in [
            ("app", "Always"),
            ("registry:5000/app", "Always"),
            ("app:latest", "Always"),
            ("app:latest@sha256:00", "Always"),
            ("app@sha256:00", "IfNotPresent"),
            ("registry:5000/app:1", "IfNotPresent"),
        ] {
            assert_eq!(pull_policy(image), policy, "{image}");
        }
    }
}
