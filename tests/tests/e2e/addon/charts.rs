//! Real charts, through the real helm.

use pennant_lab::wait;
use serde_json::{Value, json};

use super::{
    Addon, fleet_with, map, named,
    repository::{Repository, archive},
};
use crate::support::{Work, assert_has, with};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.charts.example.com}
spec:
  group: charts.example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
const CRD_PATH: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.charts.example.com";

const DATABASE: &str = r#"
{{- $password := randAlphaNum 24 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ $password }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: url}
data: {url: "db://{{ $password }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data:
  k: "{{ .Chart.Version }}"
  gadgets: "{{ .Capabilities.APIVersions.Has "charts.example.com/v1/Gadget" }}"
---
apiVersion: charts.example.com/v1
kind: Gadget
metadata: {name: g}
{{- range list "pre-install" "pre-delete" }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }}}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}
{{- end }}
"#;

const NAMED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}'}, data: {k: {{ .Values.k | toJson }}}}";

fn password(work: &Work) -> String {
    work.data("url")["url"]
        .as_str()
        .unwrap()
        .trim_start_matches("db://")
        .to_owned()
}

#[test]
fn a_chart_installs_upgrades_and_uninstalls_and_each_cluster_keeps_its_own_password() {
    let fleet = fleet_with(&["east", "west"], &[]);
    let (addon, repository) = (Addon::on(&fleet, "db"), Repository::start(&fleet));
    for version in ["1.0.0", "2.0.0"] {
        repository.publish(
            "db",
            version,
            archive(
                "db",
                version,
                &[("crds/gadgets.yaml", CRD), ("templates/all.yaml", DATABASE)],
            ),
        );
    }
    addon.apply(repository.source("db", "1.0.0"));
    for work in addon.works() {
        wait::holds("the hook", || {
            Ok(work.exists(&work.at("batch/v1/jobs", "pre-install")))
        })
        .unwrap();
        assert!(work.data("a").is_null());
        work.finish_job("pre-install", true);
        // The chart sees its own CRD from the start.
        work.wait_data("a", json!({"k": "1.0.0", "gadgets": "true"}));
        work.wait("Ready", "True");
        assert!(work.exists(&work.at("charts.example.com/v1/gadgets", "g")));
    }
    addon.wait("Ready", "Ready");
    let passwords: Vec<String> = addon.works().map(|work| password(&work)).collect();
    assert!(passwords[0].len() == 24 && passwords[0] != passwords[1]);

    // A hand edit makes the restarted hub generate the work again.
    fleet.hub.kill().unwrap();
    let east = addon.work("east");
    let (spec, before) = (east.get()["spec"].clone(), addon.generations());
    fleet
        .hub_api
        .merge_patch(
            &east.path(),
            &json!({"spec": {"workload": {"manifests": null, "contentRefs": null}}}),
        )
        .unwrap();
    fleet.hub.start().unwrap();
    wait::holds("the work to be restored", || Ok(east.get()["spec"] == spec)).unwrap();
    east.wait("Ready", "True");
    assert_eq!(addon.generations()[1], before[1]);
    let on_hub = fleet
        .hub_api
        .kubectl(&[
            "get",
            "manifestworks,addons,managedclusters",
            "-A",
            "-o",
            "json",
        ])
        .unwrap()
        + &fleet.hub.log();
    for (work, kept) in addon.works().zip(&passwords) {
        let secret = work.live(&work.at("v1/secrets", "db"))["data"]["password"].clone();
        assert_eq!(password(&work), *kept);
        assert_eq!(
            work.writes("db")
                .iter()
                .filter(|write| write.resource == "secrets")
                .count(),
            1
        );
        assert!(!on_hub.contains(kept) && !on_hub.contains(secret.as_str().unwrap()));
    }

    addon.deliver(repository.source("db", "2.0.0"));
    assert_eq!(addon.values(), "2.0.0 2.0.0");

    fleet.hub_api.delete(&addon.path()).unwrap();
    for work in addon.works() {
        wait::holds("the hook", || {
            Ok(work.exists(&work.at("batch/v1/jobs", "pre-delete")))
        })
        .unwrap();
        assert_eq!(
            (work.data("a")["k"].as_str(), work.creations("pre-install")),
            (Some("2.0.0"), 1)
        );
        work.finish_job("pre-delete", true);
    }
    addon.wait_gone();
    assert_eq!(addon.values(), "- -");
    assert!(addon.works().all(|work| work.exists(CRD_PATH)));
}

