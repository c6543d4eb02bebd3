//! Parses a work's spec, whose manifests are absent (nil), an empty list, or a bundle of objects.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use pennant_api::{
    Problem, Reason,
    digest::Digest,
    instance::Instance,
    limits,
    options::{DeleteOption, Dependency, HelmRelease, Options},
    work::{WorkSpec, Workload},
};
use pennant_manifest::manifest;
use pennant_proto::blob::{Blob, Packed};
use pennant_runtime::content::ContentDigest;
use serde_json::{Value, value::RawValue};

fn invalid_manifest(message: String) -> Problem {
    Problem::new(Reason::InvalidManifest, message)
}

pub fn too_large() -> Problem {
    let message = format!(
        "a bundle holds at most {} objects and {} MiB; split it into several works",
        limits::BUNDLE_OBJECTS,
        limits::BUNDLE_BYTES >> 20
    );
    Problem::new(Reason::TooLarge, message)
}

/// Collects the objects of a bundle, and enforces its size limits.
#[derive(Clone, Debug, Default)]
pub struct BundleBuilder {
    blobs: Vec<Blob>,
    bytes: usize,
}

impl BundleBuilder {
    /// `place` names the object's position in the error, if the object is refused.
    pub fn push(&mut self, mut object: Value, place: impl Fn() -> String) -> Result<(), Problem> {
        let refuse =
            |cause: &dyn std::error::Error| invalid_manifest(format!("{} {cause}", place()));
        let json = manifest::canonical(&mut object).map_err(|error| refuse(&error))?;
        self.bytes += json.len();
        self.blobs
            .push(Blob::new(&json).map_err(|error| refuse(&error))?);
        self.check()
    }

    pub fn extend(&mut self, other: &Self) -> Result<(), Problem> {
        self.bytes += other.bytes;
        self.blobs.extend_from_slice(&other.blobs);
        self.check()
    }

    fn check(&self) -> Result<(), Problem> {
        if self.blobs.len() > limits::BUNDLE_OBJECTS || self.bytes > limits::BUNDLE_BYTES {
            return Err(too_large());
        }
        Ok(())
    }

    pub fn pack(self) -> Result<Arc<Packed>, Problem> {
        if self.blobs.is_empty() {
            return Err(Problem {
                reason: Reason::NoObjects,
                message:
                    "the manifests flatten to nothing; to remove everything, write `manifests: []`"
                        .to_owned(),
            });
        }
        (Packed::new(self.blobs).map(Arc::new)).map_err(|error| invalid_manifest(error.to_string()))
    }
}

#[derive(Debug)]
pub enum Source {
    Nil,
    Empty,
    Inline(Arc<Packed>),
    Stored {
        inline: BundleBuilder,
        refs: Vec<ContentDigest>,
    },
    Invalid(Problem),
}

#[derive(Debug)]
pub struct Spec {
    pub digest: Digest,
    pub bytes: usize,
    /// The spec without its workload, as JSON.
    pub options: Bytes,
    pub features: Vec<&'static str>,
    pub source: Source,
    /// Whether the options could be read. A removal has to wait until they can.
    pub readable: bool,
    /// A digest of the fields that an Addon sets, which reveals hand edits.
    pub generated: String,
    pub patched: bool,
    pub delete_option: Option<DeleteOption>,
    pub release: Option<HelmRelease>,
    pub depends_on: Vec<Dependency>,
    pub team: Option<String>,
}

pub fn generated_digest(spec: &WorkSpec) -> String {
    let mut json = serde_json::json!(spec);
    json["patches"] = Value::Null;
    json.sort_all_objects();
    Digest::of(json.to_string().as_bytes()).short()
}

/// Adds the work's instance to a `generated_digest`.
pub fn digest_with_instance(generated: &str, instance: &Instance) -> String {
    match instance.label() {
        Some(name) => Digest::of_parts([generated, name]).short(),
        None => generated.to_owned(),
    }
}

impl Spec {
    /// Computes only the `generated` digest, without building the bundle.
    pub fn read_generated(text: &str) -> String {
        serde_json::from_str(text).map_or_else(
            |_| Digest::of(text.as_bytes()).short(),
            |spec| generated_digest(&spec),
        )
    }

    pub fn read(text: &str) -> Self {
        let parsed = serde_json::from_str::<WorkSpec>(text);
        let generated = parsed
            .as_ref()
            .map_or_else(|_| Self::read_generated(text), generated_digest);
        let (options, source) = match parsed {
            Ok(spec) => (Some(spec.options), source(spec.workload)),
            // The CRD's schema has checked the types, so the cause is nesting or an unknown value.
            Err(error) => {
                let message = format!(
                    "the hub cannot read the spec at byte {}: it nests too deeply, or is newer than the hub",
                    error.column()
                );
                (removal_options(text), Err(invalid_manifest(message)))
            }
        };
        let readable = options.is_some();
        let options = options.unwrap_or_default();
        Self {
            digest: Digest::of(text.as_bytes()),
            bytes: text.len(),
            options: serde_json::json!(options).to_string().into(),
            features: options.features(),
            source: source.unwrap_or_else(Source::Invalid),
            readable,
            generated,
            patched: !options.patches.is_empty(),
            delete_option: options.delete_option,
            release: options.release,
            depends_on: options.depends_on,
            team: options.team,
        }
    }

