//! Helpers that most end-to-end tests use. Most of them panic on failure.

use std::{
    net::SocketAddr,
    process::Command,
    sync::{Arc, LazyLock},
};

use pennant_lab::{
    AuditEvent, ControlPlane, Fleet, Member, Options, Process, Relay, User, condition, http_get,
    wait,
};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};

// These are spelled out, and not imported from the product, since users spell them out too.
pub const PAUSED: &str = "pennant.dev/paused";
pub const ADDONS: &str = "/apis/pennant.dev/v1/addons";
pub const WORKS: &str = "/apis/pennant.dev/v1/manifestworks";
pub const SECRETS: &str = "/api/v1/namespaces/pennant-system/secrets";

/// Returns the fleet that tests share. Prefer `edge-1`, since one test pauses all of `edge-2`.
pub fn shared() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| Fleet::start(&["edge-1", "edge-2"]).unwrap());
    &FLEET
}

pub fn own_fleet() -> Fleet {
    Fleet::start(&["edge-1"]).unwrap()
}

/// Starts a fleet whose only cluster has a token, but whose agent is not started.
pub fn fleet_with_no_agent() -> Fleet {
    let options = Options {
        agents: false,
        ..Options::default()
    };
    Fleet::start_with(&["edge-1"], options).unwrap()
}

/// Starts another agent on the first cluster of `fleet`, which dials the hub of `dialled`.
pub fn second_agent(fleet: &Fleet, dialled: &Fleet) -> Process {
    let kubeconfig = fleet.clusters[0].api.kubeconfig_of(User::Agent);
    let hub = format!("https://{}", dialled.hub_addr);
    let args = [
        "--kubeconfig",
        kubeconfig.to_str().unwrap(),
        "--hub",
        &hub,
        "--admin-listen",
        "127.0.0.1:0",
    ];
    fleet.spawn("second", "pennant-agent", &args).unwrap()
}

/// A handle for one ManifestWork, and for the namespace of its objects on the managed cluster.
#[derive(Clone)]
pub struct Work<'a> {
    pub fleet: &'a Fleet,
    pub member: &'a Member,
    pub api: &'a ControlPlane,
    pub name: String,
    pub namespace: String,
}

impl Work<'static> {
    pub fn new(name: &str) -> Self {
        Work::on(shared(), "edge-1", name)
    }
}

impl<'a> Work<'a> {
    /// Creates a namespace with the work's name. [`Self::apply`] creates the work itself.
    pub fn on(fleet: &'a Fleet, cluster: &str, name: &str) -> Self {
        let member = fleet.cluster(cluster).unwrap();
        make_namespace(&member.api, name);
        Self {
            fleet,
            member,
            api: &member.api,
            name: name.into(),
            namespace: name.into(),
        }
    }

    /// Returns a handle for the work `<name>-<suffix>`, which uses the same namespace.
    pub fn sibling(&self, suffix: &str) -> Self {
        Self {
            name: format!("{}-{suffix}", self.name),
            ..self.clone()
        }
    }

    /// Returns a handle for the same work, with a namespace that does not exist yet.
    pub fn elsewhere(&self, suffix: &str) -> Self {
        Self {
            namespace: format!("{}-{suffix}", self.namespace),
            ..self.clone()
        }
    }

    pub fn path(&self) -> String {
        format!(
            "/apis/pennant.dev/v1/namespaces/{}/manifestworks/{}",
            self.member.name, self.name
        )
    }

    pub fn applied_path(&self) -> String {
        format!("/apis/pennant.dev/v1/appliedworks/{}", self.name)
    }

    pub fn object(&self, spec: Value) -> Value {
        json!({
            "apiVersion": "pennant.dev/v1",
            "kind": "ManifestWork",
            "metadata": {"name": self.name, "namespace": self.member.name},
            "spec": spec,
        })
    }

    pub fn apply_with(&self, manifests: &[Value], mut spec: Value) {
        spec["workload"] = json!({"manifests": manifests});
        self.fleet
            .hub_api
            .apply_as("test", &self.path(), &self.object(spec))
            .unwrap();
    }

    pub fn apply(&self, manifests: &[Value]) {
        self.apply_with(manifests, json!({}));
    }

