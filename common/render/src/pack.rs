//! Decides which manifests go into the work itself, and which into stored content.

use std::collections::HashMap;

use pennant_api::{
    digest::Digest,
    limits,
    work::{ContentRef, Workload},
};
use pennant_manifest::manifest::{self, Head};
use pennant_proto::blob;
use pennant_runtime::content::{Content, ContentDigest, Owner};
use serde_json::Value;

/// Small objects stay inline, where `kubectl edit manifestwork` reaches them.
const INLINE_OBJECT_BYTES: usize = 32 << 10;
const MEAN_CONTENT_BYTES: usize = 512 << 10;
/// This limits all the inline objects of a spec that the CLI writes.
pub const INLINE_BYTES: usize = 256 << 10;
/// A generated work has a lower limit, because each cluster has a copy of it.
pub const GENERATED_INLINE_BYTES: usize = 32 << 10;
/// If the copies of all clusters together would have more than this inline, each has nothing inline.
pub const FLEET_INLINE_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub struct Manifest {
    /// This says where the manifest came from, such as `FILE:LINE`.
    pub place: String,
    pub object: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there are {0} objects, and a work takes at most {limit}; split it", limit = limits::BUNDLE_OBJECTS)]
    TooMany(usize),
    #[error("{0}: the objects pass {limit} MiB here, the most that a work takes; split it", limit = limits::BUNDLE_BYTES >> 20)]
    TooLarge(String),
    #[error("{0}: the object {1}")]
    Invalid(String, manifest::Error),
    #[error("{place}: {object} is also at {first}, with other contents")]
    Twice {
        place: String,
        object: String,
        first: String,
    },
}

/// These manifests have passed every check, and are grouped by where they will be stored.
#[derive(Debug, Default)]
pub struct Sorted {
    pub inline: Vec<Value>,
    /// Each object is in its canonical JSON.
    pub large: Vec<String>,
    pub secrets: Vec<String>,
}

impl Sorted {
    /// Only one object is parsed at a time, besides those that go inline.
    pub fn new(
        manifests: impl IntoIterator<Item = Manifest, IntoIter: ExactSizeIterator>,
        inline_bytes: usize,
    ) -> Result<Self, Error> {
        let manifests = manifests.into_iter();
        if manifests.len() > limits::BUNDLE_OBJECTS {
            return Err(Error::TooMany(manifests.len()));
        }
        let mut sorted = Self::default();
        let (mut total, mut open) = (0, Vec::new());
        let mut seen: HashMap<String, (String, Digest)> = HashMap::new();
        for Manifest { place, mut object } in manifests {
            let refuse = |error| Error::Invalid(place.clone(), error);
            let json = String::from_utf8_lossy(&manifest::canonical(&mut object).map_err(refuse)?)
                .into_owned();
            let (head, digest) = (
                Head::of(&object).map_err(refuse)?,
                Digest::of(json.as_bytes()),
            );
            // A hook is separate from the plain objects and from other hooks, so it may share a
            // name with them.
            let hook = (!manifest::hook_events(&object).is_empty()).then_some(digest.0);
            let identity = format!(
                "{:?}",
                (head.group, head.kind, head.namespace, head.name, hook)
            );
            match seen.insert(identity, (place.clone(), digest)) {
                Some((_, before)) if before == digest => continue,
                Some((first, _)) => {
                    return Err(Error::Twice {
                        place,
                        object: head.label(),
                        first,
                    });
                }
                None => {}
            }
            total += json.len();
            if total > limits::BUNDLE_BYTES {
                return Err(Error::TooLarge(place));
            }
            if manifest::holds_secrets(&object) {
                sorted.secrets.push(json);
            } else {
                let runs_pods = head.group == "apps";
                open.push((json, runs_pods, false));
            }
        }
        // People mostly edit workloads, so those get the room first.
        let mut room = inline_bytes;
        for turn in [true, false] {
            for (json, runs_pods, inline) in &mut open {
                if *runs_pods == turn && json.len() <= INLINE_OBJECT_BYTES.min(room) {
                    (room, *inline) = (room - json.len(), true);
                }
            }
        }
        for (json, _, inline) in open {
            if inline {
                sorted.inline.extend(serde_json::from_str::<Value>(&json))
            } else {
                sorted.large.push(json)
            }
        }
        Ok(sorted)
    }

