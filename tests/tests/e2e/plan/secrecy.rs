//! No secret comes out of a plan, whatever its files say.

use std::{fs, io::ErrorKind, net::TcpListener};

use serde_json::{Value, json};

use super::{CLUSTERS, Files, fleet};
use crate::{
    addon::repository::archive,
    support::{ADDONS, manifest, run, with},
};

const SECRET: &str = "hunter2";
const ENCODED: &str = "aHVudGVyMg";

#[track_caller]
fn assert_hidden(text: &str) {
    assert!(!text.contains(SECRET) && !text.contains(ENCODED), "{text}");
}

fn set_values(values: Value) {
    for cluster in CLUSTERS {
        let secret = manifest(
            "v1",
            "Secret",
            "private",
            json!({"stringData": {"values.yaml": values.to_string()}}),
        );
        let path = format!("/api/v1/namespaces/{cluster}/secrets/private");
        fleet().hub_api.apply_as("test", &path, &secret).unwrap();
    }
}

#[test]
fn a_plan_is_the_same_whatever_the_secret_values_are() {
    let files = Files("private");
    let addon = |name: &str, text: &str| {
        let template = format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: \"{name}\"}}\ndata: {{k: \"{text}\", open: \"{{{{ values.open }}}}\"}}"
        );
        files.addon(json!({"source": {"template": template}, "values": {"open": "one"}, "valuesFrom": [{"secretRef": {"name": "private"}}]}))
    };
    let applied = addon("a", "{{ values.password }}");
    set_values(json!({"password": SECRET, SECRET: true}));
    files.deliver(std::slice::from_ref(&applied));
    let opened = with(
        applied.clone(),
        json!({"spec": {"values": {"open": "two"}}}),
    );
    let shown = files
        .plan(&[opened], &[])
        .expect(1, &["2 clusters would change", "+ two"]);
    assert!(!shown.all.contains("data.k"), "{}", shown.all);

    let attempts = [
        addon("{{ values.password }}", "{{ values | list | join(' ') }}"),
        addon("a{{ values.password | length }}", "x"),
        addon(
            "{% if values.password == 'hunter' ~ 2 %}yes{% else %}no{% endif %}",
            "x",
        ),
        addon("a", "{{ values.password | int }}"),
        with(
            applied,
            json!({"spec": {"overrides": [{"clusterSelector": {}, "values": {"password": SECRET}}]}}),
        ),
    ];
    let plans = || {
        attempts
            .clone()
            .map(|it| files.plan(&[it], &["-o", "json"]).all)
    };
    let first = plans();
    first[..4].iter().for_each(|it| assert_hidden(it));
    set_values(json!({"password": "another-one", "other": false}));
    assert_eq!(plans(), first);
}

#[test]
fn stored_content_lookups_and_generated_values_stay_on_the_hub() {
    let files = Files("stored");
    let save = |name: &str, templates: &str| {
        let chart = [
            ("values.yaml", "password: hunter2\nnote: one"),
            ("templates/all.yaml", templates),
        ];
        let file = fleet().dir().join(name);
        fs::write(&file, archive("stored", "1.0.0", &chart)).unwrap();
        file.display().to_string()
    };
    let templates = "apiVersion: v1\nkind: Secret\nmetadata: {name: given}\nstringData: {k: {{ .Values.password }} }\n---\n\
        apiVersion: v1\nkind: Secret\nmetadata: {name: made}\nstringData: {k: a{{ randAlphaNum 9 }} }\n---\n\
        apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {k: {{ tpl .Values.note . | quote }} }";
    let deploy = |chart: &str, flag: &str| {
        run(
            fleet(),
            &[
                "deploy",
                "stored",
                "-n",
                "stored",
                "-l",
                "pennant.dev/name=east",
                "--chart",
                chart,
                flag,
            ],
        )
    };
    deploy(&save("stored.tgz", templates), "--wait").expect(0, &[]);
    let made = || {
        fleet()
            .cluster("east")
            .unwrap()
            .api
            .require("/api/v1/namespaces/stored/secrets/made")
            .unwrap()
    };
    let before = (made(), files.work("east").unwrap()["spec"].clone());

    let spec = fleet()
        .hub_api
        .require(&format!("{ADDONS}/stored"))
        .unwrap()["spec"]
        .take();
    let plan = |name: &str, change: Value, code: i32, part: &str| {
        let addon = manifest(
            "pennant.dev/v1",
            "Addon",
            name,
            json!({"spec": with(spec.clone(), change)}),
        );
        assert_hidden(&files.plan(&[addon], &[]).expect(code, &[part]).all);
    };
    plan(
        "stored",
        json!({"values": {"note": "two"}}),
        1,
        "Generates new values in: Secret made",
    );
    plan(
        "stored",
        json!({"values": {"note": "{{ .Values.password }}"}}),
        1,
        "it is not rendered",
    );
    plan("thief", json!({}), 2, "stored for another");
    let copy = json!([{"op": "add", "path": "/metadata/labels", "value": {}}, {"op": "copy", "from": "/stringData/k", "path": "/metadata/labels/k"}]);
    let patch =
        json!({"target": {"kind": "Secret", "name": "given"}, "type": "JSONPatch", "patch": copy});
    plan(
        "stored",
        json!({"overrides": [{"clusterSelector": {}, "patches": [patch]}]}),
        1,
        "labels.k",
    );

    let lookup = r#"{{ fail (printf "found %v" (lookup "v1" "Secret" "stored" "given")) }}"#;
    assert_hidden(
        &deploy(&save("lookup.tgz", lookup), "--dry-run")
            .expect(1, &["found map[]"])
            .all,
    );

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let helm = json!({"repo": format!("http://{}", listener.local_addr().unwrap()), "chart": "a", "version": "1.0.0", "secretRef": {"name": "repository"}});
    plan(
        "stored",
        json!({"source": {"helm": helm}}),
        1,
        "uses a secretRef only",
    );
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(
        (made(), files.work("east").unwrap()["spec"].clone()),
        before
    );
}
