//! Keeps each work's orders and manifests in Secrets in the agent's namespace.
//!
//! The Secret `pennant-work-<name>` lists `parts`, which are other Secrets, and holds the `rest`.
//! Joined, they make one `Saved` message. Parts are named by their content and never change, so one
//! write of the first Secret replaces the whole state atomically.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use pennant_api::{digest::Digest, limits, names::prefix, options::Patch};
use pennant_manifest::diff::{Diff, ObjectDiff};
use pennant_proto::{
    blob::{self, Blob, BlobSearch, Packed},
    v1,
};
use pennant_runtime::{
    client::{Client, Request},
    discarded, paths,
};
use prost::Message;
use serde_json::json;

use super::{
    ApiResult,
    writer::{OwnObject, Writer},
};
use crate::desired::{DesiredWork, pages_of};

const WORK_LABEL: &str = "pennant.dev/work";
const MEAN_PART_BYTES: usize = 256 << 10;
/// A state of at most this size needs no parts.
const REST_BYTES: usize = 256 << 10;

#[derive(Clone, PartialEq, Message)]
struct Saved {
    #[prost(message, optional, tag = "1")]
    latest: Option<v1::Order>,
    #[prost(message, optional, tag = "2")]
    enforced: Option<v1::Order>,
    #[prost(message, repeated, tag = "3")]
    blobs: Vec<v1::Chunk>,
    /// The drain rules whose patches are on the enforced order, as JSON. Empty for none.
    #[prost(bytes = "vec", tag = "4")]
    drained: Vec<u8>,
}

/// What is stored for one work.
#[derive(Clone, Default)]
pub struct StoredWork {
    pub latest: Option<Arc<DesiredWork>>,
    /// The last bundle that the agent began to apply. Drift is measured against it while a newer
    /// order waits, and it holds the delete hooks.
    pub enforced: Option<Arc<DesiredWork>>,
}

impl StoredWork {
    fn is(&self, other: &Self) -> bool {
        let id = |order: &Option<Arc<DesiredWork>>| order.as_ref().map(Arc::as_ptr);
        (id(&self.latest), id(&self.enforced)) == (id(&other.latest), id(&other.enforced))
    }
}

#[derive(Default)]
pub struct BundleStore {
    pub stored: StoredWork,
    exists: bool,
    /// Every part that may exist, and whether it is known to exist.
    parts: HashMap<String, bool>,
}

fn head_name(work: &str) -> String {
    format!("{}{work}", prefix::WORK)
}

fn edits_name(work: &str) -> String {
    format!("{}{work}", prefix::EDITS)
}

/// Reads the stores of all works, or only that of the work `only`.
pub async fn load(
    client: &Client,
    namespace: &str,
    key: &[u8],
    only: Option<&str>,
) -> ApiResult<HashMap<String, BundleStore>> {
    type Data = BTreeMap<String, ByteString>;
    let mut found: HashMap<String, HashMap<String, Data>> = HashMap::new();
    let keep = |secret: Secret| -> Option<()> {
        let work = secret.metadata.labels?.remove(WORK_LABEL)?;
        found
            .entry(work)
            .or_default()
            .insert(secret.metadata.name?, secret.data?);
        None
    };
    let selector = only.map_or(WORK_LABEL.to_owned(), |work| format!("{WORK_LABEL}={work}"));
    let list = Request::get(paths::secrets_path(namespace)).query("labelSelector", &selector);
    client.scan(list, 20, keep).await?;

    let read = |(work, mut secrets): (String, HashMap<String, Data>)| {
        secrets.remove(&edits_name(&work));
        let head = secrets.remove(&head_name(&work));
        let stored = head.as_ref().and_then(|head| {
            let mut bytes = Vec::new();
            for name in str::from_utf8(&head.get("parts")?.0).ok()?.lines() {
                bytes.extend_from_slice(&secrets.get(name)?.get("part")?.0);
            }
            bytes.extend_from_slice(&head.get("rest")?.0);
            decode(&bytes, key)
        });
        if stored.is_none() {
            tracing::warn!(
                work,
                "the stored bundle is not whole; waiting for the hub to send it again"
            );
        }
        let sound = stored.is_some();
        let store = BundleStore {
            stored: stored.unwrap_or_default(),
            exists: head.is_some(),
            parts: secrets.into_keys().map(|name| (name, sound)).collect(),
        };
        (work, store)
    };
    Ok(found.into_iter().map(read).collect())
}

