//! What the servers say when they cannot start, and their admin address.

use pennant_lab::{User, http_get, wait};

use crate::support::{assert_has, shared};

/// Starts a server that must fail. The closure waits for the exit, and returns the only error.
fn failure(label: &str, binary: &str, args: &[&str]) -> impl FnOnce() -> String + use<> {
    let own: &[&str] = if binary == "pennant-hub" {
        &["--listen", "127.0.0.1:0"]
    } else {
        &["--hub", "https://127.0.0.1:1"]
    };
    let process = shared()
        .spawn(
            label,
            binary,
            &[args, own, &["--admin-listen", "127.0.0.1:0"]].concat(),
        )
        .unwrap();
    move || {
        assert_eq!(process.wait_exit(wait::DEADLINE).unwrap().code(), Some(1));
        let lines = process
            .log()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<serde_json::Value>>();
        let errors: Vec<_> = lines
            .iter()
            .filter(|line| line["level"] != "INFO")
            .collect();
        assert_eq!(errors.len(), 1, "{lines:?}");
        errors[0]["message"].as_str().unwrap().to_owned()
    }
}

#[test]
fn each_mistake_gets_one_message_that_says_what_to_do() {
    let fleet = shared();
    let text = |path: std::path::PathBuf| path.display().to_string();
    let (hub, edge) = (
        text(fleet.hub_api.kubeconfig_of(User::Admin)),
        text(fleet.clusters[0].api.kubeconfig_of(User::Admin)),
    );
    let save = |name: &str, contents: String| {
        std::fs::write(fleet.dir().join(name), contents).unwrap();
        text(fleet.dir().join(name))
    };
    let garbled = save(
        "garbled.kubeconfig",
        "users:\n- user: {token: hunter2}\n  : [".into(),
    );
    let dead = save(
        "dead.kubeconfig",
        std::fs::read_to_string(&hub)
            .unwrap()
            .replace("127.0.0.1:", "127.0.0.2:"),
    );

    let cases = [
        (
            failure("no-hub-crds", "pennant-hub", &["--kubeconfig", &edge]),
            "pennant crds hub | kubectl apply",
        ),
        (
            failure("no-agent-crds", "pennant-agent", &["--kubeconfig", &hub]),
            "pennant crds agent | kubectl apply",
        ),
        (
            failure("no-file", "pennant-hub", &["--kubeconfig", "/nonexistent"]),
            "check --kubeconfig",
        ),
        (
            failure("garbled", "pennant-agent", &["--kubeconfig", &garbled]),
            "check --kubeconfig",
        ),
        (
            failure("dead", "pennant-hub", &["--kubeconfig", &dead]),
            "check that it is up",
        ),
        (
            failure(
                "no-namespace",
                "pennant-agent",
                &["--kubeconfig", &edge, "--namespace", "absent"],
            ),
            "kubectl create namespace absent",
        ),
        (
            failure(
                "no-ca",
                "pennant-hub",
                &["--kubeconfig", &hub, "--namespace", "default"],
            ),
            "would lock out the enrolled clusters",
        ),
    ];
    for (message, advice) in cases {
        let message = message();
        assert_has(&message, &[advice]);
        assert!(!message.contains("hunter2"));
    }
    assert_has(
        fleet
            .pennant(&["--kubeconfig", &edge, "status"])
            .unwrap_err(),
        &["pennant crds hub"],
    );
}

#[test]
fn both_serve_health_readiness_and_metrics() {
    for address in [shared().hub_admin, shared().clusters[0].admin] {
        for path in ["/healthz", "/readyz"] {
            wait::holds(path, || Ok(http_get(address, path)?.0 == 200)).unwrap();
        }
        assert_has(
            http_get(address, "/metrics").unwrap().1,
            &["pennant_build_info{version="],
        );
    }
}