    /// Applies the work with these manifests, and waits for `Applied=True`.
    pub fn deliver(&self, manifests: &[Value]) {
        self.apply(manifests);
        self.wait("Applied", "True");
    }

    pub fn get(&self) -> Value {
        self.fleet.hub_api.require(&self.path()).unwrap()
    }

    pub fn annotate(&self, annotations: Value) {
        annotate(&self.fleet.hub_api, &self.path(), annotations);
    }

    pub fn pause(&self) {
        self.annotate(json!({PAUSED: "true"}));
        self.wait("Paused", "True");
    }

    pub fn resume(&self) {
        self.annotate(json!({PAUSED: null}));
    }

    /// Waits for a condition of the current generation, and returns its message.
    pub fn wait(&self, kind: &str, status: &str) -> String {
        self.wait_for(kind, &|found| found["status"] == status)
    }

    pub fn wait_reason(&self, kind: &str, reason: &str) -> String {
        self.wait_for(kind, &|found| found["reason"] == reason)
    }

    pub fn wait_message(&self, kind: &str, text: &str) -> String {
        self.wait_for(kind, &|found| {
            found["message"].as_str().unwrap().contains(text)
        })
    }

    #[track_caller]
    fn wait_for(&self, kind: &str, accepts: &dyn Fn(&Value) -> bool) -> String {
        let found = wait_condition(&self.fleet.hub_api, &self.path(), kind, accepts);
        found
            .unwrap_or_else(|error| panic!("{error:#}\n{:#}\n{}", self.get()["status"], self.log()))
    }

    /// Returns the agent's log lines about this work.
    pub fn log(&self) -> String {
        let (log, mark) = (
            self.member.agent.log(),
            format!("\"work\":\"{}\"", self.name),
        );
        log.lines()
            .filter(|line| line.contains(&mark))
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn status_of(&self, kind: &str) -> Value {
        condition(&self.get(), kind).unwrap()["status"].clone()
    }

    /// Returns the entry of `status.resources` for the object with this name, or null.
    pub fn resource(&self, name: &str) -> Value {
        let work = self.get();
        let mut all = work["status"]["resources"].as_array().into_iter().flatten();
        all.find(|entry| entry["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    pub fn start_delete(&self) {
        self.fleet.hub_api.delete(&self.path()).unwrap();
    }

    pub fn wait_gone(&self) {
        let gone = wait::holds("the work to go", || {
            Ok(self.fleet.hub_api.get(&self.path())?.is_none())
        });
        gone.unwrap_or_else(|error| {
            panic!("{error:#}\n{:#}\n{}", self.get()["status"], self.log())
        });
    }

    pub fn delete(&self) {
        self.start_delete();
        self.wait_gone();
    }

    /// Returns the path of an object in the work's namespace. `api` is like `apps/v1/deployments`.
    pub fn at(&self, api: &str, name: &str) -> String {
        let (version, resource) = api.rsplit_once('/').unwrap();
        let root = if version == "v1" { "api" } else { "apis" };
        format!(
            "/{root}/{version}/namespaces/{}/{resource}/{name}",
            self.namespace
        )
        .trim_end_matches('/')
        .into()
    }

    pub fn map_path(&self, name: &str) -> String {
        self.at("v1/configmaps", name)
    }

    pub fn live(&self, path: &str) -> Value {
        self.api.require(path).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.api
            .get(path)
            .unwrap()
            .is_some_and(|found| found["metadata"]["deletionTimestamp"].is_null())
    }

    pub fn uid(&self, path: &str) -> Value {
        self.live(path)["metadata"]["uid"].clone()
    }

    /// Returns the data of a live ConfigMap, or null if there is no such ConfigMap.
    pub fn data(&self, name: &str) -> Value {
        self.api
            .get(&self.map_path(name))
            .unwrap()
            .unwrap_or_default()["data"]
            .clone()
    }

    #[track_caller]
    pub fn wait_live(&self, path: &str, pointer: &str, value: Value) {
        let read = || {
            Ok(self
                .api
                .get(path)?
                .and_then(|found| found.pointer(pointer).cloned())
                .unwrap_or_default())
        };
        let reached = wait::holds(&format!("{pointer} of {path} to be {value}"), || {
            Ok(read()? == value)
        });
        let now: anyhow::Result<Value> = read();
        reached.unwrap_or_else(|error| panic!("{error:#}; it is {now:?}\n{}", self.log()));
    }

    #[track_caller]
    pub fn wait_data(&self, name: &str, data: Value) {
        self.wait_live(&self.map_path(name), "/data", data);
    }

    pub fn edit(&self, name: &str, data: Value) {
        self.api
            .merge_patch(&self.map_path(name), &json!({"data": data}))
            .unwrap();
    }

    /// Patches a live object's status, as its controller would.
    pub fn set_status(&self, path: &str, status: Value) {
        self.api
            .merge_patch_as(
                "controller",
                &format!("{path}/status"),
                &json!({"status": status}),
            )
            .unwrap();
    }

    pub fn finish_job(&self, name: &str, succeeded: bool) {
        let path = self.at("batch/v1/jobs", name);
        wait::holds("the Job", || Ok(self.exists(&path))).unwrap();
        finish_job(self.api, &path, succeeded);
    }

    /// Returns the agent's writes to objects of this name in the work's namespace.
    pub fn writes(&self, name: &str) -> Vec<AuditEvent> {
        let mut all = self.api.audit().unwrap();
        all.retain(|event| {
            event.is_write() && event.namespace == self.namespace && event.name == name
        });
        all
    }

    pub fn creations(&self, name: &str) -> usize {
        self.writes(name)
            .iter()
            .filter(|event| event.code == Some(201))
            .count()
    }

    pub fn manifest(&self, api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
        with(
            manifest(api_version, kind, name, fields),
            json!({"metadata": {"namespace": self.namespace}}),
        )
    }

    pub fn map(&self, name: &str, value: &str) -> Value {
        self.manifest("v1", "ConfigMap", name, json!({"data": {"k": value}}))
    }

    pub fn deployment(&self, name: &str, replicas: i64, container: Value) -> Value {
        let container = with(json!({"name": "app", "image": "app:1"}), container);
        let template =
            json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
        self.manifest("apps/v1", "Deployment", name, json!({"spec": spec}))
    }

    pub fn job(&self, name: &str, image: &str) -> Value {
        let pod =
            json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]});
        self.manifest(
            "batch/v1",
            "Job",
            name,
            json!({"spec": {"template": {"spec": pod}}}),
        )
    }