pub fn decode(bytes: &[u8], key: &[u8]) -> Option<StoredWork> {
    let saved = Saved::decode(bytes).ok()?;
    let blobs = saved.blobs.into_iter().map(|chunk| {
        let blob = Blob {
            digest: Digest::from_slice(&chunk.digest)?,
            compressed: chunk.data,
        };
        blob.open().is_ok().then_some((blob.digest, blob))
    });
    let blobs: HashMap<Digest, Blob> = blobs.collect::<Option<_>>()?;
    let read = |wire: v1::Order| {
        let packed =
            match pages_of(&wire).map(|pages| Packed::gather(&pages, |d| blobs.get(d).cloned())) {
                Some(Ok(BlobSearch::Complete(packed))) => Some(packed),
                Some(_) => return None,
                None => None,
            };
        Some(DesiredWork::read(wire, packed, key))
    };
    let latest = read(saved.latest?)?;
    let enforced = match saved.enforced {
        Some(wire) if wire == latest.wire => Some(latest.clone()),
        Some(wire) => Some(read(wire)?),
        None => None,
    };
    let drained = match saved.drained.is_empty() {
        true => Vec::new(),
        false => serde_json::from_slice(&saved.drained).ok()?,
    };
    Some(StoredWork {
        latest: Some(latest),
        enforced: enforced.map(|order| order.drained(drained, key)),
    })
}

/// Splits the state into messages that can be concatenated, each with a digest of its content.
fn segments(stored: &StoredWork) -> Vec<(Digest, Saved)> {
    let all = stored.latest.iter().chain(&stored.enforced);
    let mut blobs: Vec<&Blob> = all
        .filter_map(|order| order.packed.as_ref())
        .flat_map(Packed::blobs)
        .collect();
    blobs.sort_unstable_by_key(|blob| blob.digest);
    blobs.dedup_by_key(|blob| blob.digest);
    let runs = blob::runs(&blobs, MEAN_PART_BYTES, |blob| {
        (blob.digest, blob.compressed.len())
    })
    .map(|run| {
        let chunks = run.iter().map(|blob| v1::Chunk {
            digest: Bytes::copy_from_slice(&blob.digest.0),
            data: blob.compressed.clone(),
            ..v1::Chunk::default()
        });
        let saved = Saved {
            blobs: chunks.collect(),
            ..Saved::default()
        };
        (
            Digest::of_parts(run.iter().map(|blob| blob.digest.0)),
            saved,
        )
    });
    let wire = |order: &Option<Arc<DesiredWork>>| order.as_ref().map(|order| order.wire.clone());
    let drained = stored
        .enforced
        .as_ref()
        .filter(|order| !order.drained.is_empty());
    let head = Saved {
        drained: drained
            .map(|order| json!(order.drained).to_string().into())
            .unwrap_or_default(),
        latest: wire(&stored.latest),
        enforced: wire(&stored.enforced),
        blobs: Vec::new(),
    };
    runs.chain([(Digest::of(&head.encode_to_vec()), head)])
        .collect()
}

impl BundleStore {
    pub async fn save(
        &mut self,
        writer: &Writer,
        key: &[u8],
        work: &str,
        stored: StoredWork,
    ) -> ApiResult<()> {
        if !self.stored.is(&stored) {
            self.write(writer, key, work, &stored).await?;
            self.stored = stored;
        }
        Ok(())
    }

    async fn write(
        &mut self,
        writer: &Writer,
        key: &[u8],
        work: &str,
        stored: &StoredWork,
    ) -> ApiResult<()> {
        let mut segments = segments(stored);
        let size = |segments: &[(Digest, Saved)]| {
            segments.iter().map(|(_, s)| s.encoded_len()).sum::<usize>()
        };
        let in_parts = [0, segments.len() - 1]
            .into_iter()
            .find(|n| size(&segments[*n..]) <= REST_BYTES);
        let rest = segments.split_off(in_parts.unwrap_or(segments.len()));

        let mut names = Vec::new();
        for (digest, saved) in segments {
            let length = saved.encoded_len();
            let mut bytes = None;
            for start in (0..length).step_by(limits::SECRET_PART_BYTES) {
                let id = Digest::keyed(key, format!("{work} {digest} {length} {start}").as_bytes());
                let name = format!("{}{id:.32}", prefix::PART);
                if !*self.parts.entry(name.clone()).or_default() {
                    let bytes = bytes.get_or_insert_with(|| saved.encode_to_vec());
                    let part = bytes[start..length.min(start + limits::SECRET_PART_BYTES)].to_vec();
                    put(writer, work, &name, false, [("part", part)]).await?;
                    self.parts.insert(name.clone(), true);
                }
                names.push(name);
            }
        }
        let rest = rest
            .iter()
            .flat_map(|(_, saved)| saved.encode_to_vec())
            .collect();
        let data = [("parts", names.join("\n").into_bytes()), ("rest", rest)];
        put(writer, work, &head_name(work), self.exists, data).await?;
        self.exists = true;
        self.sweep(writer, &names.into_iter().collect()).await
    }