#[test]
fn one_chart_runs_as_a_and_b_in_one_namespace_from_a_repository_and_a_registry() {
    let (a, b) = (Addon::new("twin-a"), Addon::new("twin-b"));
    let repository = Repository::start(a.fleet);
    repository.publish(
        "twin",
        "1.0.0",
        archive(
            "twin",
            "1.0.0",
            &[("crds/gadgets.yaml", CRD), ("templates/map.yaml", NAMED)],
        ),
    );
    let source = with(
        repository.source("twin", "1.0.0"),
        json!({"namespace": "twin-a"}),
    );
    a.apply(with(
        source.clone(),
        json!({"source": {"helm": {"secretRef": null}}}),
    ));
    assert_has(a.wait("Stalled", "ChartUnavailable"), &["401"]);

    a.deliver(with(
        source.clone(),
        json!({"values": {"k": "--post-renderer=false"}}),
    ));
    let registry = json!({"repo": format!("oci://{}/charts", repository.addr), "plainHttp": true, "releaseName": "second"});
    b.deliver(with(
        source,
        json!({"source": {"helm": registry}, "values": {"k": "b"}}),
    ));
    let east = a.work("east");
    assert_eq!(
        [east.data("twin-a"), east.data("second")],
        [json!({"k": "--post-renderer=false"}), json!({"k": "b"})]
    );
    a.delete();
    assert_eq!(
        [east.data("twin-a"), east.data("second")],
        [Value::Null, json!({"k": "b"})]
    );
    assert!(east.exists(CRD_PATH));
}

#[test]
fn a_chart_cannot_read_the_hubs_files_or_environment() {
    let addon = Addon::new("nosy");
    let work = addon.work("east");
    let deploy = |files: &[(&str, &str)]| {
        let file = work.save("chart.tgz", archive("nosy", "1.0.0", files));
        addon.pennant(
            "deploy",
            &[
                "--chart",
                &file,
                "--selector",
                "pennant.dev/name=east",
                "-n",
                "nosy",
                "--wait",
            ],
        )
    };
    let reading = |expression: &str| NAMED.replace(".Values.k", expression);
    assert_has(
        deploy(&[("templates/a.yaml", &reading("env \"PATH\""))]).unwrap_err(),
        &["function \"env\" not defined"],
    );

    let outside = work.save("outside.json", r#"{"required": ["was-read"]}"#);
    let schema = json!({"$ref": format!("file://{outside}")}).to_string();
    deploy(&[
        (
            "templates/a.yaml",
            &reading(&format!(".Files.Get \"{outside}\"")),
        ),
        ("values.schema.json", &schema),
    ])
    .unwrap();
    assert_eq!(work.data("nosy"), json!({"k": ""}));

    for helm in [
        json!({"chart": "--debug"}),
        json!({"releaseName": "--debug"}),
        json!({"repo": "file:///charts", "version": "1.0.0"}),
    ] {
        assert_has(
            addon
                .fleet
                .hub_api
                .merge_patch(&addon.path(), &json!({"spec": {"source": {"helm": helm}}}))
                .unwrap_err(),
            &["422"],
        );
    }

    // One Addon cannot use the content that was stored for another.
    let other = Addon::new("nosier");
    other.deliver(with(map("1"), json!({"clusterSelector": named("east")})));
    other.apply(json!({"source": addon.get()["spec"]["source"]}));
    assert_has(
        other.wait("Stalled", "ContentUnavailable"),
        &["another cluster or Addon"],
    );
}
