//! Converts an AddOnTemplate to a template that changes manifests as OCM's addon manager does.
//!
//! The manifests come out the same, so taking over a running addon restarts no pod.

use std::collections::BTreeSet;

use pennant_api::names;
use serde_json::{Map, Value, json};

use super::{
    catalog::{Catalog, Entry},
    config::{DEFAULT_NAMESPACE, WorkloadIds},
    fields::Field,
    metadata::{self, Role},
    report::Level,
    template::{self, Yaml, quote},
    work::{self, ImportedWork},
};

pub const HUB_KUBECONFIG: (&str, &str) = ("HUB_KUBECONFIG", "/managed/hub-kubeconfig/kubeconfig");
const ORPHAN: &str = "addon.open-cluster-management.io/deletion-orphan";
const PRE_DELETE: &str = "addon.open-cluster-management.io/addon-pre-delete";
const PRE_DELETE_LABEL: &str = "open-cluster-management.io/addon-pre-delete";
const CONTAINERS: &str = "spec.template.spec.containers";
const MOVED: &str = "config.installNamespace is defined";
const PROXY_CA: &str = "config.proxy is defined and config.proxy.caBundle is defined";

const PRELUDE: &str = "{%- set config = values.configs[values.config] %}\n";
const MIRRORED: &str = r#"{%- macro mirrored(image) %}
{%- set found = namespace(image=image) %}
{%- for registry in config.registries | default([]) %}
{%- if not registry.source %}{% set found.image = registry.mirror ~ "/" ~ (image | split("/") | last) %}
{%- elif image is startingwith(registry.source) %}{% set found.image = registry.mirror ~ image[(registry.source | length):] %}
{%- endif %}
{%- endfor %}
{{- found.image }}
{%- endmacro %}
"#;

pub struct Template {
    addon: String,
    pub work: ImportedWork,
    /// The variables that a config must set.
    pub variables: BTreeSet<String>,
    /// Whether the template has the field `registration`, for which OCM sets `HUB_KUBECONFIG`.
    pub registers: bool,
    mounts: Vec<Mount>,
}

struct Mount {
    name: String,
    path: String,
    source: Value,
}

impl Template {
    pub fn read(catalog: &Catalog, entry: &Entry, addon: &str) -> Self {
        let (metadata, mut spec) = catalog.open(entry);
        metadata::read(metadata, Role::Part);
        if spec.take("addonName").name() != addon {
            spec.location
                .at("addonName")
                .note(format!("is not {addon}, which uses it"));
        }
        let mut work = work::read(spec.take("agentSpec"), true);
        let (mut variables, mut braces) = (BTreeSet::new(), false);
        for manifest in &mut work.manifests {
            braces |= template::collect_variables(manifest, &mut variables);
            translate_annotations(manifest);
        }
        if braces {
            spec.location
                .at("agentSpec")
                .note("a `{{` that starts no {{VARIABLE}} stays as text, where OCM erased it");
        }
        variables.remove("CLUSTER_NAME");
        let registration = spec.take("registration");
        let registers = !registration.peek().is_null();
        let mounts = registration
            .items()
            .into_iter()
            .filter_map(|item| credentials(item, addon))
            .collect();
        Self {
            addon: addon.to_owned(),
            work,
            variables,
            registers,
            mounts,
        }
    }

    pub fn add_targets(&self, targets: &mut WorkloadIds) {
        for manifest in &self.work.manifests {
            targets
                .workloads
                .extend(workload_id(manifest, ["Deployment", "StatefulSet"]));
            targets.containers.extend(container_ids(manifest));
        }
    }

    /// `used` has every setting that any of the addon's configs has.
    pub fn text(&self, used: &Value) -> String {
        let mut out = PRELUDE.to_owned();
        if !used["registries"].is_null() {
            out += MIRRORED;
        }
        self.namespace(used).write(&mut out);
        for manifest in &self.work.manifests {
            self.decorated(manifest, used).write(&mut out);
        }
        if !used["proxy"]["caBundle"].is_null() {
            let name = format!("{}-proxy-ca", self.addon);
            let metadata = json!({"name": name, "namespace": DEFAULT_NAMESPACE});
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca-bundle.crt": ""}});
            let mut map = self.decorated(&map, used);
            let bundle = ("ca-bundle.crt".to_owned(), code("config.proxy.caBundle"));
            map.change("data", |_| Yaml::Map([bundle].into()));
            map.when(PROXY_CA, Yaml::Absent).write(&mut out);
        }
        out
    }