    pub fn namespace_manifest(&self) -> Value {
        manifest("v1", "Namespace", &self.namespace, json!({}))
    }

    pub fn namespace_path(&self) -> String {
        format!("/api/v1/namespaces/{}", self.namespace)
    }

    /// Returns a CRD for Widgets, in an API group that only this test uses, and the CRD's path.
    pub fn crd(&self) -> (Value, String) {
        let (group, schema) = (
            format!("{}.example.com", self.namespace),
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        );
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}}],
        });
        let name = format!("widgets.{group}");
        let crd = manifest(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &name,
            json!({"spec": spec}),
        );
        (
            crd,
            format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"),
        )
    }

    pub fn widget(&self, name: &str) -> (Value, String) {
        let version = format!("{}.example.com/v1", self.namespace);
        (
            self.manifest(&version, "Widget", name, json!({"spec": {"size": 1}})),
            self.at(&format!("{version}/widgets"), name),
        )
    }

    /// Runs `pennant COMMAND <work> --cluster <cluster> ARGS`.
    pub fn pennant(&self, command: &str, args: &[&str]) -> anyhow::Result<String> {
        self.fleet
            .pennant(&[&[command, &self.name, "--cluster", &self.member.name], args].concat())
    }

    /// Saves a file for `pennant deploy`, and returns its path.
    pub fn save(&self, file: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.fleet.dir().join(&self.name).join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path.display().to_string()
    }

    /// Starts a relay to a kubeconfig's API server, and returns a kubeconfig that goes through it.
    pub fn relayed(&self, kubeconfig: &std::path::Path) -> (Relay, String) {
        let direct = std::fs::read_to_string(kubeconfig).unwrap();
        let mut after_scheme =
            (direct.split_once("https://").unwrap().1).split(|c: char| !"0123456789.:".contains(c));
        let server = after_scheme.next().unwrap();
        let relay = Relay::start(self.fleet.lab(), server.parse().unwrap()).unwrap();
        let relayed = direct.replace(server, &relay.addr().to_string());
        (relay, self.save("kubeconfig", relayed))
    }

    pub fn save_bundle(&self, manifests: &[Value]) -> String {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
        self.save("bundle.json", list.to_string())
    }

    pub fn deploy(&self, manifests: &[Value], args: &[&str]) -> anyhow::Result<String> {
        let file = self.save_bundle(manifests);
        self.pennant("deploy", &[&["-f", &file], args].concat())
    }
}

