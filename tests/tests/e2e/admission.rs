//! Fields that an operator fills in, or that admission changes, are not drift.

use axum::response::Response;
use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_lab::wait;
use serde_json::{Value, json};

use crate::{
    api_proxy::ApiProxy,
    support::{Work, run, with},
};

#[test]
fn a_blank_that_an_operator_fills_in_stays_filled() {
    let work = Work::new("blanks");
    let secret = |note: &str| {
        work.manifest("v1", "Secret", "tls", json!({"type": "kubernetes.io/tls", "data": {"tls.crt": "", "tls.key": ""}, "stringData": {"note": note}}))
    };
    let path = work.at("v1/secrets", "tls");
    work.deliver(&[secret("1"), work.map("ca", "")]);
    work.api
        .merge_patch_as(
            "operator",
            &work.map_path("ca"),
            &json!({"data": {"k": "ca"}}),
        )
        .unwrap();
    for (note, certificate) in [("2", "Zmlyc3Q="), ("3", "c2Vjb25k")] {
        work.api
            .merge_patch_as(
                "operator",
                &path,
                &json!({"data": {"tls.crt": certificate}}),
            )
            .unwrap();
        work.deliver(&[secret(note), work.map("ca", "")]);
        let data = work.live(&path)["data"].take();
        assert_eq!(
            (&data["tls.crt"], &data["note"]),
            (&json!(certificate), &json!(STANDARD.encode(note)))
        );
    }
    assert_eq!(
        (work.data("ca"), work.status_of("Drifted")),
        (json!({"k": "ca"}), json!("False"))
    );
    // A person's edit to a blank field is still reverted.
    work.api
        .merge_patch(&path, &json!({"data": {"tls.key": "aGFuZA=="}}))
        .unwrap();
    work.wait_live(&path, "/data/tls.key", json!(""));
    assert_eq!(work.live(&path)["data"]["tls.crt"], "c2Vjb25k");
}

fn mutate(review: &Value) -> Value {
    let before = &review["request"]["object"];
    let mut after = with(
        before.clone(),
        json!({"metadata": {"labels": {"policy": "on"}}, "spec": {"replicas": 2}}),
    );
    let pod = &mut after["spec"]["template"]["spec"];
    pod["nodeSelector"] = json!({"pool": "forced"});
    let container = &mut pod["containers"][0];
    (container["image"], container["args"]) = (json!("mirror/app:1"), json!(["--safe"]));
    if let Some(env) = container["env"].as_array_mut() {
        env.retain(|it| it["name"] != "BANNED");
        env.sort_by_key(|it| it["name"].to_string());
    }
    let operations = ["/metadata/labels", "/spec"]
        .map(|path| json!({"op": "add", "path": path, "value": after.pointer(path)}));
    let patch = STANDARD.encode(json!(operations).to_string());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

#[test]
fn what_admission_changes_is_no_edit_and_a_real_edit_beside_it_is() {
    let work = Work::new("mutated");
    let webhook = ApiProxy::start(work.api, |_, body| {
        let answer = mutate(&serde_json::from_slice(body).unwrap()).to_string();
        Response::builder()
            .header("content-type", "application/json")
            .body(answer.into())
            .ok()
    });
    let webhooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    let configuration = json!({"metadata": {"name": "mutated"}, "webhooks": [{
        "name": "mutated.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": webhook.url, "caBundle": webhook.ca_data},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "mutated"}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE", "UPDATE"]}],
    }]});
    work.api.create(webhooks, &configuration).unwrap();
    wait::holds("the webhook to be called", || {
        let trial = [
            "create",
            "deploy",
            "trial",
            "--image=a",
            "--dry-run=server",
            "-n",
            "mutated",
            "-o",
            "json",
        ];
        Ok(work.api.kubectl(&trial)?.contains("mirror/"))
    })
    .unwrap();

    let env = ["Z", "BANNED", "A"].map(|name| json!({"name": name, "value": "1"}));
    let app = work.deployment("app", 1, json!({"args": ["--fast"], "env": env}));
    work.deliver(&[with(
        app,
        json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "any", "zone": "a"}}}}}),
    )]);
    let diff = || {
        run(
            work.fleet,
            &["diff", "mutated", "--cluster=edge-1", "-o", "json"],
        )
    };
    diff().expect(0, &[]);

    work.pause();
    work.api
        .kubectl(&["set", "env", "deploy/app", "Z=2", "-n", "mutated"])
        .unwrap();
    let fields = diff().expect(1, &[]).json()["edits"][0]["fields"].take();
    let paths = Vec::from_iter(
        fields
            .as_array()
            .unwrap()
            .iter()
            .map(|field| &field["path"]),
    );
    assert_eq!(paths, ["spec.template.spec.containers[app].env[Z].value"]);
    assert_eq!(
        work.wait("Drifted", "True"),
        "Deployment mutated/app: spec.template.spec.containers[app].env[Z].value changed by kubectl-set"
    );
    work.api.delete(&format!("{webhooks}/mutated")).unwrap();
}

#[test]
fn a_value_that_the_manifest_blanks_is_blanked_whoever_set_it_first() {
    let work = Work::new("blanked");
    for manager in ["helm", "installer"] {
        work.api
            .apply_as(manager, &work.map_path(manager), &work.map(manager, "old"))
            .unwrap();
    }
    for value in ["old", ""] {
        work.deliver(&["helm", "installer"].map(|name| work.map(name, value)));
    }
    assert_eq!(
        [work.data("helm"), work.data("installer")],
        [json!({"k": ""}), json!({"k": ""})]
    );
}
