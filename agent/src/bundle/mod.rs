//! A parsed and validated bundle. Pure.
//!
//! Manifests stay compressed. What each reconcile needs to know of them is computed once, here.

pub mod chart_crd;
pub mod drain;
pub mod hook;
mod lists;
mod prepare;
pub mod rules;
pub mod settings;

use std::{collections::HashMap, fmt::Display};

use pennant_api::{
    Problem, Reason,
    applied::Prune,
    digest::Digest,
    names,
    options::{Options, Patch},
};
use pennant_manifest::{
    manifest::{self, Head},
    merge,
    object_ref::ObjectRef,
    patch::{self, Patches},
    secret_fields::SecretFields,
};
use pennant_proto::blob::{Blob, Packed};
use serde_json::{Value, json};

use self::{
    chart_crd::ChartCrd,
    drain::Drain,
    hook::Hook,
    settings::{Configs, Settings},
};
use crate::{
    discovery::ServedResource,
    drift::{derived, ownership},
    labels,
};

fn invalid_manifest(what: impl Display, cause: impl Display) -> Problem {
    Problem::new(Reason::InvalidManifest, format!("{what}: {cause}"))
}

fn invalid_patch(error: patch::Error) -> Problem {
    Problem::new(Reason::InvalidPatch, format!("spec.patches{error}"))
}

#[derive(Debug)]
pub struct Item {
    /// Always has a namespace, since only discovery can tell whether the kind is namespaced.
    pub key: ObjectRef,
    pub version: String,
    /// The digest of the manifest as it is applied.
    pub digest: String,
    pub hook: Option<Box<Hook>>,
    pub prune: Option<Prune>,
    pub recreate: bool,
    pub chart_crd: Option<Box<ChartCrd>>,
    pub secrets: SecretFields,
    /// Whether this is a Job that Kubernetes deletes when it has finished.
    pub expires: bool,
    /// An update must read the object first, or the server would keep or spoil old fields.
    pub needs_read: bool,
    /// Whether this is the work's own namespace, added because no manifest lists it.
    pub implied: bool,
    blob: Blob,
    /// The manifest before the work's patches, if any of them targets it.
    unpatched: Option<Box<Blob>>,
}

impl Item {
    pub fn is_hook(&self) -> bool {
        self.hook.is_some()
    }

    /// The manifest as the work's patches leave it.
    pub fn source(&self) -> Result<Value, Problem> {
        open(&self.blob)
    }

    /// The manifest, patched and prepared. It has no namespace.
    pub fn manifest(&self) -> Result<Value, Problem> {
        self.prepared(self.source()?)
    }

    /// Returns the manifest with `patches` in place of the work's own. A patch that fails is meant
    /// for another version of the manifest, and is skipped.
    pub fn with_patches(&self, patches: &[Patch]) -> Result<Value, Problem> {
        let object = open(self.unpatched.as_deref().unwrap_or(&self.blob))?;
        let step = |object: Value, patch| {
            self.patched(&object, std::slice::from_ref(patch))
                .unwrap_or(object)
        };
        Ok(patches.iter().fold(object, step))
    }

    /// Returns `None` if the patches fail on this version of the manifest.
    pub fn patched(&self, object: &Value, patches: &[Patch]) -> Option<Value> {
        let mut object = object.clone();
        Patches::read(patches)
            .ok()?
            .apply(&mut object, &self.key.namespace)
            .ok()?;
        Some(object)
    }

    pub fn prepared(&self, mut object: Value) -> Result<Value, Problem> {
        prepare::prepare(&self.key, &mut object)
            .map_err(|cause| invalid_manifest(&self.key, cause))?;
        // Doing this in `prepare` would change the digests of objects that are already applied.
        if merge::is_built_in(&self.key.group) {
            lists::normalise(&mut object);
        }
        Ok(object)
    }
}