/// The exit code and the output of a finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    /// Standard output, then standard error.
    pub all: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code().unwrap(),
            all: format!("{out}{err}"),
            out,
        }
    }

    #[track_caller]
    pub fn expect(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}", self.all);
        assert_has(&self.all, parts);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub fn run(fleet: &Fleet, args: &[&str]) -> Ran {
    Ran::of(fleet.pennant_command().args(args))
}

/// Returns a TLS server configuration for 127.0.0.1, and its certificate in PEM.
pub fn loopback_tls() -> (Arc<ServerConfig>, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key);
    (Arc::new(config.unwrap()), made.cert.pem())
}

/// Marks a Job as succeeded or failed, as its controller would.
pub fn finish_job(api: &ControlPlane, path: &str, succeeded: bool) {
    let status = api.finished_job_status(succeeded).unwrap();
    api.merge_patch_as(
        "controller",
        &format!("{path}/status"),
        &json!({"status": status}),
    )
    .unwrap();
}

pub fn make_namespace(api: &ControlPlane, name: &str) {
    let namespace = json!({"metadata": {"name": name}});
    api.create("/api/v1/namespaces", &namespace).unwrap();
}

pub fn items(api: &ControlPlane, collection: &str) -> Vec<Value> {
    api.items(collection).unwrap()
}

pub fn manifest(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    with(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
        fields,
    )
}

/// Returns `base` with a JSON Merge Patch applied.
pub fn with(mut base: Value, patch: Value) -> Value {
    pennant_manifest::merge::strategic("example.com", "Any", &mut base, &patch).unwrap();
    base
}

pub fn annotated(manifest: Value, annotations: Value) -> Value {
    with(manifest, json!({"metadata": {"annotations": annotations}}))
}

pub fn annotate(api: &ControlPlane, path: &str, annotations: Value) {
    api.merge_patch(path, &json!({"metadata": {"annotations": annotations}}))
        .unwrap();
}

/// Deletes an Addon or a ManagedCluster, with the annotation that the admission policies require.
pub fn delete_on_purpose(api: &ControlPlane, path: &str) {
    annotate(api, path, json!({"pennant.dev/allow-delete": "true"}));
    api.delete(path).unwrap();
}

/// Waits for a condition of the object's current generation, and returns its message.
pub fn wait_condition(
    api: &ControlPlane,
    path: &str,
    kind: &str,
    accepts: &dyn Fn(&Value) -> bool,
) -> anyhow::Result<String> {
    wait::until(&format!("{kind} of {path}"), || {
        let object = api.require(path)?;
        let current = condition(&object, kind)
            .filter(|found| found["observedGeneration"] == object["metadata"]["generation"]);
        Ok(current
            .filter(|found| accepts(found))
            .map(|found| found["message"].as_str().unwrap_or_default().to_owned()))
    })
}

pub fn cluster_path(name: &str) -> String {
    format!("/apis/pennant.dev/v1/managedclusters/{name}")
}

pub fn wait_cluster(fleet: &Fleet, name: &str, kind: &str, status: &str) -> String {
    wait_condition(&fleet.hub_api, &cluster_path(name), kind, &|found| {
        found["status"] == status
    })
    .unwrap()
}

#[track_caller]
pub fn assert_has(text: impl std::fmt::Display, parts: &[&str]) {
    let text = format!("{text:#}");
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// Returns the value of one metric series, such as `pennant_works{condition="Ready"}`.
pub fn metric(admin: SocketAddr, series: &str) -> anyhow::Result<i64> {
    let (_, page) = http_get(admin, "/metrics")?;
    let value = page
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(value
        .ok_or_else(|| anyhow::anyhow!("no {series} in:\n{page}"))?
        .parse()?)
}

#[track_caller]
pub fn wait_metric(admin: SocketAddr, series: &str, accepts: impl Fn(i64) -> bool) {
    wait::holds(series, || Ok(accepts(metric(admin, series)?))).unwrap();
}
