//! Builds the objects of an installation. It does no I/O.
//!
//! They equal the Helm charts' objects, which a test checks. RBAC rules and defaults are read from
//! the charts' own files.

use anyhow::Result;
use pennant_api::{
    Side, VERSION,
    instance::Instance,
    session::{self, Access},
    token::Token,
};
use pennant_manifest::files;
use pennant_runtime::paths::escape;
use serde::Serialize;
use serde_json::{Value, json};

use super::settings::{self, AgentSettings, HubSettings, PodSettings};
use crate::ops::json::text_at;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "pennant";
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const VERSION_LABEL: &str = "app.kubernetes.io/version";
const RBAC: &str = "rbac.authorization.k8s.io";

macro_rules! chart_file {
    ($path:literal) => {
        files::values(
            $path,
            include_bytes!(concat!("../../../../deploy/charts/", $path)),
        )
    };
}

/// Returns the name of a side's Deployment, ServiceAccount and roles.
pub fn name(side: Side, instance: &Instance) -> String {
    match side {
        Side::Hub => "pennant-hub".to_owned(),
        Side::Agent => instance.agent_name(),
    }
}

pub fn token_secret(instance: &Instance) -> String {
    format!("{}-token", instance.agent_name())
}

pub fn rules(side: Side) -> Result<Value, files::Error> {
    match side {
        Side::Hub => chart_file!("pennant-hub/files/rules.yaml"),
        Side::Agent => chart_file!("pennant-agent/files/rules.yaml"),
    }
}

/// Returns the API path of an object that this module builds.
pub fn path(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let version = text("/apiVersion").unwrap_or_default();
    let kind = text("/kind").unwrap_or_default().to_lowercase();
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = text("/metadata/namespace").map(|name| format!("/namespaces/{}", escape(name)));
    format!(
        "/{root}/{version}{}/{}s/{}",
        scope.unwrap_or_default(),
        kind.strip_suffix('y')
            .map_or(kind.clone(), |stem| format!("{stem}ie")),
        escape(text("/metadata/name").unwrap_or_default()),
    )
}

/// Returns the admission policies, which are installed and removed with the CRDs they guard.
pub fn policies(side: Side) -> Result<Vec<Value>, files::Error> {
    Ok(match side {
        Side::Hub => (files::parse("policies.yaml", include_bytes!("policies.yaml"))?.into_iter())
            .map(|document| document.object)
            .collect(),
        Side::Agent => Vec::new(),
    })
}

/// Adds Helm's `keep` policy, as the charts do, so that the objects outlive an uninstall.
pub fn with_keep_policy(mut objects: Vec<Value>) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    }
    objects
}

/// Returns the hub's objects in the order to apply them, with the Deployment last.
pub fn hub(namespace: &str, image: &str, settings: &HubSettings) -> Result<Vec<Value>> {
    let builder = ObjectBuilder::new(Side::Hub, &Instance::default(), namespace);
    let (values, mut rules) = (chart_file!("pennant-hub/values.yaml")?, rules(Side::Hub)?);
    if !settings.values_secrets.is_empty() {
        let mut rule = rules["values"].take();
        if !settings.values_secrets.iter().any(|name| name == "*") {
            rule["resourceNames"] = json!(settings.values_secrets);
        }
        push(&mut rules["cluster"], rule);
    }
    let mut all = builder.account(&rules);
    for (name, rules) in rules["people"].as_object().into_iter().flatten() {
        all.push(builder.rbac("ClusterRole", name, json!({"rules": rules})));
    }
    all.push(builder.rbac("Role", "pennant-admin", json!({"rules": rules["admin"]})));

    let selector = json!({"matchLabels": {NAME_LABEL: builder.name}});
    let port = settings
        .port
        .map_or(values["service"]["port"].clone(), Value::from);
    let mut service = json!({
        "type": settings.service_type,
        "selector": selector["matchLabels"],
        "ports": [{"name": "grpc", "port": port, "targetPort": "grpc"}],
    });
    if let Some(port) = settings.node_port {
        service["ports"][0]["nodePort"] = json!(port);
    }
    all.push(builder.object("v1", "Service", &builder.name, json!({"spec": service})));
    let tunnel = json!({"selector": selector["matchLabels"], "ports": [{"port": 8080, "targetPort": "admin"}]});
    all.push(builder.object("v1", "Service", session::SERVICE, json!({"spec": tunnel})));
    let budget = json!({"spec": {
        "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector,
    }});
    all.push(builder.object("policy/v1", "PodDisruptionBudget", &builder.name, budget));

    let env = vec![("PENNANT_TUNNEL_SERVICE", session::SERVICE.to_owned())];
    let mut deployment = builder.deployment(image, &settings.pod, env, &values, settings);
    deployment["spec"]["replicas"] = values["replicas"].clone();
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["topologySpreadConstraints"] = json!([{
        "topologyKey": "kubernetes.io/hostname", "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector,
    }]);
    pod["volumes"] = json!([{"name": "tmp", "emptyDir": {}}]);
    let container = &mut pod["containers"][0];
    container["volumeMounts"] = json!([{"name": "tmp", "mountPath": "/tmp"}]);
    container["ports"] = json!([
        {"name": "grpc", "containerPort": 8443}, {"name": "admin", "containerPort": 8080},
    ]);
    all.push(deployment);
    Ok(all)
}

