//! Charts and repositories that are slow, huge or strange hold up nothing else.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, time::Duration};

use flate2::{Compression, write::GzEncoder};
use pennant_lab::{User, http_get, wait};
use serde_json::json;

use super::{Addon, CLUSTER, fleet, fleet_with, save_chart, start};
use crate::{
    addon::{map, repository::Repository},
    support::{assert_has, manifest, run, with},
};

const ABOUT: &[u8] = b"{apiVersion: v2, name: own, version: 1.0.0}";
const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: '1'}}";

/// Packs a chart archive, even from files that `pennant deploy` would refuse.
fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, bytes) in files.iter().chain([&("Chart.yaml", ABOUT)]) {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive
            .append_data(&mut header, format!("own/{path}"), *bytes)
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_repository_that_never_answers_delays_no_other_addon() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let repo = format!("http://{}", silent.local_addr().unwrap());
    let stuck = Vec::from_iter((0..8).map(|n| Addon::on(fleet(), &format!("stuck-{n}"))));
    for addon in &stuck {
        addon.apply(
            json!({"source": {"helm": {"repo": repo, "chart": addon.name, "version": "1.0.0"}}}),
        );
    }
    let is_waiting = |addon: &Addon| {
        let message = format!("waiting for the chart {} from {repo}", addon.name);
        addon.get()["status"]["holdouts"][0]["message"] == message
    };
    wait::holds("all to wait", || Ok(stuck.iter().all(is_waiting))).unwrap();
    Addon::on(fleet(), "unstuck").deliver(map("1"));
    let (addon, work) = start(fleet(), "unstuck-chart");
    addon.deploy_chart(
        &save_chart(&work, "1.0.0", &[("templates/a.yaml", MAP)]),
        &["--wait"],
    );
    // No stuck download has timed out, so the other Addons did not just take a freed slot.
    assert!(stuck.iter().all(|it| it.get()["status"]["failed"] == 0));
    stuck.iter().for_each(Addon::delete);
}

#[test]
fn a_chart_that_would_exhaust_the_hub_is_refused() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let (addon, work) = start(&fleet, "bomb");
    let schema = |maps: usize| format!(r#"{{"allOf": [{}{{}}]}}"#, r#"{"a":1},"#.repeat(maps));
    let head = "apiVersion: example.com/v1\nkind: Bomb\nmetadata: {name: a}\nspec:\n";
    let maps = format!(r#"{head}{{{{ repeat 300000 "- {{a: 1}}\n" }}}}"#);
    let inner = archive(&[("zeros", &vec![0; 4 << 20])]);
    let nested = (0..3).fold(inner, |inner, _| {
        archive(&[("charts/a.tgz", &inner[..]); 8])
    });
    for (archive, cause) in [
        (
            archive(&[("values.schema.json", schema(2 << 20).as_bytes())]),
            "values.schema.json is larger than 5 MiB",
        ),
        (
            archive(&[("values.schema.json", schema(600_000).as_bytes())]),
            "values.schema.json has too many maps",
        ),
        (
            archive(&[("templates/a.yaml", maps.as_bytes())]),
            "it has too many maps",
        ),
        (nested, "it unpacks to more than 100 MiB"),
    ] {
        addon.deploy_chart(&work.save("bomb.tgz", archive), &[]);
        let refused = wait::holds(cause, || {
            assert_eq!(http_get(fleet.hub_admin, "/healthz").unwrap().0, 200);
            Ok(addon.get()["status"]["holdouts"]
                .to_string()
                .contains(cause))
        });
        refused.unwrap_or_else(|error| panic!("{error:#}\n{:#}", addon.get()["status"]));
    }
    let status = fs::read_to_string(format!("/proc/{}/status", fleet.hub.pid().unwrap())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    assert!(
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 300 << 10,
        "{peak}"
    );
}

#[test]
fn a_schema_is_checked_but_for_what_it_refers_to_outside() {
    let (addon, work) = start(fleet(), "schema");
    let outside = json!({"$ref": format!("file://{}", work.save("outside.json", "false"))});
    let schema =
        json!({"properties": {"replicas": {"type": "integer"}, "pod": outside}}).to_string();
    let chart = save_chart(
        &work,
        "1.0.0",
        &[("templates/a.yaml", MAP), ("values.schema.json", &schema)],
    );
    addon.deploy_chart(&chart, &["--set=replicas=many,pod=1"]);
    assert_has(
        addon.wait("Stalled", "RenderFailed"),
        &["replicas", "want integer"],
    );
    addon.deploy_chart(&chart, &["--set=replicas=2"]);
    run(work.fleet, &["rollout", "status", "schema"]).expect(
        0,
        &["warning: values.schema.json", "not checked against file://"],
    );
}

#[test]
fn a_private_ca_is_trusted_and_a_digest_names_an_oci_chart() {
    let (addon, work) = start(fleet(), "private");
    let (repository, ca) = Repository::start_with_tls(work.fleet);
    let digest = repository.publish(
        "own",
        "1.0.0",
        archive(&[("templates/a.yaml", MAP.as_bytes())]),
    );
    let from = |helm| {
        with(
            repository.source("own", "1.0.0"),
            json!({"source": {"helm": helm}}),
        )
    };
    let https = format!("https://{}", repository.addr);
    addon.apply(from(json!({"repo": https})));
    assert_has(addon.wait("Stalled", "ChartUnavailable"), &["certificate"]);

    let secret = manifest(
        "v1",
        "Secret",
        "charts-ca",
        json!({"stringData": {"ca.crt": ca}}),
    );
    work.fleet
        .hub_api
        .create(crate::support::SECRETS, &secret)
        .unwrap();
    let trusted = json!({"name": "charts-ca"});
    addon.deliver(from(json!({"repo": https, "caSecretRef": trusted})));
    // The tag now names another chart, but the digest still names the first.
    repository.publish(
        "own",
        "1.0.0",
        archive(&[("templates/a.yaml", b"{{ fail \"moved\" }}")]),
    );
    let registry = format!("oci://{}/charts", repository.addr);
    addon.deliver(from(
        json!({"repo": registry, "version": null, "digest": digest, "caSecretRef": trusted}),
    ));
    addon.deploy_chart(
        &format!("{registry}/own@{digest}"),
        &["--set=a=1", "--wait"],
    );
}

#[test]
fn a_hub_with_helm_3_does_not_start() {
    let (_, work) = start(fleet(), "old-helm");
    let program = work.save("helm", "#!/bin/sh\nprintf v3.19.0\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let kubeconfig = work.fleet.hub_api.kubeconfig_of(User::Hub);
    let args = [
        "--kubeconfig",
        kubeconfig.to_str().unwrap(),
        "--helm",
        &program,
        "--listen=127.0.0.1:0",
        "--admin-listen=127.0.0.1:0",
    ];
    let hub = work.fleet.spawn("old-helm", "pennant-hub", &args).unwrap();
    assert!(!hub.wait_exit(Duration::from_secs(60)).unwrap().success());
    assert_has(hub.log(), &["is version v3.19.0, and charts need Helm 4"]);
}