    async fn sweep(&mut self, writer: &Writer, used: &HashSet<String>) -> ApiResult<()> {
        let unused = self.parts.keys().filter(|name| !used.contains(*name));
        for name in Vec::from_iter(unused.cloned()) {
            self.parts.insert(name.clone(), false);
            writer.delete_own(OwnObject::Secret(&name)).await?;
            self.parts.remove(&name);
        }
        Ok(())
    }

    /// Deletes all that is stored for the work.
    pub async fn clear(&mut self, writer: &Writer, work: &str) -> ApiResult<()> {
        self.stored = StoredWork::default();
        writer
            .delete_own(OwnObject::Secret(&edits_name(work)))
            .await?;
        self.sweep(writer, &HashSet::new()).await?;
        writer
            .delete_own(OwnObject::Secret(&head_name(work)))
            .await?;
        self.exists = false;
        Ok(())
    }
}

/// Replaces the edits kept from the last pause. Patches that do not fit in a Secret are left out.
pub async fn keep_edits(
    writer: &Writer,
    work: &str,
    patches: &[Patch],
    edits: Vec<ObjectDiff>,
) -> ApiResult<()> {
    if edits.is_empty() {
        return writer
            .delete_own(OwnObject::Secret(&edits_name(work)))
            .await;
    }
    let mut room = limits::SECRET_PART_BYTES;
    let (kept, too_large): (Vec<&Patch>, Vec<&Patch>) = patches.iter().partition(|patch| {
        let left = room.checked_sub(json!(patch).to_string().len() + 1);
        room = left.unwrap_or(room);
        left.is_some()
    });
    for patch in too_large {
        tracing::warn!(
            kind = patch.target.kind,
            name = patch.target.name,
            "a discarded edit is too large to keep"
        );
    }
    let data = [
        ("patches", json!(kept).to_string().into_bytes()),
        (
            discarded::KEY,
            discarded::pack(Diff {
                edits,
                ..Diff::default()
            }),
        ),
    ];
    put(writer, work, &edits_name(work), false, data).await
}

/// Returns the edits that [`keep_edits`] stored, as a `Diff` in JSON.
pub async fn discarded(writer: &Writer, work: &str) -> ApiResult<Vec<u8>> {
    let path = paths::secret_path(&writer.namespace, &edits_name(work));
    discarded::read(&writer.client, path).await
}

async fn put<const N: usize>(
    writer: &Writer,
    work: &str,
    name: &str,
    exists: bool,
    data: [(&str, Vec<u8>); N],
) -> ApiResult<()> {
    // The empty entry turns off field tracking, a quarter of the API server's work for the write.
    let secret = json!({
        "metadata": {"name": name, "labels": {WORK_LABEL: work}, "managedFields": [{}]},
        "type": "pennant.dev/work",
        "data": BTreeMap::from(data.map(|(key, bytes)| (key, ByteString(bytes)))),
    });
    writer.put_secret(name, &secret, exists).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::{config_map, order};

    #[test]
    fn segments_join_into_both_orders_and_damage_is_noticed() {
        let stored = StoredWork {
            latest: Some(order("w", &["a", "b"].map(config_map), json!({}))),
            enforced: Some(order("w", &["a"].map(config_map), json!({}))),
        };
        let mut bytes: Vec<u8> = segments(&stored)
            .iter()
            .flat_map(|(_, s)| s.encode_to_vec())
            .collect();
        let read = decode(&bytes, b"key").unwrap();
        let items = |order: Option<Arc<DesiredWork>>| order.unwrap().bundle().unwrap().items.len();
        assert_eq!((items(read.latest), items(read.enforced)), (2, 1));

        bytes[10] ^= 1;
        assert!(decode(&bytes, b"key").is_none());
    }
}
