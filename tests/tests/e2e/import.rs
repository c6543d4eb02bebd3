//! `pennant import ocm`.

use pennant_lab::Fleet;
use serde_json::{Value, json};

use crate::support::{Work, assert_has, manifest, shared, wait_condition};

/// Text that must come through both MiniJinja and YAML as it is.
const AWKWARD: &str = "{{ $labels.job }} {% raw %} {# x\n\tno: é\\ \n\n";

const ADDON: &str = r#"
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
metadata: {name: imported}
spec:
  supportedConfigs:
  - {group: addon.open-cluster-management.io, resource: addontemplates, defaultConfig: {name: imported-1}}
  - {group: addon.open-cluster-management.io, resource: addondeploymentconfigs, defaultConfig: {name: plain, namespace: team}}
  installStrategy:
    type: Placements
    placements:
    - {name: all, namespace: team}
    - name: first
      namespace: team
      configs: [{group: addon.open-cluster-management.io, resource: addondeploymentconfigs, name: full, namespace: team}]
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: team}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: all, namespace: team}
spec:
  predicates: [{requiredClusterSelector: {labelSelector: {matchExpressions: [{key: pennant.dev/name, operator: In, values: [edge-1, edge-2]}]}}}]
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: first, namespace: team}
spec:
  predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {pennant.dev/name: edge-1}}}}]
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnDeploymentConfig
metadata: {name: plain, namespace: team}
spec:
  agentInstallNamespace: ""
  customizedVariables: [{name: LEVEL, value: "no"}, {name: COUNT, value: "1"}]
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnDeploymentConfig
metadata: {name: full, namespace: team}
spec:
  agentInstallNamespace: imported-moved
  customizedVariables: [{name: LEVEL, value: 'a\"\n---\nb: {{ 1 }}'}, {name: COUNT, value: "3"}]
  nodePlacement: {nodeSelector: {pool: infra}, tolerations: [{key: infra, operator: Exists}]}
  registries: [{mirror: any.example}, {source: quay.example/team/, mirror: near.example}]
  proxyConfig: {httpsProxy: "https://proxy.example", caBundle: UEVN}
  resourceRequirements: [{containerID: "*:*:main", resources: {limits: {memory: 64Mi}}}]
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata: {name: imported-1}
spec:
  addonName: imported
  agentSpec:
    workload:
      manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: settings, namespace: imported}
        data: {level: "{{LEVEL}}", "{{CLUSTER_NAME}}.txt": "0644", plain: AWKWARD, mixed: MIXED}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: agent, namespace: imported}
        spec:
          replicas: "{{COUNT}}"
          selector: {matchLabels: {app: agent}}
          template:
            metadata: {labels: {app: agent}}
            spec:
              nodeSelector: {disk: ssd}
              containers:
              - {name: main, image: "quay.example/team/tools/agent:{{COUNT}}", env: [{name: CLUSTER_NAME, value: old}]}
              - {name: side, image: other.example/a/side}
"#;