#[derive(Debug)]
pub struct Bundle {
    pub items: Vec<Item>,
    /// Changes when any manifest or its namespace does.
    pub digest: String,
    /// The digest of the hooks alone. Empty if there are none.
    pub hooks: String,
    /// The kinds that the bundle's own CRDs define, each with its CRD's name.
    pub defines: Vec<(String, ServedResource)>,
    pub configs: Configs,
    pub drains: Vec<Drain>,
    by_name: HashMap<String, Vec<usize>>,
}

impl Bundle {
    pub fn read(packed: &Packed, options: &Options, secret_key: &[u8]) -> Result<Self, Problem> {
        let default_namespace = options.namespace.as_deref().unwrap_or("default");
        let mut patches = Patches::read(&options.patches).map_err(invalid_patch)?;
        let mut items = Vec::new();
        let mut defines = Vec::new();
        for blob in packed.objects() {
            let mut object = open(blob)?;
            let (key, _) = identify(&object, default_namespace)?;
            let (blob, unpatched) = match patches
                .apply(&mut object, default_namespace)
                .map_err(invalid_patch)?
            {
                true => (pack(&key, &mut object)?, Some(Box::new(blob.clone()))),
                false => (blob.clone(), None),
            };
            if key.is_crd() {
                defines.extend(
                    ServedResource::defined_by(&object).map(|served| (key.name.clone(), served)),
                );
            }
            let item = item(object, blob, default_namespace, secret_key)?;
            items.extend(item.map(|item| Item { unpatched, ..item }));
        }
        patches.check_all_matched().map_err(invalid_patch)?;
        if items.is_empty() {
            return Err(Problem::new(
                Reason::NoObjects,
                "every manifest is a test or rollback hook",
            ));
        }
        if options.namespace.is_some()
            && !items
                .iter()
                .any(|i| i.key.is_namespace() && i.key.name == default_namespace)
        {
            let mut object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": default_namespace}});
            let blob = pack(&identify(&object, default_namespace)?.0, &mut object)?;
            let implied = item(object, blob, default_namespace, secret_key)?;
            items.extend(implied.map(|item| Item {
                implied: true,
                ..item
            }));
        }

        let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
        for (n, item) in items.iter().enumerate() {
            by_name.entry(item.key.name.clone()).or_default().push(n);
        }
        let bundle = Self {
            drains: Drain::read_all(&options.drain)?,
            digest: digest_of(items.iter()),
            hooks: digest_of(items.iter().filter(|item| item.hook.is_some())),
            configs: Configs::read(&options.manifest_configs, default_namespace)?,
            items,
            defines,
            by_name,
        };
        bundle.check_drains()?;
        Ok(bundle)
    }

    pub fn settings(&self, item: &Item, key: &ObjectRef, resource: &str) -> Settings<'_> {
        let settings = self.configs.settings(key, resource);
        match item.secrets.is_whole() {
            // Rules copy values into status, where a secret must never go.
            true => Settings {
                feedback: None,
                conditions: None,
                ..settings
            },
            false => settings,
        }
    }

    /// Returns an object's item. A plain manifest wins over hooks of the same name.
    pub fn find(&self, key: &ObjectRef) -> Option<&Item> {
        self.find_all(key).min_by_key(|item| item.hook.is_some())
    }

    /// A key with no namespace stands for a cluster-scoped object.
    pub fn find_all<'a, 'k>(
        &'a self,
        key: &'k ObjectRef,
    ) -> impl Iterator<Item = &'a Item> + use<'a, 'k> {
        let named = self.by_name.get(&key.name).into_iter().flatten();
        named.filter_map(|n| self.items.get(*n)).filter(|item| {
            item.key.is(&key.group, &key.kind)
                && (key.namespace.is_empty() || key.namespace == item.key.namespace)
        })
    }
}

/// Sorts the items first, so that moving a manifest within the list runs no hooks.
fn digest_of<'a>(items: impl Iterator<Item = &'a Item>) -> String {
    let mut parts: Vec<[&str; 2]> = items.map(|i| [&*i.digest, &*i.key.namespace]).collect();
    parts.sort_unstable();
    if parts.is_empty() {
        String::new()
    } else {
        Digest::of_parts(parts.into_iter().flatten()).short()
    }
}

