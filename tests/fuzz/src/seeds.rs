//! Valid inputs for the fuzzer to start from.

use pennant_api::{digest::Digest, token::Token};
use pennant_proto::{
    blob::{self, Blob, Packed},
    v1::{self, agent_message, hub_message::Message, order::Intent, report::State},
};
use prost::Message as _;
use serde_json::{Value, json};

fn bytes(all: impl IntoIterator<Item = Value>) -> Vec<Vec<u8>> {
    all.into_iter().map(|it| it.to_string().into()).collect()
}

fn deployment() -> Value {
    let container = json!({"name": "app", "image": "app:1", "ports": [{"containerPort": 80}], "env": [{"name": "A", "value": "1"}]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "app", "finalizers": ["a"]},
        "spec": {"replicas": 1, "template": {"spec": {"containers": [container]}}},
        "status": {"observedGeneration": 1, "conditions": [{"type": "Available", "status": "True"}]},
    })
}

pub fn tokens() -> Vec<Vec<u8>> {
    let data = json!({"cluster": "ZWRnZQ==", "expires": "MjAzMC0wMS0wMVQwMDowMDowMFo=", "sha256": "MDAw".repeat(21) + "MA=="});
    let secret = json!({"type": "pennant.dev/join-token", "data": data});
    vec![
        Token::generate(Digest::of(b"ca")).reveal().into(),
        secret.to_string().into(),
    ]
}

/// Returns an `Order` message for one object, and the chunks of its page and of that object.
fn order() -> (v1::Order, Vec<v1::Chunk>) {
    let blob = Blob::new(deployment().to_string().as_bytes()).expect("it is small");
    let packed = Packed::new(vec![blob]).expect("it has an object");
    let pages = packed.pages().iter().filter_map(|page| packed.get(page));
    let chunk = |blob: &Blob| blob.chunk(0..blob.compressed.len());
    let order = v1::Order {
        work: "w".into(),
        options: r#"{"namespace":"a"}"#.into(),
        pauses: vec![v1::Pause {
            scope: "Addon".into(),
            value: "true".into(),
            ..Default::default()
        }],
        intent: Some(Intent::Bundle(v1::Bundle {
            pages: packed
                .pages()
                .iter()
                .map(|it| it.0.to_vec().into())
                .collect(),
        })),
        ..Default::default()
    };
    (order, pages.chain(packed.objects()).map(chunk).collect())
}

pub fn streams() -> Vec<Vec<u8>> {
    let (order, chunks) = order();
    let whole = v1::Order {
        ahead: chunks.clone(),
        ..order.clone()
    };
    let chunks = chunks.into_iter().map(|it| {
        Message::Chunks(v1::Chunks {
            work: "w".into(),
            chunks: vec![it],
        })
    });
    let framed = |message| {
        v1::HubMessage {
            message: Some(message),
        }
        .encode_length_delimited_to_vec()
    };
    let down = [Message::Order(order)]
        .into_iter()
        .chain(chunks)
        .flat_map(framed);
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True", "reason": "Ready", "message": "é", "observedGeneration": 1}],
        "resources": [{"kind": "Job", "name": "a", "state": "Ready", "feedback": {"a": 1}}],
    });
    let report = v1::Report {
        state: Some(State::Status(status.to_string().into())),
        ..Default::default()
    };
    let up = v1::AgentMessage {
        message: Some(agent_message::Message::Report(report)),
    };
    vec![
        [0].into_iter().chain(down).collect(),
        [vec![0], framed(Message::Order(whole))].concat(),
        [vec![1], up.encode_to_vec()].concat(),
    ]
}

pub fn specs() -> Vec<Vec<u8>> {
    let annotations = json!({"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "-5", "pennant.dev/hook-timeout": "5m", "pennant.dev/prune": "never"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": annotations}, "stringData": {"a": "b"}});
    let ignored = json!([{"jsonPaths": [".spec.template.spec.containers[?(@.name==\"app\")].image"], "jsonPointers": ["/spec/replicas"]}]);
    bytes([json!({
        "workload": {"manifests": [{"apiVersion": "v1", "kind": "List", "items": [deployment(), secret]}]},
        "namespace": "a",
        "manifestConfigs": [{
            "resourceIdentifier": {"group": "apps", "resource": "*", "name": "a*"},
            "updateStrategy": {"serverSideApply": {"ignoreFields": ignored}},
            "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "a", "path": "..conditions[0:1].type"}]}],
            "conditionRules": [{"type": "CEL", "condition": "Ready", "celExpressions": ["object.status.conditions.exists(c, c.type == 'Available')"]}],
        }],
        "drain": [{"target": {"name": "app"}, "patch": {"spec": {"replicas": 0}}, "until": "object.spec.replicas - 1 < 0", "timeout": "1h30m"}],
    })])
}