/// Runs `pennant import ocm`, and returns the exit code, standard output and standard error.
fn import(fleet: &Fleet, args: &[&str]) -> (i32, String, String) {
    let output = fleet
        .pennant_command()
        .args(["import", "ocm"])
        .args(args)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn apply(fleet: &Fleet, yaml: &str) {
    fleet
        .hub_api
        .kubectl_stdin(&["apply", "-f", "-"], yaml)
        .unwrap();
}

#[test]
fn a_template_addon_gives_each_cluster_what_ocm_would() {
    let (fleet, plain) = (shared(), Work::on(shared(), "edge-2", "imported"));
    let mut full = Work::new("imported");
    full.namespace = "imported-moved".into();
    let quoted = |text: &str| json!(text).to_string();
    let input = (ADDON.replace("AWKWARD", &quoted(AWKWARD)))
        .replace("MIXED", &quoted(&format!("{AWKWARD}{{{{COUNT}}}}")));
    let (code, yaml, said) = import(fleet, &["-f", &plain.save("addon.yaml", input)]);
    assert_eq!(code, 0, "{said}");
    apply(fleet, &yaml);

    let data = |level, file: &str, count| json!({"level": level, file: "0644", "plain": AWKWARD, "mixed": format!("{AWKWARD}{count}")});
    plain.wait_data("settings", data("no", "edge-2.txt", 1));
    full.wait_data("settings", data("a\"\n---\nb: {{ 1 }}", "edge-1.txt", 3));
    full.wait_data("imported-proxy-ca", json!({"ca-bundle.crt": "PEM"}));
    let pod = |work: &Work, replicas| {
        let path = work.at("apps/v1/deployments", "agent");
        work.wait_live(&path, "/spec/replicas", json!(replicas));
        work.live(&path)["spec"]["template"]["spec"].clone()
    };
    let variable = |name, value| json!({"name": name, "value": value});

    let spec = pod(&plain, 1);
    assert_eq!(spec["nodeSelector"], json!({"disk": "ssd"}));
    assert_eq!(
        (&spec["tolerations"], &spec["volumes"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(
        spec["containers"][0]["image"],
        "quay.example/team/tools/agent:1"
    );
    assert_eq!(
        spec["containers"][0]["env"],
        json!([variable("CLUSTER_NAME", "edge-2")])
    );

    let spec = pod(&full, 3);
    let (main, side) = (&spec["containers"][0], &spec["containers"][1]);
    assert_eq!(spec["nodeSelector"], json!({"pool": "infra"}));
    assert_eq!(spec["tolerations"][0]["key"], "infra");
    assert_eq!(spec["volumes"][0]["configMap"]["name"], "imported-proxy-ca");
    assert_eq!(
        [&main["image"], &side["image"]],
        ["near.example/tools/agent:3", "any.example/side"]
    );
    assert_eq!(main["resources"], json!({"limits": {"memory": "64Mi"}}));
    assert_eq!(side["resources"], json!({}));
    let expected = json!([
        variable("CLUSTER_NAME", "edge-1"),
        variable("INSTALL_NAMESPACE", "imported-moved"),
        variable("HTTPS_PROXY", "https://proxy.example"),
        variable("https_proxy", "https://proxy.example"),
        variable("CA_BUNDLE_FILE_PATH", "/managed/proxy-ca/ca-bundle.crt"),
    ]);
    assert_eq!(main["env"], expected);
    // Other tests of this fleet expect their clusters' works to be Ready.
    crate::support::delete_on_purpose(&fleet.hub_api, "/apis/pennant.dev/v1/addons/imported");
}

#[test]
fn a_live_hub_is_read_without_its_generated_works() {
    const GROUP: &str = "work.open-cluster-management.io";
    let work = Work::new("imported-live");
    // A managed cluster plays OCM's hub.
    let from_hub = [
        "--kubeconfig",
        work.api.kubeconfig().to_str().unwrap(),
        "--paused",
    ];
    let (code, _, said) = import(work.fleet, &from_hub);
    assert_eq!(code, 1);
    assert_has(said, &["serves none of OCM's kinds"]);

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({"metadata": {"name": format!("manifestworks.{GROUP}")}, "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "ManifestWork", "plural": "manifestworks"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    work.api.create(crds, &crd).unwrap();
    work.api
        .create(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": "edge-1"}}),
        )
        .unwrap();
    let data = json!({"a": "on", "b": "0644", "c": "1_000", "d": "{{CLUSTER_NAME}}\n\n"});
    let map = manifest(
        "v1",
        "ConfigMap",
        "kept",
        json!({"metadata": {"namespace": work.namespace}, "data": data}),
    );
    for (name, labels) in [
        ("imported-live", json!({})),
        (
            "addon-other-deploy-0",
            json!({"open-cluster-management.io/addon-name": "other"}),
        ),
    ] {
        let spec = json!({"workload": {"manifests": [map]}, "deleteOption": {"ttlSecondsAfterFinished": 5}});
        let object = manifest(
            &format!("{GROUP}/v1"),
            "ManifestWork",
            name,
            json!({"metadata": {"labels": labels}, "spec": spec}),
        );
        // The kind is served a moment after its CRD is made.
        let create = || {
            Ok(work
                .api
                .create(
                    &format!("/apis/{GROUP}/v1/namespaces/edge-1/manifestworks"),
                    &object,
                )
                .is_ok())
        };
        pennant_lab::wait::holds("an OCM work", create).unwrap();
    }

    let (code, yaml, said) = import(work.fleet, &from_hub);
    work.api
        .delete(&format!("{crds}/manifestworks.{GROUP}"))
        .unwrap();
    assert_eq!(code, 3);
    assert_has(
        said,
        &[
            "ManifestWork edge-1/imported-live: spec.deleteOption.ttlSecondsAfterFinished",
            "generated by ClusterManagementAddOn other",
            "1 object printed",
        ],
    );
    apply(work.fleet, &yaml);
    let paused = wait_condition(&work.fleet.hub_api, &work.path(), "Paused", &|found| {
        found["status"] == "True"
    });
    assert_has(paused.unwrap(), &["imported from OCM"]);
    assert!(!work.exists(&work.map_path("kept")));
    work.resume();
    work.wait_data("kept", data);
}
