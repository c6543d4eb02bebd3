//! Stored content, and the bytes that the hub sends to the agent.

use base64::{Engine, engine::general_purpose::STANDARD};
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::support::{Work, assert_has, own_fleet, run, shared};

/// Returns text that compresses by a quarter at most.
fn noise(rng: &mut StdRng, length: usize) -> String {
    let mut bytes = vec![0; length * 3 / 4];
    rng.fill_bytes(&mut bytes);
    STANDARD.encode(bytes)
}

#[test]
fn a_bundle_of_5000_objects_and_32_mib_is_delivered_changed_and_removed() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "large");
    let mut rng = StdRng::seed_from_u64(1);
    let mut bundle: Vec<Value> = (0..5000)
        .map(|n| {
            work.map(
                &format!("map-{n}"),
                &noise(&mut rng, if n < 30 { 1_000_000 } else { 750 }),
            )
        })
        .collect();
    assert!(json!(bundle).to_string().len() > 32 << 20);
    // The lab's deadline for a command is too tight for this bundle on a slow, busy machine.
    let patiently = |args: &[&str]| {
        let rest = ["--cluster", "edge-1", "--timeout", "10m", "large"];
        run(&fleet, &[args, &rest].concat()).expect(0, &[])
    };
    let deploy =
        |bundle: &[Value]| patiently(&["deploy", "--wait", "-f", &work.save_bundle(bundle)]);
    deploy(&bundle);
    for n in [0, 29, 4999] {
        assert!(work.data(&format!("map-{n}")) == bundle[n]["data"]);
    }
    let status = &work.get()["status"];
    assert_eq!(status["healthy"], "5000/5000");
    assert!(status.to_string().len() < 256 << 10 && status["omittedResources"].as_i64() > Some(0));

    // The hub and the agent restart from what they stored.
    fleet.hub.stop().unwrap();
    work.member.agent.stop().unwrap();
    let (sent, writes) = (
        work.member.relay.bytes_to_agent(),
        work.writes("map-7").len(),
    );
    fleet.hub.start().unwrap();
    work.member.agent.start().unwrap();
    bundle[4000] = work.map("map-4000", "changed");
    deploy(&bundle);
    assert_eq!(
        (work.data("map-4000"), work.writes("map-7").len()),
        (json!({"k": "changed"}), writes)
    );
    let sent = work.member.relay.bytes_to_agent() - sent;
    assert!(sent < 20_000, "{sent} bytes for one small object");

    patiently(&["remove"]);
    assert_eq!(
        work.live(&work.map_path("?labelSelector=pennant.dev/managed"))["items"],
        json!([])
    );
    assert_eq!(
        work.live("/api/v1/namespaces/pennant-system/secrets?labelSelector=pennant.dev/work")["items"],
        json!([])
    );
}

#[test]
fn a_bundle_past_the_limit_stalls_alone() {
    let work = Work::new("too-large");
    let other = work.sibling("other");
    let many =
        |count| -> Vec<Value> { (0..count).map(|n| work.map(&format!("m{n}"), "")).collect() };
    assert_has(
        work.deploy(&many(6001), &[]).unwrap_err(),
        &["6001 objects", "at most 6000"],
    );

    // The hub checks too, for a work that the CLI did not write.
    work.deploy(&[work.map("a", &"x".repeat(900_000))], &["--wait"])
        .unwrap();
    let content = work.get()["spec"]["workload"]["contentRefs"][0].clone();
    work.fleet
        .hub_api
        .merge_patch(
            &work.path(),
            &json!({"spec": {"workload": {"contentRefs": vec![content; 100]}}}),
        )
        .unwrap();
    assert_has(work.wait_reason("Stalled", "TooLarge"), &["64 MiB"]);
    other.deliver(&[other.map("b", "1")]);
    other.delete();
    assert!(work.exists(&work.map_path("a")));
}

#[test]
fn a_secret_is_not_in_the_work_and_goes_only_to_its_cluster() {
    let work = Work::new("stored-secret");
    let secret = work.manifest(
        "v1",
        "Secret",
        "s",
        json!({"stringData": {"password": "correct-horse"}}),
    );
    work.deploy(&[secret], &["--wait"]).unwrap();
    assert_eq!(
        work.live(&work.at("v1/secrets", "s"))["data"]["password"],
        STANDARD.encode("correct-horse")
    );
    assert!(!work.get().to_string().contains("correct-horse"));

    let other = Work::on(shared(), "edge-2", "stored-secret");
    other
        .fleet
        .hub_api
        .apply_as(
            "test",
            &other.path(),
            &other.object(work.get()["spec"].clone()),
        )
        .unwrap();
    assert_has(
        other.wait("Stalled", "True"),
        &["stored for another cluster"],
    );
    assert!(!other.exists(&other.at("v1/secrets", "s")));
}

#[test]
fn missing_content_stalls_and_removes_nothing_until_it_turns_up() {
    let work = Work::new("missing-content");
    let large = [work.map("large", &"missing".repeat(10_000))];
    work.deliver(&[work.map("a", "1")]);
    let planned: Value =
        serde_json::from_str(&work.deploy(&large, &["--dry-run", "-o", "json"]).unwrap()).unwrap();
    work.fleet
        .hub_api
        .apply_as("test", &work.path(), &planned)
        .unwrap();
    assert_has(
        work.wait_reason("Stalled", "ContentUnavailable"),
        &["sha256:"],
    );
    assert_eq!(work.data("a"), json!({"k": "1"}));

    assert_has(work.deploy(&large, &[]).unwrap(), &["unchanged"]);
    work.wait("Applied", "True");
    assert_eq!(work.data("a"), Value::Null);
}
