//! The same chart and flags give the same objects, hooks and lasting values as under Helm.

use serde_json::json;

use super::{chart, comparison::Comparison, save_chart};
use crate::addon::repository::archive;

#[test]
fn a_password_that_is_looked_up_lasts_and_one_that_is_not_changes() {
    let (mut comparison, chart) = (Comparison::new("lasting"), chart("database"));
    comparison.step(&chart, &["--set=cookie=true"]);
    let generated = comparison.step(&chart, &["--set=replicas=2"]).generated;
    let expected = json!({
        "apps/v1/deployments/db/spec/template/metadata/annotations/checksum/secret": true,
        "v1/secrets/kept/data/password": true,
        "v1/secrets/cookie/data/password": false,
    });
    assert_eq!(json!(generated), expected);
}

#[test]
fn the_release_the_capabilities_and_the_hooks_are_helms() {
    let (mut comparison, chart) = (Comparison::new("lifecycle"), chart("lifecycle"));
    let before = [
        "ConfigMap settings",
        "Credential a-credentials",
        "ConfigMap b-migrate",
    ];
    let twice = ["Job twice turn-1", "Job twice turn-2"];
    let install = comparison.step(&chart, &["--set=step=1"]);
    assert_eq!(
        install.runs,
        [
            &["Secret once"][..],
            &before,
            &["Job b-migrate pre-install", "Job seed seed"],
            &twice
        ]
        .concat()
    );
    let once = "v1/secrets/once/data/password";
    assert_eq!(json!(install.generated), json!({once: false}));
    for revision in [2, 3] {
        let upgrade = comparison.step(&chart, &[&format!("--set=step={revision}")]);
        let schema = format!("Job schema-{revision} schema");
        assert_eq!(
            upgrade.runs,
            [&before[..], &["Job b-migrate pre-upgrade", &schema], &twice].concat()
        );
        assert_eq!(json!(upgrade.generated), json!({once: true}));
    }
    let data = comparison.ours.data("settings");
    let read = ["role", "policy_v1beta1", "own", "services"].map(|key| &data[key]);
    assert_eq!(read, ["plain", "false", "true", "Service/kubernetes"]);
}

const VALUES: &str = r##"
apiVersion: v1
kind: ConfigMap
metadata: {name: values}
data:
  tag: "{{ .Values.tag }}"
  switch: "{{ if .Values.switch }}on{{ else }}off{{ end }}"
  all: {{ toJson .Values | quote }}
  types: "{{ range $name, $value := .Values }}{{ $name }}:{{ kindOf $value }} {{ end }}{{ kindOf (index .Values.list 1).n }}"
  files: "{{ range $path, $_ := .Files }}{{ $path }} {{ end }}"
  comment: "v"# with no space before it
  apostrophe: "a\'b"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec: {containers: [{name: app, image: app, args: [-, -x]}]}
"##;

#[test]
fn files_flags_and_yaml_are_read_as_helm_reads_them() {
    let mut comparison = Comparison::new("dialects");
    let sub = "{apiVersion: v1, kind: ConfigMap, metadata: {name: sub}, data: {k: '{{ .Values.global.size }}'}}";
    comparison.ours.save(
        "chart/charts/sub-1.0.0.tgz",
        archive("sub", "1.0.0", &[("templates/a.yaml", sub)]),
    );
    let empty = [
        "own-1.0.0.tgz",
        "docs/a.md",
        "docs/deep/b.md",
        "x1.txt",
        "xy.txt",
        "ci",
        "files/ci/a",
    ];
    let files = [
        (
            ".helmignore",
            "/*.tgz\r\ndocs/*.md\r\nx[0-9].???\r\nci/\r\n",
        ),
        ("templates/all.yaml", VALUES),
        ("templates/.all.yaml.swp", "{{ fail 1 }}"),
    ];
    let chart = save_chart(
        &comparison.ours,
        "1.0.0",
        &[&files[..], &empty.map(|name| (name, ""))].concat(),
    );
    let note = format!(
        "--set-file=note={}",
        comparison.ours.save("note.txt", "two\nlines\n")
    );
    let flags = [
        "--set-string=text=007,flag=true",
        "--set=tag=20261231,switch=FALSE,a=x{y,b=2,list[1].n=3,empty={},global.size=1000000",
        r"--set=dotted\.name.n=-5,text=overridden",
        &note,
    ];
    let step = comparison.step(&chart, &flags);
    assert!(step.generated.is_empty(), "{step:?}");
    let data = comparison.ours.data("values");
    let read = ["tag", "switch", "files", "apostrophe"].map(|key| &data[key]);
    assert_eq!(
        read,
        [
            "20261231",
            "off",
            ".helmignore ci docs/deep/b.md xy.txt ",
            "a'b"
        ]
    );
    assert_eq!(comparison.ours.data("sub"), json!({"k": "1000000"}));
}
