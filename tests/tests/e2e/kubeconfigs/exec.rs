//! Exec plugins.

use jiff::{SignedDuration, Timestamp};
use pennant_lab::{User, wait};
use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};

use super::*;
use crate::{
    api_proxy::{ApiProxy, self_signed},
    support::{Work, assert_has, own_fleet},
};

/// An exec plugin that prints a file, writes to standard error, and records its runs.
struct Plugin(PathBuf);

impl Plugin {
    /// Replaces the answer in one step, since a server may be reading it.
    fn give(&self, status: Value) {
        let answer = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status,
        });
        fs::write(self.0.with_extension("new"), answer.to_string()).unwrap();
        fs::rename(self.0.with_extension("new"), &self.0).unwrap();
    }

    fn user(&self) -> Value {
        let script =
            r#"echo "$KUBERNETES_EXEC_INFO" >> "$ANSWER.runs"; echo chatter >&2; cat "$ANSWER""#;
        let mut user = running("sh", &["-c", script]);
        user["exec"]["env"] = json!([{"name": "ANSWER", "value": self.0}]);
        user["exec"]["provideClusterInfo"] = json!(true);
        user
    }

    /// Returns the `KUBERNETES_EXEC_INFO` of each run since the last call.
    fn take_runs(&self) -> Vec<Value> {
        let path = self.0.with_extension("runs");
        let text = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        text.lines()
            .filter(|it| !it.is_empty())
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }
}

fn running(command: &str, args: &[&str]) -> Value {
    json!({"token": "", "exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable",
        "command": command, "args": args, "installHint": "Get it from\nyour vendor.",
    }})
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    CertifiedIssuer::self_signed(self_signed("clients"), KeyPair::generate().unwrap()).unwrap()
}

fn certificate(ca: &CertifiedIssuer<'_, KeyPair>, seconds: i64) -> Value {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "me");
    json!({
        "clientCertificateData": params.signed_by(&key, ca).unwrap().pem(),
        "clientKeyData": key.serialize_pem(),
        "expirationTimestamp": in_seconds(seconds),
    })
}

#[test]
fn a_plugin_runs_once_in_a_command_and_is_told_what_kubectl_tells_it() {
    let workstation = Workstation::new("exec");
    let plugin = Plugin(workstation.dir.join("answer"));
    workstation.set_user(plugin.user());
    for expiry in [None, Some(in_seconds(3600)), Some(in_seconds(55))] {
        plugin.give(json!({"token": workstation.token, "expirationTimestamp": expiry}));
        workstation.kubectl_works();
        let mut told = plugin.take_runs();
        told[0]["spec"]["cluster"]
            .as_object_mut()
            .unwrap()
            .remove("config");
        assert_has(workstation.pennant_works().all, &["chatter"]);
        assert_eq!(plugin.take_runs(), told[..1]);
    }
    // The doctor looks for both a hub and an agent, and still runs the plugin only once.
    plugin.give(json!({"token": workstation.token}));
    assert_has(
        Ran::of(&mut workstation.pennant(&["doctor"])).all,
        &["it runs Kubernetes 1."],
    );
    assert_eq!(plugin.take_runs().len(), 1);
}

#[test]
fn a_plugin_that_is_missing_or_fails_is_named_and_what_it_printed_is_not_shown() {
    let workstation = Workstation::new("exec-fails");
    for (user, words) in [
        (
            running("no-such-plugin", &["hush"]),
            "no-such-plugin is not installed. Get it from your vendor.",
        ),
        (running("./config", &[]), "config cannot be run"),
        (
            running("sh", &["-c", "echo hush; exit 3"]),
            "plugin sh failed (exit status: 3)",
        ),
        (
            running("echo", &["hush"]),
            "plugin echo printed something other than",
        ),
        (
            with(
                running("echo", &[]),
                json!({"exec": {"interactiveMode": "Always"}}),
            ),
            "no terminal",
        ),
    ] {
        workstation.set_user(user);
        workstation.both_fail(&[words]);
    }
}