    /// Adds a Namespace if the template has none. Most have none, since OCM's agent creates it.
    fn namespace(&self, used: &Value) -> Yaml {
        let all = &self.work.manifests;
        if all.iter().any(|manifest| manifest["kind"] == "Namespace") {
            return Yaml::Absent;
        }
        let named = |name: &str| {
            let metadata = json!({"name": name, "annotations": {names::PRUNE: "never"}});
            Yaml::from(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
        };
        let first = all
            .iter()
            .find_map(|manifest| manifest["metadata"]["namespace"].as_str());
        let own = first.filter(|name| !["", "default", "kube-system"].contains(name));
        let own = own.map_or(Yaml::Absent, named);
        if used["installNamespace"].is_null() || first.is_none() {
            return own;
        }
        let mut moved = named("");
        moved.change("metadata.name", |_| code("config.installNamespace"));
        moved.when(MOVED, own)
    }

    fn decorated(&self, manifest: &Value, used: &Value) -> Yaml {
        let mut yaml = Yaml::from(manifest);
        if !used["installNamespace"].is_null() {
            relocate(&mut yaml, manifest);
        }
        if let Some(id) = workload_id(manifest, ["Deployment", "StatefulSet"]) {
            yaml.change("spec.replicas", |own| match own {
                Yaml::Expression(text) => code(&format!("({text}) | int")),
                other => other,
            });
            override_by_id(&mut yaml, "spec.replicas", "replicas", &id, used);
        }
        let ids = container_ids(manifest);
        if ids.is_empty() {
            return yaml;
        }
        for key in ["nodeSelector", "tolerations"] {
            if !used[key].is_null() {
                let setting = format!("config.{key}");
                let path = format!("spec.template.spec.{key}");
                yaml.change(&path, |own| {
                    code(&setting).when(&format!("{setting} is defined"), own)
                });
            }
        }
        let proxy_ca = Mount {
            name: "proxy-ca-bundle".to_owned(),
            path: "/managed/proxy-ca".to_owned(),
            source: json!({"configMap": {"name": format!("{}-proxy-ca", self.addon)}}),
        };
        let mut mounts: Vec<_> = self.mounts.iter().map(|mount| (mount, None)).collect();
        mounts
            .extend((!used["proxy"]["caBundle"].is_null()).then_some((&proxy_ca, Some(PROXY_CA))));
        for (container, id) in yaml.items(CONTAINERS).iter_mut().zip(&ids) {
            self.set_environment(container, used);
            override_by_id(container, "resources", "resources", id, used);
            container.change("image", |own| match own {
                _ if used["registries"].is_null() => own,
                Yaml::Fixed(Value::String(image)) => code(&format!("mirrored({})", quote(&image))),
                Yaml::Expression(image) => code(&format!("mirrored({image})")),
                other => other,
            });
            for (mount, test) in &mounts {
                let item = Yaml::from(&json!({"mountPath": mount.path}));
                put(container, "volumeMounts", &mount.name, item, *test);
            }
        }
        for (mount, test) in mounts {
            put(
                &mut yaml,
                "spec.template.spec.volumes",
                &mount.name,
                Yaml::from(&mount.source),
                test,
            );
        }
        yaml
    }

    fn set_environment(&self, container: &mut Yaml, used: &Value) {
        let mut set = |name: &str, value: &str, test: Option<&str>| {
            put(
                container,
                "env",
                name,
                Yaml::Map([("value".to_owned(), code(value))].into()),
                test,
            );
        };
        if self.registers {
            set(HUB_KUBECONFIG.0, "config.variables.HUB_KUBECONFIG", None);
        }
        set("CLUSTER_NAME", "cluster.name", None);
        if !used["installNamespace"].is_null() {
            set("INSTALL_NAMESPACE", "config.installNamespace", Some(MOVED));
        }
        for (key, name) in [
            ("httpProxy", "HTTP_PROXY"),
            ("httpsProxy", "HTTPS_PROXY"),
            ("noProxy", "NO_PROXY"),
        ] {
            if !used["proxy"][key].is_null() {
                let value = format!("config.proxy.{key}");
                let test = format!("config.proxy is defined and {value} is defined");
                set(name, &value, Some(&test));
                set(&name.to_lowercase(), &value, Some(&test));
            }
        }
        if !used["proxy"]["caBundle"].is_null() {
            set(
                "CA_BUNDLE_FILE_PATH",
                "\"/managed/proxy-ca/ca-bundle.crt\"",
                Some(PROXY_CA),
            );
        }
    }
}

fn code(text: &str) -> Yaml {
    Yaml::Expression(text.to_owned())
}

/// Returns the mount for a registration, so that a running addon keeps its credentials.
fn credentials(registration: Field, addon: &str) -> Option<Mount> {
    let item = registration.peek();
    let (name, folder, secret) = match (
        item["type"].as_str(),
        item["customSigner"]["signerName"].as_str(),
    ) {
        (Some("KubeClient"), _) => (
            "hub-kubeconfig".to_owned(),
            "hub-kubeconfig".to_owned(),
            format!("{addon}-hub-kubeconfig"),
        ),
        (Some("CustomSigner"), Some(signer)) => {
            let signer = signer.replace('/', "-");
            let secret = format!("{addon}-{signer}-client-cert");
            (format!("cert-{}", signer.replace('.', "-")), signer, secret)
        }
        _ => {
            registration.discard(Level::Lost, "Pennant gives addons no credentials");
            return None;
        }
    };
    registration.discard(Level::Lost, format!("Pennant gives addons no credentials; the pods still mount the Secret {secret}, which you must provide and renew"));
    Some(Mount {
        name,
        path: format!("/managed/{folder}"),
        source: json!({"secret": {"secretName": secret}}),
    })
}

/// Adds Pennant's annotations. Otherwise a kept object would be pruned, and a cleanup Job would run
/// at once.
fn translate_annotations(manifest: &mut Value) {
    let runs = manifest["kind"] == "Job" || manifest["kind"] == "Pod";
    let Some(Value::Object(metadata)) = manifest.get_mut("metadata") else {
        return;
    };
    let has =
        |section: &str, key: &str| metadata.get(section).and_then(|all| all.get(key)).is_some();
    let mut added = Map::new();
    if has("annotations", ORPHAN) {
        added.insert(names::PRUNE.to_owned(), "never".into());
    }
    if runs && (has("annotations", PRE_DELETE) || has("labels", PRE_DELETE_LABEL)) {
        added.insert("helm.sh/hook".to_owned(), "pre-delete".into());
    }
    match metadata.get_mut("annotations") {
        Some(Value::Object(annotations)) => annotations.extend(added),
        _ if added.is_empty() => {}
        _ => drop(metadata.insert("annotations".to_owned(), added.into())),
    }
}

fn workload_id(manifest: &Value, kinds: [&str; 2]) -> Option<String> {
    let kind = kinds
        .iter()
        .find(|kind| manifest["kind"] == **kind && manifest["apiVersion"] == "apps/v1")?;
    Some(format!(
        "{}s:{}",
        kind.to_lowercase(),
        manifest["metadata"]["name"].as_str()?
    ))
}

/// OCM changes the pods of these two kinds only, and not their init containers.
fn container_ids(manifest: &Value) -> Vec<String> {
    let Some(workload) = workload_id(manifest, ["Deployment", "DaemonSet"]) else {
        return Vec::new();
    };
    let containers = manifest["spec"]["template"]["spec"]["containers"].as_array();
    let id = |container: &Value| {
        format!(
            "{workload}:{}",
            container["name"].as_str().unwrap_or_default()
        )
    };
    containers.into_iter().flatten().map(id).collect()
}

fn relocate(yaml: &mut Yaml, manifest: &Value) {
    let moved = |own| code("config.installNamespace").when(MOVED, own);
    if manifest["metadata"]["namespace"]
        .as_str()
        .is_some_and(|name| !name.is_empty())
    {
        yaml.change("metadata.namespace", moved);
    }
    match manifest["kind"].as_str() {
        Some("Namespace") => yaml.change("metadata.name", moved),
        Some("RoleBinding" | "ClusterRoleBinding") => {
            (yaml.items("subjects").iter_mut())
                .for_each(|subject| subject.change("namespace", moved));
        }
        _ => {}
    }
}

fn override_by_id(yaml: &mut Yaml, path: &str, setting: &str, id: &str, used: &Value) {
    if !used[setting][id].is_null() {
        let value = format!("config.{setting}[{}]", quote(id));
        let test = format!("config.{setting} is defined and {value} is defined");
        yaml.change(path, |own| code(&value).when(&test, own));
    }
}

/// Adds `item` to a list under `name`, or replaces the item of that name. OCM would add a
/// duplicate, which a server-side apply refuses.
fn put(parent: &mut Yaml, path: &str, name: &str, mut item: Yaml, test: Option<&str>) {
    item.change("name", |_| Yaml::Fixed(name.into()));
    let guarded = |new: Yaml, own| match test {
        Some(test) => new.when(test, own),
        None => new,
    };
    let same = |own: &&mut Yaml| matches!(own, Yaml::Map(map) if matches!(map.get("name"), Some(Yaml::Fixed(own)) if own == name));
    parent.change(path, |list| match list {
        Yaml::List(mut items) if !items.is_empty() => {
            match items.iter_mut().find(same) {
                Some(own) => *own = guarded(item, std::mem::take(own)),
                None => items.push(guarded(item, Yaml::Absent)),
            }
            Yaml::List(items)
        }
        none => guarded(Yaml::List(vec![item]), none),
    });
}