/// Returns the agent's objects in order, with the Deployment last, and without the token's Secret.
pub fn agent(
    namespace: &str,
    instance: &Instance,
    image: &str,
    hub_url: &str,
    settings: &AgentSettings,
) -> Result<Vec<Value>> {
    let builder = ObjectBuilder::new(Side::Agent, instance, namespace);
    let values = chart_file!("pennant-agent/values.yaml")?;
    let mut all = builder.account(&rules(Side::Agent)?);
    let role = values["rbac"]["clusterRole"].as_str().unwrap_or_default();
    all.push(builder.binding("ClusterRole", &format!("{}:{role}", builder.name), role));

    let mut env = vec![
        ("PENNANT_HUB", hub_url.to_owned()),
        ("PENNANT_TOKEN_FILE", "/var/run/pennant/token".to_owned()),
    ];
    env.extend(
        instance
            .label()
            .map(|name| ("PENNANT_INSTANCE", name.to_owned())),
    );
    env.extend((settings.cluster_name.clone()).map(|name| ("PENNANT_CLUSTER_NAME", name)));
    if settings.allow_logs {
        env.push(("PENNANT_ALLOW_LOGS", "true".to_owned()));
    }
    if settings.access != Access::None {
        env.push(("PENNANT_ACCESS", settings.access.to_string()));
    }
    if let Some((host, port)) = &settings.api_server {
        env.push(("KUBERNETES_SERVICE_HOST", host.clone()));
        env.push(("KUBERNETES_SERVICE_PORT", port.to_string()));
    }
    let mut deployment = builder.deployment(image, &settings.pod, env, &values, settings);
    let spec = &mut deployment["spec"];
    if let Some(id) = &settings.token_id {
        spec["template"]["metadata"]["annotations"] = json!({"pennant.dev/token-id": id});
    }
    if settings.host_network {
        // The old pod goes first, since it holds the node's port.
        spec["strategy"]["rollingUpdate"] = json!({"maxSurge": 0, "maxUnavailable": 1});
    }
    let pod = &mut spec["template"]["spec"];
    pod["dnsPolicy"] = json!("ClusterFirst");
    if settings.host_network {
        pod["hostNetwork"] = json!(true);
        pod["dnsPolicy"] = json!("Default");
        pod["tolerations"] = chart_file!("pennant-agent/files/no-cni.yaml")?["tolerations"].take();
    }
    pod["volumes"] = json!([{"name": "token", "secret": {"secretName": token_secret(instance), "optional": true}}]);
    let container = &mut pod["containers"][0];
    container["volumeMounts"] =
        json!([{"name": "token", "mountPath": "/var/run/pennant", "readOnly": true}]);
    container["ports"] = json!([{"name": "admin", "containerPort": values["adminPort"]}]);
    all.push(deployment);
    Ok(all)
}

pub fn token(namespace: &str, instance: &Instance, token: &Token) -> Value {
    let data = json!({"data": {"token": k8s_openapi::ByteString(token.reveal().into_bytes())}});
    ObjectBuilder::new(Side::Agent, instance, namespace).object(
        "v1",
        "Secret",
        &token_secret(instance),
        data,
    )
}