fn open(blob: &Blob) -> Result<Value, Problem> {
    let what = format!("the manifest {}", blob.digest.short());
    let bytes = blob
        .open()
        .map_err(|error| invalid_manifest(&what, error))?;
    serde_json::from_slice(&bytes).map_err(|_| invalid_manifest(&what, "is not JSON"))
}

fn pack(key: &ObjectRef, object: &mut Value) -> Result<Blob, Problem> {
    let json = manifest::canonical(object).map_err(|error| invalid_manifest(key, error))?;
    Blob::new(&json).map_err(|error| invalid_manifest(key, error))
}

fn identify(object: &Value, default_namespace: &str) -> Result<(ObjectRef, String), Problem> {
    let head = Head::of(object).map_err(|error| invalid_manifest("a manifest", error))?;
    let key = ObjectRef {
        group: head.group.to_owned(),
        kind: head.kind.to_owned(),
        namespace: head.namespace.unwrap_or(default_namespace).to_owned(),
        name: head.name.to_owned(),
    };
    Ok((key, head.version.to_owned()))
}

/// Returns `None` for a test or rollback hook, which Pennant never runs.
fn item(
    mut object: Value,
    blob: Blob,
    default_namespace: &str,
    secret_key: &[u8],
) -> Result<Option<Item>, Problem> {
    let (key, version) = identify(&object, default_namespace)?;
    let invalid = |cause: String| invalid_manifest(format!("{} {}", key.kind, key.name), cause);
    let secrets = SecretFields::of(&object);
    let values = secrets.values([&object]);
    prepare::prepare(&key, &mut object)
        .map_err(|cause| invalid(values.cut_from(&cause.to_string())))?;
    let annotations = &object["metadata"]["annotations"];
    let word = |name: &str| {
        annotations[name]
            .as_str()
            .map(|text| text.trim().to_ascii_lowercase())
    };
    let prune = match (
        word(names::PRUNE).as_deref(),
        word("helm.sh/resource-policy").as_deref(),
    ) {
        (Some("always"), _) => Some(Prune::Always),
        (Some("never"), _) | (None, Some("keep")) => Some(Prune::Never),
        (None, _) => None,
        (Some(_), _) => return Err(invalid(format!("{} must be always or never", names::PRUNE))),
    };
    let hook = Hook::read(annotations).map_err(invalid)?;
    if hook.as_ref().is_some_and(|hook| hook.events.is_empty()) {
        return Ok(None);
    }
    let chart_crd = ChartCrd::read(annotations).filter(|_| key.is_crd());
    let recreate =
        (key.is_job() || word(labels::RECREATE).as_deref() == Some("true")) && !key.holds_data();
    object.sort_all_objects();
    let json = object.to_string();
    let digest = match secrets.is_empty() {
        true => Digest::of(json.as_bytes()),
        false => Digest::keyed(secret_key, json.as_bytes()),
    };
    Ok(Some(Item {
        expires: key.is_job() && !object["spec"]["ttlSecondsAfterFinished"].is_null(),
        needs_read: derived::applies_to(&key)
            || (!merge::is_built_in(&key.group) && has_empty_values(&object)),
        digest: digest.short(),
        hook: hook.map(Box::new),
        chart_crd: chart_crd.map(Box::new),
        implied: false,
        unpatched: None,
        key,
        version,
        prune,
        recreate,
        secrets,
        blob,
    }))
}

fn has_empty_values(object: &Value) -> bool {
    fn has(value: &Value) -> bool {
        let (map, list) = (value.as_object(), value.as_array());
        let mut below = map
            .into_iter()
            .flat_map(|map| map.values())
            .chain(list.into_iter().flatten());
        ownership::is_empty_value(value) || below.any(has)
    }
    (object.as_object().into_iter().flatten()).any(|(name, value)| name != "metadata" && has(value))
}

#[cfg(test)]
mod tests;
