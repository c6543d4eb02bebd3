//! Decides which manifests go into the work itself, and which into stored content. Pure.

use std::collections::HashMap;

use anyhow::{anyhow, bail};
use pennant_common::{
    api::work::{ContentRef, Workload},
    blob,
    content::{Audience, Content},
    digest::Digest,
    limits,
    manifest::{self, Head},
};
use serde_json::Value;

use crate::input::Manifest;

/// Small objects stay inline, where `kubectl edit manifestwork` reaches them.
const INLINE_OBJECT_BYTES: usize = 32 << 10;
const INLINE_BYTES: usize = 256 << 10;
const MEAN_CONTENT_BYTES: usize = 512 << 10;

/// Manifests that have passed every check, sorted by where they go.
#[derive(Debug, Default)]
pub struct Sorted {
    inline: Vec<Value>,
    large: Vec<Vec<u8>>,
    secrets: Vec<Vec<u8>>,
}

impl Sorted {
    pub fn new(manifests: Vec<Manifest>) -> anyhow::Result<Self> {
        if manifests.len() > limits::BUNDLE_OBJECTS {
            bail!(
                "the input has {} objects, and a work takes at most {}; split it",
                manifests.len(),
                limits::BUNDLE_OBJECTS
            );
        }
        let mut sorted = Self::default();
        let (mut total, mut inline) = (0, 0);
        let mut seen: HashMap<String, (String, Digest)> = HashMap::new();
        for Manifest { place, mut object } in manifests {
            let refuse = |error: manifest::Error| anyhow!("{place}: the object {error}");
            let json = manifest::canonical(&mut object).map_err(refuse)?;
            let head = Head::of(&object).map_err(refuse)?;
            let identity = format!("{:?}", (head.group, head.kind, head.namespace, head.name));
            match seen.insert(identity, (place.clone(), Digest::of(&json))) {
                Some((_, digest)) if digest == Digest::of(&json) => continue,
                Some((first, _)) => bail!(
                    "{place}: {} is also at {first}, with other contents",
                    head.label()
                ),
                None => {}
            }
            total += json.len();
            if total > limits::BUNDLE_BYTES {
                bail!(
                    "{place}: the input passes {} MiB here, the most that a work takes; split it",
                    limits::BUNDLE_BYTES >> 20
                );
            }
            if head.is_secret() {
                sorted.secrets.push(json);
            } else if json.len() <= INLINE_OBJECT_BYTES && inline + json.len() <= INLINE_BYTES {
                inline += json.len();
                sorted.inline.push(object);
            } else {
                sorted.large.push(json);
            }
        }
        Ok(sorted)
    }

    pub fn count(&self) -> usize {
        self.inline.len() + self.large.len() + self.secrets.len()
    }

    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// The work's workload, and the content that it refers to. `key` keys the digests of Secrets.
    pub fn pack(self, cluster: &str, key: &[u8]) -> Result<(Workload, Vec<Content>), blob::Error> {
        let mut contents = Vec::new();
        for (objects, audience) in [
            (&self.large, Audience::Anyone),
            (&self.secrets, Audience::Cluster { name: cluster, key }),
        ] {
            // Keyed, so that where the runs end says nothing of a Secret.
            let measure = |json: &Vec<u8>| match audience {
                Audience::Anyone => (Digest::of(json), json.len()),
                Audience::Cluster { key, .. } => (Digest::keyed(key, json), json.len()),
            };
            for run in blob::runs(objects, MEAN_CONTENT_BYTES, measure) {
                contents.push(Content::new(
                    &run.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                    audience,
                )?);
            }
        }
        let refs: Vec<ContentRef> = contents
            .iter()
            .map(|content| ContentRef {
                digest: content.address.to_string(),
            })
            .collect();
        let workload = Workload {
            // With refs and no list, losing the refs makes the work nil and not empty.
            manifests: Some(self.inline).filter(|inline| !inline.is_empty() || refs.is_empty()),
            content_refs: Some(refs).filter(|refs| !refs.is_empty()),
        };
        Ok((workload, contents))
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
        Sorted::new(manifests)
            .unwrap()
            .pack("edge-1", b"key")
            .unwrap()
            .0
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
            Sorted::new(vec![
                manifest("ConfigMap", 1, "a"),
                manifest("ConfigMap", 1, "a")
            ])
            .unwrap()
            .count(),
            1
        );
        let second = Manifest {
            place: "other.yaml:9".into(),
            ..manifest("ConfigMap", 1, "b")
        };
        let error = Sorted::new(vec![manifest("ConfigMap", 1, "a"), second]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "other.yaml:9: ConfigMap o1 is also at in.yaml:1, with other contents"
        );
    }
}