    pub fn inline_bytes(&self) -> usize {
        self.inline.iter().map(|it| it.to_string().len()).sum()
    }

    pub fn count(&self) -> usize {
        self.inline.len() + self.large.len() + self.secrets.len()
    }
}

/// Packs objects that any cluster may read.
pub fn plain(objects: &[String]) -> Vec<Content> {
    let runs = blob::runs(objects, MEAN_CONTENT_BYTES, |json| {
        (Digest::of(json.as_bytes()), json.len())
    });
    runs.map(|run| Content::plain(run.join("\n").into_bytes()))
        .collect()
}

/// Packs objects that hold secrets. Even the boundaries between the pieces depend on the key.
pub fn keyed(objects: &[String], owner: &Owner, key: &[u8]) -> Vec<Content> {
    let runs = blob::runs(objects, MEAN_CONTENT_BYTES, |json| {
        (Digest::keyed(key, json.as_bytes()), json.len())
    });
    runs.map(|run| Content::keyed(run.join("\n").into_bytes(), owner.clone(), key))
        .collect()
}

pub fn workload(inline: Vec<Value>, stored: impl IntoIterator<Item = ContentDigest>) -> Workload {
    let refs: Vec<ContentRef> = stored
        .into_iter()
        .map(|address| ContentRef {
            digest: address.to_string(),
        })
        .collect();
    Workload {
        // With refs, an empty list is left out. If the refs were then lost, the work would be nil,
        // which prunes nothing.
        manifests: Some(inline).filter(|inline| !inline.is_empty() || refs.is_empty()),
        content_refs: Some(refs).filter(|refs| !refs.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn manifest(kind: &str, n: usize, text: &str) -> Manifest {
        Manifest {
            place: format!("in.yaml:{n}"),

            object: json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": format!("o{n}")}, "data": {"k": text}}),
        }
    }

    fn workload(manifests: Vec<Manifest>) -> Workload {
        let sorted = Sorted::new(manifests, INLINE_BYTES).unwrap();
        let contents = plain(&sorted.large).into_iter().chain(keyed(
            &sorted.secrets,
            &Owner::Cluster("edge-1".into()),
            b"key",
        ));
        super::workload(sorted.inline, contents.map(|content| content.address))
    }

    #[test]
    fn secrets_and_large_objects_stay_out_of_the_work() {
        let large = "x".repeat(INLINE_OBJECT_BYTES);
        let packed = workload(vec![
            manifest("ConfigMap", 1, "small"),
            manifest("ConfigMap", 2, &large),
            manifest("Secret", 3, "pw"),
        ]);
        assert_eq!(packed.manifests.unwrap().len(), 1);
        let refs = packed.content_refs.unwrap();
        assert!(
            refs[0].digest.starts_with("sha256:") && refs[1].digest.starts_with("hmac-sha256:")
        );
        assert_eq!(workload(vec![manifest("Secret", 3, "pw")]).manifests, None);
    }

    #[test]
    fn one_changed_object_changes_little_content() {
        let text = "x".repeat(INLINE_OBJECT_BYTES);
        let refs = |changed: &str| {
            let all = (0..200).map(|n| {
                manifest(
                    "ConfigMap",
                    n,
                    &format!("{text}{}", if n == 90 { changed } else { "" }),
                )
            });
            workload(all.collect()).content_refs.unwrap()
        };
        let (old, new) = (refs(""), refs("!"));
        assert!(old.len() > 5);
        assert!((1..=2).contains(&new.iter().filter(|content| !old.contains(content)).count()));
    }

    #[test]
    fn an_object_given_twice_must_be_the_same() {
        assert_eq!(
            Sorted::new(
                vec![manifest("ConfigMap", 1, "a"), manifest("ConfigMap", 1, "a")],
                0
            )
            .unwrap()
            .count(),
            1
        );
        let second = Manifest {
            place: "other.yaml:9".into(),
            ..manifest("ConfigMap", 1, "b")
        };
        let error = Sorted::new(vec![manifest("ConfigMap", 1, "a"), second], 0).unwrap_err();
        assert_eq!(
            error.to_string(),
            "other.yaml:9: ConfigMap o1 is also at in.yaml:1, with other contents"
        );
    }
}
