//! A chart's CRDs.

use serde_json::{Value, json};

use super::{fleet, install_crd, save_chart, start};
use crate::support::{Work, assert_has, with};

/// Returns the work's CRD, with a schema that has these fields.
fn crd(work: &Work, fields: &[&str]) -> Value {
    let fields: Value = fields
        .iter()
        .map(|name| (*name, json!({"type": "integer"})))
        .collect();
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    with(work.crd().0, json!({"spec": {"versions": [version]}}))
}

fn chart(work: &Work, version: &str, fields: &[&str]) -> String {
    let (first, second) = (
        crd(work, fields).to_string(),
        crd(work, &["second"]).to_string(),
    );
    let map = work.map("a", &fields.join(" ")).to_string();
    save_chart(
        work,
        version,
        &[
            ("crds/a.yaml", &first),
            ("crds/b.yaml", &second),
            ("templates/a.yaml", &map),
        ],
    )
}

fn fields(work: &Work) -> Vec<String> {
    let schema = work.live(&work.crd().1)["spec"]["versions"][0]["schema"].take();
    let fields = schema["openAPIV3Schema"]["properties"]["spec"]["properties"].as_object();
    fields.unwrap().keys().cloned().collect()
}

#[test]
fn a_crd_that_was_there_is_left_alone_until_it_is_taken_over() {
    let (addon, work) = start(fleet(), "foreign");
    work.api
        .apply_as("someone", &work.crd().1, &crd(&work, &["new", "size"]))
        .unwrap();
    addon.deploy_chart(&chart(&work, "1.0.0", &["size"]), &["--wait"]);
    assert_has(
        work.wait("Drifted", "True"),
        &["differs from the chart's copy", "helm.crds: Upgrade"],
    );
    assert_eq!(fields(&work), ["new", "size"]);
    assert_eq!(work.pennant("diff", &[]).unwrap(), "");

    addon.patch(json!({"source": {"helm": {"crds": "Upgrade"}}}));
    addon.wait_applied();
    assert_eq!(fields(&work), ["size"]);
    addon.delete();
    assert!(work.exists(&work.crd().1));
}

#[test]
fn a_charts_own_crd_is_upgraded_and_never_taken_back_or_deleted() {
    let (addon, work) = start(fleet(), "forward");
    for (version, own) in [
        ("1.0.0", &["a"][..]),
        ("1.0.0", &["a", "b"]),
        ("2.0.0", &["a", "b", "c"]),
    ] {
        addon.deploy_chart(&chart(&work, version, own), &["--wait"]);
        assert_eq!(fields(&work), own);
        if own.len() > 1 {
            addon
                .pennant(
                    "rollout undo",
                    &["--to-revision", &(own.len() * 2 - 3).to_string()],
                )
                .unwrap();
            work.wait_data("a", json!({"k": "a"}));
            assert_has(work.wait("Drifted", "True"), &["never taken back"]);
            assert_eq!(fields(&work), own);
        }
    }
    addon.patch(json!({"source": {"helm": {"crds": "Skip"}}}));
    addon.wait_applied();
    assert_eq!(
        work.resource("widgets.forward.example.com")["state"],
        "Released"
    );
    addon.delete();
    assert!(work.exists(&work.crd().1));
}

#[test]
fn a_crd_that_is_made_only_where_it_is_missing_settles() {
    let (addon, work) = start(fleet(), "settling");
    let annotations = json!({"metadata": {"annotations": {"helm.sh/hook": "post-upgrade"}}});
    let template = format!(
        "{{{{ if not (.Capabilities.APIVersions.Has \"settling.example.com/v1\") }}}}\n{}\n{{{{ end }}}}\n---\n{}\n---\n{}",
        work.crd().0,
        with(work.map("hook", "1"), annotations),
        work.map("a", "{{ .Values.k }}")
    );
    let chart = save_chart(&work, "1.0.0", &[("templates/all.yaml", &template)]);
    addon.deploy_chart(&chart, &["--set=k=1", "--wait"]);
    addon.wait_apis("settling.example.com/v1");
    addon.wait_apis(&install_crd(&work, "beside-settling"));
    let uid = work.uid(&work.crd().1);
    assert_eq!(
        (addon.generations(), work.creations("hook")),
        (vec![json!(1)], 0)
    );

    addon.deploy_chart(&chart, &["--set=k=2", "--wait"]);
    addon.wait_apis(&install_crd(&work, "after-settling"));
    assert_eq!((work.uid(&work.crd().1), work.creations("hook")), (uid, 1));
}