fn push(list: &mut Value, item: Value) {
    if let Some(list) = list.as_array_mut() {
        list.push(item);
    }
}

struct ObjectBuilder<'a> {
    side: Side,
    name: String,
    namespace: &'a str,
}

impl<'a> ObjectBuilder<'a> {
    fn new(side: Side, instance: &Instance, namespace: &'a str) -> Self {
        Self {
            side,
            name: name(side, instance),
            namespace,
        }
    }

    fn labels(&self) -> Value {
        json!({
            NAME_LABEL: self.name,
            "app.kubernetes.io/part-of": "pennant",
            VERSION_LABEL: VERSION,
            MANAGED_BY: MANAGER,
        })
    }

    fn object(&self, version: &str, kind: &str, name: &str, mut object: Value) -> Value {
        object["apiVersion"] = json!(version);
        object["kind"] = json!(kind);
        object["metadata"] = json!({"name": name, "labels": self.labels()});
        if !kind.starts_with("Cluster") {
            object["metadata"]["namespace"] = json!(self.namespace);
        }
        object
    }

    fn rbac(&self, kind: &str, name: &str, fields: Value) -> Value {
        self.object(&format!("{RBAC}/v1"), kind, name, fields)
    }

    fn binding(&self, kind: &str, name: &str, role: &str) -> Value {
        let fields = json!({
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}],
        });
        self.rbac(&format!("{kind}Binding"), name, fields)
    }

    /// Returns the server's ServiceAccount, with its roles and their bindings.
    fn account(&self, rules: &Value) -> Vec<Value> {
        let mut all = vec![self.object("v1", "ServiceAccount", &self.name, json!({}))];
        for (kind, scope) in [("ClusterRole", "cluster"), ("Role", "namespace")] {
            all.push(self.rbac(kind, &self.name, json!({"rules": rules[scope]})));
            all.push(self.binding(kind, &self.name, &self.name));
        }
        all
    }

    fn deployment(
        &self,
        image: &str,
        pod_settings: &PodSettings,
        own_env: Vec<(&str, String)>,
        values: &Value,
        settings: &impl Serialize,
    ) -> Value {
        let proxy = [
            ("HTTPS_PROXY", pod_settings.https_proxy.clone()),
            ("NO_PROXY", pod_settings.no_proxy.clone()),
        ];
        let env: Vec<Value> = [("PENNANT_NAMESPACE", self.namespace.to_owned())]
            .into_iter()
            .chain(own_env)
            .chain(proxy)
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        let container = json!({
            "name": self.side.name(),
            "image": image,
            "imagePullPolicy": values["image"]["pullPolicy"],
            "command": [name(self.side, &Instance::default())],
            "env": env,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "readinessProbe": {
                "httpGet": {"path": "/readyz", "port": "admin"},
                "periodSeconds": 3, "timeoutSeconds": 3,
            },
            "livenessProbe": {
                "httpGet": {"path": "/healthz", "port": "admin"},
                "timeoutSeconds": 5, "failureThreshold": 6,
            },
            "resources": values["resources"],
        });
        let mut pod = json!({
            "serviceAccountName": self.name,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
        });
        if !pod_settings.image_pull_secret.is_empty() {
            pod["imagePullSecrets"] = json!([{"name": pod_settings.image_pull_secret}]);
        }
        let spec = json!({"spec": {
            "replicas": 1,
            "selector": {"matchLabels": {NAME_LABEL: self.name}},
            "strategy": {
                "type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0},
            },
            "template": {"metadata": {"labels": self.labels()}, "spec": pod},
        }});
        let mut deployment = self.object("apps/v1", "Deployment", &self.name, spec);
        deployment["metadata"]["annotations"] =
            json!({settings::ANNOTATION: json!(settings).to_string()});
        deployment
    }
}

pub fn major_minor(version: &str) -> Option<(u64, u64)> {
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}

pub fn describe(object: &Value) -> String {
    let name = text_at(object, "/metadata/name");
    format!("the {} {name}", text_at(object, "/kind"))
}