pub fn content() -> Vec<Vec<u8>> {
    let lines = format!("{0}\n{0}", deployment()).into_bytes();
    let (order, chunks) = order();
    let mut stored = Vec::new();
    prost::encoding::message::encode(1, &order, &mut stored);
    prost::encoding::message::encode_repeated(3, &chunks, &mut stored);
    let address = format!("hmac-sha256:{}", Digest::of(b""));
    vec![
        blob::compress(&lines).expect("it is small"),
        lines,
        stored,
        address.into(),
    ]
}

pub fn files() -> Vec<Vec<u8>> {
    let yaml = "%YAML 1.1\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: &m {name: a}\ndata:\n  <<: *m\n  ? a\n  : |-\n    b\n  \
                c: [0x1f, 0o7, 1_000, 1e3, yes, ~, !!str 1, !!binary YQ==, \"\\u00e9\", 'x']\n...\n# end\n";
    let wide = [0xfeff]
        .into_iter()
        .chain(yaml.encode_utf16())
        .flat_map(u16::to_le_bytes);
    vec![
        yaml.into(),
        wide.collect(),
        format!("{0:#}\n{0}", deployment()).into(),
    ]
}

pub fn patches() -> Vec<Vec<u8>> {
    let container = json!({"name": "app", "env": [{"name": "A", "$patch": "delete"}], "ports": [{"containerPort": 81}]});
    let pod = json!({"$setElementOrder/containers": [{"name": "app"}], "containers": [container]});
    let merge = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["a"]}, "spec": {"strategy": {"$retainKeys": ["type"], "type": "Recreate"}, "template": {"spec": pod}}});
    let operations = json!([{"op": "copy", "from": "/spec", "path": "/spec/a"}, {"op": "move", "from": "/status", "path": "/metadata/finalizers/0"}]);
    let with = |kind, patch| json!([deployment(), [{"target": {"group": "apps", "kind": "Deployment", "name": "a*"}, "type": kind, "patch": patch}]]);
    bytes([
        with("StrategicMerge", merge),
        with("JSONPatch", operations),
        with("StrategicMerge", json!("spec: {replicas: null}")),
    ])
}

pub fn annotations() -> Vec<Vec<u8>> {
    let containers = json!({r#"k:{"name":"app"}"#: {".": {}, "f:image": {}, "f:ports": {r#"k:{"containerPort":80}"#: {}}}});
    let set = json!({"f:metadata": {"f:finalizers": {"v:\"a\"": {}}}, "f:spec": {"f:template": {"f:spec": {"f:containers": containers}}}});
    let entry = |manager| json!({"manager": manager, "operation": "Apply", "time": "2030-01-01T00:00:00Z", "fieldsV1": set});
    let mut live = deployment();
    live["metadata"]["annotations"] = json!({
        "pennant.dev/paused": " True", "pennant.dev/paused-until": "2030-01-01T00:00:00+01:00", "pennant.dev/paused-by": "1h30m",
        "pennant.dev/adopted-fields": r#"{"f:spec":{"f:replicas":{}}}"#, "meta.helm.sh/release-name": "a",
    });
    let held_by = |managers: [&'static str; 2]| {
        let mut live = live.clone();
        live["metadata"]["managedFields"] = json!(managers.map(entry));
        json!([live, deployment()])
    };
    bytes([
        held_by(["pennant/w", "helm"]),
        held_by(["kubectl", "pennant/gone"]),
    ])
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_gets_through_its_target() {
        for target in crate::TARGETS {
            for (n, seed) in (target.seeds)().iter().enumerate() {
                assert!((target.run)(seed), "seed {n} of {}", target.name);
            }
            assert!(!(target.run)(b"\xff{"), "{}", target.name);
        }
    }
}
