//! The agent's parsers, for the fuzz targets. Each returns whether it accepted its input.

use pennant_api::options::{Options, Tool};
use pennant_manifest::object_ref::ObjectRef;
use pennant_proto::{
    blob::{Blob, BlobSearch, Packed},
    v1::{HubMessage, hub_message::Message},
};
use prost::Message as _;
use serde_json::Value;

use crate::{
    bundle::Bundle,
    cluster::bundle_store,
    desired::DesiredWork,
    drift::{self, ManualManagers, Subject},
    hub_client::assembly::{Assembly, Progress},
    live_object::{LiveObject, Summary},
};

const KEY: &[u8] = b"key";

/// Reads length-delimited messages from a hub.
pub fn stream(mut bytes: &[u8]) -> bool {
    let mut open: Option<Assembly> = None;
    while let Ok(HubMessage { message }) = HubMessage::decode_length_delimited(&mut bytes) {
        let mut assembly = match (message, open.take()) {
            (Some(Message::Order(order)), before) => Assembly::new(order, before),
            (Some(Message::Chunks(chunks)), Some(mut assembly)) => {
                if chunks
                    .chunks
                    .into_iter()
                    .any(|chunk| assembly.add(chunk).is_err())
                {
                    return false;
                }
                assembly
            }
            _ => return false,
        };
        match assembly.advance(|_| None) {
            Ok(Progress::Whole(packed)) => {
                return DesiredWork::read(assembly.order, packed, KEY)
                    .bundle()
                    .is_some();
            }
            Ok(Progress::Want(_) | Progress::Waiting) => open = Some(assembly),
            Err(_) => return false,
        }
    }
    false
}

pub fn stored(bytes: &[u8]) -> bool {
    bundle_store::decode(bytes, KEY).is_some()
}

/// Reads a bundle, and tries its rules with each manifest in place of the live object.
pub fn bundle(objects: &[Vec<u8>], options: &Options) -> bool {
    let blobs: Result<Vec<Blob>, _> = objects.iter().map(|json| Blob::new(json)).collect();
    let Ok(sent) = blobs.and_then(Packed::new) else {
        return false;
    };
    let Ok(BlobSearch::Complete(packed)) = Packed::gather(sent.pages(), |it| sent.get(it).cloned())
    else {
        return false;
    };
    let Ok(bundle) = Bundle::read(&packed, options, KEY) else {
        return false;
    };
    for (item, object) in bundle
        .items
        .iter()
        .filter_map(|it| Some((it, it.manifest().ok()?)))
    {
        let settings = bundle.settings(item, &item.key, "objects");
        settings.strategy.ignored(&object, false);
        bundle
            .drains
            .iter()
            .for_each(|drain| drop(drain.obstacle(&object)));
        settings
            .feedback
            .map(|rules| rules.values(&item.key, &item.version, &object));
        settings
            .conditions
            .map(|rules| rules.results(&item.key, &object));
    }
    bundle.drained(&options.drain, KEY).is_ok()
}

/// Compares a live object with its manifest, in every way that the agent does.
pub fn live(live: Value, manifest: &Value) -> bool {
    let Ok(live) = LiveObject::try_from(live) else {
        return false;
    };
    let [group, kind, namespace, name] = ["apps", "Deployment", "a", "app"].map(str::to_owned);
    let (key, manual) = (
        ObjectRef {
            group,
            kind,
            namespace,
            name,
        },
        ManualManagers(vec!["kubectl*".to_owned()]),
    );
    Summary::of(&key, &live);
    let subject = Subject {
        key: &key,
        work: "w",
        live: &live,
        manual: &manual,
        ignored: &[],
        departed: vec!["gone"],
    };
    let found = subject.inspect(Some(manifest));
    found.describe();
    drift::edits::edited(manifest, &live.value, &found);
    for tool in [Tool::Helm, Tool::Ocm] {
        subject.detach_patch(tool, true);
        subject.before_adoption(Some(tool), manifest);
    }
    true
}
