//! One fuzz target for each kind of outside input. No target may panic, hang or exhaust memory.

#![allow(clippy::expect_used, reason = "a panic is how a target reports")]

mod seeds;

use std::collections::BTreeMap;

use jiff::Timestamp;
use pennant_agent::testing::decoders;
use pennant_api::{
    limits,
    options::Patch,
    pause::{self, Pause, Scope},
    status::WorkStatus,
    text,
    token::{Record, Token},
    work::WorkSpec,
};
use pennant_manifest::{
    diff::{self, Growth},
    files, manifest,
    patch::Patches,
};
use pennant_proto::{
    blob,
    v1::{AgentMessage, agent_message::Message, report::State},
};
use pennant_runtime::{
    content::{Content, ContentDigest},
    request::Query,
};
use prost::Message as _;
use serde_json::Value;

pub struct Target {
    pub name: &'static str,
    /// Returns whether the input was accepted. Every seed must be accepted.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 7] = [
    Target {
        name: "tokens",
        run: tokens,
        seeds: seeds::tokens,
    },
    Target {
        name: "streams",
        run: streams,
        seeds: seeds::streams,
    },
    Target {
        name: "specs",
        run: specs,
        seeds: seeds::specs,
    },
    Target {
        name: "content",
        run: content,
        seeds: seeds::content,
    },
    Target {
        name: "files",
        run: files,
        seeds: seeds::files,
    },
    Target {
        name: "patches",
        run: patches,
        seeds: seeds::patches,
    },
    Target {
        name: "annotations",
        run: annotations,
        seeds: seeds::annotations,
    },
];

/// Reads a join token, or the Secret that declares one.
fn tokens(data: &[u8]) -> bool {
    let Ok(token) = String::from_utf8_lossy(data).parse::<Token>() else {
        return serde_json::from_slice(data).is_ok_and(|secret| Record::read(&secret).is_some());
    };
    let again: Token = token.reveal().parse().expect("a token reads back");
    assert_eq!(again.reveal(), token.reveal());
    true
}

/// Reads stream messages. The first byte chooses the direction: even is to the agent.
fn streams(data: &[u8]) -> bool {
    let [way, rest @ ..] = data else { return false };
    if way % 2 == 0 {
        return decoders::stream(rest);
    }
    match AgentMessage::decode(rest).ok().and_then(|it| it.message) {
        Some(Message::Apis(apis)) => blob::decompress(&apis.versions, limits::APIS_BYTES).is_ok(),
        Some(Message::Report(report)) => {
            drop(serde_json::from_slice::<Vec<Patch>>(&report.kept_patches));
            let Some(State::Status(json)) = report.state else {
                return false;
            };
            serde_json::from_slice(&json).is_ok_and(|mut status: WorkStatus| {
                status.fit(0);
                pause::condition(&status.pauses);
                status.digest();
                true
            })
        }
        _ => serde_json::from_slice::<Query>(rest).is_ok(),
    }
}

/// Reads a work's spec as the hub does, and then reads its rules as the agent does.
fn specs(data: &[u8]) -> bool {
    let Ok(spec) = serde_json::from_slice::<WorkSpec>(data) else {
        return false;
    };
    let mut objects = Vec::new();
    (spec.workload.manifests.into_iter().flatten())
        .for_each(|it| manifest::flatten(it, &mut objects));
    let canonical: Result<Vec<_>, _> = objects.iter_mut().map(manifest::canonical).collect();
    canonical.is_ok_and(|objects| decoders::bundle(&objects, &spec.options))
}

/// Reads the hub's stored content, packed or not, a content digest, and the agent's stored bundles.
fn content(data: &[u8]) -> bool {
    let unpacked = blob::decompress(data, limits::BUNDLE_BYTES).unwrap_or_else(|_| data.to_vec());
    Content::plain(unpacked)
        .objects()
        .all(|object| object.is_ok())
        | String::from_utf8_lossy(data)
            .parse::<ContentDigest>()
            .is_ok()
        | decoders::stored(data)
}

fn files(data: &[u8]) -> bool {
    drop(files::values("values", data));
    let is_good = |mut it: files::Document| manifest::canonical(&mut it.object).is_ok();
    files::parse("file", data).is_ok_and(|all| all.into_iter().all(is_good))
}

/// Applies patches to an object, and then derives patches from the result.
fn patches(data: &[u8]) -> bool {
    let Ok((before, patches)) = serde_json::from_slice::<(Value, Vec<Patch>)>(data) else {
        return false;
    };
    let mut after = before.clone();
    let applied = Patches::read(&patches).and_then(|mut it| it.apply(&mut after, "default"));
    if let (Ok(true), Some(first)) = (&applied, patches.first()) {
        diff::patches(&first.target, &before, &after, Growth::Append);
    }
    matches!(applied, Ok(true))
}

/// Reads a live object, with its annotations and managed fields, and its manifest.
fn annotations(data: &[u8]) -> bool {
    let Ok((live, manifest)) = serde_json::from_slice::<(Value, Value)>(data) else {
        return false;
    };
    let all: Option<BTreeMap<String, String>> =
        serde_json::from_value(live["metadata"]["annotations"].clone()).ok();
    all.iter()
        .flatten()
        .for_each(|(_, value)| _ = text::duration(value));
    pause::clear_at(all.as_ref());
    if let Some(pause) = Pause::read(Scope::ManifestWork, all.as_ref()) {
        pause::next_expiry([&pause], Timestamp::UNIX_EPOCH);
        pause.describe();
    }
    decoders::live(live, &manifest)
}