    pub fn has_only_refs(&self) -> bool {
        matches!(&self.source, Source::Stored { inline, .. } if inline.blobs.is_empty())
    }

    pub fn refs(&self) -> &[ContentDigest] {
        match &self.source {
            Source::Stored { refs, .. } => refs,
            _ => &[],
        }
    }

    /// Returns the inline manifests, or `None` if the spec is nil or unreadable.
    pub fn inline(&self) -> Option<Vec<Value>> {
        match &self.source {
            Source::Nil | Source::Invalid(_) => None,
            Source::Empty => Some(Vec::new()),
            Source::Inline(packed) => open(packed.objects()),
            Source::Stored { inline, .. } => open(inline.blobs.iter()),
        }
    }
}

/// Decodes blobs as JSON. Returns `None` if any of them cannot be decoded.
pub fn open<'b>(blobs: impl Iterator<Item = &'b Blob>) -> Option<Vec<Value>> {
    blobs
        .map(|blob| serde_json::from_slice(&blob.open().ok()?).ok())
        .collect()
}

/// The options of a spec that cannot be read whole, so that its work can still be deleted.
fn removal_options(text: &str) -> Option<Options> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    fields.retain(|name, _| !matches!(name.as_str(), "workload" | "patches"));
    serde_json::from_str(&serde_json::to_string(&fields).ok()?).ok()
}

fn source(workload: Workload) -> Result<Source, Problem> {
    let (manifests, refs) = match (workload.manifests, workload.content_refs) {
        (None, None) => return Ok(Source::Nil),
        (Some(list), None) if list.is_empty() => return Ok(Source::Empty),
        (manifests, refs) => (manifests.unwrap_or_default(), refs.unwrap_or_default()),
    };
    let mut inline = BundleBuilder::default();
    for (n, manifest) in manifests.into_iter().enumerate() {
        let mut flat = Vec::new();
        manifest::flatten(manifest, &mut flat);
        for object in flat {
            inline.push(object, || format!("spec.workload.manifests[{n}]"))?;
        }
    }
    if refs.is_empty() {
        return inline.pack().map(Source::Inline);
    }
    let refs = refs.iter().map(|content| content.digest.parse());
    let refs = refs.collect::<Result<_, _>>();
    Ok(Source::Stored {
        inline,
        refs: refs
            .map_err(|error| invalid_manifest(format!("spec.workload.contentRefs: {error}")))?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(workload: Value) -> Source {
        Spec::read(&json!({"workload": workload}).to_string()).source
    }

    fn problem(workload: Value) -> Problem {
        match read(workload) {
            Source::Invalid(problem) => problem,
            other => panic!("{other:?}"),
        }
    }

    fn map(n: usize) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{n}")}})
    }

    #[test]
    fn only_a_literal_empty_list_is_empty() {
        assert!(matches!(Spec::read("{}").source, Source::Nil));
        assert!(matches!(read(json!({})), Source::Nil));
        assert!(matches!(
            read(json!({"manifests": null, "contentRefs": null})),
            Source::Nil
        ));
        assert!(matches!(read(json!({"manifests": []})), Source::Empty));

        let hollow = json!({"manifests": [{"kind": "List", "items": []}]});
        assert_eq!(problem(hollow).reason, Reason::NoObjects);
        assert_eq!(
            problem(json!({"manifests": [], "contentRefs": []})).reason,
            Reason::NoObjects
        );
        let refs = json!([{"digest": format!("sha256:{}", Digest::of(b""))}]);
        let stored = read(json!({"manifests": [], "contentRefs": refs}));
        assert!(matches!(stored, Source::Stored { .. }));
    }

    #[test]
    fn a_bad_manifest_is_named_by_its_place() {
        let message = problem(json!({"manifests": [map(0), {"apiVersion": "v1"}]})).message;
        assert_eq!(message, "spec.workload.manifests[1] has no kind");
    }

    #[test]
    fn a_spec_that_nests_too_deeply_stalls_and_keeps_its_delete_option() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let spec = Spec::read(&format!(
            r#"{{"deleteOption":{{"propagationPolicy":"Orphan"}},"workload":{{"manifests":[{deep}]}}}}"#
        ));
        assert!(matches!(spec.source, Source::Invalid(_)) && spec.readable);
        assert_eq!(spec.features, ["deleteOption"]);
    }

    #[test]
    fn too_many_objects_are_refused() {
        let all: Vec<Value> = (0..=limits::BUNDLE_OBJECTS).map(map).collect();
        assert_eq!(problem(json!({"manifests": all})), too_large());
    }
}