#[test]
fn a_client_certificate_may_come_from_files_or_from_a_plugin() {
    let (workstation, ca) = (Workstation::new("certificate"), authority());
    let api_proxy = ApiProxy::start_with(
        &workstation.fleet.hub_api,
        self_signed("127.0.0.1"),
        Some(ca.der()),
        |_, _| None,
    );
    let (plugin, issued) = (
        Plugin(workstation.dir.join("answer")),
        certificate(&ca, 3600),
    );
    for (file, field) in [("crt", "clientCertificateData"), ("key", "clientKeyData")] {
        fs::write(workstation.dir.join(file), issued[field].as_str().unwrap()).unwrap();
    }
    plugin.give(issued);
    for user in [
        json!({"client-certificate": "crt", "client-key": "key"}),
        plugin.user(),
    ] {
        workstation.set(&api_proxy.cluster(), &user);
        workstation.both_work();
    }
    assert_eq!(plugin.take_runs().len(), 2);
    workstation.set(&api_proxy.cluster(), &json!({"token": workstation.token}));
    workstation.both_fail(&[]);
}

#[test]
fn the_servers_renew_a_plugins_certificate_and_token_and_log_neither() {
    let (fleet, ca) = (own_fleet(), authority());
    let edge = &fleet.clusters[0];
    let [for_hub, for_agent] =
        ["hub", "agent"].map(|it| Plugin(fleet.dir().join(format!("{it}-answer"))));
    let hub_api_proxy = ApiProxy::start_with(
        &fleet.hub_api,
        self_signed("127.0.0.1"),
        Some(ca.der()),
        |_, _| None,
    );
    let tokens = [User::Admin, User::Agent].map(|user| {
        let file: Value =
            serde_json::from_slice(&fs::read(edge.api.kubeconfig_of(user)).unwrap()).unwrap();
        file["users"][0]["user"]["token"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    let edge_cluster = &kubeconfig_of(&edge.api)["clusters"][0]["cluster"];
    for_hub.give(certificate(&ca, 4));
    for_agent.give(json!({"token": tokens[0], "expirationTimestamp": in_seconds(4)}));
    write_kubeconfig(
        &fleet.hub_api.kubeconfig_of(User::Hub),
        &hub_api_proxy.cluster(),
        &for_hub.user(),
    );
    write_kubeconfig(
        &edge.api.kubeconfig_of(User::Agent),
        edge_cluster,
        &for_agent.user(),
    );
    for server in [&fleet.hub, &edge.agent] {
        server.stop().unwrap();
        server.start().unwrap();
    }
    let work = Work::on(&fleet, "edge-1", "renewed");
    work.deliver(&[work.map("a", "1")]);

    for_hub.give(certificate(&ca, 3600));
    let is_renewed = || Ok(hub_api_proxy.clients.lock().len() == 2);
    fleet
        .hub
        .wait_for("a second certificate", is_renewed)
        .unwrap();

    // The agent keeps running while its plugin fails.
    for_agent.give(json!("hush"));
    edge.agent
        .wait_log("cannot renew the credentials: the exec plugin sh")
        .unwrap();
    // This token never expires, so only the API server's refusal can make the plugin run again.
    for_agent.give(json!({"token": "hush"}));
    for_agent.take_runs();
    let mut runs = 0;
    let is_refused = || {
        runs += for_agent.take_runs().len();
        Ok(runs >= 2)
    };
    wait::holds("a run after a refusal", is_refused).unwrap();
    // The audit log records only the agent's own user, so it grows once this token is in use.
    let before = edge.api.audit().unwrap().len();
    for_agent.give(json!({"token": tokens[1]}));
    let is_back = || Ok(edge.api.audit()?.len() > before);
    edge.agent.wait_for("the last token", is_back).unwrap();

    let logs = fleet.hub.log() + &edge.agent.log();
    for secret in ["hush", "chatter", "PRIVATE KEY", &tokens[0], &tokens[1]] {
        assert!(!logs.contains(secret), "{logs}");
    }
}
